"""`python -m bayesmill.airflow.local demo|up|down`, run in a project's directory."""

import argparse
import os
import signal
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock, Timeout

from bayesmill.airflow.local.instance import USER, AirflowInstance
from bayesmill.errors import Error, InputError, MissingExtra
from bayesmill.store.open import open_store

_INTERRUPTED_EXIT_CODE = 130
_MODULE = "python -m bayesmill.airflow.local"
# A project from `bayesmill init` has no Makefile.
_LAUNCHER = "make" if "MAKELEVEL" in os.environ else _MODULE


def main() -> None:
    parser = argparse.ArgumentParser(_MODULE, description="Runs Airflow on this machine.")
    parser.add_argument("command", choices=["demo", "up", "down"])
    port = os.environ.get("BAYESMILL_PORT") or "8080"
    parser.add_argument("--port", type=_parse_port, default=port, help="of the UI (default: BAYESMILL_PORT, or 8080)")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        _run_command(arguments.command, arguments.port)
    except Error as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(_INTERRUPTED_EXIT_CODE)


def _parse_port(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port. Give a number from 1 to 65535.")
    return int(text)


def _run_command(command: str, port: int) -> None:
    if not find_spec("airflow"):
        raise MissingExtra("Running Airflow", "airflow")
    from bayesmill.airflow.local import demo, processes

    project = Path.cwd()
    instance = AirflowInstance(project, project / ".airflow", port, _get_store_location())
    if command == "down":
        print("Airflow has stopped." if processes.stop_airflow(instance) else "Airflow was not running.")
        return
    if not any(project.glob("dags/*.py")):
        raise InputError(f"{project} has no files in dags/. Run this in a project, such as 'bayesmill init' makes.")
    if command == "demo":
        demo.require_specs(instance)
    instance.create_home()
    try:
        lock = FileLock(instance.home / "launcher.lock").acquire(blocking=False)
    except Timeout:
        raise Error("Another 'demo' or 'up' is running in this directory. Wait for it to finish.") from None
    with lock:
        if running := processes.get_running_settings(instance):
            instance = replace(instance, port=running[0], store=running[1])
            print(f"Airflow is already running. To change its port, store or settings, run '{_LAUNCHER} down' first.")
        else:
            processes.start_airflow(instance)
        if command == "up":
            _print_login(instance)
            return
        try:
            demo.run_demo(instance)
        finally:
            if not running:
                processes.stop_airflow(instance)
                print(f"\nAirflow has stopped. To see these runs in its UI: {_LAUNCHER} up")


def _get_store_location() -> str:
    """Return the absolute location. An S3 store is not validated here, since its credentials may be in a connection."""
    location = os.environ.get("BAYESMILL_STORE", "")
    return location if location.startswith("s3://") else open_store().location


def _print_login(instance: AirflowInstance) -> None:
    print(
        f"\nAirflow   {instance.url}\nUser      {USER}\nPassword  {instance.read_password()}\n"
        f"Store     {instance.store}\nLogs      {instance.home / 'logs'}\n\nTo stop it: {_LAUNCHER} down"
    )


if __name__ == "__main__":
    main()
