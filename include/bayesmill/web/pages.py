"""Renders the served pages of one store, independently of the web framework. Published runs are cached."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import pandas as pd

from bayesmill.errors import InputError
from bayesmill.report.figures import Figure, collect_figures
from bayesmill.report.pagination import paginate_table
from bayesmill.report.rendering import render_figure, render_template
from bayesmill.report.urls import EXPLORER_TOOLS, UrlBuilder
from bayesmill.steps.evaluation.history import HistoricalRun, ScoreHistory
from bayesmill.steps.runs.activity import list_model_activity
from bayesmill.steps.runs.published_run import PublishedRun
from bayesmill.steps.runs.run import open_run
from bayesmill.steps.runs.status import get_run_status, list_runs
from bayesmill.store.base import Store
from bayesmill.store.runs import check_run_id
from bayesmill.store.schemas.leaderboard import TABLES as POOLED_TABLES
from bayesmill.store.tables import read_arrow
from bayesmill.web.access import AccessCheck, PageNotFoundError
from bayesmill.web.downloads import Download, list_downloads
from bayesmill.web.explorer_process import ExplorerProcess
from bayesmill.web.page_figures import render_page_or_figure
from bayesmill.web.run_state import Execution, ExecutionLookup, resolve_state, select_current_execution
from bayesmill.web.suite_pages import SuitePageRenderer

_RESULT_FILTER_COLUMNS = ["model", "asked_in", "outcome", "strategy", "network_id"]
_MAX_TEXT_LENGTH = 2_000_000
# Small, because a cached run keeps its whole `results` table in memory.
_RUN_CACHE_SIZE = 4
_OVERVIEW_CACHE_SIZE = 32
_ACTIVE_STATES = ["queued", "running", "awaiting approval", "waiting", "retrying"]
# Outside Airflow, only its age distinguishes a run that is idle between steps from an abandoned one.
_MAX_ACTIVE_RUN_AGE = timedelta(days=1)
_EXPLORER_PROCESS = ExplorerProcess()


class _Overview(NamedTuple):
    html: str
    figures: dict[str, Figure]


class PageRenderer:
    def __init__(self, store: Store, links: UrlBuilder, find_executions: ExecutionLookup = lambda runs: {}) -> None:
        self._find_executions = find_executions
        #: By run ID and time of publication.
        self._drift_flags: dict[tuple[str, datetime], bool] = {}
        self._store, self._links, self._history = store, links, ScoreHistory(store)
        self.suites = SuitePageRenderer(store, links, self._history)
        self._open_run_cached = lru_cache(_RUN_CACHE_SIZE)(self._open_run)
        self._render_overview_cached = lru_cache(_OVERVIEW_CACHE_SIZE)(self._render_overview)

    def render_run_list(self, can_view: AccessCheck, query: Mapping[str, str]) -> str:
        runs = list_runs(self._store)
        runs = runs.loc[list(map(can_view, runs["run_id"], runs["kind"], runs["name"], strict=True))]
        rows = list(runs.itertuples())
        executions = self._find_executions([row for row in rows if row.status != "complete"])
        flagged_ids = self._find_drift_flags(rows)
        states = [
            resolve_state(row, select_current_execution(row, executions.get(row.run_id)), row.run_id in flagged_ids)
            for row in rows
        ]
        runs = runs.assign(status=pd.Series(states, runs.index, object))
        is_recent = runs["started_at"] > datetime.now(UTC) - _MAX_ACTIVE_RUN_AGE
        is_active = runs["status"].isin(_ACTIVE_STATES) | (is_recent & (runs["status"] == "unfinished"))
        table_page = paginate_table(runs[~is_active], ["kind", "name", "status"], query)
        suite_names = sorted({row.name for row in rows if row.kind == "evaluate" and _is_published(row)})
        context = {"active_runs": runs[is_active], "table_page": table_page, "suite_names": suite_names}
        return render_template("runs", links=self._links, **context)

    def render_run(self, can_view: AccessCheck, run_id: str) -> str:
        run = self._get_run_status(can_view, run_id)
        execution = select_current_execution(run, self._find_executions([run]).get(run_id))
        if _is_published(run) and not (execution and execution.is_active):
            return self._get_overview(can_view, run, execution).html
        context = {"state": resolve_state(run, execution), "models": list_model_activity(self._store, run_id)}
        return render_template("progress", links=self._links, run=run, execution=execution, **context)

    def render_downloads(self, can_view: AccessCheck, run_id: str) -> str:
        sections: dict[str, list[tuple[str, list[str]]]] = {}
        for download in self._list_downloads(can_view, run_id, with_figures=True):
            sections.setdefault(download.section, []).append((download.label, list(download.files)))
        run = self._get_published_run(can_view, run_id)
        return render_template("downloads", links=self._links, run=run.row, sections=sections)

    def stream_file(self, can_view: AccessCheck, run_id: str, filename: str) -> Iterator[bytes]:
        """Return the content of a file on the Downloads tab. Access is checked before the first chunk is requested."""
        for download in self._list_downloads(can_view, run_id, with_figures=filename.endswith(".svg")):
            if filename in download.files:
                return download.files[filename]()
        raise PageNotFoundError(f"The run {run_id} has no file {filename[:80]!r}.")

    def render_result_list(self, can_view: AccessCheck, run_id: str, query: Mapping[str, str]) -> str:
        run = self._get_published_run(can_view, run_id, "evaluate", "adaptive")
        table_page = paginate_table(run.results, _RESULT_FILTER_COLUMNS, query)
        return render_template("results", links=self._links, run=run.row, table_page=table_page)

    def render_result(
        self, can_view: AccessCheck, run_id: str, result_id: str, figure_filename: str | None = None
    ) -> str:
        run = self._get_published_run(can_view, run_id, "evaluate", "adaptive")
        if not (views := run.load_result_views([result_id])):
            raise PageNotFoundError(f"The run {run_id} has no result with the ID {result_id[:80]!r}.")
        url = self._links.build_result_url(run_id, result_id)
        context = {"links": self._links, "run": run.row, "view": views[0], "max_text_length": _MAX_TEXT_LENGTH}
        return render_page_or_figure("result", url, figure_filename, **context)

    def render_explorer(self, can_view: AccessCheck, run_id: str, tool: str, fields: Mapping[str, str]) -> str:
        run = self._get_published_run(can_view, run_id, "distill")
        if tool not in EXPLORER_TOOLS:
            raise PageNotFoundError(f"The explorer has no tool {tool[:40]!r}. Use one of: {', '.join(EXPLORER_TOOLS)}.")
        return _EXPLORER_PROCESS.render_page(run.network_json, tool, fields, links=self._links, run=run.row._asdict())

    def build_workbook(self, can_view: AccessCheck, run_id: str, fields: Mapping[str, str]) -> bytes:
        """Return the banner workbook for the `fields` of the Crosstab tab."""
        run = self._get_published_run(can_view, run_id, "distill")
        return _EXPLORER_PROCESS.build_workbook(run.network_json, fields)

    def _list_downloads(self, can_view: AccessCheck, run_id: str, with_figures: bool) -> list[Download]:
        row = self._get_published_run(can_view, run_id).row
        figures = self._get_overview(can_view, row).figures if with_figures else {}
        past_runs = self._list_visible_history(can_view, row)
        downloads = list_downloads(open_run(self._store, run_id), past_runs)
        # The stored leaderboard pools every earlier run, whoever may read it.
        hidden_tables = () if len(past_runs) == len(self._history.list_runs_until(row)) else POOLED_TABLES
        return [
            *(download for download in downloads if download.label not in hidden_tables),
            *(
                Download("Figures", figure.title, {filename: partial(_iterate_figure, figure)})
                for filename, figure in figures.items()
            ),
        ]

    def _list_visible_history(self, can_view: AccessCheck, run: Any) -> tuple[HistoricalRun, ...]:
        return tuple(past for past in self._history.list_runs_until(run) if can_view(past.run_id, run.kind, run.name))

    def _get_overview(self, can_view: AccessCheck, run: Any, later_failure: Execution | None = None) -> _Overview:
        past_runs = self._list_visible_history(can_view, run)
        return self._render_overview_cached(run.run_id, run.finished_at, past_runs, later_failure)

    def _find_drift_flags(self, runs: list[Any]) -> set[str]:
        """Return the IDs of those `runs` that flagged drift."""
        keys = [(run.run_id, run.finished_at) for run in runs if run.kind == "evaluate" and _is_published(run)]
        if unread := dict(key for key in keys if key not in self._drift_flags):
            flagged = read_arrow(self._store, "drift", unread, ["run_id"], [("verdict", "==", "drift")])
            flagged_ids = set(flagged["run_id"].to_pylist())
            self._drift_flags |= {key: key[0] in flagged_ids for key in unread.items()}
        return {key[0] for key in keys if self._drift_flags[key]}

    def _get_run_status(self, can_view: AccessCheck, run_id: str) -> SimpleNamespace:
        not_found = PageNotFoundError("There is no such run, or you may not read its DAG.")
        try:
            check_run_id(run_id)
        except InputError:
            raise not_found from None
        status = get_run_status(self._store, run_id)
        if status is None or not can_view(run_id, status["kind"], status["name"]):
            raise not_found
        return SimpleNamespace(**status)

    def _get_published_run(self, can_view: AccessCheck, run_id: str, *kinds: str) -> PublishedRun:
        status = self._get_run_status(can_view, run_id)
        if (kinds and status.kind not in kinds) or not _is_published(status):
            raise PageNotFoundError(
                f"This page needs a finished {kinds[0] if kinds else status.kind} run. "
                f"The {status.kind} run {run_id} is {status.status}."
            )
        return self._open_run_cached(run_id, status.finished_at)

    def _open_run(self, run_id: str, published_at: datetime) -> PublishedRun:
        """`published_at` is only part of the cache key: resuming an incomplete run publishes it again."""
        return PublishedRun(self._store, run_id)

    def _render_overview(
        self, run_id: str, published_at: datetime, past_runs: tuple[HistoricalRun, ...], later_failure: Execution | None
    ) -> _Overview:
        run = self._open_run_cached(run_id, published_at)
        template_name, context = run.build_overview(self._history.read_scores(past_runs), self._links)
        with collect_figures(partial(self._links.build_download_url, run_id)) as figures:
            return _Overview(
                render_template(template_name, **context, result_views=[], later_failure=later_failure), figures
            )


def _iterate_figure(figure: Figure) -> Iterator[bytes]:
    return iter([render_figure(figure).encode()])


def _is_published(status: SimpleNamespace) -> bool:
    return status.status in ("complete", "incomplete")
