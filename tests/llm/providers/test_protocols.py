"""Responses, Messages and Converse, through the ledger and their makers' clients."""

import json
import math
import time
from contextlib import ExitStack

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

import bayesmill
from bayesmill import InputError
from bayesmill.evaluation.judge import build_labels_model
from bayesmill.evaluation.tasks.base import Task
from bayesmill.llm.connection import HttpResponse
from bayesmill.llm.endpoints import Endpoint, find_endpoint
from bayesmill.llm.faults import Fault
from bayesmill.llm.messages import Request
from bayesmill.llm.protocols import select_protocol
from bayesmill.llm.spec import Budget, ModelSpec
from bayesmill.steps.runs.model_calls import check_models
from bayesmill.store.ledger import sum_usage
from benchmarks.endpoint import API_KEY, TRANSIENT_FAULTS, build_error_response, build_json_response
from support.calls import ask_all, build_request, serve_endpoint, start_test_run
from support.native_endpoint import MODEL_NAMES, SIGNATURE, build_event_stream, serve_protocol
from support.processes import create_process, run_process

TOOLS = [{"type": "function", "function": {"name": "add", "description": "Add.", "parameters": {"type": "object"}}}]
CALLS = [{"id": f"c{n}", "type": "function", "function": {"name": "add", "arguments": '{"a":1}'}} for n in (1, 2)]
each_protocol = pytest.mark.parametrize("protocol", MODEL_NAMES)


@pytest.fixture
def run(tmp_path):
    return start_test_run(tmp_path)


@pytest.fixture(autouse=True)
def configure_environment(monkeypatch):
    for provider in ("OPENAI", "ANTHROPIC", "BEDROCK"):
        monkeypatch.delenv(f"{provider}_BASE_URL", raising=False)
        monkeypatch.delenv(f"{provider}_API_KEY", raising=False)


def build_next_turn(message):
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "2"} for call in CALLS]
    return Request([*build_request("q").messages, message, *results, {"role": "user", "content": "Stop"}], tools=TOOLS)


@each_protocol
def test_a_reply_has_its_text_summary_and_usage(run, protocol):
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "q"}]
    with serve_protocol(protocol, lambda body: "0.5\u2028é") as server:
        request = Request(messages, json_schema=build_labels_model(Task.strategies)[1])
        (reply,) = ask_all(run, [request], name=MODEL_NAMES[protocol], reasoning_effort="high")
    assert (reply.text, reply.finish_reason, reply.service_tier) == ("0.5\u2028é", "stop", "standard")
    assert (reply.reasoning, reply.reasoning_is_summary) == ("Summary", True)
    assert (reply.input_tokens, reply.cached_input_tokens, reply.cache_write_tokens) == (100, 60, 30)
    assert reply.output_tokens == 20
    assert all(text in json.dumps(server.served) for text in ('"effort": "high"', "Be brief", "strategy_quote"))


def test_each_protocol_is_graded_in_all_three_modes(tmp_path):
    def solve_query(body):
        if not body.keys() & {"tools", "toolConfig"}:
            return "```python\nprint(0.79)\n```" if "Python script" in str(body) else "Final Answer: 0.79"
        call = {"id": "c1", "function": {"name": "calculator", "arguments": '{"expression": "0.79"}'}}
        return "Final Answer: 0.79" if "'c1'" in str(body) else {"tool_calls": [call]}

    suite = {
        "name": "native",
        "models": [{"name": name, "price": {"input": 1, "output": 4}} for name in MODEL_NAMES.values()],
        "modes": ["raw", "code", "tools"],
        "budget": {"usd": 15},
        "backend": "elimination",
        "networks": [{"generate": {"nodes": 5, "count": 1, "queries": 1}}],
    }
    (tmp_path / "suite.yaml").write_text(json.dumps(suite))
    with ExitStack() as stack:
        servers = [stack.enter_context(serve_protocol(protocol, solve_query)) for protocol in MODEL_NAMES]
        results = bayesmill.evaluate(tmp_path / "suite.yaml", tmp_path / "store").table("results")
    assert results[["answer", "trace"]].to_numpy().tolist() == [[0.79, "summary"]] * 9
    assert [len(server.requests) for server in servers] == [4] * 3


