"""The forked child: sets its resource limits, confines itself and runs the script."""

import linecache
import os
import random
import resource
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from bayesmill.sandbox.confinement import Confinement

_FILENAME = "script.py"
_MAX_OPEN_FILES = 64


def run_confined(
    confinement: Confinement, limits: dict[str, Any], scratch_directory: Path, descriptors: list[int]
) -> NoReturn:
    """`descriptors` are the script, stdout, stderr, and a file for set-up errors that is closed before the script."""
    script, stdout, stderr, setup_report = descriptors
    exit_code = 1
    try:
        try:
            code = os.pread(script, os.fstat(script).st_size, 0).decode()
            os.dup2(stdout, 1)
            os.dup2(stderr, 2)
            os.chdir(scratch_directory)
            tempfile.tempdir = os.environ["HOME"] = os.environ["MPLCONFIGDIR"] = str(scratch_directory)
            _set_limits(limits)
            confinement.confine_process(scratch_directory)
        except Exception as error:
            os.write(setup_report, str(error).encode() or b"set-up failed")
        else:
            for descriptor in range(3, max(*descriptors, _MAX_OPEN_FILES) + 1):
                with suppress(OSError):
                    os.close(descriptor)
            exit_code = _execute_code(code)
    finally:
        os._exit(exit_code)


def _set_limits(limits: dict[str, Any]) -> None:
    mapped_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    # The soft limit sends SIGXCPU, and the hard one kills a script that ignores it.
    resource.setrlimit(resource.RLIMIT_CPU, (limits["seconds"], limits["seconds"] + 1))
    for kind, limit in (
        (resource.RLIMIT_AS, mapped_bytes + limits["memory_mb"] * 2**20),
        (resource.RLIMIT_FSIZE, limits["output_bytes"]),
        (resource.RLIMIT_NOFILE, _MAX_OPEN_FILES),
        (resource.RLIMIT_NPROC, 0),
        (resource.RLIMIT_CORE, 0),
    ):
        resource.setrlimit(kind, (limit, limit))


def _execute_code(code: str) -> int:
    # Seeded, so that a script that samples gets the same grade each time it is graded.
    random.seed(0)
    sys.argv = [_FILENAME]
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = _FILENAME
    linecache.cache[_FILENAME] = (len(code), None, code.splitlines(keepends=True), _FILENAME)
    exit_code = 0
    try:
        exec(compile(code, _FILENAME, "exec", dont_inherit=True), module.__dict__)
    except SystemExit as exit_request:
        exit_code = int(exit_request.code not in (None, 0))
        if isinstance(exit_request.code, str):
            print(exit_request.code, file=sys.stderr)
    except BaseException as error:
        # Only the script's own frames, because the others would reveal this machine's paths to a model.
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == _FILENAME]
        sys.stderr.writelines([*traceback.format_list(frames[-10:]), *traceback.format_exception_only(error)])
        exit_code = 1
    for output in (sys.stdout, sys.stderr):
        if not output.closed:
            output.flush()
    return exit_code
