"""The command line under SIGINT, SIGTERM and SIGKILL."""

import json
import signal
import subprocess
import sys
import time

import pytest

import bayesmill
from bayesmill.steps.runs.status import get_run_status
from bayesmill.store.open import open_store
from support.calls import serve_endpoint
from support.programs import run_cli
from support.suites import build_suite

QUESTION_COUNT = 100
SUITE = build_suite(
    [{"name": "fake/model", "concurrency": 32}], modes=["raw"], replicates=QUESTION_COUNT, budget={"usd": 5}
)
# A shell starts its background jobs with SIGINT ignored.
COMMAND = (
    "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); from bayesmill.cli import main; main()"
)


def start_evaluation(server, directory, delay):
    """Return once 32 calls are in flight, which take `delay` seconds."""

    def set_delay_and_answer(body):
        server.delay = delay
        return "Final Answer: 0.79"

    server.answer = set_delay_and_answer
    (path := directory / "suite.yaml").write_text(json.dumps(SUITE))
    arguments = ["evaluate", str(path), "--store", str(directory), "--run-id", "run"]
    process = subprocess.Popen([sys.executable, "-c", COMMAND, *arguments], stderr=subprocess.PIPE, text=True)
    while len(server.requests) < 33 and process.poll() is None:
        time.sleep(0.01)
    return process


def resume_evaluation(server, directory):
    server.delay, server.answer = 0, lambda body: "Final Answer: 0.79"
    return bayesmill.evaluate(SUITE, directory, "run").table("runs").iloc[0]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stores_the_calls_in_flight(tmp_path, signal_number):
    with serve_endpoint() as server:
        process = start_evaluation(server, tmp_path, delay=2)
        process.send_signal(signal_number)
        assert "Waiting for the calls in flight (32)" in process.communicate()[1]
        assert (process.returncode, len(server.requests)) == (128 + signal_number, 33)
        row = resume_evaluation(server, tmp_path)
    assert (row.status, row.lost_calls, len(server.requests)) == ("complete", 0, QUESTION_COUNT)


@pytest.mark.parametrize("is_killed", [True, False], ids=["SIGKILL", "second SIGINT"])
def test_abandoned_calls_are_shown_as_in_doubt_and_the_same_budget_finishes_the_run(tmp_path, caplog, is_killed):
    with serve_endpoint() as server:
        process = start_evaluation(server, tmp_path, delay=600)
        if not is_killed:
            process.send_signal(signal.SIGINT)
            next(line for line in process.stderr if "Waiting for the calls in flight" in line)
        process.send_signal(signal.SIGKILL if is_killed else signal.SIGINT)
        process.communicate()
        status = get_run_status(open_store(tmp_path), "run")
        assert status["lost_calls"] >= 32 and 0 < status["lost_usd"] < 3
        assert "are in doubt" in run_cli("runs", "--store", str(tmp_path)).stdout
        assert resume_evaluation(server, tmp_path).status == "complete"
    assert "are in doubt" in caplog.text
