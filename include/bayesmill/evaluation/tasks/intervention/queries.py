"""Draws queries on which intervening and observing give different answers."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np

from bayesmill.errors import ImpossibleEvidence, InputError
from bayesmill.evaluation.tasks.network_task import draw_distinct_queries, draw_item
from bayesmill.evaluation.tasks.probability.queries import (
    MAX_ATTEMPTS_PER_QUERY,
    GraphRelations,
    ProbabilityQuery,
    decode_states,
    has_requested_cost,
)
from bayesmill.evaluation.tasks.probability.query_recipe import QueryRecipe
from bayesmill.evaluation.tolerance import Tolerance
from bayesmill.inference.exact.indexed_graph import get_graph
from bayesmill.inference.plan import find_relevant_nodes
from bayesmill.inference.posterior import compute_posterior
from bayesmill.network.intervention import apply_intervention
from bayesmill.network.model import Network
from bayesmill.seeding import create_rng

#: One query in this many asks about a variable that the intervention cannot affect.
_NO_EFFECT_PERIOD = 4
#: After this many attempts, a query may be of either kind.
_MAX_ATTEMPTS_PER_KIND = 150
#: Pairs of a variable and the code of its state.
type _StateCodes = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class InterventionQuery(ProbabilityQuery):
    """P(target | do, given). The observations are made after the intervention."""

    do: Mapping[str, str]

    def __str__(self) -> str:
        conditions = [f"do({name}={state})" for name, state in self.do.items()]
        conditions += [f"{name}={state}" for name, state in self.given.items()]
        return f"P({', '.join(f'{name}={state}' for name, state in self.target.items())} | {', '.join(conditions)})"

    @property
    def observational(self) -> ProbabilityQuery:
        """The query with `do` read as evidence. On the intervened network it has this query's answer."""
        return ProbabilityQuery(self.target, {**self.do, **self.given})


def classify_effect(network: Network, query: InterventionQuery) -> str:
    """Return the `kind` column: whether a directed path leads from an intervened variable to a target."""
    return "no_effect" if network.find_ancestors(query.target).isdisjoint(query.do) else "effect"


def draw_queries(
    network: Network, recipe: QueryRecipe, tolerance: Tolerance, seed: int, stream_key: str
) -> list[InterventionQuery]:
    """Draw distinct queries on which no answer is within `tolerance` of both the exact and the observational one."""
    if min(recipe.targets) + max(min(recipe.observations), min(recipe.interventions or [1])) > len(network):
        raise InputError(
            f"{network.name} has {len(network)} variables: too few. Lower `targets`, `observations` or `interventions`."
        )
    rng, relations = create_rng(seed, "interventions", stream_key), GraphRelations(network)

    compute_max_errors = np.vectorize(tolerance.compute_max_error, "d")
    # A small network has few candidates, and most of them are drawn and rejected many times.
    build_intervened = cache(lambda do: apply_intervention(network, decode_states(network, dict(do))))

    @cache
    def find_eligible_cells(targets: tuple[str, ...], do: _StateCodes, given: _StateCodes) -> np.ndarray:
        evidence = dict(do + given)
        if not _has_confounding(network, targets, dict(do), evidence):
            return np.empty(0)
        if has_requested_cost(intervened := build_intervened(do), targets, evidence, recipe):
            with suppress(ImpossibleEvidence):
                observed = compute_posterior(network, targets, evidence, "elimination").probabilities
                exact = compute_posterior(intervened, targets, evidence, "elimination").probabilities
                if (is_shifted := (gaps := np.abs(exact - observed)) >= recipe.min_shift).any():
                    return np.argwhere(is_shifted & (gaps > compute_max_errors(exact) + compute_max_errors(observed)))
        return np.empty(0)

    def iterate_eligible(index: int) -> Iterator[InterventionQuery]:
        for targets, do, given in _draw_candidates(network, relations, recipe, index, rng):
            if len(cells := find_eligible_cells(targets, do, given)):
                target = zip(targets, cells[rng.integers(len(cells))], strict=True)
                yield InterventionQuery(*(decode_states(network, dict(side)) for side in (target, given, do)))

    rule = "where intervening and observing differ"
    return draw_distinct_queries(network, recipe, iterate_eligible, rule, "Lower `count` or `min_shift`.")


def _has_confounding(network: Network, targets: Iterable[str], do: Iterable[str], observed: Iterable[str]) -> bool:
    """Whether the posterior depends on a table that `do` replaces. If not, intervening equals observing."""
    graph = get_graph(network)
    observed_nodes = {graph.indices[name] for name in observed}
    nodes = find_relevant_nodes(graph, tuple(graph.indices[name] for name in targets), observed_nodes, observed_nodes)
    return any(graph.indices[name] in nodes for name in do)


def _draw_candidates(
    network: Network, relations: GraphRelations, recipe: QueryRecipe, index: int, rng: np.random.Generator
) -> Iterator[tuple[tuple[str, ...], _StateCodes, _StateCodes]]:
    """Yield the targets, the interventions and the observations. They depend on variable indices, never on names."""

    def draw_codes(names: list[str]) -> _StateCodes:
        return tuple((name, int(rng.integers(len(network.states(name))))) for name in network.names if name in names)

    # On a variable without parents, intervening equals observing.
    non_roots = [name for name in network.names if network[name].parents]
    for attempt in range(MAX_ATTEMPTS_PER_QUERY if non_roots else 0):
        cause = draw_item(non_roots, rng)
        connected = [name for name in network.names if name != cause and name in relations.get_distances(cause)]
        eligible, has_effect = connected, (index + 1) % _NO_EFFECT_PERIOD != 0
        if attempt < _MAX_ATTEMPTS_PER_KIND:
            eligible = [name for name in connected if (name in relations.get_descendants(cause)) == has_effect]
        if not eligible:
            continue
        first_target = draw_item(eligible, rng)
        others = [connected[i] for i in rng.permutation(len(connected)).tolist() if connected[i] != first_target]
        target_count, do_count = draw_item(recipe.targets, rng), draw_item(recipe.interventions or [1], rng)
        given_count = max(draw_item(recipe.observations, rng) - do_count, 0)
        if len(others) >= target_count + do_count + given_count - 2:
            targets = {first_target, *(others.pop() for _ in range(target_count - 1))}
            do = draw_codes([cause, *(others.pop() for _ in range(do_count - 1))])
            yield tuple(name for name in network.names if name in targets), do, draw_codes(others[:given_count])
