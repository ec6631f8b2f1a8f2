"""95% intervals that combine parameter uncertainty and sampling error."""

import numpy as np
from numpy.typing import ArrayLike

_QUANTILES, _Z_SCORE = (0.025, 0.975), 1.96


def compute_interval(
    estimate: np.ndarray, draws: ArrayLike, std_error: ArrayLike = 0.0, bounds: tuple[float, float] = (0, 1)
) -> tuple[np.ndarray, np.ndarray]:
    """Return the 95% interval of `estimate`, from its value under each parameter draw on the first axis of `draws`.

    The interval always contains `estimate`, and is widened by `std_error`. `draws` may be empty.
    """
    draws = np.asarray(draws)
    # With few draws NumPy's default quantiles undercover. Weibull quantiles have the nominal coverage on average.
    low, high = np.quantile(draws, _QUANTILES, axis=0, method="weibull") if len(draws) else (estimate, estimate)
    sampling_margin = _Z_SCORE * np.asarray(std_error)
    below = np.hypot(np.maximum(estimate - low, 0), sampling_margin)
    above = np.hypot(np.maximum(high - estimate, 0), sampling_margin)
    return np.clip(estimate - below, *bounds), np.clip(estimate + above, *bounds)
