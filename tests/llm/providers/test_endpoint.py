import asyncio
import math
from email.utils import formatdate
from itertools import pairwise

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from bayesmill import InputError
from bayesmill.llm import endpoints, retries
from bayesmill.llm.completions import parse_completion
from bayesmill.llm.connection import HttpResponse
from bayesmill.llm.faults import Fault
from bayesmill.llm.messages import ToolCall
from benchmarks.endpoint import API_KEY, TRANSIENT_FAULTS, build_error_response, build_json_response
from support.calls import ask_all, build_request, serve_endpoint, start_test_run


@pytest.fixture
def run(tmp_path):
    return start_test_run(tmp_path)


def build_completion(message, usage=None, **fields):
    return build_json_response({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage, **fields})


def test_a_reply_is_recorded_with_its_reasoning_provider_tokens_and_cost(run):
    usage = {"prompt_tokens": 7, "completion_tokens": 90, "completion_tokens_details": {"reasoning_tokens": 80}}
    response = build_completion({"content": "0.5", "reasoning": "Hmm"}, usage | {"cost": 0.25}, provider="Acme")
    with serve_endpoint(lambda body: response):
        (reply,) = ask_all(run, ["q"], price={"input": 1, "output": 1})
    assert (reply.text, reply.reasoning, reply.finish_reason, reply.served_by) == ("0.5", "Hmm", "stop", "Acme")
    assert (reply.input_tokens, reply.output_tokens, reply.reasoning_tokens, reply.cost_usd) == (7, 90, 80, 0.25)
    assert reply.latency_s > 0


@pytest.mark.parametrize(
    ("message", "text", "reasoning", "is_summary"),
    [
        ({"content": "a", "reasoning_content": "r"}, "a", "r", False),
        ({"content": "a", "reasoning_details": [{"type": "reasoning.text", "text": "r"}]}, "a", "r", False),
        ({"content": "a", "reasoning_details": [{"summary": "s"}, {"data": "secret"}]}, "a", "s", True),
        ({"content": "<think>r</think>\n\na"}, "a", "r", False),
        ({"content": "<think>r so far"}, None, "r so far", False),
        ({"content": "a # <think> is a tag"}, "a # <think> is a tag", None, False),
        ({"content": "<think>s</think>a", "reasoning": "r"}, "a", "r\n\ns", False),
        ({"content": [{"type": "thinking", "thinking": [{"text": "r"}]}, {"text": "a"}]}, "a", "r", False),
        ({"content": [{"type": "text", "text": "a"}]}, "a", None, False),
        ({"content": None}, None, None, False),
    ],
)
def test_each_dialect_of_content_and_reasoning_is_read(run, message, text, reasoning, is_summary):
    with serve_endpoint(lambda body: message):
        (reply,) = ask_all(run, ["q"])
    assert (reply.status, reply.text, reply.reasoning) == ("ok", text, reasoning)
    assert reply.reasoning_is_summary == is_summary


