"""`bayesmill report`."""

from typing import Annotated

import typer

from bayesmill.cli.options import StoreOption
from bayesmill.report import DEFAULT_EMBEDDED_RESULT_COUNT

app = typer.Typer()


@app.command()
def report(
    run_id: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A run's ID.", show_default="the last to finish")
    ] = None,
    out: Annotated[
        str | None, typer.Option(help="A file or an s3:// address.", show_default="reports/RUN.html in the store")
    ] = None,
    results: Annotated[
        int, typer.Option(min=0, help="How many of an evaluation's results to include with their transcripts.")
    ] = DEFAULT_EMBEDDED_RESULT_COUNT,
    store: StoreOption = None,
) -> None:
    """Write a run's pages as one self-contained HTML file, and print where it is."""
    from bayesmill.steps.report import find_latest_run, render_report, write_report
    from bayesmill.steps.runs.run import open_run
    from bayesmill.store.open import open_address_writer, open_store

    run = find_latest_run(open_store(store)) if run_id is None else open_run(open_store(store), run_id)
    if out is None:
        out = write_report(run, results)
    else:
        with open_address_writer(out) as file:
            file.write(render_report(run, results).encode())
    print(out)