@each_protocol
def test_a_truncated_reply_has_the_finish_reason_length(run, protocol):
    with serve_protocol(protocol, lambda body: {"content": "0.1", "is_truncated": True}):
        assert ask_all(run, ["q"], name=MODEL_NAMES[protocol])[0].finish_reason == "length"


@each_protocol
def test_a_tool_loop_returns_signed_reasoning_and_resumes_without_a_call(run, protocol):
    with serve_protocol(protocol, lambda body: "2" if "Stop" in str(body) else {"tool_calls": CALLS}) as server:
        for _ in range(2):
            (reply,) = ask_all(run, [build_request("q", tools=TOOLS)], name=MODEL_NAMES[protocol])
            assert [(call.id, json.loads(call.arguments)) for call in reply.tool_calls] == [
                (call_id, {"a": 1}) for call_id in ("c1", "c2")
            ]
            assert ask_all(run, [build_next_turn(reply.message)], name=MODEL_NAMES[protocol])[0].text == "2"
    assert len(server.requests) == 2
    assert json.dumps(server.requests[1]).count(SIGNATURE) == (2 if protocol == "converse" else 1)


@each_protocol
def test_a_conversation_stored_in_chat_completions_form_continues(run, protocol):
    name = MODEL_NAMES[protocol]
    with serve_endpoint(lambda body: {"content": "Adding", "tool_calls": CALLS}, provider=name.partition("/")[0]):
        (stored,) = ask_all(run, [build_request("q", tools=TOOLS)], name=name)
    with serve_protocol(protocol) as server:
        assert ask_all(run, [build_request("q", tools=TOOLS)], name=name) == [stored]
        assert ask_all(run, [build_next_turn(stored.message)], name=name)[0].text == "0.5"
    (body,) = map(json.dumps, server.requests)
    assert (body.count('"c1"'), body.count('"c2"'), body.count("Adding")) == (2, 2, 1)


@each_protocol
def test_each_transient_fault_is_one_request_and_is_never_stored(run, protocol):
    with serve_protocol(protocol, faults=TRANSIENT_FAULTS) as server:
        for request_count in range(1, len(TRANSIENT_FAULTS) + 1):
            assert ask_all(run, ["q"], name=MODEL_NAMES[protocol], retries=0)[0].status == "provider_error"
            assert len(server.requests) == request_count
        server.faults = ["rate_limit", "disconnect"]
        assert ask_all(run, ["q"], name=MODEL_NAMES[protocol])[0].text == "0.5"
        server.faults = ["too_long", "trickle"]
        assert ask_all(run, ["r"], name=MODEL_NAMES[protocol])[0].status == "prompt_too_long"
        assert "within 0.2 s" in ask_all(run, ["s"], name=MODEL_NAMES[protocol], timeout=0.2, retries=0)[0].error