@pytest.mark.parametrize(
    ("usage", "price", "cost"),
    [
        ({"prompt_tokens": 1000, "completion_tokens": 500}, None, None),
        ({"prompt_tokens": 1000, "completion_tokens": 500}, {"input": 2, "output": 10}, 0.007),
        ({"prompt_tokens": 1000, "completion_tokens": 5, "total_tokens": 1500}, {"input": 2, "output": 10}, 0.007),
        (None, {"input": 2, "output": 10}, None),
        ({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}, {"input": 2, "output": 10}, None),
        ({"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}, None, 1.05),
    ],
)
def test_cost_comes_from_the_server_or_the_price_and_is_otherwise_null(run, usage, price, cost):
    with serve_endpoint(lambda body: build_completion({"content": "a"}, usage)):
        (reply,) = ask_all(run, ["q"], price=price)
    assert reply.cost_usd == pytest.approx(cost)


def test_a_tool_turn_keeps_bad_arguments_and_the_reasoning_to_send_back(run):
    call = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": "{not json"}}
    details = [{"type": "reasoning.encrypted", "data": "abc"}]
    tools = [{"type": "function", "function": {"name": "add"}}]
    with serve_endpoint(lambda body: {"content": None, "tool_calls": [call], "reasoning_details": details}) as server:
        (reply,) = ask_all(run, [build_request("q", tools=tools)])
        assert ask_all(run, [build_request("q", tools=tools)]) == [reply]
    assert server.requests[0]["tools"] == tools
    assert reply.tool_calls == (ToolCall("c1", "add", "{not json"),)
    assert reply.message == {"role": "assistant", "content": "", "tool_calls": [call], "reasoning_details": details}


@pytest.mark.parametrize("fault", TRANSIENT_FAULTS)
def test_a_transient_fault_is_retried_and_never_stored(run, fault):
    with serve_endpoint(faults=[fault] * 3) as server:
        assert ask_all(run, ["q"], retries=1)[0].status == "provider_error"
        assert ask_all(run, ["q"], retries=1)[0].text == "q"
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ("bad_key", "key was refused"),
        ("no_credit", "no credit"),
        (build_error_response(429, "You exceeded your current quota", type="insufficient_quota"), "no credit"),
        (build_json_response({"error": {"code": 402, "message": "Pay up"}}), "no credit"),
        (
            build_error_response(403, "Budget limit exceeded", metadata={"limit_source": "guardrail_budget"}),
            "no credit",
        ),
        (build_error_response(422, "Over the team's cap", type="budget_exceeded"), "no credit"),
        (
            build_error_response(403, "Your resource has been blocked, as it may violate our content policy"),
            "may not use",
        ),
        (web.Response(status=403, text="<html>Denied by your company's content policy</html>"), "may not use"),
        (build_error_response(404, "No such model"), "model's name"),
        (build_error_response(400, "Unsupported value: 'temperature' does not support 0"), "temperature"),
        (build_error_response(429, "Daily limit", {"Retry-After": "86400"}), "86,400 s"),
    ],
)
def test_a_fatal_fault_stops_the_model_after_one_call(run, fault, advice):
    with serve_endpoint(faults=[fault]) as server:
        replies = ask_all(run, range(20), concurrency=1)
    assert len(server.requests) == 1
    assert all(reply.status == "provider_error" and advice in reply.error for reply in replies)


BILLED_USAGE = {"prompt_tokens": 9, "completion_tokens": 2, "cost": 0.25}


@pytest.mark.parametrize("fields", [{}, {"json_schema": {"type": "object"}}, {"choices": ["A", "B"]}])
@pytest.mark.parametrize(
    ("status", "body"),
    [
        (403, {"error": {"code": 403, "message": 'This model requires moderation. Your input was flagged for "x"'}}),
        (403, {"error": {"code": 403, "message": "No.", "metadata": {"error_type": "refusal"}}}),
        (400, {"error": {"code": "invalid_prompt", "message": "Invalid prompt: your prompt was flagged as harmful"}}),
        (400, {"error": {"code": "content_filter", "message": "The response was filtered"}}),
        (403, {"code": "permission-denied", "error": "Content violates usage guidelines."}),
        (400, [{"error": {"message": "Content Exists Risk"}}]),
        (200, {"choices": [{"error": {"code": 403, "message": "content_policy_violation"}}], "usage": BILLED_USAGE}),
        (200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}], "usage": BILLED_USAGE}),
    ],
)
def test_a_content_filter_response_is_stored_and_never_requested_again(run, status, body, fields):
    with serve_endpoint(faults=[build_json_response(body, status)]) as server:
        (reply,) = ask_all(run, [build_request("q", **fields)])
        assert ask_all(run, [build_request("q", **fields)]) == [reply]
    assert (reply.status, reply.finish_reason, reply.text, len(server.requests)) == ("ok", "content_filter", None, 1)
    assert reply.cost_usd == (0.25 if status == 200 else 0)


