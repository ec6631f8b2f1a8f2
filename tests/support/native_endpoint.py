"""A loopback server for Responses, Messages and Converse. It checks both directions against the makers' own types."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import pytest
from aiohttp import web
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ParamValidationError
from botocore.session import Session
from botocore.validate import validate_parameters
from pydantic import TypeAdapter

from bayesmill.llm import endpoints, retries
from benchmarks.endpoint import API_KEY, ScriptedEndpoint, build_json_response
from support.calls import ask_all, start_test_run

MODEL_NAMES = {
    "responses": "openai/gpt-5.6",
    "messages": "anthropic/claude-sonnet-5",
    "converse": "bedrock/us.anthropic.claude-sonnet-5-v1:0",
}
#: The session token is the canary.
AWS_CREDENTIALS = Credentials("test-id", "test-secret", API_KEY)
SIGNATURE = "c2lnbmF0dXJl"
_get_adapter = cache(TypeAdapter)


def validate_fields(param_type, value):
    """Pydantic ignores unknown keys and validates iterables lazily, so compare the result with the input."""
    validated = _get_adapter(param_type).validate_python(value)
    assert json.loads(json.dumps(validated, default=_expand_iterator)) == value


def _expand_iterator(value):
    assert isinstance(value, Iterator)
    return list(value)


class NativeEndpoint(ScriptedEndpoint):
    """`answer(body)` returns text, a dict with `content`, `tool_calls` and `is_truncated`, or a `web.Response`."""

    def __init__(self, protocol, answer=lambda body: "0.5", **options):
        super().__init__(answer, priced=False, **options)
        self.protocol = protocol
        self.route = "/v1/model/{model}/converse" if protocol == "converse" else f"/v1/{protocol}"
        self.errors = []

    def environment(self):
        if self.protocol == "converse":
            return {
                "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.url,
                "AWS_REGION": "eu-west-1",
                "AWS_ACCESS_KEY_ID": AWS_CREDENTIALS.access_key,
                "AWS_SECRET_ACCESS_KEY": AWS_CREDENTIALS.secret_key,
                "AWS_SESSION_TOKEN": AWS_CREDENTIALS.token,
                "AWS_EC2_METADATA_DISABLED": "true",
            }
        prefix = MODEL_NAMES[self.protocol].partition("/")[0].upper()
        return {f"{prefix}_BASE_URL": f"{self.url}/{self.protocol}", f"{prefix}_API_KEY": API_KEY}

    async def _handle_completion(self, request):
        try:
            if request.headers.get("Authorization", "").startswith("AWS4"):
                _verify_signature(request, await request.read())
            return await super()._handle_completion(request)
        except (AssertionError, ValueError, ParamValidationError) as error:
            self.errors.append(error)
            return web.Response(status=401)

    def _build_reply(self, body):
        answer = self.answer(body)
        if isinstance(answer, web.Response):
            return answer
        answer = answer if isinstance(answer, dict) else {"content": answer}
        calls = [
            (call["id"], *map(call["function"].get, ("name", "arguments"))) for call in answer.get("tool_calls", ())
        ]
        build = {"responses": _build_response, "messages": _build_message, "converse": _build_converse}[self.protocol]
        response = build(body, answer.get("content") or "", calls, answer.get("is_truncated"))
        self.served.append(body)
        return response


@contextmanager
def serve_protocol(protocol, *arguments, **options):
    with NativeEndpoint(protocol, *arguments, **options) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment().items():
            patch.setenv(name, value)
        patch.setattr(retries, "FIRST_DELAY_SECONDS", 0.002)
        yield server
    assert server.errors == []


def ask_through_connection(connection, store_location):
    """Runs in an Airflow process."""
    from bayesmill.airflow.hooks import find_connection_endpoint

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIRFLOW_CONN_BEDROCK", connection)
        patch.setattr(endpoints, "_lookups", [find_connection_endpoint])
        return ask_all(start_test_run(store_location), ["q"], name=MODEL_NAMES["converse"])[0].text


def _verify_signature(request, data):
    _, signed_names, signature = (part.partition("=")[2] for part in request.headers["Authorization"].split(", "))
    headers = {name: request.headers[name] for name in signed_names.split(";")}
    received = AWSRequest("POST", f"http://{request.host}{request.raw_path}", headers, data)
    received.context["timestamp"] = request.headers["X-Amz-Date"]
    signer = SigV4Auth(AWS_CREDENTIALS, "bedrock", "eu-west-1")
    assert signer.signature(signer.string_to_sign(received, signer.canonical_request(received)), received) == signature


def _build_response(body, text, calls, is_truncated):
    from openai.types import responses as types
    from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
    from openai.types.responses.response_input_item_param import FunctionCallOutput
    from openai.types.shared_params import Reasoning

    assert body.keys() <= ResponseCreateParamsNonStreaming.__annotations__.keys()
    item_types = {
        None: types.EasyInputMessageParam,
        "message": types.ResponseOutputMessageParam,
        "reasoning": types.ResponseReasoningItemParam,
        "function_call": types.ResponseFunctionToolCallParam,
        "function_call_output": FunctionCallOutput,
    }
    for item in body["input"]:
        validate_fields(item_types[item.get("type")], item)
    validate_fields(list[types.FunctionToolParam], body.get("tools", []))
    validate_fields(types.ResponseTextConfigParam, body.get("text", {}))
    validate_fields(Reasoning, body.get("reasoning", {}))

    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Summary"}]}
    if "reasoning.encrypted_content" in body.get("include", ()):
        reasoning["encrypted_content"] = SIGNATURE
    part = {"type": "output_text", "text": text, "annotations": []}
    if "message.output_text.logprobs" in body.get("include", ()):
        token = {"token": text, "bytes": [], "logprob": -1.0}
        part["logprobs"] = [token | {"top_logprobs": [token]}]
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
    call_items = [{"type": "function_call", "call_id": c[0], "name": c[1], "arguments": c[2]} for c in calls]
    usage = {
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
        "output_tokens": 20,
        "output_tokens_details": {"reasoning_tokens": 15},
        "total_tokens": 120,
    }
    for item_type, items in [
        (types.ResponseReasoningItem, [reasoning]),
        (types.ResponseOutputMessage, [message]),
        (types.ResponseFunctionToolCall, call_items),
        (types.ResponseUsage, [usage]),
    ]:
        _get_adapter(list[item_type]).validate_python(items)
    return build_json_response(
        {
            "object": "response",
            "model": body["model"],
            "status": "incomplete" if is_truncated else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if is_truncated else None,
            "error": None,
            "output": [reasoning, *([message] if text else []), *call_items],
            "service_tier": body.get("service_tier", "default"),
            "usage": usage,
        }
    )


def _build_message(body, text, calls, is_truncated):
    from anthropic import types
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    assert body.keys() <= MessageCreateParamsStreaming.__annotations__.keys()
    block_types = {
        "text": types.TextBlockParam,
        "thinking": types.ThinkingBlockParam,
        "tool_use": types.ToolUseBlockParam,
        "tool_result": types.ToolResultBlockParam,
    }
    _validate_roles(body)
    for block in [*body.get("system", ()), *(block for turn in body["messages"] for block in turn["content"])]:
        validate_fields(block_types[block["type"]], block)
    validate_fields(list[types.ToolParam], body.get("tools", []))
    validate_fields(types.OutputConfigParam, body.get("output_config", {}))
    validate_fields(types.ThinkingConfigParam | None, body.get("thinking"))

    thinking_deltas = [
        ("thinking", "thinking", "Sum"),
        ("thinking", "thinking", "mary"),
        ("signature",) * 2 + (SIGNATURE,),
    ]
    blocks = [({"type": "thinking", "thinking": "", "signature": ""}, thinking_deltas)]
    blocks.append(({"type": "text", "text": ""}, [("text", "text", text[:2]), ("text", "text", text[2:])]))
    for call_id, name, arguments in calls:
        deltas = [("input_json", "partial_json", fragment) for fragment in (arguments[:3], arguments[3:])]
        blocks.append(({"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas))
    usage = {"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"], "content": []}
    events = [{"type": "message_start", "message": message | {"usage": usage | {"service_tier": "standard"}}}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [
            {"type": "content_block_delta", "index": index, "delta": {"type": f"{kind}_delta", field: value}}
            for kind, field, value in deltas
        ]
        events.append({"type": "content_block_stop", "index": index})
    delta = {"stop_reason": _choose_stop_reason(calls, is_truncated)}
    events.append({"type": "message_delta", "delta": delta, "usage": {"output_tokens": 20, "input_tokens": None}})
    events.append({"type": "message_stop"})
    _get_adapter(list[types.RawMessageStreamEvent]).validate_python(events)
    return build_event_stream([events[0], {"type": "ping"}, *events[1:]])


def build_event_stream(events):
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return web.Response(text=text, content_type="text/event-stream")


@cache
def _load_converse_shape():
    return Session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape


def _build_converse(body, text, calls, is_truncated):
    validate_parameters({"modelId": "model", **body}, _load_converse_shape())
    _validate_roles(body)
    content = [
        {"reasoningContent": {"reasoningText": {"text": "Summary", "signature": SIGNATURE}}},
        {"reasoningContent": {"redactedContent": SIGNATURE}},
        {"text": text},
        *({"toolUse": {"toolUseId": call[0], "name": call[1], "input": json.loads(call[2])}} for call in calls),
    ]
    usage = {"inputTokens": 10, "cacheReadInputTokens": 60, "cacheWriteInputTokens": 30, "outputTokens": 20}
    return build_json_response(
        {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": _choose_stop_reason(calls, is_truncated),
            "usage": usage | {"totalTokens": 120},
            "metrics": {"latencyMs": 1},
            "serviceTier": body.get("serviceTier", {"type": "default"}),
        }
    )


def _validate_roles(body):
    roles = [turn["role"] for turn in body["messages"]]
    assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"]
    assert all(block.get("text", "x").strip() for turn in body["messages"] for block in turn["content"])


def _choose_stop_reason(calls, is_truncated):
    return "max_tokens" if is_truncated else "tool_use" if calls else "end_turn"
