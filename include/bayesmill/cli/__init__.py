"""The `bayesmill` command. Its modules import the heavy layers inside each command, so that help is instant."""

import atexit
import gc
import io
import logging
import os
import sys

import typer

from bayesmill.cli import (
    backtest,
    banner,
    crosstabs,
    decisions,
    distill,
    evaluate,
    export,
    map_query,
    networks,
    project,
    report,
    respondents,
    runs,
    scenarios,
    simulate,
    standing,
)
from bayesmill.errors import Error
from bayesmill.progress import logger

app = typer.Typer(
    help="Evaluate language models on Bayesian-network inference, and distill them into networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (
    evaluate,
    standing,
    distill,
    networks,
    map_query,
    decisions,
    simulate,
    scenarios,
    crosstabs,
    backtest,
    respondents,
    banner,
    runs,
    report,
    export,
    project,
):
    app.add_typer(commands.app)


def main() -> None:
    # Objects created on import are never freed, and collecting them would dominate a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # By default each idle BLAS thread spins for 0.1 s of CPU time after the import and after every product.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")  # log₂ of the cycles.
    # A label that the terminal or pipe cannot encode is escaped, as Python does on standard error.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    try:
        app(prog_name="bayesmill")
    except (Error, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
