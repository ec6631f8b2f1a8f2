"""Simulates nights of the shipped nightly suite: 20 fixed networks and 6 fresh ones, with 5 questions on each."""

from collections.abc import Iterator, Sequence
from itertools import count, islice

import numpy as np
from scipy.special import ndtri

from bayesmill.evaluation.statistics.leaderboard import ArmPool, compare_pools, compute_rank
from bayesmill.evaluation.statistics.paired import estimate_clustered_difference

CORE_COUNT, FRESH_COUNT, QUESTION_COUNT = 20, 6, 5
#: Shares of the variance of a latent score. Network and question difficulty take 0.25 each. The rest is divided among
#: a model's affinity for a network, its affinity for a question, and the noise of one reply.
SCENARIOS = {
    "replies vary": (0.0, 0.0, 0.5),
    "models have strengths": (0.03, 0.12, 0.35),
    "deterministic models": (0.1, 0.4, 0.0),
}


def iterate_nights(
    scenario: str, accuracies: Sequence[float], rng: np.random.Generator
) -> Iterator[tuple[list[ArmPool], np.ndarray]]:
    """Yield each model's pool and the clusters, after each night. `accuracies` are the means over all networks."""
    network_share, question_share, noise_share = SCENARIOS[scenario]
    model_count, thresholds = len(accuracies), ndtri(accuracies)[:, None]

    def draw_scores(network_count: int) -> np.ndarray:
        shapes = [(rows, network_count, columns) for rows in (1, model_count) for columns in (1, QUESTION_COUNT)]
        variances = (0.25, 0.25, network_share, question_share)
        terms = (rng.normal(0, variance**0.5, shape) for variance, shape in zip(variances, shapes, strict=True))
        return sum(terms).reshape(model_count, -1)

    def draw_grades(scores: np.ndarray) -> np.ndarray:
        return scores + rng.normal(0, noise_share**0.5, scores.shape) < thresholds

    core_scores = draw_scores(CORE_COUNT)
    core_sums, fresh_grades = np.zeros_like(core_scores), []
    for night in count(1):
        core_sums += draw_grades(core_scores)
        fresh_grades.append(draw_grades(draw_scores(FRESH_COUNT)))
        means = np.hstack([core_sums / night, *fresh_grades])
        clusters = np.arange(means.shape[1]) // QUESTION_COUNT
        counts = np.where(clusters < CORE_COUNT, night, 1)
        yield [ArmPool(counts, row, night) for row in means], clusters


def _rank_first_pool(pools: list[ArmPool], clusters: np.ndarray) -> tuple[dict[str, int], dict[str, float]]:
    """Return the rank of the first pool and its comparison with the second, without comparing the other pairs."""
    comparisons = [compare_pools(pools[0], other, clusters) for other in pools[1:]]
    leads, p_values = np.array([[row["difference"], row["p_value"]] for row in comparisons]).T
    return compute_rank(leads, p_values), comparisons[0]


def measure_daily_coverage(scenario: str, night_count: int, trial_count: int, seed: int = 0) -> np.ndarray:
    """Return the shares of series in which an interval covers on every night. Three of four models are equal.

    The intervals are a paired difference, a rank, and a fixed-sample paired difference on the same results.
    """
    rng, covered = np.random.default_rng(seed), np.ones((trial_count, 3), bool)
    for trial in range(trial_count):
        for pools, clusters in islice(iterate_nights(scenario, [0.7, 0.7, 0.7, 0.4], rng), night_count):
            rank, comparison = _rank_first_pool(pools, clusters)
            fixed, _ = estimate_clustered_difference(pools[0].means - pools[1].means, clusters, pools[0].counts)
            covered[trial] &= [
                comparison["difference_low"] <= 0 <= comparison["difference_high"],
                rank["rank_low"] == 1 and rank["rank_high"] >= 3,
                fixed.low <= 0 <= fixed.high,
            ]
    return covered.mean(axis=0)


def measure_nights_to_separate(
    scenario: str, gap: float, max_night_count: int, trial_count: int, seed: int = 0
) -> np.ndarray:
    """Return the first night of each series on which the best of four models has the rank interval 1 to 1."""
    rng, nights = np.random.default_rng(seed), np.full(trial_count, np.inf)
    for trial in range(trial_count):
        series = iterate_nights(scenario, [0.75 + gap, 0.75, 0.6, 0.35], rng)
        for night, (pools, clusters) in enumerate(islice(series, max_night_count), 1):
            if _rank_first_pool(pools, clusters)[0]["rank_high"] == 1:
                nights[trial] = night
                break
    return nights
