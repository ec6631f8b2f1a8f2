"""The request and reply types of a model call."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

Message = Mapping[str, Any]
ServiceTier = Literal["standard", "flex", "batch"]


@dataclass(frozen=True, slots=True)
class Request:
    """One model call. The ledger key is the hash of all fields, so their names are persisted."""

    #: Chat messages in OpenAI's form.
    messages: Sequence[Message]
    #: Distinguishes otherwise identical requests: replicates, and retries after an unusable reply.
    replicate: int = 0
    tools: Sequence[Mapping[str, Any]] | None = None
    #: A JSON Schema for the reply, sent where the endpoint supports one.
    json_schema: Mapping[str, Any] | None = None
    #: Requests `Reply.probabilities` over these strings instead of generated text. A local model scores each one as the
    #: continuation of the last message; an endpoint uses the probabilities of its first token.
    choices: Sequence[str] | None = None
    #: The question as JSON data, for providers that ignore `messages`. Teachers get `question` and `profile`.
    data: Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    #: The model's raw text, which may be invalid JSON.
    arguments: str


@dataclass(frozen=True, slots=True)
class Reply:
    """The result of one model call. Every field is optional, and None means unknown or absent.

    Attributes
    ----------
    status : {"ok", "prompt_too_long", "provider_error", "over_budget"}
        The last two are missing data: they are never stored, so a resumed run repeats the call.
    text, reasoning, refusal : str
        The answer, the reasoning trace and the refusal message.
    reasoning_is_summary : bool
        Whether `reasoning` is only the provider's summary of the trace.
    finish_reason : str
        Such as "stop", "length" (truncated), "tool_calls" or "content_filter".
    tool_calls : tuple of ToolCall
        The tools that the model called.
    message : mapping
        The assistant message to send back in the next turn of a tool loop.
    probabilities : tuple of float
        One for each of `Request.choices`. They need not sum to 1.
    served_by : str
        The upstream provider or model that answered.
    input_tokens, output_tokens, reasoning_tokens : int
        Token counts. `output_tokens` includes `reasoning_tokens`.
    cost_usd, latency_s : float
        The cost in dollars and the duration in seconds. The client computes them if the provider does not.
    error : str
        The cause, when `status` is not "ok".
    cached_input_tokens, cache_write_tokens : int
        The input tokens that were read from the prompt cache, and written to it. `input_tokens` includes both.
    service_tier : {"standard", "flex", "batch"}
        The tier that served the call, which may differ from the requested one. None is priced as "standard".
    replied_at : int
        When the reply was received, in milliseconds since the Unix epoch. The client sets it.

    Examples
    --------
    >>> Reply(text="0.5", finish_reason="stop").status
    'ok'
    """

    status: Literal["ok", "prompt_too_long", "provider_error", "over_budget"] = "ok"
    text: str | None = None
    reasoning: str | None = None
    reasoning_is_summary: bool = False
    refusal: str | None = None
    finish_reason: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    message: Message | None = None
    probabilities: tuple[float, ...] | None = None
    served_by: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    latency_s: float | None = None
    error: str | None = None
    cached_input_tokens: int | None = None
    cache_write_tokens: int | None = None
    service_tier: ServiceTier | None = None
    replied_at: int | None = None


def add_timestamp(reply: Reply, **changes: Any) -> Reply:
    return replace(reply, replied_at=time.time_ns() // 1_000_000, **changes)


#: The only interface of a model that domain code uses. It hides retries, the ledger and the budget.
Ask = Callable[[Request], Awaitable[Reply]]
