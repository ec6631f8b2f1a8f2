"""A script that imports pgmpy: in the sandbox, and in a fresh interpreter."""

import subprocess
import sys
from collections.abc import Iterator

from bayesmill.sandbox.runner import Sandbox
from benchmarks.measure import Measurement, measure_min_time

SCRIPT = """
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
net = DiscreteBayesianNetwork([("a", "b")])
net.add_cpds(TabularCPD("a", 2, [[0.5], [0.5]]), TabularCPD("b", 2, [[0.1, 0.3], [0.9, 0.7]], ["a"], [2]))
print(VariableElimination(net).query(["a"], {"b": 0}).values[0])
"""


def run_benchmark() -> Iterator[Measurement]:
    command = [sys.executable, "-c", SCRIPT]
    expected = subprocess.check_output(command, text=True)
    interpreter_seconds = measure_min_time(lambda: subprocess.check_output(command))
    with Sandbox() as sandbox:
        assert sandbox.run_script(SCRIPT).stdout == expected
        sandbox_seconds = measure_min_time(lambda: sandbox.run_script(SCRIPT))
    detail = f"{sandbox_seconds * 1000:.0f} ms against {interpreter_seconds * 1000:,.0f} ms"
    speedup = interpreter_seconds / sandbox_seconds
    yield Measurement("A sandboxed script that imports pgmpy", "a fresh interpreter", speedup, 20, detail=detail)
