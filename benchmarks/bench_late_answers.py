"""Commands that condition a network of 60 questions on its last answers, against release 0.1.0."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import bayesmill
from benchmarks.large_studies import QUESTION_COUNTS, get_network_path
from benchmarks.large_workloads import STATE, Workloads
from benchmarks.measure import Measurement
from benchmarks.release import run_python

CPU_LIMIT, ROW_COUNT = 60, 100_000


def run_benchmark() -> Iterator[Measurement]:
    network = bayesmill.load(path := get_network_path(max(QUESTION_COUNTS)))
    given = [f"--given={name}={STATE}" for name in network.names[-8:]]
    simulate_options = ["--rows", str(ROW_COUNT), "--out", "people.parquet"]
    with TemporaryDirectory() as name:
        workloads = Workloads(network, directory := Path(name))
        workloads.write_inputs(network)
        bayesmill.save(workloads.list_calls()["steer"](network), directory / "steered.json")
        bayesmill.query(network, workloads.target, dict.fromkeys(network.names[-8:], STATE))  # Compiles the kernels.
        commands = {
            "`query`, eight late answers": ["query", path, workloads.target, *given],
            f"`simulate` {ROW_COUNT:,} rows, one late answer": ["simulate", path, *simulate_options, given[-1]],
            f"`simulate` {ROW_COUNT:,} rows, eight late answers": ["simulate", path, *simulate_options, *given],
            f"`simulate` {ROW_COUNT:,} rows, steered": ["simulate", "steered.json", *simulate_options],
        }
        for label, command in commands.items():
            current = run_python(["-m", "bayesmill", *command], is_release=False, cwd=directory)
            release = run_python(["-m", "bayesmill", *command], is_release=True, cpu_limit=CPU_LIMIT, cwd=directory)
            detail = f"{current.cpu_seconds:.1f} s against {release.cpu_seconds:.1f} s"
            detail += ", where it was stopped, so the ratio is a lower bound" if release.is_stopped else ""
            yield Measurement(label, "release 0.1.0", release.cpu_seconds / current.cpu_seconds, 2, detail=detail)
