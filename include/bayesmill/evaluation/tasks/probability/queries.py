"""Draws queries whose evidence shifts the posterior, and classifies queries by their reasoning pattern."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from bayesmill.errors import ImpossibleEvidence, InputError
from bayesmill.evaluation.tasks.network_task import draw_distinct_queries, draw_item
from bayesmill.evaluation.tasks.probability.query_recipe import QueryKind, QueryRecipe
from bayesmill.inference.plan import query_cost
from bayesmill.inference.posterior import compute_posterior
from bayesmill.network.model import Network
from bayesmill.seeding import create_rng

DEFAULT_KINDS: tuple[QueryKind, ...] = ("causal", "diagnostic", "explaining_away", "mixed")
_MAX_ATTEMPTS_PER_KIND = 25
MAX_ATTEMPTS_PER_QUERY = 600


@dataclass(frozen=True)
class ProbabilityQuery:
    """P(target | given), each a mapping from variable to state."""

    target: Mapping[str, str]
    given: Mapping[str, str]

    def __str__(self) -> str:
        sides = (", ".join(f"{name}={state}" for name, state in side.items()) for side in (self.target, self.given))
        return f"P({' | '.join(filter(None, sides))})"


class GraphRelations:
    """Cached ancestors, descendants and undirected distances of a network's variables."""

    def __init__(self, network: Network) -> None:
        parents = {name: network[name].parents for name in network.names}
        children: dict[str, list[str]] = {name: [] for name in parents}
        for name, parent_names in parents.items():
            for parent in parent_names:
                children[parent].append(name)
        neighbours = {name: [*parents[name], *children[name]] for name in parents}
        self.get_ancestors = cache(lambda name: _measure_distances(parents, name).keys() - {name})
        self.get_descendants = cache(lambda name: _measure_distances(children, name).keys() - {name})
        self.get_distances = cache(lambda name: _measure_distances(neighbours, name))

    def classify_query(self, targets: Sequence[str], observed: Sequence[str]) -> QueryKind:
        if not observed:
            return "prior"
        if all(any(name in self.get_ancestors(target) for target in targets) for name in observed):
            return "causal"
        for target, effect in product(targets, observed):
            if effect in self.get_descendants(target) and self.find_competing_causes(target, effect) & set(observed):
                return "explaining_away"
        if all(any(name in self.get_descendants(target) for target in targets) for name in observed):
            return "diagnostic"
        return "mixed"

    def find_competing_causes(self, target: str, effect: str) -> set[str]:
        """Return the other ancestors of `effect` that are neither ancestors nor descendants of `target`."""
        return self.get_ancestors(effect) - self.get_ancestors(target) - self.get_descendants(target) - {target}

    def measure_distance(self, targets: Sequence[str], observed: Sequence[str]) -> int | None:
        """Return the undirected distance from `targets` to the nearest of `observed`, or None if there is no path."""
        distances = (self.get_distances(target).get(name) for target, name in product(targets, observed))
        return min((distance for distance in distances if distance is not None), default=None)


def _measure_distances(adjacency: Mapping[str, Sequence[str]], source: str) -> dict[str, int]:
    """Breadth-first search. On a small network it is several times as fast as building a networkx graph."""
    distances, queue = {source: 0}, [source]
    for name in queue:
        for other in adjacency[name]:
            if other not in distances:
                distances[other] = distances[name] + 1
                queue.append(other)
    return distances


