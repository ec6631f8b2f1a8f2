"""State shared by the steps of an evaluation: the frozen suite, its work units and the keys of its work files."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Any

import orjson

from bayesmill.errors import InputError
from bayesmill.evaluation.cases import count_queries
from bayesmill.evaluation.modes import Attempt
from bayesmill.evaluation.questions import EvaluationItem, SuitePrompts, compile_prompts, iterate_items
from bayesmill.evaluation.suite import Suite
from bayesmill.inputs.specs import SpecOrigin, validate_spec
from bayesmill.llm.spec import ModelSpec
from bayesmill.steps.runs.run import Run, open_run

#: Airflow's default limit on mapped tasks.
MAX_UNITS = 1024
#: Attempts per work file. It bounds the number of transcripts in memory.
ATTEMPT_BATCH_SIZE = 100
NETWORKS_KEY, SHARDS_KEY, DUPLICATES_KEY = "networks.jsonl", "shards.json", "duplicates.json"


@dataclass(frozen=True)
class WorkUnit:
    """One model on one shard of the queries."""

    model: ModelSpec
    model_index: int
    shard: int

    @property
    def name(self) -> str:
        return f"{self.model_index}-{self.shard}"

    @property
    def script_ledger_name(self) -> str:
        return f"scripts-{self.name}"

    def get_result_id(self, index: int) -> str:
        return f"{self.name}-{index}"

    def get_batch_key(self, batch_index: int) -> str:
        return f"attempts/{self.name}/{batch_index}.jsonl"


class EvaluationWorkspace:
    def __init__(self, run: Run) -> None:
        self.run = run
        spec = dict(run.spec)
        #: The earlier run whose replies this one grades again, if any.
        self.regrade_of: str | None = spec.pop("regrade_of", None)
        #: The earlier run whose questions and matching replies this one copies, if any.
        self.reuse_of: str | None = spec.pop("reuse_of", None)
        self.suite = validate_spec(spec, Suite, SpecOrigin(f"the suite of the run {run.run_id}"))

    def open_regraded_run(self) -> Run | None:
        return open_run(self.run.store, self.regrade_of) if self.regrade_of else None

    def open_reused_run(self) -> Run | None:
        return open_run(self.run.store, self.reuse_of) if self.reuse_of else None

    @cached_property
    def source_run(self) -> Run:
        """The run that holds the networks and the exact answers."""
        regraded_run = self.open_regraded_run()
        return EvaluationWorkspace(regraded_run).source_run if regraded_run else self.run

    @cached_property
    def prompts(self) -> SuitePrompts:
        """The prompts as they were sent. They depend on `tolerance`, which a regrade may change."""
        return compile_prompts(EvaluationWorkspace(self.source_run).suite, self.source_run.read_input)

    @cached_property
    def inputs(self) -> dict[str, bytes]:
        return {name: self.run.read_input(name) for name in self.run.manifest.inputs}

    @cached_property
    def max_query_count(self) -> int:
        return count_queries(self.suite, self.inputs)

    @property
    def queries_per_shard(self) -> int:
        suite = self.suite
        shard_count = math.ceil(self.max_query_count * suite.questions_per_query / suite.shard_size)
        return math.ceil(self.max_query_count / min(shard_count, MAX_UNITS // len(suite.models)))

    @cached_property
    def shard_sizes(self) -> list[int]:
        """The number of queries in each shard."""
        return self.source_run.read_json(SHARDS_KEY)

    def list_units(self) -> list[WorkUnit]:
        shards = range(len(self.shard_sizes))
        return [WorkUnit(model, index, shard) for index, model in enumerate(self.suite.models) for shard in shards]

    def find_unit(self, reference: Mapping[str, Any]) -> WorkUnit:
        for unit in self.list_units():
            if (unit.model.title, unit.shard) == (reference["model"], reference["shard"]):
                return unit
        raise InputError(f"The run {self.run.run_id} has no unit {dict(reference)}.")

    def count_items(self, unit: WorkUnit) -> int:
        return self.shard_sizes[unit.shard] * self.suite.questions_per_query

    def get_offset(self, unit: WorkUnit) -> int:
        """Return the number of one model's items in the shards before `unit.shard`."""
        return sum(self.shard_sizes[: unit.shard]) * self.suite.questions_per_query

    def read_cases(self, shard: int) -> Iterator[dict[str, Any]]:
        return read_lines(self.source_run, get_shard_key(shard))

    def iterate_cases(self) -> Iterator[dict[str, Any]]:
        return (case for shard in range(len(self.shard_sizes)) for case in self.read_cases(shard))

    def iterate_batches(self, unit: WorkUnit) -> Iterator[tuple[int, list[EvaluationItem]]]:
        items = iterate_items(self.suite, self.prompts, self.read_cases(unit.shard))
        return enumerate(map(list, batched(items, ATTEMPT_BATCH_SIZE, strict=False)))

    def iterate_attempts(self, unit: WorkUnit) -> Iterator[tuple[str, EvaluationItem, Attempt]]:
        """Yield each result's ID, item and stored attempt, in order."""
        for batch_index, items in self.iterate_batches(unit):
            attempts = read_attempts(self.run, unit, batch_index)
            for index, (item, attempt) in enumerate(
                zip(items, attempts, strict=True), batch_index * ATTEMPT_BATCH_SIZE
            ):
                yield unit.get_result_id(index), item, attempt


def get_shard_key(shard: int) -> str:
    return f"queries/{shard}.jsonl"


def read_attempts(run: Run, unit: WorkUnit, batch_index: int) -> list[Attempt]:
    return [Attempt(**fields) for fields in read_lines(run, unit.get_batch_key(batch_index))]


def read_lines(run: Run, key: str) -> Iterator[Any]:
    with run.open_reader(key) as file:
        yield from map(orjson.loads, file)


def write_lines(run: Run, key: str, values: Iterable[object]) -> None:
    with run.open_writer(key) as file:
        for value in values:
            file.write(orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE))
