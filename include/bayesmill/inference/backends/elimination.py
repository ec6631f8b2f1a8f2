"""Bayesmill's own variable elimination."""

import math

import numpy as np

from bayesmill.inference.backends.base import InferenceBackend
from bayesmill.inference.exact.factors import eliminate_variables
from bayesmill.inference.plan import EliminationProblem


class EliminationBackend(InferenceBackend):
    def solve_problem(self, problem: EliminationProblem) -> np.ndarray:
        probabilities, log_total = eliminate_variables(problem.build_factors(), problem.order, problem.output_scope)
        if log_total == -math.inf:
            raise problem.build_impossible_evidence_error()
        return probabilities
