"""The commands that run a suite."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bayesmill.cli.options import DryRunOption, JsonOption, RunIdOption, StoreOption
from bayesmill.cli.output import print_rows
from bayesmill.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from bayesmill.llm.budget.cost_estimate import CostEstimate
    from bayesmill.steps.evaluation.estimation import SuiteEstimate
    from bayesmill.steps.runs.run import Run

app = typer.Typer()
SuiteArgument = Annotated[Path, typer.Argument(metavar="SUITE", help="A suite's YAML file.")]
_MAX_PRINTED_QUERIES = 30


@app.command()
def generate(
    suite: SuiteArgument, store: StoreOption = None, run_id: RunIdOption = None, as_json: JsonOption = False
) -> None:
    """Make a suite's networks, queries and exact answers, and ask no model."""
    from bayesmill.steps.evaluation import pipeline

    run = pipeline.generate_questions(suite, store, run_id)
    queries = run.table("queries")
    if as_json:
        print_rows(queries, as_json=True)
        return
    first_queries = queries[["query_id", "question", "kind", "truth", "multiplications"]].head(_MAX_PRINTED_QUERIES)
    print_rows(first_queries.assign(truth=queries.truth_text.fillna(queries.truth.astype(object).map(repr))))
    print(f"\nShown: {len(first_queries):,} of {len(queries):,} queries. {_describe_location(run)}")


@app.command()
def evaluate(
    suite: SuiteArgument,
    store: StoreOption = None,
    run_id: RunIdOption = None,
    dry_run: DryRunOption = False,
    regrade: Annotated[
        str | None, typer.Option(metavar="RUN", help="Grade that run's stored replies again, in place of asking.")
    ] = None,
    reuse: Annotated[
        str | None, typer.Option(metavar="RUN", help="Ask that run's questions, and pay only for the replies it lacks.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Ask models a suite's queries, and grade them. Exits with 1 on drift or missing results."""
    from bayesmill.evaluation.adaptive.spec import ADAPTIVE_RUN_KIND
    from bayesmill.evaluation.statistics.drift import DriftError
    from bayesmill.evaluation.statistics.ranking import describe_ranking, sort_by_rank
    from bayesmill.evaluation.statistics.scores import complete_scores
    from bayesmill.steps.evaluation import pipeline

    if dry_run:
        if regrade:
            raise InputError("--regrade makes no new solver call, so it has no dry run. Omit --regrade or --dry-run.")
        _print_estimate(pipeline.estimate_suite(suite, store, reuse, run_id), store, run_id, as_json)
        return
    run = pipeline.evaluate(suite, store, run_id, regrade=regrade, reuse=reuse)
    scores = run.table("scores")
    if scores.truncated.isna().any():
        scores = complete_scores(scores, run.table("results"))
    if as_json:
        print_rows(scores, as_json=True)
    elif run.kind == ADAPTIVE_RUN_KIND:
        _print_capacities(run, scores)
    else:
        print_rows(_format_scores(sort_by_rank(scores)))
        if note := describe_ranking(scores):
            print(f"\n{note}")
        if reused_count := int(scores.reused.sum()):
            print(f"\n{reused_count:,} results are reused. Their cost is shown, but was not paid again.")
        print(f"\nIntervals are 95%, clustered by network. {_describe_location(run)}")
    if drift := pipeline.describe_drift(run):
        raise DriftError(drift)
    if not run.finished:
        raise pipeline.MissingResultsError(f"The run {run.run_id} is incomplete.")


def _print_capacities(run: Run, scores: pd.DataFrame) -> None:
    from bayesmill.report.arms import ArmCatalog
    from bayesmill.report.paper_tables import build_capacity_table

    print_rows(build_capacity_table(ArmCatalog(scores)).cells)
    print(f"\nCapacity is the number of multiplications at which accuracy is one half. {_describe_location(run)}")


def _print_estimate(estimate: SuiteEstimate, store: str | None, run_id: str | None, as_json: bool) -> None:
    from bayesmill.steps.runs.status import get_run_status
    from bayesmill.store.open import open_store

    if as_json:
        print(json.dumps([_build_estimate_row(model, cost) for model, cost in estimate.models.items()]))
        return
    print(f"Sample prompt:\n\n{estimate.sample_prompt}\n\n{'-' * 40}\n{estimate}")
    if run_id and (status := get_run_status(open_store(store), run_id)):
        print(f"That is the whole run. {run_id} has made {status['calls']:,} calls already, and pays for none again.")


def _build_estimate_row(model: str, cost: CostEstimate) -> dict[str, Any]:
    row = {"model": model, "calls": cost.calls, "low_usd": cost.low_usd, "high_usd": cost.high_usd}
    if cost.expected_usd is None:
        return row
    return row | {"expected_usd": None if cost.unmeasured_calls else cost.expected_usd, "usd_by_tier": cost.usd_by_tier}


def _format_scores(scores: pd.DataFrame) -> pd.DataFrame:
    def format_column(column: str, pattern: str) -> pd.Series:
        return scores[column].astype(object).map(pattern.format, na_action="ignore").astype(object)

    varied_axes = [axis for axis in ("task", "prompt_style", "network_format") if scores[axis].nunique() > 1]
    bounds = zip(scores.accuracy_low, scores.accuracy_high, scores.graded, strict=True)
    is_comparable = scores.baseline | scores["rank"].notna()
    return scores[["model", "mode", *varied_axes, "graded", "answered", "truncated", "missing"]].assign(
        rank=format_column("rank", "{:.0f}"),
        accuracy=format_column("accuracy", "{:.1%}").where(is_comparable, "not ranked"),
        interval=[f"{low:.1%} to {high:.1%}" if graded else "-" for low, high, graded in bounds],
        **{
            "at 1e-4": format_column("accuracy_strict", "{:.1%}").where(is_comparable),
            "mean error": format_column("mean_abs_error", "{:.4f}"),
        },
        cost=format_column("cost_usd", "${:.4f}"),
    )


def _describe_location(run: Run) -> str:
    return f"The tables of the run {run.run_id} are in {run.store.get_address('tables')}"