@pytest.mark.parametrize("events", [[], [{"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}]])
def test_an_incomplete_stream_is_retried(run, events):
    start = {"type": "message_start", "message": {"content": [{"type": "text", "text": "0.1"}], "usage": {}}}
    with serve_protocol("messages", faults=[build_event_stream([start, *events])]):
        assert ask_all(run, ["q"], name=MODEL_NAMES["messages"])[0].text == "0.5"
    run.publish_summary()
    assert run.table("runs")["lost_calls"].tolist() == [1]


@each_protocol
def test_credentials_are_not_stored_logged_or_redirected(tmp_path, run, caplog, protocol):
    with serve_endpoint(provider="other") as other:
        redirect = web.Response(status=307, headers={"Location": f"{other.url}/chat/completions"})
        faults = [build_error_response(400, f"Bad header {API_KEY}"), None, redirect]
        with serve_protocol(protocol, lambda body: API_KEY, faults=faults) as server:
            replies = ask_all(run, "abc", name=MODEL_NAMES[protocol], concurrency=1)
    assert "redirects" in replies[2].error
    assert other.requests == []
    assert API_KEY in str(server.headers)
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert API_KEY not in f"{replies} {caplog.text} {stored}"


def test_a_bedrock_api_key_replaces_the_signature(run, monkeypatch):
    monkeypatch.setenv("BEDROCK_API_KEY", "bedrock-api-key-1")
    with serve_protocol("converse") as server:
        assert ask_all(run, ["q"], name=MODEL_NAMES["converse"])[0].text == "0.5"
    assert server.headers["Authorization"] == "Bearer bedrock-api-key-1"


@pytest.mark.parametrize(
    ("protocol", "status", "error", "advice"),
    [
        ("responses", 429, {"error": {"code": "organization_usage_limit_exceeded"}}, "spending cap"),
        ("messages", 429, {"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}, "spending cap"),
        ("messages", 400, {"error": {"message": "You have reached your specified API usage limits."}}, "spending cap"),
        ("converse", 403, {"message": "The security token included in the request is expired"}, "AWS credentials"),
        ("converse", 400, {"message": "The provided model identifier is invalid."}, "identifier"),
    ],
)
def test_a_fatal_error_stops_the_model_after_one_call(run, protocol, status, error, advice):
    with serve_protocol(protocol, faults=[build_json_response(error, status)]) as server:
        replies = ask_all(run, "ab", name=MODEL_NAMES[protocol], concurrency=1)
    assert len(server.requests) == 1
    assert all(advice in reply.error for reply in replies)


@pytest.mark.parametrize(
    ("protocol", "message", "expected"),
    [
        ("messages", "max_tokens: 128000 > 64000, which is the maximum allowed", '"max_tokens": 64000'),
        ("converse", "The maximum tokens you requested exceeds the model limit of 10000.", '"maxTokens": 10000'),
        ("responses", "Your organization must be verified to generate reasoning summaries.", '{"effort": "low"}'),
    ],
)
def test_a_rejected_default_is_adapted_once(run, protocol, message, expected):
    with serve_protocol(protocol, faults=[build_error_response(400, message)]) as server:
        ask_all(run, "ab", name=MODEL_NAMES[protocol], concurrency=1, reasoning_effort="low")
    assert [expected in json.dumps(body) for body in server.requests] == [False, True, True]


@pytest.mark.parametrize("protocol", ["responses", "converse"])
def test_flex_is_sent_and_its_capacity_errors_are_free(tmp_path, protocol):
    with serve_protocol(protocol, faults=[build_error_response(429, "Resource unavailable")]):
        (reply,) = ask_all(start_test_run(tmp_path, calls=1), ["q"], name=MODEL_NAMES[protocol], service_tier="flex")
    assert reply.service_tier == "flex"


def test_chat_completions_report_the_tier_cached_tokens_and_claude_summaries(run):
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}}
    choice = {"message": {"content": "a", "reasoning": "r"}, "finish_reason": "stop"}
    completion = {"model": "anthropic/claude-sonnet-4.5", "choices": [choice], "usage": usage, "service_tier": "flex"}
    with serve_endpoint(lambda body: build_json_response(completion), provider="openrouter") as server:
        (reply,) = ask_all(run, ["q"], name="openrouter/a/b", service_tier="flex")
    assert server.requests[0]["service_tier"] == reply.service_tier == "flex"
    assert (reply.cached_input_tokens, reply.reasoning_is_summary) == (4, True)


def test_top_logprobs_is_lowered_unless_an_option_would_be_dropped(run):
    rejection = "Invalid value for 'top_logprobs': must be less than or equal to 5."
    with serve_protocol("responses", lambda body: "B", faults=[build_error_response(400, rejection)]) as server:
        requests = [build_request("q", choices=list(letters)) for letters in ("AB", "ABCDEF")]
        replies = ask_all(run, requests, name=MODEL_NAMES["responses"], concurrency=1)
    assert replies[0].probabilities == pytest.approx((0, math.exp(-1)))
    assert "limits top_logprobs to 5" in replies[1].error
    assert len(server.requests) == 2


def test_token_probabilities_stop_a_protocol_that_lacks_them_before_any_call(run):
    with serve_protocol("messages") as server:
        (reply,) = ask_all(run, [build_request("q", choices=["A", "B"])], name=MODEL_NAMES["messages"])
    assert "verbalised" in reply.error
    assert server.requests == []


@pytest.mark.parametrize(
    ("provider", "url", "extra", "expected"),
    [
        ("openai", "", {}, "responses"),
        ("openai", "", {"seed": 1}, "chat_completions"),
        ("openai", "https://eu.api.openai.com/v1", {}, "responses"),
        ("openai", "https://api.openai.com/v1/chat/completions", {}, "chat_completions"),
        ("openai", "http://127.0.0.1:1/v1", {}, "chat_completions"),
        ("anthropic", "", {}, "messages"),
        ("anthropic", "https://api.anthropic.com", {}, "messages"),
        ("anthropic", "http://127.0.0.1:1/v1", {}, "chat_completions"),
        ("bedrock", "", {}, "converse"),
        ("bedrock", "http://127.0.0.1:1/v1", {}, "chat_completions"),
        ("lab", "http://127.0.0.1:1/v1/responses/?version=2", {}, "responses"),
    ],
)
def test_the_url_selects_the_protocol(monkeypatch, provider, url, extra, expected):
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", url)
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", API_KEY)
    assert select_protocol(ModelSpec(name=f"{provider}/model", extra=extra), find_endpoint(provider)).name == expected


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("anthropic/claude-sonnet-5", {"extra": {"seed": 1}}, "extra.seed"),
        ("anthropic/claude-sonnet-5", {"service_tier": "flex"}, "flex"),
        ("anthropic/claude-sonnet-5", {"reasoning_effort": "minimal"}, "minimal"),
        ("anthropic/claude-sonnet-4-6", {"reasoning_effort": "low", "temperature": 0}, "temperature 0"),
        ("anthropic/claude-haiku-4-5-20251001", {"reasoning_effort": "low"}, "budget_tokens"),
        ("openai/gpt-5.6", {"extra": {"truncation": "auto"}}, "extra.truncation"),
        ("bedrock/amazon.nova-pro-v1:0", {"reasoning_effort": "low"}, "reasoning_effort"),
        ("bedrock/amazon.nova-pro-v1:0", {"extra": {"inferenceConfig": {"maxTokens": 9}}}, "maxTokens"),
        ("deepseek/deepseek-reasoner", {"temperature": 0}, "ignores it while thinking"),
        ("ollama/qwen3", {"service_tier": "flex"}, "flex"),
    ],
)
def test_an_ignored_setting_is_refused_when_the_run_is_planned(monkeypatch, name, settings, message):
    monkeypatch.setenv("DEEPSEEK_BASE_URL", "https://api.deepseek.com/v1")
    monkeypatch.setenv(f"{name.partition('/')[0].upper()}_API_KEY", API_KEY)
    with pytest.raises(InputError, match=message):
        check_models([ModelSpec(name=name, **settings)], Budget(calls=1))


FIELDS = st.sampled_from(["output", "content", "usage", "type", "status", "stop_reason", "stopReason", "error", "text"])
JSON = st.recursive(
    st.none() | st.integers(-5, 600) | st.sampled_from(["text", "message", "completed", "end_turn"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=4),
)


@given(st.sampled_from(list(MODEL_NAMES)), JSON)
def test_any_json_is_a_reply_or_a_fault(name, body):
    protocol = select_protocol(ModelSpec(name=MODEL_NAMES[name]), Endpoint(protocol=name))
    try:
        assert protocol.parse_response(HttpResponse(200, body, None), None, str).finish_reason
    except Fault as fault:
        assert str(fault)


@each_protocol
def test_a_killed_run_repeats_only_the_call_in_flight(tmp_path, run, protocol):
    def kill_at_third_call(body):
        if len(server.requests) == 3:
            while sum_usage(run.store, run.run_id).paid.calls < 2:
                time.sleep(0.02)
            process.kill()
        return "0.5"

    options = {"name": MODEL_NAMES[protocol], "concurrency": 1}
    with serve_protocol(protocol, kill_at_third_call) as server:
        process = create_process(ask_all, run, "abcd", **options)
        assert run_process(process) == -9
        assert [reply.text for reply in ask_all(start_test_run(tmp_path), "abcd", **options)] == ["0.5"] * 4
    assert len(server.requests) == 5