def draw_queries(network: Network, recipe: QueryRecipe, seed: int, stream_key: str) -> list[ProbabilityQuery]:
    """Draw distinct queries. They depend only on variable indices, so renaming variables does not change them."""
    if min(recipe.targets) + min(recipe.observations) > len(network):
        raise InputError(
            f"{network.name} has {len(network)} variables: too few for the targets and observations. Lower `targets` "
            f"({min(recipe.targets)}) or `observations` ({min(recipe.observations)})."
        )
    rng, relations = create_rng(seed, "queries", stream_key), GraphRelations(network)
    compute_prior = cache(lambda targets: compute_posterior(network, targets, {}, "elimination").probabilities)

    def iterate_eligible(index: int) -> Iterator[ProbabilityQuery]:
        for targets, observed in _draw_candidates(network, relations, recipe, index, rng):
            evidence = {name: int(rng.integers(len(network.states(name)))) for name in observed}
            if not has_requested_cost(network, targets, evidence, recipe):
                continue
            try:
                posterior = compute_posterior(network, targets, evidence, "elimination").probabilities
            except ImpossibleEvidence:
                continue
            cells = np.argwhere(np.abs(posterior - compute_prior(targets)) >= (recipe.min_shift if observed else 0))
            if len(cells):
                target = dict(zip(targets, cells[rng.integers(len(cells))], strict=True))
                yield ProbabilityQuery(decode_states(network, target), decode_states(network, evidence))

    advice = "Lower `count` or `min_shift`, or allow more `kinds`, `distance` or `observations`."
    return draw_distinct_queries(network, recipe, iterate_eligible, "that fit the recipe", advice)


def has_requested_cost(network: Network, targets: Sequence[str], codes: Mapping[str, int], recipe: QueryRecipe) -> bool:
    if recipe.multiplications is None:
        return True
    return recipe.allows_cost(query_cost(network, targets, decode_states(network, codes))[1])


def decode_states(network: Network, codes: Mapping[str, int]) -> dict[str, str]:
    return {name: network.states(name)[code] for name, code in codes.items()}


def _draw_candidates(
    network: Network, relations: GraphRelations, recipe: QueryRecipe, index: int, rng: np.random.Generator
) -> Iterator[tuple[tuple[str, ...], tuple[str, ...]]]:
    """Yield targets and observations that fit `recipe`. The requested kind rotates, starting from `index`."""
    kinds, min_distance = recipe.kinds or DEFAULT_KINDS, min(recipe.distance or [1])
    get_index = {name: variable_index for variable_index, name in enumerate(network.names)}.__getitem__
    for attempt in range(MAX_ATTEMPTS_PER_QUERY):
        requested_kind = kinds[(index + attempt // _MAX_ATTEMPTS_PER_KIND) % len(kinds)]
        first_target = draw_item(network.names, rng)
        target_count, observation_count = draw_item(recipe.targets, rng), draw_item(recipe.observations, rng)
        observation_count = 0 if requested_kind == "prior" else observation_count
        distances = relations.get_distances(first_target)
        related_by_kind = {"causal": relations.get_ancestors(first_target), "mixed": distances.keys()}
        related = related_by_kind.get(requested_kind, relations.get_descendants(first_target))
        eligible = [name for name in network.names if name in related and distances[name] >= min_distance]
        observed = _sample_by_distance(distances, eligible, observation_count, rng)
        if requested_kind == "explaining_away" and observed and observation_count > 1:
            competing_causes = sorted(relations.find_competing_causes(first_target, observed[0]), key=get_index)
            observed = [*observed[: observation_count - 1], *_sample_by_distance(distances, competing_causes, 1, rng)]
        unused = [name for name in network.names if name in distances and name != first_target and name not in observed]
        targets = [first_target, *_sample_by_distance(distances, unused, target_count - 1, rng)]
        if len(targets) < target_count or len(observed) < observation_count:
            continue
        kind = relations.classify_query(targets, observed)
        allows_other_kind = not recipe.kinds and (kind == "prior" or attempt >= MAX_ATTEMPTS_PER_QUERY // 2)
        if kind != requested_kind and not allows_other_kind:
            continue
        if not recipe.distance or relations.measure_distance(targets, observed) in recipe.distance:
            yield tuple(sorted(targets, key=get_index)), tuple(sorted(observed, key=get_index))


def _sample_by_distance(
    distance_by_name: Mapping[str, int], names: list[str], count: int, rng: np.random.Generator
) -> list[str]:
    """Sample up to `count` of `names` without replacement, weighted so that every distance is equally likely."""
    # Drawn even if `count` is 0, because later draws depend on the generator's state.
    exponentials = rng.exponential(size=len(names)).tolist()
    if not count:
        return []
    distances = [distance_by_name[name] for name in names]
    keys = [value * distances.count(distance) for value, distance in zip(exponentials, distances, strict=True)]
    return [name for _, name in sorted(zip(keys, names, strict=True))[:count]]
