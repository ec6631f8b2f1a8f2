"""Draws queries whose answer is not each variable's own most probable state."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesmill.errors import ImpossibleEvidence, InputError, TooLarge
from bayesmill.evaluation.tasks.network_task import draw_distinct_queries, draw_item
from bayesmill.evaluation.tasks.probability.queries import MAX_ATTEMPTS_PER_QUERY, decode_states
from bayesmill.evaluation.tasks.probability.query_recipe import QueryRecipe
from bayesmill.inference.map_query import compute_log_posterior, find_map, plan_map
from bayesmill.inference.plan import MAX_TARGETS
from bayesmill.inference.posterior import compute_posterior
from bayesmill.network.model import Network
from bayesmill.seeding import create_rng

#: Assignments tie if their log probabilities differ by at most this, which covers floating-point error.
TIE_TOLERANCE = 1e-9
_DEFAULT_VARIABLE_COUNTS = (2, 3, 4)
_MAX_ATTEMPTS_PER_SCOPE = 50
#: Up to this size, one joint posterior is faster than an elimination for each variable.
_MAX_JOINT_CELLS = 2**14


@dataclass(frozen=True)
class MapQuery:
    #: Each variable to assign, with its states, which the reader of answers needs.
    states_by_variable: Mapping[str, Sequence[str]]
    given: Mapping[str, str]
    #: Whether no unobserved variable is summed out.
    is_full: bool

    @property
    def variables(self) -> list[str]:
        return list(self.states_by_variable)

    def __str__(self) -> str:
        condition = f", given {format_assignment(self.given)}" if self.given else ""
        remainder = "" if self.is_full else ", with every other variable summed out"
        return f"the most probable joint assignment of {', '.join(self.variables)}{condition}{remainder}"


def build_query(network: Network, variables: Sequence[str], given: Mapping[str, str]) -> MapQuery:
    is_full = len(variables) + len(given) == len(network)
    return MapQuery({name: list(network.states(name)) for name in variables}, given, is_full)


def format_assignment(assignment: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={state}" for name, state in assignment.items())


def compute_marginals(network: Network, query: MapQuery) -> dict[str, np.ndarray]:
    evidence = network.encode_evidence(query.given)
    return {name: compute_posterior(network, [name], evidence, "elimination").probabilities for name in query.variables}


def draw_queries(network: Network, recipe: QueryRecipe, seed: int, stream_key: str) -> list[MapQuery]:
    """Draw distinct queries. Full and marginal ones alternate, as far as the network has both."""
    if min(recipe.observations) + 2 > len(network):
        raise InputError(f"{network.name} has {len(network)} variables: too few. Lower `observations`.")
    rng = create_rng(seed, "assignments", stream_key)
    scopes = recipe.scope or (["marginal"] if recipe.variable_counts else ["full", "marginal"])
    checked_texts = set()

    def iterate_eligible(index: int) -> Iterator[MapQuery]:
        for attempt in range(MAX_ATTEMPTS_PER_QUERY):
            scope = scopes[(index + attempt // _MAX_ATTEMPTS_PER_SCOPE) % len(scopes)]
            query = _draw_candidate(network, recipe, scope == "full", rng)
            if query and str(query) not in checked_texts:
                checked_texts.add(str(query))
                if _is_eligible(network, query, recipe):
                    yield query

    rule = "whose answer is not each variable's most probable state"
    advice = "Lower `count`, or allow more `observations` or `variable_counts`."
    return draw_distinct_queries(network, recipe, iterate_eligible, rule, advice)


def _draw_candidate(network: Network, recipe: QueryRecipe, is_full: bool, rng: np.random.Generator) -> MapQuery | None:
    indices, observation_count = rng.permutation(len(network)).tolist(), draw_item(recipe.observations, rng)
    observed = [network.names[index] for index in sorted(indices[:observation_count])]
    hidden = [network.names[index] for index in indices[observation_count:]]
    if not is_full:
        if (variable_count := draw_item(recipe.variable_counts or _DEFAULT_VARIABLE_COUNTS, rng)) >= len(hidden):
            return None
        # Distant variables are nearly independent, so grow the set along arcs where possible.
        selected = [hidden.pop()]
        while len(selected) < variable_count:
            parents = {parent for name in selected for parent in network[name].parents}
            neighbours = (name for name in hidden if name in parents or set(network[name].parents) & set(selected))
            selected.append(next(neighbours, hidden[0]))
            hidden.remove(selected[-1])
        hidden = selected
    given = decode_states(network, {name: int(rng.integers(len(network.states(name)))) for name in observed})
    return build_query(network, [name for name in network.names if name in hidden], given) if len(hidden) > 1 else None


def _is_eligible(network: Network, query: MapQuery, recipe: QueryRecipe) -> bool:
    evidence = network.encode_evidence(query.given)

    def has_requested_cost() -> bool:
        return recipe.allows_cost(plan_map(network, query.variables, evidence).multiplications)

    def has_nontrivial_answer() -> bool:
        marginals, log_ratio = _compare_modes(network, query, evidence)
        # With a tied marginal, another choice of modes could be the answer.
        return log_ratio > 2 * TIE_TOLERANCE and all(
            (marginal >= marginal.max() - TIE_TOLERANCE).sum() == 1 for marginal in marginals
        )

    try:
        # The test that rejects more candidates comes first. Without a range, planning only enforces the memory limit.
        if recipe.multiplications:
            return has_requested_cost() and has_nontrivial_answer()
        return has_nontrivial_answer() and has_requested_cost()
    except ImpossibleEvidence:
        return False
    except TooLarge:
        # Another marginal query may fit, but every full one costs about the same.
        if query.is_full:
            raise
        return False


def _compare_modes(network: Network, query: MapQuery, evidence: Mapping[str, int]) -> tuple[list[np.ndarray], float]:
    """Return the marginals, and the log probability of the best assignment minus that of their modes."""
    names = query.variables
    if len(names) <= MAX_TARGETS and math.prod(network.get_shape(names)) <= _MAX_JOINT_CELLS:
        joint, axes = compute_posterior(network, names, evidence, "elimination").probabilities, range(len(names))
        marginals = [np.einsum(joint, axes, [axis]) for axis in axes]
        mode_probability = joint[tuple(marginal.argmax() for marginal in marginals)]
        return marginals, math.log(joint.max()) - math.log(mode_probability) if mode_probability else math.inf
    best, marginals = find_map(network, names, query.given), list(compute_marginals(network, query).values())
    modes = {name: int(marginal.argmax()) for name, marginal in zip(names, marginals, strict=True)}
    return marginals, best.log_probability - compute_log_posterior(network, modes, evidence)
