"""Exact posteriors of one target for many profiles at once, each with its own missing values.

Profiles are an extra axis of the factors. A variable that all of them observe is restricted. One that only some observe
stays in the products, with an indicator factor. If the products are large, the profiles are split on whether they
observe such a variable, and each subset is planned again. `select_batch_method` can choose the compiled kernel instead.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesmill.inference.exact.contraction import contract_factors
from bayesmill.inference.exact.elimination_order import build_adjacency, iter_cliques
from bayesmill.inference.exact.factors import MIN_SAFE_TOTAL, eliminate_in_log_space
from bayesmill.inference.exact.indexed_graph import PROFILE_AXIS, Factor, IndexedGraph
from bayesmill.inference.method_selection import is_within_budget, select_batch_method
from bayesmill.inference.plan import (
    EliminationProblem,
    add_hidden_ancestors,
    find_relevant_nodes,
    list_hidden_scopes,
    plan_elimination,
)

#: Profiles are processed in blocks of at most about this many cells, which bounds memory.
_BLOCK_CELLS = 2**24

#: Profile indices, and one posterior per index.
IndexedPosteriors = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class ProfileBatch:
    """Profiles that share a plan."""

    rows: np.ndarray
    problem: EliminationProblem
    #: The variables that only some of these profiles observe.
    partially_observed: list[int]

    def compute_posteriors(self, codes: dict[int, np.ndarray]) -> np.ndarray:
        """Return one row per profile, which is NaN if the profile is impossible."""
        # Pending factors are in memory too, and have no more cells than the products.
        memory = self.problem.memory + self.problem.work + len(self.problem.nodes)
        block_size = max(_BLOCK_CELLS // max(memory, 1), 1)
        blocks = (self.rows[start : start + block_size] for start in range(0, len(self.rows), block_size))
        return np.concatenate([self._solve_block(codes, rows) for rows in blocks])

    def _solve_block(self, codes: dict[int, np.ndarray], rows: np.ndarray) -> np.ndarray:
        order, scope = self.problem.order, (*self.problem.output_scope, PROFILE_AXIS)
        weights = contract_factors(self._build_factors(codes, rows), order, scope).reshape(-1, len(rows)).T
        if (underflowed := weights.sum(axis=1) <= MIN_SAFE_TOTAL).any():
            factors = self._build_factors(codes, rows[underflowed])
            log_weights = eliminate_in_log_space(factors, order, scope).reshape(-1, underflowed.sum()).T
            weights = weights.copy()
            with np.errstate(invalid="ignore"):
                weights[underflowed] = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    def _build_factors(self, codes: dict[int, np.ndarray], rows: np.ndarray) -> list[Factor]:
        graph = self.problem.graph
        evidence = {node: codes[node][rows] for node in self.problem.evidence}
        factors: list[Factor] = [((PROFILE_AXIS,), np.ones(len(rows)))]
        factors += [graph.build_factor(node, evidence) for node in self.problem.nodes]
        for node in self.partially_observed:
            factors.append(((node, PROFILE_AXIS), _build_indicators(graph.sizes[node], codes[node][rows])))
        return factors


def _build_indicators(state_count: int, codes: np.ndarray) -> np.ndarray:
    """Return which states each code allows, with shape (states, profiles). The missing code -1 allows all states."""
    return ((np.arange(state_count)[:, None] == codes) | (codes < 0)).astype(float)


def iter_exact_posteriors(
    graph: IndexedGraph, target: int, codes: dict[int, np.ndarray], profile_count: int, std_error: float
) -> Iterator[IndexedPosteriors]:
    """Yield each profile once, unless it is impossible or faster to sample to `std_error`.

    `codes` has -1 for the target and for missing values.
    """
    columns = np.array(list(codes), dtype=int)
    shape = len(codes), profile_count
    is_observed = np.array([column >= 0 for column in codes.values()], dtype=bool).reshape(shape)
    zero_masks = [np.array([*graph.min_probabilities[node], 1])[codes[node]] == 0 for node in codes]
    may_be_impossible = np.array(zero_masks, dtype=bool).reshape(shape)
    scope = (target,) if graph.sizes[target] > 1 else ()
    pending: list[tuple[np.ndarray, list[int]]] = [(np.arange(profile_count), [])]
    can_compile = bool(scope)
    while pending:
        rows, order = pending.pop()
        counts = is_observed[:, rows].sum(axis=1)
        observed = set(columns[counts == len(rows)].tolist())
        informative = columns[counts > 0].tolist()
        constraints = add_hidden_ancestors(graph, columns[may_be_impossible[:, rows].any(axis=1)].tolist(), observed)
        nodes = find_relevant_nodes(graph, scope, observed, informative) | constraints
        variables = {member for node in nodes for member in graph.families[node]}
        evidence = dict.fromkeys(observed & variables)
        problem = plan_elimination(graph, nodes, scope, evidence, run_count=len(rows), initial_order=order)
        partial = [node for node in informative if node in variables and node not in observed]
        match select_batch_method(
            problem, len(rows), profile_count, std_error, can_compile=can_compile, can_split=bool(partial)
        ):
            case "kernel":
                from bayesmill.inference.exact.elimination_kernel import iter_kernel_posteriors

                is_unsolved = np.ones(profile_count, dtype=bool)
                for block, posteriors in iter_kernel_posteriors(graph, target, codes, profile_count):
                    solved_rows, solved_posteriors = _select_solved(rows[block], posteriors)
                    is_unsolved[solved_rows] = False
                    yield solved_rows, solved_posteriors
                pending += [(rows[is_unsolved], [])] if is_unsolved.any() else []
            case "split":
                node = _choose_split_variable(problem, partial, dict(zip(codes, counts.tolist(), strict=True)))
                has_value, order = codes[node][rows] >= 0, problem.order if is_within_budget(problem) else []
                pending += [(rows[~has_value], order), (rows[has_value], order)]
            case "batch":
                yield _select_solved(rows, ProfileBatch(rows, problem, partial).compute_posteriors(codes))
        can_compile = False


def _select_solved(rows: np.ndarray, posteriors: np.ndarray) -> IndexedPosteriors:
    is_solved = np.isfinite(posteriors[:, 0])
    return rows[is_solved], posteriors[is_solved]


def _choose_split_variable(problem: EliminationProblem, candidates: list[int], observed_counts: dict[int, int]) -> int:
    """Return the candidate whose restriction saves the largest number of cells."""
    sizes = problem.graph.sizes
    adjacency = build_adjacency(list_hidden_scopes(problem.graph, problem.nodes, problem.evidence))
    cells = dict.fromkeys(adjacency, 0)
    for clique, cell_count in iter_cliques(adjacency, problem.order, sizes):
        for node in clique:
            cells[node] += cell_count
    return max(candidates, key=lambda node: (cells[node] - cells[node] // sizes[node]) * observed_counts[node])
