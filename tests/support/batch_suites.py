"""Suites at the batch tier, and a fixture that serves them."""

import pytest

from bayesmill.llm.batch.pending import BatchPendingError
from bayesmill.llm.budget.accounts import read_accounts
from bayesmill.steps.evaluation import pipeline, publishing
from bayesmill.store.open import open_store
from support.batch_server import MODELS, PRICE, serve_batches
from support.suites import build_suite

QUESTION_COUNT = 6


@pytest.fixture(name="server")
def batch_server(monkeypatch, request):
    """Runs skip the analyses, which take longer than the batches, unless the fixture's parameter is `all_tables`."""
    if getattr(request, "param", None) != "all_tables":
        for name in ("compute_drift", "compute_comparisons", "compute_breakdowns", "publish_leaderboard"):
            monkeypatch.setattr(publishing, name, lambda *arguments: [])
    monkeypatch.setattr("bayesmill.steps.runs.batches.FIRST_POLL_SECONDS", 0)
    monkeypatch.setattr("bayesmill.llm.batch.collection.SUBMISSION_GRACE_SECONDS", 0)
    with serve_batches() as server:
        for name, value in server.build_environment().items():
            monkeypatch.setenv(name, value)
        yield server


def build_model(provider, **settings):
    return {"name": MODELS[provider], "service_tier": "batch", "price": PRICE, **settings}


def build_batch_suite(provider, model_settings=None, **overrides):
    defaults = {"modes": ["raw"], "replicates": QUESTION_COUNT, "budget": {"usd": 5}, "backend": "elimination"}
    return build_suite([build_model(provider, **model_settings or {})], **defaults | overrides)


def assert_bill_matches(run, server):
    row, accounts = run.table("runs").iloc[0], read_accounts(run.store, run.run_id)
    assert (row.calls, row.lost_calls) == (server.billed_calls, 0)
    assert row.cost_usd == pytest.approx(server.billed_usd)
    assert accounts.committed.usd == pytest.approx(server.billed_usd)
    assert not accounts.batches


def submit_first_batch(suite, directory):
    run = pipeline.plan_run(open_store(directory), pipeline.load_suite(suite), "run")
    pipeline.generate_networks(run)
    pipeline.write_exact_answers(run)
    with pytest.raises(BatchPendingError):
        pipeline.ask_unit(run, pipeline.list_unit_references(run)[0])
    return run
