"""Whole commands on distilled networks of 16 and 60 questions, start-up and loading included, against release 0.1.0."""

import math
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import bayesmill
from benchmarks.large_studies import QUESTION_COUNTS, get_network_path
from benchmarks.large_workloads import Workloads
from benchmarks.measure import Measurement
from benchmarks.release import run_python

#: The release is stopped once it has taken this multiple of the time that meets the target.
LIMIT_RATIO = 1.05


def run_benchmark() -> Iterator[Measurement]:
    for question_count in QUESTION_COUNTS:
        path = get_network_path(question_count)
        network = bayesmill.load(path)
        with TemporaryDirectory() as directory:
            workloads = Workloads(network, Path(directory))
            workloads.write_inputs(network)
            commands = {name: [name, path, *arguments] for name, arguments in workloads.list_arguments().items()}
            # The first run of each version compiles its kernels.
            for is_release in (False, True) if question_count == min(QUESTION_COUNTS) else ():
                run_python(["-m", "bayesmill", *commands["crosstab"]], is_release=is_release, cwd=Path(directory))
            for name, command in commands.items():
                current = run_python(["-m", "bayesmill", *command], is_release=False, cwd=Path(directory))
                target = (20 if name == "query" else 5) if question_count == max(QUESTION_COUNTS) else None
                cpu_limit = math.ceil(LIMIT_RATIO * target * current.cpu_seconds) if target else None
                release = run_python(
                    ["-m", "bayesmill", *command], is_release=True, cpu_limit=cpu_limit, cwd=Path(directory)
                )
                detail = f"{current.cpu_seconds:.1f} s against {release.cpu_seconds:.1f} s"
                detail += ", where it was stopped, so the ratio is a lower bound" if release.is_stopped else ""
                workload, ratio = (
                    f"`bayesmill {name}`, {question_count} questions",
                    release.cpu_seconds / current.cpu_seconds,
                )
                yield Measurement(workload, "release 0.1.0", ratio, target, detail=detail)
