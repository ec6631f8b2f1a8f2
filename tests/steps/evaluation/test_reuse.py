import json
from collections import Counter
from contextlib import nullcontext
from dataclasses import asdict, replace
from itertools import count
from types import SimpleNamespace

import pytest

import bayesmill
from bayesmill.sandbox.runner import ScriptResult
from bayesmill.steps.evaluation import planning
from bayesmill.steps.evaluation.pipeline import estimate_suite, generate_questions
from bayesmill.steps.evaluation.planning import load_suite, plan_run
from bayesmill.store import runs
from bayesmill.store.open import open_store
from benchmarks.endpoint import build_error_response
from support.suites import build_suite, build_tool_call, fake_endpoint  # noqa: F401

NETWORKS = [{"generate": {"nodes": 4, "count": 2, "queries": 2}}]
LABELS = {"strategy": "other", "strategy_quote": "Final Answer", "verification_loop": False, "solved_by_hand": False}


@pytest.fixture
def calls(endpoint):
    """Count the calls by model. Every reply is distinct, so each trace costs one call to the judge."""
    counts = Counter()

    def answer(body):
        counts[body["model"]] += 1
        if body["model"] == "judge":
            return json.dumps(LABELS | {"verification_quote": None, "by_hand_quote": None})
        return f"I am {body['model']}. Final Answer: 0.{counts.total():04}"

    endpoint.answer = answer
    return counts


def get_estimated_calls(suite, store, reuse):
    return {title: cost.calls for title, cost in estimate_suite(suite, store, reuse).models.items()}


def test_a_new_model_gets_the_same_fresh_questions_and_is_the_only_one_paid(calls, tmp_path):
    suite = build_suite(["fake/a"], networks=NETWORKS, fresh=0.5, judge="fake/judge")
    earlier = plan_run(store := open_store(tmp_path), load_suite(suite), "old")
    manifest = replace(earlier.manifest, started_at="2020-01-01T00:00:00+00:00")
    store.write_object(runs.get_manifest_key("old"), runs.dump_record(asdict(manifest)))
    first = bayesmill.evaluate(suite, store, "old")
    calls.clear()

    suite |= {"models": ["fake/b", "fake/a"], "budget": {"calls": 8}}
    assert get_estimated_calls(suite, store, "old") == {"fake/b": 4, "fake/a": 0, "fake/judge (judge)": 4}
    assert "Reuses 4 results of old" in str(estimate_suite(suite, store, "old"))
    second = bayesmill.evaluate(suite, store, reuse="old")
    assert calls == {"b": 4, "judge": 4}
    assert second.table("runs").calls.tolist() == [8]
    results, first_ids = second.table("results"), set(first.table("queries").question_id)
    assert results.groupby("model").question_id.agg(set).tolist() == [first_ids, first_ids]
    assert set(generate_questions(suite, store).table("queries").question_id) != first_ids
    assert results.fillna({"reused_from": ""}).groupby("model").reused_from.agg(set).tolist() == [{"old"}, {""}]
    assert (results.label_status == "model_labelled").all()
    assert second.table("scores").set_index("model").reused.to_dict() == {"fake/b": 0, "fake/a": 4}
    assert second.table("drift").model.tolist() == ["fake/b"]
    assert second.table("comparisons").pairs.tolist() == [4]


def test_a_new_prompt_or_setting_is_paid_and_a_chain_of_reuse_names_the_origin(calls, tmp_path):
    suite = build_suite(["fake/a", "fake/b"], networks=NETWORKS)
    bayesmill.evaluate(suite, tmp_path, "first")
    suite |= {"prompts": ["elimination_hint", "plain"], "shard_size": 3}
    bayesmill.evaluate(suite, tmp_path, "second", reuse="first")
    assert calls == {"a": 8, "b": 8}
    suite["models"] = [{"name": "fake/a", "label": "renamed"}, {"name": "fake/b", "temperature": 0.3}]
    results = bayesmill.evaluate(suite, tmp_path, reuse="second").table("results")
    assert calls == {"a": 8, "b": 16}
    origins = results.dropna(subset="reused_from").groupby(["model", "prompt_style"]).reused_from.agg(set)
    assert origins.to_dict() == {("renamed", "elimination_hint"): {"second"}, ("renamed", "plain"): {"first"}}


