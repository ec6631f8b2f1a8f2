"""Simulates results with a known true accuracy, to check the evaluation's statistics."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bayesmill.evaluation.statistics.capacity import estimate_capacity
from bayesmill.evaluation.statistics.drift import FALSE_ALARM_RATE, compute_drift_verdicts, compute_null_distribution
from bayesmill.evaluation.statistics.intervals import estimate_clustered_mean
from bayesmill.evaluation.statistics.paired import estimate_clustered_difference
from benchmarks.simulated_adaptive import ResponseCurve, contains_capacity

#: By name, a function that draws the accuracy of `count` networks, and its true mean.
POPULATIONS = {
    "independent questions": (lambda rng, count: np.full(count, 0.7), 0.7),
    "networks differ": (lambda rng, count: rng.beta(1.4, 0.6, count), 0.7),
    "nearly perfect": (lambda rng, count: rng.beta(9.7, 0.3, count), 0.97),
    "rare networks fail whole": (lambda rng, count: 0.99 * (rng.random(count) > 0.05), 0.99 * 0.95),
}
#: By name, a function that draws two models' accuracies on `count` networks, and their true mean difference.
PAIRED_POPULATIONS = {
    "networks differ": (lambda rng, count: (rng.beta(1.4, 0.6, count), rng.beta(1.2, 0.8, count)), 0.1),
    "shared difficulty": (lambda rng, count: np.outer([1, 0.9], rng.beta(1.4, 0.6, count)), 0.07),
    "nearly perfect": (lambda rng, count: (rng.beta(9.9, 0.1, count), rng.beta(9.5, 0.5, count)), 0.04),
    "rare networks fail whole": (lambda rng, count: (np.ones(count), rng.random(count) > 0.1), 0.1),
    "rare failures amid noise": (lambda rng, count: (np.full(count, 0.95), 0.95 * (rng.random(count) > 0.1)), 0.095),
}


def measure_accuracy_coverage(
    population: str, network_count: int, trial_count: int, seed: int = 0
) -> tuple[float, float]:
    """Return the coverage of the clustered interval, and of one that ignores the clusters."""
    rng, (draw, truth) = np.random.default_rng(seed), POPULATIONS[population]
    covered_count = np.zeros(2)
    for _ in range(trial_count):
        clusters = np.repeat(np.arange(network_count), rng.integers(3, 12, network_count))
        outcomes = rng.random(len(clusters)) < draw(rng, network_count)[clusters]
        estimates = (
            estimate_clustered_mean(outcomes, clusters),
            estimate_clustered_mean(outcomes, np.arange(len(outcomes))),
        )
        covered_count += [estimate.low <= truth <= estimate.high for estimate in estimates]
    return covered_count[0] / trial_count, covered_count[1] / trial_count


def measure_difference_coverage(
    population: str, network_count: int, trial_count: int, seed: int = 0
) -> tuple[float, float]:
    """Return the paired interval's coverage, and its mean width relative to a t interval on the networks' means."""
    rng, (draw, truth) = np.random.default_rng(seed), PAIRED_POPULATIONS[population]
    covered_count, widths = 0, np.zeros(2)
    clusters = np.repeat(np.arange(network_count), 6)
    for _ in range(trial_count):
        first, second = (rng.random(len(clusters)) < side[clusters] for side in draw(rng, network_count))
        differences = first.astype(int) - second
        estimate, _ = estimate_clustered_difference(differences, clusters)
        covered_count += estimate.low <= truth <= estimate.high
        standard_error = differences.reshape(-1, 6).mean(axis=1).std() / max(network_count - 1, 1) ** 0.5
        widths += [estimate.high - estimate.low, 2 * stdtrit(network_count - 1, 0.975) * standard_error]
    return covered_count / trial_count, widths[0] / widths[1]


def measure_capacity_coverage(network_count: int, curve: ResponseCurve, trial_count: int, seed: int = 0) -> float:
    """Each network has six queries of similar difficulty. The true capacity is 64 to 1,024 multiplications."""
    rng, covered_count = np.random.default_rng(seed), 0
    clusters = np.repeat(np.arange(network_count), 6)
    for log_capacity in rng.uniform(6, 10, trial_count):
        doublings = (rng.uniform(3, 13, network_count)[clusters] + rng.normal(0, 1, len(clusters))).clip(0)
        outcomes = curve.draw_outcomes(log_capacity, doublings, clusters, rng)
        covered_count += contains_capacity(estimate_capacity(outcomes, 2**doublings, clusters), log_capacity)
    return covered_count / trial_count


def _draw_grades(question_count: int, history_length: int, drop: float, rng: np.random.Generator) -> np.ndarray:
    """Return one arm's grades by run and question. Its accuracy falls by `drop` in the last run, and 3% are NaN.

    The mean accuracy is 70%, and the accuracy per question has a U-shaped distribution.
    """
    probabilities = np.tile(rng.beta(0.7, 0.3, question_count), (history_length + 1, 1))
    probabilities[-1] *= 1 - drop / 0.7
    return np.where(rng.random(probabilities.shape) < 0.03, np.nan, rng.random(probabilities.shape) < probabilities)


def measure_rejection_rate(
    question_count: int, arm_count: int, history_length: int, drop: float, trial_count: int, seed: int = 0
) -> float:
    """Like `measure_alarm_rate`, but apply the exact test to arrays, which allows many more trials."""
    rng = np.random.default_rng(seed)

    def compute_p_value() -> float:
        grades = _draw_grades(question_count, history_length, drop, rng)
        is_graded, is_correct = ~np.isnan(grades), grades == 1
        masses = compute_null_distribution(is_graded[-1], is_graded.sum(axis=0), is_correct.sum(axis=0))
        return masses[: is_correct[-1].sum() + 1].sum()

    p_values = [min(compute_p_value() for _ in range(1 if drop else arm_count)) for _ in range(trial_count)]
    return float(np.mean(np.array(p_values) <= FALSE_ALARM_RATE / arm_count))


def measure_alarm_rate(
    question_count: int, arm_count: int, history_length: int, drop: float, trial_count: int, seed: int = 0
) -> float:
    """Return the share of runs with an alarm. With a `drop` in the first arm's accuracy, only its alarms count."""
    rng, alarm_count = np.random.default_rng(seed), 0
    keys, drops = np.arange(arm_count * question_count), [drop, *[0] * (arm_count - 1)]
    for _ in range(trial_count):
        correct = np.hstack([_draw_grades(question_count, history_length, arm_drop, rng) for arm_drop in drops])
        earlier = {"run_id": np.repeat(np.arange(history_length), len(keys)), "pair_key": np.tile(keys, history_length)}
        current = {"model": keys // question_count, "mode": "raw", "core": True, "baseline": False, "pair_key": keys}
        verdicts = compute_drift_verdicts(
            pd.DataFrame({**current, "correct": correct[-1], "status": "answered"}),
            pd.DataFrame({**earlier, "correct": correct[:-1].ravel()}),
        )
        alarm_count += (verdicts.verdict.head(1) if drop else verdicts.verdict).eq("drift").any()
    return alarm_count / trial_count


def compute_verdict_series(correct: np.ndarray) -> pd.DataFrame:
    """Return one model's row of `drift` for each run. `correct` has a row per run and a column per question."""
    arm = {"model": "model", "mode": "raw", "core": True, "baseline": False, "status": "answered"}
    history = pd.DataFrame(columns=["run_id", "pair_key", "correct"])
    verdicts = []
    for run_index, grades in enumerate(correct.astype(float)):
        results = pd.DataFrame({"run_id": str(run_index), "pair_key": np.arange(len(grades)), "correct": grades})
        verdicts.append(compute_drift_verdicts(results.assign(**arm), history))
        results["verdict"] = verdicts[-1].verdict[0]
        history = pd.concat([history, results], ignore_index=True) if run_index else results
    return pd.concat(verdicts, ignore_index=True)


def measure_flagged_share(question_count: int, drop: float, trial_count: int, seed: int = 0) -> float:
    """Return the flagged share of 60 consecutive runs, after 14 runs at 70% accuracy and a lasting `drop`."""
    rng, shares = np.random.default_rng(seed), []
    for _ in range(trial_count):
        probabilities = np.tile(rng.beta(0.7, 0.3, question_count), (74, 1))
        probabilities[14:] *= 1 - drop / 0.7
        shares.append(
            compute_verdict_series(rng.random(probabilities.shape) < probabilities).verdict[14:].eq("drift").mean()
        )
    return float(np.mean(shares))
