"""The clients of the `openai` and `anthropic` libraries, with no retries and no redirects."""

import asyncio
import logging
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import httpx2
import orjson
from yarl import URL

from bayesmill.llm.connection import EndpointConnection, HttpResponse, build_response
from bayesmill.llm.endpoints import Endpoint
from bayesmill.llm.error_classification import classify_error
from bayesmill.llm.faults import Fault
from bayesmill.llm.protocols.base import Body
from bayesmill.llm.protocols.messages import merge_events

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI

# The libraries would read a missing key from the environment, and send it to another source's URL.
_PLACEHOLDER_KEY = "EMPTY"
_TRANSPORT_HEADERS = ("accept-encoding", "content-length", "transfer-encoding", "host")
# The libraries add headers from the environment too, which may hold another host's credentials.
_FORWARDED_HEADERS = {*_TRANSPORT_HEADERS, "accept", "content-type", "user-agent", "anthropic-version"}

# It logs the URL of every request at INFO.
logging.getLogger("httpx2").setLevel(logging.WARNING)


def create_openai_client(
    endpoint: Endpoint, timeout: float, transport: httpx2.AsyncBaseTransport | None = None
) -> AsyncOpenAI:
    from openai import AsyncOpenAI

    key = endpoint.api_key or _PLACEHOLDER_KEY
    options = _build_options(endpoint, timeout, transport, "authorization")
    return AsyncOpenAI(api_key=key, default_headers={"Authorization": f"Bearer {key}"}, **options)


def create_anthropic_client(
    endpoint: Endpoint, timeout: float, transport: httpx2.AsyncBaseTransport | None = None
) -> AsyncAnthropic:
    from anthropic import AsyncAnthropic

    key = endpoint.api_key or _PLACEHOLDER_KEY
    options = _build_options(endpoint, timeout, transport, "x-api-key")
    options["base_url"] = options["base_url"].removesuffix("/v1")
    return AsyncAnthropic(api_key=key, default_headers={"X-Api-Key": key}, **options)


def _build_options(
    endpoint: Endpoint, timeout: float, transport: httpx2.AsyncBaseTransport | None, key_header: str
) -> dict[str, Any]:
    async def restrict_headers(request: httpx2.Request) -> None:
        headers = {name: value for name, value in request.headers.items() if name in allowed_names}
        request.headers = httpx2.Headers({**headers, **endpoint.headers})

    url, allowed_names = URL(endpoint.base_url or ""), {*_FORWARDED_HEADERS, key_header}
    return {
        "base_url": str(url.with_query(None)).rstrip("/"),
        "default_query": dict(url.query),
        "timeout": timeout,
        "max_retries": 0,
        "http_client": httpx2.AsyncClient(
            transport=transport, follow_redirects=False, event_hooks={"request": [restrict_headers]}
        ),
    }


class LibrarySender:
    """Sends bodies of the Responses or Messages API, with the URL and the headers that the maker's client builds.

    The client builds them once. Sending through its `post` takes three to four times the CPU time, even with a prebuilt
    body and its own aiohttp transport or ours, which would halve the throughput of a run.
    """

    def __init__(self, endpoint: Endpoint, timeout: float, path: str) -> None:
        self.connection = EndpointConnection(endpoint, timeout)
        self._endpoint, self._timeout, self._path = endpoint, timeout, path
        # Anthropic may time out a long request that is not streamed.
        self._is_streamed = path == "messages"
        self._template: tuple[URL, dict[str, str]] | None = None
        self._template_lock = asyncio.Lock()

    async def _build_template(self) -> tuple[URL, dict[str, str]]:
        create_client = create_anthropic_client if self._is_streamed else create_openai_client
        transport = httpx2.MockTransport(lambda _: httpx2.Response(200))
        url = str(self.connection.resolve_url(self._path).with_query(None))
        async with create_client(self._endpoint, self._timeout, transport) as client:
            request = (await client.post(url, body={}, cast_to=httpx2.Response)).request
        headers = {name: value for name, value in request.headers.items() if name not in _TRANSPORT_HEADERS}
        return URL(str(request.url), encoded=True), headers

    async def send_body(self, body: Body) -> HttpResponse:
        async with self._template_lock:
            url, headers = self._template = self._template or await self._build_template()
        data = orjson.dumps(body | {"stream": True} if self._is_streamed else body)
        response = build_response(*await self.connection.send_bytes(url, headers, data))
        is_stream = self._is_streamed and response.status == 200 and isinstance(response.body, str)
        return self._merge_stream(response) if is_stream else response

    def _merge_stream(self, response: HttpResponse) -> HttpResponse:
        if (merged := merge_events(response.body)) is None:
            return response
        # Redacted again, because a key may span several events.
        merged = orjson.loads(self.connection.redact_content(orjson.dumps(merged)))
        if merged.get("error") and "message_start" in response.body:
            fault = classify_error(response, merged["error"], self.connection.redact_key)
            if fault.kind == "transient":
                # The tokens before the error may be billed, and the stream ends without counting them.
                raise Fault(str(fault), may_be_billed=True)
        return replace(response, body=merged)
