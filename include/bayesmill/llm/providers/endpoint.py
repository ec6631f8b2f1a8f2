"""Models behind an HTTP endpoint, in any of the wire protocols."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Protocol

from bayesmill.llm.connection import EndpointConnection, HttpResponse
from bayesmill.llm.context_overflow import OllamaTruncationDetector, find_lower_cap, is_overflow
from bayesmill.llm.endpoints import Endpoint, find_endpoint
from bayesmill.llm.error_classification import RequestRejectedError
from bayesmill.llm.faults import Fault
from bayesmill.llm.messages import Reply, Request
from bayesmill.llm.protocols import select_protocol
from bayesmill.llm.protocols.base import CHOICE_TOKENS, Body
from bayesmill.llm.spec import FIXED_MAX_TOKENS, ModelSpec
from bayesmill.progress import logger

_OLLAMA_TRUNCATION_MESSAGE = "Ollama truncated the prompt. Start it with a larger OLLAMA_CONTEXT_LENGTH."
# OpenRouter routes a call only to the providers that can write `max_tokens`.
_NO_ROUTE_PATTERN = re.compile(r"no endpoints found that can handle", re.I)
_SETTING_REJECTED_PATTERN = re.compile(
    r"temperature|reasoning[_. ]?(effort|config)|thinking\.type|adaptive thinking|effort parameter"
    r"|output_config\.effort|service[_ ]?tier|not a valid model|model_not_found"
    r"|model identifier is invalid|on-demand throughput",
    re.I,
)


class _Sender(Protocol):
    @property
    def connection(self) -> EndpointConnection: ...

    async def send_body(self, body: Body) -> HttpResponse: ...


class _JsonSender:
    def __init__(self, endpoint: Endpoint, timeout: float, path: str) -> None:
        self.connection, self._path = EndpointConnection(endpoint, timeout), path

    async def send_body(self, body: Body) -> HttpResponse:
        return await self.connection.send_request(self._path, body)


class EndpointProvider:
    def __init__(self, model: ModelSpec) -> None:
        self._model = model
        self._endpoint = find_endpoint(model.provider)
        self._protocol = select_protocol(model, self._endpoint)
        self._protocol.check_settings()
        self._bedrock_sender: _Sender | None = None
        if self._protocol.name == "converse":
            from bayesmill.llm.protocols.bedrock import BedrockSender

            # Created now, so that a missing region is reported when the run is planned.
            self._bedrock_sender = BedrockSender(model, self._endpoint)
        self._supports_schema = self._may_support_tools = True
        #: The highest `max_tokens` that the server is known to accept, for any prompt.
        self._max_cap = model.token_cap
        self._has_warned = False
        self._ollama_detector = OllamaTruncationDetector(model.model)

    @cached_property
    def _sender(self) -> _Sender:
        if self._bedrock_sender:
            return self._bedrock_sender
        if self._protocol.name == "chat_completions":
            return _JsonSender(self._endpoint, self._model.timeout, self._protocol.path)
        from bayesmill.llm.protocols.clients import LibrarySender

        return LibrarySender(self._endpoint, self._model.timeout, self._protocol.path)

    async def close(self) -> None:
        await self._sender.connection.close_session()

    async def complete(self, request: Request, max_tokens: int | None = None) -> Reply:
        """A rejected request is not billed, so it is adapted to the server's dialect and resent where possible."""
        cap = min(max_tokens or self._max_cap, self._max_cap)
        first_cap = cap = min(cap, CHOICE_TOKENS) if request.choices else cap
        is_model_limit = False
        schema = request.json_schema if self._supports_schema else None
        connection = self._sender.connection
        while True:
            sent_request = request if schema is request.json_schema else replace(request, json_schema=None)
            body = self._protocol.build_body(sent_request, cap)
            response = await self._sender.send_body(body)
            try:
                reply = self._protocol.parse_response(response, request.choices, connection.redact_key)
                break
            except RequestRejectedError as rejection:
                if rejection.billed_usage:
                    raise
                message = rejection.server_message
                if lower_cap := find_lower_cap(message, cap):
                    cap, is_model_limit = lower_cap, not (is_overflow(message) or "per min" in message)
                    if self._model.max_tokens or cap < FIXED_MAX_TOKENS:
                        self._warn_once(f"max_tokens does not fit, so it is lowered, for example to {cap:,}.")
                elif self._can_route_with_lower_cap(request, cap) and _NO_ROUTE_PATTERN.search(message):
                    cap, is_model_limit = max(cap // 2, FIXED_MAX_TOKENS), True
                elif is_overflow(message):
                    return Reply("prompt_too_long", error=str(rejection))
                elif self._protocol.adapt_dialect(request, body, message):
                    continue
                elif request.choices and "logprobs" in message:
                    advice = "Set `reasoning_effort: none` if the model has it, or use `elicitation: verbalised`."
                    raise Fault(f"The model returns no token probabilities. {rejection} {advice}", "fatal") from None
                elif schema is not None:
                    schema, cap, is_model_limit = None, first_cap, False
                elif request.tools and "requested parameters" in message:
                    # No OpenRouter provider supports both tools and the other settings. Other calls may succeed.
                    self._may_support_tools = False
                    raise Fault(str(rejection), "unsupported") from None
                elif _SETTING_REJECTED_PATTERN.search(message):
                    raise Fault(f"{rejection} Change that setting of the model, in a new run.", "fatal") from None
                else:
                    raise
        if is_model_limit:
            self._max_cap = min(self._max_cap, cap)
        if request.json_schema is not None and schema is None:
            self._supports_schema = False
        if reply.refusal:
            return reply
        is_ollama = self._model.provider == "ollama" or response.body.get("system_fingerprint") == "fp_ollama"
        if is_ollama and await self._ollama_detector.is_prompt_truncated(connection, request, reply):
            self._warn_once(error := _OLLAMA_TRUNCATION_MESSAGE)
            return replace(reply, status="prompt_too_long", text=None, tool_calls=(), probabilities=None, error=error)
        return reply

    def _can_route_with_lower_cap(self, request: Request, cap: int) -> bool:
        may_have_route = self._may_support_tools or not request.tools
        return self._model.has_adaptive_cap and cap > FIXED_MAX_TOKENS and may_have_route

    def _warn_once(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning("%s: %s", self._model.title, message)
