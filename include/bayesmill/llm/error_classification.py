"""Classifies an endpoint's error response as a `Fault`, whose kind decides whether to retry."""

import re
from collections.abc import Callable
from typing import Any

import orjson

from bayesmill.llm.connection import HttpResponse
from bayesmill.llm.faults import Fault, FaultKind

_MAX_MESSAGE_LENGTH = 500
_NO_CREDIT_PATTERN = re.compile(
    r"insufficient[_ ](quota|credits?|balance|funds)|credit[_ ]balance|billing_hard_limit", re.I
)
# A spending limit on the key or the workspace, as worded by OpenRouter, LiteLLM and OpenAI.
_KEY_LIMIT_PATTERN = re.compile(r"(budget|spend|key)[_ ](limit[_ ])?exceeded", re.I)
# A monthly spending cap, as worded by OpenAI and Anthropic. It arrives as a 429 or a 400.
_SPENDING_CAP_PATTERN = re.compile(
    r"usage_limit_exceeded|spend_limit_(reached|exceeded)|reached your .{0,40}usage limits?", re.I
)
# AWS answers 403 to invalid or expired credentials.
_AWS_CREDENTIALS_PATTERN = re.compile(
    r"security token included in the request|request signature we calculated|bearer token has expired", re.I
)
_STATUS_BY_ERROR_CODE = {
    **dict.fromkeys(("rate_limit_exceeded", "rate_limit_error"), 429),
    **dict.fromkeys(("invalid_prompt", "invalid_request_error"), 400),
}
# A tokens-per-minute limit counts `max_tokens`, so retrying cannot help a request that alone exceeds it.
_TOKEN_RATE_LIMIT_PATTERN = re.compile(r"request too large.{0,200}tokens per min", re.I)
_INVALID_KEY_PATTERN = re.compile(r"(invalid|incorrect)[_ ]api[_ ]key|api key not valid", re.I)
# A content filter, by its code or in the words of OpenAI, OpenRouter, Azure, Anthropic, xAI, DeepSeek and Alibaba.
_CONTENT_FILTER_PATTERN = re.compile(
    r'"(code|type|error_type)":"(content_filter|refusal|moderation_blocked|bio_policy)"'
    r"|\b(input|prompt|request|content|output) (was |is |has been )?flagged|requires moderation"
    r"|content.?(management |filtering )?policy|violates usage guidelines|content exists risk|inappropriate content",
    re.I,
)
# Azure reports a blocked resource in similar words. That is not a verdict on one prompt.
_ACCOUNT_BLOCKED_PATTERN = re.compile(r"\b(account|organization|resource|key) (has been|was|is) ", re.I)
_GUARDRAIL_PATTERN = re.compile(r"guardrail|moderation|request blocked", re.I)
# As worded by OpenRouter, vLLM, llama.cpp, Ollama, OpenAI and Bedrock.
_TOOLS_UNSUPPORTED_PATTERN = re.compile(
    r"support tool use|tool choice requires|tools param requires|unsupported param: tools|does not support tools"
    r"|function tools with .{0,40} not supported",
    re.I,
)


class RequestRejectedError(Fault):
    """The server rejected the request. A modified request may succeed."""

    def __init__(self, message: str, kind: FaultKind, server_message: str) -> None:
        super().__init__(message, kind)
        self.server_message = server_message


class ContentFilterError(Fault):
    """The provider's content filter declined. It arrives as an error, but is stored as the model's reply."""


def classify_error(response: HttpResponse, error: Any, redact: Callable[[str], str]) -> Fault:
    fields = error if isinstance(error, dict) else {"message": error}
    status = response.status
    if status == 200:
        code = str(fields.get("code") or fields.get("type"))
        status = int(code) if code.isdigit() and int(code) >= 400 else _STATUS_BY_ERROR_CODE.get(code, 502)
    error_json = redact(orjson.dumps(fields).decode())
    server_message = str(fields.get("message") or fields.get("Message") or fields.get("detail") or error_json)
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
        server_message += f" {metadata['raw']}"
    server_message = "".join(filter(str.isprintable, " ".join(redact(server_message).split())[:_MAX_MESSAGE_LENGTH]))
    detail = f"(HTTP {status}: {server_message})"
    # OpenRouter's 402 with Retry-After is a limit on spending in flight, not a lack of credit.
    if (status == 402 and response.retry_after is None) or (status != 402 and _NO_CREDIT_PATTERN.search(error_json)):
        return Fault(f"The account has no credit {detail}. Add some, then resume the run.", "fatal")
    if response.retry_after is None and _KEY_LIMIT_PATTERN.search(error_json):
        return Fault(f"The key has no credit under its own limit {detail}. Raise that, then resume the run.", "fatal")
    if _SPENDING_CAP_PATTERN.search(error_json):
        return Fault(f"The account has reached its spending cap {detail}. Raise it, then resume the run.", "fatal")
    if status == 403 and _AWS_CREDENTIALS_PATTERN.search(error_json):
        return Fault("The AWS credentials are invalid or expired (HTTP 403). Renew them, then resume the run.", "fatal")
    if status == 401 or _INVALID_KEY_PATTERN.search(error_json):
        # Servers quote parts of an invalid key, so their message is omitted.
        return Fault(f"The API key was refused (HTTP {status}). Correct it, then resume the run.", "fatal")
    if _TOOLS_UNSUPPORTED_PATTERN.search(server_message) and "/responses" in server_message:
        return Fault(
            f"The model takes tools only through the Responses API {detail}. End the base URL with /responses, and "
            "remove Chat Completions fields such as `seed` from `extra`.",
            "unsupported",
        )
    if _TOOLS_UNSUPPORTED_PATTERN.search(server_message):
        return Fault(
            f"The model takes no tools here {detail}. Enable them, or remove `tools` from `modes`.", "unsupported"
        )
    # HTML comes from a proxy or a firewall, not from the provider.
    may_be_filter = response.status in (200, 400, 403, 422, 451) and not is_html_response(response)
    is_account_blocked = _ACCOUNT_BLOCKED_PATTERN.search(server_message)
    if may_be_filter and _CONTENT_FILTER_PATTERN.search(error_json) and not is_account_blocked:
        return ContentFilterError(f"The provider's content filter declined {detail}.", "request")
    if status == 403 and _GUARDRAIL_PATTERN.search(error_json):
        return Fault(f"A guardrail blocked the prompt {detail}. Relax it, then resume the run.", "request")
    if status == 403:
        return Fault(f"The API key may not use this model {detail}.", "fatal")
    if 300 <= status < 400:
        return Fault(
            f"The server redirects (HTTP {status}), and the API key is never forwarded. Use the final URL.", "fatal"
        )
    if status == 429 and _TOKEN_RATE_LIMIT_PATTERN.search(server_message):
        return RequestRejectedError(
            f"The request is over the account's token limit {detail}.", "request", server_message
        )
    if status in (402, 429):
        return Fault(f"Rate limited {detail}.", "rate_limit", retry_after=response.retry_after)
    if status in (404, 405):
        return RequestRejectedError(
            f"Check the model's name, and that the address ends in /v1 {detail}.", "fatal", server_message
        )
    if status < 500 and status not in (408, 409, 424, 425):
        return RequestRejectedError(
            f"The server refused the request {detail}.", "request", f"{server_message} {error_json}"
        )
    # A gateway that timed out may have left the model running.
    return Fault(f"The server failed {detail}.", retry_after=response.retry_after, may_be_billed=status in (504, 524))


def is_html_response(response: HttpResponse) -> bool:
    return isinstance(response.body, str) and response.body.lstrip().startswith("<")
