"""Requests pages from Airflow's whole API app, with per-DAG access. Call these inside `start_airflow_process`."""

import os
from functools import cache

from support.dag_runner import load_dag_bag


def __getattr__(name):
    """Airflow imports `PerDagAuthManager` by name. It is created lazily, so the test process never imports Airflow."""
    if name != "PerDagAuthManager":
        raise AttributeError(name)
    return _create_auth_manager()


@cache
def _create_auth_manager():
    from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

    class PerDagAuthManager(SimpleAuthManager):
        """Except for an admin, a user has access only to the DAG whose ID is the user's name."""

        def is_authorized_dag(self, *, method, user, access_entity=None, details=None):
            allowed = super().is_authorized_dag(method=method, user=user, access_entity=access_entity, details=details)
            return allowed and (user.role == "admin" or details.id == user.username)

    return PerDagAuthManager


@cache
def create_client():
    os.environ["AIRFLOW__CORE__AUTH_MANAGER"] = f"{__name__}.PerDagAuthManager"
    from airflow.api_fastapi.app import create_app
    from fastapi.testclient import TestClient

    return TestClient(create_app("core"))


def create_token(user, role):
    from airflow.api_fastapi.app import get_auth_manager
    from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser

    return get_auth_manager().generate_jwt(SimpleAuthManagerUser(username=user, role=role))


def get_page(path, user=None, role="viewer", token=None):
    """The status, body and headers. With neither a user nor a token the request is anonymous."""
    client = create_client()
    token = create_token(user, role) if user else token
    response = client.get(path, headers={"Authorization": f"Bearer {token}"} if token else {})
    return response.status_code, response.text, dict(response.headers)


def list_routes():
    from bayesmill.airflow.results.app import app

    # `app.routes` does not list the routes of an included router.
    return [path.replace("{path}", "{path:path}") for path in app.openapi()["paths"]]


def add_dag_run(dag_id, dag_run_id, state, conf=None):
    from airflow.models.dagrun import DagRun
    from airflow.utils.session import create_session

    with create_session() as session:
        session.add(DagRun(dag_id, dag_run_id, state=state, conf=conf, run_type="manual"))


def stop_dag_run(outcome, task_id, state):
    """Leave the DAG run as Airflow does when it is marked as failed during `task_id`, which then records no error."""
    from airflow.models import DagRun, TaskInstance
    from airflow.utils.session import create_session
    from sqlalchemy import update

    with create_session() as session:
        tasks = update(TaskInstance).filter_by(dag_id=outcome.dag_id, run_id=outcome.dag_run_id)
        session.execute(tasks.where(TaskInstance.state != "success").values(state="skipped"))
        session.execute(tasks.filter_by(task_id=task_id).values(state="failed"))
        session.execute(
            update(DagRun).filter_by(dag_id=outcome.dag_id, run_id=outcome.dag_run_id).values({DagRun._state: state})
        )


def get_task_links():
    """Each task's links, as the API server sees them."""
    from airflow.serialization.serialized_objects import DagSerialization

    dags = (DagSerialization.from_dict(DagSerialization.to_dict(dag)) for dag in load_dag_bag().dags.values())
    return {(dag.dag_id, task.task_id): task.extra_links for dag in dags for task in dag.tasks}


def list_modules_after_loading_plugins():
    import sys

    from airflow import plugins_manager

    assert not plugins_manager.get_import_errors()
    return set(sys.modules)
