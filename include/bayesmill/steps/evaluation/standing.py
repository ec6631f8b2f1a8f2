"""Builds a suite's standing leaderboard from its runs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import pandas as pd
import pyarrow as pa

from bayesmill.errors import InputError, format_unknown_name_message
from bayesmill.evaluation.statistics.leaderboard import compute_standings
from bayesmill.evaluation.statistics.scores import ARM_COLUMNS
from bayesmill.progress import logger
from bayesmill.steps.evaluation.cross_run import RESULT_COLUMNS, SuiteFields, read_results
from bayesmill.steps.evaluation.history import MAX_HISTORY_RUNS, list_suite_runs
from bayesmill.steps.evaluation.pooling import DRIFT_KEY_COLUMNS, select_pooled_results
from bayesmill.steps.runs.run import Run
from bayesmill.store.base import Store
from bayesmill.store.open import open_store
from bayesmill.store.schemas import TABLES
from bayesmill.store.tables import read_arrow, read_table

#: No earlier run is read once this many results are in memory.
MAX_POOLED_RESULTS = 2_000_000
_MAX_LISTED_RUNS = 3


@dataclass(frozen=True)
class Leaderboard:
    #: With the columns of the table `leaderboard`, best first within each task.
    standings: pd.DataFrame
    #: With the columns of the table `leaderboard_comparisons`.
    comparisons: pd.DataFrame
    #: The runs that ask the latest run's questions, oldest first.
    run_ids: list[str]
    #: Names the runs that share the suite's name but are not pooled, if there are any.
    notice: str | None


class _UnpublishedRun(NamedTuple):
    run: Run
    results: pd.DataFrame
    drift: pd.DataFrame


def build_leaderboard(
    name: str, store: str | Path | Store | None = None, *, since: str | date | None = None
) -> Leaderboard:
    """Pool the runs of a suite, with intervals that stay valid however often they are read.

    Parameters
    ----------
    name
        The suite's `name`.
    store
        A directory, an `s3://` URL or an open store. The default is `$BAYESMILL_STORE`, or else `./store`.
    since
        The first UTC date to pool, such as "2027-01-01". At most the latest 366 runs are pooled.

    Returns
    -------
    Leaderboard
        `standings` has each arm's accuracy and rank interval, and `comparisons` the paired differences.

    Raises
    ------
    InputError
        If `since` is not a date, or the store has no such evaluation.

    Examples
    --------
    >>> import bayesmill
    >>> suite = {"name": "nightly", "models": ["baseline/exact"], "networks": [{"published": "asia"}]}
    >>> runs = [bayesmill.evaluate(suite, "store") for night in range(2)]
    >>> bayesmill.build_leaderboard("nightly", "store").standings[["runs", "accuracy"]].to_numpy().tolist()
    [[2.0, 1.0]]
    """
    store, first_date = open_store(store), _parse_date(since)
    if not (runs := list_suite_runs(store, name)):
        names = read_table(store, "runs", columns=["name"], filters=[("kind", "==", "evaluate")])["name"]
        raise InputError(f"{store.location}: {format_unknown_name_message('suite', name, names.unique())}")
    run_ids = [run.run_id for run in runs if run.started_at.date() >= first_date]
    if not run_ids:
        raise InputError(f"since is {first_date}, but the last run of {name} started on {runs[-1].started_at.date()}.")
    return merge_runs(store, run_ids, [run.run_id for run in runs])


def publish_leaderboard(run: Run, results: pd.DataFrame, drift: pd.DataFrame) -> None:
    """Publish the leaderboard of `run`, with its `results` and `drift`, and its suite's earlier runs."""
    started_at = pd.Timestamp(run.manifest.started_at).floor("ms")
    earlier_ids = [past.run_id for past in list_suite_runs(run.store, run.name) if past.started_at < started_at]
    current = _UnpublishedRun(run, results.assign(run_id=run.run_id), drift.assign(run_id=run.run_id))
    leaderboard = merge_runs(run.store, earlier_ids, earlier_ids, current)
    run.publish_table("leaderboard", leaderboard.standings)
    run.publish_table("leaderboard_comparisons", leaderboard.comparisons)
    if leaderboard.notice:
        logger.warning("%s", leaderboard.notice)


