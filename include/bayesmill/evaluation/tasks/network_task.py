"""The part of a `Task` that all questions about a Bayesian network share."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from bayesmill.errors import InputError
from bayesmill.evaluation.network_specs import GeneratedNetworks, ListedQuery, NetworkEntry
from bayesmill.evaluation.presentation import (
    count_table_entries,
    render_network,
    round_network_tables,
    validate_prompt_size,
)
from bayesmill.evaluation.suite import Suite
from bayesmill.evaluation.tasks.base import EvaluationCase, Task
from bayesmill.evaluation.tasks.probability.query_recipe import QueryRecipe
from bayesmill.network.formats import deserialize_network, serialize_network
from bayesmill.network.generation import generate_network, get_treewidth
from bayesmill.network.model import Network
from bayesmill.network.recipe import NetworkPlan
from bayesmill.network.repository import load_published_network
from bayesmill.seeding import hash_value

_MAX_NETWORK_ATTEMPTS = 20


class TooFewQueriesError(InputError):
    """The network does not have as many distinct queries as the recipe asks for."""


class NetworkTask[QueryT, AnswerT](Task[Network, QueryT, AnswerT]):
    @abstractmethod
    def draw_queries(
        self, network: Network, recipe: QueryRecipe, suite: Suite, seed: int, stream_key: str
    ) -> list[QueryT]:
        """Draw `recipe.count` distinct queries from the stream of `seed` and `stream_key`.

        Raise `TooFewQueriesError` if there are not enough. A generated network is then redrawn.
        """

    def build_listed_query(self, network: Network, listed: ListedQuery) -> QueryT:
        """Validate and convert a query that the suite lists."""
        raise InputError(f"The task {self.name} takes no list of `queries`. Give a count.")

    def generate_cases(
        self, plan: NetworkPlan, spec: GeneratedNetworks, suite: Suite, seed: int
    ) -> list[EvaluationCase[Network, QueryT]]:
        for attempt in range(_MAX_NETWORK_ATTEMPTS):
            network = generate_network(plan, seed, attempt)
            try:
                queries = self.draw_queries(network, spec.queries, suite, seed, plan.key)
            except TooFewQueriesError as error:
                last_error = error
            else:
                validate_prompt_size(network)
                return [EvaluationCase(plan.label, network, queries, plan.key)]
        raise last_error

    def load_cases(
        self, entry: NetworkEntry, file_data: bytes | None, suite: Suite
    ) -> Iterator[EvaluationCase[Network, QueryT]]:
        if entry.file and file_data is not None:
            filename = PurePosixPath(entry.file).name
            network = deserialize_network(file_data, filename)
            network = replace(network, name=PurePosixPath(filename.removesuffix(".gz")).stem)
        else:
            network = load_published_network(str(entry.published))
        network = round_network_tables(network)
        cluster = self.hash_network(network)[:8]
        if isinstance(entry.queries, list):
            queries = [self.build_listed_query(network, listed) for listed in entry.queries]
        else:
            queries = self.draw_queries(network, entry.queries or QueryRecipe(), suite, suite.seed, cluster)
        yield EvaluationCase(network.name, network, queries, cluster)

    def serialize_network(self, network: Network, network_id: str) -> str:
        return serialize_network(replace(network, name=network_id), "network.json").decode()

    def deserialize_network(self, network_json: str) -> Network:
        return parse_network_json(network_json)

    def hash_network(self, network: Network) -> str:
        nodes = [(node.variable.name, node.variable.states, node.parents) for node in network.nodes]
        return hash_value([nodes, [network.get_table(name).ravel() for name in network.names]])

    def describe_network(self, network: Network) -> dict[str, Any]:
        return {
            "nodes": len(network),
            "edges": sum(len(node.parents) for node in network.nodes),
            "treewidth": get_treewidth(network),
            "states": max(network.get_shape(network.names)),
            "table_entries": count_table_entries(network),
        }

    def render_network(self, network: Network, network_format: str) -> str:
        return render_network(network, network_format)


def draw_distinct_queries[QueryT](
    network: Network, recipe: QueryRecipe, iterate_eligible: Callable[[int], Iterable[QueryT]], rule: str, advice: str
) -> list[QueryT]:
    """For each index below `recipe.count`, take the first new query of `iterate_eligible(index)`.

    If there is none, the error message describes an eligible query with the clause `rule`, and ends with `advice`.
    """
    query_by_text: dict[str, QueryT] = {}
    for index in range(recipe.count):
        if (query := next((new for new in iterate_eligible(index) if str(new) not in query_by_text), None)) is None:
            raise TooFewQueriesError(
                f"Found only {index} of {recipe.count} distinct queries on {network.name} {rule}"
                f"{recipe.describe_cost_range()}. {advice}"
            )
        query_by_text[str(query)] = query
    return list(query_by_text.values())


def draw_item[T](items: Sequence[T], rng: np.random.Generator) -> T:
    """The same draw as `rng.choice(items)`, without its conversion to an array."""
    return items[int(rng.integers(len(items)))]


def parse_network_json(network_json: str) -> Network:
    return deserialize_network(network_json.encode(), "network.json")
