from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesmill
from bayesmill.inference.conformance import build_table_node
from bayesmill.inference.intervals import compute_interval
from bayesmill.inference.method_selection import is_exact_inference_feasible
from bayesmill.inference.posterior import compute_posterior
from bayesmill.network.formats import deserialize_network, serialize_network
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, Term, Variable
from support import brute_force
from support.networks import build_diamond_network, build_many_parents_network, build_uncertain_coin_network


def test_a_numpy_integer_names_a_numbered_variable():
    network = deserialize_network(serialize_network(build_diamond_network(), "f.uai"), "f.uai")
    assert bayesmill.query(network, np.int64(1), {0: 1}).probability[0] == pytest.approx(0.0704)


def test_result_is_a_frame_with_one_row_per_joint_state():
    frame = bayesmill.query(build_diamond_network(), ["V1", "V0"])
    expected = {
        "V1": ["s0", "s0", "s1", "s1"],
        "V0": ["s0", "s1", "s0", "s1"],
        "probability": [0.5072 * 0.311, 0.4928 * 0.0704, 0.5072 * 0.689, 0.4928 * 0.9296],
        "std_error": 0.0,
    }
    pd.testing.assert_frame_equal(frame, pd.DataFrame(expected))


def test_mutating_a_result_does_not_affect_later_results():
    network = build_diamond_network()
    first = bayesmill.query(network, "V0")
    expected = first.copy()
    first.loc[0, ["V0", "probability"]] = ["edited", 7.0]
    first.index.name = first.columns.name = "edited"
    first.insert(0, "inserted", 1)
    del first["V0"], first["probability"]
    pd.testing.assert_frame_equal(bayesmill.query(network, "V0"), expected)
    assert expected.index.name is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"targets": "lnug"}, "Did you mean 'lung'"),
        ({"targets": "lung", "given": {"smoek": "yes"}}, "Did you mean 'smoke'"),
        ({"targets": "lung", "given": {"smoke": "Yes"}}, "Did you mean 'yes'"),
        ({"targets": "lung", "given": {"smoke": 0}}, "Unknown state of smoke '0'"),
        ({"targets": "lung", "backend": "pgmy"}, "Did you mean 'pgmpy'.*auto"),
        ({"targets": []}, "at least one target"),
        ({"targets": ["lung", "lung"]}, "twice"),
        ({"targets": "lung", "std_error": 0}, "between 0 and 1"),
    ],
)
def test_invalid_arguments_raise_a_specific_error(arguments, message):
    with pytest.raises(bayesmill.InputError, match=message):
        bayesmill.query(bayesmill.load("asia"), **arguments)


def test_a_target_named_like_a_column_is_refused():
    with pytest.raises(bayesmill.InputError, match="name of a column"):
        bayesmill.query(Network((build_table_node("probability", [], [0.5, 0.5]),)), "probability")


def test_a_joint_of_too_many_states_is_refused():
    with pytest.raises(bayesmill.TooLarge, match="fewer at once"):
        bayesmill.query(build_many_parents_network(), [f"c{index}" for index in range(30)])


@given(st.integers(0, 10_000), st.sampled_from([0, 2]), st.booleans())
def test_dense_and_steered_networks_agree_with_brute_force(seed, units, steered):
    rng, network = np.random.default_rng(seed), brute_force.generate_dense_network(seed, 7, units=units)
    if steered:
        network = replace(network, tilts=(Term(("v6", "v2"), rng.normal(size=(*network.get_shape(["v6", "v2"]), 1))),))
    targets = rng.permutation(network.names)[:2].tolist()
    observed = {name: network.states(name)[-1] for name in rng.permutation(network.names)[: rng.integers(5)].tolist()}
    posterior = compute_posterior(network, targets, network.encode_evidence(observed))
    np.testing.assert_allclose(
        posterior.probabilities, brute_force.enumerate_posterior(network, targets, observed), atol=1e-12
    )


def test_a_rule_of_an_untabulated_node_makes_evidence_impossible():
    base_network = build_many_parents_network()
    rule = Term(("c0",), np.array([[-np.inf, 0], [0, 0]]), role="rule")
    network = base_network.replace_node(replace(base_network["vote"], terms=(*base_network["vote"].terms, rule)))
    observed = {f"c{index}": "s0" for index in range(29)} | {"vote": "yes"}
    for target in ("c29", "c1"):
        with pytest.raises(bayesmill.ImpossibleEvidence):
            bayesmill.query(network, target, observed)


def test_a_parent_that_no_term_uses_changes_nothing():
    base_network = build_many_parents_network(14)
    vote = LogitNode(Variable("vote", ("yes", "no")), base_network["vote"].parents, (Term((), np.log([0.2, 0.8])),))
    assert bayesmill.query(base_network.replace_node(vote), "vote").probability.tolist() == pytest.approx([0.2, 0.8])


def test_a_node_too_large_to_tabulate_is_exact_with_one_unobserved_parent():
    frame = bayesmill.query(build_many_parents_network(), "vote", {f"c{index}": "s0" for index in range(29)})
    assert frame.probability[0] == pytest.approx(np.mean(1 / (1 + np.exp([-9, -8.4]))), abs=1e-12)
    assert frame.attrs["method"] == "elimination"


def test_auto_samples_a_query_over_the_memory_limit():
    network = build_many_parents_network()
    assert not is_exact_inference_feasible(network, ["vote"], {})
    with pytest.raises(bayesmill.TooLarge, match="'auto' samples"):
        bayesmill.query(network, "vote", backend="elimination")
    frame = bayesmill.query(network, "vote", std_error=0.005)
    assert frame.attrs["method"] == "sampling"
    assert 0 < frame.std_error[0] <= 0.005
    assert frame.probability[0] == pytest.approx(0.5, abs=0.02)


def test_intervals_include_parameter_uncertainty():
    heads = bayesmill.query(build_uncertain_coin_network(spread=0.5), "coin", intervals=True).iloc[0]
    assert heads.probability == 0.5
    assert [heads.low, heads.high] == pytest.approx(1 / (1 + np.exp([0.98, -0.98])), abs=0.025)


def test_intervals_have_zero_width_without_parameter_draws():
    frame = bayesmill.query(build_diamond_network(), "V3", intervals=True)
    assert frame.low.tolist() == frame.probability.tolist() == frame.high.tolist()


def test_an_interval_widens_by_sampling_error_and_stays_within_bounds():
    low, high = compute_interval(np.array([0.01, 0.5]), [], 0.1)
    assert [*low, *high] == pytest.approx([0, 0.304, 0.206, 0.696])


def test_steering_weights_that_underflow_are_rejected():
    network = replace(bayesmill.load("asia"), tilts=(Term(("smoke",), np.array([[0.0], [-900.0]])),))
    with pytest.raises(bayesmill.TooLarge, match="weights on smoke"):
        bayesmill.query(network, "lung")


@pytest.mark.parametrize(("target", "std_error"), [(None, 0.01), ("lung", "0.01")])
def test_an_argument_of_the_wrong_type_is_named(target, std_error):
    with pytest.raises(bayesmill.InputError, match=r"None|'0\.01'"):
        bayesmill.query(bayesmill.load("asia"), target, std_error=std_error)
