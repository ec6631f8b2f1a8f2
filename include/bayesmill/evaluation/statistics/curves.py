"""The family of accuracy curves from which a capacity is estimated.

Each side of the capacity is half of a logistic curve in log2(multiplications), with its own slope and plateau. That
also fits a model with an abrupt limit, or one that errs on easy queries, where a single logistic curve is biased.
"""

import numpy as np
from numpy.typing import ArrayLike

#: Difficulties and candidate capacities are rounded to this grid, so that the distances between them are integers.
STEPS_PER_DOUBLING = 8
#: The standard deviation of the normal prior on the log ratio of the two sides' slopes.
_SLOPE_RATIO_SIGMA = 0.5


def round_to_steps(multiplications: ArrayLike) -> np.ndarray:
    return np.rint(np.log2(np.maximum(np.asarray(multiplications, float), 1)) * STEPS_PER_DOUBLING).astype(int)


class CurveFamily:
    """`slopes` are in logits per doubling, at the capacity. An amplitude is a plateau's distance from 0.5."""

    def __init__(self, slopes: np.ndarray, amplitudes: np.ndarray, max_distance: int) -> None:
        logits = np.multiply.outer(np.arange(max_distance + 1) / STEPS_PER_DOUBLING, slopes)
        #: |accuracy - 0.5| by distance from the capacity in steps, slope and amplitude.
        self.margins = amplitudes * np.tanh(logits[:, :, None] / (4 * amplitudes))
        #: By the easy side's slope and the hard side's.
        self.log_slope_ratio_prior = (
            -((np.subtract.outer(np.log(slopes), np.log(slopes)) / _SLOPE_RATIO_SIGMA) ** 2) / 2
        )
        # Relative to a constant accuracy of 0.5, so that a result at distance 0 adds nothing to either side.
        self._log_likely, self._log_unlikely = (
            np.log1p(sign * self.margins.reshape(len(logits), -1)) for sign in (2, -2)
        )

    def compute_log_likelihoods(self, outcomes: np.ndarray, steps: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Return the easy and the hard side's, by candidate, slope and amplitude. No value of `steps` is negative."""
        # An index of -1 reads the appended count of 0.
        correct, incorrect = (np.append(np.bincount(steps, values), 0) for values in (outcomes, 1 - outcomes))
        distances = np.arange(np.abs(candidates[:, None] - steps).max(initial=0) + 1)
        sides = []
        for offsets, likely, unlikely in ((-distances, correct, incorrect), (distances, incorrect, correct)):
            indices = np.clip(candidates[:, None] + offsets, -1, len(correct) - 1)
            sides.append(
                likely[indices] @ self._log_likely[distances] + unlikely[indices] @ self._log_unlikely[distances]
            )
        return np.reshape(sides, (2, len(candidates), *self.margins.shape[1:]))
