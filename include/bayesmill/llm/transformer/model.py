"""Loads and caches a model, and tokenizes chat messages for it."""

from functools import cached_property, lru_cache, partial
from inspect import signature
from typing import Any

import orjson
import torch
from jinja2 import TemplateError
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from bayesmill.errors import InputError
from bayesmill.llm.messages import Reply, Request

_NO_FUSION_OPTIONS = {"attr": "none", "scalars": [], "algorithm": ""}
_TOOL_INSTRUCTIONS = (
    "You can call these tools:\n{tools}\nTo call one, write "
    '<tool_call>{{"name": "the tool", "arguments": {{}}}}</tool_call> and wait for its result.'
)


class LoadedModel:
    def __init__(self, source: str) -> None:
        logging.disable_progress_bar()
        self.source = source
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            self.tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            self.network = AutoModelForCausalLM.from_pretrained(source, dtype=select_dtype(), trust_remote_code=False)
        except (OSError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"Cannot load local/{source}: {reason} Check the name and the network.") from None
        self.network.to(self.device).eval()
        if self.device == "cpu" and self.network.dtype == torch.bfloat16:
            _pack_weights(self.network)
        config = self.network.config.get_text_config()
        self.context_length: int = getattr(config, "max_position_embeddings", None) or self.tokenizer.model_max_length
        #: The shortest attention window of any layer, in tokens.
        self.attention_window: int = getattr(config, "sliding_window", None) or self.context_length
        # transformers 5.27 warns that the older name goes in 5.40.
        self._cache_name = "cache" if "cache" in signature(self.network.forward).parameters else "past_key_values"
        eos_ids = self.network.generation_config.eos_token_id
        self.end_tokens = {self.tokenizer.eos_token_id, *(eos_ids if isinstance(eos_ids, list) else [eos_ids])} - {None}

    def run_forward(self, tokens: torch.Tensor, cache: Any, **inputs: torch.Tensor) -> tuple[torch.Tensor, Any]:
        """Process `tokens`, and return the next token's logits and the extended cache."""
        output = self.network(tokens, **inputs, **{self._cache_name: cache}, logits_to_keep=1, use_cache=True)
        return output.logits[:, -1], output[self._cache_name]

    @cached_property
    def float32_head(self) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The weight and bias of the last layer, in float32."""
        head = self.network.get_output_embeddings()
        return head.weight.float(), None if head.bias is None else head.bias.float()

    def render_prompt(self, request: Request) -> str:
        """Return the text to continue. A final assistant message is a prefill, and is left open."""
        messages = [dict(message) for message in request.messages]
        template = self.tokenizer.chat_template
        if request.tools and "tools" not in str(template):
            tools = "\n".join(orjson.dumps(tool["function"]).decode() for tool in request.tools)
            messages[0]["content"] = f"{_TOOL_INSTRUCTIONS.format(tools=tools)}\n\n{messages[0]['content']}"
        prefill = messages.pop()["content"] if messages[-1]["role"] == "assistant" else ""
        if not template:
            turns = [message["content"] for message in messages]
            return (self.tokenizer.bos_token or "") + "\n\n".join([*turns, prefill])
        try:
            options = {"tools": request.tools, "tokenize": False, "add_generation_prompt": True}
            return str(self.tokenizer.apply_chat_template(messages, **options) + prefill)
        except TemplateError as error:
            raise InputError(f"The chat template of local/{self.source} rejects the prompt: {error}") from None

    def encode_texts(self, texts: list[str]) -> list[list[int]]:
        return self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"] if texts else []

    def create_tensor(self, values: Any) -> torch.Tensor:
        return torch.tensor(values, device=self.device)

    def build_overflow_reply(self, token_count: int) -> Reply:
        error = f"The prompt has {token_count:,} tokens, and the model's context holds {self.context_length:,}."
        return Reply("prompt_too_long", served_by=self.source, error=error)


def select_dtype() -> torch.dtype:
    """bfloat16 is about three times faster where the processor has it, and far slower where it is emulated."""
    if torch.cuda.is_available():
        # By default torch also counts emulation, on GPUs below compute capability 8.0 such as the T4 and V100.
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    has_native_bfloat16 = any(
        getattr(torch.cpu, name, bool)() for name in ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    )
    return torch.bfloat16 if has_native_bfloat16 else torch.float32


def _pack_weights(network: torch.nn.Module) -> None:
    """oneDNN otherwise reorders each weight on every call, which is half the cost of generating a token."""
    pack, multiply = (getattr(torch.ops.mkldnn, name, None) for name in ("_reorder_linear_weight", "_linear_pointwise"))
    if pack is None or multiply is None:
        return
    for layer in network.modules():
        if type(layer) is torch.nn.Linear:
            layer.forward = partial(multiply, W=pack(layer.weight.detach(), None), B=layer.bias, **_NO_FUSION_OPTIONS)


def count_common_prefix(first: list[int], second: list[int]) -> int:
    differences = (index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


# The last one stays loaded, since a study opens its teacher once for each question.
load_model = lru_cache(maxsize=1)(LoadedModel)
