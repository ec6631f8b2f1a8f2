"""Converts an attempt to a row of `results` and a row of `transcripts`."""

from typing import Any

import orjson

from bayesmill.evaluation.extraction.scripts import detect_library, find_former_names
from bayesmill.evaluation.grading import grade_attempt
from bayesmill.evaluation.judge import get_trace_visibility
from bayesmill.evaluation.modes import Attempt
from bayesmill.evaluation.network_specs import DEFAULT_TASK
from bayesmill.evaluation.questions import EvaluationItem
from bayesmill.evaluation.suite import Suite
from bayesmill.evaluation.token_reference import compute_token_columns
from bayesmill.llm.spec import ModelSpec
from bayesmill.seeding import hash_value

_NETWORK_COLUMNS = ("network_id", "cluster", "core", "nodes", "treewidth")
_QUERY_COLUMNS = ("kind", "truth", "truth_text", "induced_width", "multiplications")
_ATTEMPT_COLUMNS = ("input_tokens", "output_tokens", "reasoning_tokens", "cost_usd", "latency_s", "turns", "served_by")


def get_model_settings(model: ModelSpec) -> dict[str, Any]:
    """Return the fields that can change a reply. Unlike the model's identity, they omit its `label`."""
    return {key: value for key, value in model.get_identity().items() if key != "label"}


class ResultRowBuilder:
    """Builds the rows of `results` for one model."""

    def __init__(self, suite: Suite, model: ModelSpec) -> None:
        self._tolerance, self._is_baseline = suite.error_bounds, model.is_baseline
        settings = get_model_settings(model)
        tolerance = suite.model_dump(include={"tolerance"}, exclude_none=True)["tolerance"]
        # By mode, every setting that can change a grade. Drift compares only results whose settings match.
        self._settings_hashes: dict[str, str] = {
            mode: hash_value([model.title, settings, tolerance, mode != "raw" and suite.sandbox.model_dump()])
            for mode in suite.modes
        }

    def build_result_row(self, item: EvaluationItem, attempt: Attempt) -> dict[str, Any]:
        query_row, record = item.query_row, item.network_record
        prompt_identity = [record.content_hash, query_row["question"], item.network_format, item.prompt.version]
        if item.task.name != DEFAULT_TASK:
            prompt_identity += [item.task.name, item.task.get_query_identity(item.query)]
        return {
            **item.get_key_columns(),
            **{name: record.row.get(name) for name in _NETWORK_COLUMNS},
            **{name: query_row.get(name) for name in _QUERY_COLUMNS},
            **{name: getattr(attempt, name) for name in _ATTEMPT_COLUMNS},
            **grade_attempt(item.task, attempt, item.mode, record.network, query_row, self._tolerance),
            "question_id": record.compute_question_id(query_row),
            "reused_from": attempt.reused_from,
            "names": orjson.loads(record.row.get("recipe") or "{}").get("names"),
            "replied_at": attempt.replied_at,
            "baseline": self._is_baseline,
            "prompt_version": item.prompt.version,
            "pair_key": hash_value([self._settings_hashes[item.mode], item.mode, *prompt_identity])[:20],
            "tool_calls": len(attempt.tool_calls),
            "tool_errors": sum(call["failed"] for call in attempt.tool_calls),
            "library": detect_library(attempt.scripts),
            "former_names": find_former_names(attempt.scripts),
            **compute_token_columns(item, attempt.output_tokens),
            "trace": get_trace_visibility(attempt),
        }


def build_transcript_row(item: EvaluationItem, attempt: Attempt) -> dict[str, Any]:
    return {
        **item.get_key_columns(),
        **{name: getattr(attempt, name) for name in ("prompt", "reasoning", "finish_reason", "stdout", "stderr")},
        "reply": attempt.reply or attempt.refusal,
        "code": "\n\n".join(attempt.scripts) or None,
        "tool_calls": orjson.dumps(attempt.tool_calls).decode() if attempt.tool_calls else None,
    }
