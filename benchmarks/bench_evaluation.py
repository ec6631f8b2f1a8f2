"""CPU time of the evaluations that `bench_commands` omits: question files, and adaptive runs of a fallible model."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import bayesmill
from benchmarks.endpoint import ScriptedEndpoint
from benchmarks.measure import Measurement, measure_min_time
from benchmarks.simulated_solver import SimulatedSolver

#: The usual number of questions.
_QUESTION_COUNTS = {"questions": 60, "adaptive": 156}


def build_file_suite(question_count: int, directory: Path) -> dict[str, object]:
    path, query = directory / "set.jsonl", {"target": {"lung": "yes"}, "given": {"xray": "yes"}}
    records = ({"text": f"Question {index}?", "network": "asia", "query": query} for index in range(question_count))
    path.write_text("\n".join(map(json.dumps, records)))
    return {"name": "questions", "models": ["baseline/exact"], "networks": [{"questions": str(path)}]}


def build_adaptive_suite(question_count: int) -> dict[str, object]:
    return {
        "name": "adaptive",
        "models": ["fake/model"],
        "budget": {"calls": question_count},
        "adaptive": {"max_questions": question_count, "interval_ratio": 1},
        "networks": [{"generate": {"nodes": 8}}],
    }


def measure_evaluation(kind: str, question_count: int) -> float:
    """Return the CPU time of the calling thread, which excludes the simulated model's."""
    with (
        TemporaryDirectory() as directory,
        ScriptedEndpoint(SimulatedSolver(directory, {"model": 500}), priced=False) as server,
        patch.dict(os.environ, server.environment()),
    ):
        is_adaptive = kind == "adaptive"
        suite = (
            build_adaptive_suite(question_count) if is_adaptive else build_file_suite(question_count, Path(directory))
        )
        return measure_min_time(lambda: bayesmill.evaluate(suite, directory), 1, time.thread_time)


def run_benchmark() -> Iterator[Measurement]:
    measure_evaluation("questions", 5)  # Imports the backends.
    for kind, count in _QUESTION_COUNTS.items():
        usual, large = (measure_evaluation(kind, scale * count) for scale in (1, 10))
        detail = f"{large:.1f} s for {10 * count:,}"
        yield Measurement(
            f"`evaluate`, {count} questions: {kind}", "main thread's CPU time", usual, None, " s", False, detail
        )
