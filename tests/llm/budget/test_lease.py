import asyncio
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesmill import InputError
from bayesmill.llm.budget import lease as lease_module
from bayesmill.llm.budget.accounts import read_accounts
from bayesmill.llm.event_loop import run_async
from bayesmill.llm.spec import Budget, ModelSpec
from bayesmill.steps.runs.model_calls import check_models
from bayesmill.store.ledger import Amount
from bayesmill.store.local import LocalStore
from support.calls import ask_all, ask_async, serve_endpoint, start_test_run
from support.programs import PROJECT

WORKER_SCRIPT = """
import sys
from support.calls import ask_all, start_test_run
location, unit, calls = sys.argv[1:]
run = start_test_run(location, calls=int(calls))
ask_all(run, [f"{unit} {n}" for n in range(100)], unit=unit, concurrency=8)
"""


def start_worker(location, unit, calls):
    setup = f"import sys; sys.path += [{str(PROJECT)!r}, {str(Path(PROJECT, 'tests'))!r}]"
    return subprocess.Popen([sys.executable, "-c", setup + WORKER_SCRIPT, str(location), unit, str(calls)])


def count_status(replies, status):
    return sum(reply.status == status for reply in replies)


def test_a_run_stops_at_the_cap_and_continues_once_it_is_raised(tmp_path):
    with serve_endpoint() as server:
        replies = ask_all(start_test_run(tmp_path, calls=30), range(100))
        assert (len(server.requests), count_status(replies, "ok"), count_status(replies, "over_budget")) == (30, 30, 70)
        assert "Raise the budget" in replies[-1].error
        ask_all(start_test_run(tmp_path, calls=30), range(100))
        assert len(server.requests) == 30
        assert (
            count_status(ask_all(start_test_run(tmp_path, calls=100), range(100)), "ok") == len(server.requests) == 100
        )


def test_dollars_are_spent_up_to_the_last_worst_case_and_no_further(tmp_path):
    with serve_endpoint(lambda body: "x" * 300) as server:
        replies = ask_all(start_test_run(tmp_path, usd=0.02), range(100), max_tokens=500)
    worst_case = (500 * 4 + 120) / 1e6
    assert 0.02 - worst_case <= server.charged <= 0.02
    assert count_status(replies, "over_budget") > 0


def test_reservations_of_other_workers_are_awaited(tmp_path):
    run = start_test_run(tmp_path, usd=0.1)

    async def ask_two_units():
        return await asyncio.gather(*(ask_async(run, range(10), unit=unit, max_tokens=16_384) for unit in "ab"))

    with serve_endpoint(delay=0.005) as server:
        first, second = run_async(ask_two_units())
    # Each call reserves $0.066, so only one fits at a time.
    assert (count_status(first + second, "ok"), server.peak) == (20, 1)


def test_a_call_with_an_unknown_outcome_counts_at_its_worst_case(tmp_path):
    run = start_test_run(tmp_path, usd=0.1)
    with serve_endpoint(faults=["server_error", "rate_limit", "disconnect"]) as server:
        (reply,) = ask_all(run, ["q"], max_tokens=16_384)
    assert reply.status == "over_budget" and "The connection to 127.0.0.1" in reply.error
    run.publish_summary()
    row = run.table("runs").iloc[0]
    assert (len(server.requests), row.calls, row.lost_calls) == (3, 0, 1)
    assert row.lost_usd == pytest.approx(16_384 * 4 / 1e6, rel=0.01)


def test_a_price_set_too_low_is_corrected_by_what_the_server_charges(tmp_path):
    with serve_endpoint() as server:
        ask_all(start_test_run(tmp_path, usd=0.001), range(10, 99), price={"input": 0, "output": 0}, concurrency=1)
    assert 0.0009 < server.charged <= 0.001


def test_the_cap_holds_when_openrouter_picks_a_provider_above_the_spec_price(tmp_path):
    model = {"name": "openrouter/a/b", "max_tokens": 500, "price": {"input": 0.1, "output": 0.4}}
    with serve_endpoint(lambda body: "x" * 1500, "openrouter", delay=0.05) as server:
        ask_all(start_test_run(tmp_path, usd=0.01), range(50), **model)
    assert 0.008 < server.charged <= 0.01


def test_a_budget_in_dollars_is_refused_without_a_price(tmp_path):
    with serve_endpoint(priced=False) as server:
        check_models([ModelSpec(name="fake/model")], Budget(calls=5))
        with pytest.raises(InputError, match="lists no price"):
            check_models([ModelSpec(name="fake/model")], Budget(usd=5))
        with pytest.raises(InputError, match="lists no price"):
            ask_all(start_test_run(tmp_path, usd=5), ["q"])
    assert server.requests == []


def test_the_store_is_not_accessed_for_each_call(tmp_path, monkeypatch):
    writes, write = [], LocalStore.write_object
    monkeypatch.setattr(LocalStore, "write_object", lambda *arguments: writes.append(write(*arguments)))
    with serve_endpoint():
        ask_all(start_test_run(tmp_path, usd=100), range(2000), concurrency=64)
    assert len(writes) < 200


@pytest.mark.parametrize("backend", ["disk", pytest.param("s3", marks=pytest.mark.outside)])
def test_parallel_processes_share_one_cap_exactly(tmp_path, request, backend):
    location = tmp_path if backend == "disk" else request.getfixturevalue("s3_location")
    with serve_endpoint(delay=0.05) as server:
        workers = [start_worker(location, unit, 170) for unit in "abc"]
        assert [worker.wait() for worker in workers] == [0, 0, 0]
    assert len(server.requests) == 170


def test_calls_in_flight_at_a_kill_still_count(tmp_path):
    with serve_endpoint(delay=600) as server:
        worker = start_worker(tmp_path, "a", 20)
        while len(server.requests) < 8 and worker.poll() is None:
            time.sleep(0.01)
        worker.kill()
        worker.wait()
        server.delay = 0
        ask_all(start_test_run(tmp_path, calls=20), range(100), unit="a")
    assert len(server.requests) == 20


CALLS = st.lists(st.tuples(st.integers(1, 40), st.floats(0, 1)), max_size=12)


@settings(max_examples=15)
@given(st.lists(CALLS, min_size=1, max_size=3), st.integers(0, 300))
def test_no_interleaving_overspends_or_refuses_a_call_that_fits(tmp_path_factory, workers, cap):
    store = LocalStore(tmp_path_factory.mktemp("store"))
    spent, reserved, rejected = [0], [0], []

    async def make_call(lease, worst_case, cost_fraction):
        if not await lease.reserve_amount(Amount(1, worst_case)):
            return rejected.append(worst_case)
        reserved[0] += worst_case
        assert spent[0] + reserved[0] <= cap
        await asyncio.sleep(cost_fraction / 200)
        reserved[0] -= worst_case
        spent[0] += int(worst_case * cost_fraction)
        return lease.settle_amount(Amount(1, worst_case), Amount(1, int(worst_case * cost_fraction)))

    async def run_worker(name, calls):
        lease = lease_module.BudgetLease(store, "run", name, Budget(usd=cap / 1e9))
        await lease.acquire_lease()
        await asyncio.gather(*(make_call(lease, *call) for call in calls))
        await lease.release_lease()

    async def run_workers():
        await asyncio.gather(*(run_worker(str(index), calls) for index, calls in enumerate(workers)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lease_module, "RENEWAL_INTERVAL_SECONDS", 0.005)
        run_async(run_workers())
    assert all(spent[0] + worst_case > cap for worst_case in rejected)
    assert read_accounts(store, "run").committed.nanos == spent[0]
