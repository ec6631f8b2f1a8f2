"""A cluster policy that puts each task which calls a model in the pool of that model's endpoint.

Airflow fixes a pool for a whole task when the DAG is parsed. But the instances of one mapped task ask different
models, and a form can name another. The scheduler runs this as it creates or clears each instance.
"""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from airflow.policies import hookimpl
from airflow.settings import task_instance_mutation_hook as airflow_hook

if TYPE_CHECKING:
    from airflow.models import DagRun, TaskInstance
    from sqlalchemy.orm import Session

POOL_PREFIX = "bayesmill_"
SHARED_POOL = f"{POOL_PREFIX}other"
_DEFAULT_POOL = "default_pool"
_UNLIMITED_POOLS = (f"{POOL_PREFIX}baseline", f"{POOL_PREFIX}python")

# Airflow 3.4.1 skips the hook for a new run's tasks while this is set, and unsets it only for airflow_local_settings.
airflow_hook.is_noop = False  # type: ignore[attr-defined]


def get_pool_name(model_name: str) -> str:
    return POOL_PREFIX + model_name.partition("/")[0]


@hookimpl
def task_instance_mutation_hook(task_instance: TaskInstance, dag_run: DagRun | None) -> None:
    """Assign only a pool that exists, because a task in a missing pool is never scheduled."""
    if dag_run is None or not (task_instance.pool or "").startswith(POOL_PREFIX):
        return
    from airflow.models import Pool
    from sqlalchemy import select
    from sqlalchemy.orm import object_session

    if (session := object_session(dag_run)) is None:
        return
    with session.no_autoflush:
        model = _find_mapped_model(task_instance, session) or _find_form_model(dag_run.conf or {})
        existing = set(session.scalars(select(Pool.pool)))
    model_pool = get_pool_name(model) if model else task_instance.pool
    choices = [model_pool] if model_pool in _UNLIMITED_POOLS else [model_pool, SHARED_POOL]
    task_instance.pool = next((pool for pool in choices if pool in existing), _DEFAULT_POOL)


def _find_mapped_model(task_instance: TaskInstance, session: Session) -> str | None:
    from airflow.models.xcom import XComModel
    from sqlalchemy import select

    if task_instance.map_index < 0 or task_instance.task is None:
        return None
    units = session.scalar(
        select(XComModel.value).where(
            XComModel.dag_id == task_instance.dag_id,
            XComModel.run_id == task_instance.run_id,
            XComModel.task_id.in_(task_instance.task.upstream_task_ids),
            XComModel.key == "return_value",
        )
    )
    # With a custom XCom backend the database holds only an address, and the task keeps the shared pool.
    with suppress(LookupError, TypeError):
        return str(units[task_instance.map_index]["name"])
    return None


def _find_form_model(conf: dict[str, Any]) -> str | None:
    """Return the teacher that `conf` names. Invalid input must not raise in the scheduler; `plan` reports it."""
    from bayesmill.errors import Error
    from bayesmill.inputs.specs import SpecOrigin, parse_spec

    with suppress(Error, LookupError, TypeError):
        if conf.get("teacher"):
            teacher: Any = parse_spec(conf["teacher"], object, SpecOrigin())
        else:
            teacher = parse_spec(conf["study"], dict, SpecOrigin())["teacher"]
        return str(teacher if isinstance(teacher, str) else teacher["name"])
    return None
