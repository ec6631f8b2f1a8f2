"""Simulated models whose capacity is known, and the adaptive procedure on them, with no store or endpoint."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtri

from bayesmill.evaluation.adaptive.posterior import CapacityPosterior
from bayesmill.evaluation.adaptive.spec import AdaptiveSpec
from bayesmill.evaluation.statistics.capacity import CapacityEstimate

_NORMAL_QUANTILES = ndtri((np.arange(200) + 0.5) / 200)


@dataclass(frozen=True)
class ResponseCurve:
    #: Maps log2(multiplications), minus the model's location, to the probability of a correct answer.
    compute_accuracy: Callable[[np.ndarray], np.ndarray]
    #: The standard deviation of a network's effect on difficulty, in doublings.
    network_sigma: float = 0.7

    @cached_property
    def midpoint(self) -> float:
        """The offset at which accuracy over all networks is one half."""
        effects = self.network_sigma * _NORMAL_QUANTILES
        return brentq(lambda offset: self.compute_accuracy(offset + effects).mean() - 0.5, -20, 20)

    def draw_outcomes(
        self, log_capacity: float, positions: np.ndarray, clusters: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        effects = rng.normal(0, self.network_sigma, clusters.max() + 1)[clusters]
        return rng.random(len(positions)) < self.compute_accuracy(positions - log_capacity + self.midpoint + effects)


CURVES = {
    "logistic, slope 0.7": ResponseCurve(lambda offset: expit(-0.7 * offset)),
    "logistic, slope 1.2": ResponseCurve(lambda offset: expit(-1.2 * offset)),
    "logistic, slope 0.4": ResponseCurve(lambda offset: expit(-0.4 * offset)),
    "logistic, slope 0.7, no network effect": ResponseCurve(lambda offset: expit(-0.7 * offset), 0),
    "a constant error rate per multiplication": ResponseCurve(lambda offset: 0.5 ** (2.0**offset)),
    "at most 85% and at least 10% correct": ResponseCurve(lambda offset: 0.1 + 0.75 * expit(-1.2 * offset)),
    "90% correct up to a limit, then 0%": ResponseCurve(lambda offset: 0.9 * expit(-20 * offset), 0.3),
    "70% correct up to a limit, then 0%": ResponseCurve(lambda offset: 0.7 * expit(-20 * offset), 0.3),
    "100% correct up to a limit, then 30%": ResponseCurve(lambda offset: 0.3 + 0.7 * expit(-20 * offset), 0.3),
    "a slow decline to 68%, then 0%": ResponseCurve(lambda offset: expit(0.75 - offset / 2) * expit(-20 * offset), 0.3),
}


def simulate_adaptive_run(
    spec: AdaptiveSpec, curve: ResponseCurve, log_capacity: float, rng: np.random.Generator
) -> tuple[CapacityEstimate, np.ndarray]:
    """Return the estimate and the log2(multiplications) of every question asked."""
    positions, outcomes = np.empty(0), np.empty(0)
    while levels := (posterior := CapacityPosterior(spec, outcomes, 2**positions)).select_levels(len(positions)):
        wave = levels + rng.random(len(levels))
        positions = np.r_[positions, wave]
        outcomes = np.r_[outcomes, curve.draw_outcomes(log_capacity, wave, np.arange(len(wave)), rng)]
    return posterior.estimate_capacity(), positions


def contains_capacity(estimate: CapacityEstimate, log_capacity: float) -> bool:
    return (estimate.low or 0) <= 2**log_capacity <= (estimate.high or np.inf)
