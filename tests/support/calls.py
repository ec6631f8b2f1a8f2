"""Calls a model through the ledger and the budget, as a step does."""

from contextlib import contextmanager

import pytest

from bayesmill.llm import retries
from bayesmill.llm.event_loop import run_async
from bayesmill.llm.messages import Request
from bayesmill.llm.spec import Budget, ModelSpec
from bayesmill.steps.runs.concurrency import run_jobs
from bayesmill.steps.runs.model_calls import build_call_settings, open_model
from bayesmill.steps.runs.run import open_run, start_run
from bayesmill.store.open import open_store
from benchmarks.endpoint import ScriptedEndpoint


def build_request(text, **fields):
    return Request([{"role": "user", "content": str(text)}], **fields)


def echo_prompt(body):
    return body["messages"][-1]["content"]


@contextmanager
def serve_endpoint(answer=echo_prompt, provider="fake", **endpoint_options):
    """Yield a scripted endpoint for the models of `provider`, with short retry delays."""
    with ScriptedEndpoint(answer, **endpoint_options) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment(provider).items():
            patch.setenv(name, value)
        patch.setattr(retries, "FIRST_DELAY_SECONDS", 0.002)
        yield server


def start_test_run(location, run_id="run", models=(), **budget):
    settings = build_call_settings(models, Budget(**budget or {"calls": 100_000}))
    return start_run(
        open_store(location), "evaluate", "test", {}, identity={}, settings=settings, inputs={}, run_id=run_id
    )


async def ask_async(run, requests, unit="unit", replies_from=(), **model):
    """Return the replies in the order of `requests`, which may also be strings or numbers."""

    async def ask_indexed(index, request):
        return index, await ask(request if isinstance(request, Request) else build_request(request))

    spec = ModelSpec.model_validate({"name": "fake/model", **model})
    async with open_model(run, spec, unit, replies_from=[open_run(run.store, name) for name in replies_from]) as ask:
        jobs = (ask_indexed(index, request) for index, request in enumerate(requests))
        replies = dict([pair async for pair in run_jobs(jobs, 2 * ask.concurrency)])
    return [replies[index] for index in range(len(replies))]


def ask_all(run, requests, **options):
    return run_async(ask_async(run, requests, **options))
