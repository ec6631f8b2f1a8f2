"""Executes DAGs with `dag.test()`, in a process of their own: Airflow reads its settings once, as it is imported."""

import os
import sys
import threading
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

from bayesmill.airflow.run_ids import build_run_id
from support.airflow_server import make_instance


@dataclass
class DagRunOutcome:
    state: str
    dag_id: str
    dag_run_id: str
    run_id: str
    logical_date: datetime
    #: By task ID, or `task[index]` for a mapped one.
    states: dict
    tries: dict
    pools: dict
    xcoms: list
    #: The partition keys of the asset events that this execution sent.
    partition_keys: list
    log: str
    approval: dict = field(default_factory=dict)

    @property
    def failed(self):
        return [task for task, state in self.states.items() if state == "failed"]


@contextmanager
def start_airflow_process(project):
    """Yields a function that calls any module-level function there."""
    instance = make_instance(project)
    instance.create_home()
    arguments = (project, instance.build_environment())
    with ProcessPoolExecutor(1, get_context("spawn"), initializer=_prepare_airflow, initargs=arguments) as pool:
        yield lambda function, *values, **options: pool.submit(function, *values, **options).result()


def _prepare_airflow(project, environment):
    os.environ.update(environment)
    os.chdir(project)
    log = os.open(_get_log_path(), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    # With no reviewer, a DAG would wait for ever.
    threading.excepthook = lambda failure: (traceback.print_exception(failure.exc_value), os._exit(1))

    from airflow.utils.db import upgradedb

    from bayesmill.airflow.settings import load_settings

    upgradedb()
    load_settings(project / "airflow_settings.yaml")


def _get_log_path():
    return Path(os.environ["AIRFLOW_HOME"], "logs", "everything.log")


def load_dag_bag():
    from airflow.dag_processing.dagbag import DagBag

    return DagBag("dags")


def reload_settings(text):
    from bayesmill.airflow.settings import load_settings

    (path := Path("airflow_settings.yaml")).write_text(text)
    return load_settings(path)


def get_hook_result(hook, conn_id):
    """As the API server gets it, from the database."""
    from bayesmill.airflow import hooks

    with patch.dict(os.environ, _AIRFLOW_PROCESS_CONTEXT="server"):
        return getattr(hooks, hook)(conn_id).get_conn()


def is_missed(dag_run):
    from bayesmill.airflow.dags import schedule

    return schedule.is_missed(dag_run)


def execute_dag(dag_id, conf=None, *, again=None, answer=None):
    """`again` is an earlier outcome, all of whose tasks are cleared. `answer` is given to an approval."""
    from airflow.models.asset import AssetEvent
    from airflow.models.xcom import XComModel
    from airflow.utils.session import create_session
    from sqlalchemy import func, select

    moment = again.logical_date if again else datetime.now(UTC)
    start, approval, done = _get_log_path().stat().st_size, {}, threading.Event()
    with create_session() as session:
        last_event = session.scalar(select(func.max(AssetEvent.id))) or 0
    reviewer = threading.Thread(target=_answer_approvals, args=(answer or "Reject", approval, done))
    reviewer.start()
    try:
        dag_run = load_dag_bag().dags[dag_id].test(run_after=moment, logical_date=moment, run_conf=conf)
    finally:
        done.set()
        reviewer.join()
    sys.stdout.flush()
    with create_session() as session:
        instances = dag_run.get_task_instances(session=session)
        tasks = {ti.task_id if ti.map_index < 0 else f"{ti.task_id}[{ti.map_index}]": ti for ti in instances}
        return DagRunOutcome(
            state=str(dag_run.state.value if hasattr(dag_run.state, "value") else dag_run.state),
            dag_id=dag_id,
            dag_run_id=dag_run.run_id,
            run_id=build_run_id(dag_id, dag_run.run_id, conf),
            logical_date=moment,
            states={name: ti.state for name, ti in tasks.items()},
            tries={name: ti.try_number for name, ti in tasks.items()},
            pools={name: ti.pool for name, ti in tasks.items()},
            xcoms=list(session.scalars(select(XComModel.value).where(XComModel.run_id == dag_run.run_id))),
            partition_keys=list(
                filter(None, session.scalars(select(AssetEvent.partition_key).where(AssetEvent.id > last_event)))
            ),
            log=_get_log_path().read_bytes()[start:].decode(),
            approval=approval,
        )


def execute_batch_dag(dag_id, environment, **options):
    """Like `execute_dag`, with `environment` set and no delay between the polls of a batch."""
    with patch.dict(os.environ, environment), patch("bayesmill.airflow.dags.step.BATCH_POLL_INTERVAL", timedelta(0)):
        return execute_dag(dag_id, **options)


def _answer_approvals(answer, seen, done):
    """Answers through the function behind the UI's button."""
    from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser
    from airflow.api_fastapi.core_api.datamodels.hitl import UpdateHITLDetailPayload
    from airflow.api_fastapi.core_api.routes.public.hitl import update_hitl_detail
    from airflow.models import TaskInstance
    from airflow.models.dagbag import DBDagBag
    from airflow.models.hitl import HITLDetail
    from airflow.utils.session import create_session
    from sqlalchemy import select

    while not done.wait(0.3):
        with create_session(scoped=False) as session:
            if ti := session.scalar(select(TaskInstance).where(TaskInstance.state == "awaiting_input")):
                request = session.get(HITLDetail, ti.id)
                seen.update(subject=request.subject, body=request.body)
                choice = UpdateHITLDetailPayload(chosen_options=[answer])
                user = SimpleAuthManagerUser(username="admin", role="admin")
                update_hitl_detail(ti.dag_id, ti.run_id, ti.task_id, choice, user, session, DBDagBag())
