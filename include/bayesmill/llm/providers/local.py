"""Runs a Hugging Face model, or a model directory, in process."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any

from bayesmill.errors import InputError, MissingExtra
from bayesmill.llm.messages import Reply, Request
from bayesmill.llm.providers.batching import RequestBatcher
from bayesmill.llm.spec import ModelSpec

# Loading a model is not thread-safe, and one batch already uses every core.
_MODEL_LOCK = Lock()


class LocalProvider:
    def __init__(self, model: ModelSpec) -> None:
        if not (find_spec("torch") and find_spec("transformers")):
            raise MissingExtra(model.name, "local")
        if model.extra or model.reasoning_effort:
            raise InputError(f"{model.name} runs in process, and takes no `extra` or `reasoning_effort`. Remove it.")
        directory = model.spec_directory / Path(model.model).expanduser()
        if not directory.is_dir() and model.model.startswith((".", "/", "~")):
            raise InputError(f"{model.name}: the directory {directory} does not exist.")
        self._model, self._source = model, str(directory) if directory.is_dir() else model.model
        self._loaded_model: Any = None
        self._batcher = RequestBatcher(self._process_batch)

    async def complete(self, request: Request) -> Reply:
        return await self._batcher.submit_request(request)

    def _process_batch(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        with _MODEL_LOCK:
            # Imported here, because planning a run checks the provider and should not wait for torch.
            from bayesmill.llm.transformer.generation import generate_replies
            from bayesmill.llm.transformer.model import load_model
            from bayesmill.llm.transformer.scoring import score_choices

            model = self._loaded_model = self._loaded_model or load_model(self._source)
            choice_requests = {index: request for index, request in enumerate(requests) if request.choices}
            yield from score_choices(model, choice_requests)
            generation_requests = {index: request for index, request in enumerate(requests) if not request.choices}
            yield from generate_replies(model, generation_requests, self._model.token_cap, self._model.temperature or 0)
