"""Reads the state of DAG runs from Airflow's database."""

from collections.abc import Sequence
from typing import Any

from airflow.models.dagrun import DagRun
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from bayesmill.airflow.continuations import find_run_id
from bayesmill.airflow.results.urls import build_airflow_path, build_task_path
from bayesmill.airflow.run_ids import ERROR_XCOM_KEY, SIMULATE_DAG, get_owner_dag_id
from bayesmill.store.base import Store
from bayesmill.web.run_state import Execution, ExecutionState, Remedy

#: For an active DAG run, the first of these task states that any task has decides the run's state.
_STATE_BY_TASK_STATE: dict[str, ExecutionState] = {
    "awaiting_input": "awaiting approval",
    "running": "running",
    "up_for_retry": "retrying",
    "up_for_reschedule": "waiting",
}


def find_executions(store: Store, runs: Sequence[Any]) -> dict[str, Execution]:
    """With `store` bound, this is an `ExecutionLookup`."""
    if not runs:
        return {}
    dag_id_by_run = {run.run_id: get_owner_dag_id(run.run_id, run.kind, run.name) for run in runs}
    is_recent = or_(DagRun.end_date.is_(None), DagRun.end_date >= min(run.started_at for run in runs))
    query = select(DagRun).where(DagRun.dag_id.in_(set(dag_id_by_run.values())), is_recent)
    with create_session() as session:
        latest: dict[str, DagRun] = {}
        # Clearing a task reactivates an old DAG run, so the order is by end and not by start.
        for dag_run in sorted(session.scalars(query), key=lambda row: (row.end_date is None, row.end_date, row.id)):
            run_id = find_run_id(store, dag_run)
            if dag_id_by_run.get(run_id) == dag_run.dag_id:
                latest[run_id] = dag_run
        return {run_id: describe_dag_run(dag_run, session) for run_id, dag_run in latest.items()}


def describe_dag_run(dag_run: DagRun, session: Session) -> Execution:
    dag_fields = (dag_run.dag_id, build_airflow_path(f"/dags/{dag_run.dag_id}"), dag_run.end_date)
    tasks = dag_run.get_task_instances(session=session)
    failed_tasks = [task for task in tasks if task.state == "failed"]
    # Marking a DAG run as failed skips its later tasks, and the scheduler may then record it as a success.
    if dag_run.state == "success" and not failed_tasks:
        return Execution("succeeded", *dag_fields)
    if dag_run.state not in ("failed", "success"):
        for task_state, state in _STATE_BY_TASK_STATE.items():
            if task := next((task for task in tasks if task.state == task_state), None):
                url = build_task_path(task) + ("/required_actions" if task_state == "awaiting_input" else "")
                error = _read_error(task, session) if state == "retrying" else {}
                return Execution(state, *dag_fields, task.task_id, url, error.get("message"))
        # Between two tasks, the scheduler takes a moment to start the next.
        return Execution("queued" if dag_run.state == "queued" else "running", *dag_fields)
    for task in failed_tasks:
        if error := _read_error(task, session):
            state = "rejected" if error["is_rejection"] else "failed"
            return Execution(state, *dag_fields, task.task_id, build_task_path(task), error["message"], error["remedy"])
    # The form of `simulate` has no run to continue.
    remedy: Remedy = "correct" if dag_run.dag_id == SIMULATE_DAG else "resume"
    if failed_tasks:
        task = failed_tasks[0]
        return Execution("stopped", *dag_fields, task.task_id, build_task_path(task), remedy=remedy)
    return Execution("stopped", *dag_fields, remedy=remedy)


def _read_error(task: Any, session: Session) -> dict[str, Any]:
    """Return what `translate_task_errors` recorded in the last attempt that ended."""
    query = XComModel.get_many(
        run_id=task.run_id,
        key=ERROR_XCOM_KEY,
        task_ids=task.task_id,
        dag_ids=task.dag_id,
        map_indexes=task.map_index,
        # A task that waits for its retry already has the number of that attempt.
        try_number=task.try_number - (task.state == "up_for_retry"),
    )
    row = session.scalars(query).first()
    error = row and XComModel.deserialize_value_primitives(row)
    # A custom XCom backend stores only a reference in the database.
    return error if isinstance(error, dict) else {}
