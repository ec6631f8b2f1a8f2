"""Reads the tables of a published run, and computes the values that its pages show."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from bayesmill.evaluation.tasks.base import QueryIllustration, find_task
from bayesmill.network.formats import deserialize_network
from bayesmill.report.adaptive import build_adaptive_context
from bayesmill.report.arms import ArmCatalog, classify_outcomes
from bayesmill.report.backtest import build_backtest_context
from bayesmill.report.distillation import ELICITATION_COLUMNS, DistillationTables, build_distillation_context
from bayesmill.report.evaluation import RESULT_COLUMNS, EvaluationTables, build_evaluation_context
from bayesmill.report.result import QueryView, ResultView, build_query_view
from bayesmill.report.simulation import build_simulation_context
from bayesmill.report.urls import UrlBuilder
from bayesmill.steps.evaluation.drift_evidence import list_drift_alarms
from bayesmill.steps.networks import build_network_key, build_scenario_key
from bayesmill.store.base import Store
from bayesmill.store.schemas.adaptive import resolve_table_name
from bayesmill.store.tables import TableFilters, read_table

#: Tracing a more expensive query would delay the page.
_MAX_TRACED_MULTIPLICATIONS = 5_000_000


class PublishedRun:
    """Caches the tables that it reads, so create a new instance when a resumed run is published again."""

    def __init__(self, store: Store, run_id: str) -> None:
        self.store, self.run_id = store, run_id
        (self.row,) = read_table(store, "runs", [run_id]).itertuples()

    def build_overview(self, history: pd.DataFrame, links: UrlBuilder | None) -> tuple[str, dict[str, Any]]:
        """Return the template name and context of the run's overview. Only an evaluation uses `history`."""
        context = {"run": self.row, "summary": json.loads(self.row.summary), "links": links}
        if self.row.kind == "evaluate":
            comparisons, drift = self._read_table("comparisons"), self._read_table("drift")
            breakdowns = self._read_table("breakdowns")
            tables = EvaluationTables(self._scores, self.results, comparisons, drift, self.row.spec, breakdowns)
            context["drift_alarms"] = list_drift_alarms(self.store, drift, list(history["run_id"].unique()))
            return "evaluation", context | build_evaluation_context(tables, history, links)
        if self.row.kind == "adaptive":
            results = self.results.assign(wave=self._read_table("results", ["wave"])["wave"])
            return "adaptive", context | build_adaptive_context(self._scores, results)
        if self.row.kind == "generate":
            return "questions", context | {"queries": self._read_table("queries")}
        if self.row.kind == "distill":
            return "distillation", context | self._build_distillation_context()
        if self.row.kind == "backtest":
            frames = map(self._read_table, ("backtests", "backtest_checks", "backtest_shares"))
            return "backtest", context | build_backtest_context(*frames)
        return "simulation", context | self._build_simulation_context(context["summary"])

    @cached_property
    def network_json(self) -> bytes:
        return self.store.read_object(build_network_key(self.row.name, self.run_id))

    @cached_property
    def results(self) -> pd.DataFrame:
        return self._add_display_columns(self._read_table("results", RESULT_COLUMNS))

    def load_result_views(self, result_ids: Collection[str]) -> list[ResultView]:
        """Return the views of `result_ids` in table order, skipping unknown IDs."""
        results = self._add_display_columns(self._read_matching_rows("results", "result_id", result_ids))
        if results.empty:
            return []
        transcript_rows = self._read_matching_rows("transcripts", "result_id", result_ids)
        transcripts = {row.result_id: row for row in transcript_rows.itertuples()}
        queries = self._read_matching_rows("queries", "query_id", results["query_id"])
        networks = {
            row.network_id: row.network_json
            for row in self._read_matching_rows("networks", "network_id", queries["network_id"]).itertuples()
        }
        query_views = {row.query_id: _explain_query(row, networks[row.network_id]) for row in queries.itertuples()}
        return [ResultView(row, transcripts[row.result_id], query_views[row.query_id]) for row in results.itertuples()]

    @cached_property
    def _scores(self) -> pd.DataFrame:
        return self._read_table("scores")

    def _add_display_columns(self, results: pd.DataFrame) -> pd.DataFrame:
        return ArmCatalog(self._scores).add_asked_in_column(results).assign(outcome=classify_outcomes(results))

    def _build_distillation_context(self) -> dict[str, Any]:
        # A lazy import: it loads numba, which the other overviews do not need.
        from bayesmill.steps.distillation.effects import measure_effects

        tables = DistillationTables(
            nodes=self._read_table("nodes"),
            fidelity=self._read_table("fidelity"),
            learning_curves=self._read_table("learning_curves"),
            elicitations=self._read_table("elicitations", ELICITATION_COLUMNS),
            marginals=self._read_table("marginals"),
            lifts=self._read_table("lifts"),
        )
        network = deserialize_network(self.network_json, "network.json")
        return build_distillation_context(tables, network, measure_effects(network))

    def _build_simulation_context(self, summary: Mapping[str, Any]) -> dict[str, Any]:
        key, not_asked_states = build_scenario_key(self.row.name, self.run_id), {}
        if any(record["among"] == "asked" for record in summary["residuals"]) and self.store.has_object(key):
            network = deserialize_network(self.store.read_object(key), key)
            not_asked_states = {node.variable.name: node.variable.not_asked for node in network.nodes}
        interventions = json.loads(self.row.spec).get("do", {})
        return build_simulation_context(self._read_table("marginals"), summary, not_asked_states, interventions)

    def _read_matching_rows(self, table_name: str, column: str, values: Collection[str]) -> pd.DataFrame:
        return self._read_table(table_name, filters=[(column, "in", sorted(set(values)))])

    def _read_table(
        self, table_name: str, columns: Sequence[str] | None = None, filters: TableFilters | None = None
    ) -> pd.DataFrame:
        return read_table(self.store, resolve_table_name(self.row.kind, table_name), [self.run_id], columns, filters)


def _explain_query(query_row: Any, network_json: str) -> QueryView:
    if (task := find_task(query_row.task)) is None:
        return build_query_view(query_row.question, QueryIllustration(), None)
    network, query = task.deserialize_network(network_json), task.parse_query_row(query_row._asdict())
    trace = None if query_row.multiplications > _MAX_TRACED_MULTIPLICATIONS else task.explain_query(network, query)
    return build_query_view(query_row.question, task.illustrate_query(network, query), trace)
