"""A real Airflow for tests, started by the launcher behind `make up`."""

import shutil
import time
from contextlib import contextmanager

from bayesmill.airflow.local import processes
from bayesmill.airflow.local.client import AirflowClient, build_dag_run_path
from bayesmill.airflow.local.instance import AirflowInstance
from support.programs import PROJECT, free_port


def make_project(directory, suites=None, studies=None):
    """A project with the shipped DAG files, plugin and settings. The specs map a file name to its text."""
    for name in ("dags", "plugins"):
        shutil.copytree(PROJECT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(PROJECT / "airflow_settings.yaml", directory)
    for kind, files in (("suites", suites), ("studies", studies)):
        (directory / "include" / kind).mkdir(parents=True)
        for name, text in (files or {}).items():
            (directory / "include" / kind / name).write_text(text)
    return directory


def make_instance(project, store=None, environment=None, base_path=""):
    """Has the users `admin` and `viewer`. Python models may live in the project's directory."""
    port = free_port()
    overrides = {
        "AIRFLOW__API__BASE_URL": f"http://127.0.0.1:{port}{base_path}",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,viewer:viewer",
        **(environment or {}),
    }
    return AirflowInstance(project, project / ".airflow", port, str(store or project / "store"), overrides)


@contextmanager
def serve_airflow(project, store=None, environment=None, base_path=""):
    """Yields an `AirflowInstance`. Call its API through `AirflowClient(instance)`."""
    instance = make_instance(project, store, environment, base_path)
    processes.start_airflow(instance, print_message=lambda message: None)
    try:
        yield instance
    finally:
        processes.stop_airflow(instance)


def wait_until(condition, seconds=400):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(1)
    return value


def wait_for_dag(client: AirflowClient, dag_id):
    wait_until(lambda: any(dag["dag_id"] == dag_id for dag in client.get_json("/dags")["dags"]))


def wait_for_end(client: AirflowClient, dag_id, dag_run_id):
    """`success` or `failed`."""
    return wait_until(lambda: {client.get_run_state(dag_id, dag_run_id)} & {"success", "failed"}).pop()


def wait_for_approval(client: AirflowClient, dag_id, dag_run_id):
    """The request that the run waits on, with its `subject` and `body`."""
    path = f"{build_dag_run_path(dag_id, dag_run_id)}/hitlDetails"
    return wait_until(lambda: client.get_json(path, state="awaiting_input")["hitl_details"])[0]


def send_approval_response(client: AirflowClient, dag_id, dag_run_id, choice):
    path = f"{build_dag_run_path(dag_id, dag_run_id)}/taskInstances/approve_cost/-1/hitlDetails"
    client.send_request("PATCH", path, {"chosen_options": [choice], "params_input": {}})
