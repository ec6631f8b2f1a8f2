"""Tests whether a published count is the sum of others, allowing for rounding and for coincidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

#: The fraction of strata in which a sum must hold. Suppression of small cells breaks it in the rest.
_MIN_MATCHED_SHARE = 0.8


@dataclass(frozen=True)
class CountMatrix:
    #: One row per level of the tested column, and one column per stratum.
    matrix: np.ndarray
    #: Every count is a multiple of this.
    unit: float

    def get_tolerance(self, totals: np.ndarray, part_count: np.ndarray | int) -> np.ndarray:
        """Random rounding to a multiple of 5 moves each count by up to 4, which is 0.8 units."""
        return np.asarray(0.8 * self.unit * (part_count + 1) + 1e-6 * totals)

    def match_sum(self, total: int, parts: Sequence[int], tier_count: int = 1) -> float | None:
        """Return the probability of a coincidence if levels `parts` sum to `tier_count` × `total`, or else None."""
        if len(parts) < 2:
            return None
        totals, addends = self.matrix[total] * tier_count, self.matrix[list(parts)]
        residuals = totals - addends.sum(axis=0)
        is_compared = (totals > 0) & addends.any(axis=0)
        is_matched = is_compared & (np.abs(residuals) <= self.get_tolerance(totals, len(parts)))
        compared_count, matched_count = int(is_compared.sum()), int(is_matched.sum())
        if not matched_count or matched_count < _MIN_MATCHED_SHARE * compared_count:
            return None
        # Rounding errors cancel over the strata, and a true difference does not.
        if abs(residuals[is_matched].sum()) > 0.01 * totals[is_matched].sum():
            return None
        probability = estimate_coincidence(list(zip(totals[is_matched], addends.T[is_matched], strict=True)), self.unit)
        # Correct for the number of ways to choose the matching strata.
        return math.exp(min(0, math.log(max(probability, 1e-300)) + math.log(math.comb(compared_count, matched_count))))


def find_rounding_unit(counts: np.ndarray) -> float:
    """Return the largest number of the form 10^k or 5 × 10^k that divides every count.

    >>> find_rounding_unit(np.array([260, 240])), find_rounding_unit(np.array([1.5, 20]))
    (10.0, 0.5)
    """
    values = np.unique(counts[counts > 0])
    for exponent in range(math.floor(math.log10(values[0])), -7, -1):
        for unit in (5 * 10.0**exponent, 10.0**exponent):
            if np.allclose(values, np.round(values / unit) * unit, rtol=1e-12, atol=0):
                return unit
    return float(values[0]) * 1e-6


def estimate_coincidence(groups: Sequence[tuple[float, np.ndarray]], unit: float) -> float:
    """Estimate the probability that an unrelated count is this close to the sum of the parts in every group."""
    window = unit + 2 * max(abs(total - parts.sum()) for total, parts in groups)
    probability, seen_shares = 1.0, set[tuple[float, ...]]()
    for total, addends in sorted(groups, key=lambda group: -group[0]):
        parts = addends[addends > 0]
        # Equal cells are no evidence, and proportional groups are evidence only once.
        if np.ptp(parts) == 0 or (shares := tuple(np.round(parts / total, 2))) in seen_shares:
            continue
        # Given one match, the level holds about half of each stratum, so the next differs only by sampling noise.
        spread = min(total, 3.5 * math.sqrt(total * max(unit, total / 1000))) if seen_shares else total
        # A table that was made from shares such as 50%, 30% and 20% matches however large its counts are.
        tenths = 10 * parts / total
        has_round_shares = np.abs(tenths - np.round(tenths)).max() <= min(0.05, 10 * window / total)
        probability *= min(1, max(window / spread, 0.2 * has_round_shares))
        seen_shares.add(shares)
    return probability
