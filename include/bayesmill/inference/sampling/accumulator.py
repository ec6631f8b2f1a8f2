"""Self-normalized importance sampling estimates and their standard errors."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from bayesmill.network.model import Network
from bayesmill.network.nodes import CodeColumns

#: A standard error is itself an estimate, and is unreliable below this effective sample size.
MIN_EFFECTIVE_SAMPLE_SIZE = 2000

#: Probabilities and their standard errors.
PosteriorEstimate = tuple[np.ndarray, np.ndarray]


class WeightAccumulator:
    """Σw and Σw² for each joint state of each scope, with the weights w scaled to a maximum of 1."""

    def __init__(self, network: Network, scopes: Sequence[Sequence[str]]) -> None:
        self._scopes = [(names, network.get_shape(names)) for names in scopes]
        self._sums = [np.zeros((2, math.prod(shape))) for _, shape in self._scopes]
        self._max_log_weight = np.finfo(float).min

    def add_rows(self, columns: CodeColumns, log_weights: np.ndarray) -> None:
        max_log_weight = max(self._max_log_weight, log_weights.max())
        scale, self._max_log_weight = math.exp(self._max_log_weight - max_log_weight), max_log_weight
        weights = np.exp(log_weights - max_log_weight)
        squares = np.square(weights)
        for (names, shape), sums in zip(self._scopes, self._sums, strict=True):
            cells = columns[names[0]].astype(np.intp)
            for name, size in zip(names[1:], shape[1:], strict=True):
                cells = cells * size + columns[name]
            sums[0] = sums[0] * scale + np.bincount(cells, weights, sums.shape[1])
            sums[1] = sums[1] * scale**2 + np.bincount(cells, squares, sums.shape[1])

    @property
    def effective_sample_size(self) -> float:
        total, squares = self._sums[0].sum(axis=1)
        return float(total**2 / squares) if total else 0.0

    def compute_estimates(self, evidence: Mapping[str, int]) -> list[PosteriorEstimate]:
        """The errors are the delta-method errors of a ratio, with one pseudo-row of the maximum weight added.

        Without it, the error would be 0 for a state that was never drawn, and when one row has all the weight.
        """
        estimates = []
        for (names, shape), (weights, squares) in zip(self._scopes, self._sums, strict=True):
            total = weights.sum()
            probabilities = weights / total
            squared_residuals = squares * (1 - probabilities) ** 2 + (squares.sum() - squares) * probabilities**2
            errors = (np.sqrt(squared_residuals + 1) / total).reshape(shape)
            estimates.append((probabilities.reshape(shape), mask_known_errors(errors, names, evidence)))
        return estimates


def mask_known_errors(errors: np.ndarray, names: Sequence[str], evidence: Mapping[str, int]) -> np.ndarray:
    """Return `errors`, which has an axis for each of `names`, with 0 wherever `evidence` determines the probability."""
    masked = np.zeros(errors.shape)
    if not evidence.keys() >= set(names):
        free_cells = tuple(evidence.get(name, slice(None)) for name in names)
        masked[free_cells] = errors[free_cells]
    return masked
