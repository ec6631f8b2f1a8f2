import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesmill
from bayesmill.inference.conformance import build_table_node
from bayesmill.inference.explain import explain
from bayesmill.inference.plan import query_cost
from bayesmill.network.model import Network
from support import brute_force
from support.networks import DIAMOND_POSTERIOR, build_diamond_network


def build_star_network(size):
    """A hidden hub whose hidden children each have an observed child."""
    noisy = [[0.8, 0.2], [0.3, 0.7]]
    spokes = [build_table_node(f"m{index}", ["hub"], noisy) for index in range(size)]
    leaves = [build_table_node(f"e{index}", [f"m{index}"], noisy) for index in range(size)]
    return Network((build_table_node("hub", [], [0.5, 0.5]), *spokes, *leaves)), {
        f"e{index}": "s0" for index in range(size)
    }


def test_trace_matches_the_published_worked_example():
    explanation = explain(build_diamond_network(), "V3", {"V1": "s0"})
    steps = ["tables of V2", "Restrict", "P(V1=s0 | V0)", "Multiply", "0.148164", "Sum out", "0.152015", "Z = 0.192432"]
    indices = [explanation.text.index(step) for step in steps]
    assert indices == sorted(indices)
    assert explanation.probabilities[1] == pytest.approx(DIAMOND_POSTERIOR, abs=1e-15)
    # Two products for P(V0) × P(V1=s0 | V0), and four more with the table of V3.
    assert (explanation.induced_width, explanation.multiplications) == (1, 6)


def test_a_given_order_changes_the_cost_and_not_the_answer():
    network, observed = build_star_network(6)
    planned, hub_first = explain(network, "m0", observed), explain(network, "m0", observed, order=["hub"])
    assert (planned.induced_width, hub_first.induced_width) == (1, 6)
    assert hub_first.multiplications > planned.multiplications
    assert "Elimination order: hub, " in hub_first.text
    assert "and 64 more rows" in hub_first.text
    np.testing.assert_allclose(hub_first.probabilities, planned.probabilities)


@pytest.mark.parametrize(("order", "message"), [(["hbu"], "'hub'"), (["m0"], "target"), (["hub", "hub"], "twice")])
def test_an_invalid_order_is_rejected(order, message):
    network, observed = build_star_network(2)
    with pytest.raises(bayesmill.InputError, match=message):
        explain(network, "m0", observed, order)


def test_an_order_over_the_memory_limit_is_rejected():
    network, observed = build_star_network(40)
    with pytest.raises(bayesmill.TooLarge):
        explain(network, "m0", observed, ["hub"])


def test_a_sum_below_the_range_of_floats_is_not_shown_as_zero():
    children = [build_table_node(f"c{index}", ["a"], [[0.01, 0.99]] * 2) for index in range(200)]
    network = Network(
        (build_table_node("a", [], [0.5, 0.5]), *children, build_table_node("d", ["a"], [[0.3, 0.7]] * 2))
    )
    assert "Z = 3e-401" in explain(network, "a", dict.fromkeys(network.names[1:], "s0")).text


@given(st.integers(0, 10_000))
def test_result_matches_brute_force_and_query_cost(seed):
    network, observed = brute_force.generate_table_network(seed, 7), {"v5": "s1", "v1": "s0"}
    targets = [f"v{seed % 6}", "v6"]
    explanation = explain(network, targets, observed)
    np.testing.assert_allclose(
        explanation.probabilities, brute_force.enumerate_posterior(network, targets, observed), atol=1e-12
    )
    assert query_cost(network, targets, observed) == (explanation.induced_width, explanation.multiplications)


def test_query_cost_excludes_pruned_nodes():
    links = [build_table_node(f"x{index + 1}", [f"x{index}"], [[0.8, 0.2], [0.3, 0.7]]) for index in range(9)]
    chain = Network((build_table_node("x0", [], [0.5, 0.5]), *links))
    assert query_cost(chain, "x0") == (0, 0)
    assert query_cost(chain, "x5") == (1, 20)
    assert query_cost(chain, "x5", {"x3": "s0"}) == (1, 4)
