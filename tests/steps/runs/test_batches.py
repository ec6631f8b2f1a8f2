"""`service_tier: batch`, through the providers' client libraries, against a server that keeps its own bill."""

import json
import os
import signal
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesmill
from bayesmill.llm.batch.pending import BatchPendingError
from bayesmill.llm.batch.sizing import choose_max_tokens, get_min_tokens
from bayesmill.llm.budget.accounts import CallStatistics, read_accounts
from bayesmill.llm.spec import Budget, ModelSpec
from bayesmill.steps.evaluation import pipeline
from bayesmill.steps.runs.model_calls import check_models
from bayesmill.store.open import open_store
from support.batch_server import (
    EXPIRED,
    MODELS,
    Answer,
    Failure,
    HttpError,
    StoredBatch,
    get_max_tokens,
)
from support.batch_suites import (  # noqa: F401
    QUESTION_COUNT,
    assert_bill_matches,
    batch_server,
    build_batch_suite,
    build_model,
    submit_first_batch,
)
from support.processes import create_process, run_command, run_process
from support.suites import build_suite, fake_endpoint  # noqa: F401

for_each_provider = pytest.mark.parametrize("provider", MODELS)


@for_each_provider
@pytest.mark.parametrize("server", ["all_tables"], indirect=True)
def test_a_run_is_one_batch_at_half_price(server, tmp_path, provider):
    run = bayesmill.evaluate(build_batch_suite(provider), tmp_path)
    assert run.table("results").correct.tolist() == [True] * QUESTION_COUNT
    assert len(server.batches) == 1
    assert server.billed_usd == pytest.approx(QUESTION_COUNT * (200 * 1 + 100 * 5) / 1e6)
    assert_bill_matches(run, server)


@for_each_provider
def test_results_are_matched_to_their_questions_across_shards(server, tmp_path, provider):
    networks = [{"generate": {"nodes": 5, "treewidth": 2, "count": 3, "queries": 2}}]
    suite = build_batch_suite(provider, networks=networks, replicates=1, shard_size=2)
    server.answer = lambda body: Answer(json.dumps(body.get("messages") or body["input"]))
    transcripts = bayesmill.evaluate(suite, tmp_path).table("transcripts")
    assert [len(batch.bodies) for batch in server.batches] == [2, 2, 2]
    assert transcripts.prompt.nunique() == 6
    assert all(json.dumps(row.prompt) in row.reply for row in transcripts.itertuples())


@for_each_provider
@pytest.mark.parametrize("failure", [Failure(), EXPIRED])
def test_failed_and_expired_requests_are_asked_again(server, tmp_path, provider, failure):
    indexes = count()
    server.answer = lambda body: failure if next(indexes) < 2 else Answer()
    run = bayesmill.evaluate(build_batch_suite(provider), tmp_path)
    assert run.status == "complete"
    row = run.table("runs").iloc[0]
    # OpenRouter returns no results of an expired batch, although it ran four requests.
    lost_count = 4 if (provider, failure) == ("openrouter", EXPIRED) else 0
    assert [len(batch.bodies) for batch in server.batches] == [6, 2 + lost_count]
    assert (row.calls, row.lost_calls) == (6, lost_count)
    assert row.cost_usd + row.lost_usd == pytest.approx(server.billed_usd)


def test_retries_are_limited_and_a_resume_has_them_again(server, tmp_path):
    suite, server.answer = build_batch_suite("anthropic", {"retries": 2}), lambda body: Failure()
    run = bayesmill.evaluate(suite, tmp_path, "run")
    assert (set(run.table("results").status), len(server.batches)) == ({"provider_error"}, 3)
    server.answer = lambda body: Answer()
    run = bayesmill.evaluate(suite, tmp_path, "run")
    assert run.status == "complete"
    assert_bill_matches(run, server)


@for_each_provider
def test_a_rejected_submission_releases_its_reservation(server, tmp_path, provider):
    def reject_batch(stage):
        raise HttpError(402, "Insufficient credits.")

    server.on_stage = reject_batch
    run = bayesmill.evaluate(build_batch_suite(provider), tmp_path)
    assert "no credit" in run.table("runs").missing[0]
    assert_bill_matches(run, server)


@for_each_provider
@pytest.mark.parametrize("failing_stage", ["create", "created", "poll", "download"])
def test_a_server_error_never_duplicates_a_batch(server, tmp_path, provider, failing_stage):
    remaining_stages = {failing_stage}

    def fail_once(stage):
        if stage in remaining_stages:
            remaining_stages.clear()
            raise HttpError(502)

    server.on_stage = fail_once
    run = bayesmill.evaluate(build_batch_suite(provider), tmp_path)
    assert (run.status, len(server.batches)) == ("complete", 1)
    assert_bill_matches(run, server)


