"""One DAG for each study, and one for a pasted study."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import DAG, Asset, Context, PartitionedAtRuntime, chain

from bayesmill.airflow.dags.approval import CostApproval
from bayesmill.airflow.dags.forms import (
    MODEL_HELP,
    TriggerForm,
    build_budget_fields,
    build_optional_field,
    build_run_id_field,
)
from bayesmill.airflow.dags.spec_files import build_dag_texts, iterate_spec_files
from bayesmill.airflow.dags.step import (
    MODEL_TASK_TIMEOUT,
    Step,
    TaskContext,
    create_dag,
    create_step,
    log,
    write_run_report,
)
from bayesmill.airflow.pools import SHARED_POOL, get_pool_name
from bayesmill.airflow.run_ids import BACKTEST_SUFFIX, PASTED_STUDY_DAG
from bayesmill.distillation.study import Study
from bayesmill.errors import Error, InputError, TooLarge
from bayesmill.inputs.specs import MAX_SPEC_BYTES, read_spec

if TYPE_CHECKING:
    from bayesmill.steps.runs.run import Run

#: Partitioned by run ID, so that networks published at the same moment each get their own simulation.
PUBLISHED_NETWORK = Asset("bayesmill_network")
_STUDY_FIELDS = ("study", "teacher", "reuse", "refit")
_ASSET_EVENT_MARKER = "airflow/announced"


def study_dags(spec_directory: Path, docs: str) -> list[DAG]:
    return [_build_study_dag(dag_id, path, docs) for dag_id, path in iterate_spec_files("distill", spec_directory)]


def pasted_study_dag(spec_directory: Path, docs: str) -> DAG:
    study = build_optional_field(
        "string",
        "Study",
        "The study's YAML. Paths start at include/studies, and may lead only into include/ or the store.",
        format="multiline",
        maxLength=MAX_SPEC_BYTES,
    )
    dag_texts = build_dag_texts("Distills a pasted study into a network.", docs, "distill", None)
    with _create_distillation_dag(PASTED_STUDY_DAG, dag_texts, {"study": study}) as dag:
        _chain_tasks(create_step("plan", plan_pasted_study, unit=spec_directory), None)
    return dag


def _build_study_dag(dag_id: str, path: Path, docs: str) -> DAG:
    study, spec_error = None, None
    try:
        study = read_spec(path, Study)
    except Error as error:
        spec_error = error
    dag_texts = build_dag_texts(f"Distills the study {path.name} into a network.", docs, "distill", spec_error)
    with _create_distillation_dag(dag_id, dag_texts, {}) as dag:
        _chain_tasks(create_step("plan", plan_study_file, unit=path), study)
    return dag


def _create_distillation_dag(dag_id: str, dag_texts: dict[str, Any], fields: dict[str, Any]) -> DAG:
    teacher = build_optional_field("string", "Teacher", f"In place of the study's. {MODEL_HELP}", maxLength=4000)
    params = {
        **fields,
        "teacher": teacher,
        **build_budget_fields(),
        "reuse": build_run_id_field(
            "Run to reuse",
            "Pays only for questions that differ from that run's. Empty takes this study's last run, and none asks "
            "everything again.",
        ),
        "refit": build_run_id_field("Run to refit", "The same, but stops if the study would need any call."),
    }
    return create_dag(
        dag_id, **dag_texts, schedule=PartitionedAtRuntime(), is_paused_upon_creation=False, params=params
    )


def _chain_tasks(plan_task: Step, study: Study | None) -> None:
    """If `study` is None, one task trains all the nodes."""
    call_options = {
        "pool": get_pool_name(study.teacher.name) if study else SHARED_POOL,
        "execution_timeout": MODEL_TASK_TIMEOUT,
    }
    training_tasks = [] if study else [create_step("elicit_and_fit", elicit_and_fit, **call_options)]
    for suffix, name in _build_task_suffixes(study).items() if study else ():
        training_tasks.append(create_step(f"elicit_{suffix}", elicit_question, unit=name, **call_options))
        training_tasks.append(create_step(f"fit_{suffix}", fit_question, unit=name))
    chain(
        plan_task,
        CostApproval(task_id="approve_cost", doc_md=CostApproval.__doc__),
        *training_tasks,
        create_step("fidelity", score_fidelity, **call_options),
        create_step("publish", publish_network, outlets=[PUBLISHED_NETWORK], on_success_callback=_record_asset_event),
        create_step("report", write_run_report),
        *([] if study and not study.respondents else [create_step("backtest", backtest_respondents)]),
    )


def _build_task_suffixes(study: Study) -> dict[str, str]:
    """Map a suffix that is valid in a task ID to each question name."""
    suffixes: dict[str, str] = {}
    for number, question in enumerate(study.questions, 1):
        suffix = re.sub(r"\W+", "_", question.name).strip("_")[:60]
        suffixes[suffix if suffix and suffix not in suffixes else f"{suffix}-{number}"] = question.name
    return suffixes


def plan_study_file(task: TaskContext, path: Path) -> str:
    """Checks the study and the form, and freezes the run."""
    form = TriggerForm(task, path.parent, path.parents[1])
    return form.start_run(
        lambda: _plan_study(task, form, read_spec(path, Study)), _STUDY_FIELDS, lambda: read_spec(path, Study).budget
    )


def plan_pasted_study(task: TaskContext, spec_directory: Path) -> str:
    """Checks the pasted study and the form, and freezes the run."""
    form = TriggerForm(task, spec_directory, spec_directory.parent)

    def plan_from_form() -> Run:
        if "study" not in form.values:
            raise InputError("The field 'Study' is empty. Paste a study's YAML into it; include/studies has examples.")
        return _plan_study(task, form, form.parse_field("study", Study))

    return form.start_run(plan_from_form, _STUDY_FIELDS)


def _plan_study(task: TaskContext, form: TriggerForm, study: Study) -> Run:
    from bayesmill.steps.distillation import pipeline

    teacher_field = form.values.get("teacher")
    teacher = form.parse_model("teacher", teacher_field, [study.teacher]) if teacher_field else study.teacher
    refit = form.get_run_id("refit")
    study = pipeline.read_study(form.override_spec(study, teacher=teacher), form.get_run_id("reuse"), refit)
    return pipeline.plan_distillation(task.store, study, task.run_id, refit=refit is not None)


def elicit_question(task: TaskContext, question: str) -> None:
    """Samples profiles from the nodes fitted so far, and asks the teacher this question about each."""
    from bayesmill.steps.distillation import pipeline

    run = task.run
    if _has_matching_tasks(task, run):
        pipeline.run_elicit_step(run, question)


def fit_question(task: TaskContext, question: str) -> None:
    """Fits this question's node to the teacher's answers."""
    from bayesmill.steps.distillation import pipeline

    run = task.run
    if _has_matching_tasks(task, run):
        pipeline.run_fit_step(run, question)


def elicit_and_fit(task: TaskContext) -> None:
    """Elicits and fits each node in order. A retry starts at the first node that is not done."""
    from bayesmill.steps.distillation import pipeline

    pipeline.run_training_step(task.run)


def score_fidelity(task: TaskContext) -> None:
    """Scores the network against held-out replies of the teacher."""
    from bayesmill.steps.distillation import pipeline

    run = task.run
    if not _has_matching_tasks(task, run):
        pipeline.run_training_step(run)
    pipeline.run_fidelity_step(run)


def _has_matching_tasks(task: TaskContext, run: Run) -> bool:
    """Whether the DAG's tasks match the run's frozen questions. If not, the `fidelity` task trains the rest."""
    steps = task.context["dag"].tasks
    questions = [step.unit for step in steps if isinstance(step, Step) and step.python_callable is elicit_question]
    return questions == [question.name for question in Study.model_validate(run.spec["study"]).questions]


def publish_network(task: TaskContext) -> str:
    """Writes the network and the tables, which starts the `simulate` DAG."""
    from bayesmill.steps.distillation import pipeline

    run = task.run
    address = pipeline.run_publish_step(run)
    if not run.has_file(_ASSET_EVENT_MARKER):
        task.context["outlet_events"][PUBLISHED_NETWORK].add_partitions(run.run_id)
    return address


def backtest_respondents(task: TaskContext) -> str | None:
    """Cross-validates the network on the study's respondents, if it has any, and publishes that as its own run."""
    from bayesmill.steps.distillation.respondents import backtest_frozen_respondents

    run = task.run
    try:
        backtest = backtest_frozen_respondents(run, run.run_id + BACKTEST_SUFFIX)
    except (InputError, TooLarge) as error:
        # A survey that can be fitted may still be too small or too wide to score, which does not affect the network.
        log.warning("The respondents allow no backtest: %s", error)
        return None
    return backtest.run_id if backtest else None


def _record_asset_event(context: Context) -> None:
    """Record that Airflow accepted the asset event, so that a retry emits it and a cleared task does not."""
    TaskContext(context).run.write_file(_ASSET_EVENT_MARKER, b"")
