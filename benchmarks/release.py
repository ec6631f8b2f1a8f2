"""Runs code under the current source or under release 0.1.0, with the same interpreter and libraries."""

import json
import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uv import find_uv_bin

RELEASE_COMMIT = "b526241"
PROJECT_DIRECTORY = Path(__file__).parents[1]
_RELEASE_DIRECTORY = PROJECT_DIRECTORY / ".services/release"
#: In wall seconds. The release sometimes hangs as it exits, after it has done its work.
_RELEASE_TIMEOUT = 300


@dataclass(frozen=True)
class ProcessResult:
    #: User and system time of the whole process, start-up included.
    cpu_seconds: float
    stdout: str
    #: If true, the process was stopped at its CPU limit or timeout, and `cpu_seconds` is a lower bound.
    is_stopped: bool

    def parse_json(self) -> Any:
        """Return the value that the process printed on its last line."""
        return json.loads(self.stdout.splitlines()[-1])


def install_release() -> Path:
    """Install the release from the clone's history, once, and return its directory."""
    if not _RELEASE_DIRECTORY.exists():
        staging_directory = _RELEASE_DIRECTORY.with_suffix(".partial")
        shutil.rmtree(staging_directory, ignore_errors=True)
        requirement = f"bayesmill @ git+{PROJECT_DIRECTORY.as_uri()}@{RELEASE_COMMIT}"
        options = ["--quiet", "--no-deps", "--python", sys.executable, "--target", staging_directory]
        subprocess.run([find_uv_bin(), "pip", "install", *options, requirement], check=True)
        staging_directory.rename(_RELEASE_DIRECTORY)
    return _RELEASE_DIRECTORY


def run_python(
    arguments: Sequence[str | Path], *, is_release: bool, cpu_limit: int | None = None, cwd: Path | None = None
) -> ProcessResult:
    """Run `python *arguments`, such as `["-m", "bayesmill", "query", ...]` or `["-c", script]`."""
    source_directory = install_release() if is_release else PROJECT_DIRECTORY / "include"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (source_directory, PROJECT_DIRECTORY)))}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def set_cpu_limit() -> None:
        # At the hard limit the kernel sends SIGKILL, which compiled code cannot delay.
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_limit, cpu_limit))

    start = resource.getrusage(resource.RUSAGE_CHILDREN)
    try:
        process = subprocess.run(
            [sys.executable, *arguments],
            cwd=cwd,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
            preexec_fn=set_cpu_limit if cpu_limit else None,
            timeout=_RELEASE_TIMEOUT + 2 * (cpu_limit or 0) if is_release else None,
        )
    except subprocess.TimeoutExpired:
        process = None
    end = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = end.ru_utime + end.ru_stime - start.ru_utime - start.ru_stime
    if process is None:
        return ProcessResult(cpu_seconds, "", is_stopped=True)
    is_stopped = process.returncode < 0 and cpu_limit is not None and cpu_seconds > 0.95 * cpu_limit
    assert process.returncode == 0 or is_stopped, process.stderr
    return ProcessResult(cpu_seconds, process.stdout, is_stopped)