@for_each_provider
def test_recovery_does_not_adopt_another_batch_of_the_same_size(server, tmp_path, provider):
    def add_foreign_batches(stage):
        if stage == "created":
            (own,) = server.batches
            bodies = {f"other-{index}": body | {"user": "other"} for index, body in enumerate(own.bodies.values())}
            server.batches += [StoredBatch(f"other_{index}", provider, own.endpoint, bodies) for index in range(3)]
            raise HttpError(504)

    server.on_stage = add_foreign_batches
    server.answer = lambda body: Answer("Final Answer: 0.1") if body.get("user") == "other" else Answer()
    run = bayesmill.evaluate(build_batch_suite(provider), tmp_path)
    assert run.table("results").correct.tolist() == [True] * QUESTION_COUNT
    assert len(server.batches) == 4


def test_an_unlisted_batch_is_not_resubmitted_within_the_grace_period(server, tmp_path, monkeypatch):
    def fail_creation(stage):
        if stage == "create":
            raise HttpError(504)

    monkeypatch.setattr("bayesmill.llm.batch.collection.SUBMISSION_GRACE_SECONDS", 900)
    server.on_stage = fail_creation
    run = submit_first_batch(build_batch_suite("anthropic"), tmp_path)
    server.on_stage = lambda stage: None
    with pytest.raises(BatchPendingError, match="interrupted"):
        pipeline.ask_unit(run, pipeline.list_unit_references(run)[0])
    assert not server.batches


def test_a_batch_that_the_key_cannot_read_stops_the_run(server, tmp_path):
    submit_first_batch(suite := build_batch_suite("openai"), tmp_path)
    batch = server.batches.pop()
    with pytest.raises(bayesmill.Error, match=r"cannot read batch batch_0.*API key that submitted it"):
        bayesmill.evaluate(suite, tmp_path, "run")
    assert not server.batches
    server.batches.append(batch)
    assert_bill_matches(bayesmill.evaluate(suite, tmp_path, "run"), server)


@pytest.mark.parametrize("changes", [{"service_tier": "standard"}, {"max_tokens": 9000}])
def test_a_resume_with_other_settings_collects_the_open_batch(server, tmp_path, changes):
    submit_first_batch(build_batch_suite("openai", {"max_tokens": 8000}), tmp_path)
    run = bayesmill.evaluate(build_batch_suite("openai", {"max_tokens": 8000} | changes), tmp_path, "run")
    assert (run.status, len(server.batches)) == ("complete", 1)
    assert_bill_matches(run, server)


def test_an_open_batch_stays_reserved_against_other_models(server, endpoint, tmp_path):
    suite = build_batch_suite("openai", budget={"calls": 12})
    suite["models"].append("fake/model")
    submit_first_batch(suite, tmp_path)
    suite["budget"] = {"calls": 8}
    run = pipeline.plan_run(open_store(tmp_path), pipeline.load_suite(suite), "run")
    assert pipeline.ask_unit(run, pipeline.list_unit_references(run)[1])["over_budget"] == 2
    assert bayesmill.evaluate(suite, tmp_path, "run").status == "incomplete"
    assert server.billed_calls + len(endpoint.requests) == 8


def test_a_modest_budget_covers_a_run_with_the_default_max_tokens(server, tmp_path):
    server.answer = lambda body: Answer(output_tokens=500)
    # At 128,000 tokens, the worst case is $193.
    run = bayesmill.evaluate(build_batch_suite("anthropic", replicates=300, budget={"usd": 2}), tmp_path)
    assert run.status == "complete"
    assert server.billed_calls == 300
    assert len(server.batches) <= 5
    assert_bill_matches(run, server)


@for_each_provider
def test_replies_that_fill_max_tokens_stay_within_the_budget_and_are_not_graded(server, tmp_path, provider):
    server.answer = lambda body: Answer(output_tokens=10**6)
    run = bayesmill.evaluate(build_batch_suite(provider, replicates=20, budget={"usd": 1}), tmp_path)
    assert 0.5 < server.billed_usd <= 1
    assert set(run.table("results").status) == {"over_budget"}
    assert_bill_matches(run, server)


def test_a_reply_truncated_at_a_lowered_max_tokens_is_asked_again(server, tmp_path):
    indexes = count()
    server.answer = lambda body: Answer(output_tokens=10**6 if next(indexes) == 15 else 100)
    run = bayesmill.evaluate(build_batch_suite("openai", replicates=40, budget={"usd": 1}), tmp_path)
    assert run.table("results").correct.tolist() == [True] * 40
    assert server.billed_calls == 41
    assert_bill_matches(run, server)