@pytest.mark.parametrize(
    "fault",
    [
        build_error_response(403, "Request blocked: prompt injection patterns detected"),
        build_error_response(400, "A message has no role", metadata={"error_type": "invalid_prompt"}),
    ],
)
def test_a_guardrail_or_a_malformed_request_is_missing_data_and_does_not_stop_the_others(run, fault):
    with serve_endpoint(faults=[fault]):
        assert [reply.status for reply in ask_all(run, "ab", concurrency=1)] == ["provider_error", "ok"]


def test_a_reply_that_spent_all_its_tokens_on_reasoning_may_have_no_message(run):
    with serve_endpoint(
        faults=[build_json_response({"choices": [{"finish_reason": "length"}], "usage": BILLED_USAGE})]
    ):
        (reply,) = ask_all(run, ["q"])
    assert (reply.status, reply.finish_reason, reply.text, reply.cost_usd) == ("ok", "length", None, 0.25)


@pytest.mark.parametrize("choices", [[], *([{"error": {"code": code, "message": "No"}}] for code in (400, 429, 504))])
def test_a_failed_call_that_was_billed_is_in_the_run_cost(run, choices):
    with serve_endpoint(faults=[build_json_response({"choices": choices, "usage": BILLED_USAGE})]) as server:
        ask_all(run, [build_request("q", json_schema={"type": "object"})])
    run.publish_summary()
    (row,) = run.table("runs").itertuples()
    assert (row.calls, row.cost_usd, row.lost_calls) == (len(server.requests), pytest.approx(0.25 + server.charged), 0)


def test_a_url_that_serves_html_is_reported_and_uses_no_budget(tmp_path):
    with serve_endpoint(lambda body: web.Response(text="<!DOCTYPE html><title>Chat</title>")):
        assert "Check that the address" in ask_all(start_test_run(tmp_path, calls=1), ["q"])[0].error
    with serve_endpoint():
        assert ask_all(start_test_run(tmp_path, calls=1), ["q"])[0].text == "q"


def test_an_outage_is_not_retried_for_every_call(run):
    with serve_endpoint(fault_rate=1) as server:
        replies = ask_all(run, range(500), concurrency=1)
    assert {reply.status for reply in replies} == {"provider_error"}
    assert len(server.requests) < 130


@pytest.mark.parametrize("status", [402, 429, 503])
def test_retry_after_is_honoured(run, status):
    with serve_endpoint(faults=[build_error_response(status, "Wait", {"Retry-After": "0.3"})]) as server:
        assert ask_all(run, ["q"])[0].text == "q"
    assert all(later - earlier >= 0.3 for earlier, later in pairwise(server.times))


def test_retries_outlast_a_per_minute_rate_limit(run, monkeypatch):
    delays = []

    async def record_delay(controller, seconds):
        delays.append(seconds)

    with serve_endpoint(lambda body: "ok" if sum(delays) >= 60 else build_error_response(429, "20 requests a minute")):
        monkeypatch.setattr(retries, "FIRST_DELAY_SECONDS", 0.5)
        monkeypatch.setattr(retries.RetryController, "sleep_unless_stopped", record_delay)
        assert ask_all(run, ["q"])[0].text == "ok"


def test_calls_queue_behind_a_slow_reply_on_a_server_that_takes_one_at_a_time():
    async def handle_rate_limits():
        controller, retry_count = retries.RetryController("model", max_retries=2), 0
        with controller.track_call():
            for _ in range(10):
                retry_count = await controller.handle_failure(Fault("Busy", "rate_limit"), retry_count)
                assert retry_count is not None
        retry_count = await controller.handle_failure(Fault("Busy", "rate_limit"), retry_count)
        assert await controller.handle_failure(Fault("Busy", "rate_limit"), retry_count) is None

    with serve_endpoint():
        asyncio.run(handle_rate_limits())


def test_retry_after_may_be_a_date(run):
    with serve_endpoint(faults=[build_error_response(429, "Wait", {"Retry-After": formatdate(2**32, usegmt=True)})]):
        assert "asks for a wait" in ask_all(run, ["q"])[0].error


def test_keep_alive_bytes_do_not_reset_the_timeout(run):
    with serve_endpoint(faults=["trickle"]):
        assert "No complete reply within 0.2 s" in ask_all(run, ["q"], timeout=0.2, retries=0)[0].error


