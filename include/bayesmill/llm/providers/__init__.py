"""Providers turn a request into a reply. Retries, the ledger and the budget are not their concern."""

from typing import Protocol

from bayesmill.llm.messages import Reply, Request
from bayesmill.llm.spec import ModelSpec
from bayesmill.registry import load_plugin


class Provider(Protocol):
    """A class in the `bayesmill.providers` entry points. It may also have `async def close(self)`."""

    def __init__(self, model: ModelSpec) -> None:
        """Raise a `bayesmill.Error` if `model` is unusable. This must be fast, and must not call the model."""

    async def complete(self, request: Request) -> Reply:
        """Return the reply to `request`, or raise `bayesmill.llm.faults.Fault` if the call fails."""


def build_provider(model: ModelSpec) -> Provider:
    provider: Provider = load_plugin("providers", "endpoint" if model.is_endpoint else model.provider)(model)
    return provider
