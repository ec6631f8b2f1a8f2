"""The interface of an exact inference backend."""

from abc import ABC, abstractmethod

import numpy as np

from bayesmill.inference.plan import EliminationProblem


class InferenceBackend(ABC):
    @abstractmethod
    def solve_problem(self, problem: EliminationProblem) -> np.ndarray:
        """Return the distribution of `problem.output_scope`, with one axis per variable.

        The problem is already pruned, fits in memory and has at least one unobserved target. If the evidence has
        probability 0, raise `problem.build_impossible_evidence_error()`.
        """
