"""Reads the earlier results that the drift check needs, and describes its verdicts."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from itertools import batched
from typing import Any

import pandas as pd

from bayesmill.evaluation.network_specs import DEFAULT_TASK
from bayesmill.evaluation.statistics.drift import (
    MAX_REFERENCE_RUNS,
    TESTED_VERDICTS,
    UNCHECKED_REASONS,
    compute_drift_verdicts,
)
from bayesmill.progress import logger
from bayesmill.steps.evaluation.drift_evidence import list_drift_alarms
from bayesmill.steps.evaluation.history import list_suite_runs
from bayesmill.steps.evaluation.pooling import DRIFT_KEY_COLUMNS
from bayesmill.steps.runs.run import Run
from bayesmill.store.tables import read_table


def compute_drift(run: Run, results: pd.DataFrame, accepted_runs: Mapping[str, str]) -> pd.DataFrame:
    """Return the rows of `drift`. `accepted_runs` is the suite's `accept_drift`."""
    # Reused results were tested in their own run. Without a row here, they also stay out of later references.
    results = results[results.groupby(DRIFT_KEY_COLUMNS[1:]).reused_from.transform("count") == 0]
    if results.empty:
        return pd.DataFrame()
    same_suite = [("kind", "==", run.kind), ("name", "==", run.name)]
    runs = read_table(run.store, "runs", columns=["run_id", "started_at"], filters=same_suite)
    started_at = pd.Timestamp(datetime.fromisoformat(run.manifest.started_at)).floor("ms")
    earlier_runs = runs[(runs.started_at < started_at) & (runs.run_id != run.run_id)]
    # A regrade has no rows in `drift`, so the join leaves it out.
    verdicts = read_table(
        run.store, "drift", list(earlier_runs.run_id), [*DRIFT_KEY_COLUMNS, "verdict", "accepted_run"]
    )
    verdicts = verdicts[verdicts.model.isin(results.model)].merge(earlier_runs).sort_values("started_at")
    for model, run_id in accepted_runs.items():
        is_flagged = (verdicts.model == model) & (verdicts.run_id == run_id) & (verdicts.verdict == "drift")
        if not is_flagged.any():
            logger.warning("accept_drift: %r is ignored, because no earlier run %r flagged that model.", model, run_id)
    return compute_drift_verdicts(results, _read_history(run, results[results.core], verdicts), accepted_runs)


def _read_history(run: Run, core: pd.DataFrame, verdicts: pd.DataFrame) -> pd.DataFrame:
    """Read runs backwards until each question of `core` has enough reference runs. Return the oldest rows first."""
    columns = [*DRIFT_KEY_COLUMNS, "pair_key", "correct"]
    parts = [read_table(run.store, "results", [], columns).merge(verdicts)]
    reference_counts = pd.Series(0, core.pair_key.unique())
    for run_ids in batched(verdicts.run_id.unique()[::-1], MAX_REFERENCE_RUNS, strict=False):
        if (reference_counts >= MAX_REFERENCE_RUNS).all():
            break
        # A new model has no reference in older runs, so it must not cause all of them to be read.
        lacking_arms = core.loc[core.pair_key.map(reference_counts) < MAX_REFERENCE_RUNS, DRIFT_KEY_COLUMNS[1:]]
        batch_verdicts = verdicts[verdicts.run_id.isin(run_ids)].merge(lacking_arms.drop_duplicates())
        if batch_verdicts.empty:
            continue
        rows = read_table(run.store, "results", run_ids, columns, [("pair_key", "in", list(reference_counts.index))])
        parts.append(rows := rows.dropna(subset="correct").merge(batch_verdicts))
        steady_counts = rows[rows.verdict == "steady"].groupby("pair_key").run_id.nunique()
        reference_counts += steady_counts.reindex(reference_counts.index, fill_value=0)
    return pd.concat(parts, ignore_index=True).sort_values("started_at", kind="stable")


def describe_arm(row: Any) -> str:
    """`row` is a row of `drift`."""
    return f"{row.model} in {row.mode} mode" + ("" if row.task == DEFAULT_TASK else f" on the task {row.task}")


def describe_drift(run: Run) -> str | None:
    verdicts = run.table("drift")
    flagged = verdicts[verdicts.verdict == "drift"]
    if flagged.empty:
        return None
    lines = [f"Drift in the run {run.run_id}:"]
    run_ids = [past.run_id for past in list_suite_runs(run.store, run.name)]
    for row, reference_run_id, provider_change in list_drift_alarms(run.store, flagged, run_ids):
        is_lasting = isinstance(row.flagged_since, str)
        lines.append(
            f"  {describe_arm(row)} fell from {row.accuracy_before:.1%} to {row.accuracy:.1%} on the fixed "
            f"core (results: {row.pairs:,}, earlier runs: {row.nights}, p = {row.p_value:.2g})."
            + (f" Flagged since {row.flagged_since}." if is_lasting else "")
            + (f" {provider_change}" if provider_change else "")
        )
        if reference_run_id:
            lines.append(f"    What changed: bayesmill compare-runs {reference_run_id} {run.run_id} --questions")
    entries = ", ".join(f"{model!r}: {run.run_id!r}" for model in flagged.model.unique())
    lines.append("It stays flagged until the model recovers. To accept the new level, add to the suite:")
    return "\n".join([*lines, f"  accept_drift: {{{entries}}}"])


def describe_unchecked(run: Run) -> str | None:
    """List the language models that the drift check could not test, and why."""
    verdicts, scores = run.table("drift"), run.table("scores")
    is_unchecked = ~verdicts.verdict.isin(TESTED_VERDICTS) & verdicts.model.isin(scores.model[~scores.baseline])
    arms = defaultdict(list)
    for row in verdicts[is_unchecked].itertuples():
        arms[row.verdict].append(f"{row.model} ({row.mode}{'' if row.task == DEFAULT_TASK else f', {row.task}'})")
    lines = [f"Not checked for drift: {', '.join(names)}: {UNCHECKED_REASONS[key]}." for key, names in arms.items()]
    return "\n".join(lines) or None
