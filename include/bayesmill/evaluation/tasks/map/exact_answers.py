"""Computes each query's most probable assignment, which a library cross-checks."""

import math
from collections.abc import Sequence
from typing import Any

import orjson

from bayesmill.errors import ImpossibleEvidence, TooLarge
from bayesmill.evaluation.tasks.map.queries import MapQuery, format_assignment
from bayesmill.evaluation.tasks.probability.exact_answers import BackendMismatchError, estimate_reference_tokens
from bayesmill.inference.map_explanation import format_map_trace
from bayesmill.inference.map_query import MapPlan, find_map, plan_map
from bayesmill.inference.posterior import compute_posterior
from bayesmill.network.model import Network

#: The maximum difference of the two solvers' log probabilities.
_SOLVER_TOLERANCE = 1e-8


def solve_queries(network: Network, queries: Sequence[MapQuery], backend: str) -> list[dict[str, Any]]:
    """Return a row of `queries` for each query. Raise `BackendMismatchError` if the cross-check fails."""
    rows = []
    for query in queries:
        evidence = network.encode_evidence(query.given)
        try:
            best, plan = find_map(network, query.variables, query.given), plan_map(network, query.variables, evidence)
            check_backend, log_probability = _solve_with_library(network, query, plan, backend)
        except (ImpossibleEvidence, TooLarge) as error:
            raise type(error)(f"Cannot ask for {query} on {network.name}. {error}") from None
        if not abs(best.log_probability - log_probability) <= _SOLVER_TOLERANCE:
            raise BackendMismatchError(
                f"Max-product elimination gives the log probability {best.log_probability!r} and {check_backend} "
                f"gives {log_probability!r} for {query} on {network.name}. The run stopped before any model was asked."
            )
        row = {
            "question": str(query),
            "given": orjson.dumps(query.given).decode(),
            "targets": len(query.variables),
            "observations": len(query.given),
            "kind": "full" if query.is_full else "marginal",
            "truth": best.probability,
            "log_truth": best.log_probability,
            "truth_text": format_assignment(best),
            "induced_width": plan.induced_width,
            "multiplications": plan.multiplications,
            "reference_tokens": estimate_reference_tokens(format_map_trace(plan, best)),
        }
        rows.append(row)
    return rows


def _solve_with_library(network: Network, query: MapQuery, plan: MapPlan, backend: str) -> tuple[str, float]:
    """Return the library's name, and the log probability of its best assignment."""
    evidence = network.encode_evidence(query.given)
    if query.is_full:
        from bayesmill.inference.backends.pyagrum import compute_mpe_log_posterior

        order = [plan.problem.graph.names[node] for node in plan.max_order]
        return "pyagrum", compute_mpe_log_posterior(network, evidence, order)
    backend = "pyagrum" if backend == "elimination" else backend
    return backend, math.log(compute_posterior(network, query.variables, evidence, backend).probabilities.max())
