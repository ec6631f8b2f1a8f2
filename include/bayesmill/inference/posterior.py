"""A posterior as an array, with the validation that all backends share."""

from collections.abc import Mapping, Sequence
from functools import cache
from numbers import Real
from typing import NamedTuple

import numpy as np

from bayesmill.errors import InputError, format_unknown_name_message
from bayesmill.inference.backends.base import InferenceBackend
from bayesmill.inference.backends.elimination import EliminationBackend
from bayesmill.inference.method_selection import DEFAULT_STD_ERROR, SAMPLING, select_backend
from bayesmill.inference.plan import MAX_LIBRARY_ORDER_WORK, QueryPlan, plan_query, validate_targets
from bayesmill.network.model import Network

#: Up to this work, reusing the network's global order is faster than searching for a better one.
_MAX_GLOBAL_ORDER_WORK = 20_000


class Posterior(NamedTuple):
    #: One axis per target.
    probabilities: np.ndarray
    #: Zero when the answer is exact.
    std_error: np.ndarray
    #: The backend that ran, or "sampling".
    method: str


def compute_posterior(
    network: Network,
    targets: Sequence[str],
    evidence: Mapping[str, int],
    backend: str = "auto",
    *,
    std_error: float = DEFAULT_STD_ERROR,
    seed: int = 0,
) -> Posterior:
    """Return P(targets | evidence). `evidence` maps variable names to state codes."""
    targets = validate_targets(network, targets)
    check_std_error(std_error)
    # A library chooses its own order for a small query, so a better planned order would gain it nothing.
    max_work = _MAX_GLOBAL_ORDER_WORK if backend in ("auto", "elimination") else MAX_LIBRARY_ORDER_WORK
    plan = plan_query(network, targets, evidence, max_global_order_work=max_work)
    if (method := select_backend(plan, backend)) == SAMPLING:
        from bayesmill.inference.sampled_posterior import estimate_posteriors

        return Posterior(*estimate_posteriors(network, [targets], evidence, std_error, seed)[0], SAMPLING)
    plan.check_memory_limit()
    probabilities = execute_plan(plan, targets, _load_backend(method))
    return Posterior(probabilities, np.zeros(probabilities.shape), method)


def check_std_error(std_error: float) -> None:
    if not (isinstance(std_error, (float, Real)) and 0 < float(std_error) < 1):
        raise InputError(f"`std_error` must be a number between 0 and 1, not {std_error!r}.")


def execute_plan(plan: QueryPlan, targets: Sequence[str], backend: InferenceBackend) -> np.ndarray:
    """Return the posterior of `targets`. An observed or one-state target has probability 1 on its known state."""
    plan.check_feasibility()
    problem, graph = plan.relevant, plan.relevant.graph
    hidden_posterior = backend.solve_problem(problem) if problem.output_scope else 1.0
    if isinstance(hidden_posterior, np.ndarray) and len(problem.output_scope) == len(targets):
        return hidden_posterior
    nodes = [graph.indices[name] for name in targets]
    probabilities = np.zeros(graph.get_shape(nodes))
    index = tuple(slice(None) if node in problem.output_scope else problem.evidence.get(node, 0) for node in nodes)
    probabilities[index] = hidden_posterior
    return probabilities


@cache
def _load_backend(name: str) -> InferenceBackend:
    if name == "elimination":
        return EliminationBackend()
    # Deferred because reading the installed entry points takes longer than most queries.
    from bayesmill.registry import list_plugin_names, load_plugin

    try:
        return load_plugin("backends", name)()
    except InputError:
        choices = ["auto", *list_plugin_names("backends"), SAMPLING]
        raise InputError(format_unknown_name_message("backend", name, choices)) from None
