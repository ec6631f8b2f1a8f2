"""`predict` and context rows on the particle kernel, against brute force."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesmill
from bayesmill.inference.sampling import batch_sampling, context_sampling, forward
from bayesmill.inference.sampling.forward import RowSampler, sample_codes
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, TableNode, Term
from support.brute_force import enumerate_joint, generate_dense_network, generate_table_network
from support.sampling import (
    add_random_tilts,
    assert_matches_distribution,
    build_rare_cause_network,
    build_skip_logic_network,
    compute_conditional_joint,
    make_bernoulli_node,
    make_binary_variable,
)


def build_square_unit_network():
    network = generate_dense_network(4, 8, scale=0.4, units=5)
    nodes = (replace(node, units=(replace(node.units[0], activation="square"),)) for node in network.nodes)
    return Network(tuple(nodes))


NETWORKS = {
    "dense": generate_dense_network(1, 8, scale=0.5, units=6),
    "strong effects": generate_dense_network(2, 8, scale=2.0, units=2),
    "square units": build_square_unit_network(),
    "skip logic": build_skip_logic_network(6),
    "zeros": generate_table_network(5, 9, zeros=0.3),
    "steered": add_random_tilts(generate_dense_network(3, 8, units=2), 0, 1.5),
}


@pytest.fixture(params=["enumerated", "sampled"])
def particle_method(request, monkeypatch):
    monkeypatch.setattr(forward, "MAX_EXACT_PATTERNS", 1)
    if request.param == "sampled":
        monkeypatch.setattr(batch_sampling, "MAX_ENUMERATED_PARTICLES", 0)
        monkeypatch.setattr(context_sampling, "_MAX_EXACT_WORK", 0)
    return request.param


def mask_cells(columns, fraction, seed):
    rng = np.random.default_rng(seed)
    return {name: np.where(rng.random(len(codes)) < fraction, -1, codes) for name, codes in columns.items()}


def enumerate_posteriors(network, columns, target):
    """Return NaN for an impossible profile."""
    joint, posteriors = np.moveaxis(enumerate_joint(network), network.names.index(target), 0), []
    for profile in zip(*(columns[name] for name in network.names if name != target), strict=True):
        table = joint[(slice(None), *(slice(None) if code < 0 else code for code in profile))]
        mass = table.reshape(len(joint), -1).sum(axis=1)
        posteriors.append(mass / (mass.sum() or np.nan))
    return np.array(posteriors)


def estimate_posteriors(network, columns, target, std_error=0.001, seed=0):
    columns = {name: codes for name, codes in columns.items() if name != target}
    return batch_sampling.estimate_profile_posteriors(network, target, columns, std_error, seed, lambda _: None)


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.sampled_from([0.05, 0.4, 0.8]), st.booleans())
def test_enumeration_is_exact_and_skips_only_impossible_profiles(seed, fraction, is_dense):
    network = generate_dense_network(seed, 6, units=5) if is_dense else generate_table_network(seed, 7, zeros=0.3)
    network, rng = add_random_tilts(network, seed, 1.0) if seed % 2 else network, np.random.default_rng(seed)
    columns = {name: rng.integers(len(network.states(name)), size=20) for name in network.names}
    columns, target = mask_cells(columns, fraction, seed), f"v{seed % 6}"
    posteriors, errors = estimate_posteriors(network, columns, target)
    np.testing.assert_allclose(posteriors, enumerate_posteriors(network, columns, target), atol=1e-12)
    assert not errors.any()


@pytest.mark.parametrize("position", [1, -1])
@pytest.mark.parametrize("name", NETWORKS)
def test_standard_errors_cover_the_brute_force_posterior(name, position, monkeypatch):
    monkeypatch.setattr(batch_sampling, "MAX_ENUMERATED_PARTICLES", 0)
    network, std_error = NETWORKS[name], 0.002
    columns, target = mask_cells(sample_codes(network, 100, seed=1), 0.6, 1), network.names[position]
    posteriors, errors = estimate_posteriors(network, columns, target, std_error)
    is_solved = np.isfinite(posteriors[:, 0])
    deviations = np.abs(posteriors - enumerate_posteriors(network, columns, target))[is_solved]
    assert is_solved.mean() >= 0.9
    assert 0 < errors.max() <= std_error
    assert (deviations <= 1.96 * std_error).mean() >= 0.95
    assert deviations.max() < 4.5 * std_error


def test_a_sampled_posterior_depends_on_the_seed_and_not_on_other_profiles(monkeypatch):
    monkeypatch.setattr(batch_sampling, "MAX_ENUMERATED_PARTICLES", 0)
    network = NETWORKS["dense"]
    columns = mask_cells(sample_codes(network, 300, seed=1), 0.6, 1)
    posteriors, _ = estimate_posteriors(network, columns, "v7", 0.01)
    last_rows = {name: codes[-20:] for name, codes in columns.items()}
    np.testing.assert_array_equal(estimate_posteriors(network, last_rows, "v7", 0.01)[0], posteriors[-20:])
    assert not np.array_equal(estimate_posteriors(network, last_rows, "v7", 0.01, seed=1)[0], posteriors[-20:])


@pytest.mark.parametrize("probability", [0.3, 0.1, 0.01])
def test_a_rare_joint_cause_is_sampled_or_the_profile_is_skipped(probability, monkeypatch):
    monkeypatch.setattr(batch_sampling, "MAX_ENUMERATED_PARTICLES", 0)
    network = build_rare_cause_network(5, probability)
    columns = {name: np.array([1 if name == "alarm" else -1]) for name in network.names}
    expected = enumerate_posteriors(network, columns, "cause0") if probability > 0.2 else np.nan
    posteriors, _ = estimate_posteriors(network, columns, "cause0", 0.003)
    np.testing.assert_allclose(posteriors, expected, atol=0.012)


def test_a_rare_state_that_many_weak_observations_imply_is_sampled(monkeypatch):
    monkeypatch.setattr(batch_sampling, "MAX_ENUMERATED_PARTICLES", 0)
    term = Term(("rare",), np.log([[0.8, 0.2], [0.2, 0.8]]))
    signs = [LogitNode(make_binary_variable(f"sign{index}"), ("rare",), (term,)) for index in range(11)]
    network = Network((make_bernoulli_node("rare", 1e-6), *signs))
    columns = {name: np.array([-1 if name == "rare" else 1]) for name in network.names}
    posteriors, _ = estimate_posteriors(network, columns, "sign10")
    np.testing.assert_allclose(posteriors, enumerate_posteriors(network, columns, "sign10"), atol=0.004)


@pytest.mark.parametrize("seed", range(3))
def test_a_minor_mode_of_several_variables_is_not_trained_away(seed, monkeypatch):
    monkeypatch.setattr(batch_sampling, "MAX_ENUMERATED_PARTICLES", 0)
    names, table = tuple("abcd"), np.tile([0.0, 1.0], (2, 2, 2, 2, 1))
    table[0, 0, 0, 0], table[1, 1, 1, 1] = [1, 0], [0.02, 0.98]
    differ = TableNode(make_binary_variable("differ"), names, table)
    copy = TableNode(make_binary_variable("copy"), ("d",), np.eye(2))
    network = Network((*(make_bernoulli_node(name, 0.5) for name in names), differ, copy))
    posteriors, _ = estimate_posteriors(network, {"differ": np.array([0])}, "copy", seed=seed)
    assert posteriors[0, 1] == pytest.approx(0.02 / 1.02, abs=0.004)


def build_profiles(network, row_count, fraction):
    frame = bayesmill.simulate(network, row_count, seed=1).to_pandas()
    return frame.mask(np.random.default_rng(0).random(frame.shape) < fraction)


def test_predict_solves_many_patterns_without_a_query_for_each(monkeypatch):
    network = generate_dense_network(1, 16, scale=0.3, units=2)
    profiles = build_profiles(network, 200, 0.6)
    expected = [
        bayesmill.query(network, "v8", row.drop("v8").dropna().to_dict()).probability
        for _, row in profiles[:15].iterrows()
    ]
    monkeypatch.setattr("bayesmill.inference.predict.compute_posterior", None)
    frame = bayesmill.predict(network, profiles, "v8", std_error=0.003)
    assert frame.attrs["method"] == "sampling"
    assert 0 < frame.attrs["std_error"] <= 0.003
    np.testing.assert_allclose(frame[:15], expected, atol=0.012)


def test_impossible_rows_among_many_patterns_are_named():
    network = build_skip_logic_network(14)
    profiles = build_profiles(network, 60, 0.2)
    profiles.loc[[40, 50], ["gate", "detail"]] = "no", "a"
    with pytest.raises(bayesmill.ImpossibleEvidence, match=r"row 41: .*\(2 in all\): 41, 51\."):
        bayesmill.predict(network, profiles, "v3", std_error=0.01)
    with pytest.raises(bayesmill.ImpossibleEvidence, match=r"row 41: .*Correct or remove the row"):
        bayesmill.simulate(network, context=profiles)


@pytest.mark.usefixtures("particle_method")
@pytest.mark.parametrize("name", NETWORKS)
def test_empty_cells_follow_the_joint_conditional_distribution(name):
    network = NETWORKS[name]
    context = mask_cells(sample_codes(network, 3, seed=2), 0.6, 2)
    columns = sample_codes(network, 24_000, context=context)
    for index in range(3):
        evidence = {variable: codes[index] for variable, codes in context.items() if codes[index] >= 0}
        rows = {variable: codes[index::3] for variable, codes in columns.items()}
        assert_matches_distribution(rows, compute_conditional_joint(network, evidence)[0])


@pytest.mark.usefixtures("particle_method")
def test_rare_evidence_is_drawn_with_its_rare_cause():
    network = build_rare_cause_network(5, 0.01)
    columns = sample_codes(network, 20_000, context={"alarm": np.array([1, -1])})
    rows = {name: codes[::2] for name, codes in columns.items()}
    assert_matches_distribution(rows, compute_conditional_joint(network, {"alarm": 1})[0])


@pytest.mark.usefixtures("particle_method")
def test_a_row_that_only_several_zeros_together_rule_out_is_named():
    parents, parity = ("a", "b"), np.eye(2)[[[0, 1], [1, 0]]]
    checks = (TableNode(make_binary_variable(name), parents, parity) for name in "xy")
    network = Network((*(make_bernoulli_node(name, 0.5) for name in parents), *checks))
    with pytest.raises(bayesmill.ImpossibleEvidence, match="Context row 2: "):
        sample_codes(network, 2, context={"x": np.array([0, 0]), "y": np.array([-1, 1])})


@pytest.mark.usefixtures("particle_method")
def test_a_filled_combination_outside_the_seed_population_is_accepted():
    term = Term(("young",), np.array([[0, 0], [0, np.log(3)]]))
    network = Network((make_bernoulli_node("young", 0), LogitNode(make_binary_variable("a"), ("young",), (term,))))
    answers = sample_codes(network, 40_000, context={"young": np.array([1, -1])})["a"]
    assert answers.reshape(-1, 2).mean(axis=0) == pytest.approx([0.75, 0.5], abs=0.015)


def test_thousands_of_patterns_give_the_same_rows_for_any_threads_and_shards():
    network = generate_dense_network(1, 16, scale=0.3, units=2)
    context = mask_cells(sample_codes(network, 1300, seed=1), 0.45, 1)
    assert len(pd.DataFrame(context).lt(0).drop_duplicates()) > forward.MAX_EXACT_PATTERNS
    columns = RowSampler(network, context=context).sample_rows(2600, seed=3, threads=3)
    shard = RowSampler(network, context=context).sample_rows(150, seed=3, start=1234, threads=1)
    for name, codes in context.items():
        np.testing.assert_array_equal(shard[name], columns[name][1234:1384])
        assert (columns[name].reshape(2, -1) == codes)[:, codes >= 0].all()
        assert columns[name].min() >= 0
