"""A short budget in a run that has a model at the batch tier."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesmill
from bayesmill.llm.batch.pending import BatchPendingError
from bayesmill.steps.evaluation import pipeline
from bayesmill.steps.evaluation.budget_shares import count_affordable_questions
from bayesmill.store.open import open_store
from benchmarks.endpoint import FAULTS
from support.batch_server import MODELS, PRICE, Answer
from support.batch_suites import batch_server, build_batch_suite, build_model  # noqa: F401
from support.billing import MeteredModel
from support.calls import serve_endpoint

NETWORKS = [{"generate": {"nodes": 4, "treewidth": 1, "count": 4, "queries": 1}}]


def list_answered_indices(run):
    """Return the indices of each model's answered questions."""
    results = run.table("results")
    return [
        [index for index, status in enumerate(rows.status) if status != "over_budget"]
        for _, rows in results.groupby("model", sort=False)
    ]


def evaluate_in_tasks(suite, directory):
    """Call the steps as Airflow does, each `ask` task to its end before the next."""

    def repeat_while_pending(step, *arguments):
        while True:
            with suppress(BatchPendingError):
                return step(run, *arguments)

    run = pipeline.plan_run(open_store(directory), pipeline.load_suite(suite))
    pipeline.generate_networks(run)
    pipeline.write_exact_answers(run)
    for unit in pipeline.list_unit_references(run):
        repeat_while_pending(pipeline.ask_unit, unit)
    repeat_while_pending(pipeline.grade_run)
    pipeline.publish_run(run)
    return run


for_each_runner = pytest.mark.parametrize("evaluate", [bayesmill.evaluate, evaluate_in_tasks])


@for_each_runner
def test_batch_models_with_different_reply_lengths_answer_the_same_questions(server, tmp_path, evaluate):
    server.polls_to_end = 1
    server.answer = lambda body: Answer(output_tokens=1000 if "input" in body else 9000)
    suite = build_batch_suite("openai", networks=NETWORKS, replicates=6, shard_size=12, budget={"usd": 0.5})
    suite["models"].append(build_model("anthropic"))
    terse, verbose = list_answered_indices(evaluate(suite, tmp_path))
    # $0.50 covers 9.9 questions for both.
    assert terse[: len(verbose)] == verbose == list(range(9))
    assert len(terse) <= 10
    assert server.billed_usd <= 0.5


@for_each_runner
def test_a_standard_model_does_not_spend_the_budget_of_a_batch_model(server, tmp_path, evaluate):
    server.polls_to_end, server.answer = 1, lambda body: Answer(output_tokens=8000)
    suite = build_batch_suite("anthropic", {"max_tokens": 10_000}, replicates=20, budget={"usd": 0.5})
    suite["models"].append({"name": "fake/model", "max_tokens": 10_000, "price": PRICE | {"output": 4}})
    with serve_endpoint(model := MeteredModel(lambda body: 9000)):
        batched, standard = map(len, list_answered_indices(evaluate(suite, tmp_path)))
    # $0.50 covers 6.6 questions for both.
    assert 6 == batched <= standard <= 7
    assert server.billed_usd + model.billed_usd <= 0.5


def test_a_model_that_fails_leaves_its_budget_to_the_others(server, tmp_path):
    server.polls_to_end = 1
    suite = build_batch_suite("anthropic", budget={"calls": 6})
    suite["models"].append("fake/model")
    with serve_endpoint(lambda body: FAULTS["bad_key"]()):
        results = bayesmill.evaluate(suite, tmp_path).table("results")
    assert results[results.model == MODELS["anthropic"]].correct.tolist() == [True] * 6


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 9)), min_size=1, max_size=4), st.integers(0, 99))
def test_the_affordable_question_count_matches_a_search(models, amount):
    affordable = [n for n in range(200) if sum(max(0, n - count) * cost for count, cost in models) <= amount]
    assert count_affordable_questions(models, amount, 199) == max(affordable)
