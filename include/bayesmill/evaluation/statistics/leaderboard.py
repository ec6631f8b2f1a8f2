"""Pools a suite's runs into standings whose intervals hold at every run at once.

A fixed-sample interval becomes a confidence sequence by taking its tail probability from Robbins's normal mixture
boundary, lowered by Siegmund's correction because the data are seen only after each run. A network is one cluster in
all runs, so repeating the fixed core reduces the noise of the replies, and never the uncertainty about other networks.
"""

import math
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from bayesmill.evaluation.statistics.intervals import TAIL_PROBABILITY, apply_holm_correction, estimate_clustered_mean
from bayesmill.evaluation.statistics.paired import estimate_clustered_difference
from bayesmill.evaluation.statistics.ranking import MIN_SHARE_OF_PLANNED
from bayesmill.evaluation.statistics.scores import ARM_COLUMNS, describe_arm_pair, list_differing_axes

ERROR_RATE = 2 * TAIL_PROBABILITY
#: The correlation of one question's repeated differences that the weights assume. It affects width, not coverage.
REPEAT_CORRELATION = 0.15
#: The expected overshoot of a Gaussian random walk, in standard deviations of one step.
_OVERSHOOT = 0.583


class ArmPool(NamedTuple):
    #: By question code: the number of graded replies, and their mean, which is NaN without any.
    counts: np.ndarray
    means: np.ndarray
    run_count: int


def compute_sequential_tail(run_count: int) -> float:
    """Return the one-sided tail probability after `run_count` runs. It is largest after about eight."""
    boundary = math.sqrt((1 + 1 / run_count) * math.log((1 + run_count) / ERROR_RATE**2))
    return float(ndtr(_OVERSHOOT / math.sqrt(run_count) - boundary))


def compute_sequential_p_value(p_value: float, run_count: int) -> float:
    """Return the smallest error rate at which the confidence sequence rejects, given a fixed-sample `p_value`."""
    boundary = _OVERSHOOT / math.sqrt(run_count) - ndtri(p_value / 2)
    return min(1.0, math.sqrt(1 + run_count) * math.exp(-(boundary**2) / (2 + 2 / run_count)))


