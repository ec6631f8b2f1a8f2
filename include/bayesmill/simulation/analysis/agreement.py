"""Distances from a survey's table to a network's, to the baselines, and to resamples of the survey.

`observed` has variants on its first axis: the survey, then its bootstrap replicates. So has each distance.
"""

import math
from typing import Any

import numpy as np

_REPLICATE_COUNT = 100
_MAX_RAKING_ITERATIONS, _RAKING_TOLERANCE = 500, 1e-6
# Added to every cell, so that raking can reach a margin to which the network gives probability 0.
_RAKING_EPSILON = 1e-9


def compute_share_distances(
    observed: np.ndarray, predicted: np.ndarray, marginal: np.ndarray, sample_size: float, rng: np.random.Generator
) -> dict[str, Any]:
    """The independence model predicts the network's `marginal` for every subgroup."""
    return {
        "network": _compute_total_variation(observed, predicted),
        "independence": _compute_total_variation(observed, marginal),
        "uniform": _compute_total_variation(observed, np.array(1 / len(predicted))),
        "sampling_error": _compute_total_variation(_resample_table(observed[0], sample_size, rng), observed[0]).mean(),
    }


def compute_centered_distances(counts: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's distance from `predicted` raked to the survey's margins, and from the survey's topline.

    `counts` has the shape (variants, groups, states), and each result (variants, groups).
    """
    observed = counts / counts.sum(axis=(1, 2), keepdims=True)
    group_shares = np.maximum(observed.sum(axis=2, keepdims=True), 1e-300)
    raked, topline = _rake_table(predicted, observed) / group_shares, observed.sum(axis=1, keepdims=True)
    shares = observed / group_shares
    return _compute_total_variation(shares, raked), _compute_total_variation(shares, topline)


def compute_association_distances(
    observed: np.ndarray, predicted: np.ndarray, sample_size: float, rng: np.random.Generator
) -> dict[str, Any]:
    """`predicted` is first raked to the margins of `observed`, so that a topline error is not counted twice."""
    replicates = _resample_table(observed[0], sample_size, rng)
    product = observed.sum(axis=2, keepdims=True) * observed.sum(axis=1, keepdims=True)
    independence = _compute_total_variation(observed, product, (1, 2))
    return {
        "network": _compute_total_variation(observed, _rake_table(predicted, observed), (1, 2)),
        "independence": independence,
        # A uniform table has no association, so raking makes it the product of the margins.
        "uniform": independence,
        "sampling_error": _compute_total_variation(replicates, _rake_table(observed[0], replicates), (1, 2)).mean(),
    }


def compute_cramers_v(table: np.ndarray) -> float:
    row_sums, column_sums = table.sum(axis=1), table.sum(axis=0)
    if (size := min(np.count_nonzero(row_sums), np.count_nonzero(column_sums))) < 2:
        return 0.0
    expected = row_sums[:, None] * column_sums
    phi_squared = np.divide(table**2, expected, out=np.zeros(table.shape), where=expected > 0).sum() - 1
    return math.sqrt(max(0, phi_squared) / (size - 1))


def _compute_total_variation(
    observed: np.ndarray, predicted: np.ndarray, axis: int | tuple[int, int] = -1
) -> np.ndarray:
    """Return the mass of `observed` in excess of `predicted`."""
    return np.maximum(observed - predicted, 0).sum(axis=axis)


def _resample_table(observed: np.ndarray, sample_size: float, rng: np.random.Generator) -> np.ndarray:
    """Draw multinomial bootstrap replicates of `observed`, with the replicates on the first axis."""
    count = max(1, round(sample_size))
    return rng.multinomial(count, observed.ravel(), _REPLICATE_COUNT).reshape(-1, *observed.shape) / count


def _rake_table(table: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Scale `table` to the margins of each variant of `reference`, which keeps its odds ratios.

    This is iterative proportional fitting of one factor per row and column, so a step is one small matrix product.
    """
    row_margins, column_margins = np.einsum("vij->vi", reference), np.einsum("vij->vj", reference)
    table, column_factors = table + _RAKING_EPSILON, np.ones_like(column_margins)
    for _ in range(_MAX_RAKING_ITERATIONS):
        row_factors = row_margins / (column_factors @ table.T)
        column_sums = row_factors @ table
        total_error = np.abs(column_sums * column_factors - column_margins).sum()
        column_factors = column_margins / column_sums
        if total_error < _RAKING_TOLERANCE * column_margins.size:
            break
    return row_factors[:, :, None] * table * column_factors[:, None]
