"""Two workers on one unit, of which one resumed the run with a higher `max_tokens`."""

import asyncio
from contextlib import asynccontextmanager

import pytest

import bayesmill
from bayesmill.llm.event_loop import run_async
from bayesmill.steps.evaluation import pipeline
from bayesmill.steps.runs import model_calls
from bayesmill.steps.runs.batches import collect_batches
from bayesmill.steps.runs.run import start_run
from bayesmill.store.open import open_store
from support.batch_suites import assert_bill_matches, batch_server, build_batch_suite, submit_first_batch  # noqa: F401
from support.calls import ask_async, serve_endpoint


def build_capped_suite(max_tokens):
    return build_batch_suite("openai", {"max_tokens": max_tokens})


def test_a_batch_that_is_collected_just_before_the_lease_is_not_submitted_again(server, tmp_path, monkeypatch):
    @asynccontextmanager
    async def collect_then_hold_lease(*arguments):
        server.polls_to_end = 1
        await asyncio.to_thread(collect_batches, first_run)
        async with hold_lease(*arguments) as lease:
            yield lease

    first_run, hold_lease = submit_first_batch(build_capped_suite(8000), tmp_path), model_calls.hold_lease
    monkeypatch.setattr(model_calls, "hold_lease", collect_then_hold_lease)
    assert_bill_matches(bayesmill.evaluate(build_capped_suite(9000), tmp_path, "run"), server)
    assert len(server.batches) == 1


def test_a_worker_with_the_old_max_tokens_neither_submits_nor_publishes(server, tmp_path):
    server.polls_to_end = 1
    old_run = pipeline.plan_run(open_store(tmp_path), pipeline.load_suite(build_capped_suite(8000)), "run")
    submit_first_batch(build_capped_suite(9000), tmp_path)
    for step in (pipeline.grade_run, pipeline.publish_run):
        with pytest.raises(bayesmill.Error, match="resumed with a higher max_tokens"):
            step(old_run)
    assert_bill_matches(bayesmill.evaluate(build_capped_suite(9000), tmp_path, "run"), server)
    assert len(server.batches) == 1


def test_a_worker_with_a_higher_max_tokens_waits_for_the_calls_in_flight(tmp_path, monkeypatch):
    def ask_with_cap(max_tokens):
        identity = {"models": [{"name": "fake/model", "max_tokens": max_tokens}]}
        fields = {"identity": identity, "settings": {"budget": {"calls": 9}}, "inputs": {}, "run_id": "run"}
        run = start_run(open_store(tmp_path), "evaluate", "test", identity, **fields)
        return asyncio.create_task(ask_async(run, "abc", max_tokens=max_tokens))

    async def ask_concurrently():
        first_task = ask_with_cap(100)
        while not endpoint.requests:
            await asyncio.sleep(0.01)
        return await asyncio.gather(first_task, ask_with_cap(200))

    monkeypatch.setattr("bayesmill.llm.budget.lease.RENEWAL_INTERVAL_SECONDS", 0.05)
    with serve_endpoint(delay=0.3) as endpoint:
        first_replies, second_replies = run_async(ask_concurrently())
    assert (first_replies, len(endpoint.requests)) == (second_replies, 3)
