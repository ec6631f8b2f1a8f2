import json
import socket
import subprocess
import sys
import time

import pytest

from bayesmill.steps.runs.status import get_run_status
from bayesmill.store import lock
from bayesmill.store.lock import is_run_locked, lock_run
from support.calls import ask_all, serve_endpoint, start_test_run

HOLDER_SCRIPT = """
import sys
from bayesmill.store.lock import lock_run
from bayesmill.store.open import open_store
with lock_run(open_store(sys.argv[1]), "run"):
    print("locked", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "POLL_SECONDS", 0.005)
    return start_test_run(tmp_path)


def read_expiry(run):
    return run.read_json("lock.json")["heartbeat"]["expires"]


def write_remote_lock(run, expires):
    heartbeat = {"expires": expires, "host": "another-host", "pid": 1}
    run.write_json("lock.json", {"format": 1, "holder_id": "remote", "heartbeat": heartbeat})


def test_a_run_is_running_while_it_is_locked_and_needs_no_budget_account(run):
    with lock_run(run.store, "run"):
        assert get_run_status(run.store, "run")["status"] == "running"
    assert get_run_status(run.store, "run")["status"] == "unfinished"
    assert not run.has_file("accounts.json")


def test_the_lock_of_a_killed_local_process_is_free_before_it_expires(run, tmp_path):
    command = [sys.executable, "-c", HOLDER_SCRIPT, str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() and is_run_locked(run.store, "run")
        holder.kill()
    assert not is_run_locked(run.store, "run")
    with lock_run(run.store, "run"):
        assert is_run_locked(run.store, "run")


def test_the_lock_of_a_remote_process_is_taken_over_only_after_it_expires(run):
    write_remote_lock(run, expires := time.time() + 0.2)
    with lock_run(run.store, "run"):
        assert time.time() > expires


def test_the_holder_extends_the_expiry(run, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.005)
    with lock_run(run.store, "run"):
        first_expiry = read_expiry(run)
        while read_expiry(run) == first_expiry and time.time() < first_expiry:
            time.sleep(0.005)
        assert read_expiry(run) > first_expiry


def test_a_holder_whose_lock_was_taken_over_does_not_release_it(run):
    with lock_run(run.store, "run"):
        write_remote_lock(run, time.time() + 600)
    assert is_run_locked(run.store, "run")


def test_a_mutex_entry_in_the_accounts_of_release_0_1_0_blocks_neither_the_lock_nor_calls(run):
    zero = {"calls": 0, "nanos": 0, "unpriced": 0}
    worker = {"ledger": "turn", "spent": zero, "held": zero, "expires": 1.0, "host": socket.gethostname(), "pid": 1}
    run.write_file("accounts.json", json.dumps({"format": 1, "closed": zero, "workers": {"a": worker}}).encode())
    with lock_run(run.store, "run"), serve_endpoint():
        assert ask_all(run, ["q"])[0].text == "q"
    status = get_run_status(run.store, "run")
    assert (status["status"], status["calls"], status["lost_calls"]) == ("unfinished", 1, 0)
