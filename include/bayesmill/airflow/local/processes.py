"""Starts and stops the processes of a local Airflow, and no others."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import httpx
import psutil

from bayesmill.airflow.local.client import AirflowClient
from bayesmill.airflow.local.instance import HOST, AirflowInstance
from bayesmill.airflow.settings import AirflowSettings
from bayesmill.errors import Error, InputError
from bayesmill.inputs.specs import read_spec

# No triggerer: nothing defers, and since Airflow 3.3 an approval waits without one. The log server that the
# scheduler would start listens on every address, and logs are local files anyway.
SERVICES = {"api-server": [], "dag-processor": [], "scheduler": ["--skip-serve-logs"]}
_START_TIMEOUT_SECONDS = 600
_PARSE_TIMEOUT_SECONDS = 60
_STOP_TIMEOUT_SECONDS = 5


def start_airflow(instance: AirflowInstance, print_message: Callable[[str], None] = print) -> None:
    """Block until Airflow responds and has parsed the DAG files. On failure, stop every process."""
    stop_airflow(instance)
    _require_free_port(instance.port)
    instance.create_home()
    try:
        _prepare_database(instance, print_message)
        print_message("Starting Airflow.")
        start_time = time.time()
        for name, arguments in SERVICES.items():
            launch_module(instance, name, ["bayesmill.airflow.service", name, *arguments])
        while not _is_ready(instance, start_time):
            require_alive(instance)
            if time.time() - start_time > _START_TIMEOUT_SECONDS:
                raise Error(
                    f"Airflow did not start in {_START_TIMEOUT_SECONDS} s. See the logs in {instance.home}/logs."
                )
            time.sleep(1)
    except BaseException:
        stop_airflow(instance)
        raise


def stop_airflow(instance: AirflowInstance) -> bool:
    """Return whether any process was running. A killed task is retried at the next start."""
    process_tree = _find_process_tree(instance)
    # A second Ctrl-C only skips the grace period.
    with suppress(KeyboardInterrupt):
        for process in process_tree:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        while any(map(_is_alive, process_tree)) and time.monotonic() < deadline:
            time.sleep(0.1)
    # A task ignores SIGTERM, and the scheduler waits for its tasks.
    while remaining := list(filter(_is_alive, {*process_tree, *_find_process_tree(instance)})):
        for process in remaining:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.1)
    (instance.home / "processes.json").unlink(missing_ok=True)
    return bool(process_tree)


def get_running_settings(instance: AirflowInstance) -> tuple[int, str] | None:
    """Return the port and store of this instance, or None unless all its services are running."""
    record = _read_process_record(instance)
    return (record["port"], record["store"]) if SERVICES.keys() <= _find_running_services(instance).keys() else None


def require_alive(instance: AirflowInstance) -> None:
    if stopped := [name for name in SERVICES if name not in _find_running_services(instance)]:
        raise Error(_describe_failure(instance, stopped[0]))


def launch_module(instance: AirflowInstance, name: str, arguments: list[str]) -> subprocess.Popen[bytes]:
    """Run a Python module in the background, and record its PID for `stop_airflow`."""
    with instance.get_log_path(name).open("wb") as log:
        # In its own session, Ctrl-C reaches only the launcher, which then stops the services in order.
        child = subprocess.Popen(
            [sys.executable, "-m", *arguments],
            cwd=instance.project,
            env=instance.build_environment(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    started = {
        **_read_process_record(instance)["processes"],
        name: [child.pid, psutil.Process(child.pid).create_time()],
    }
    record = {"port": instance.port, "store": instance.store, "processes": started}
    (instance.home / "processes.json").write_text(json.dumps(record))
    return child


def _prepare_database(instance: AirflowInstance, print_message: Callable[[str], None]) -> None:
    """Each command takes seconds to start, so it runs only when its input has changed."""
    settings = instance.project / "airflow_settings.yaml"
    stamp = instance.home / "prepared.json"
    required_versions = {"database": version("apache-airflow-core")}
    if settings.exists():
        read_spec(settings, AirflowSettings)
        required_versions["settings"] = str(settings.stat().st_mtime_ns)
    applied_versions = (
        json.loads(stamp.read_text()) if stamp.exists() and (instance.home / "airflow.db").exists() else {}
    )
    commands = {
        "database": ("Setting up Airflow's database.", ["airflow", "db", "migrate"]),
        "settings": (f"Loading {settings.name}.", ["bayesmill.airflow.settings", str(settings)]),
    }
    for name, (message, arguments) in commands.items():
        if name in required_versions and applied_versions.get(name) != required_versions[name]:
            print_message(message)
            if launch_module(instance, name, arguments).wait():
                raise Error(_describe_failure(instance, name))
    stamp.write_text(json.dumps(required_versions))


def _is_ready(instance: AirflowInstance, start_time: float) -> bool:
    try:
        client = AirflowClient(instance)
    except httpx.TransportError:
        return False
    heartbeat = client.get_json("/monitor/health")["scheduler"]["latest_scheduler_heartbeat"]
    parse_times = [dag["last_parsed_time"] for dag in client.get_json("/dags", limit=100)["dags"]]
    error_times = [error["timestamp"] for error in client.get_json("/importErrors")["import_errors"]]

    def is_new(timestamp: str | None) -> bool:
        return timestamp is not None and datetime.fromisoformat(timestamp).timestamp() > start_time

    # Parsing a directory with no DAG leaves no timestamp.
    return is_new(heartbeat) and (
        any(map(is_new, parse_times + error_times)) or time.time() - start_time > _PARSE_TIMEOUT_SECONDS
    )


def _require_free_port(port: int) -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            raise InputError(
                f"Airflow cannot use port {port}: {error.strerror}. Stop the program that holds it, or choose "
                f"another port, as in: export BAYESMILL_PORT={port % 65535 + 1}"
            ) from None


def _describe_failure(instance: AirflowInstance, name: str) -> str:
    log = instance.get_log_path(name)
    log_tail = "\n".join(log.read_text(errors="replace").splitlines()[-15:])
    return f"Airflow's {name} process stopped. The end of {log}:\n{log_tail}"


def _read_process_record(instance: AirflowInstance) -> dict:
    path = instance.home / "processes.json"
    return json.loads(path.read_text()) if path.exists() else {"processes": {}}


def _find_running_services(instance: AirflowInstance) -> dict[str, psutil.Process]:
    """The creation time distinguishes a recorded process from a later one that reuses its PID."""
    found = {}
    for name, (pid, created) in _read_process_record(instance)["processes"].items():
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            if abs(process.create_time() - created) < 2 and _is_alive(process):
                found[name] = process
    return found


def _find_process_tree(instance: AirflowInstance) -> list[psutil.Process]:
    """Return the services and their descendants. Orphans are identified by their session and working directory."""
    roots, sessions = (
        [*_find_running_services(instance).values()],
        {pid for pid, _ in _read_process_record(instance)["processes"].values()},
    )
    for process in psutil.process_iter() if sessions else ():
        with suppress(psutil.Error, OSError):
            is_session_member = os.getsid(process.pid) in sessions - {process.pid}
            if is_session_member and Path(process.cwd()) == instance.project.resolve() and _is_alive(process):
                roots.append(process)
    process_tree = set(roots)
    for process in roots:
        with suppress(psutil.NoSuchProcess):
            process_tree.update(process.children(recursive=True))
    return list(process_tree)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
