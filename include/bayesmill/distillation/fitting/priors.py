"""Gaussian priors on a node's weights: a weighted sum of components over the features, and a covariance of options."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

#: The weight of the initial value of a variance, in pseudo-observations.
_VARIANCE_PSEUDO_COUNT = 1.0


@dataclass(frozen=True, eq=False)
class GaussianPrior:
    """Adds variance · directions · directionsᵀ to the covariance of the weights."""

    #: Shape (features, directions).
    directions: np.ndarray
    #: The initial value.
    variance: float
    #: Priors of one group are shrunk towards a common variance. None keeps the variance fixed.
    group: str | None

    @cached_property
    def nonzero_entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, columns and values of directions · directionsᵀ. Most priors concern one parent's features."""
        rows = np.flatnonzero(self.directions.any(axis=1))
        block = self.directions[rows] @ self.directions[rows].T
        first, second = np.nonzero(block)
        return rows[first], rows[second], block[first, second]


class PriorCovariance:
    """The covariance of the weights of consecutive feature sets, as a linear function of their priors' variances."""

    def __init__(self, prior_sets: Sequence[Sequence[GaussianPrior]]) -> None:
        sizes = [len(priors[0].directions) for priors in prior_sets]
        priors = [prior for priors in prior_sets for prior in priors]
        self.feature_count = sum(sizes)
        rows, columns, values = zip(*(prior.nonzero_entries for prior in priors), strict=True)
        lengths = [len(entries) for entries in values]
        offsets = np.repeat(np.cumsum(sizes) - sizes, [len(priors) for priors in prior_sets]).repeat(lengths)
        indices = (np.concatenate(rows) + offsets) * self.feature_count + np.concatenate(columns) + offsets
        shape = (len(priors), self.feature_count**2)
        self._components = sparse.csr_array((np.concatenate(values), indices, np.cumsum([0, *lengths])), shape)
        self._transposed_components = self._components.T
        self.initial_variances = np.array([prior.variance for prior in priors])
        self._is_fixed = np.array([prior.group is None for prior in priors])
        self._groups = np.unique([str(prior.group) for prior in priors], return_inverse=True)[1]

    def compute_root(self, variances: np.ndarray) -> np.ndarray:
        """Return the lower Cholesky factor of the covariance."""
        covariance = (self._transposed_components @ variances).reshape(self.feature_count, self.feature_count)
        covariance.flat[:: self.feature_count + 1] += 1e-9
        return linalg.cholesky(covariance, lower=True, check_finite=False)

    def update_variances(self, variances: np.ndarray, scatter: np.ndarray, resolution: np.ndarray) -> np.ndarray:
        """Apply MacKay's update: each prior's sum of squares over its effective parameter count, shrunk to its group's.

        With C the covariance, `scatter` is C⁻¹ w wᵀ C⁻¹, and `resolution` is C⁻¹ (C − the posterior covariance) C⁻¹.
        """
        sums = variances**2 * (self._components @ scatter.ravel())
        counts = variances * np.maximum(self._components @ resolution.ravel(), 0)
        group_sums, group_counts = (np.bincount(self._groups, values)[self._groups] for values in (sums, counts))
        learned = _shrink_variance(sums, counts, _shrink_variance(group_sums, group_counts, self.initial_variances))
        return np.where(self._is_fixed, self.initial_variances, learned)


def _shrink_variance(sums: np.ndarray, counts: np.ndarray, prior_variances: np.ndarray) -> np.ndarray:
    return (sums + _VARIANCE_PSEUDO_COUNT * prior_variances) / (counts + _VARIANCE_PSEUDO_COUNT)


def build_option_covariance(contrasts: np.ndarray, is_ordinal: bool, off_scale_count: int) -> np.ndarray:
    """Adjacent options of an ordinal scale are correlated, as in a random walk."""
    steps = np.arange(len(contrasts) - off_scale_count)
    walk = np.minimum.outer(steps, steps)
    if off_scale_count:
        # Such an option varies independently around the mean of the scale, so it is no nearer to either end.
        centering = np.eye(len(steps)) - 1 / len(steps)
        walk = centering @ walk @ centering
        walk = linalg.block_diag(walk, np.eye(off_scale_count) * (walk.diagonal().mean() or 1))
    covariance = contrasts.T @ walk @ contrasts if is_ordinal else np.eye(len(contrasts) - 1)
    return covariance * len(covariance) / np.trace(covariance)
