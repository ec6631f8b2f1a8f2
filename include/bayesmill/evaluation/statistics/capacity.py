"""Estimates a model's capacity: the difficulty at which its accuracy falls to 0.5.

The profile likelihood interval over a `CurveFamily` needs no standard error, so it also works under complete separation
or constant accuracy. It is widened by the design effect of clustering by network.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax, stdtrit

from bayesmill.evaluation.statistics.curves import STEPS_PER_DOUBLING, CurveFamily, round_to_steps
from bayesmill.evaluation.statistics.intervals import TAIL_PROBABILITY

_SLOPES = np.geomspace(0.1, 64, 24)
_AMPLITUDES = np.array([0.5 - 1e-9, 0.49, 0.47, *np.linspace(0.44, 0.04, 11), 0.01])
#: The candidates beyond each end of the tested range, in steps.
_EXTRAPOLATION_STEPS = 2 ** np.arange(7)


@dataclass(frozen=True)
class CapacityEstimate:
    """In multiplications. A value outside the tested range is None, which makes the interval one-sided."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


def estimate_capacity(correct: ArrayLike, multiplications: ArrayLike, clusters: ArrayLike) -> CapacityEstimate:
    outcomes = np.asarray(correct, float)
    costs = np.maximum(np.asarray(multiplications, float), 1)
    levels = round_to_steps(costs)
    cluster_indices = np.unique(np.asarray(clusters), return_inverse=True)[1]
    if not len(levels) or (lowest := levels.min()) == (highest := levels.max()) or cluster_indices.max() == 0:
        return CapacityEstimate()

    candidates = np.r_[lowest - _EXTRAPOLATION_STEPS[::-1], lowest : highest + 1, highest + _EXTRAPOLATION_STEPS]
    log_likelihoods, expected = _fit_curves(outcomes, levels - lowest, candidates - lowest)
    log_likelihoods /= _estimate_design_effect(outcomes, expected, cluster_indices)
    deviance = 2 * (log_likelihoods.max() - log_likelihoods.max(axis=(1, 2)))
    plausible_indices = np.flatnonzero(deviance <= stdtrit(cluster_indices.max(), TAIL_PROBABILITY) ** 2)
    # The exact bounds lie between grid points, so round outwards.
    low = candidates[max(plausible_indices[0] - 1, 0)]
    high = candidates[min(plausible_indices[-1] + 1, len(candidates) - 1)]
    # The median of the profile over equal slopes has a smaller error than the maximum, which is jagged.
    weights = softmax(log_likelihoods.diagonal(axis1=1, axis2=2).max(axis=1))
    median = np.clip(np.interp(0.5, weights.cumsum() - weights / 2, candidates), low, high)
    is_in_range = all(lowest <= level <= highest for level in (median, candidates[deviance.argmin()]))

    def clip_to_tested_range(level: float) -> float:
        return float(np.clip(2 ** (level / STEPS_PER_DOUBLING), costs.min(), costs.max()))

    return CapacityEstimate(
        clip_to_tested_range(median) if is_in_range else None,
        clip_to_tested_range(low) if low >= lowest else None,
        clip_to_tested_range(high) if high <= highest else None,
    )


def _fit_curves(outcomes: np.ndarray, levels: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the penalized log likelihood by candidate and both slopes, and each outcome's fitted probability."""
    family = _build_family(int(candidates.max()))
    easy, hard = sides = family.compute_log_likelihoods(outcomes, levels, candidates)
    totals = easy.max(axis=2)[:, :, None] + hard.max(axis=2)[:, None, :] + family.log_slope_ratio_prior
    best, *slopes = np.unravel_index(totals.argmax(), totals.shape)
    offsets = levels - candidates[best]
    easy_margins, hard_margins = (
        family.margins[np.abs(offsets), slope, side[best, slope].argmax()]
        for side, slope in zip(sides, slopes, strict=True)
    )
    return totals, 0.5 + np.where(offsets < 0, easy_margins, -hard_margins)


@lru_cache(maxsize=16)
def _build_family(max_distance: int) -> CurveFamily:
    return CurveFamily(_SLOPES, _AMPLITUDES, max_distance)


def _estimate_design_effect(outcomes: np.ndarray, expected: np.ndarray, cluster_indices: np.ndarray) -> float:
    """Return the ratio of the clustered variance to the variance of independent outcomes, at least 1."""
    sizes = np.bincount(cluster_indices)
    mean_size = np.average(sizes, weights=sizes)
    cluster_variance = np.sum(np.bincount(cluster_indices, outcomes - expected) ** 2)
    # Add one perfectly correlated pseudo-cluster, which keeps the estimate conservative on little data.
    return max(1.0, float((cluster_variance + mean_size**2 / 4) / (expected @ (1 - expected) + mean_size / 4)))
