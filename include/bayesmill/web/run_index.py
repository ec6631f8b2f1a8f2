"""Finds the versions of a study and their simulations and backtests, from the catalog of runs."""

from dataclasses import dataclass
from datetime import datetime

from bayesmill.steps.runs.catalog import CatalogEntry, read_catalog
from bayesmill.store.base import Store
from bayesmill.web.access import AccessCheck


@dataclass(frozen=True)
class IndexedRun:
    run_id: str
    kind: str
    name: str
    started_at: datetime
    #: For a simulation or a backtest of a study's network, the run that published that network.
    source_run_id: str | None


class RunIndex:
    """Keeps the catalog in memory, so that a page reads only the manifests of new runs."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._entries: list[CatalogEntry] = []

    def list_runs(self, can_view: AccessCheck) -> list[IndexedRun]:
        """Return the runs that `can_view` accepts, newest first."""
        # One unreadable manifest must not break the page of every other run.
        self._entries = entries = read_catalog(self._store, self._entries, skip_unreadable=True)
        return [
            IndexedRun(run.run_id, run.kind, run.name, datetime.fromisoformat(run.started_at), run.source_run_id)
            for run in entries
            if can_view(run.run_id, run.kind, run.name)
        ]


def list_versions(runs: list[IndexedRun], run: IndexedRun) -> list[tuple[IndexedRun, list[IndexedRun]]]:
    """Return each of `runs` that is a version of the study behind `run`, with its simulations and backtests."""
    distillations = {other.run_id: other for other in runs if other.kind == "distill"}
    if (source := distillations.get(run.source_run_id or run.run_id)) is None:
        return []
    return [
        (version, [other for other in runs if other.source_run_id == version.run_id])
        for version in distillations.values()
        if version.name == source.name
    ]
