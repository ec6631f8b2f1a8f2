"""A resume with a higher `max_tokens` repeats only the truncated calls."""

import json
from zlib import crc32

import pytest

import bayesmill
from benchmarks.forecaster import forecast_shares
from support.billing import MeteredModel
from support.calls import serve_endpoint
from support.studies import write_study
from support.suites import build_suite

NETWORKS = [{"generate": {"nodes": [4], "treewidth": [1], "count": 4, "queries": 3}}]


def hash_prompt(body):
    return crc32(json.dumps(body["messages"]).encode())


def evaluate_with_cap(store, max_tokens, **options):
    models = [{"name": "fake/a", "max_tokens": max_tokens}, {"name": "fake/b", "max_tokens": 100}]
    return bayesmill.evaluate(build_suite(models, networks=NETWORKS, modes=["raw"], seed=1), store, **options)


def count_truncated(run, model):
    return len(run.table("results").query("model == @model and status == 'truncated'"))


def test_a_published_evaluation_repeats_only_truncated_calls(tmp_path):
    with serve_endpoint(MeteredModel(lambda body: [50, 150, 250][hash_prompt(body) % 3])) as server:
        run = evaluate_with_cap(tmp_path, 100, run_id="run")
        truncated_count = count_truncated(run, "fake/b")
        for max_tokens in (200, None):
            expected_count = len(server.requests) + count_truncated(run, "fake/a")
            assert expected_count > len(server.requests)
            run = evaluate_with_cap(tmp_path, max_tokens, run_id="run")
            assert (run.status, len(server.requests)) == ("complete", expected_count)
        assert (count_truncated(run, "fake/a"), count_truncated(run, "fake/b")) == (0, truncated_count)
        assert evaluate_with_cap(tmp_path, None, run_id="run").table("runs").calls[0] == expected_count
        assert count_truncated(evaluate_with_cap(tmp_path, None, regrade="run"), "fake/a") == 0
        assert len(server.requests) == expected_count
        with pytest.raises(bayesmill.InputError, match=r"models\[1\].max_tokens.*may rise"):
            evaluate_with_cap(tmp_path, 100, run_id="run")


def test_a_complete_run_with_no_truncated_reply_is_unchanged(tmp_path):
    with serve_endpoint(MeteredModel(lambda body: 50)):
        row = evaluate_with_cap(tmp_path, 100, run_id="run").table("runs")
        assert evaluate_with_cap(tmp_path, 200, run_id="run").table("runs").equals(row)


@pytest.mark.parametrize(("period", "is_published"), [(2, False), (25, True)])
def test_a_study_repeats_only_truncated_calls(tmp_path, period, is_published):
    def distill_with_cap(max_tokens):
        teacher = {"name": "fake/teacher", "max_tokens": max_tokens}
        return bayesmill.distill(write_study(tmp_path, teacher=teacher, budget={"usd": 5}), tmp_path / "store", "run")

    model = MeteredModel(lambda body: 50 if hash_prompt(body) % period else 150, write_text=forecast_shares)
    with serve_endpoint(model) as server:
        if is_published:
            assert json.loads(distill_with_cap(100).table("runs").summary[0])["unusable_replies"] > 0
        else:
            with pytest.raises(bayesmill.Error, match="raise the teacher's `max_tokens`, then resume"):
                distill_with_cap(100)
        answered = {hash_prompt(body) for body in server.requests if hash_prompt(body) % period}
        server.requests.clear()
        run = distill_with_cap(200)
    assert json.loads(run.table("runs").summary[0])["unusable_replies"] == 0
    assert server.requests and not answered & set(map(hash_prompt, server.requests))
    assert run.network.metadata["cost_usd"] == pytest.approx(model.billed_usd)
