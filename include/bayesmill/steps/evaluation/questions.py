"""The steps before any model is asked: networks, queries and exact answers."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count, groupby
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from bayesmill.evaluation.cases import build_cases, describe_duplicates
from bayesmill.evaluation.questions import NetworkRecord, iterate_items
from bayesmill.evaluation.suite import Suite
from bayesmill.evaluation.tasks.base import load_task
from bayesmill.progress import logger, track_progress
from bayesmill.seeding import create_rng
from bayesmill.steps.evaluation.reuse import copy_reused_attempts
from bayesmill.steps.evaluation.workspace import (
    DUPLICATES_KEY,
    NETWORKS_KEY,
    SHARDS_KEY,
    EvaluationWorkspace,
    get_shard_key,
    read_lines,
    write_lines,
)
from bayesmill.steps.runs.run import Run
from bayesmill.store.schemas import TABLES

_MAX_LISTED_IDS = 10


def generate_networks(run: Run) -> None:
    workspace = EvaluationWorkspace(run)
    if workspace.source_run.has_file(NETWORKS_KEY):
        return
    if reused_run := workspace.open_reused_run():
        source_run = EvaluationWorkspace(reused_run).source_run
        for key in filter(source_run.has_file, (DUPLICATES_KEY, NETWORKS_KEY)):
            run.write_file(key, source_run.read_file(key))
        return

    def iterate_lines(advance: Callable[[int], None]) -> Iterator[dict[str, Any]]:
        duplicate_counts: Counter[str] = Counter()
        for suite_case in build_cases(workspace.suite, workspace.inputs, run.run_date, duplicate_counts):
            queries = list(map(suite_case.task.serialize_query, suite_case.case.queries))
            yield {"network": suite_case.to_row(), "queries": queries}
            advance(len(queries))
        if duplicate_counts:
            run.write_json(DUPLICATES_KEY, dict(duplicate_counts))

    with track_progress("Drawing queries", workspace.max_query_count) as advance:
        write_lines(run, NETWORKS_KEY, iterate_lines(advance))


def write_exact_answers(run: Run) -> None:
    """Solve each query on two backends, partition the queries into shards, and copy the attempts that are reused."""
    workspace = EvaluationWorkspace(run)
    if not workspace.source_run.has_file(SHARDS_KEY):
        _write_shards(workspace)
    copy_reused_attempts(workspace)


def _write_shards(workspace: EvaluationWorkspace) -> None:
    run, shard_sizes = workspace.run, []
    with track_progress("Exact answers", workspace.max_query_count) as advance:
        for shard, pairs in groupby(_solve_cases(workspace, advance), key=lambda pair: pair[0]):
            cases = [case for _, case in pairs]
            if any(prompt.file for prompt in workspace.suite.prompts):
                # A user's template may fail on a single query, so render all of them before any paid call.
                for item in iterate_items(workspace.suite, workspace.prompts, cases):
                    item.render_prompt()
            write_lines(run, get_shard_key(shard), cases)
            shard_sizes.append(sum(len(case["queries"]) for case in cases))
    run.write_json(SHARDS_KEY, shard_sizes)
    for notice in summarize_questions(workspace).get("notices", ()):
        logger.warning("%s", notice)


def summarize_questions(workspace: EvaluationWorkspace) -> dict[str, Any]:
    """Return the fields of the run's summary on duplicates and wrong published answers. It is empty without any."""
    run, disputed_ids = workspace.source_run, []
    duplicate_counts = run.read_json(DUPLICATES_KEY) if run.has_file(DUPLICATES_KEY) else {}
    if any(entry.questions for entry in workspace.suite.networks):
        rows = (row for case in workspace.iterate_cases() for row in case["queries"])
        disputed_ids = sorted(row["source_id"] for row in rows if row.get("published_answer_disagrees"))
    notices = list(filter(None, [describe_duplicates(duplicate_counts)]))
    if disputed_ids:
        listed_ids = ", ".join(disputed_ids[:_MAX_LISTED_IDS]) + (", …" if len(disputed_ids) > _MAX_LISTED_IDS else "")
        notices.append(
            f"Published answers that disagree with their network: {len(disputed_ids):,} ({listed_ids}). An exact "
            "answer takes precedence. See `published_answer_disagrees` in the table `queries`."
        )
    counts = {"duplicates": sum(duplicate_counts.values()), "disputed_answers": len(disputed_ids)}
    return {**counts, "notices": notices} if notices else {}


