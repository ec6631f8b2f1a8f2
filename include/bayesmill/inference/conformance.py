"""A test suite for exact backends, which a plug-in inherits and runs with pytest."""

from collections.abc import Mapping, Sequence
from itertools import combinations, product
from unittest import TestCase

import numpy as np
from numpy.typing import ArrayLike

from bayesmill.errors import ImpossibleEvidence, TooLarge
from bayesmill.inference.query import query
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, TableNode, Term, Variable

_assert_raises = TestCase().assertRaises
_UNIFORM, _IDENTITY = [0.5, 0.5], [[1, 0], [0, 1]]


def build_table_node(name: str, parents: Sequence[str], table: ArrayLike, states: Sequence[str] = ()) -> TableNode:
    """Build a table node. `states` defaults to s0, s1, ..."""
    values = np.array(table, dtype=float)
    labels = tuple(states) or tuple(f"s{code}" for code in range(values.shape[-1]))
    return TableNode(Variable(name, labels), tuple(parents), values)


def _generate_network(rng: np.random.Generator) -> Network:
    """One to four states, parents in any order, some zeros, and nodes declared out of order."""
    sizes, nodes = rng.choice([1, 2, 2, 3, 3, 4], 7), []
    for index, size in enumerate(sizes):
        parents = rng.permutation(index)[: rng.integers(4)]
        table = rng.dirichlet(np.ones(size), tuple(sizes[parents]))
        table[(rng.random(table.shape) < 0.4) & (table < table.max(axis=-1, keepdims=True))] = 0
        nodes.append(
            build_table_node(f"v{index}", [f"v{i}" for i in parents], table / table.sum(axis=-1, keepdims=True))
        )
    return Network(tuple(nodes[index] for index in rng.permutation(len(nodes))))


def _enumerate_weights(network: Network, targets: Sequence[str], given: Mapping[str, str]) -> np.ndarray:
    """Return P(targets, given) up to a constant, from the product of all tables."""
    get_axis = network.names.index
    operands: list = []
    for node in network.nodes:
        operands += network.get_table(node.variable.name), [*map(get_axis, node.parents), get_axis(node.variable.name)]
    for tilt in network.tilts:
        operands += np.exp(tilt.values[..., 0]), list(map(get_axis, tilt.parents))
    for name, state in given.items():
        operands += np.array(network.states(name)) == state, [get_axis(name)]
    return np.einsum(*operands, list(map(get_axis, targets)))


