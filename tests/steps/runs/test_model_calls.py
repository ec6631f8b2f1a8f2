import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bayesmill.llm.event_loop import run_async
from bayesmill.llm.spec import ModelSpec
from bayesmill.steps.runs.concurrency import run_jobs
from bayesmill.steps.runs.model_calls import open_ledger, open_model, run_with_lock
from bayesmill.steps.runs.status import get_run_status
from bayesmill.store import ledger, lock
from bayesmill.store.base import StoreError, StoreUnavailable
from bayesmill.store.local import LocalStore
from support.calls import ask_all, ask_async, build_request, serve_endpoint, start_test_run

MODEL = ModelSpec(name="fake/model", concurrency=4)


def test_a_resume_pays_only_for_what_is_missing_and_totals_include_the_earlier_calls(tmp_path):
    with serve_endpoint() as server:
        first = ask_all(start_test_run(tmp_path), range(30))
        second = ask_all(run := start_test_run(tmp_path), range(50))
    run.publish_summary()
    row = run.table("runs").iloc[0]
    assert (second[:30], len(server.requests), row.calls, row.lost_calls) == (first, 50, 50, 0)
    assert row.cost_usd == pytest.approx(server.charged)
    assert row.output_tokens == sum(reply.output_tokens for reply in second)


def test_stored_replies_need_no_endpoint(tmp_path):
    with serve_endpoint():
        replies = ask_all(start_test_run(tmp_path), "abc")
    assert ask_all(start_test_run(tmp_path), "abc") == replies


def test_a_ledger_in_the_first_format_is_found_by_its_key_and_a_newer_one_is_refused(tmp_path):
    """The name and key are literals, because changing either would make every stored run pay again."""
    name = "ledger/unit-24367995bda5d6e5/1-a-1_250000000_0_7_9.jsonl"
    key = "9a654f1ffc8a4079e01ce149dd64e0f1c82e61f0d00a9272107e3a34d5645e2c"
    line = f'{{"key":"{key}","reply":{{"status":"ok","text":"0.5","tool_calls":[],"probabilities":null}}}}'
    (run := start_test_run(tmp_path, calls=0)).write_file(name, f'{{"format":1}}\n{line}\n'.encode())
    assert ask_all(run, ["q"], temperature=0.5)[0].text == "0.5"
    assert ledger.sum_usage(run.store, "run").paid.usd == 0.25
    run.write_file(name, f'{{"format":2}}\n{line}\n'.encode())
    with pytest.raises(StoreError, match="newer bayesmill"):
        ask_all(run, ["q"], temperature=0.5)


def test_only_an_identical_request_in_the_same_run_is_reused(tmp_path):
    run = start_test_run(tmp_path)
    with serve_endpoint() as server:
        ask_all(run, ["q", "q", "q"])
        assert len(server.requests) == 1
        ask_all(run, [build_request("q", replicate=1)])
        ask_all(run, ["q"], temperature=0.5)
        ask_all(start_test_run(tmp_path, "another"), ["q"])
    assert len(server.requests) == 4


def test_the_replies_of_an_earlier_run_are_reused_at_no_cost(tmp_path):
    with serve_endpoint() as server:
        replies = ask_all(start_test_run(tmp_path, "first"), "abc")
        reused = ask_all(run := start_test_run(tmp_path, "second", calls=0), "abcd", replies_from=["first"])
        third = ask_all(start_test_run(tmp_path, "third", calls=0), "abc", replies_from=["second"])
    run.publish_summary()
    assert (reused[:3], third, reused[3].status, len(server.requests)) == (replies, replies, "over_budget", 3)
    assert run.table("runs").cost_usd.tolist() == [0]


def test_one_unknown_cost_makes_the_total_null(tmp_path):
    with serve_endpoint(priced=False):
        ask_all(run := start_test_run(tmp_path), "ab")
    run.publish_summary()
    assert run.table("runs").cost_usd.isna().all()


def test_two_workers_on_one_unit_pay_once_and_agree(tmp_path):
    async def ask_twice():
        return await asyncio.gather(*(ask_async(start_test_run(tmp_path), range(40)) for _ in range(2)))

    with serve_endpoint() as server:
        first, second = run_async(ask_twice())
    assert (first, len(server.requests)) == (second, 40)


def test_workers_hold_the_lock_one_at_a_time_even_after_one_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "POLL_SECONDS", 0.005)
    run, events = start_test_run(tmp_path), []

    def run_step():
        events.append("in")
        threading.Event().wait(0.1)
        events.append("out")

    with pytest.raises(ZeroDivisionError):
        run_with_lock(run, lambda: 1 / 0)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run_with_lock, [run] * 3, [run_step] * 3))
    assert events == ["in", "out"] * 3


