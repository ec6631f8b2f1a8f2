"""Every rule that chooses an inference method from the estimated cost of variable elimination.

Cost is `EliminationProblem.work`, the number of factor cells visited. A core visits about 10⁹ cells per second.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from bayesmill.inference.plan import MAX_CELLS, EliminationProblem, QueryPlan, plan_query, validate_targets
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode

SAMPLING = "sampling"
DEFAULT_STD_ERROR = 0.001

#: The limit for a single query: a second or two.
MAX_EXACT_WORK = 10**9
#: The limits for a query that is repeated many times. Tabulating a fitted node soon costs more than sampling it.
MAX_TRACTABLE_WORK, MAX_TRACTABLE_FITTED_WORK = 10**8, 3 * 10**6
MAX_ENUMERATED_ROWS = 2**16
#: The work that takes as long as the smallest sample for one profile.
MIN_SAMPLING_WORK = 10**6
#: Above this many profiles, planning each pattern of empty cells takes longer than loading the particle kernel.
_MAX_PLANNED_PROFILES = 32
#: Below either limit, batch elimination finishes in about the time that importing numba takes.
MIN_KERNEL_WORK, MIN_KERNEL_PROFILES = 10**8, 300
#: The work that takes as long as planning and setting up one node.
_PLANNING_WORK_PER_NODE = 70_000


def is_within_budget(problem: EliminationProblem) -> bool:
    return problem.memory <= MAX_CELLS and problem.work <= MAX_EXACT_WORK


def select_backend(plan: QueryPlan, requested: str = "auto") -> str:
    """Resolve the backend "auto" to "elimination" or "sampling"."""
    if requested != "auto":
        return requested
    return "elimination" if is_within_budget(plan.relevant) and is_within_budget(plan.feasibility) else SAMPLING


def is_exact_inference_feasible(network: Network, targets: Sequence[str], evidence: Mapping[str, int]) -> bool:
    """Whether the backend "auto" answers the query exactly."""
    return select_backend(plan_query(network, validate_targets(network, targets), evidence)) != SAMPLING


def is_exact_inference_tractable(network: Network, names: Sequence[str], evidence: Mapping[str, int]) -> bool:
    """Whether the exact joint posterior of `names` is cheap enough to compute many times."""
    for node in (network[name] for name in names if name not in evidence):
        # Rejects the common case without the cost of planning.
        if isinstance(node, LogitNode) and _count_hidden_cells(network, node.parents, evidence) > MAX_ENUMERATED_ROWS:
            return False
    plan = plan_query(network, names, evidence)
    problems = (plan.relevant, plan.feasibility)
    has_fitted_node = any(not problem.graph.untabulated.isdisjoint(problem.nodes) for problem in problems)
    max_work = MAX_TRACTABLE_FITTED_WORK if has_fitted_node else MAX_TRACTABLE_WORK
    return select_backend(plan) != SAMPLING and sum(problem.work for problem in problems) <= max_work


def can_eliminate_per_draw(network: Network, queries: Iterable[Sequence[str]], evidence: Mapping[str, int]) -> bool:
    """Whether repeating all `queries` for each parameter draw takes no longer than a few large queries."""
    problems = (plan_query(network, targets, evidence).relevant for targets in queries if network.draw_count)
    work = sum(problem.work + _PLANNING_WORK_PER_NODE * len(problem.nodes) for problem in problems)
    return work * network.draw_count <= 2 * MAX_EXACT_WORK


def can_enumerate(
    network: Network, names: Sequence[str], evidence: Mapping[str, int], max_rows: int = MAX_ENUMERATED_ROWS
) -> bool:
    """Whether `names` have at most `max_rows` joint states, with tractable exact probabilities."""
    is_small = _count_hidden_cells(network, names, evidence) <= max_rows
    return not names or (is_small and is_exact_inference_tractable(network, names, evidence))


def _count_hidden_cells(network: Network, names: Iterable[str], evidence: Mapping[str, int]) -> int:
    return math.prod(network.get_shape(name for name in names if name not in evidence))


def select_sampled_variables(network: Network, names: Iterable[str], evidence: Mapping[str, int]) -> set[str]:
    """Return those of `names`, which are in reverse topological order, whose marginals should be sampled."""
    sampled: set[str] = set()
    ancestors: set[str] = set()
    for name in names:
        # A fitted node is costly to tabulate, and its marginal is free once a descendant is sampled.
        is_free = name in ancestors and isinstance(network[name], LogitNode)
        if is_free or not is_exact_inference_tractable(network, [name], evidence):
            sampled.add(name)
            if name not in ancestors:
                ancestors |= network.find_ancestors([name])
    return sampled


def select_batch_method(
    problem: EliminationProblem,
    profile_count: int,
    total_count: int,
    std_error: float,
    *,
    can_compile: bool,
    can_split: bool,
) -> Literal["kernel", "split", "batch", "sampling"]:
    """Choose how `predict` handles `profile_count` of its `total_count` profiles, which share `problem`."""
    node_count, has_fitted_node = len(problem.nodes), bool(problem.graph.untabulated)
    # The kernel orders each profile's variables in quadratic time, which outweighs its gain on a long, narrow network.
    saved_work = (problem.work - node_count**2) * profile_count
    if can_compile and not has_fitted_node and profile_count >= MIN_KERNEL_PROFILES and saved_work > MIN_KERNEL_WORK:
        return "kernel"
    # Sampling time is proportional to 1 / std_error², so a larger `std_error` makes it faster than more exact queries.
    max_work = max(MAX_EXACT_WORK * min(DEFAULT_STD_ERROR / std_error, 1) ** 2 / total_count, MIN_SAMPLING_WORK)
    if problem.work > max_work and not problem.graph.untabulated.isdisjoint(problem.nodes):
        return "split" if can_split and total_count <= _MAX_PLANNED_PROFILES else "sampling"
    if not is_within_budget(problem):
        return "split" if can_split else "sampling"
    return "split" if can_split and problem.work * profile_count > _PLANNING_WORK_PER_NODE * node_count else "batch"
