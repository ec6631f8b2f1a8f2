"""Bias-corrected scores and 95% intervals from a few profiles for each question, by a stratified jackknife."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from bayesmill.distillation.fidelity.metrics import (
    BASELINE_COLUMN,
    LOWER_BOUNDS,
    METRIC_NAMES,
    average_finite_values,
    compute_metrics,
)

#: The bias of each metric on n profiles is taken as proportional to 1 / (n + offset). That is exact for Spearman. A
#: single question's KL skill divides by a variance of few degrees of freedom, so its bias grows faster. The pooled
#: one's bias comes from the variance of its denominator, which the jackknife overestimates by (n - 1) / (n - 2).
_QUESTION_OFFSETS, _POOLED_OFFSETS = np.array([-2, 0, 1]), np.array([-1, 0, 1])
#: Each metric's distance from its best value is positive and skewed, so its interval is symmetric in the root.
_BEST_VALUES, _DIRECTIONS = np.array([1.0, 0.0, 1.0]), np.array([-1, 1, -1])


def omit_each_profile(weights: np.ndarray) -> np.ndarray:
    """Return `weights`, then one row without each profile. Every row has the same sum."""
    if len(weights) < 2:
        return weights[None]
    rows = np.vstack([weights, weights * (1 - np.eye(len(weights)))])
    return rows * weights.sum() / rows.sum(axis=1, keepdims=True)


def summarize_pooled_jackknife(statistics: Sequence[np.ndarray]) -> dict[str, float | None]:
    """`statistics` has each question's `compute_sufficient_statistics` for the weights of `omit_each_profile`."""
    statistics = [_correct_baseline(rows) for rows in statistics]
    totals = np.sum([rows[:1] for rows in statistics], axis=0)
    (estimate,) = compute_metrics(totals)
    changes = [compute_metrics(totals - rows[0] + rows[1:]) - estimate for rows in statistics]
    return summarize_jackknife(estimate, changes, _POOLED_OFFSETS)


def _correct_baseline(rows: np.ndarray) -> np.ndarray:
    """Apply Bessel's correction, since this bias is in every question at once and the jackknife omits one profile."""
    corrected, size = rows.copy(), len(rows) - 1
    if size > 1:
        corrected[0, BASELINE_COLUMN] *= size / (size - 1)
        replicates = rows[1:, BASELINE_COLUMN] * (size - 1) / max(size - 2, 1)
        corrected[1:, BASELINE_COLUMN] = replicates if size > 2 else corrected[0, BASELINE_COLUMN]
    return corrected


def summarize_jackknife(
    estimate: np.ndarray, changes: Sequence[np.ndarray], size_offsets: np.ndarray = _QUESTION_OFFSETS
) -> dict[str, float | None]:
    """`changes` has an array for each question: the change in `estimate` without each profile, as rows."""
    corrected, variance = estimate.copy(), np.zeros(len(estimate))
    changes = [rows for rows in changes if len(rows)]
    for rows in changes:
        mean = np.nan_to_num(average_finite_values(rows))
        corrected -= np.maximum(len(rows) - 1 + size_offsets, 0) * mean
        variance += (len(rows) - 1) * np.nan_to_num(average_finite_values((rows - mean) ** 2))
    margin = stdtrit(max(sum(len(rows) - 1 for rows in changes), 1), 0.975) * np.sqrt(variance)
    distance = np.maximum(np.abs(estimate - _BEST_VALUES), 1e-12)
    roots = np.maximum(np.sqrt(distance) + np.outer([-1, 1], margin / (2 * np.sqrt(distance))), 0)
    offsets = np.sort(_DIRECTIONS * (roots**2 - distance), axis=0)
    row: dict[str, float | None] = {}
    for index, name in enumerate(METRIC_NAMES):
        center = np.clip(corrected[index], LOWER_BOUNDS[name], 1)
        values = np.clip([center, *(center + offsets[:, index])], LOWER_BOUNDS[name], 1).tolist()
        keys = (name, f"{name}_low", f"{name}_high")
        row |= dict.fromkeys(keys) | dict(
            zip(keys, values[: (3 if changes else 1) * np.isfinite(center)], strict=False)
        )
    return row
