from unittest.mock import Mock

import pandas as pd
import pytest

import bayesmill
from bayesmill.evaluation.tasks.base import load_task
from support.suites import build_suite


@pytest.mark.parametrize(("backend", "expected_solve_count"), [("elimination", 0), ("pyagrum", 2)])
def test_exact_answers_are_copied_across_shards_unless_the_backend_changes(
    backend, expected_solve_count, tmp_path, monkeypatch
):
    networks = [{"generate": {"nodes": 6, "count": 2, "queries": 3}}]
    suite = build_suite(["baseline/exact"], networks=networks, backend="elimination", shard_size=2)
    first = bayesmill.evaluate(suite, tmp_path)
    task = load_task("probability")
    monkeypatch.setattr(task, "solve_queries", solve_queries := Mock(wraps=task.solve_queries))
    second = bayesmill.evaluate(suite | {"backend": backend, "shard_size": 4}, tmp_path, reuse=first.run_id)
    assert solve_queries.call_count == expected_solve_count
    for name in ("queries", "transcripts"):
        tables = (run.table(name).drop(columns=["run_id", "result_id"], errors="ignore") for run in (first, second))
        pd.testing.assert_frame_equal(*tables, rtol=1e-12)
