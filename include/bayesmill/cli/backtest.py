"""The command backtest."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from bayesmill.cli.options import (
    EncodingOption,
    JsonOption,
    NetworkArgument,
    RunIdOption,
    SeedOption,
    StoreOption,
    UnweightedOption,
    WeightOption,
    select_weight,
)
from bayesmill.cli.output import print_interval_scopes, print_rows
from bayesmill.progress import logger

app = typer.Typer()


class BacktestTable(StrEnum):
    summary = "summary"
    checks = "checks"
    shares = "shares"
    verdicts = "verdicts"


@app.command()
def backtest(
    network: NetworkArgument,
    survey: Annotated[str, typer.Argument(metavar="SURVEY", help="A table with a row for each respondent.")],
    weight: WeightOption = None,
    unweighted: UnweightedOption = False,
    by: Annotated[list[str] | None, typer.Option(metavar="VAR", help="Subgroups.", show_default="the context")] = None,
    show: Annotated[
        BacktestTable, typer.Option(help="The means, each check's distances, each share, or the verdicts.")
    ] = BacktestTable.summary,
    held_out: Annotated[
        bool, typer.Option("--held-out", help="The network has seen none of these respondents. Do not cross-validate.")
    ] = False,
    encoding: EncodingOption = None,
    seed: SeedOption = 0,
    store: StoreOption = None,
    run_id: RunIdOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare a network with real people's answers, and say whether to trust it."""
    from bayesmill.steps import backtests
    from bayesmill.steps.networks import load, locate_network, parse_network_version
    from bayesmill.store.open import open_store

    opened_store = open_store(store)
    is_published = store is not None or run_id or parse_network_version(locate_network(network, store), opened_store)
    result = backtests.backtest(
        load(network, store),
        survey,
        select_weight(weight, unweighted),
        by,
        seed,
        encoding=encoding,
        held_out=held_out,
        store=opened_store if is_published else None,
        run_id=run_id,
    )
    logger.info(
        f"{result.respondents:,} respondents, %s.", f"weighted by {result.weight}" if result.weight else "unweighted"
    )
    if result.absent:
        logger.info("Not in the survey, so not tested: %s.", ", ".join(result.absent))
    if result.cross_validation:
        logger.warning("%s If it includes none of them, give --held-out.", result.cross_validation)
    rows = getattr(result, show)
    print_rows(rows if as_json else rows.round(4), as_json)
    if show == BacktestTable.summary and not as_json:
        print()
        print_rows(result.verdicts.drop(columns=["improvement_low", "improvement_high", "improvement"]).round(4))
    if show != BacktestTable.shares:
        logger.info(
            "Each figure is the share of people who would have to change their answer; lower is better. "
            "A useful network beats its baselines, and a perfect one scores about `sampling_error`."
        )
    print_interval_scopes(rows)
    if result.run_id:
        logger.info("Published as the run %s. `bayesmill report` writes its page.", result.run_id)
    print(result.verdict, file=sys.stderr if as_json else None)