def test_max_tokens_is_lowered_to_the_limit_of_the_model(server, tmp_path):
    rejection = Failure("invalid_request_error", "max_tokens: 128000 > 32000, which is the maximum allowed")
    server.answer = lambda body: rejection if get_max_tokens(body) > 32_000 else Answer()
    run = bayesmill.evaluate(build_batch_suite("anthropic", {"retries": 0}, budget={"calls": 6}), tmp_path)
    assert run.status == "complete"
    assert get_max_tokens(server.list_bodies()[-1]) == 32_000


@for_each_provider
def test_a_prompt_that_is_too_long_is_a_result(server, tmp_path, provider):
    server.answer = lambda body: Failure("invalid_request_error", "prompt is too long: 300000 tokens")
    run = bayesmill.evaluate(build_batch_suite(provider), tmp_path)
    assert (set(run.table("results").status), len(server.batches)) == ({"prompt_too_long"}, 1)


@for_each_provider
def test_each_turn_of_tools_mode_is_one_batch(server, tmp_path, provider):
    call = {"name": "calculator", "input": {"expression": "0.5 + 0.29"}}
    server.answer = lambda body: Answer() if "call_1" in json.dumps(body) else Answer(tool_call=call)
    run = bayesmill.evaluate(build_batch_suite(provider, modes=["tools"], tools=["calculator"]), tmp_path)
    assert run.table("results").correct.tolist() == [True] * QUESTION_COUNT
    assert [len(batch.bodies) for batch in server.batches] == [6, 6]
    assert_bill_matches(run, server)


def test_the_judge_is_asked_in_batches(server, endpoint, tmp_path):
    suite = build_suite(modes=["raw"], judge=build_model("openai"), backend="elimination")
    run = bayesmill.evaluate(suite, tmp_path)
    assert (run.status, run.table("results").label_status.tolist()) == ("complete", ["unusable_reply"])
    assert server.billed_calls == len(server.batches) > 1


@pytest.mark.parametrize(
    ("model", "can_wait", "message"),
    [
        (build_model("openai"), False, "a study cannot use"),
        ({"name": "ollama/model", "service_tier": "batch"}, True, "only for openai, anthropic, openrouter"),
        (build_model("openrouter", extra={"provider": {"sort": "price"}}), True, "do not support sort"),
    ],
)
def test_unsupported_uses_are_refused_at_planning(server, model, can_wait, message):
    with pytest.raises(bayesmill.InputError, match=message):
        check_models([ModelSpec.model_validate(model)], Budget(calls=1), can_wait_for_batches=can_wait)


@given(st.integers(1, 500), st.integers(0, 50_000), st.floats(0.01, 50), st.floats(0.01, 1))
def test_max_tokens_is_affordable_or_at_its_minimum(request_count, longest_reply, available_usd, share):
    statistics = CallStatistics(calls=10, max_output_tokens=longest_reply)
    max_tokens = choose_max_tokens([(0.001, 5e-6)] * request_count, statistics, share * available_usd, available_usd)
    assert max_tokens >= 1.25 * longest_reply - 1
    assert max_tokens == get_min_tokens(statistics) or 0.001 + 5e-6 * max_tokens <= available_usd


@pytest.mark.parametrize(
    ("provider", "stage", "signal_number"),
    [
        *((provider, stage, signal.SIGKILL) for provider in MODELS for stage in ["create", "created"]),
        *(("openai", stage, signal.SIGKILL) for stage in ["upload", "poll", "download"]),
        *(("anthropic", stage, signal.SIGKILL) for stage in ["reserve_batch", "write_retry_state", "settle_batch"]),
        *(("anthropic", stage, signal.SIGINT) for stage in ["created", "poll"]),
    ],
)
def test_a_killed_run_resumes_and_pays_once(server, tmp_path, provider, stage, signal_number):
    def send_signal(current_stage):
        if current_stage == stage:
            server.on_stage = lambda stage: None
            os.kill(process.pid, signal_number)
            if stage == "create":
                raise HttpError(500)

    server.on_stage = send_signal
    (path := tmp_path / "suite.yaml").write_text(json.dumps(suite := build_batch_suite(provider)))
    arguments = ["evaluate", str(path), "--store", str(tmp_path), "--run-id", "run"]
    process = create_process(run_command, arguments, fatal_method=stage)
    assert run_process(process) == (130 if signal_number == signal.SIGINT else -signal.SIGKILL)
    if signal_number == signal.SIGINT:
        assert read_accounts(open_store(tmp_path), "run").batches["0-0"].batch_id == "batch_0"
    run = bayesmill.evaluate(suite, tmp_path, "run")
    assert (run.status, len(server.batches)) == ("complete", 1)
    assert_bill_matches(run, server)
