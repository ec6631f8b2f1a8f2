"""The fields of the trigger forms, and the conversion of their untrusted values into specs."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import Param

from bayesmill.airflow.continuations import follow_continuation, record_continuation
from bayesmill.airflow.dags.step import TaskContext
from bayesmill.airflow.run_ids import RESUME_FIELD, resolve_run_id
from bayesmill.errors import Error, InputError, format_unknown_name_message
from bayesmill.inputs.specs import BaseSpec, SpecOrigin, parse_spec, validate_spec
from bayesmill.llm.spec import Budget, ModelSpec

if TYPE_CHECKING:
    from bayesmill.steps.runs.run import Run

#: The budget that the spec's file had when the run was last planned.
_FILE_BUDGET_KEY = "airflow/file_budget.json"
MODEL_HELP = (
    "Write a name, such as openrouter/openai/gpt-5.2, or settings, such as "
    "{name: myserver/llama, max_tokens: 4000, price: {input: 0.1, output: 0.4}}."
)


def build_optional_field(kind: str, title: str, description: str, **schema: Any) -> Param:
    """Build a field that may be left empty."""
    return Param(None, type=["null", kind], title=title, description=description, **schema)


def build_number_field(kind: str, title: str, description: str, examples: list[str]) -> Param:
    """Build a numeric field that renders as a text box, so that `plan` validates the raw text.

    The number box of Airflow 3.4.1 sends 2,50 as an empty field and 50.000 as 50. With `examples` it shows plain text.
    """
    return Param(
        None, type=["null", "string", kind], title=title, description=description, examples=examples, minimum=0
    )


def build_run_id_field(title: str, description: str) -> Param:
    return build_optional_field("string", title, description, maxLength=200)


def build_budget_fields() -> dict[str, Param]:
    default_note = "Empty keeps the spec's."
    return {
        "budget_usd": build_number_field(
            "number", "Budget in dollars", f"The most that the run may spend. {default_note}", ["2.50"]
        ),
        "budget_calls": build_number_field(
            "integer", "Budget in calls", f"The most calls that it may make. {default_note}", ["1000"]
        ),
        RESUME_FIELD: build_run_id_field(
            "Run to continue",
            "The ID of a run that ran out of budget or failed. It pays only for what is missing. The budget covers "
            "the whole run, with what it has already spent.",
        ),
    }


class TriggerForm:
    def __init__(self, task: TaskContext, base_directory: Path, include_directory: Path) -> None:
        """Paths are relative to `base_directory`, and are confined to `include_directory` and the store."""
        fields = {key: _strip_whitespace(value) for key, value in dict(task.context["params"]).items()}
        declared = task.context["dag"].params
        # Airflow accepts any key through its API, and a misspelt budget must not pass unnoticed.
        for key in task.dag_run.conf or {}:
            if key not in declared:
                raise InputError(format_unknown_name_message("form field", key, declared))
        self.values = {key: value for key, value in fields.items() if value not in (None, "", [])}
        self._task, self._declared = task, declared
        self.origin = SpecOrigin(
            "The form", base_directory, allowed_roots=(str(include_directory), task.store.location)
        )

    def parse_field(self, key: str, model: Any, text: str | None = None) -> Any:
        """Parse the YAML of the field `key`, or `text` if given, as `model`."""
        field = self._declared.get_param(key)
        origin = replace(self.origin, label=f"The field {field.schema['title']!r}")
        try:
            return parse_spec(self.values[key] if text is None else text, model, origin)
        except InputError as error:
            raise InputError(f"{error}\nThe form says: {field.description}") from None

    def parse_model(self, key: str, text: str, spec_models: Iterable[ModelSpec]) -> ModelSpec:
        """Return the entry of `spec_models` whose title is `text`, or else parse `text` as a model."""
        return next((model for model in spec_models if model.title == text), None) or self.parse_field(
            key, ModelSpec, text
        )

    def get_run_id(self, key: str) -> str | None:
        run_id = resolve_run_id(self._task.dag_run.dag_id, self.values.get(key))
        return run_id and follow_continuation(self._task.store, run_id)

    def merge_budget(self, default_budget: Any) -> Budget | None:
        caps = {cap: self.values[f"budget_{cap}"] for cap in Budget.model_fields if f"budget_{cap}" in self.values}
        for cap, value in caps.items():
            title = self._declared.get_param(f"budget_{cap}").schema["title"]
            validate_spec({cap: value}, Budget, SpecOrigin(f"The field {title!r}"))
        merged = {**dict(default_budget or {}), **caps}
        return validate_spec(merged, Budget, SpecOrigin("The form's budget")) if merged else None

    def override_spec[S: BaseSpec](self, spec: S, **changes: Any) -> S:
        """Return `spec` with the form's budget and `changes` applied, validated again."""
        fields = {field.alias or name: getattr(spec, name) for name, field in type(spec).model_fields.items()}
        fields |= {"budget": self.merge_budget(fields["budget"]), **changes}
        return validate_spec(fields, type(spec), self.origin)

    def start_run(
        self,
        plan: Callable[[], Run],
        spec_fields: Iterable[str],
        read_file_budget: Callable[[], Budget | None] = lambda: None,
    ) -> str:
        """Plan or resume the run. A resume calls `plan` only if one of `spec_fields` is filled in.

        Otherwise each cap comes from the form, or from the spec's file if it has changed there, or from the run.
        """
        is_resume, dag_run = RESUME_FIELD in self.values, self._task.dag_run
        file_caps: dict[str, Any] = {}
        # A file that has become invalid must not block a run that is frozen.
        with suppress(Error):
            file_caps = {cap: value for cap, value in dict(read_file_budget() or {}).items() if value is not None}
        if is_resume:
            run = self._task.run
            record_continuation(run.store, dag_run.dag_id, dag_run.run_id, run.run_id)
        if not is_resume or self.values.keys() & set(spec_fields):
            run = plan()
        else:
            run_caps = run.settings.get("budget") or {}
            old_caps = run.read_json(_FILE_BUDGET_KEY) if run.has_file(_FILE_BUDGET_KEY) else run_caps
            changed_caps = {cap: value for cap, value in file_caps.items() if value != old_caps.get(cap)}
            if budget := self.merge_budget(run_caps | changed_caps):
                run.update_settings(budget=budget.model_dump())
        if file_caps:
            run.write_json(_FILE_BUDGET_KEY, file_caps)
        return run.run_id


def _strip_whitespace(value: Any) -> Any:
    """Strip whitespace and empty list items. Multi-line text keeps its indentation, which is significant in YAML."""
    if isinstance(value, list):
        return [line for item in value if (line := str(item).strip())]
    return value.strip() if isinstance(value, str) and "\n" not in value.strip() else value
