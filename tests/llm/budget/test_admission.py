"""Endpoints that misreport their cost or ignore `max_tokens`, and the default cap under a budget."""

import asyncio
import logging

import pytest

from bayesmill.llm import in_flight
from bayesmill.llm.event_loop import run_async
from benchmarks.endpoint import build_error_response, build_json_response
from support.billing import ARTICLE_OUTPUT_TOKENS, MeteredModel
from support.calls import ask_all, ask_async, serve_endpoint, start_test_run

PRICE = {"input": 3, "output": 15}


def count_answered(replies):
    return sum(reply.finish_reason == "stop" for reply in replies)


@pytest.mark.parametrize("reported_cost", [0, 1e-9])
@pytest.mark.parametrize("settings", [{}, {"price": PRICE}])
def test_a_placeholder_cost_is_replaced_by_the_price(tmp_path, reported_cost, settings):
    model = MeteredModel(lambda body: 5000, settings.get("price"), reported_cost=reported_cost)
    with serve_endpoint(model):
        replies = ask_all(start_test_run(tmp_path, usd=1), range(200), **settings)
    assert 0.85 < model.billed_usd <= 1
    assert sum(reply.cost_usd or 0 for reply in replies) == pytest.approx(model.billed_usd)


def test_a_free_model_is_not_limited_by_a_budget_in_dollars(tmp_path):
    with serve_endpoint(MeteredModel(lambda body: 5000, reported_cost=0), delay=0.05) as server:
        replies = ask_all(start_test_run(tmp_path, usd=0), range(40), price={"input": 0, "output": 0})
    assert (count_answered(replies), {reply.cost_usd for reply in replies}, server.peak) == (40, {0}, 16)


@pytest.mark.parametrize("settings", [{}, {"max_tokens": 100}])
def test_billing_past_max_tokens_stays_within_the_budget_across_resumes(tmp_path, settings):
    model = MeteredModel(lambda body: 200_000, PRICE, obeys_cap=False)
    with serve_endpoint(model, delay=0.05):
        for _ in range(2):
            replies = ask_all(start_test_run(tmp_path, usd=5), range(40), price=PRICE, **settings)
    assert 3 < model.billed_usd <= 5
    assert "billed past max_tokens" in replies[-1].error


def test_the_first_calls_are_concurrent_when_the_budget_can_absorb_an_overrun(tmp_path):
    with serve_endpoint(delay=0.3) as server:
        ask_all(start_test_run(tmp_path, usd=100), range(16))
    assert server.peak == 16


@pytest.mark.parametrize("usd", [1.5, 5, 100])
def test_the_default_cap_truncates_none_of_the_article_replies(tmp_path, usd):
    model = MeteredModel(lambda body: ARTICLE_OUTPUT_TOKENS[int(body["messages"][0]["content"])])
    with serve_endpoint(model) as server:
        replies = ask_all(start_test_run(tmp_path, usd=usd), range(14))
    assert count_answered(replies) == len(server.requests) == 14


def test_a_budget_under_one_default_worst_case_is_usable(tmp_path):
    with serve_endpoint() as server:
        assert count_answered(ask_all(start_test_run(tmp_path, usd=0.02), range(50))) == 50
    assert server.charged <= 0.02


def test_a_reply_truncated_by_the_budget_is_missing_and_is_requested_again_under_a_higher_budget(tmp_path):
    model = MeteredModel(lambda body: 39_224)
    with serve_endpoint(model):
        (reply,) = ask_all(start_test_run(tmp_path, usd=0.1), ["q"])
        assert reply.status == "over_budget" and model.billed_usd <= 0.1
        run = start_test_run(tmp_path, usd=1)
        assert count_answered(ask_all(run, ["q"])) == 1
    run.publish_summary()
    assert run.table("runs").cost_usd[0] == pytest.approx(model.billed_usd)


def test_a_reply_past_a_cap_lowered_for_concurrency_is_requested_again_immediately(tmp_path):
    with serve_endpoint(MeteredModel(lambda body: 50_000 if body["messages"][0]["content"] == "9" else 10)) as server:
        assert count_answered(ask_all(start_test_run(tmp_path, usd=1), range(10))) == 10
    assert len(server.requests) == 11


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
        (400, "Range of max_tokens should be [1, 8192]"),
        (400, "It has a maxOutputTokens value of 128000 but the supported range is from 1 to 8193"),
        (429, "Request too large for the model on tokens per min (TPM): Limit 10000, Requested 128010."),
    ],
)
def test_the_default_cap_is_lowered_to_what_the_server_accepts(tmp_path, status, message):
    with serve_endpoint(
        lambda body: build_error_response(status, message) if body["max_tokens"] > 8192 else "0.5"
    ) as server:
        assert count_answered(ask_all(start_test_run(tmp_path), ["q"])) == 1
    assert server.served[0]["max_tokens"] >= 8000


def test_the_limit_stated_by_the_server_is_used_and_cached(tmp_path):
    message = "max_tokens: 128000 > 100000, which is the maximum allowed number of output tokens"
    with serve_endpoint(
        lambda body: build_error_response(400, message) if body["max_tokens"] > 100_000 else "0.5"
    ) as server:
        ask_all(start_test_run(tmp_path), "ab", concurrency=1)
    assert [body["max_tokens"] for body in server.requests] == [128_000, 100_000, 100_000]


def test_the_default_cap_is_lowered_until_openrouter_has_a_provider_for_it(tmp_path):
    message = "No endpoints found that can handle the requested parameters."
    with serve_endpoint(
        lambda body: build_error_response(404, message) if body["max_tokens"] > 65_536 else "0.5", "openrouter"
    ):
        assert count_answered(ask_all(start_test_run(tmp_path), ["q"], name="openrouter/a/b")) == 1


def test_an_endpoint_that_reports_no_usage_does_not_exhaust_the_budget_in_a_few_calls(tmp_path):
    reply = {"choices": [{"message": {"content": "0.5"}, "finish_reason": "stop"}]}
    with serve_endpoint(lambda body: build_json_response(reply)):
        assert count_answered(ask_all(start_test_run(tmp_path, usd=5), range(60))) == 60


def test_an_endpoint_that_does_not_reply_is_logged_before_its_timeout(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(in_flight, "FIRST_WARNING_SECONDS", 0.05)

    async def wait_for_warning():
        task = asyncio.create_task(ask_async(start_test_run(tmp_path), "ab", timeout=1, retries=0))
        while "no reply for" not in caplog.text and not task.done():
            await asyncio.sleep(0.01)
        await task

    with serve_endpoint(delay=600), caplog.at_level(logging.WARNING, "bayesmill"):
        run_async(wait_for_warning())
    assert "Calls in flight: 2 (timeout: 1 s)" in caplog.messages[0]


def test_calls_under_a_budget_in_calls_do_not_count_as_overruns_under_a_later_budget_in_dollars(tmp_path):
    with serve_endpoint(delay=0.3) as server:
        ask_all(start_test_run(tmp_path, calls=1), ["q"], max_tokens=100)
        ask_all(start_test_run(tmp_path, usd=0.5), range(16), max_tokens=100)
        (reply,) = ask_all(start_test_run(tmp_path, usd=0), ["over"], max_tokens=100)
    assert server.peak == 16
    assert reply.status == "over_budget" and "billed past" not in reply.error
