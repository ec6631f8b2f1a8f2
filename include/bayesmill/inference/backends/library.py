"""The base class for backends that wrap a general-purpose library.

Such libraries miss impossible evidence, underflow, read integer-like labels as indices and exceed NumPy's axis limit.
A library therefore receives only tables with generated names, and relevant evidence that is far from underflow.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from bayesmill.inference.backends.base import InferenceBackend
from bayesmill.inference.exact.factors import (
    MIN_SAFE_TOTAL,
    eliminate_variables,
    log_sum_product,
    sum_out_variables,
    to_log_factors,
)
from bayesmill.inference.exact.indexed_graph import Factor, IndexedGraph, Scope
from bayesmill.inference.method_selection import is_within_budget
from bayesmill.inference.plan import MAX_LIBRARY_ORDER_WORK, EliminationProblem, add_hidden_ancestors, plan_elimination
from bayesmill.network.model import Network
from bayesmill.network.nodes import TableNode, Variable

#: Libraries load a network in quadratic time, so above this size they receive only the factors that a query needs.
_MAX_MODEL_NODES = 1200
#: The maximum number of those factors.
_MAX_FACTORS = 400
#: Above this or `MAX_LIBRARY_ORDER_WORK`, a library's own order can take thousands of times the planned memory.
_MAX_LIBRARY_ORDER_NODES = 250
_MIN_SAFE_LOG_TOTAL = math.log(MIN_SAFE_TOTAL)


class LibraryBackend[ModelT = Any](InferenceBackend):
    """Base class for a backend plug-in. Register the subclass under the entry point group `bayesmill.backends`.

    Examples
    --------
    >>> class MyBackend(LibraryBackend):
    ...     def build(self, network):
    ...         return mylibrary.Model(network)
    ...
    ...     def infer(self, model, targets, evidence):
    ...         return model.posterior(targets, evidence)
    """

    @abstractmethod
    def build(self, network: Network) -> ModelT:
        """Convert a network to the library's model, which is cached for later queries.

        Parameters
        ----------
        network
            Has only table nodes, each with at least two states.
        """

    @abstractmethod
    def infer(self, model: ModelT, targets: Sequence[str], evidence: Mapping[str, int]) -> np.ndarray:
        """Compute a joint posterior. If the evidence has probability 0, raise any exception or return NaN.

        Parameters
        ----------
        model
            A result of `build`.
        targets
            Variable names, none of them observed.
        evidence
            Maps each observed variable's name to the index of its state.

        Returns
        -------
        numpy.ndarray
            Probabilities with one axis per target, in the order of `targets`.
        """

    def infer_in_order(
        self, model: ModelT, targets: Sequence[str], evidence: Mapping[str, int], order: Sequence[str]
    ) -> np.ndarray:
        """`infer` for a large query, with an elimination `order` that is known to fit in memory."""
        return self.infer(model, targets, evidence)

    def solve_problem(self, problem: EliminationProblem) -> np.ndarray:
        graph = problem.graph
        targets = [_format_node_name(node) for node in problem.output_scope]
        if type(self) not in graph.backend_models:
            is_loadable = len(graph.nodes) <= _MAX_MODEL_NODES and not graph.untabulated
            graph.backend_models[type(self)] = self.build(_build_full_network(graph)) if is_loadable else None
        is_small = len(problem.nodes) <= _MAX_LIBRARY_ORDER_NODES and problem.work <= MAX_LIBRARY_ORDER_WORK
        if is_small and graph.backend_models[type(self)] is not None:
            observed = {
                member for node in problem.nodes for member in graph.families[node] if member in problem.evidence
            }
            if _is_safe_from_underflow(problem, observed):
                evidence = {_format_node_name(node): problem.evidence[node] for node in observed}
                # A failure usually means impossible evidence, which the rescaled path below detects and reports.
                with suppress(Exception):
                    probabilities = self.infer(graph.backend_models[type(self)], targets, evidence)
                    if abs(probabilities.sum() - 1) < 1e-6:
                        return probabilities
        factors, order = _rescale_factors(problem)
        network, evidence = _encode_as_network(graph, factors)
        return self.infer_in_order(self.build(network), targets, evidence, [_format_node_name(node) for node in order])


@cache
def _format_node_name(node: int) -> str:
    return f"v{node}"


def _build_variable(graph: IndexedGraph, node: int) -> Variable:
    return Variable(_format_node_name(node), tuple(f"s{code}" for code in range(graph.sizes[node])))


def _build_full_network(graph: IndexedGraph) -> Network:
    return Network(
        tuple(
            TableNode(_build_variable(graph, node), tuple(map(_format_node_name, family[:-1])), table)
            for node, (family, table) in enumerate(zip(graph.families, graph.tables, strict=True))
            if family and table is not None
        )
    )


def _is_safe_from_underflow(problem: EliminationProblem, observed: set[int]) -> bool:
    """Whether the probability of the `observed` nodes' evidence is either 0 or above `MIN_SAFE_TOTAL`."""
    graph, evidence = problem.graph, {node: problem.evidence[node] for node in observed}
    likelihoods = {node: graph.min_probabilities[node][code] for node, code in evidence.items()}
    log_lower_bound = sum([math.log(value) for value in likelihoods.values() if value])
    # If observations with a zero entry are possible at all, some assignment of their ancestors makes them positive.
    constraint_nodes = add_hidden_ancestors(graph, [node for node, value in likelihoods.items() if not value], observed)
    if log_lower_bound + sum([graph.min_positive_logs[node] for node in constraint_nodes]) > _MIN_SAFE_LOG_TOTAL:
        return True
    constraints = plan_elimination(graph, constraint_nodes, (), evidence)
    return is_within_budget(constraints) and log_lower_bound + constraints.compute_log_total() > _MIN_SAFE_LOG_TOTAL


