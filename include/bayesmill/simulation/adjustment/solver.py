"""The outer loop of calibration and steering: adjust a network until its marginals meet the targets.

Each iteration estimates the shares on new rows, and solves on a small sample for the shifts that cancel the residuals.
The last estimate is therefore independent of the solution that it verifies.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesmill.errors import ImpossibleEvidence, InputError
from bayesmill.inference.marginal_estimation import MarginalQueryResult, estimate_shares
from bayesmill.network.conditions import apply_conditions, decode_conditions
from bayesmill.network.model import Network
from bayesmill.network.nodes import Term
from bayesmill.simulation.adjustment.draws import adjust_draws
from bayesmill.simulation.adjustment.infeasible_targets import raise_empty_subgroups, raise_infeasible_targets
from bayesmill.simulation.adjustment.reweighting import ReweightingModel
from bayesmill.simulation.adjustment.shifts import build_shift_terms
from bayesmill.simulation.adjustment.targets import Target

DEFAULT_TOLERANCE = 0.001
#: Sampled shares are estimated to a standard error of the tolerance divided by this.
STD_ERRORS_PER_TOLERANCE = 5
#: The convergence threshold where inference is exact.
EXACT_TOLERANCE = 1e-9
MAX_ITERATIONS = 60
_MIN_STATE_COUNT = 6
_EXPLORATION_SHIFT = 3.0
_MAX_EXPLORATION_STEPS = 12
_SAMPLING_ZERO_SHARE = 1e-4


@dataclass(frozen=True)
class AdjustmentMethod:
    operation: str
    #: Excludes the states whose target share is 0, and may apply an initial guess for the other targets.
    initialize_network: Callable[[Network, Sequence[Target], np.random.Generator], Network]
    apply_terms: Callable[[Network, Iterable[tuple[str, Term]]], Network]
    #: Appended to the message of an `InfeasibleTargetsError`.
    advice: str


@dataclass(frozen=True)
class _SolverResult:
    network: Network
    model: ReweightingModel
    residuals: np.ndarray
    #: The shares in `network`, or None if the targets were not met.
    estimates: Mapping[Target, MarginalQueryResult] | None = None


def validate_tolerance(tolerance: float) -> None:
    if not 1e-4 <= tolerance <= 0.1:
        raise InputError(f"`tolerance` must be between 0.0001 and 0.1, not {tolerance}.")


def solve_targets(
    network: Network,
    targets: Sequence[Target],
    method: AdjustmentMethod,
    tolerance: float,
    rng: np.random.Generator,
    target_deviations: Mapping[Target, np.ndarray] | None = None,
) -> Network:
    """`target_deviations` gives, for each held target, its deviation in each parameter draw."""

    def is_unsolvable(subset: Sequence[Target], subset_tolerance: float) -> bool:
        return _run_iterations(network, subset, method, subset_tolerance, rng).estimates is None

    targets = [_smooth_sampling_zeros(network, target) for target in targets]
    result = _run_iterations(network, targets, method, tolerance, rng)
    if np.isnan(result.residuals).any():
        raise_empty_subgroups(targets, result.residuals)
    if result.estimates is None:
        raise_infeasible_targets(network, result.model, result.residuals, method.advice, tolerance, is_unsolvable)
    adjusted = adjust_draws(result.network, targets, method.apply_terms, result.model, target_deviations or {}, rng)
    return _record_residuals(adjusted, targets, result.estimates, method.operation)


def _run_iterations(
    network: Network, targets: Sequence[Target], method: AdjustmentMethod, tolerance: float, rng: np.random.Generator
) -> _SolverResult:
    network = method.initialize_network(network, targets, rng)
    target_shares = np.concatenate([target.shares for target in targets])

    def estimate_residuals() -> tuple[dict[Target, MarginalQueryResult], np.ndarray]:
        unordered = estimate_shares(network, targets, tolerance / STD_ERRORS_PER_TOLERANCE, rng)
        ordered = {target: unordered[target] for target in targets}
        return ordered, np.concatenate([estimate.shares for estimate in ordered.values()]) - target_shares

    estimates: dict[Target, MarginalQueryResult] | None = None
    exploration_count = 0
    for _ in range(MAX_ITERATIONS):
        model = ReweightingModel(network, targets, method.operation == "calibrate", rng)
        shifts = _compute_exploration_shifts(model)
        # One exploration step usually reveals a rare state. One that is still absent may have probability 0.
        for target, span in model.slices.items() if exploration_count else ():
            if shifts[span].any():
                shifts[span] *= _find_adjustable_shares(network, target)
        if exploration_count < _MAX_EXPLORATION_STEPS and shifts.any():
            network = method.apply_terms(network, build_shift_terms(network, targets, shifts))
            estimates, exploration_count = None, exploration_count + 1
            continue
        if estimates is None:
            residuals = model.shares - target_shares
            std_errors = np.sqrt(np.maximum(target_shares * (1 - target_shares), 0.01) / model.effective_sizes)
            # Skip the costly precise estimate while the small sample already shows a significant residual.
            if not np.any(np.abs(residuals) > 4 * std_errors + tolerance):
                estimates, residuals = estimate_residuals()
                if _has_converged(residuals, estimates, tolerance, is_corrected=False):
                    break
        if np.isnan(residuals).any():
            return _SolverResult(network, model, residuals)
        is_exact = model.is_exact or (estimates is not None and _is_exact(estimates))
        shifts, remaining = model.solve_shifts(residuals, EXACT_TOLERANCE / 100 if is_exact else tolerance / 20)
        if np.linalg.norm(remaining) > 0.9 * np.linalg.norm(residuals):
            if estimates is not None and np.abs(residuals).max() <= tolerance:
                break
            return _SolverResult(network, model, residuals)
        network = method.apply_terms(network, build_shift_terms(network, targets, shifts))
        if estimates is not None:
            estimates, residuals = estimate_residuals()
            if _has_converged(residuals, estimates, tolerance, is_corrected=True):
                break
    else:
        # The loop aims for `EXACT_TOLERANCE`, but only `tolerance` is required.
        if estimates is None or not np.abs(residuals).max() <= tolerance:
            return _SolverResult(network, model, residuals)
    return _SolverResult(network, model, residuals, estimates)


def _is_exact(estimates: Mapping[Target, MarginalQueryResult]) -> bool:
    return all(estimate.is_exact for estimate in estimates.values())


def _has_converged(
    residuals: np.ndarray, estimates: Mapping[Target, MarginalQueryResult], tolerance: float, is_corrected: bool
) -> bool:
    if _is_exact(estimates):
        return bool(np.abs(residuals).max() <= EXACT_TOLERANCE)
    # After a correction from a precise estimate, the true residual is that estimate's error, so less margin is needed.
    std_errors = np.concatenate([estimate.std_errors for estimate in estimates.values()])
    return bool(np.all(np.abs(residuals) + (tolerance / 4 if is_corrected else 4 * std_errors) <= tolerance))


def _compute_exploration_shifts(model: ReweightingModel) -> np.ndarray:
    """Return a fixed shift for each state that is too rare in the sample for reweighting to increase its share."""
    if model.is_exact:
        return np.zeros(len(model.target_shares))
    sizes = np.where(np.isinf(model.effective_sizes), 0, model.effective_sizes)

    def is_undersampled(shares: np.ndarray, target_shares: np.ndarray) -> np.ndarray:
        counts = shares * sizes
        return (counts < _MIN_STATE_COUNT) & (target_shares * sizes > np.maximum(_MIN_STATE_COUNT, 8 * counts))

    increase_mask = is_undersampled(model.shares, model.target_shares)
    decrease_mask = is_undersampled(1 - model.shares, 1 - model.target_shares)
    return _EXPLORATION_SHIFT * model.free_mask * (1.0 * increase_mask - decrease_mask)


def _find_adjustable_shares(network: Network, target: Target) -> np.ndarray:
    """Return a mask of the shares of `target` that the structural zeros of `network` do not fix at 0 or 1."""
    # Imported lazily, because these load numba, which few targets need.
    from bayesmill.inference.sampling.conditions import ConditionedNetwork
    from bayesmill.inference.sampling.feasibility import check_feasibility

    support = target.base.copy()
    conditioned, evidence = apply_conditions(network, target.given)
    for code in np.flatnonzero(support):
        try:
            check_feasibility(ConditionedNetwork(conditioned, {**evidence, target.name: int(code)}))
        except ImpossibleEvidence:
            support[code] = False
    return support[target.states] & (support.sum() > 1)


def _smooth_sampling_zeros(network: Network, target: Target) -> Target:
    """A state that nobody in a sample chose is rare, not impossible. A share of 0 would have no interval."""
    if not target.sample_size or target.shares.min() > 0:
        return target
    is_sampling_zero = (target.shares == 0) & _find_adjustable_shares(network, target)
    added = is_sampling_zero * min(_SAMPLING_ZERO_SHARE, 0.1 / target.sample_size)
    return replace(target, shares=target.shares * (1 - added.sum() / (target.shares.sum() or np.inf)) + added)


def _record_residuals(
    network: Network, targets: Sequence[Target], estimates: Mapping[Target, MarginalQueryResult], operation: str
) -> Network:
    records = [
        {
            "variable": target.name,
            "state": target.variable.states[code],
            "given": decode_conditions(network, target.given),
            "among": "asked" if target.among_asked else "everyone",
            "role": target.role,
            "target": float(share),
            "achieved": float(achieved),
            "residual": float(achieved - share),
            "std_error": float(std_error),
            "sample_size": target.sample_size,
        }
        for target in targets
        for code, share, achieved, std_error in zip(
            target.states, target.shares, estimates[target].shares, estimates[target].std_errors, strict=True
        )
    ]
    adjustment = {"operation": operation, "method": "exact" if _is_exact(estimates) else "sampling"}
    adjustments = [*network.metadata.get("adjustments", ()), {**adjustment, "residuals": records}]
    return replace(network, metadata={**network.metadata, "adjustments": adjustments})
