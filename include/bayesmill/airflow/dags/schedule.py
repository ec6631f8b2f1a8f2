"""A suite's schedule, as a DAG of its own.

Airflow's trigger form unpauses the DAG that it runs, and a DAG that gains a schedule stays unpaused. With the schedule
in a separate DAG that starts paused and has no form, neither can switch on paid runs.
"""

from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, Context, CronTriggerTimetable
from airflow.sdk.exceptions import AirflowSkipException
from croniter import croniter

from bayesmill.airflow.dags.step import create_dag
from bayesmill.errors import Error
from bayesmill.inputs.specs import read_spec

#: Airflow starts the latest missed run when a DAG is unpaused or the scheduler restarts. Past this, it is skipped.
MAX_START_DELAY = timedelta(minutes=5)
_DOCS = """### Schedule of {dag_id}

Unpause this DAG to run `{dag_id}` on its suite's `schedule`, and pause it to stop. Each run spends up to the
suite's budget. Missed runs are not made up. To run the suite once, trigger `{dag_id}`.
"""


def read_schedule(path: Path) -> str | None:
    """The suite's cron expression. The other keys are not validated, so that a broken suite fails on each run."""
    with suppress(Error, ValueError):
        schedule = str(read_spec(path, dict).get("schedule"))
        # Also rejects a date that never occurs, which would stop the whole DAG file.
        croniter(schedule).get_next()
        return schedule
    return None


def build_schedule_dag(dag_id: str, evaluation_dag_id: str, schedule: str) -> DAG:
    with create_dag(
        dag_id,
        tags=["schedule"],
        description=f"Runs {evaluation_dag_id} on its suite's schedule, while unpaused.",
        doc_md=_DOCS.format(dag_id=evaluation_dag_id),
        schedule=CronTriggerTimetable(schedule, timezone="UTC"),
        is_paused_upon_creation=True,
        # A manual run would unpause it. A backfill would pay for past dates, and could only ask today's models.
        allowed_run_types=["scheduled"],
    ) as dag:
        ScheduledTrigger(
            task_id="trigger_evaluation",
            doc_md="Starts the evaluation, unless this run is late or the evaluation's DAG is paused.",
            trigger_dag_id=evaluation_dag_id,
            skip_when_already_exists=True,
            # The evaluation rejects keys of `conf` that its form does not have.
            openlineage_inject_parent_info=False,
        )
    return dag


class ScheduledTrigger(TriggerDagRunOperator):
    template_fields = ()

    def execute(self, context: Context) -> None:
        dag_run: Any = context["dag_run"]
        if is_missed(dag_run):
            raise AirflowSkipException(
                f"This run was due at {dag_run.run_after:%Y-%m-%d %H:%M} UTC, while the DAG was paused or Airflow was "
                "down. Missed runs are not made up. To run it anyway, clear the DAG run."
            )
        # Runs would queue up, and all be paid for once that DAG is unpaused.
        if context["ti"].get_dag(self.trigger_dag_id).is_paused:
            raise AirflowSkipException(f"{self.trigger_dag_id} is paused. Unpause it for its schedule to apply.")
        # The ID derives from the due time, so a retry cannot start a second evaluation.
        self.trigger_run_id = f"schedule__{dag_run.run_after.isoformat()}"
        super().execute(context)


def is_missed(dag_run: Any) -> bool:
    is_first_scheduled_attempt = dag_run.run_type == "scheduled" and not dag_run.clear_number
    return is_first_scheduled_attempt and dag_run.start_date - dag_run.run_after > MAX_START_DELAY
