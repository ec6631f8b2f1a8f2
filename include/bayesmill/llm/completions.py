"""Parses a chat completion or an error response, in the dialects of OpenAI-compatible servers."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import orjson

from bayesmill.llm.connection import HttpResponse
from bayesmill.llm.error_classification import ContentFilterError, classify_error, is_html_response
from bayesmill.llm.faults import Fault
from bayesmill.llm.messages import Reply, ServiceTier, ToolCall
from bayesmill.llm.reasoning_tags import split_reasoning

_FAILED_FINISH_REASONS = ("error", "abort", "insufficient_system_resource")
# Normalizes each server's `finish_reason`. A reply truncated inside its number must not be graded as complete.
_EARLY_FINISH_REASONS = {
    **dict.fromkeys(
        ("length", "model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"), "length"
    ),
    **dict.fromkeys(("content_filter", "safety", "prohibited_content", "recitation", "sensitive"), "content_filter"),
    "refusal": "refusal",
}
_SERVICE_TIERS: dict[str, ServiceTier] = {
    **dict.fromkeys(("default", "auto", "standard"), "standard"),
    "flex": "flex",
    "batch": "batch",
}
# These models return only a summary of their reasoning, which gateways send in the fields of a full trace.
_SUMMARIZING_MODEL_PATTERN = re.compile(r"claude-(?!3)|gemini|\bgpt-[5-9]|(^|/)o\d\b", re.I)
# Sent back in a tool loop, because reasoning models reject a turn that lacks their previous trace.
_ECHOED_FIELDS = ("content", "tool_calls", "reasoning_details", "reasoning_content", "reasoning")


def parse_completion(response: HttpResponse, choices: Sequence[str] | None, redact: Callable[[str], str]) -> Reply:
    body = response.body if isinstance(response.body, dict) else {}
    usage: dict[str, Any] = {}
    try:
        usage = _parse_usage(body)
        choice = (body.get("choices") or [{}])[0]
        # OpenRouter can send an error inside a 200, even beside partial content.
        error = body.get("error") or choice.get("error")
        if response.status != 200 or error:
            raise classify_error(response, error or response.body, redact)
        if is_html_response(response):
            raise Fault("The server sent HTML. Check that the address is the API's base URL, which ends in /v1.")
        if choice.get("finish_reason") in _FAILED_FINISH_REASONS:
            raise Fault("The provider failed while generating the reply.")
        return _build_reply(body, choice, choices, usage)
    except ContentFilterError as filter_error:
        # A rejected prompt reached no model, so it is not billed.
        if response.status != 200 and not any(usage.values()):
            usage = {"input_tokens": 0, "output_tokens": 0, "cost_usd": 0.0}
        return Reply(refusal=str(filter_error), finish_reason="content_filter", **usage)
    except Fault as raised_fault:
        fault = raised_fault
    except AttributeError, LookupError, TypeError, ValueError:
        fault = Fault("The server's reply is not a valid completion.", may_be_billed=True)
    fault.billed_usage = Reply(**usage) if any(usage.values()) else None
    raise fault


def _parse_usage(body: Mapping[str, Any]) -> dict[str, Any]:
    usage = body.get("usage") or {}
    input_tokens, output_tokens, total_tokens = (
        _parse_token_count(usage.get(f"{part}_tokens")) for part in ("prompt", "completion", "total")
    )
    if input_tokens is not None and output_tokens is not None and total_tokens is not None:
        # Some servers bill reasoning tokens but omit them from `completion_tokens`.
        output_tokens = max(output_tokens, total_tokens - input_tokens)
    if not (input_tokens or output_tokens):
        # Every prompt has tokens, so zeros come from a gateway that does not count them.
        input_tokens = output_tokens = None
    cost = _parse_usage_value(usage.get("cost"))
    if cost is not None and usage.get("is_byok"):
        # With the user's own provider key, OpenRouter's cost is only its fee.
        cost += _parse_usage_value((usage.get("cost_details") or {}).get("upstream_inference_cost")) or 0
    details = usage.get("completion_tokens_details") or usage
    input_details = usage.get("prompt_tokens_details") or {}
    return {
        "cached_input_tokens": _parse_token_count(
            input_details.get("cached_tokens", usage.get("prompt_cache_hit_tokens"))
        ),
        "cache_write_tokens": _parse_token_count(input_details.get("cache_write_tokens")),
        # A tier alone is no evidence of billing.
        "service_tier": None if input_tokens is None else _SERVICE_TIERS.get(str(body.get("service_tier"))),
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "reasoning_tokens": _parse_token_count(details.get("reasoning_tokens")),
        "cost_usd": cost,
    }


def _parse_usage_value(value: Any) -> float | None:
    try:
        return float(value) if 0 <= float(value) < 1e9 else None
    except TypeError, ValueError:
        return None


def _parse_token_count(value: Any) -> int | None:
    return None if (number := _parse_usage_value(value)) is None else int(number)


def _build_reply(
    body: Mapping[str, Any], choice: Mapping[str, Any], choices: Sequence[str] | None, usage: Mapping[str, Any]
) -> Reply:
    finish_reason = _extract_text(choice.get("finish_reason"))
    # Gemini appends a detail after a colon, and omits `message` when it generated nothing.
    early_finish_reason = _EARLY_FINISH_REASONS.get((finish_reason or "").partition(":")[0].lower())
    message = (choice.get("message") or {}) if early_finish_reason else choice["message"]
    text = _extract_text(message.get("content"))
    inline_reasoning, answer = split_reasoning(text)
    text = text and (answer or None)
    details = message.get("reasoning_details") or ()
    trace, summary = ("\n".join(filter(None, (part.get(field) for part in details))) for field in ("text", "summary"))
    reasoning = _extract_text(message.get("reasoning") or message.get("reasoning_content")) or trace or summary
    is_summarized = reasoning and _SUMMARIZING_MODEL_PATTERN.search(str(body.get("model")))
    if inline_reasoning not in reasoning:
        reasoning = f"{reasoning}\n\n{inline_reasoning}".lstrip()
    tool_calls = [_normalize_tool_call(call, index) for index, call in enumerate(message.get("tool_calls") or ())]
    refusal = _extract_text(message.get("refusal"))
    is_refused = refusal or early_finish_reason in ("content_filter", "refusal")
    if not (text or tool_calls or refusal or finish_reason):
        raise Fault("The server sent an empty reply with no finish reason.")
    echoed = {field: message[field] for field in _ECHOED_FIELDS if message.get(field)}
    return Reply(
        text=text,
        reasoning=reasoning or None,
        reasoning_is_summary=bool((summary and not trace) or is_summarized),
        refusal=refusal or None,
        finish_reason=early_finish_reason or finish_reason,
        tool_calls=tuple(
            ToolCall(call["id"], call["function"]["name"], call["function"]["arguments"]) for call in tool_calls
        ),
        message={"role": "assistant", "content": ""}
        | (echoed | {"tool_calls": tool_calls} if tool_calls else {"content": text or ""}),
        probabilities=_compute_choice_probabilities(choice, choices) if choices and not is_refused else None,
        served_by=_extract_text(body.get("provider") or body.get("model")),
        **usage,
    )


def _extract_text(content: Any) -> str | None:
    if isinstance(content, list):
        return "".join(map(_extract_part_text, content))
    return None if content is None else str(content)


def _extract_part_text(part: Mapping[str, Any]) -> str:
    """Mistral sends the reasoning as a part of the content."""
    if part.get("type") == "thinking":
        return f"<think>{_extract_text(part.get('thinking')) or ''}</think>"
    return (part.get("text") or "") if part.get("type", "text") == "text" else ""


def _normalize_tool_call(call: Mapping[str, Any], index: int) -> dict[str, Any]:
    function = call.get("function") or {}
    arguments = function.get("arguments")
    if not isinstance(arguments, str):
        arguments = orjson.dumps(arguments or {}).decode()
    function = {"name": str(function.get("name") or ""), "arguments": arguments}
    return {**call, "id": str(call.get("id") or f"call_{index}"), "type": "function", "function": function}


def _compute_choice_probabilities(choice: Mapping[str, Any], choices: Sequence[str]) -> tuple[float, ...]:
    """Sum, for each choice, the probabilities of the first tokens that equal it or are a prefix of it alone."""
    tokens = (choice.get("logprobs") or {}).get("content")
    if not tokens or not tokens[0].get("top_logprobs"):
        message = "The endpoint returns no token probabilities for this model. Elicit verbalised ones instead."
        raise Fault(message, "fatal", may_be_billed=True)
    labels = [text.strip().casefold() for text in choices]
    probabilities = [0.0] * len(labels)
    for candidate in tokens[0]["top_logprobs"]:
        token = candidate["token"].strip().casefold()
        matches = [index for index, text in enumerate(labels) if text == token]
        matches = matches or [index for index, text in enumerate(labels) if token and text.startswith(token)]
        if len(matches) == 1 and candidate["logprob"] is not None:
            probabilities[matches[0]] += math.exp(min(0, candidate["logprob"]))
    return tuple(probabilities)
