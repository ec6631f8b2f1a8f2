"""Paired estimates of how much each share differs between two networks.

Rows of both networks are pooled, and each is scored by h = (p₁ − p₀) / (p₁ + p₀), as in bridge sampling. The change in
the share of a state f is E₀[f·h] + E₁[f·h]. Its error shrinks with h, so it is zero for equal distributions, and
|h| ≤ 1, so no row can dominate however far apart they are.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bayesmill.inference.weighted_samples import WeightedSample, compute_likelihoods, draw_weighted_sample
from bayesmill.network.model import Network
from bayesmill.seeding import create_rng
from bayesmill.simulation.marginals import MarginalEstimate

# Replaces log(0), so that the logarithm of a ratio is finite.
_MIN_LOG = -1e4
_BISECTION_STEPS = 50


def pair_estimates(
    networks: tuple[Network, Network],
    before: MarginalEstimate,
    after: MarginalEstimate,
    evidence: Mapping[str, int],
    seed: int,
) -> tuple[MarginalEstimate, MarginalEstimate, MarginalEstimate]:
    """Refine independent estimates of all shares in two networks. Return both, and `after` minus `before`."""
    if before.method == after.method == "exact":
        return before, after, after - before
    paired, paired_variances = _estimate_changes(networks, evidence, create_rng(seed, "changes"))
    sizes = networks[0].get_shape(networks[0].names)
    starts = np.cumsum([0, *sizes[:-1]])

    def sum_by_variable(values: np.ndarray) -> np.ndarray:
        return np.repeat(np.add.reduceat(values, starts, axis=-1), sizes, axis=-1)

    # Least squares makes the three estimates consistent. A variable's states share weights, so they still sum to 1.
    variances = np.array([before.std_errors**2, after.std_errors**2, paired_variances])
    totals = sum_by_variable(variances)
    weights = np.divide(totals, totals.sum(axis=0), out=np.zeros_like(totals), where=totals > 0)
    std_errors = np.sqrt((1 - weights) ** 2 * variances + weights**2 * (variances.sum(axis=0) - variances).clip(0))
    discrepancy = after.values - before.values - paired
    refined = []
    for index, (estimate, sign) in enumerate([(before, 1), (after, -1)]):
        values = (estimate.values + sign * weights[index] * discrepancy).clip(0) * (estimate.values > 0)
        refined.append(replace(estimate, values=values / sum_by_variable(values), std_errors=std_errors[index]))
    return refined[0], refined[1], replace(refined[1] - refined[0], std_errors=std_errors[2])


def _estimate_changes(
    networks: tuple[Network, Network], evidence: Mapping[str, int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the change in every state's share, and the variance of that estimate."""
    baseline, scenario = networks
    samples = [draw_weighted_sample(network, network.names, evidence, rng) for network in networks]
    weights = np.concatenate([sample.weights for sample in samples])
    log_ratios = np.concatenate([_compute_log_ratios(baseline, scenario, sample) for sample in samples])
    scores = np.tanh((log_ratios - _find_offset(log_ratios, weights)) / 2)
    overlap = weights * (1 - scores**2)
    # The variance of one row of maximum influence, so that a state that was never sampled does not appear exact.
    min_variance = np.abs(weights * scores).max() ** 2
    spans = slice(len(samples[0])), slice(len(samples[0]), None)
    changes, variances = [], []
    for name in baseline.names:
        codes = np.concatenate([sample.columns[name] for sample in samples])
        for code in range(len(baseline.states(name))):
            indicator = codes == code
            # Centring accounts for the error of the offset (the delta method).
            influence = (indicator - overlap @ indicator / (overlap.sum() or 1)) * scores
            errors = [weights[span] * (influence[span] - weights[span] @ influence[span]) for span in spans]
            changes.append(weights @ (indicator * scores))
            variances.append(min_variance + sum(error @ error for error in errors))
    return np.array(changes), np.array(variances)


def _find_offset(log_ratios: np.ndarray, weights: np.ndarray) -> float:
    """Return the log ratio of the two normalizing constants, at which both distributions have the same total.

    Bisection takes a tenth of the time of importing `scipy.optimize`.
    """
    low, high = log_ratios.min(), log_ratios.max()
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        low, high = (middle, high) if weights @ np.tanh((log_ratios - middle) / 2) > 0 else (low, middle)
    return float(low + high) / 2


def _compute_log_ratios(baseline: Network, scenario: Network, sample: WeightedSample) -> np.ndarray:
    """Return log(p₁ / p₀) for each row, up to a constant."""
    changed = [name for name in baseline.names if baseline[name] is not scenario[name]]
    log_ratios = np.zeros(len(sample))
    for network, sign in ((baseline, -1), (scenario, 1)):
        for likelihoods in compute_likelihoods(network, changed, sample):
            with np.errstate(divide="ignore"):
                log_ratios += sign * np.log(likelihoods).clip(_MIN_LOG)
        for tilt in network.tilts:
            log_ratios += sign * tilt.evaluate_rows(sample.columns)[..., 0].clip(_MIN_LOG)
    return log_ratios
