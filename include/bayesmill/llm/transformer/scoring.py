"""Computes the probability of each choice as the continuation of its prompt.

Prompts share a prefix and choices share their prompt, so the sequences of a batch form a trie of tokens. Each node
passes through the model once, under an attention mask that exposes only its ancestors.
"""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch

from bayesmill.llm.messages import Reply, Request
from bayesmill.llm.transformer.model import LoadedModel, count_common_prefix

# Attention is quadratic in the node count, which above this outweighs the saving from shared prefixes.
_NEW_NODES_PER_PASS = 448
_tree_mask_support: WeakKeyDictionary[LoadedModel, bool] = WeakKeyDictionary()


@dataclass(frozen=True)
class _ChoiceSequence:
    tokens: list[int]
    #: The index of the choice's first token.
    choice_start: int


def score_choices(model: LoadedModel, requests: Mapping[int, Request]) -> Iterator[tuple[int, Reply]]:
    texts = {index: _encode_choices(model, request) for index, request in requests.items()}
    group: list[int] = []
    node_count = 0
    for index in sorted(texts, key=lambda index: texts[index][0].tokens):
        first = texts[index][0]
        if (max_length := max(len(text.tokens) for text in texts[index])) > model.context_length:
            yield index, model.build_overflow_reply(max_length)
            continue
        prefix_length = count_common_prefix(texts[group[-1]][0].tokens, first.tokens) if group else first.choice_start
        node_count += max(0, first.choice_start - prefix_length) + sum(
            len(text.tokens) - text.choice_start - 1 for text in texts[index]
        )
        if group and node_count > _NEW_NODES_PER_PASS:
            yield from _score_group(model, {member: texts[member] for member in group})
            group, node_count = [], 0
        group.append(index)
    if group:
        yield from _score_group(model, {member: texts[member] for member in group})


def _encode_choices(model: LoadedModel, request: Request) -> list[_ChoiceSequence]:
    prompt = model.render_prompt(request)
    prompt_tokens, *choice_tokens = model.encode_texts([prompt, *(prompt + choice for choice in request.choices or ())])
    # A choice can merge with the prompt's last token. All are scored from one index, so that they are comparable.
    start = max(1, min(count_common_prefix(prompt_tokens, tokens) for tokens in choice_tokens))
    return [_ChoiceSequence(tokens, start) for tokens in choice_tokens]


def _score_group(model: LoadedModel, group: Mapping[int, list[_ChoiceSequence]]) -> Iterator[tuple[int, Reply]]:
    started_at = time.perf_counter()
    texts = [text for choices in group.values() for text in choices]
    use_tree = _can_use_tree_mask(model) and max(len(text.tokens) for text in texts) <= model.attention_window
    log_probabilities = iter(_compute_log_probabilities(model, texts) if use_tree else _score_separately(model, texts))
    usage = {"served_by": model.source, "finish_reason": "stop", "latency_s": time.perf_counter() - started_at}
    for index, choices in group.items():
        probabilities = tuple(math.exp(next(log_probabilities)) for _ in choices)
        yield index, Reply(probabilities=probabilities, input_tokens=choices[0].choice_start, output_tokens=0, **usage)  # type: ignore[arg-type]


def _score_separately(model: LoadedModel, texts: Sequence[_ChoiceSequence]) -> list[float]:
    return [_compute_log_probabilities(model, [text])[0] for text in texts]


def _can_use_tree_mask(model: LoadedModel) -> bool:
    """Tested once per model, because recurrent layers and some position encodings silently ignore the mask."""
    if model not in _tree_mask_support:
        start, filler, end = model.encode_texts(
            ["One two", " cats and dogs are pets, and we like", " three four five six"]
        )
        texts = [_ChoiceSequence(start + filler, 2), _ChoiceSequence(start + end, len(start))]
        try:
            difference = abs(_compute_log_probabilities(model, texts)[1] - _score_separately(model, texts[1:])[0])
        except RuntimeError, TypeError, ValueError, IndexError:
            difference = math.inf
        _tree_mask_support[model] = difference < (1e-3 if model.network.dtype == torch.float32 else 0.3)
    return _tree_mask_support[model]


@torch.inference_mode()
def _compute_log_probabilities(model: LoadedModel, texts: Sequence[_ChoiceSequence]) -> list[float]:
    nodes: dict[tuple[int, int], int] = {}
    depths: list[int] = []
    # For each scored token: the index of its text, the node that predicts it, and the token.
    scored: list[tuple[int, int, int]] = []
    for text_index, text in enumerate(texts):
        node = -1
        for depth, token in enumerate(text.tokens[:-1]):
            node = nodes.setdefault((node, token), len(nodes))
            if node == len(depths):
                depths.append(depth)
            if depth + 1 >= text.choice_start:
                scored.append((text_index, node, text.tokens[depth + 1]))
    text_indices, predictors, targets = model.create_tensor(scored).T
    output_nodes, rows = predictors.unique(return_inverse=True)
    inputs = {"input_ids": model.create_tensor([[token for _, token in nodes]])}
    if len(texts) > 1:
        inputs |= {"attention_mask": _build_tree_mask(model, [*nodes]), "position_ids": model.create_tensor([depths])}
    with _use_float32_head(model):
        logits = model.network(**inputs, logits_to_keep=output_nodes, use_cache=False).logits[0]
    # A model that ignores `logits_to_keep` returns the logits of every position.
    logits = logits if len(logits) == len(output_nodes) else logits[output_nodes]
    token_scores = logits.float().log_softmax(-1)[rows, targets].double()
    return list(token_scores.new_zeros(len(texts)).index_add_(0, text_indices, token_scores).tolist())


def _build_tree_mask(model: LoadedModel, nodes: list[tuple[int, int]]) -> torch.Tensor:
    mask = torch.full((len(nodes), len(nodes)), torch.finfo(model.network.dtype).min, dtype=model.network.dtype)
    for node, (parent, _) in enumerate(nodes):
        if parent >= 0:
            mask[node] = mask[parent]
        mask[node, node] = 0
    return mask[None, None].to(model.device)


@contextmanager
def _use_float32_head(model: LoadedModel) -> Iterator[None]:
    """Logits in bfloat16 move in steps of 1/8, which is 13% of a probability, so the last layer runs in float32."""
    head = model.network.get_output_embeddings()
    weight, bias = model.float32_head
    original_forward = head.forward
    head.forward = lambda hidden: torch.nn.functional.linear(hidden.float(), weight, bias)
    try:
        yield
    finally:
        head.forward = original_forward
