import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from bayesmill.sandbox import runner
from bayesmill.sandbox.limits import SandboxLimits
from bayesmill.sandbox.runner import Sandbox, SandboxUnavailable

CANARY = "canary-5c1d9e"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")

PGMPY_SCRIPT = """
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
net = DiscreteBayesianNetwork([("a", "b")])
net.add_cpds(TabularCPD("a", 2, [[0.5], [0.5]]), TabularCPD("b", 2, [[0.1, 0.3], [0.9, 0.7]], ["a"], [2]))
print(VariableElimination(net).query(["a"], {"b": 0}, elimination_order="MinFill").values[0])
"""
PYAGRUM_SCRIPT = """
import pyagrum as gum
net = gum.fastBN("a->b")
net.cpt("a").fillWith([0.5, 0.5])
net.cpt("b").fillWith([0.1, 0.9, 0.3, 0.7])
gum.saveBN(net, "net.bif")
print(gum.getPosterior(gum.loadBN("net.bif"), evs={"b": 0}, target="a")[0])
"""
STANDARD_LIBRARY_SCRIPT = """
import sys, itertools, statistics, dataclasses, tempfile, decimal, json, sqlite3
from fractions import Fraction
import numpy, pandas, scipy.optimize
@dataclasses.dataclass
class Row:
    value: Fraction
if __name__ == "__main__" and __file__:
    with tempfile.NamedTemporaryFile("w+") as file:
        pandas.DataFrame({"a": ["x", "y"], "p": [float(Row(Fraction(1, 4)).value), 1]}).to_csv(file.name)
        print(pandas.read_csv(file.name).groupby("a").p.sum()["x"])
    sys.exit(0)
"""


@pytest.fixture(scope="module")
def sandbox():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENROUTER_API_KEY", CANARY)
        with Sandbox(SandboxLimits(seconds=2, memory_mb=1500, output_bytes=10_000)) as started:
            yield started


@pytest.mark.parametrize(
    "code", [PGMPY_SCRIPT, PYAGRUM_SCRIPT, PYAGRUM_SCRIPT.replace("pyagrum", "pyAgrum"), STANDARD_LIBRARY_SCRIPT]
)
def test_typical_scripts_succeed(sandbox, code):
    result = sandbox.run_script(code)
    assert result.status == "ok", result.stderr
    assert float(result.stdout) == pytest.approx(0.25)


def test_an_error_shows_the_line_of_the_script_and_no_path(sandbox):
    result = sandbox.run_script("import fractions\nprint('é')\nfractions.Fraction(1, 0)")
    assert (result.status, result.stdout) == ("error", "é\n")
    assert "line 3" in result.stderr
    assert "ZeroDivisionError" in result.stderr
    assert "/" not in result.stderr


@pytest.mark.parametrize(
    "action",
    [
        "print(open(path).read())",
        "open(path, 'w')",
        "os.open(path, os.O_RDONLY | os.O_TRUNC)",
        "os.remove(path)",
        "os.chmod(path, 0)",
        "os.link(path, 'copy')",
        "os.listdir(os.path.dirname(path))",
        "open(path + '.new', 'w')",
    ],
)
def test_user_files_are_inaccessible(sandbox, tmp_path, action):
    (canary := tmp_path / "canary").write_text(CANARY)
    result = sandbox.run_script(f"import os\npath = {str(canary)!r}\n{action}")
    assert "PermissionError" in result.stderr
    assert (canary.read_text(), list(tmp_path.iterdir())) == (CANARY, [canary])


def test_the_project_directory_and_keys_are_inaccessible(sandbox):
    assert CANARY not in sandbox.run_script("import os; print(os.environ)").stdout
    for path in (__file__, f"/proc/{os.getpid()}/environ"):
        assert "PermissionError" in sandbox.run_script(f"open({path!r})").stderr


def test_a_listener_on_loopback_receives_no_connection(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = sandbox.run_script(f"import socket; socket.socket().connect({listener.getsockname()})")
        listener.setblocking(False)
        assert "PermissionError" in result.stderr
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_script_can_start_no_process_and_signal_none(sandbox):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other_process:
        for action in ("os.fork()", "os.execv('/bin/true', ['true'])", f"os.kill({other_process.pid}, 9)"):
            assert "PermissionError" in sandbox.run_script(f"import os; {action}").stderr
        assert other_process.poll() is None


def test_a_script_inherits_no_open_file(sandbox):
    code = "import os\nfor n in range(3, 999):\n try: os.fstat(n); print(n)\n except OSError: pass"
    result = sandbox.run_script(code)
    assert (result.status, result.stdout) == ("ok", "")


@pytest.mark.parametrize(
    ("code", "status", "cause"),
    [
        ("import signal\nsignal.signal(signal.SIGXCPU, signal.SIG_IGN)\nwhile True: pass", "timeout", "time limit"),
        ("import time; time.sleep(600)", "timeout", "time limit"),
        ("bytearray(2**31)", "error", "MemoryError"),
        ("while True: print(0.5)", "error", "output passed the limit"),
        ("for n in range(10**9): open(str(n), 'w')", "error", "too many files"),
        ("import resource as r; r.setrlimit(r.RLIMIT_AS, (-1, -1))", "error", "not allowed"),
        ("import ctypes; ctypes.string_at(0)", "error", "signal 11"),
    ],
)
def test_each_limit_stops_a_script_and_the_next_one_runs(sandbox, code, status, cause):
    result = sandbox.run_script(code)
    assert result.status == status
    assert cause in result.stderr
    assert sandbox.run_script("print(1)").stdout == "1\n"


def test_scripts_share_nothing_and_repeat_exactly(sandbox):
    code = (
        "import os, random, numpy as n\nprint(os.listdir(), random.random(), n.random.rand(), {*'ab'})\nopen('x', 'w')"
    )
    with ThreadPoolExecutor(8) as pool:
        (output,) = {result.stdout for result in pool.map(sandbox.run_script, [code] * 8)}
    assert output.startswith("[] 0.")


def test_a_system_without_landlock_is_refused_at_the_start(monkeypatch):
    without_landlock = "import bayesmill.sandbox.confinement as c; c._CREATE_RULESET = 99999\nrun_server("
    monkeypatch.setattr(runner, "_SERVER_BOOTSTRAP", runner._SERVER_BOOTSTRAP.replace("run_server(", without_landlock))
    with pytest.raises(SandboxUnavailable, match="Landlock is not available"), Sandbox():
        pass