def test_a_resume_takes_the_new_concurrency(tmp_path):
    with serve_endpoint(delay=0.2) as server:
        ask_all(
            start_test_run(tmp_path, models=[ModelSpec(name="fake/model", concurrency=2)]), range(6), concurrency=50
        )
    assert server.peak == 2


def test_a_reply_becomes_durable_and_visible_while_the_unit_continues(tmp_path):
    run = start_test_run(tmp_path)

    async def call_model():
        async with open_model(run, MODEL, "unit") as ask:
            await ask(build_request("q"))
            # The loop is blocked here, as it is while a long reply is parsed.
            while not run.list_files("ledger/"):
                threading.Event().wait(0.01)
            while not (status := get_run_status(run.store, "run"))["calls"]:
                await asyncio.sleep(0.01)
            return status

    with serve_endpoint() as server:
        status = run_async(call_model())
    assert (status["status"], status["cost_usd"]) == ("running", pytest.approx(server.charged))
    assert get_run_status(run.store, "run")["status"] == "unfinished"


def test_an_unfinished_run_shows_what_was_paid_and_not_the_worst_case_of_a_lost_call(tmp_path):
    with serve_endpoint(faults=["disconnect"]) as server:
        ask_all(run := start_test_run(tmp_path, usd=1), ["q"])
    status = get_run_status(run.store, "run")
    assert (status["calls"], status["cost_usd"]) == (1, pytest.approx(server.charged))


def test_a_work_file_is_never_stored_ahead_of_the_replies_that_it_quotes(tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "FLUSH_INTERVAL_SECONDS", 600)
    run = start_test_run(tmp_path)

    async def call_model():
        async with open_model(run, MODEL, "unit") as ask:
            run.write_json("result.json", (await ask(build_request("q"))).text)
            return ledger.sum_usage(run.store, "run").paid.calls

    with serve_endpoint():
        assert run_async(call_model()) == 1


@pytest.mark.parametrize("error", [ZeroDivisionError, StoreUnavailable])
def test_calls_in_flight_are_stored_when_the_step_crashes(tmp_path, error):
    async def fail_step():
        async with open_model(start_test_run(tmp_path), MODEL, "unit") as ask:
            jobs = [asyncio.create_task(ask(build_request(number))) for number in range(20)]
            while len(server.requests) < 4:
                await asyncio.sleep(0.005)
            for job in jobs:
                job.cancel()
            raise error

    with serve_endpoint(delay=0.3) as server:
        with pytest.raises(error):
            run_async(fail_step())
        server.delay = 0
        ask_all(start_test_run(tmp_path), range(20))
    assert len(server.requests) == 20


def fail_ledger_writes(monkeypatch, errors):
    write = LocalStore.write_object

    def write_or_fail(store, key, data):
        if "/ledger/" in key and errors:
            raise errors.pop()
        write(store, key, data)

    monkeypatch.setattr(LocalStore, "write_object", write_or_fail)


def test_replies_wait_for_a_store_that_recovers(tmp_path, monkeypatch):
    fail_ledger_writes(monkeypatch, [StoreUnavailable("unreachable")])
    with serve_endpoint() as server:
        assert ask_all(start_test_run(tmp_path), range(20)) == ask_all(start_test_run(tmp_path), range(20))
    assert len(server.requests) == 20


@pytest.mark.parametrize("error", [StoreError("the disk is full"), StoreUnavailable("permanently unreachable")])
def test_spending_stops_when_replies_cannot_be_stored(tmp_path, monkeypatch, error):
    monkeypatch.setattr(ledger, "STORE_RETRY_TIMEOUT_SECONDS", 0)
    fail_ledger_writes(monkeypatch, [error] * 1000)
    with serve_endpoint(delay=0.05) as server, pytest.raises(StoreError, match=str(error)):
        ask_all(start_test_run(tmp_path), range(1000), concurrency=2)
    assert len(server.requests) < 1000


def test_other_values_can_be_logged_like_replies(tmp_path):
    with open_ledger(start_test_run(tmp_path), "tools") as log:
        log.add_reply("key", {"stdout": "line\nbreak"})
    with open_ledger(start_test_run(tmp_path), "tools") as log:
        assert (log.get_reply("key"), log.get_reply("other")) == ({"stdout": "line\nbreak"}, None)


def test_jobs_are_drawn_only_as_others_finish_even_inside_a_running_loop():
    drawn = []

    async def consume_jobs():
        jobs = (drawn.append(number) or asyncio.sleep(0, number) for number in range(100))
        return [len(drawn) - done async for done in run_jobs(jobs, 5)]

    async def run_in_loop():
        return run_async(consume_jobs())

    lookahead = asyncio.run(run_in_loop())
    assert (len(lookahead), max(lookahead)) == (100, 5)
