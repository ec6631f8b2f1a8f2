"""Anthropic's Messages API."""

from contextlib import suppress
from typing import Any

import orjson

from bayesmill.llm.connection import parse_body
from bayesmill.llm.messages import Request
from bayesmill.llm.protocols.base import Body, build_tool_call, build_usage, drop_unset
from bayesmill.llm.protocols.content_blocks import (
    ContentBlockProtocol,
    get_parameters,
    restrict_schema,
    translate_stop_reason,
)
from bayesmill.llm.protocols.responses import CHAT_ONLY_FIELDS

_DELTA_FIELDS = ("text", "thinking", "signature", "partial_json")


class MessagesProtocol(ContentBlockProtocol):
    name = path = "messages"

    def check_settings(self) -> None:
        advice = f" {self._describe_chat_override()}"
        if self._model.service_tier == "flex":
            self._refuse_setting("service_tier 'flex'", "Anthropic has no such tier. Use batch or standard.")
        self._refuse_extra_fields(
            {*CHAT_ONLY_FIELDS, "top_logprobs"}, f"the Messages API has no such field. Remove it.{advice}"
        )
        if (temperature := self._model.temperature or 0) > 1:
            self._refuse_setting(f"temperature {temperature:g}", f"Claude takes 0 to 1.{advice}")
        self._check_claude_settings(advice)

    def _build_body(self, request: Request, max_tokens: int) -> Body:
        tools = [
            drop_unset({name: tool["function"].get(name) for name in ("name", "description")})
            | {"input_schema": get_parameters(tool)}
            for tool in request.tools or ()
        ]
        body = {"model": self._model.model, "max_tokens": max_tokens, **self._translate_messages(request)}
        body |= drop_unset({"temperature": self._model.temperature, "tools": tools}) | self._build_claude_thinking()
        if request.json_schema is not None:
            output_format = {"type": "json_schema", "schema": restrict_schema(request.json_schema)}
            body["output_config"] = body.get("output_config", {}) | {"format": output_format}
        return body

    def _build_text_block(self, text: str) -> Body:
        return {"type": "text", "text": text}

    def _build_tool_use_block(self, call_id: str, name: str, arguments: Any) -> Body:
        return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}

    def _build_tool_result_block(self, call_id: str, text: str) -> Body:
        return {"type": "tool_result", "tool_use_id": call_id, "content": text}

    def _translate_usage(self, body: Body) -> Body:
        usage = body["usage"]
        cached, cache_writes = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
        input_tokens = usage["input_tokens"] + (cached or 0) + (cache_writes or 0)
        reasoning_tokens = (usage.get("output_tokens_details") or {}).get("thinking_tokens")
        return {
            "usage": build_usage(input_tokens, usage["output_tokens"], cached, cache_writes, reasoning_tokens),
            "service_tier": usage.get("service_tier"),
        }

    def _translate_choice(self, body: Body) -> tuple[Body, list[Body]]:
        blocks = [block for block in body["content"] if block["type"] != "text" or block["text"].strip()]
        finish_reason = translate_stop_reason(body["stop_reason"])
        explanation = (body.get("stop_details") or {}).get("explanation")
        message = {
            "content": "".join(block["text"] for block in body["content"] if block["type"] == "text") or None,
            "refusal": explanation if finish_reason == "refusal" else None,
            "reasoning": "\n\n".join(filter(None, (block.get("thinking") for block in blocks))),
            "tool_calls": [
                build_tool_call(block["id"], block["name"], block["input"])
                for block in blocks
                if block["type"] == "tool_use"
            ],
        }
        return {"message": message, "finish_reason": finish_reason}, blocks


def merge_events(stream: str) -> Body | None:
    """Return the message or the error in a stream of server-sent events, or None if it is incomplete or malformed."""
    message: Body = {}
    deltas: dict[tuple[int, str], list[str]] = {}
    with suppress(AttributeError, LookupError, TypeError):
        for line in stream.split("\n"):
            if not line.startswith("data:"):
                continue
            event = parse_body(line.removeprefix("data:").encode())
            match event["type"]:
                case "message_start":
                    message = event["message"]
                case "content_block_start":
                    message["content"].append(event["content_block"])
                case "content_block_delta":
                    for field in event["delta"].keys() & _DELTA_FIELDS:
                        deltas.setdefault((event["index"], field), []).append(event["delta"][field])
                case "message_delta":
                    message |= event["delta"]
                    message["usage"] |= drop_unset(event["usage"])
                case "error":
                    return {"error": event["error"]}
                case "message_stop":
                    for (index, field), fragments in deltas.items():
                        _apply_delta(message["content"][index], field, "".join(fragments))
                    return message
    return None


def _apply_delta(block: Body, field: str, text: str) -> None:
    if field != "partial_json":
        block[field] = (block.get(field) or "") + text
        return
    # The arguments are empty for a tool without parameters, and incomplete in a truncated reply.
    with suppress(ValueError):
        block["input"] = orjson.loads(text)
