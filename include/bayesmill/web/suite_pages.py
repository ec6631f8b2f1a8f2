"""Renders the pages that read several evaluations. Each counts and shows only the runs that its user may view."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from bayesmill.errors import InputError
from bayesmill.evaluation.statistics.scores import ARM_COLUMNS
from bayesmill.report.pagination import paginate_table
from bayesmill.report.rendering import render_template
from bayesmill.report.suite import build_comparison_context, build_suite_context
from bayesmill.report.urls import UrlBuilder
from bayesmill.steps.evaluation.drift_evidence import list_open_alarms
from bayesmill.steps.evaluation.history import HistoricalRun, ScoreHistory, list_suite_runs
from bayesmill.steps.evaluation.run_comparison import RunComparison, compare_runs
from bayesmill.steps.evaluation.standing import merge_runs
from bayesmill.steps.runs.published_run import PublishedRun
from bayesmill.store.base import Store
from bayesmill.store.tables import read_table
from bayesmill.web.access import AccessCheck, PageNotFoundError
from bayesmill.web.page_figures import FIGURE_PARAMETER, render_page_or_figure

_SIDES = ("first", "second")
_CHANGE_FILTER_COLUMNS = [*ARM_COLUMNS, "against", "change"]
_MAX_TEXT_LENGTH = 500_000
_SUITE_CACHE_SIZE, _COMPARISON_CACHE_SIZE = 16, 4


class SuitePageRenderer:
    def __init__(self, store: Store, links: UrlBuilder, history: ScoreHistory) -> None:
        self._store, self._links, self._history = store, links, history
        self._render_suite_cached = lru_cache(_SUITE_CACHE_SIZE)(self._render_suite)
        self._compare_runs_cached = lru_cache(_COMPARISON_CACHE_SIZE)(self._compare_runs)

    def render_suite(self, can_view: AccessCheck, name: str, figure_filename: str | None = None) -> str:
        runs = tuple(run for run in list_suite_runs(self._store, name) if can_view(run.run_id, "evaluate", name))
        if not runs:
            raise PageNotFoundError("There is no such suite, or you may read none of its finished runs.")
        return self._render_suite_cached(name, runs, figure_filename)

    def render_comparison(self, can_view: AccessCheck, query: Mapping[str, str]) -> str:
        """`query` names the runs as `first` and `second`. Without both, the page has only the form."""
        runs = self._list_visible_runs(can_view, query)
        context: dict[str, Any] = {"runs": runs, "selected": {side: query.get(side) for side in _SIDES}}
        if all(run_ids := tuple(query.get(side, "") for side in _SIDES)):
            try:
                comparison = self._compare_runs_cached(run_ids, tuple(runs[run_id].finished_at for run_id in run_ids))
            except InputError as error:
                context["problem"] = "Select two different runs." if len(set(run_ids)) == 1 else str(error)
            else:
                changed = comparison.changed_questions
                changed = changed.assign(against=changed["versus"].fillna("itself"))
                table_page = paginate_table(changed, _CHANGE_FILTER_COLUMNS, query)
                context |= build_comparison_context(comparison.differences) | {"table_page": table_page}
        url = self._links.build_comparison_url(**context["selected"])
        return render_page_or_figure("run_comparison", url, query.get(FIGURE_PARAMETER), links=self._links, **context)

    def render_replies(self, can_view: AccessCheck, query: Mapping[str, str]) -> str:
        """`query` names a result in each run, as `first_result` and `second_result`."""
        runs, views = self._list_visible_runs(can_view, query), []
        for side in _SIDES:
            if (run_id := query.get(side, "")) in runs:
                views += PublishedRun(self._store, run_id).load_result_views([query.get(f"{side}_result", "")])
        if len(views) < len(_SIDES):
            raise PageNotFoundError("There is no such pair of results.")
        return render_template("replies", links=self._links, views=views, max_text_length=_MAX_TEXT_LENGTH)

    def _list_visible_runs(self, can_view: AccessCheck, query: Mapping[str, str]) -> dict[str, Any]:
        """Return rows of `runs` by ID, newest first. Raise if `query` names any other run."""
        columns = ["run_id", "kind", "name", "started_at", "finished_at"]
        table = read_table(self._store, "runs", columns=columns, filters=[("kind", "==", "evaluate")])
        rows: list[Any] = list(table.sort_values("started_at", ascending=False).itertuples())
        runs = {row.run_id: row for row in rows if can_view(row.run_id, row.kind, row.name)}
        if any(query.get(side) and query[side] not in runs for side in _SIDES):
            raise PageNotFoundError("There is no such finished evaluation, or you may not read its DAG.")
        return runs

    def _compare_runs(self, run_ids: tuple[str, ...], published_at: tuple[object, ...]) -> RunComparison:
        """`published_at` is only part of the cache key."""
        return compare_runs(run_ids, self._store)

    def _render_suite(self, name: str, runs: tuple[HistoricalRun, ...], figure_filename: str | None) -> str:
        run_ids = [run.run_id for run in runs]
        leaderboard = merge_runs(self._store, run_ids, run_ids)
        pooled_runs = [run for run in runs if run.run_id in leaderboard.run_ids]
        history = self._history.read_scores(pooled_runs)
        context = build_suite_context(leaderboard.standings, leaderboard.comparisons, history, self._links)
        context |= {"notice": leaderboard.notice, "alarms": list_open_alarms(self._store, leaderboard.run_ids)}
        context |= {"links": self._links, "name": name, "runs": pooled_runs}
        return render_page_or_figure("suite", self._links.build_suite_url(name), figure_filename, **context)
