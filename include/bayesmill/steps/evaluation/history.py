"""Reads the scores of a suite's earlier runs, for the trend chart."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import orjson
import pandas as pd

from bayesmill.report.evaluation import HISTORY_COLUMNS
from bayesmill.store.base import Store
from bayesmill.store.tables import read_arrow

MAX_HISTORY_RUNS = 366


class HistoricalRun(NamedTuple):
    started_at: datetime
    run_id: str
    #: Changes when an incomplete run is resumed and published again.
    finished_at: datetime


def list_suite_runs(store: Store, name: str, included_run_id: str | None = None) -> list[HistoricalRun]:
    """List a suite's published runs, oldest first. Regrades other than `included_run_id` are left out."""
    filters = [("kind", "==", "evaluate"), ("name", "==", name)]
    rows = read_arrow(store, "runs", columns=[*HistoricalRun._fields, "spec"], filters=filters).to_pylist()
    rows = [row for row in rows if row["run_id"] == included_run_id or "regrade_of" not in orjson.loads(row["spec"])]
    return sorted(HistoricalRun(*(row[field] for field in HistoricalRun._fields)) for row in rows)


class ScoreHistory:
    """Caches each run's scores, so that a new run requires reading only one file."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._scores: dict[HistoricalRun, list[dict[str, Any]]] = {}

    def list_runs_until(self, run: Any) -> list[HistoricalRun]:
        """List `run`, a row of `runs`, and its suite's earlier runs. The list is empty unless it is an evaluation."""
        if run.kind != "evaluate":
            return []
        history = list_suite_runs(self._store, run.name, run.run_id)
        return [past for past in history if past.started_at <= run.started_at][-MAX_HISTORY_RUNS:]

    def read_scores(self, runs: Sequence[HistoricalRun]) -> pd.DataFrame:
        if unread := {run.run_id: run for run in runs if run not in self._scores}:
            new_scores: dict[HistoricalRun, list[dict[str, Any]]] = {run: [] for run in unread.values()}
            for row in read_arrow(self._store, "scores", unread, HISTORY_COLUMNS).to_pylist():
                run = unread[row["run_id"]]
                new_scores[run].append({**row, "started_at": run.started_at})
            self._scores.update(new_scores)
        rows = [row for run in runs for row in self._scores[run]]
        return pd.DataFrame(rows, columns=[*HISTORY_COLUMNS, "started_at"])