def merge_runs(
    store: Store, run_ids: Sequence[str], all_run_ids: Collection[str], unpublished: _UnpublishedRun | None = None
) -> Leaderboard:
    """Pool `run_ids`, oldest first, and then an `unpublished` run.

    Results that were reused from the other runs of `all_run_ids` are left out, as those runs are.
    """
    specs = _read_recent_specs(store, run_ids, unpublished)
    results = read_results(store, list(specs))
    drift = read_arrow(store, "drift", specs, [*DRIFT_KEY_COLUMNS, "verdict", "accepted_run"]).to_pylist()
    if unpublished:
        specs[unpublished.run.run_id] = unpublished.run.spec
        results = pd.concat([results, unpublished.results[RESULT_COLUMNS]], ignore_index=True)
        drift += _to_rows(unpublished.drift)
    # A year has about a million rows, which are grouped and copied much faster as codes than as strings.
    results = results.astype(dict.fromkeys(results.select_dtypes("str"), "category"))
    other_ids = _list_other_runs(results, specs)
    specs = {run_id: spec for run_id, spec in specs.items() if run_id not in other_ids}
    results, restarts = select_pooled_results(results, specs, set(all_run_ids) - set(other_ids), drift)
    standings, comparisons = compute_standings(results)
    rows = [row | {"restarted_by": restarts[tuple(row[name] for name in ARM_COLUMNS)]} for row in _to_rows(standings)]
    return Leaderboard(
        _build_table("leaderboard", rows),
        _build_table("leaderboard_comparisons", _to_rows(comparisons)),
        list(specs),
        _describe_other_runs(other_ids, *next(reversed(specs.items()))),
    )


def _read_recent_specs(
    store: Store, run_ids: Sequence[str], unpublished: _UnpublishedRun | None
) -> dict[str, SuiteFields]:
    """Return the suites of the last of `run_ids` that fit the limits along with `unpublished`, oldest first."""
    run_ids = run_ids[bool(unpublished) - MAX_HISTORY_RUNS :]
    rows = {row["run_id"]: row for row in read_arrow(store, "runs", run_ids, ["run_id", "spec", "summary"]).to_pylist()}
    specs, result_count = {}, len(unpublished.results) if unpublished else 0
    for run_id in reversed(run_ids):
        # A run that is being published again has no row meanwhile.
        if run_id in rows and result_count < MAX_POOLED_RESULTS:
            specs[run_id] = orjson.loads(rows[run_id]["spec"])
            result_count += orjson.loads(rows[run_id]["summary"])["results"]
    return dict(reversed(specs.items()))


def _list_other_runs(results: pd.DataFrame, specs: Mapping[str, SuiteFields]) -> list[str]:
    """List the runs that differ from the last in their fixed core, their tolerance or their fresh networks' recipes."""
    is_core = results.core.to_numpy(bool)
    codes = pd.Series(results.question_id.factorize()[0][is_core])
    core_ids = {run_id: frozenset(group.tolist()) for run_id, group in codes.groupby(results.run_id.array[is_core])}

    def describe_questions(run_id: str) -> tuple[object, ...]:
        spec = specs[run_id]
        fresh_recipes = spec["fresh"] and [entry for entry in spec["networks"] if "generate" in entry]
        return core_ids.get(run_id), spec["tolerance"], spec["fresh"], fresh_recipes

    latest = describe_questions(next(reversed(list(specs))))
    return [run_id for run_id in specs if describe_questions(run_id) != latest]


def _describe_other_runs(run_ids: list[str], latest_id: str, latest_spec: SuiteFields) -> str | None:
    if not run_ids:
        return None
    listed_ids = ", ".join(run_ids[::-1][:_MAX_LISTED_RUNS]) + (", …" if len(run_ids) > _MAX_LISTED_RUNS else "")
    return (
        f"Runs named {latest_spec['name']} that are not pooled, because their questions or tolerance differ from "
        f"those of {latest_id}: {len(run_ids):,} ({listed_ids}). If two suite files share this name, rename one."
    )


def _to_rows(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _build_table(name: str, rows: list[dict[Any, Any]]) -> pd.DataFrame:
    return pa.Table.from_pylist(rows, TABLES[name]).drop_columns("run_id").to_pandas()


def _parse_date(since: str | date | None) -> date:
    try:
        return date.min if since is None else date.fromisoformat(since if isinstance(since, str) else f"{since:%F}")
    except ValueError:
        raise InputError(f"since is {since!r}, which is not a date. Write it as 2027-01-31.") from None
