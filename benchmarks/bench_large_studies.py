"""`distill` with an instant teacher and default settings, at 16 and 60 questions, beside release 0.1.0."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.large_studies import build_study
from benchmarks.measure import Measurement
from benchmarks.release import ProcessResult, run_python

#: The release is stopped after this many CPU seconds, so a ratio may be a lower bound.
_RELEASE_CPU_LIMIT = 420
_INTERFACE_ARGUMENTS = {
    "Python": ["-c", "import bayesmill; bayesmill.distill('study.json', 'store')"],
    "the CLI": ["-m", "bayesmill", "distill", "study.json", "--store", "store"],
}


def run_distillation(question_count: int, interface: str, *, is_release: bool) -> ProcessResult:
    with TemporaryDirectory() as directory:
        Path(directory, "study.json").write_text(json.dumps(build_study(question_count)))
        arguments, cpu_limit = _INTERFACE_ARGUMENTS[interface], _RELEASE_CPU_LIMIT if is_release else None
        return run_python(arguments, is_release=is_release, cpu_limit=cpu_limit, cwd=Path(directory))


def run_benchmark() -> Iterator[Measurement]:
    # Neither side is charged for compiling its kernels. A smaller study would not use the lattice's.
    run_distillation(16, "Python", is_release=False)
    run_distillation(6, "Python", is_release=True)
    for question_count, target in ((16, None), (60, 5)):
        # The CLI calls the same function and adds its own start-up, so the release is timed only through Python.
        release = run_distillation(question_count, "Python", is_release=True)
        for interface in _INTERFACE_ARGUMENTS:
            seconds = run_distillation(question_count, interface, is_release=False).cpu_seconds
            detail = f"{seconds:.1f} CPU s against {release.cpu_seconds:.1f}"
            detail += "; the release was stopped, so this is a lower bound" * release.is_stopped
            workload = f"Distilling {question_count} questions through {interface}"
            yield Measurement(workload, "release 0.1.0", release.cpu_seconds / seconds, target, detail=detail)
