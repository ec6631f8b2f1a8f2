import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesmill
from bayesmill.inference import method_selection
from bayesmill.inference.conformance import build_table_node
from bayesmill.inference.exact import elimination_kernel
from bayesmill.inference.exact.indexed_graph import get_graph
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, Term, Variable
from support import brute_force
from support.networks import build_diamond_network, build_many_parents_network


@pytest.fixture(params=["batches", "kernel"])
def exact_method(request, monkeypatch):
    if request.param == "kernel":
        monkeypatch.setattr(method_selection, "MIN_KERNEL_WORK", -np.inf)
        monkeypatch.setattr(method_selection, "MIN_KERNEL_PROFILES", 0)


def sample_profiles(network, row_count, missing_fraction, seed):
    rng, joint = np.random.default_rng(seed), brute_force.enumerate_joint(network)
    codes = np.unravel_index(rng.choice(joint.size, row_count, p=joint.ravel()), joint.shape)
    frame = pd.DataFrame(
        {name: np.array(network.states(name))[column] for name, column in zip(network.names, codes, strict=True)}
    )
    return frame.mask(rng.random(frame.shape) < missing_fraction)


@settings(max_examples=20)
@given(st.integers(0, 10_000), st.sampled_from([0, 0.3, 0.8]), st.sampled_from(["tables", "dense", "steered"]))
def test_each_profile_gets_the_brute_force_posterior_given_its_other_cells(seed, missing_fraction, kind):
    network = brute_force.generate_table_network(seed, 7, zeros=0.3)
    if kind == "dense":
        network = brute_force.generate_dense_network(seed, 7, units=2)
    if kind == "steered":
        network = replace(network, tilts=(Term(("v4",), np.arange(len(network.states("v4")))[:, None] * 1.0),))
    profiles, target = sample_profiles(network, 6, missing_fraction, seed), f"v{seed % 7}"
    others = profiles.drop(columns=target)
    expected = [
        brute_force.enumerate_posterior(network, [target], row.dropna().to_dict()) for _, row in others.iterrows()
    ]
    np.testing.assert_allclose(bayesmill.predict(network, profiles, target), expected, atol=1e-12)


@settings(max_examples=60)
@given(st.integers(0, 10_000), st.sampled_from([0.1, 0.5, 0.8]))
def test_kernel_matches_brute_force_and_returns_nan_for_impossible_profiles(seed, missing_fraction):
    network, rng = brute_force.generate_table_network(seed, 8, zeros=0.3), np.random.default_rng(seed)
    joint, graph = brute_force.enumerate_joint(network), get_graph(network)
    target, *others = [node for node in rng.permutation(8).tolist() if joint.shape[node] > 1]
    codes = {
        node: np.where(rng.random(20) < missing_fraction, -1, rng.integers(joint.shape[node], size=20))
        for node in others
    }
    ((_, posteriors),) = elimination_kernel.iter_kernel_posteriors(graph, target, codes, 20)
    for row, posterior in enumerate(posteriors):
        weights = joint
        for node, column in codes.items():
            weights = weights if column[row] < 0 else weights.take([column[row]], axis=node)
        weights = weights.sum(axis=tuple(set(range(8)) - {target}))
        np.testing.assert_allclose(posterior, weights / (weights.sum() or np.nan), atol=1e-12)


@pytest.mark.parametrize("limit", [None, "MAX_PRODUCT_CELLS", "MAX_MESSAGE_CELLS"])
def test_kernel_and_its_fallback_match_pyagrum_on_a_wide_network(limit, monkeypatch):
    if limit:
        monkeypatch.setattr(elimination_kernel, limit, 60)
    network = bayesmill.load("andes")
    profiles = bayesmill.simulate(network, 600, seed=2).to_pandas().drop(columns="SNode_47")
    profiles = profiles.mask(np.random.default_rng(0).random(profiles.shape) < 0.4)
    frame = bayesmill.predict(network, profiles, "SNode_47")
    for index, row in profiles[::20].iterrows():
        expected = bayesmill.query(network, "SNode_47", row.dropna().to_dict(), "pyagrum").probability
        np.testing.assert_allclose(frame.loc[index], expected, atol=1e-12)