def test_calls_overlap_up_to_the_concurrency(run):
    with serve_endpoint(delay=0.3) as server:
        ask_all(run, range(12), concurrency=4)
    assert server.peak == 4


def test_a_redirect_is_not_followed(run):
    with serve_endpoint(provider="other") as other:
        redirect = web.Response(status=307, headers={"Location": f"{other.url}/chat/completions"})
        with serve_endpoint(faults=[redirect]):
            assert "redirects" in ask_all(run, ["q"])[0].error
    assert other.requests == []


def test_the_key_reaches_the_server_and_nothing_else(tmp_path, run, caplog):
    faults = [build_error_response(400, f"Bad header: Bearer {API_KEY}"), None, "bad_key"]
    with serve_endpoint(lambda body: f"Your key is {API_KEY}", faults=faults) as server:
        replies = ask_all(run, "abc", concurrency=1)
    run.publish_summary(missing=replies[0].error)
    assert server.headers["Authorization"] == f"Bearer {API_KEY}"
    assert replies[1].text == "Your key is [key]"
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert API_KEY not in f"{replies} {caplog.text} {stored} {run.table('runs').to_dict()}"


def test_a_key_is_redacted_where_json_escapes_its_slashes(run, monkeypatch):
    with serve_endpoint(lambda body: web.Response(text=r'{"choices": [{"message": {"content": "base64\/canary=="}}]}')):
        monkeypatch.setenv("FAKE_API_KEY", "base64/canary==")
        assert ask_all(run, ["q"])[0].text == "[key]"


def test_openrouter_is_told_to_keep_every_setting_and_the_full_prompt(run):
    settings = {"temperature": 0.3, "reasoning_effort": "high", "max_tokens": 99}
    extra = {"top_p": 0.9, "seed": 5, "provider": {"order": ["acme"]}}
    with serve_endpoint(provider="openrouter") as server:
        ask_all(run, [build_request("q", replicate=2)], name="openrouter/a/b", extra=extra, **settings)
    assert server.requests[0] == {
        "model": "a/b",
        "messages": [{"role": "user", "content": "q"}],
        "temperature": 0.3,
        "reasoning": {"effort": "high"},
        "max_tokens": 99,
        "top_p": 0.9,
        "seed": 7,
        "provider": {"require_parameters": True, "order": ["acme"]},
        "plugins": [{"id": "context-compression", "enabled": False}],
    }


def test_openai_gets_max_completion_tokens_and_no_default_temperature(run):
    with serve_endpoint(provider="openai") as server:
        ask_all(run, ["q"], name="openai/o3", reasoning_effort="low", max_tokens=9)
    assert server.requests[0].keys() == {"model", "messages", "reasoning_effort", "max_completion_tokens"}


