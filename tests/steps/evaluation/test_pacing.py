"""When the budget runs out, the models have been asked the same questions."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import bayesmill
from bayesmill.steps.evaluation import pipeline
from bayesmill.steps.evaluation.planning import load_suite
from bayesmill.steps.runs.run import open_run
from bayesmill.store.open import open_store
from support.billing import MeteredModel
from support.calls import serve_endpoint
from support.suites import build_suite

HIGH_PRICE = {"input": 3, "output": 40}
MODELS = ["baseline/prior", "fast/model", {"name": "slow/model", "price": HIGH_PRICE, "concurrency": 2}]
NETWORKS = [{"generate": {"nodes": [4], "treewidth": [1], "count": 4, "queries": 2}}]


@pytest.fixture(autouse=True)
def shorten_renewal_interval(monkeypatch):
    monkeypatch.setattr("bayesmill.llm.budget.lease.RENEWAL_INTERVAL_SECONDS", 0.02)


def run_in_process(spec, store):
    return bayesmill.evaluate(spec, store, "run")


def run_as_tasks(spec, store, worker_count=1):
    run = pipeline.plan_run(open_store(store), load_suite(spec), "run")
    pipeline.generate_networks(run)
    pipeline.write_exact_answers(run)
    with ThreadPoolExecutor(worker_count) as pool:
        list(
            pool.map(
                lambda unit: pipeline.ask_unit(open_run(run.store, "run"), unit), pipeline.list_unit_references(run)
            )
        )
    pipeline.grade_run(run)
    pipeline.publish_run(run)
    return run


def run_as_parallel_tasks(spec, store):
    return run_as_tasks(spec, store, worker_count=6)


@pytest.mark.parametrize("run_suite", [run_in_process, run_as_tasks, run_as_parallel_tasks])
@pytest.mark.parametrize(("budget", "sufficient_budget"), [({"calls": 43}, {"calls": 80}), ({"usd": 0.5}, {"usd": 1})])
def test_models_stop_at_the_same_question_and_a_sufficient_budget_finishes(
    tmp_path, run_suite, budget, sufficient_budget
):
    fast, slow = MeteredModel(lambda body: 500), MeteredModel(lambda body: 500, HIGH_PRICE)
    spec = build_suite(MODELS, networks=NETWORKS, modes=["raw"], replicates=5, shard_size=20, budget=budget)
    with serve_endpoint(fast, "fast") as fast_server, serve_endpoint(slow, "slow", delay=0.02) as slow_server:
        results = run_suite(spec, tmp_path).table("results")
        answered = results[results.status != "over_budget"]
        questions = {
            model: set(zip(rows.query_id, rows.replicate, strict=True)) for model, rows in answered.groupby("model")
        }
        assert len(questions["baseline/prior"]) == 40
        assert 20 <= len(questions["slow/model"]) <= 22
        assert len(questions["fast/model"] ^ questions["slow/model"]) <= 1
        assert len(fast_server.requests) + len(slow_server.requests) <= budget.get("calls", 80)
        assert fast.billed_usd + slow.billed_usd <= budget.get("usd", 1)
        assert run_suite(spec | {"budget": sufficient_budget}, tmp_path).finished
    assert len(fast_server.requests) == len(slow_server.requests) == 40


def test_a_model_with_a_bad_key_does_not_block_the_others(tmp_path):
    spec = build_suite(["fast/model", "slow/model"], modes=["raw"], replicates=20, budget={"calls": 25})
    with serve_endpoint(provider="fast") as server, serve_endpoint(provider="slow", faults=["bad_key"] * 20):
        bayesmill.evaluate(spec, tmp_path)
    assert len(server.requests) == 20
