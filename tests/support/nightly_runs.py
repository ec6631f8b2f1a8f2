"""Runs a small suite against models whose accuracy and serving provider a test controls."""

from contextlib import contextmanager

import pytest

import bayesmill
from benchmarks.endpoint import ScriptedEndpoint, build_json_response
from support.scripted_models import ADVERSARIAL_TEXT
from support.suites import build_correct_responder, build_suite

SUITE = build_suite(
    ["fake/a", "fake/b"],
    name="nightly",
    backend="elimination",
    networks=[{"generate": {"nodes": 4, "count": 16, "queries": 1}}],
)


@contextmanager
def serve_nightly_models(store):
    """Yield a function that runs the suite. The models in `wrong` answer every question wrongly."""
    answer_correctly = build_correct_responder(SUITE, store)

    def run_nightly_suite(run_id, wrong="b", provider="Alpha", reuse=None, **changes):
        def answer(body):
            text = f"{ADVERSARIAL_TEXT} No idea." if body["model"] in wrong else answer_correctly(body)
            choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            return build_json_response({"choices": [choice], "provider": provider})

        endpoint.answer = answer
        return bayesmill.evaluate(SUITE | changes, store, run_id, reuse=reuse)

    with ScriptedEndpoint(priced=False) as endpoint, pytest.MonkeyPatch.context() as patch:
        for name, value in endpoint.environment("fake").items():
            patch.setenv(name, value)
        yield run_nightly_suite
