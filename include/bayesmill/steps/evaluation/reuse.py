"""Copies an earlier run's attempts into a run that asks the same questions, so that only the others are paid for."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field, replace

import orjson

from bayesmill.evaluation.modes import MISSING_STATUSES, Attempt
from bayesmill.evaluation.questions import EvaluationItem, SuitePrompts, iterate_items
from bayesmill.evaluation.results import get_model_settings
from bayesmill.evaluation.suite import Suite
from bayesmill.llm.spec import ModelSpec
from bayesmill.seeding import hash_value
from bayesmill.steps.evaluation.unfinished_attempts import iterate_with_paid_turns, write_paid_turns
from bayesmill.steps.evaluation.workspace import ATTEMPT_BATCH_SIZE, EvaluationWorkspace, WorkUnit, write_lines
from bayesmill.steps.runs.run import Run
from bayesmill.store.ledger import ReplyIndex
from bayesmill.store.tables import read_table

_COPIED_KEY = "reused.json"
#: Has a missing status, so the ask step replaces it.
_PENDING_ATTEMPT = Attempt(prompt="", status="over_budget")


@dataclass
class SuiteWorkload:
    """The questions of a suite that need a call. The keys of the counters are a model's title and a mode."""

    network_count: int = 0
    query_count: int = 0
    sample_prompt: str = ""
    question_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    character_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    #: The number of traces that a judge must label.
    label_count: int = 0
    #: The number of language-model results that are copied.
    reused_count: int = 0


class ReusedRun:
    """An earlier run, as a source of attempts for `suite`."""

    def __init__(self, run: Run, suite: Suite) -> None:
        self._workspace, self._suite = EvaluationWorkspace(run), suite
        self._source_titles = _match_models(suite.models, self._workspace.suite.models)

    def load_attempts(self, index: ReplyIndex, model: ModelSpec) -> None:
        """Add the `attempt` and the `PaidTurns` that the run has for each question of `model`, by lookup key."""
        workspace = self._workspace
        for unit in self._list_units(model):
            for item, attempt, turns in iterate_with_paid_turns(workspace, unit):
                copy = replace(attempt, reused_from=attempt.reused_from or workspace.source_run.run_id)
                fields = {"attempt": None if attempt.status in MISSING_STATUSES else copy, "turns": turns}
                if any(fields.values()):
                    key = _build_lookup_key(workspace.suite, item, attempt.prompt)
                    index.add_line(key, orjson.dumps({"reply": fields}))

    def _list_units(self, model: ModelSpec) -> list[WorkUnit]:
        title = self._source_titles.get(model.title)
        return [unit for unit in self._workspace.list_units() if unit.model.title == title]

    def measure_workload(self, prompts: SuitePrompts, has_same_judge: bool) -> SuiteWorkload:
        """Count what the suite, with its compiled `prompts`, needs beyond the run."""
        workspace, workload = self._workspace, SuiteWorkload(query_count=sum(self._workspace.shard_sizes))
        results = read_table(workspace.run.store, "results", [workspace.run.run_id], ["result_id", "label_status"])
        labelled_ids = set(results.result_id[~results.label_status.isin(MISSING_STATUSES)] if has_same_judge else ())
        result_ids = {
            model.title: {
                _build_lookup_key(workspace.suite, item, attempt.prompt): result_id
                for unit in self._list_units(model)
                for result_id, item, attempt in workspace.iterate_attempts(unit)
                if attempt.status not in MISSING_STATUSES
            }
            for model in self._suite.models
            if not model.is_baseline
        }
        network_ids = set()
        for item in iterate_items(self._suite, prompts, workspace.iterate_cases()):
            network_ids.add(item.query_row["network_id"])
            prompt = item.render_prompt()
            workload.sample_prompt = workload.sample_prompt or prompt
            key = _build_lookup_key(self._suite, item, prompt)
            character_count = len(prompt) + len(item.task.get_system_prompt(item.query) or "")
            for title, ids_by_key in result_ids.items():
                workload.label_count += ids_by_key.get(key) not in labelled_ids
                if key in ids_by_key:
                    workload.reused_count += 1
                else:
                    workload.question_counts[title, item.mode] += 1
                    workload.character_counts[title, item.mode] += character_count
        workload.network_count = len(network_ids)
        return workload


def copy_reused_attempts(workspace: EvaluationWorkspace) -> None:
    """Store the reused attempts as the run's own, with a pending attempt for each other question."""
    run = workspace.run
    if (source := workspace.open_reused_run()) is None or run.has_file(_COPIED_KEY):
        return
    reused_run, units = ReusedRun(source, workspace.suite), workspace.list_units()
    for model_index, model in enumerate(workspace.suite.models):
        with closing(ReplyIndex()) as index:
            reused_run.load_attempts(index, model)
            for unit in (unit for unit in units if unit.model_index == model_index):
                _copy_unit(workspace, unit, index)
    run.write_json(_COPIED_KEY, source.run_id)


def _copy_unit(workspace: EvaluationWorkspace, unit: WorkUnit, index: ReplyIndex) -> None:
    turns_by_index = {}
    for batch_index, items in workspace.iterate_batches(unit):
        keys = (_build_lookup_key(workspace.suite, item, item.render_prompt()) for item in items)
        entries = [index.get_reply(key) or {} for key in keys]
        if any(attempts := [entry.get("attempt") for entry in entries]):
            lines = (fields or _PENDING_ATTEMPT for fields in attempts)
            write_lines(workspace.run, unit.get_batch_key(batch_index), lines)
        for item_index, entry in enumerate(entries, batch_index * ATTEMPT_BATCH_SIZE):
            if turns := entry.get("turns"):
                turns_by_index[item_index] = turns
    if turns_by_index:
        write_paid_turns(workspace.run, unit, turns_by_index)


def _build_lookup_key(suite: Suite, item: EvaluationItem, prompt: str) -> str:
    tool_settings = [suite.tools, suite.max_turns] if item.mode == "tools" else None
    return hash_value([item.query_row["query_id"], item.mode, item.replicate, prompt, tool_settings])


def _match_models(models: list[ModelSpec], source_models: list[ModelSpec]) -> dict[str, str]:
    """Map titles one-to-one to those of `source_models` with equal settings. An equal title takes precedence."""
    unmatched = {model.title: get_model_settings(model) for model in source_models}
    titles = {model.title: model.title for model in models if unmatched.get(model.title) == get_model_settings(model)}
    for model in (model for model in models if model.title not in titles):
        for title, settings in unmatched.items():
            if settings == get_model_settings(model) and title not in titles.values():
                titles[model.title] = title
                break
    return titles
