"""A linear program that proves targets contradictory, independently of the solver that failed to meet them."""

import math
from collections.abc import Sequence

import numpy as np

from bayesmill.errors import ImpossibleEvidence
from bayesmill.inference.method_selection import is_exact_inference_feasible
from bayesmill.inference.posterior import compute_posterior
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode
from bayesmill.simulation.adjustment.shifts import build_index_grid
from bayesmill.simulation.adjustment.targets import Target, list_target_variables

_MAX_COEFFICIENTS = 5_000_000
_INFEASIBLE_STATUS = 2


def prove_contradiction(network: Network, targets: Sequence[Target]) -> bool:
    """Return True only if no distribution on the support of `network` meets `targets`; False if too large to test."""
    from scipy.optimize import linprog

    names = list_target_variables(targets)
    if math.prod(network.get_shape(names)) * sum(len(target.states) for target in targets) > _MAX_COEFFICIENTS:
        return False
    columns = dict(zip(names, np.nonzero(_compute_support(network, names)), strict=True))
    if not (cell_count := len(columns[names[0]])):
        return True
    # The unknowns are unnormalized masses, so requiring a mass of 1 in each base only excludes an empty base.
    equalities, inequalities = [], []
    for target in targets:
        codes, in_subgroup = columns[target.name], target.match_rows(columns, cell_count)
        equalities.append(target.build_contrasts(target.shares)[codes].T * in_subgroup)
        inequalities.append(-1.0 * (target.base[codes] & in_subgroup))
    matrix = np.vstack(equalities)
    result = linprog(np.zeros(cell_count), inequalities, -np.ones(len(inequalities)), matrix, np.zeros(len(matrix)))
    return bool(result.status == _INFEASIBLE_STATUS)


def _compute_support(network: Network, names: Sequence[str]) -> np.ndarray:
    """Return a mask of the possible assignments to `names`, or of a superset if exact inference is infeasible."""
    if is_exact_inference_feasible(network, names, {}):
        try:
            return compute_posterior(network, names, {}).probabilities > 0
        except ImpossibleEvidence:
            return np.zeros(network.get_shape(names), bool)
    grid, support = build_index_grid(network, names), np.ones(network.get_shape(names), bool)
    for node in (network[name] for name in names):
        for term in node.terms if isinstance(node, LogitNode) else ():
            if grid.keys() >= set(term.parents):
                support &= np.isfinite(term.values[tuple(grid[name] for name in (*term.parents, node.variable.name))])
    return support
