from decimal import Decimal
from functools import cache
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmill import InputError
from bayesmill.inputs.specs import SpecOrigin, parse_spec
from bayesmill.network.generation import generate_network, get_treewidth
from bayesmill.network.random_graphs import compute_min_fill_width
from bayesmill.network.recipe import NetworkPlan, NetworkRecipe
from bayesmill.network.repository import load_published_network


def build_skeleton(network):
    return nx.Graph([(parent, name) for name in network.names for parent in network[name].parents])


def compute_exact_treewidth(network):
    """Return the minimum width over all elimination orders, by dynamic programming over subsets."""
    moral = nx.Graph([pair for name in network.names for pair in combinations((name, *network[name].parents), 2)])

    def compute_degree(name, eliminated):
        return len(nx.node_boundary(moral, nx.node_connected_component(moral.subgraph({name, *eliminated}), name)))

    @cache
    def compute_min_width(eliminated):
        return min(
            (
                max(compute_min_width(eliminated - {name}), compute_degree(name, eliminated - {name}))
                for name in eliminated
            ),
            default=0,
        )

    return compute_min_width(frozenset(moral))


@pytest.mark.parametrize(
    ("shape", "nodes", "width"),
    [("random", 4, 3), ("random", 7, 1), ("random", 8, 4), ("polytree", 8, 3), ("chain", 5, 1), ("grid", 9, 3)],
)
def test_recorded_width_is_the_true_treewidth(shape, nodes, width):
    network = generate_network(NetworkPlan(nodes, width, shape=shape), seed=nodes)
    assert get_treewidth(network) == compute_exact_treewidth(network) == width


@given(st.integers(4, 200), st.sampled_from(["random", "chain", "polytree", "grid"]), st.integers(0, 999))
def test_every_shape_is_connected_and_has_the_requested_size(nodes, shape, seed):
    network = generate_network(NetworkPlan(nodes, shape=shape, names="meaningful"), seed)
    assert len(build_skeleton(network)) == len(network) == nodes
    assert nx.is_connected(build_skeleton(network))
    assert shape not in ("chain", "polytree") or nx.is_tree(build_skeleton(network))


def test_a_large_width_is_reached_with_bounded_in_degree():
    network = generate_network(NetworkPlan(20, 10, max_parents=4), seed=1)
    assert max(len(node.parents) for node in network.nodes) <= 4
    assert get_treewidth(type(network)(network.nodes)) == get_treewidth(network) == 10


@given(st.integers(2, 10), st.sampled_from([0.01, 0.5, 50]), st.integers(2, 8), st.integers(0, 999))
def test_rows_as_printed_sum_to_exactly_one_and_are_strictly_positive(states, alpha, decimals, seed):
    for node in generate_network(NetworkPlan(4, 1, states, alpha=alpha, decimals=decimals), seed).nodes:
        for row in node.table.reshape(-1, states).tolist():
            printed = [Decimal(f"{value:.{decimals}f}") for value in row]
            assert [float(value) for value in printed] == row
            assert sum(printed) == 1
            assert min(printed) > 0


def test_share_of_deterministic_rows_matches_the_plan():
    network = generate_network(NetworkPlan(200, 4, deterministic=0.3), seed=1)
    rows = np.concatenate([node.table.reshape(-1, 2) for node in network.nodes if node.parents])
    assert (rows.max(axis=1) == 1).mean() == pytest.approx(0.3, abs=0.05)


def test_namings_share_their_numbers_and_misleading_ones_reverse_each_association():
    abstract_network, meaningful, misleading = (
        generate_network(NetworkPlan(8, shape="chain", names=names), seed=3)
        for names in ("abstract", "meaningful", "misleading")
    )
    assert meaningful.names == misleading.names[::-1]
    for network, sign in ((meaningful, 1), (misleading, -1)):
        for node, abstract_node in zip(network.nodes[1:], abstract_network.nodes[1:], strict=True):
            assert np.array_equal(node.table, abstract_node.table)
            parent, high = network[node.parents[0]].variable, node.table[:, node.variable.encode_state("high")]
            assert sign * (high[parent.encode_state("high")] - high[parent.encode_state("low")]) > 0


def test_a_network_does_not_depend_on_the_rest_of_its_recipe():
    single_plan, expanded_plan = (
        NetworkRecipe(nodes=8).expand_plans()[0],
        NetworkRecipe(nodes=[4, 8], count=2).expand_plans()[2],
    )
    first, second, reseeded = (
        generate_network(plan, seed) for plan, seed in ((single_plan, 1), (expanded_plan, 1), (single_plan, 2))
    )
    assert np.array_equal(first.get_table("V7"), second.get_table("V7"))
    assert not np.array_equal(first.get_table("V0"), reseeded.get_table("V0"))


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ("{nodes: [4, 8], treewidth: 4}", "the maximum is 3"),
        ("{nodes: 8, treewidth: 2, shape: chain}", "a chain has treewidth 1"),
        ("{nodes: 8, treewidth: 3, shape: grid}", "needs 9 nodes"),
        ("{nodes: 50, treewidth: 30}", "set `max_parents`"),
        ("{nodes: 201}", "200"),
        ("{nodes: 8, count: 100000000000}", "the limit is 10,000"),
    ],
)
def test_impossible_recipes_are_rejected_with_the_cause(recipe, cause):
    with pytest.raises(InputError, match=cause):
        parse_spec(recipe, NetworkRecipe, SpecOrigin())


def test_an_unreachable_width_raises_an_error():
    with pytest.raises(InputError, match="Raise `max_parents`"):
        generate_network(NetworkPlan(10, 9, max_parents=2), seed=1)


def test_published_networks_load_by_name():
    alarm = load_published_network("alarm")
    assert (alarm.name, len(alarm), get_treewidth(alarm)) == ("alarm", 37, 4)
    with pytest.raises(InputError, match="Did you mean 'asia'"):
        load_published_network("Asai")


@given(st.lists(st.sets(st.integers(0, 24), max_size=4), min_size=1, max_size=25))
def test_the_min_fill_width_equals_that_of_networkx(candidate_parents):
    parents = {node: [other for other in others if other < node] for node, others in enumerate(candidate_parents)}
    moral_graph = nx.empty_graph(len(parents))
    moral_graph.add_edges_from(edge for node, others in parents.items() for edge in combinations([node, *others], 2))
    assert compute_min_fill_width(parents) == nx.approximation.treewidth_min_fill_in(moral_graph)[0]