class BackendConformance:
    """Checks a backend against brute-force enumeration, impossible evidence and underflow.

    Examples
    --------
    >>> class TestMyBackend(BackendConformance):
    ...     backend = "mine"
    """

    #: The name under which the backend is registered.
    backend: str

    def assert_posterior(self, network: Network, targets: Sequence[str], given: Mapping, expected: ArrayLike) -> None:
        frame = query(network, targets, given, self.backend)
        np.testing.assert_allclose(frame["probability"], np.ravel(expected), rtol=0, atol=1e-9)
        np.testing.assert_array_equal(frame["std_error"], 0)
        np.testing.assert_array_equal(frame[list(targets)], list(product(*map(network.states, targets))))

    def assert_impossible(self, network: Network, targets: Sequence[str], given: Mapping[str, str]) -> None:
        with _assert_raises(ImpossibleEvidence):
            query(network, targets, given, self.backend)

    def assert_matches_brute_force(self, network: Network, targets: Sequence[str], given: Mapping[str, str]) -> None:
        weights = _enumerate_weights(network, targets, given)
        if weights.any():
            self.assert_posterior(network, targets, given, weights / weights.sum())
        else:
            self.assert_impossible(network, targets, given)

    def test_agrees_with_brute_force_on_random_networks(self) -> None:
        rng = np.random.default_rng(0)
        for _ in range(25):
            network = _generate_network(rng)
            for _ in range(8):
                targets = rng.permutation(network.names)[: rng.choice([1, 1, 2, 3])].tolist()
                observed = rng.permutation(network.names)[: rng.integers(4)].tolist()
                self.assert_matches_brute_force(
                    network, targets, {name: rng.choice(network.states(name)) for name in observed}
                )

    def test_joint_targets_keep_their_order_across_disconnected_parts(self) -> None:
        network = Network((build_table_node("a", [], [0.1, 0.9]), build_table_node("b", [], [0.2, 0.3, 0.5])))
        self.assert_posterior(network, ["b", "a"], {}, np.outer([0.2, 0.3, 0.5], [0.1, 0.9]))
        self.assert_posterior(network, ["a"], {"b": "s2"}, [0.1, 0.9])

    def test_an_observed_target_has_probability_one(self) -> None:
        network = Network((build_table_node("a", [], _UNIFORM), build_table_node("b", ["a"], [[0.1, 0.9], [0.3, 0.7]])))
        self.assert_posterior(network, ["b"], {"b": "s1"}, [0, 1])
        self.assert_posterior(network, ["b", "a"], {"b": "s0"}, [0.25, 0.75, 0, 0])

    def test_integers_are_labels_and_never_positions(self) -> None:
        first = build_table_node("0", [], _UNIFORM, ["1", "0"])
        network = Network((first, build_table_node("1", ["0"], [[0.1, 0.9], [0.3, 0.7]], ["2", "01"])))
        self.assert_posterior(network, ["1"], {"0": 0}, [0.3, 0.7])
        self.assert_posterior(network, ["0"], {"1": 2}, [0.25, 0.75])

    def test_sixty_parents_of_one_state_use_no_axes(self) -> None:
        parents = [build_table_node(f"p{index}", [], [1]) for index in range(60)]
        child = build_table_node(
            "c", [parent.variable.name for parent in parents], np.reshape([0.2, 0.8], (1,) * 60 + (2,))
        )
        self.assert_posterior(Network((*parents, child)), ["p3", "c"], {"p5": "s0"}, [0.2, 0.8])

    def test_impossible_evidence_is_detected_for_every_target(self) -> None:
        chain = (
            build_table_node("a", [], _UNIFORM),
            build_table_node("b", ["a"], _IDENTITY),
            build_table_node("c", ["b"], _IDENTITY),
        )
        network = Network(
            (*chain, build_table_node("d", ["c"], [[0.1, 0.9], [0.3, 0.7]]), build_table_node("isolated", [], _UNIFORM))
        )
        for target in network.names:
            self.assert_impossible(network, [target], {"a": "s0", "c": "s1"})
            self.assert_impossible(network, [target], {"a": "s0", "b": "s1"})

    def test_many_observed_children_do_not_underflow(self) -> None:
        likelihoods = [[0.01, 0.99], [0.02, 0.98]], [[0.02, 0.98], [0.01, 0.99]]
        for count in (100, 174, 2000):
            children = [build_table_node(f"c{index}", ["class"], likelihoods[index % 2]) for index in range(count)]
            network = Network((build_table_node("class", [], [0.3, 0.7]), *children))
            self.assert_posterior(network, ["class"], dict.fromkeys(network.names[1:], "s0"), [0.3, 0.7])

    def test_a_long_observed_chain_does_not_underflow(self) -> None:
        links = [
            build_table_node(f"x{index + 1}", [f"x{index}"], [[0.01, 0.99], [0.03, 0.97]]) for index in range(2000)
        ]
        network = Network((build_table_node("x0", [], _UNIFORM), *links))
        self.assert_posterior(network, ["x0"], dict.fromkeys(network.names[1:], "s0"), [0.25, 0.75])

    def test_a_hidden_chain_recovers_from_odds_beyond_floating_point(self) -> None:
        """Every hidden state equals the first. Half the observations give odds of 1e600, and the rest cancel them."""
        nodes = [build_table_node("h0", [], [0.3, 0.7])]
        for index in range(1200):
            likelihood = [[0.1, 0.9], [0.01, 0.99]][:: 1 if index < 600 else -1]
            nodes += (
                build_table_node(f"e{index}", [f"h{index}"], likelihood),
                build_table_node(f"h{index + 1}", [f"h{index}"], _IDENTITY),
            )
        network, given = Network(tuple(nodes)), {f"e{index}": "s0" for index in range(1200)}
        self.assert_posterior(network, ["h1200"], given, [0.3, 0.7])
        self.assert_impossible(network, ["h600"], given | {"h0": "s0", "h1200": "s1"})

    def test_equal_observations_all_count_in_a_large_query(self) -> None:
        roots = build_table_node("a", [], _UNIFORM), build_table_node("b", [], _UNIFORM)
        likelihood = [[[0.5, 0.5]] * 2, [[0.501, 0.499]] * 2]
        children = [build_table_node(f"c{index}", ["a", "b"], likelihood) for index in range(300)]
        network, odds = Network((*children, *roots)), 1.002**300
        given = dict.fromkeys(set(network.names) - {"a"}, "s0")
        self.assert_posterior(network, ["a"], given, np.array([1, odds]) / (1 + odds))

    def test_fitted_nodes_and_steering_are_exact(self) -> None:
        rng = np.random.default_rng(0)
        roots = [build_table_node(f"r{index}", [], rng.dirichlet(np.ones(4))) for index in range(6)]
        terms = tuple(Term((root.variable.name,), rng.normal(size=(4, 3))) for root in roots)
        fitted = LogitNode(Variable("y", ("a", "b", "c")), tuple(root.variable.name for root in roots), terms)
        network = Network((*roots, fitted), tilts=(Term(("y", "r1"), rng.normal(size=(3, 4, 1))),))
        self.assert_matches_brute_force(network, ["r0"], {"y": "c", "r2": "s1"})
        self.assert_matches_brute_force(network, ["y", "r3"], {"r2": "s1"})

    def test_a_query_too_large_for_memory_is_refused(self) -> None:
        roots = [build_table_node(f"r{index}", [], _UNIFORM) for index in range(40)]
        agreement_table = [[[0.6, 0.4], [0.4, 0.6]], [[0.4, 0.6], [0.6, 0.4]]]
        pairs = [
            build_table_node(f"c{i}_{j}", [f"r{i}", f"r{j}"], agreement_table) for i, j in combinations(range(40), 2)
        ]
        with _assert_raises(TooLarge):
            query(Network((*roots, *pairs)), "r0", {pair.variable.name: "s0" for pair in pairs}, self.backend)
