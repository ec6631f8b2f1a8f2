"""The fork server. It starts with an empty environment, imports the libraries once, and forks for each script.

One supervisor process serves each channel, one script at a time, and exits when its channel closes.
"""

import gc
import json
import os
import select
import signal
import socket
import sysconfig
import tempfile
import time
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

from bayesmill.sandbox.confinement import Confinement, open_pidfd
from bayesmill.sandbox.former_names import install_former_names
from bayesmill.sandbox.script import run_confined

_PRELOADED_MODULES = (
    "decimal",
    "fractions",
    "pgmpy.factors.discrete",
    "pgmpy.inference",
    "pgmpy.models",
    "pgmpy.readwrite",
)
_SYSTEM_FILES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/share/zoneinfo", "/etc/ld.so.cache", "/dev/urandom")
_WALL_TIME_FACTOR = 3
_MAX_SCRATCH_FILES = 100
_POLL_SECONDS = 0.02


def run_server(libraries: list[str], limits: dict[str, Any], channels: list[int]) -> None:
    python_paths = [sysconfig.get_path("stdlib"), sysconfig.get_config_var("LIBDIR"), *libraries]
    confinement = Confinement(Path(path) for path in (*python_paths, *_SYSTEM_FILES) if path)
    _import_libraries()
    for channel in channels:
        if os.fork() == 0:
            for other in set(channels) - {channel}:
                os.close(other)
            _supervise_channel(socket.socket(fileno=channel), confinement, limits)
            os._exit(0)
    for channel in channels:
        os.close(channel)
    for _ in channels:
        os.wait()


def _import_libraries() -> None:
    warnings.simplefilter("ignore")
    # Imports leave no garbage, and garbage collection takes a quarter of their time.
    gc.disable()
    for name in _PRELOADED_MODULES:
        import_module(name)
    install_former_names()
    # Scripts cannot start threads, and pyAgrum hangs after a fork if it has used any.
    pyagrum = import_module("pyagrum")
    pyagrum.setNumberOfThreads(1)
    pyagrum.initRandom(1)
    import_module("tqdm").tqdm.monitor_interval = 0
    import_module("numpy").random.seed(0)
    gc.freeze()
    gc.enable()


def _supervise_channel(channel: socket.socket, confinement: Confinement, limits: dict[str, Any]) -> None:
    while descriptors := socket.recv_fds(channel, 1, 4)[1]:
        with tempfile.TemporaryDirectory(prefix="bayesmill-script-") as scratch_directory:
            if (child_pid := os.fork()) == 0:
                run_confined(confinement, limits, Path(scratch_directory), descriptors)
            exit_status = _wait_for_child(child_pid, Path(scratch_directory), limits, channel)
        for descriptor in descriptors:
            os.close(descriptor)
        channel.send(json.dumps(exit_status).encode())


def _wait_for_child(
    child_pid: int, scratch_directory: Path, limits: dict[str, Any], channel: socket.socket
) -> dict[str, Any]:
    deadline = time.monotonic() + _WALL_TIME_FACTOR * limits["seconds"]
    pidfd, exceeded_limit = open_pidfd(child_pid), None
    while pidfd not in (ready := select.select([pidfd, channel.fileno()], [], [], _POLL_SECONDS)[0]):
        # While a script runs, the channel is readable only if the client has closed it.
        if ready or time.monotonic() > deadline:
            exceeded_limit = "time"
        elif len(list(scratch_directory.iterdir())) > _MAX_SCRATCH_FILES:
            exceeded_limit = "files"
        if exceeded_limit:
            os.kill(child_pid, signal.SIGKILL)
            break
    _, status, usage = os.wait4(child_pid, 0)
    os.close(pidfd)
    exit_code = os.waitstatus_to_exitcode(status)
    if exit_code == -signal.SIGXCPU or (exit_code < 0 and usage.ru_utime + usage.ru_stime >= limits["seconds"]):
        exceeded_limit = "time"
    return {"exit_code": exit_code, "exceeded_limit": exceeded_limit}
