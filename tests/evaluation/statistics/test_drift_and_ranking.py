import numpy as np
import pandas as pd

from bayesmill.evaluation.statistics.drift import compute_drift_verdicts
from bayesmill.evaluation.statistics.ranking import rank_arms
from benchmarks.simulated_results import compute_verdict_series


def simulate_verdicts(accuracies, question_count=100):
    draws = np.random.default_rng(0).random((len(accuracies), question_count))
    return compute_verdict_series(draws < np.array(accuracies)[:, None]).verdict.tolist()


def test_a_lasting_drop_stays_flagged_until_the_model_recovers():
    verdicts = simulate_verdicts([0.9] * 5 + [0.65] * 30 + [0.9] * 3)
    assert verdicts == ["no_history"] + ["steady"] * 4 + ["drift"] * 30 + ["steady"] * 3


def test_a_first_run_that_was_high_by_chance_raises_no_lasting_alarm():
    rng = np.random.default_rng(0)
    for _ in range(3):
        probabilities = rng.beta(0.7, 0.3, 200)
        correct = rng.random((74, 200)) < probabilities
    # The first run's count is 2.1 standard deviations above the mean of the others.
    verdicts = compute_verdict_series(correct[:25]).verdict.tolist()
    assert verdicts[1] == "drift" and "drift" not in verdicts[10:]


def test_an_outage_does_not_clear_an_alarm_or_join_the_reference():
    correct = np.array([[1.0] * 20] * 2 + [[0.0] * 20] * 20)
    correct[3:-1, :10] = np.nan
    last = compute_verdict_series(correct).iloc[-1]
    assert (last.verdict, last.accuracy_before, last.flagged_since) == ("drift", 1, "2")


def test_the_reference_is_the_last_fourteen_runs():
    last = compute_verdict_series(np.array([[0.0] * 20] * 3 + [[1.0] * 20] * 15)).iloc[-1]
    assert (last.nights, last.accuracy_before) == (14, 1)


def test_an_untestable_drop_is_inconclusive():
    assert compute_verdict_series(np.array([[1.0], [1.0], [0.0]])).verdict.tolist() == [
        "no_history",
        "steady",
        "inconclusive",
    ]
    arm = {"model": "m", "mode": "raw", "core": True, "baseline": False, "status": "answered"}
    results = pd.DataFrame({**arm, "pair_key": range(50), "correct": [True] + [False] * 49})
    history = pd.DataFrame({"run_id": ["first"], "pair_key": 0, "correct": True})
    assert compute_drift_verdicts(results, history).verdict[0] == "inconclusive"


def test_arms_are_ranked_on_their_common_questions():
    grades = {"skipped_hard": [1] * 7 + [0, None, None], "complete": [1] * 8 + [0, 0], "sparse": [1] + [None] * 9}
    rows = [
        {"model": model, "mode": "raw", "query_id": index, "replicate": 0, "baseline": False, "correct": correct}
        for model, values in grades.items()
        for index, correct in enumerate(values)
    ]
    ranks = rank_arms(pd.DataFrame(rows), ["model", "mode"]).drop(columns="mode")
    assert ranks.to_numpy().tolist() == [["complete", 1, 1, 8], ["skipped_hard", 2, 0.875, 8]]
