"""Errors that identify the targets that cannot be met."""

from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from bayesmill.network.model import Network
from bayesmill.simulation.adjustment.feasibility import prove_contradiction
from bayesmill.simulation.adjustment.reweighting import ReweightingModel
from bayesmill.simulation.adjustment.shifts import build_target_slices
from bayesmill.simulation.adjustment.targets import InfeasibleTargetsError, Target

_MAX_REPORTED_TARGETS = 8
# Sampled targets are solved again only if the residual is large enough for a low-precision estimate to detect.
_MIN_RETESTED_RESIDUAL = 0.02


def raise_empty_subgroups(targets: Sequence[Target], residuals: np.ndarray) -> NoReturn:
    names = "; ".join(str(target) for target, span in build_target_slices(targets) if np.isnan(residuals[span]).any())
    raise InfeasibleTargetsError(
        f"The subgroup of target {names} has probability 0 under the network and the other targets. "
        "Remove it from `targets`."
    )


def raise_infeasible_targets(
    network: Network,
    model: ReweightingModel,
    residuals: np.ndarray,
    advice: str,
    tolerance: float,
    is_unsolvable: Callable[[Sequence[Target], float], bool],
) -> NoReturn:
    """Report a minimal subset of the targets that cannot be met.

    `is_unsolvable(subset, tolerance)` runs the solver for `subset` alone on the unadjusted `network`.
    """
    max_residual = np.abs(residuals).max()
    threshold = tolerance if model.is_exact else max(tolerance, max_residual / 10)

    def predict_residuals(subset: Sequence[Target]) -> np.ndarray:
        return model.solve_shifts(residuals, threshold / 10, subset)[1]

    infeasible = _find_minimal_infeasible_subset(
        list(model.slices), lambda subset: np.abs(predict_residuals(subset)).max() > threshold
    )
    predicted = predict_residuals(infeasible)
    # `model` includes the shifts for the other targets, and those shifts may be the cause of the failure.
    others = [target for target in model.slices if target not in infeasible]
    retest_tolerance = tolerance if model.is_exact else max(tolerance, max_residual / 4)
    can_retest = model.is_exact or max_residual >= _MIN_RETESTED_RESIDUAL
    if others and can_retest and not is_unsolvable(infeasible, retest_tolerance):
        conflicting = _find_minimal_infeasible_subset(
            others, lambda subset: is_unsolvable([*subset, *infeasible], retest_tolerance)
        )
        infeasible = [target for target in model.slices if target in conflicting or target in infeasible]
    details = [
        _describe_target(target, predicted[model.slices[target]], include_achieved=len(infeasible) == 1)
        for target in infeasible[:_MAX_REPORTED_TARGETS]
    ]
    if len(infeasible) > _MAX_REPORTED_TARGETS:
        details.append(f"and {len(infeasible) - _MAX_REPORTED_TARGETS} more")
    if len(infeasible) == 1:
        summary = "This target cannot be met in this network"
    elif prove_contradiction(network, infeasible):
        summary = "These targets contradict each other in this network"
    else:
        summary = f"The solver could not meet these targets together to within tolerance={tolerance:g}"
    raise InfeasibleTargetsError(f"{summary}. {'; '.join(details)}. {advice}")


def _describe_target(target: Target, residuals: np.ndarray, include_achieved: bool) -> str:
    """Describe the state with the largest residual, or with the smallest share if all `residuals` are 0."""
    index = np.abs(residuals).argmax() if residuals.any() else target.shares.argmin()
    share, state = target.shares[index], target.variable.states[target.states[index]]
    text = f"{target}: {state!r} {'is held at' if target.role == 'held' else 'should be'} {share:.1%}"
    return f"{text}, and reaches {np.clip(share + residuals[index], 0, 1):.1%}" if include_achieved else text


def _find_minimal_infeasible_subset(
    targets: list[Target], is_infeasible: Callable[[Sequence[Target]], bool]
) -> list[Target]:
    """Apply a deletion filter: drop each chunk of `targets` whose complement is still infeasible."""
    for chunk_size in (len(targets) // 2, len(targets) // 8, 1):
        for start in reversed(range(0, len(targets), chunk_size) if chunk_size else ()):
            if (remaining := targets[:start] + targets[start + chunk_size :]) and is_infeasible(remaining):
                targets = remaining
    return targets