def test_the_server_dialect_is_detected_once(run):
    def require_dialect(body):
        if "max_tokens" in body:
            return build_error_response(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        return build_error_response(400, "Unknown field") if "response_format" in body else "fine"

    with serve_endpoint(require_dialect) as server:
        replies = ask_all(run, [build_request(n, json_schema={"type": "object"}) for n in range(3)], concurrency=1)
    assert [reply.text for reply in replies] == ["fine"] * 3
    assert len(server.requests) == 2 + 3


@pytest.mark.parametrize(
    "template",
    [
        "maximum context length is 4096 tokens. However, you requested {total} tokens ({input_tokens} in the messages, {cap} in the completion).",  # noqa: E501
        "maximum context length is 4096 tokens. However, you requested about {total} tokens ({input_tokens} of text input, {cap} in the output).",  # noqa: E501
        "'max_tokens' or 'max_completion_tokens' is too large: {cap}. This model's maximum context length is 4096 tokens and your request has {input_tokens} input tokens",  # noqa: E501
    ],
)
def test_only_a_prompt_that_cannot_fit_is_too_long(run, template):
    def enforce_context_length(body):
        input_tokens, cap = int(body["messages"][0]["content"]), body["max_tokens"]
        rejection = build_error_response(
            400, template.format(input_tokens=input_tokens, cap=cap, total=input_tokens + cap)
        )
        return rejection if input_tokens + cap > 4096 else str(cap)

    with serve_endpoint(enforce_context_length):
        fits, too_long = ask_all(run, [1000, 5000])
    assert (fits.text, too_long.status, too_long.cost_usd) == ("3096", "prompt_too_long", 0)


@pytest.mark.parametrize(
    ("input_tokens", "status"),
    [(8192, "prompt_too_long"), (4098, "prompt_too_long"), (900, "prompt_too_long"), (7000, "ok")],
)
def test_a_prompt_that_ollama_truncated_is_not_graded_as_an_answer(run, input_tokens, status):
    response = build_completion({"content": "0.5"}, {"prompt_tokens": input_tokens, "completion_tokens": 3})
    with serve_endpoint(lambda body: response, provider="ollama") as server:
        server.pages["/api/ps"] = {"models": [{"name": "small:latest", "context_length": 8192}]}
        assert ask_all(run, ["0.25 " * 2000], name="ollama/small")[0].status == status


def test_choices_are_read_from_the_first_token(run):
    probabilities = {"A": 0.5, " a": 0.1, "Ban": 0.2, "B": 0.1, "other": 0.1}
    top_logprobs = [{"token": token, "logprob": math.log(probability)} for token, probability in probabilities.items()]
    with serve_endpoint(lambda body: {"content": "A", "logprobs": {"content": [{"top_logprobs": top_logprobs}]}}):
        (reply,) = ask_all(run, [build_request("q", choices=["A", "Banana", "Berry"])])
    assert reply.probabilities == pytest.approx((0.6, 0.2, 0))


def test_a_paid_reply_survives_a_lone_surrogate(run):
    text = '{"choices": [{"message": {"content": "0.5 \\ud83d"}, "logprob": -Infinity}]}'
    with serve_endpoint(lambda body: web.Response(text=text)):
        assert ask_all(run, ["q"])[0].text == "0.5 ?"


FIELDS = st.sampled_from(["choices", "message", "content", "error", "usage", "tool_calls", "cost", "code", "metadata"])
JSON = st.recursive(
    st.none() | st.integers(-5, 600) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=3),
)


@given(st.sampled_from([200, 400, 500]), JSON | JSON.map(lambda message: {"choices": [{"message": message}]}))
def test_any_json_is_a_reply_or_a_fault(status, body):
    try:
        reply = parse_completion(HttpResponse(status, body, None), None, str)
    except Fault as fault:
        assert str(fault)
    else:
        assert (status, reply.status) == (200, "ok")


def test_a_connection_overrides_the_environment_and_never_uses_its_key(monkeypatch, request):
    monkeypatch.setenv("MY_SERVER_BASE_URL", "http://127.0.0.1:1/v1")
    monkeypatch.setenv("MY_SERVER_API_KEY", f" {API_KEY}\n")
    assert endpoints.find_endpoint("my-server") == endpoints.Endpoint("http://127.0.0.1:1/v1", API_KEY)
    request.addfinalizer(lambda: endpoints.set_endpoint_lookup(None))
    endpoints.set_endpoint_lookup({"my-server": endpoints.Endpoint("http://127.0.0.1:2/v1")}.get)
    assert endpoints.find_endpoint("my-server") == endpoints.Endpoint("http://127.0.0.1:2/v1", None)


@pytest.mark.parametrize(
    ("provider", "advice"),
    [
        ("openruoter", "Did you mean 'openrouter'"),
        ("openai", "OPENAI_API_KEY"),
        ("bare", "http://host:port/v1"),
        ("login", "no login"),
    ],
)
def test_a_missing_url_or_key_names_the_fix(monkeypatch, provider, advice):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("BARE_BASE_URL", "localhost:8000")
    monkeypatch.setenv("LOGIN_BASE_URL", "http://token@localhost:8000/v1")
    with pytest.raises(InputError, match=advice):
        endpoints.find_endpoint(provider)
