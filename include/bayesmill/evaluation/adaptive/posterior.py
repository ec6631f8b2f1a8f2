"""The posterior of a model's capacity, which selects each wave, ends the run and gives the reported interval.

Accuracy follows a `CurveFamily`. Adaptive questions lie near the midpoint and say little about slopes and plateaus, so
those have priors instead of being profiled out. Each question has its own network, so outcomes are independent, and the
selection of difficulties does not enter the likelihood.
"""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from bayesmill.evaluation.adaptive.spec import MAX_LEVEL, AdaptiveSpec
from bayesmill.evaluation.statistics.capacity import CapacityEstimate
from bayesmill.evaluation.statistics.curves import STEPS_PER_DOUBLING, CurveFamily, round_to_steps
from bayesmill.evaluation.statistics.intervals import TAIL_PROBABILITY

type StopReason = Literal["precise", "above_range", "below_range", "max_questions"]

#: Doublings beyond each end of the range at which the midpoint may lie.
_MARGIN = 6
#: In logits per doubling, with a log-normal prior.
_SLOPES = np.geomspace(0.1, 10, 15)
_SLOPE_PRIOR_MEDIAN, _SLOPE_PRIOR_SIGMA = 0.8, 1.0
#: The prior of each side's plateau. The first leaves 2% of errors on the easiest questions, or of lucky guesses.
_AMPLITUDES, _AMPLITUDE_PRIOR = np.array([0.48, 0.4, 0.3, 0.2, 0.1]), np.array([0.55, 0.17, 0.12, 0.1, 0.06])
_FAMILY = CurveFamily(_SLOPES, _AMPLITUDES, (MAX_LEVEL + _MARGIN) * STEPS_PER_DOUBLING)
_LOG_SLOPES = np.add.outer(np.log(_SLOPES), np.log(_SLOPES)) / 2
#: By the easy side's slope and the hard side's, as `_LOG_SLOPES` is.
_SLOPE_PRIOR = np.exp(
    _FAMILY.log_slope_ratio_prior - ((_LOG_SLOPES - np.log(_SLOPE_PRIOR_MEDIAN)) / _SLOPE_PRIOR_SIGMA) ** 2 / 2
)
#: Questions alternate this many logits above and below the midpoint, which identifies the slope.
_SPREAD_LOGITS = 0.5
#: Early waves are small, because the estimate still moves.
_EARLY_WAVE_SIZE, _EARLY_WAVE_COUNT, _WAVE_SIZE = 12, 3, 24


def get_wave_size(asked_count: int, max_questions: int) -> int:
    size = _EARLY_WAVE_SIZE if asked_count < _EARLY_WAVE_COUNT * _EARLY_WAVE_SIZE else _WAVE_SIZE
    return min(size, max_questions - asked_count)


class CapacityPosterior:
    """`correct` and `multiplications` hold the graded results of one arm. Positions are in log2(multiplications)."""

    def __init__(self, spec: AdaptiveSpec, correct: ArrayLike, multiplications: ArrayLike) -> None:
        self._spec, self._lowest, self._highest = spec, spec.levels.start, spec.levels.stop
        first, last, margin = (STEPS_PER_DOUBLING * value for value in (self._lowest, self._highest, _MARGIN))
        candidates = np.arange(first - margin, last + margin + 1)
        outcomes, steps = np.asarray(correct, float), np.clip(round_to_steps(multiplications), first, last)
        sides = _FAMILY.compute_log_likelihoods(outcomes, steps, candidates)
        log_scales = sides.max(axis=(2, 3))
        easy, hard = np.exp(sides - log_scales[:, :, None, None]) @ _AMPLITUDE_PRIOR
        self._midpoints = candidates / STEPS_PER_DOUBLING
        distance_outside = np.abs(self._midpoints - np.clip(self._midpoints, self._lowest, self._highest))
        easy *= softmax(log_scales.sum(axis=0) - distance_outside / 2)[:, None]
        mass = (easy @ _SLOPE_PRIOR * hard).sum(axis=1)
        self._cumulative = (mass.cumsum() - mass / 2) / mass.sum()
        self._slope = float(np.exp(np.average(_LOG_SLOPES, weights=easy.T @ hard * _SLOPE_PRIOR)))
        self._graded_count = len(outcomes)

    def estimate_capacity(self) -> CapacityEstimate:
        """Return the median and the 95% interval. A value outside the range of levels is None."""
        if not self._graded_count:
            return CapacityEstimate()
        low, median, high = self._compute_quantiles([TAIL_PROBABILITY, 0.5, 1 - TAIL_PROBABILITY]).tolist()
        return CapacityEstimate(
            2**median if self._lowest <= median <= self._highest else None,
            2.0 ** min(low, self._highest) if low >= self._lowest else None,
            2.0 ** max(high, self._lowest) if high <= self._highest else None,
        )

    def get_stop_reason(self, asked_count: int) -> StopReason | None:
        """`asked_count` includes the missing results."""
        low, high = self._compute_quantiles([TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])
        if low > self._highest:
            return "above_range"
        if high < self._lowest:
            return "below_range"
        estimate = self.estimate_capacity()
        if estimate.low and estimate.high and estimate.high <= self._spec.interval_ratio * estimate.low:
            return "precise"
        return "max_questions" if asked_count >= self._spec.max_questions else None

    def select_levels(self, asked_count: int) -> list[int]:
        """Return the level of each question of the next wave, or no level if there is a reason to stop."""
        if self.get_stop_reason(asked_count):
            return []
        size = get_wave_size(asked_count, self._spec.max_questions)
        positions = self._compute_quantiles((np.arange(size) + 0.5) / size)
        positions += np.resize([-1, 1], size) * _SPREAD_LOGITS / self._slope
        levels = np.sort(np.clip(np.floor(positions), self._lowest, self._highest - 1)).astype(int)
        # Alternate easy and hard questions, so that a wave that the budget interrupts is still balanced.
        return np.column_stack([levels, levels[::-1]]).ravel()[:size].tolist()

    def _compute_quantiles(self, probabilities: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(probabilities), self._cumulative, self._midpoints)
