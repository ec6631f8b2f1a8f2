"""Batches at the providers' limits, and with results that are late, malformed or contain the API key."""

import json

import pytest

import bayesmill
from bayesmill.llm.batch.pending import BatchPendingError
from bayesmill.llm.budget.accounts import read_accounts
from bayesmill.llm.service_tiers import MAX_BATCH_REQUESTS
from bayesmill.llm.spec import Budget, ModelSpec
from bayesmill.steps.evaluation import pipeline
from bayesmill.steps.runs.model_calls import check_models
from bayesmill.steps.runs.status import get_run_status
from support.batch_server import API_KEY, MODELS, Answer, HttpError
from support.batch_suites import (  # noqa: F401
    assert_bill_matches,
    batch_server,
    build_batch_suite,
    build_model,
    submit_first_batch,
)


@pytest.mark.parametrize("provider", MODELS)
def test_an_echoed_key_is_not_stored_and_other_credentials_are_not_sent(server, tmp_path, monkeypatch, provider):
    for variable in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(variable, "X-Gateway-Key: other-secret")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    server.answer = lambda body: Answer(f"Your key is {API_KEY}")
    run = bayesmill.evaluate(build_batch_suite(provider), tmp_path)
    assert set(run.table("transcripts").reply) == {"Your key is [key]"}
    assert "other-secret" not in str(server.headers)
    assert server.headers.get("OpenAI-Organization") == ("org-1" if provider == "openai" else None)


def test_a_batch_has_at_most_the_request_count_of_its_provider(server, tmp_path, monkeypatch):
    monkeypatch.setitem(MAX_BATCH_REQUESTS, "openrouter", 4)
    assert_bill_matches(bayesmill.evaluate(build_batch_suite("openrouter"), tmp_path), server)
    assert [len(batch.bodies) for batch in server.batches] == [4, 2]


def test_a_batch_that_is_too_large_is_split(server, tmp_path):
    def reject_large_batch(stage):
        if stage == "created" and len(server.batches[-1].bodies) > 3:
            server.batches.pop()
            raise HttpError(413)

    server.on_stage = reject_large_batch
    assert bayesmill.evaluate(build_batch_suite("openrouter"), tmp_path).status == "complete"
    assert [len(batch.bodies) for batch in server.batches] == [3, 3]


def test_a_queue_that_the_run_has_filled_uses_no_retries(server, tmp_path):
    def reject_second_batch(stage):
        if stage == "create" and any(batch.results is None for batch in server.batches):
            raise HttpError(429)

    server.on_stage = reject_second_batch
    networks = [{"generate": {"nodes": 5, "treewidth": 2, "count": 3, "queries": 2}}]
    suite = build_batch_suite("anthropic", {"retries": 0}, networks=networks, replicates=1, shard_size=2)
    assert bayesmill.evaluate(suite, tmp_path).status == "complete"
    assert [len(batch.bodies) for batch in server.batches] == [2, 2, 2]


def test_a_late_output_file_is_not_paid_for_again(server, tmp_path, monkeypatch):
    def omit_output_file(batch, has_results=False):
        fields = serialize_batch(batch, has_results)
        return fields | {"output_file_id": None} if batch.poll_count == 2 else fields

    serialize_batch = server._serialize_batch
    monkeypatch.setattr(server, "_serialize_batch", omit_output_file)
    assert_bill_matches(bayesmill.evaluate(build_batch_suite("openai"), tmp_path), server)
    assert len(server.batches) == 1


def test_openrouter_stays_within_the_budget_without_its_usual_discount(server, tmp_path):
    server.price_factor, server.answer = 0.8, lambda body: Answer(output_tokens=10**6)
    suite = build_batch_suite("openrouter", {"max_tokens": 20_000}, replicates=20, budget={"usd": 1})
    assert_bill_matches(bayesmill.evaluate(suite, tmp_path), server)
    assert 0.7 < server.billed_usd <= 1


def test_openrouter_routing_is_sent_once_for_the_batch(server, tmp_path):
    routing = {"only": ["deepinfra"]}
    submit_first_batch(build_batch_suite("openrouter", {"extra": {"provider": routing}}), tmp_path)
    assert server.batches[0].routing == routing
    assert "provider" not in json.dumps([list(body) for body in server.list_bodies()])
    model = ModelSpec.model_validate(build_model("openrouter") | {"name": "openrouter/maker/test:nitro"})
    with pytest.raises(bayesmill.InputError, match="do not support :nitro"):
        check_models([model], Budget(calls=1), can_wait_for_batches=True)


def test_a_cleared_task_and_a_second_task_collect_the_same_batch(server, tmp_path):
    server.polls_to_end = 3
    run = submit_first_batch(suite := build_batch_suite("anthropic"), tmp_path)
    assert get_run_status(run.store, "run")["status"] == "waiting"
    # Clearing a DAG run repeats every step from `plan`.
    submit_first_batch(suite, tmp_path)
    with pytest.raises(BatchPendingError):
        pipeline.grade_run(run)
    for _ in range(2):
        assert pipeline.ask_unit(run, pipeline.list_unit_references(run)[0])["missing"] == 0
    assert not read_accounts(run.store, "run").batches
    assert_bill_matches(bayesmill.evaluate(suite, tmp_path, "run"), server)
    assert len(server.batches) == 1


def build_two_model_suite(max_tokens, **overrides):
    """The second model's price is ten times that of the first."""
    suite = build_batch_suite("openai", {"max_tokens": max_tokens, "price": {"input": 0.2, "output": 1}}, **overrides)
    return suite | {"models": [*suite["models"], build_model("anthropic", max_tokens=max_tokens)]}


def test_a_budget_that_covers_every_worst_case_gives_each_model_one_batch(server, tmp_path):
    # The worst cases are about $0.31 and $3.10.
    run = bayesmill.evaluate(build_two_model_suite(100_000, budget={"usd": 3.6}), tmp_path)
    assert run.status == "complete"
    assert [len(batch.bodies) for batch in server.batches] == [6, 6]


def test_a_model_with_faster_batches_does_not_take_a_short_budget(server, tmp_path):
    def delay_anthropic_batches(stage):
        if stage == "created" and server.batches[-1].provider == "anthropic":
            server.batches[-1].poll_count = -8

    server.on_stage, server.polls_to_end = delay_anthropic_batches, 1
    server.answer = lambda body: Answer(output_tokens=9000)
    run = bayesmill.evaluate(build_two_model_suite(10_000, replicates=40, budget={"usd": 1}), tmp_path)
    results = run.table("results")
    answer_counts = results[results.status != "over_budget"].groupby("model").size()
    # $1 covers 20 questions for both models.
    assert 19 <= answer_counts[MODELS["anthropic"]] <= answer_counts[MODELS["openai"]] <= 21
