"""Make each parameter draw meet its own version of the targets."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from bayesmill.inference.marginal_estimation import group_by_evidence
from bayesmill.inference.parameter_uncertainty import estimate_marginals_by_draw
from bayesmill.network.model import Network
from bayesmill.network.nodes import Term
from bayesmill.simulation.adjustment.newton import compute_newton_step
from bayesmill.simulation.adjustment.reweighting import ReweightingModel
from bayesmill.simulation.adjustment.sampling_error import DEFAULT_DRAW_COUNT, draw_target_deviations
from bayesmill.simulation.adjustment.shifts import build_shift_terms, build_target_slices
from bayesmill.simulation.adjustment.targets import Target

_MIN_ITERATIONS, _MAX_ITERATIONS = 2, 10
_TOLERANCE = 0.001
_MAX_STEP_SIZE = 3.0
#: After a step of fewer logits than this, the error of the linearization is below the sampling error.
_MAX_LINEAR_STEP_SIZE = 0.1
#: The sampling error of a draw's share can reach this, while that of a rare state's logit is far above the step limit.
_MAX_NOISE = 0.03
#: A drawn share is clipped at this fraction of its target, so that its logarithm is finite.
_MIN_SHARE_RATIO = 0.01


def adjust_draws(
    network: Network,
    targets: Sequence[Target],
    apply_terms: Callable[[Network, Iterable[tuple[str, Term]]], Network],
    model: ReweightingModel,
    held_deviations: Mapping[Target, np.ndarray],
    rng: np.random.Generator,
) -> Network:
    """A target deviates in each draw by its sampling error, by its `held_deviations`, or else not at all."""
    draw_count = network.draw_count or DEFAULT_DRAW_COUNT
    sampling_deviations = draw_target_deviations(targets, draw_count, rng)
    if not (network.draw_count or sampling_deviations):
        return network
    no_deviations = {target: np.zeros((draw_count, len(target.states))) for target in targets}
    expected = no_deviations | dict(held_deviations) | sampling_deviations
    step_scales, previous_errors = np.ones(draw_count), np.full(draw_count, np.inf)
    for iteration in range(_MAX_ITERATIONS):
        actual = compute_draw_deviations(network, targets, rng) if network.draw_count else no_deviations
        errors = np.hstack([np.nan_to_num(actual[target] - expected[target]) for target in targets])
        if iteration >= _MIN_ITERATIONS and np.abs(errors).max() <= _TOLERANCE:
            break
        residuals = np.empty_like(errors)
        for target, span in build_target_slices(targets):
            residuals[:, span] = _linearize_residuals(target, np.nan_to_num(actual[target]), expected[target])
        steps = compute_newton_step(model.jacobian, residuals.T).T
        # All draws share the point estimate's Jacobian, so a distant draw can overshoot.
        step_sizes = np.abs(steps).max(axis=1)
        step_scales[step_sizes > previous_errors] /= 2
        previous_errors = step_sizes
        steps *= (step_scales / np.maximum(1, step_sizes / _MAX_STEP_SIZE))[:, None]
        network = apply_terms(network, build_shift_terms(network, targets, np.zeros(steps.shape[1]), steps))
        # Another iteration would only replace this sample's noise with that of the next.
        is_noise = iteration + 1 >= _MIN_ITERATIONS and np.abs(errors).max() <= _MAX_NOISE
        if not (model.is_exact or sampling_deviations) and (is_noise or step_sizes.max() <= _MAX_LINEAR_STEP_SIZE):
            break
    return network


def compute_draw_deviations(
    network: Network, targets: Sequence[Target], rng: np.random.Generator
) -> dict[Target, np.ndarray]:
    """Return each target's shares in each parameter draw minus the point estimate, with shape (draws, states)."""
    deviations = {}
    for conditioned, evidence, group in group_by_evidence(network, targets):
        names = list(dict.fromkeys(target.name for target in group))
        marginals = estimate_marginals_by_draw(conditioned, names, evidence, rng)
        for target in group:
            shares = target.compute_shares(marginals[target.name])
            deviations[target] = shares[1:] - shares[0]
    return deviations


def _linearize_residuals(target: Target, actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return `actual` − `expected` to first order, from log ratios, in which a logit shift is almost linear."""
    shares = target.shares_with_remainder

    def compute_log_shares(deviations: np.ndarray) -> np.ndarray:
        drawn = shares + np.column_stack([deviations, -deviations.sum(axis=1)])
        return np.log(np.maximum(drawn, _MIN_SHARE_RATIO * shares + np.finfo(float).tiny))

    log_ratios = compute_log_shares(actual) - compute_log_shares(expected)
    return (shares * (log_ratios - (log_ratios @ shares)[:, None]))[:, :-1]