def compute_standings(results: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of `leaderboard` and `leaderboard_comparisons`.

    `results` has the arm's columns, `run_id`, `baseline`, `cluster`, `question_id` and `correct`, oldest run first.
    """
    standings: list[dict[str, Any]] = []
    comparisons: list[dict[str, Any]] = []
    for _, rows in results.groupby("task", sort=False):
        task_standings, task_comparisons = _compute_task_standings(rows)
        standings += task_standings
        comparisons += task_comparisons
    return pd.DataFrame(standings), pd.DataFrame(comparisons)


def _compute_task_standings(results: pd.DataFrame) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    question_codes = results["question_id"].factorize()[0]
    clusters = np.zeros(question_codes.max() + 1, int)
    clusters[question_codes] = results["cluster"].factorize()[0]
    grades, (run_codes, run_ids) = results["correct"].astype(float).to_numpy(), results["run_id"].factorize()
    rows: dict[Any, dict[str, Any]] = {}
    pools: dict[Any, ArmPool] = {}
    for arm, planned in results.groupby(ARM_COLUMNS, sort=False).indices.items():
        if not len(graded := planned[~np.isnan(grades[planned])]):
            continue
        counts = np.bincount(question_codes[graded], minlength=len(clusters))
        sums = np.bincount(question_codes[graded], grades[graded], len(clusters))
        pool = ArmPool(counts, sums / np.where(counts, counts, np.nan), _count_distinct(run_codes[graded]))
        is_baseline = bool(results["baseline"].iloc[graded[0]])
        rows[arm] = dict(zip(ARM_COLUMNS, arm, strict=True)) | _score_pool(pool, clusters)
        first_run, last_run = run_ids[run_codes[graded[[0, -1]]]]
        rows[arm] |= {"baseline": is_baseline, "first_run": first_run, "last_run": last_run}
        rows[arm] |= dict.fromkeys(["rank", "rank_low", "rank_high"])
        if not is_baseline and len(graded) >= MIN_SHARE_OF_PLANNED * len(planned):
            pools[arm] = pool

    arms = sorted(pools, key=lambda arm: -rows[arm]["accuracy"])
    ranks, pairs = rank_pools([pools[arm] for arm in arms], clusters)
    for arm, rank_columns in zip(arms, ranks, strict=True):
        rows[arm] |= rank_columns
    comparisons = [
        describe_arm_pair(arms[first], arms[second]) | comparison
        for (first, second), comparison in pairs.items()
        if len(list_differing_axes(arms[first], arms[second])) == 1
    ]
    order = sorted(rows.values(), key=lambda row: (row["baseline"], row["rank"] or math.inf, -row["accuracy"]))
    return order, comparisons


def rank_pools(
    pools: list[ArmPool], clusters: np.ndarray
) -> tuple[list[dict[str, int]], dict[tuple[int, int], dict[str, Any]]]:
    """Return each pool's rank with its interval, and the comparisons by pair of indices.

    Two pools with no common question keep their order in `pools`, and are never separated.
    """
    indices = np.arange(len(pools), dtype=float)
    differences, p_values, comparisons = indices - indices[:, None], np.ones((len(pools), len(pools))), {}
    for first, second in combinations(range(len(pools)), 2):
        if comparison := compare_pools(pools[first], pools[second], clusters):
            differences[first, second], differences[second, first] = comparison["difference"], -comparison["difference"]
            p_values[first, second] = p_values[second, first] = comparison["p_value"]
            comparisons[first, second] = comparison
    ranks = [
        compute_rank(np.delete(differences[index], index), np.delete(p_values[index], index))
        for index in range(len(pools))
    ]
    return ranks, comparisons


def compute_rank(leads: np.ndarray, p_values: np.ndarray) -> dict[str, int]:
    """Return one arm's rank with its interval, from its paired difference with each other arm."""
    leads = leads.round(12)
    separated_leads = leads[apply_holm_correction(p_values) < ERROR_RATE]
    low, high = 1 + int((separated_leads < 0).sum()), 1 + len(leads) - int((separated_leads > 0).sum())
    return {"rank": 1 + int((leads < 0).sum()), "rank_low": low, "rank_high": high}


def _count_distinct(codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(codes)))


def _compute_weights(reply_counts: np.ndarray) -> np.ndarray:
    """Return the number of independent replies that each question's replies are worth."""
    return reply_counts / (1 + (reply_counts - 1) * REPEAT_CORRELATION)


def _score_pool(pool: ArmPool, clusters: np.ndarray) -> dict[str, Any]:
    is_graded, tail = pool.counts > 0, compute_sequential_tail(pool.run_count)
    weights = _compute_weights(pool.counts[is_graded])
    estimate = estimate_clustered_mean(pool.means[is_graded], clusters[is_graded], weights, tail)
    return {
        "runs": pool.run_count,
        "graded": int(pool.counts.sum()),
        "questions": int(is_graded.sum()),
        "networks": _count_distinct(clusters[is_graded]),
        "accuracy": estimate.value,
        "accuracy_low": estimate.low,
        "accuracy_high": estimate.high,
    }


def compare_pools(first: ArmPool, second: ArmPool, clusters: np.ndarray) -> dict[str, Any] | None:
    if not (is_common := (first.counts > 0) & (second.counts > 0)).any():
        return None
    weights = _compute_weights(2 / (1 / first.counts[is_common] + 1 / second.counts[is_common]))
    run_count, differences = min(first.run_count, second.run_count), (first.means - second.means)[is_common]
    tail = compute_sequential_tail(run_count)
    estimate, p_value = estimate_clustered_difference(differences, clusters[is_common], weights, tail)
    return {
        "runs": run_count,
        "pairs": len(differences),
        "networks": _count_distinct(clusters[is_common]),
        "difference": estimate.value,
        "difference_low": estimate.low,
        "difference_high": estimate.high,
        "p_value": compute_sequential_p_value(p_value, run_count),
    }
