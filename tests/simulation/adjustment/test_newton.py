import numpy as np
import pytest

from bayesmill.simulation.adjustment.newton import solve_newton


def test_zero_derivative_does_not_block_other_shifts():
    def evaluate_residuals(shifts):
        share = 1 / (1 + np.exp(-shifts[0]))
        # The second share is constant, so its residual and its derivative are rounding error.
        return np.array([share - 0.9, 1e-18]), np.diag([share * (1 - share), 1e-40])

    shifts, _ = solve_newton(evaluate_residuals, 2, 1e-10, is_exact=True)
    assert shifts[0] == pytest.approx(np.log(9))


def test_asymptotic_root_keeps_shifts_bounded():
    shifts, residuals = solve_newton(
        lambda shifts: (1 / (1 + shifts), np.diag(-1 / (1 + shifts) ** 2)), 1, 1e-12, is_exact=True
    )
    assert residuals[0] < 0.02
    assert shifts[0] < 100