@pytest.mark.parametrize("name", ["dense", "andes", "pathfinder"])
def test_profiles_split_into_batches_agree_with_single_queries(name):
    network = brute_force.generate_dense_network(3, 16) if name == "dense" else bayesmill.load(name)
    target = network.names[len(network) // 2]
    profiles = bayesmill.simulate(network, 150, seed=1).to_pandas().drop(columns=target)
    profiles = profiles.mask(np.random.default_rng(0).random(profiles.shape) < 0.25)
    expected = [bayesmill.query(network, target, row.dropna().to_dict()).probability for _, row in profiles.iterrows()]
    frame = bayesmill.predict(network, profiles, target)
    np.testing.assert_allclose(frame, expected, atol=1e-12)
    assert frame.attrs == {"method": "elimination", "std_error": 0}


def test_result_keeps_the_index_and_ignores_unknown_columns():
    profiles = pd.DataFrame({"id": [7, 8, 9], "V0": ["s1", None, "s1"]}, index=["c", "a", "b"])
    first = 0.5072 * 0.311 + 0.4928 * 0.0704
    expected = pd.DataFrame({"s0": [0.0704, first, 0.0704], "s1": [0.9296, 1 - first, 0.9296]}, index=profiles.index)
    pd.testing.assert_frame_equal(bayesmill.predict(build_diamond_network(), profiles, "V1"), expected)


def test_a_variable_in_the_index_is_observed():
    profiles = pd.DataFrame({"id": [7, 8], "V0": ["s0", "s1"], "V2": None}).set_index(["id", "V0"])
    frame = bayesmill.predict(build_diamond_network(), profiles, "V1")
    assert frame.s0.to_dict() == pytest.approx({(7, "s0"): 0.311, (8, "s1"): 0.0704})


@pytest.mark.usefixtures("exact_method")
def test_variables_of_one_state_can_be_observed_and_predicted():
    network = Network((build_table_node("only", [], [1]), build_table_node("b", ["only"], [[0.2, 0.8]])))
    assert bayesmill.predict(network, pd.DataFrame({"only": ["s0", None]}), "b").s0.tolist() == [0.2, 0.2]
    assert bayesmill.predict(network, pd.DataFrame({"b": ["s0", None]}), "only").s0.tolist() == [1, 1]


@pytest.mark.usefixtures("exact_method")
def test_first_impossible_profile_is_reported_when_independent_of_the_target():
    profiles = pd.DataFrame({"either": ["no", "yes", "no"], "lung": ["no", "no", "yes"], "tub": ["no", "no", None]})
    with pytest.raises(bayesmill.ImpossibleEvidence, match=r"row 2: .*either=yes"):
        bayesmill.predict(bayesmill.load("asia"), profiles, "xray")


@pytest.mark.usefixtures("exact_method")
def test_hundreds_of_observations_do_not_underflow():
    likelihoods = [[0.01, 0.99], [0.02, 0.98]], [[0.02, 0.98], [0.01, 0.99]]
    children = [build_table_node(f"c{index}", ["class"], likelihoods[index % 2]) for index in range(200)]
    network = Network((build_table_node("class", [], [0.3, 0.7]), *children))
    profiles = pd.DataFrame([["s0"] * 200, ["s1"] * 200, [None] + ["s0"] * 199], columns=network.names[1:])
    assert bayesmill.predict(network, profiles, "class").s0.tolist() == pytest.approx([0.3, 0.3, 0.6 / 1.3])


def test_only_profiles_too_costly_to_enumerate_are_sampled():
    profiles = pd.DataFrame([["s0"] * 30, [None] * 30], columns=[f"c{index}" for index in range(30)])
    frame = bayesmill.predict(build_many_parents_network(), profiles, "vote", std_error=0.005)
    assert frame.yes[0] == pytest.approx(1 / (1 + np.exp(-9)), abs=1e-12)
    assert frame.yes[1] == pytest.approx(0.5, abs=0.02)
    assert frame.attrs["method"] == "sampling"
    assert 0 < frame.attrs["std_error"] <= 0.005


def test_memory_is_linear_in_the_state_count():
    prior = np.full(5000, 1 / 5000)
    network = Network(
        (build_table_node("region", [], prior), build_table_node("b", ["region"], [[0.2, 0.8], [0.6, 0.4]] * 2500))
    )
    profiles = pd.DataFrame({"region": ["s1", None]})
    bayesmill.predict(network, profiles[:1], "b")
    tracemalloc.start()
    try:
        assert bayesmill.predict(network, profiles, "b").s0.tolist() == pytest.approx([0.6, 0.4])
        assert tracemalloc.get_traced_memory()[1] < 2 * 10**7
    finally:
        tracemalloc.stop()


def extend_many_parents_network(*nodes):
    """Return a 40-parent network with `nodes` added, and 20 profiles of its first five parents."""
    codes = np.array(np.unravel_index(np.arange(20), (2,) * 5)).T
    profiles = "s" + pd.DataFrame(codes, columns=[f"c{index}" for index in range(5)]).astype(str)
    return Network((*build_many_parents_network(40).nodes, *nodes)), profiles


@pytest.mark.parametrize("parent", ["c0", "c30"])
def test_an_impossible_profile_among_sampled_ones_is_named(parent):
    copies = [build_table_node(name, [parent], np.eye(2)) for name in "ab"]
    network, profiles = extend_many_parents_network(*copies)
    profiles["a"] = profiles["b"] = profiles.c0
    profiles.loc[2, "b"] = "s1"
    with pytest.raises(bayesmill.ImpossibleEvidence, match="row 3: "):
        bayesmill.predict(network, profiles, "vote", std_error=0.01)


def test_a_sampled_profile_with_rare_evidence_includes_its_rare_cause():
    causes = [build_table_node(f"r{index}", [], [0.99, 0.01]) for index in range(4)]
    table = np.full((2,) * 5, [1 - 1e-8, 1e-8])
    table[1, 1, 1, 1] = 0, 1
    terms = Term(("r0",), np.array([[0.0, 0], [0, 50]])), Term(("r0", "vote"), np.full((2, 2, 2), [25.0, 0]))
    echo = LogitNode(Variable("echo", ("s0", "s1")), ("r0", "vote"), terms)
    network, profiles = extend_many_parents_network(
        *causes, build_table_node("alarm", [f"r{index}" for index in range(4)], table), echo
    )
    profiles["alarm"] = ["s1"] + ["s0"] * 19
    frame = bayesmill.predict(network, profiles, "echo", std_error=0.005)
    np.testing.assert_allclose(frame.s1, [0.505] + [0.01] * 19, atol=0.02)
