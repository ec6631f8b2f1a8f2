"""Finds the earlier run to show beside a drift alarm."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import pandas as pd

from bayesmill.evaluation.statistics.drift import TESTED_VERDICTS
from bayesmill.steps.evaluation.cross_run import describe_provider_change
from bayesmill.store.base import Store
from bayesmill.store.tables import read_table

_ARM_COLUMNS = ["model", "mode", "task"]


class DriftAlarm(NamedTuple):
    #: A row of `drift`.
    row: Any
    #: The latest earlier run at the reference level, if any is available.
    reference_run_id: str | None
    provider_change: str | None


def list_drift_alarms(store: Store, drift: pd.DataFrame, run_ids: Sequence[str]) -> list[DriftAlarm]:
    """Return an alarm for each flagged row of `drift`. `run_ids` are the suite's runs, oldest first."""

    @cache
    def read_rows(run_id: str, name: str, *columns: str) -> pd.DataFrame:
        return read_table(store, name, [run_id], [*_ARM_COLUMNS, *columns]).set_index(_ARM_COLUMNS)

    def read_arm(row: Any, run_id: str, name: str, *columns: str) -> pd.DataFrame:
        rows = read_rows(run_id, name, *columns)
        return rows[rows.index.isin([(row.model, row.mode, row.task)])]

    def read_core(row: Any, run_id: str) -> pd.DataFrame:
        rows = read_arm(row, run_id, "results", "core", "pair_key", "served_by")
        return rows[rows.core]

    def build_alarm(row: Any) -> DriftAlarm:
        current = read_core(row, row.run_id)
        # Every run since the alarm was raised is flagged or untested, so the search starts before that.
        first_flagged = row.flagged_since if row.flagged_since in run_ids else row.run_id
        for run_id in reversed(run_ids[: run_ids.index(first_flagged)] if first_flagged in run_ids else []):
            verdicts = set(read_arm(row, run_id, "drift", "verdict").verdict)
            is_reference = run_id == row.accepted_run or verdicts & {"steady", "no_history"}
            if is_reference and (earlier := read_core(row, run_id)).pair_key.isin(current.pair_key).any():
                return DriftAlarm(row, run_id, describe_provider_change(earlier.served_by, current.served_by))
        return DriftAlarm(row, None, None)

    return list(map(build_alarm, drift[drift.verdict == "drift"].itertuples()))


def list_open_alarms(store: Store, run_ids: Sequence[str]) -> list[DriftAlarm]:
    """Return an alarm for each model, mode and task whose last test in `run_ids`, oldest first, flagged it."""
    drift = read_table(store, "drift", run_ids, ["run_id", *_ARM_COLUMNS, "verdict"])
    run_indices = {run_id: index for index, run_id in enumerate(run_ids)}
    drift = drift[drift.verdict.isin(TESTED_VERDICTS)].sort_values("run_id", key=lambda column: column.map(run_indices))
    flagged = drift.drop_duplicates(_ARM_COLUMNS, keep="last").query("verdict == 'drift'")
    return list_drift_alarms(store, flagged.merge(read_table(store, "drift", set(flagged.run_id))), run_ids)
