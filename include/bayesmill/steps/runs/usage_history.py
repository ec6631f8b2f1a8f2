"""Measures a model's token usage in the published runs of a store, for cost estimates."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any

from bayesmill.errors import Error
from bayesmill.llm.budget.cost_estimate import MeasuredUsage
from bayesmill.llm.spec import ModelSpec
from bayesmill.progress import logger
from bayesmill.steps.runs.catalog import CatalogEntry, hash_model, read_catalog
from bayesmill.store.base import Store
from bayesmill.store.ledger import sum_usage
from bayesmill.store.runs import Manifest, read_manifest
from bayesmill.store.tables import list_published_runs, read_arrow

_MAX_SCANNED_RUNS, _MAX_MEASURED_RUNS = 200, 5

#: Calls, replies or questions, and their total input tokens, output tokens and turns.
_Totals = tuple[int, int, int, int]


class UsageHistory:
    """Each method returns None if no earlier run has the model with the same settings, in the same role."""

    def __init__(self, store: Store, spec_name: str) -> None:
        self._store, self._spec_name = store, spec_name
        self._read_manifest = cache(partial(read_manifest, store))

    def measure_teacher(self, model: ModelSpec, elicitation: str) -> MeasuredUsage | None:
        def read_totals(manifest: Manifest) -> _Totals | None:
            identity = manifest.identity
            is_match = _is_same_model(identity.get("teacher"), model) and identity.get("elicitation") == elicitation
            return self._sum_ledgers(manifest.run_id, "") if is_match else None

        return self._measure_usage(model, read_totals)

    def measure_judge(self, model: ModelSpec) -> MeasuredUsage | None:
        def read_totals(manifest: Manifest) -> _Totals | None:
            is_match = _is_same_model(manifest.identity.get("judge"), model)
            return self._sum_ledgers(manifest.run_id, "judge-") if is_match else None

        return self._measure_usage(model, read_totals)

    def measure_solver(self, model: ModelSpec, mode: str) -> MeasuredUsage | None:
        def read_totals(manifest: Manifest) -> _Totals | None:
            identities = manifest.identity.get("models", ())
            titles = [other.get("label", other["name"]) for other in identities if _is_same_model(other, model)]
            if not titles or mode not in manifest.identity["modes"] or "regrade_of" in manifest.identity:
                return None
            columns = ["input_tokens", "output_tokens", "turns"]
            filters = [("model", "in", titles), ("mode", "==", mode)]
            table = read_arrow(self._store, "results", [manifest.run_id], columns, filters).drop_null()
            input_tokens, output_tokens, turn_count = (sum(table[column].to_pylist()) for column in columns)
            return len(table), input_tokens, output_tokens, turn_count

        return self._measure_usage(model, read_totals)

    def _sum_ledgers(self, run_id: str, ledger_prefix: str) -> _Totals:
        usage = sum_usage(self._store, run_id, ledger_prefix)
        return usage.paid.calls, usage.input_tokens, usage.output_tokens, usage.paid.calls

    @cached_property
    def _entries(self) -> list[CatalogEntry]:
        """The published runs, newest first."""
        published = list_published_runs(self._store)
        return [entry for entry in read_catalog(self._store) if entry.run_id in published]

    def _measure_usage(
        self, model: ModelSpec, read_totals: Callable[[Manifest], _Totals | None]
    ) -> MeasuredUsage | None:
        if model.is_free:
            return None
        try:
            model_hash = hash_model(model.get_identity())
            entries = [entry for entry in self._entries if model_hash in entry.model_hashes][:_MAX_SCANNED_RUNS]
            # Runs of the same suite or study predict better than the others.
            own_ids = [entry.run_id for entry in entries if entry.name == self._spec_name]
            other_ids = [entry.run_id for entry in entries if entry.name != self._spec_name]
            rows = self._collect_totals(read_totals, own_ids) or self._collect_totals(read_totals, other_ids)
        except Error as error:
            logger.warning("The estimate uses no earlier run. %s", error)
            self._entries = []
            return None
        if not rows:
            return None
        item_count, input_tokens, output_tokens, turn_count = map(sum, zip(*rows, strict=True))
        return MeasuredUsage(input_tokens / turn_count, output_tokens / turn_count, turn_count / item_count)

    def _collect_totals(self, read_totals: Callable[[Manifest], _Totals | None], run_ids: list[str]) -> list[_Totals]:
        def read_run(run_id: str) -> _Totals | None:
            manifest = self._read_manifest(run_id)
            return read_totals(manifest) if manifest else None

        with ThreadPoolExecutor(_MAX_MEASURED_RUNS) as pool:
            rows = pool.map(read_run, run_ids, buffersize=_MAX_MEASURED_RUNS)
            # A total of 0 means that the endpoint reported no usage.
            return list(islice((totals for totals in rows if totals and all(totals)), _MAX_MEASURED_RUNS))


def _is_same_model(identity: Any, model: ModelSpec) -> bool:
    return isinstance(identity, Mapping) and hash_model(identity) == hash_model(model.get_identity())