def test_a_mistyped_model_is_corrected_without_paying_for_the_others(calls, endpoint, tmp_path):
    answer = endpoint.answer
    endpoint.answer = lambda body: build_error_response(404, "Unknown") if body["model"] == "typo" else answer(body)
    assert not bayesmill.evaluate(build_suite(["fake/a", "fake/typo"]), tmp_path, "first").finished
    corrected = build_suite(["fake/a", "fake/b"])
    with pytest.raises(bayesmill.InputError, match="--reuse first"):
        bayesmill.evaluate(corrected, tmp_path, "first")
    assert not bayesmill.evaluate(corrected | {"budget": {"calls": 0}}, tmp_path, "second", reuse="first").finished
    assert bayesmill.evaluate(corrected, tmp_path, "second").finished
    assert calls == {"a": 1, "b": 1}


def test_reuse_is_refused_for_other_questions_or_an_unusable_run(tmp_path):
    suite = build_suite(["baseline/prior"])
    bayesmill.evaluate(suite, tmp_path, "first")
    generate_questions(suite, tmp_path, "questions")
    for changes, options, message in [
        ({"seed": 5}, {"reuse": "first"}, "changed: seed"),
        ({}, {"reuse": "questions"}, "of kind 'generate'"),
        ({}, {"reuse": "frist"}, "first"),
        ({}, {"reuse": "first", "regrade": "first"}, "Set only one"),
        ({}, {"reuse": "first", "run_id": "first"}, "cannot reuse itself"),
    ]:
        with pytest.raises(bayesmill.InputError, match=message):
            bayesmill.evaluate(suite | changes, tmp_path, **options)
    (tmp_path / "work/first/networks.jsonl").unlink()
    with pytest.raises(bayesmill.InputError, match="work files"):
        bayesmill.evaluate(suite, tmp_path, reuse="first")


@pytest.fixture
def turns(endpoint, monkeypatch):
    """Count the calls by turn. A tool loop runs two scripts, whose output differs each time, and then answers."""
    counts, outputs = Counter(), map(str, count())
    sandbox = SimpleNamespace(run_script=lambda code: ScriptResult("ok", next(outputs), "", 0.0))
    monkeypatch.setattr(planning, "Sandbox", lambda limits: nullcontext(sandbox))

    def answer(body):
        counts[turn := 1 + sum(message["role"] == "tool" for message in body["messages"])] += 1
        code = json.dumps({"code": f"print({turn}, time.time())"})
        return build_tool_call("python", code) if "tools" in body and turn < 3 else "Final Answer: 0.5"

    endpoint.answer = answer
    return counts


def build_tool_suite(model, call_count, **overrides):
    fields = {"networks": NETWORKS, "modes": ["tools"], "tools": ["python"], "budget": {"calls": call_count}}
    return build_suite([model], **fields | overrides)


def test_an_interrupted_tool_loop_continues_through_regrades_and_chains_of_reuse(turns, tmp_path):
    first = bayesmill.evaluate(build_tool_suite("fake/a", 6), tmp_path, "first")
    assert first.table("results").query("status == 'over_budget'").turns.sum() > 0
    bayesmill.evaluate(build_tool_suite("fake/a", 0), tmp_path, "regrade", regrade="first")
    bayesmill.evaluate(build_tool_suite("fake/a", 1), tmp_path, "second", reuse="regrade")
    # The ledgers and the indices of the questions all differ from those of the earlier runs.
    suite = build_tool_suite({"name": "fake/a", "label": "renamed"}, 100, shard_size=1)
    last = bayesmill.evaluate(suite, tmp_path, reuse="second")
    assert turns == {1: 4, 2: 4, 3: 4}
    assert last.table("runs").calls.tolist() == [5]
    assert last.table("results").turns.tolist() == [3] * 4


@pytest.mark.parametrize(("mode", "expected"), [("raw", {1: 8}), ("tools", {1: 4, 2: 4, 3: 8})])
def test_a_higher_max_tokens_repeats_only_the_truncated_turns_that_were_reused(
    turns, endpoint, tmp_path, mode, expected
):
    answer = endpoint.answer

    def truncate_last_turn(body):
        reply = answer(body)
        is_truncated = isinstance(reply, str) and body["max_tokens"] == 100
        return {"content": "So", "finish_reason": "length"} if is_truncated else reply

    endpoint.answer = truncate_last_turn
    suite = build_tool_suite({"name": "fake/a", "max_tokens": 100}, 100, modes=[mode])
    assert set(bayesmill.evaluate(suite, tmp_path, "first").table("results").status) == {"truncated"}
    bayesmill.evaluate(suite, tmp_path, "second", reuse="first")
    bayesmill.evaluate(suite, tmp_path, "third", reuse="second")
    raised = bayesmill.evaluate(suite | {"models": [{"name": "fake/a", "max_tokens": 200}]}, tmp_path, "third")
    assert "truncated" not in set(raised.table("results").status)
    assert turns == expected