def _rescale_factors(problem: EliminationProblem) -> tuple[list[Factor], list[int]]:
    """Return rescaled factors and the remaining order, after summing out variables until underflow is impossible."""
    factors, order = to_log_factors(problem.build_factors()), problem.order
    while True:
        factors = _merge_factors(factors, problem)
        if len(factors) <= _MAX_FACTORS:
            linear_factors = [(scope, np.exp(log_values)) for scope, log_values in factors]
            log_total = eliminate_variables(linear_factors, order, problem.output_scope)[1]
            if log_total - math.log(problem.graph.count_cells([*order, *problem.output_scope])) > _MIN_SAFE_LOG_TOTAL:
                return linear_factors, order
        step_count = (len(order) + 1) // 2
        factors, order = sum_out_variables(factors, order[:step_count]), order[step_count:]
        if not step_count:
            factors = [(problem.output_scope, log_sum_product(factors, problem.output_scope))]


def _merge_factors(factors: list[Factor], problem: EliminationProblem) -> list[Factor]:
    """Multiply the log factors that share a scope, and scale each product to a maximum of 1."""
    groups: dict[Scope, list[Factor]] = {}
    for factor in factors:
        groups.setdefault(tuple(sorted(factor[0])), []).append(factor)
    merged = []
    for scope, group in groups.items():
        log_values = log_sum_product(group, scope)
        if (log_max := log_values.max()) == -math.inf:
            raise problem.build_impossible_evidence_error()
        if scope:
            merged.append((scope, log_values - log_max))
    return merged


def _encode_as_network(graph: IndexedGraph, factors: list[Factor]) -> tuple[Network, dict[str, int]]:
    """Return a network and evidence in which roots are uniform and each factor is an observed child's likelihood."""
    variables = sorted({node for scope, _ in factors for node in scope})
    nodes = [
        TableNode(_build_variable(graph, node), (), np.full(size := graph.sizes[node], 1 / size)) for node in variables
    ]
    evidence = {f"f{index}": 0 for index in range(len(factors))}
    for name, (scope, values) in zip(evidence, factors, strict=True):
        parents = tuple(map(_format_node_name, scope))
        nodes.append(TableNode(Variable(name, ("s0", "s1")), parents, np.stack([values, 1 - values], -1)))
    return Network(tuple(nodes)), evidence
