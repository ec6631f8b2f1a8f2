import json

import bayesmill
from bayesmill.steps.evaluation.pipeline import estimate_suite
from support.suites import build_suite, fake_endpoint  # noqa: F401

LABELS = {"strategy": "other", "strategy_quote": "Final Answer", "verification_loop": False, "solved_by_hand": False}


def test_a_judge_with_a_new_label_is_not_paid_again(endpoint, tmp_path):
    labels = json.dumps(LABELS | {"verification_quote": None, "by_hand_quote": None})
    endpoint.answer = lambda body: labels if body["model"] == "judge" else "Final Answer: 0.79"
    bayesmill.evaluate(build_suite(judge="fake/judge"), tmp_path, "first")
    suite = build_suite(judge={"name": "fake/judge", "label": "Renamed"})
    assert estimate_suite(suite, tmp_path, "first").total.calls == 0
    results = bayesmill.evaluate(suite, tmp_path, reuse="first").table("results")
    assert results[["labelled_by", "label_status"]].to_numpy().tolist() == [["Renamed", "model_labelled"]]
    assert len(endpoint.requests) == 2
