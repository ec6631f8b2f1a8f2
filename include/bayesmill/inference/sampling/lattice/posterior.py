"""Posteriors by likelihood weighting, which needs no trained proposal.

A weight has a known upper bound. That limits the posterior mass of any cause too rare to have been sampled, and the
standard errors include this limit, so no search for missed modes is needed.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from bayesmill.inference.sampling.accumulator import MIN_EFFECTIVE_SAMPLE_SIZE, PosteriorEstimate, mask_known_errors
from bayesmill.inference.sampling.lattice.control_variates import ControlVariateEstimator, Scope, estimate_ratios
from bayesmill.inference.sampling.lattice.sampler import BatchShape, LatticeSampler
from bayesmill.inference.weighted_samples import compute_effective_size
from bayesmill.network.model import Network

_SHAPE = BatchShape(point_count=509, replicate_count=16)
#: With fewer replicates, the variance between them is too noisy to give a standard error.
_MIN_BATCHES = 3
#: This many rows take about as long as sampling from a trained proposal.
_BREAK_EVEN_ROWS = 2**19
_MAX_ROWS, _MAX_CELLS, _MAX_TABULATED_ROWS = 2**25, 4096, 4096
#: The variance includes that of this many rows of the largest possible weight.
_UNSAMPLED_ROW_COUNT = 2


def estimate_by_likelihood_weighting(
    network: Network, scopes: Sequence[Scope], evidence: Mapping[str, int], std_error: float, rng: np.random.Generator
) -> list[PosteriorEstimate] | None:
    """Return the posterior of each scope, or None if the evidence is so unlikely that a trained proposal is faster."""
    if sum(math.prod(network.get_shape(scope)) for scope in scopes) > _MAX_CELLS:
        return None
    lattice = LatticeSampler(network, (name for scope in scopes for name in scope), evidence)
    max_rows = min(max(_BREAK_EVEN_ROWS, std_error**-2), _MAX_ROWS)
    max_batches, log_max_weight = max_rows / _SHAPE.row_count, _compute_log_max_weight(lattice, evidence)
    # Squared weights must neither overflow nor underflow.
    if not abs(log_max_weight) < 200:
        return None
    unsampled_weight = math.sqrt(_UNSAMPLED_ROW_COUNT) * math.exp(log_max_weight)
    pilot = lattice.draw_sample(rng, _SHAPE)
    weights = np.exp(pilot.log_weights)
    is_likely = weights.sum() * max_batches > unsampled_weight / std_error
    if not (is_likely and compute_effective_size(weights) * max_batches > MIN_EFFECTIVE_SAMPLE_SIZE):
        return None
    estimator, batch_count = ControlVariateEstimator(lattice, scopes, pilot), _MIN_BATCHES
    while True:
        for _ in range(batch_count - estimator.batch_count):
            estimator.add_batch(lattice.draw_sample(rng, _SHAPE))
        if not estimator.effective_size > 0:
            return None
        estimates = [
            estimate_ratios(each, each.sum(axis=1, keepdims=True)) for each in map(estimator.get_masses, scopes)
        ]
        unsampled_error = unsampled_weight / estimator.weight_sum
        # The variance falls as 1 / rows, and the square of `unsampled_error` as 1 / rows².
        half_variance = (np.max([errors.max() for _, errors in estimates]) / std_error) ** 2 / 2
        growth = half_variance + np.hypot(half_variance, unsampled_error / std_error)
        required_batches = batch_count * max(growth, MIN_EFFECTIVE_SAMPLE_SIZE / estimator.effective_size)
        if required_batches <= batch_count:
            return [
                _build_estimate(network, scope, evidence, shares, np.hypot(errors, unsampled_error))
                for scope, (shares, errors) in zip(scopes, estimates, strict=True)
            ]
        # The second half of the rows costs less than starting again.
        if not required_batches <= max(max_batches, 2 * batch_count):
            return None
        # An early estimate of the error is noisy, so draw only half of the missing batches before checking again.
        batch_count += 1 + int((required_batches - batch_count) / 2)


def _compute_log_max_weight(lattice: LatticeSampler, evidence: Mapping[str, int]) -> float:
    network, total = lattice.network, sum(lattice.max_log_potentials.values())
    for name, code in evidence.items():
        hidden = [parent for parent in network[name].parents if parent not in evidence]
        if math.prod(shape := network.get_shape(hidden)) <= _MAX_TABULATED_ROWS:
            columns = {other: np.asarray(other_code) for other, other_code in evidence.items()}
            columns |= dict(zip(hidden, np.indices(shape, sparse=True), strict=True))
            likelihood = network[name].compute_probabilities(columns)[..., code].max()
            total += math.log(likelihood) if likelihood else -math.inf
    return total


def _build_estimate(
    network: Network, scope: Scope, evidence: Mapping[str, int], shares: np.ndarray, errors: np.ndarray
) -> PosteriorEstimate:
    # The control variates can make a rare share negative.
    shape, shares = network.get_shape(scope), shares.clip(0)
    return (shares / shares.sum()).reshape(shape), mask_known_errors(errors.reshape(shape), scope, evidence)
