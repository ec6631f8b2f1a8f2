"""Batched generation. The prompts' common prefix is processed once, and a finished reply leaves the batch."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import orjson
import torch

from bayesmill.llm.messages import Reply, Request, ToolCall
from bayesmill.llm.reasoning_tags import split_reasoning
from bayesmill.llm.transformer.model import LoadedModel, count_common_prefix
from bayesmill.seeding import hash_value

# Bounds the size of a batch's key-value cache.
TOKENS_PER_BATCH = 24_000
# The maximum ratio of prompt lengths in a batch, because shorter prompts are padded.
_MAX_PADDING_RATIO = 1.3
# Batches are sized for replies of this length. Rows that outgrow their batch start again in a smaller one.
EXPECTED_REPLY_TOKENS = 512
_PREFILL_TOKENS = 2048
_TOOL_CALL_PATTERN = re.compile(r"<tool_call>((?:(?!</?tool_call>).)*+)</tool_call>", re.DOTALL)


@dataclass
class _GenerationState:
    request_index: int
    request: Request
    prompt: list[int]
    max_tokens: int
    generator: torch.Generator
    output_tokens: list[int] = field(default_factory=list)


def generate_replies(
    model: LoadedModel, requests: Mapping[int, Request], max_tokens: int, temperature: float
) -> Iterator[tuple[int, Reply]]:
    texts = [model.render_prompt(request) for request in requests.values()]
    prompts = dict(zip(requests, model.encode_texts(texts), strict=True))
    batch: list[_GenerationState] = []
    for index in sorted(prompts, key=lambda index: len(prompts[index])):
        prompt_length = len(prompts[index])
        if prompt_length >= model.context_length:
            yield index, model.build_overflow_reply(prompt_length)
            continue
        if batch and (
            (prompt_length + min(max_tokens, EXPECTED_REPLY_TOKENS)) * (len(batch) + 1) > TOKENS_PER_BATCH
            or prompt_length > _MAX_PADDING_RATIO * len(batch[0].prompt)
        ):
            yield from _generate_with_eviction(model, batch, temperature)
            batch = []
        request, token_limit = requests[index], min(max_tokens, model.context_length - prompt_length)
        batch.append(_GenerationState(index, request, prompts[index], token_limit, _create_generator(request)))
    if batch:
        yield from _generate_with_eviction(model, batch, temperature)


def _create_generator(request: Request) -> torch.Generator:
    """Seeded by the request, so that a reply does not depend on the other rows of its batch."""
    return torch.Generator().manual_seed(int(hash_value(request)[:15], 16))


def _generate_with_eviction(
    model: LoadedModel, rows: list[_GenerationState], temperature: float
) -> Iterator[tuple[int, Reply]]:
    batches = [rows]
    while batches:
        yield from _generate_batch(model, batches.pop(), temperature, batches)


@torch.inference_mode()
def _generate_batch(
    model: LoadedModel, rows: list[_GenerationState], temperature: float, evicted_batches: list[list[_GenerationState]]
) -> Iterator[tuple[int, Reply]]:
    started_at = time.perf_counter()
    max_prompt_length = len(rows[-1].prompt)
    # Padding follows the common prefix, which would shift a sliding attention window.
    can_share_prefix = model.attention_window >= model.context_length
    prefix_length = min(count_common_prefix(rows[0].prompt[:-1], row.prompt) for row in rows) if can_share_prefix else 0
    cache: Any = None
    if prefix_length:
        _, cache = model.run_forward(model.create_tensor([rows[0].prompt[:prefix_length]]), None)
        cache.reorder_cache(model.create_tensor([0] * len(rows)))
    suffixes = [([0] * (max_prompt_length - len(row.prompt)), row.prompt[prefix_length:]) for row in rows]
    tokens = model.create_tensor([padding + suffix for padding, suffix in suffixes])
    mask = model.create_tensor([[1] * prefix_length + padding + [1] * len(suffix) for padding, suffix in suffixes])
    while True:
        mask_end = mask.shape[1] - tokens.shape[1]
        for chunk in tokens.split(max(1, _PREFILL_TOKENS // len(rows)), dim=1):
            mask_end += chunk.shape[1]
            positions = (mask[:, :mask_end].cumsum(1)[:, -chunk.shape[1] :] - 1).clamp(min=0)
            next_logits, cache = model.run_forward(
                chunk, cache, attention_mask=mask[:, :mask_end], position_ids=positions
            )
        active_indices = []
        for index, (row, logits) in enumerate(zip(rows, next_logits.float().cpu(), strict=True)):
            if temperature:
                next_token = (logits / temperature).softmax(0).multinomial(1, generator=row.generator)
            else:
                next_token = logits.argmax()
            row.output_tokens.append(int(next_token))
            if row.output_tokens[-1] in model.end_tokens or len(row.output_tokens) >= row.max_tokens:
                yield row.request_index, _build_reply(model, row, time.perf_counter() - started_at)
            else:
                active_indices.append(index)
        if not active_indices:
            return
        if len(active_indices) > 1 and len(active_indices) * mask.shape[1] > TOKENS_PER_BATCH:
            half = len(active_indices) // 2
            active_indices, evicted = active_indices[:half], [rows[index] for index in active_indices[half:]]
            evicted_batches.append(
                [replace(row, output_tokens=[], generator=_create_generator(row.request)) for row in evicted]
            )
        if len(active_indices) < len(rows):
            cache.reorder_cache(model.create_tensor(active_indices))
            rows, mask = [rows[index] for index in active_indices], mask[active_indices]
        tokens = model.create_tensor([row.output_tokens[-1:] for row in rows])
        mask = torch.cat([mask, torch.ones_like(tokens)], dim=1)


def _build_reply(model: LoadedModel, row: _GenerationState, seconds: float) -> Reply:
    has_ended = row.output_tokens[-1] in model.end_tokens
    text_tokens = row.output_tokens[:-1] if has_ended else row.output_tokens
    reasoning, text = split_reasoning(model.tokenizer.decode(text_tokens))
    calls = _TOOL_CALL_PATTERN.findall(text) if row.request.tools else ()
    return Reply(
        text=text,
        reasoning=reasoning or None,
        finish_reason="tool_calls" if calls else "stop" if has_ended else "length",
        tool_calls=tuple(_parse_tool_call(call, f"call_{index}") for index, call in enumerate(calls)),
        message={"role": "assistant", "content": text},
        served_by=model.source,
        input_tokens=len(row.prompt),
        output_tokens=len(row.output_tokens),
        latency_s=seconds,
    )


def _parse_tool_call(call_text: str, call_id: str) -> ToolCall:
    with suppress(ValueError, LookupError, TypeError):
        call: Any = orjson.loads(call_text)
        return ToolCall(call_id, str(call["name"]), orjson.dumps(call["arguments"]).decode())
    return ToolCall(call_id, "", call_text)
