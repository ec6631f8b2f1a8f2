"""Freezes a suite into a run, after every validation that needs no model call."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path, PurePosixPath
from typing import Any

from bayesmill.errors import InputError
from bayesmill.evaluation.adaptive.spec import ADAPTIVE_RUN_KIND
from bayesmill.evaluation.cases import count_queries, get_network_input_name, read_entry_files, validate_entries
from bayesmill.evaluation.prompts import read_built_in_templates
from bayesmill.evaluation.questions import (
    INSTRUCTIONS_INPUT,
    JUDGE_INPUT,
    compile_prompts,
    get_prompt_input_name,
    get_task_input_name,
)
from bayesmill.evaluation.results import get_model_settings
from bayesmill.evaluation.suite import Suite
from bayesmill.evaluation.tasks.base import load_task
from bayesmill.inputs.specs import MAX_SPEC_BYTES, SpecOrigin, read_spec, validate_spec
from bayesmill.llm.spec import require_budget
from bayesmill.network.formats import MAX_FILE_BYTES
from bayesmill.sandbox.runner import Sandbox
from bayesmill.steps.evaluation.reuse import ReusedRun, SuiteWorkload
from bayesmill.steps.evaluation.workspace import NETWORKS_KEY, EvaluationWorkspace
from bayesmill.steps.runs.model_calls import build_call_settings, check_models
from bayesmill.steps.runs.run import Run, find_run, open_run, start_run
from bayesmill.steps.runs.token_caps import find_raised_caps
from bayesmill.store.base import Store
from bayesmill.store.open import read_address

SuiteSource = Suite | Mapping[str, Any] | str | Path
RUN_KIND = "evaluate"
#: Suite keys that affect neither the questions nor the grades.
_NON_IDENTITY_KEYS = ("budget", "schedule", "description", "accept_drift")
#: Suite keys that a regrade may change, because the stored replies do not depend on them.
_GRADING_KEYS = ("name", "tolerance", "judge", "sandbox")
#: Suite keys that determine the questions, which a run that reuses another must keep.
_QUESTION_KEYS = ("networks", "seed", "fresh")


def load_suite(source: SuiteSource) -> Suite:
    if isinstance(source, Suite):
        return source
    if isinstance(source, Mapping):
        return validate_spec(source, Suite, SpecOrigin("the suite"))
    return read_spec(source, Suite)


def plan_run(
    store: Store, suite: Suite, run_id: str | None = None, *, regrade: str | None = None, reuse: str | None = None
) -> Run:
    """Validate and freeze `suite`. `regrade` and `reuse` are IDs of earlier runs, as in `evaluate`."""
    with open_planned_run(store, suite, run_id, regrade, reuse) as (run, _):
        return run


@contextmanager
def open_planned_run(
    store: Store, suite: Suite, run_id: str | None, regrade: str | None, reuse: str | None = None
) -> Iterator[tuple[Run, Sandbox | None]]:
    """Yield the frozen run and its running sandbox, which has passed its self-test."""
    reject_adaptive_sources(suite, regrade, reuse)
    inputs = read_inputs(suite)
    compile_prompts(suite, inputs.__getitem__)
    if regrade:
        _validate_regrade(open_run(store, regrade), suite, inputs)
    reuse = resolve_reused_run_id(store, run_id, reuse)
    if regrade and reuse:
        raise InputError(f"Both regrade ({regrade}) and reuse ({reuse}) are set. Set only one.")
    called_models = checked_models = [*([] if regrade else suite.models), *filter(None, [suite.judge])]
    language_model_count = sum(not model.is_baseline for model in suite.models)
    result_count = language_model_count * count_queries(suite, inputs) * suite.questions_per_query
    call_count = result_count * ((not regrade) + bool(suite.judge))
    # A finished run calls no model and runs no script, so it needs neither API keys nor a sandbox.
    resumed = find_run(store, run_id)
    is_finished = resumed and resumed.finished and not find_raised_caps(resumed.identity, _build_identity(suite))
    if reuse and not is_finished:
        workload = measure_reuse_workload(store, reuse, suite, inputs)
        call_count = workload.question_counts.total() + workload.label_count * bool(suite.judge)
        asked_titles = {title for title, _ in workload.question_counts}
        # A model whose replies are all reused needs no API key.
        checked_models = [model for model in called_models if model.title in asked_titles or model is suite.judge]
        require_budget(called_models, suite.budget)
    if not is_finished:
        check_models(checked_models, suite.budget, can_wait_for_batches=True)
    settings = build_call_settings(called_models, suite.budget, call_count)
    with nullcontext() if is_finished else open_sandbox(suite) as sandbox:
        kind = ADAPTIVE_RUN_KIND if suite.adaptive else RUN_KIND
        yield freeze_run(store, kind, suite, inputs, run_id, settings, regrade, reuse), sandbox


def reject_adaptive_sources(suite: Suite, regrade: str | None, reuse: str | None) -> None:
    if suite.adaptive and (regrade or reuse):
        raise InputError(
            f"{'regrade' if regrade else 'reuse'} ({regrade or reuse}) does not apply to the suite {suite.name}, which "
            "has `adaptive`: each model's questions depend on its own grades. Start a new run with the models to add."
        )


def resolve_reused_run_id(store: Store, run_id: str | None, reuse: str | None) -> str | None:
    """Return `reuse`, or else the run that the resumed run `run_id` reuses."""
    if reuse and reuse == run_id:
        raise InputError(f"The run {run_id} cannot reuse itself. Omit the run ID to start a new run.")
    return reuse or (resumed.spec.get("reuse_of") if (resumed := find_run(store, run_id)) else None)


def measure_reuse_workload(store: Store, reuse: str, suite: Suite, inputs: Mapping[str, bytes]) -> SuiteWorkload:
    """Check that `suite` can reuse the run `reuse`, and count the calls that it needs beyond that run."""
    reused_run = open_run(store, reuse)
    _validate_reuse(reused_run, suite, inputs)
    template_names = [get_task_input_name(task_name, JUDGE_INPUT) for task_name in suite.task_names]
    earlier_judge = EvaluationWorkspace(reused_run).suite.judge
    has_same_judge = (
        suite.judge is not None
        and earlier_judge is not None
        and get_model_settings(earlier_judge) == get_model_settings(suite.judge)
        and all(reused_run.read_input(name) == inputs[name] for name in template_names)
    )
    return ReusedRun(reused_run, suite).measure_workload(compile_prompts(suite, inputs.__getitem__), has_same_judge)


def open_sandbox(suite: Suite) -> AbstractContextManager[Sandbox | None]:
    return Sandbox(suite.sandbox) if suite.runs_code else nullcontext()


def read_inputs(suite: Suite) -> dict[str, bytes]:
    """Read every file that the run depends on. Built-in templates are included, so an upgrade cannot change a run."""
    validate_entries(suite)
    inputs = {}
    for task_name in suite.task_names:
        templates = {"judge": read_built_in_templates()["judge"], **load_task(task_name).templates}
        inputs[get_task_input_name(task_name, INSTRUCTIONS_INPUT)] = templates["instructions"].encode()
        if suite.judge:
            inputs[get_task_input_name(task_name, JUDGE_INPUT)] = templates["judge"].encode()
        for prompt in suite.prompts:
            source = read_address(prompt.file, MAX_SPEC_BYTES) if prompt.file else templates[prompt.name].encode()
            inputs[get_prompt_input_name(task_name, prompt.name)] = source
    inputs |= read_entry_files(suite, lambda address: read_address(address, MAX_FILE_BYTES))
    if message := suite.describe_size_error(count_queries(suite, inputs)):
        raise InputError(message)
    return inputs


def freeze_run(
    store: Store,
    kind: str,
    suite: Suite,
    inputs: Mapping[str, bytes],
    run_id: str | None,
    settings: Mapping[str, Any],
    regrade: str | None = None,
    reuse: str | None = None,
) -> Run:
    source_fields = {key: value for key, value in (("regrade_of", regrade), ("reuse_of", reuse)) if value}
    spec, identity = _dump_portable_spec(suite) | source_fields, _build_identity(suite) | source_fields
    return start_run(store, kind, suite.name, spec, identity=identity, settings=settings, inputs=inputs, run_id=run_id)


def _dump_portable_spec(suite: Suite) -> dict[str, Any]:
    """Dump `suite` with each file path reduced to its base name."""
    spec = suite.model_dump(mode="json", exclude_none=True)
    for part in (*spec["networks"], *spec["prompts"]):
        for key in part.keys() & {"file", "questions"}:
            part[key] = PurePosixPath(part[key]).name
    return spec


def _build_identity(suite: Suite) -> dict[str, Any]:
    identity = {key: value for key, value in _dump_portable_spec(suite).items() if key not in _NON_IDENTITY_KEYS}
    models = [model.get_identity() for model in suite.models]
    return identity | {"models": models, "judge": suite.judge and suite.judge.get_identity()}


def _list_network_input_names(suite: Suite) -> list[str]:
    files = [entry.input_file for entry in suite.networks]
    return [get_network_input_name(index, file) for index, file in enumerate(files) if file]


def _validate_reuse(reused_run: Run, suite: Suite, inputs: Mapping[str, bytes]) -> None:
    run_id = reused_run.run_id
    if reused_run.kind != RUN_KIND:
        raise InputError(f"reuse takes a run of kind {RUN_KIND!r}, but {run_id} is of kind {reused_run.kind!r}.")
    if reused_run.status == "unpublished":
        raise InputError(f"The run {run_id} is not published. Resume it with its original suite, then reuse it.")
    workspace = EvaluationWorkspace(reused_run)
    if not workspace.source_run.has_file(NETWORKS_KEY):
        raise InputError(f"The work files of the run {run_id} were deleted, so it cannot be reused.")
    identity, stored_identity = _build_identity(suite), _build_identity(workspace.suite)
    changed = [key for key in _QUESTION_KEYS if stored_identity[key] != identity[key]]
    names = _list_network_input_names(suite)
    if changed := changed or [name for name in names if reused_run.read_input(name) != inputs[name]]:
        raise InputError(
            f"The run {run_id} has different questions from this suite (changed: {', '.join(changed)}). "
            f"To reuse it, keep its values of these keys: {', '.join(_QUESTION_KEYS)}."
        )
    if suite.runs_code and workspace.suite.runs_code and suite.sandbox != workspace.suite.sandbox:
        raise InputError(
            f"The run {run_id} ran its scripts under different `sandbox` limits. Restore them, or regrade that run "
            "with the new limits and reuse the regrade."
        )


def _validate_regrade(regraded_run: Run, suite: Suite, inputs: Mapping[str, bytes]) -> None:
    if regraded_run.kind == ADAPTIVE_RUN_KIND:
        raise InputError(f"{regraded_run.run_id} is adaptive: its grades chose its questions, so it has no regrade.")
    if regraded_run.kind != RUN_KIND or regraded_run.status == "unpublished":
        raise InputError(f"{regraded_run.run_id} is not a published evaluation, so it cannot be graded again.")
    identity, stored_identity = _build_identity(suite), regraded_run.identity
    changed = [key for key in identity if key not in _GRADING_KEYS and stored_identity.get(key) != identity[key]]
    # Built-in templates may differ after an upgrade. They are not compared, because a regrade sends no prompt.
    names = [get_prompt_input_name(suite.task_names[0], prompt.name) for prompt in suite.prompts if prompt.file]
    names += _list_network_input_names(suite)
    if changed := changed or [name for name in names if regraded_run.read_input(name) != inputs[name]]:
        raise InputError(
            f"The run {regraded_run.run_id} has different questions from this suite (changed: {', '.join(changed)}). "
            f"To grade its replies again, change only these keys: {', '.join(_GRADING_KEYS)}."
        )
