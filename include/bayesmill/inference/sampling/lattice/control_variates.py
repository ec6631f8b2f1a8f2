"""Probability masses from lattice replicates, with their variance reduced by control variates.

A state's count minus the sum of its conditional probabilities has mean 0, so subtracting any multiple of it adds no
bias. The coefficients come from a regression on a pilot batch, which the estimates do not include.
"""

import math
from collections.abc import Sequence

import numpy as np

from bayesmill.inference.sampling.lattice.sampler import LatticeSample, LatticeSampler

#: One batch can fit this many coefficients. The ridge penalty, in rows, shrinks those of rare states.
_MAX_CONTROL_VARIATES, _RIDGE_PENALTY = 600, 10

type Scope = tuple[str, ...]


class ControlVariateEstimator:
    """Accumulates the mass of each joint state of each of `scopes`."""

    def __init__(self, lattice: LatticeSampler, scopes: Sequence[Scope], pilot: LatticeSample) -> None:
        self._network = lattice.network
        self._slices: dict[Scope, slice] = {}
        end = 0
        for scope in dict.fromkeys(scopes):
            self._slices[scope] = slice(end, end := end + math.prod(self._network.get_shape(scope)))
        self._masses: list[np.ndarray] = []
        self.weight_sum = self._squared_weight_sum = 0.0
        can_fit = max(end, sum(self._network.get_shape(lattice.order))) <= _MAX_CONTROL_VARIATES
        self._coefficients = self._fit_coefficients(pilot) if can_fit else None

    @property
    def batch_count(self) -> int:
        return len(self._masses)

    @property
    def effective_size(self) -> float:
        return self.weight_sum**2 / self._squared_weight_sum if self._squared_weight_sum else 0

    def get_masses(self, scope: Scope) -> np.ndarray:
        """Shape (replicates, joint states)."""
        return np.concatenate([masses[:, self._slices[scope]] for masses in self._masses])

    def add_batch(self, batch: LatticeSample) -> None:
        weights = np.exp(batch.log_weights)
        self.weight_sum += weights.sum()
        self._squared_weight_sum += weights @ weights
        weights = weights.reshape(batch.shape.replicate_count, -1)
        masses = np.hstack([self._sum_masses(batch, scope, weights) for scope in self._slices], dtype=float)
        if self._coefficients is not None:
            controls = _compute_controls(batch)
            masses -= controls.reshape(len(controls), *weights.shape).sum(axis=2).T @ self._coefficients
        self._masses.append(masses)

    def _sum_masses(self, batch: LatticeSample, scope: Scope, weights: np.ndarray) -> np.ndarray:
        """`weights` has shape (replicates, points), and the result (replicates, joint states)."""
        if len(scope) > 1:
            cells, span = self._encode_cells(batch, scope).reshape(weights.shape), self._slices[scope]
            return np.array([np.bincount(*pair, span.stop - span.start) for pair in zip(cells, weights, strict=True)])
        return batch.sum_masses(scope[0], weights)

    def _encode_cells(self, batch: LatticeSample, scope: Scope) -> np.ndarray:
        return np.ravel_multi_index([batch.columns[name] for name in scope], self._network.get_shape(scope))

    def _fit_coefficients(self, batch: LatticeSample) -> np.ndarray:
        controls, weights = _compute_controls(batch), np.exp(batch.log_weights)
        masses = np.vstack(
            [
                batch.get_row_masses(scope[0])
                if len(scope) == 1
                else self._encode_cells(batch, scope) == np.arange(span.stop - span.start)[:, None]
                for scope, span in self._slices.items()
            ],
            dtype=np.float32,
        )
        scale = weights.max() or 1
        masses *= (weights / scale).astype(np.float32)
        masses -= masses.mean(axis=1, keepdims=True)
        gram_matrix = controls @ controls.T + _RIDGE_PENALTY * np.eye(len(controls))
        return scale * np.linalg.solve(gram_matrix, controls @ masses.T)


def _compute_controls(batch: LatticeSample) -> np.ndarray:
    """Shape (states, rows). Each variable's last state is omitted, since its control is minus the sum of the others."""
    controls = np.empty((sum(len(each) - 1 for each in batch.conditionals.values()), len(batch.log_weights)), "f4")
    end = 0
    for name, conditional in batch.conditionals.items():
        span = slice(end, end := end + len(conditional) - 1)
        np.subtract(batch.encode_one_hot(name)[:-1], conditional[:-1], out=controls[span])
    return controls


def estimate_ratios(numerators: np.ndarray, denominators: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ratios of the sums over the first axis, which has the replicates, and their delta-method errors."""
    replicate_count, total = len(numerators), denominators.sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        ratios = numerators.sum(axis=0) / total
        residuals = (numerators - ratios * denominators) / total
    return ratios, np.sqrt(np.square(residuals).sum(axis=0) * replicate_count / (replicate_count - 1))
