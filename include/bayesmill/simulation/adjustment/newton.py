"""Damped Newton's method with a backtracking line search, for the logit shifts that meet target shares."""

from collections.abc import Callable, Iterator

import numpy as np

#: Maps shifts to the residuals and their Jacobian, or to None where the sample cannot estimate them.
ResidualFunction = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray] | None]

# Shares are sigmoids of the shifts, so the linearization holds for only a few logits.
_MAX_STEP_SIZE = 3.0
_DAMPING_THRESHOLD = 100.0
# Larger shifts would overflow or underflow the row weights.
_MAX_SHIFT = 60.0
_MAX_ITERATIONS = 300
_MAX_HALVINGS = 12
_MAX_STALLED_ITERATIONS = 3


def compute_newton_step(jacobian: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Solve by least squares, since targets may be redundant. `residuals` may have one column per right-hand side."""
    # Scale to a unit diagonal, so that `rcond` does not discard a rare state as redundant.
    diagonal = np.abs(np.diag(jacobian))
    scale = np.divide(1, np.sqrt(diagonal), out=np.zeros_like(diagonal), where=diagonal > 1e-300)
    inverse = np.linalg.pinv(scale[:, None] * jacobian * scale, rcond=1e-9)
    return -(scale[:, None] * inverse * scale) @ residuals


def solve_newton(
    evaluate_residuals: ResidualFunction, shift_count: int, tolerance: float, is_exact: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the best shifts found and their residuals. `is_exact` means that residuals have no sampling error."""
    shifts = np.zeros(shift_count)
    initial = evaluate_residuals(shifts)
    assert initial is not None
    residuals, jacobian = initial
    stall_count = 0
    for _ in range(_MAX_ITERATIONS):
        has_failed = stall_count == _MAX_STALLED_ITERATIONS or np.abs(shifts).max() > _MAX_SHIFT
        if has_failed or np.abs(residuals).max() <= tolerance:
            break
        steps = _generate_steps(jacobian, residuals, is_exact)
        trials = [trial for step in steps if (trial := _search_line(evaluate_residuals, shifts, step, residuals))]
        if not trials:
            break
        shifts, new_residuals, new_jacobian = min(trials, key=lambda trial: trial[1] @ trial[1])
        # Raising a rare state barely reduces the residuals at first, so a growing derivative also counts as progress.
        is_closer = new_residuals @ new_residuals < 0.999 * residuals @ residuals
        is_steeper = np.any(np.abs(np.diag(new_jacobian)) > 2 * np.abs(np.diag(jacobian)) + 1e-300)
        stall_count = 0 if is_closer or is_steeper else stall_count + 1
        residuals, jacobian = new_residuals, new_jacobian
    return shifts, residuals


def _generate_steps(jacobian: np.ndarray, residuals: np.ndarray, is_exact: bool) -> Iterator[np.ndarray]:
    step = compute_newton_step(jacobian, residuals)
    yield step
    # A near-zero derivative dominates the step, so that after rescaling no other shift changes. Damping avoids that.
    # On a sample, damping would fit the noise with shifts that later iterations cannot undo.
    if is_exact and np.abs(step).max() > _DAMPING_THRESHOLD:
        damping = np.abs(residuals).max() / _MAX_STEP_SIZE
        yield compute_newton_step(jacobian + damping * np.eye(len(residuals)), residuals)


def _search_line(
    evaluate_residuals: ResidualFunction, shifts: np.ndarray, step: np.ndarray, residuals: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Halve `step` until the residual norm does not increase. Return the new shifts, residuals and Jacobian."""
    step = step / max(1, np.abs(step).max() / _MAX_STEP_SIZE)
    for _ in range(_MAX_HALVINGS):
        trial = evaluate_residuals(shifts + step)
        if trial is not None and trial[0] @ trial[0] <= residuals @ residuals:
            return shifts + step, *trial
        step /= 2
    return None
