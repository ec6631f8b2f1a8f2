"""Runs scripts in the sandbox. If the sandbox is unavailable, no script runs."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from queue import SimpleQueue
from typing import Literal, Self

from bayesmill.errors import Error
from bayesmill.sandbox.limits import SandboxLimits

_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PYTHONUTF8"), "1"),
    **dict.fromkeys(("PYTHONHASHSEED", "JOBLIB_MULTIPROCESSING"), "0"),
    "MPLBACKEND": "agg",
}
_SERVER_BOOTSTRAP = """
import json, sys
paths, *settings = json.loads(sys.argv[1])
sys.path += paths
from bayesmill.sandbox.server import run_server
run_server(*settings)
"""
_SELF_TEST = """
import os, socket, pgmpy, pyagrum
for attempt in (lambda: open({canary!r}), socket.socket, lambda: os.kill(os.getpid(), 0)):
    try:
        attempt()
    except PermissionError:
        print("refused")
"""


class SandboxUnavailable(Error):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"The sandbox for model-written code cannot be set up here: {cause}. It needs Linux 5.13 or later with "
            "Landlock, and libseccomp. Use the Docker set-up in docs/deployment.md, or modes that run no code."
        )


class SandboxLost(Error):
    retryable = is_resumable = True


@dataclass(frozen=True)
class ScriptResult:
    status: Literal["ok", "error", "timeout"]
    stdout: str
    stderr: str
    seconds: float


class Sandbox:
    """A context manager whose `run_script` is thread-safe. It runs at most one script per CPU at a time."""

    def __init__(self, limits: SandboxLimits | None = None) -> None:
        self.limits = limits or SandboxLimits()
        self._idle_channels: SimpleQueue[socket.socket] = SimpleQueue()

    def __enter__(self) -> Self:
        if sys.platform != "linux":
            raise SandboxUnavailable(f"this system is {sys.platform}")
        with ExitStack() as stack:
            # The server's log is also the file that the self-test must fail to read.
            log = stack.enter_context(tempfile.NamedTemporaryFile(prefix="bayesmill-sandbox-"))
            self._start_server(stack, log.fileno())
            try:
                result = self.run_script(_SELF_TEST.format(canary=log.name))
            except SandboxLost:
                last_log_line = Path(log.name).read_text(errors="replace").strip().rpartition("\n")[2]
                raise SandboxUnavailable(last_log_line or "its server stopped") from None
            if result.stdout.split() != ["refused"] * 3:
                raise SandboxUnavailable(
                    f"its self-test failed ({result.stderr.strip() or 'a forbidden operation succeeded'})"
                )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run_script(self, code: str) -> ScriptResult:
        channel = self._idle_channels.get()
        with ExitStack() as stack:
            stack.callback(self._idle_channels.put, channel)
            files = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(4)]
            files[0].write(code.encode(errors="replace"))
            files[0].flush()
            started_at, reply = time.monotonic(), b""
            with suppress(OSError):
                socket.send_fds(channel, [b"."], [file.fileno() for file in files])
                reply = channel.recv(1024)
            if not reply:
                raise SandboxLost("The sandbox's server stopped. Resume the run to grade the stored replies.")
            seconds, exit_status = time.monotonic() - started_at, json.loads(reply)
            max_bytes = self.limits.output_bytes
            stdout, stderr, setup_error = (os.pread(file.fileno(), max_bytes, 0) for file in files[1:])
        if setup_error:
            raise SandboxUnavailable(setup_error.decode())
        status: Literal["ok", "error", "timeout"] = "error" if exit_status["exit_code"] else "ok"
        note = ""
        if exit_status["exceeded_limit"] == "time":
            status, note = "timeout", f"Stopped at the time limit of {self.limits.seconds} s."
        elif exit_status["exceeded_limit"] == "files":
            note = "Stopped for making too many files."
        elif len(stdout) >= max_bytes:
            status, note = "error", f"The output passed the limit of {max_bytes:,} bytes."
        elif exit_status["exit_code"] < 0:
            note = f"Ended by signal {-exit_status['exit_code']}."
        return ScriptResult(status, stdout.decode(errors="replace"), stderr.decode(errors="replace") + note, seconds)

    def _start_server(self, stack: ExitStack, log_descriptor: int) -> None:
        """Start it by exec, never by fork alone, because this process's memory may hold API keys."""
        socket_pairs = [socket.socketpair(type=socket.SOCK_SEQPACKET) for _ in range(os.process_cpu_count() or 1)]
        server_descriptors = [server_socket.fileno() for _, server_socket in socket_pairs]
        libraries = sorted({str(distribution(name).locate_file("")) for name in ("numpy", "pgmpy", "pyagrum")})
        import_paths = [*libraries, str(Path(__file__).parents[2])]
        settings = [import_paths, libraries, self.limits.model_dump(), server_descriptors]
        server = subprocess.Popen(
            [sys.executable, "-s", "-P", "-B", "-c", _SERVER_BOOTSTRAP, json.dumps(settings)],
            env=_ENVIRONMENT,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log_descriptor,
            stderr=log_descriptor,
            pass_fds=server_descriptors,
            start_new_session=True,
        )
        stack.callback(server.wait)
        for client_socket, server_socket in socket_pairs:
            server_socket.close()
            self._idle_channels.put(stack.enter_context(client_socket))
            # Shut down as well as closed, in case a forked process still holds a copy.
            stack.callback(client_socket.shutdown, socket.SHUT_RDWR)