def list_unit_references(run: Run) -> list[dict[str, Any]]:
    """Return the `unit` arguments of `ask_unit`, as JSON values."""
    return [{"model": unit.model.title, "shard": unit.shard} for unit in EvaluationWorkspace(run).list_units()]


def publish_questions(workspace: EvaluationWorkspace) -> None:
    """Publish `networks` and `queries`, in the suite's order."""
    run, source_run = workspace.run, workspace.source_run
    run.publish_table("networks", (case["network"] for case in read_lines(source_run, NETWORKS_KEY)))
    network_ids = pa.array([case["network"]["network_id"] for case in read_lines(source_run, NETWORKS_KEY)])
    queries = pa.concat_tables(
        pa.Table.from_pylist([row for case in cases for row in add_question_ids(case)], TABLES["queries"])
        for cases in map(workspace.read_cases, range(len(workspace.shard_sizes)))
    )
    run.publish_table("queries", queries.take(pc.sort_indices(pc.index_in(queries["network_id"], network_ids))))


def add_question_ids(case: dict[str, Any]) -> list[dict[str, Any]]:
    record = NetworkRecord(case["network"])
    return [row | {"question_id": record.compute_question_id(row)} for row in case["queries"]]


def _shuffle_cases(workspace: EvaluationWorkspace) -> Iterator[dict[str, Any]]:
    """Suites usually list small networks first. In that order, an incomplete run would overestimate accuracy."""
    lines = workspace.run.read_file(NETWORKS_KEY).splitlines()
    return (orjson.loads(lines[index]) for index in create_rng(workspace.suite.seed, "order").permutation(len(lines)))


def solve_case(suite: Suite, record: NetworkRecord, serialized_queries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the rows of `queries` for one network."""
    task, network_id = record.task, record.row["network_id"]
    rows = task.solve_queries(record.network, list(map(task.deserialize_query, serialized_queries)), suite.backend)
    for number, (query_row, fields) in enumerate(zip(rows, serialized_queries, strict=True), 1):
        query_row |= {"query_id": f"{network_id}/q{number}", "query_json": orjson.dumps(fields).decode()}
        query_row |= {"network_id": network_id, "core": record.row["core"], "task": task.name}
    return rows


def _iterate_solved_cases(workspace: EvaluationWorkspace) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
    """Yield each network's row of `networks` and its rows of `queries`, in shuffled order."""
    reused_run = workspace.open_reused_run()
    if reused_run and _has_current_answers(source := EvaluationWorkspace(reused_run), workspace):
        # A network is stored once in each shard that holds some of its queries.
        for row, cases in groupby(source.iterate_cases(), key=lambda case: case["network"]):
            yield row, [query_row for case in cases for query_row in case["queries"]]
        return
    for case in _shuffle_cases(workspace):
        yield case["network"], solve_case(workspace.suite, NetworkRecord(case["network"]), case["queries"])


def _has_current_answers(source: EvaluationWorkspace, workspace: EvaluationWorkspace) -> bool:
    """Whether the same solvers made the exact answers of `source`. A plug-in task's version is not recorded."""
    suite = workspace.suite
    return (
        (source.suite.backend, source.source_run.manifest.version) == (suite.backend, workspace.run.manifest.version)
        and all(type(load_task(name)).__module__.startswith("bayesmill.") for name in suite.task_names)
        # Rows of release 0.1.0 lack columns.
        and "query_json" in next(source.iterate_cases())["queries"][0]
    )


def _solve_cases(
    workspace: EvaluationWorkspace, advance: Callable[[int], None]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield a shard index and a case, once for each shard that holds some of a network's queries."""
    query_indices, shard_size = count(), workspace.queries_per_shard
    for row, rows in _iterate_solved_cases(workspace):
        advance(len(rows))
        for shard, shard_rows in groupby(rows, key=lambda _: next(query_indices) // shard_size):
            yield shard, {"network": row, "queries": list(shard_rows)}
