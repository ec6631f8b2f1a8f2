"""The command fit-respondents."""

from typing import TYPE_CHECKING, Annotated

import typer

from bayesmill.cli.options import (
    EncodingOption,
    JsonOption,
    NetworkArgument,
    OutputNetworkOption,
    StoreOption,
    UnweightedOption,
    WeightOption,
    select_weight,
)
from bayesmill.cli.output import print_rows
from bayesmill.cli.scenarios import load_baseline
from bayesmill.progress import logger

if TYPE_CHECKING:
    from bayesmill.network.model import Network

app = typer.Typer()


@app.command("fit-respondents")
def fit_respondents(
    network: NetworkArgument,
    survey: Annotated[str, typer.Argument(metavar="SURVEY", help="A table with one row per respondent.")],
    out: OutputNetworkOption,
    weight: WeightOption = None,
    unweighted: UnweightedOption = False,
    seed: Annotated[int, typer.Option(help="Seeds the parameter draws.")] = 0,
    encoding: EncodingOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Correct a network with real respondents, and show how far off it was."""
    from bayesmill.steps import respondents
    from bayesmill.steps.networks import save

    prior = load_baseline(out, survey, network, store, "survey")
    fitted = respondents.fit_respondents(prior, survey, select_weight(weight, unweighted), seed, encoding=encoding)
    save(fitted, out)
    logger.info("Saved %s.", out)
    print_teacher_errors(fitted, as_json)


def print_teacher_errors(network: Network, as_json: bool = False) -> None:
    import pandas as pd

    from bayesmill.network.fitted_nodes import list_question_names

    record = network.metadata["respondents"]
    rows = pd.DataFrame(record["teacher_errors"])
    if as_json:
        return print_rows(rows, as_json)
    print(f"Fitted to {record['count']:,} respondents (effective sample size {record['effective_count']:,.0f}).\n")
    rows = rows.rename(columns={"node": "question"}).astype({"effect_scale": float})
    errors = ["topline_error", "profile_error", "effect_scale"]
    print_rows(rows[["question", "respondents", *errors, "answer", "teacher_share", "fitted_share"]].round(3))
    print(
        "\nThe errors are total variation distances between the teacher and the fit: of the topline, and for the mean\n"
        "respondent. An effect_scale below 1 means that the teacher exaggerates the differences between people."
    )
    if unfitted := [name for name in list_question_names(network) if not record["questions"].get(name)]:
        print(f"Not in the survey, so the conditionals remain the teacher's: {', '.join(unfitted)}.")
    return None
