from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import binom

import bayesmill
from bayesmill import ImpossibleEvidence
from bayesmill.inference.sampling import feasibility, forward, metropolis, training
from bayesmill.inference.sampling.forward import RowSampler, sample_codes
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, TableNode, Term
from benchmarks.hard_networks import build_threshold_case
from support.brute_force import enumerate_joint, generate_dense_network, generate_table_network
from support.sampling import (
    add_random_tilts,
    assert_matches_distribution,
    build_rare_cause_network,
    build_skip_logic_network,
    compute_conditional_joint,
    find_rarest_evidence,
    make_bernoulli_node,
    make_binary_variable,
)


@settings(max_examples=25)
@given(seed=st.integers(0, 10_000), observed=st.dictionaries(st.integers(0, 6), st.integers(0, 1), max_size=4))
def test_rows_match_posterior_or_evidence_is_impossible(each_method, seed, observed):
    network = generate_table_network(seed, 7, zeros=0.4)
    evidence = {f"v{index}": code for index, code in observed.items()}
    table, probability = compute_conditional_joint(network, evidence)
    if probability:
        assert_matches_distribution(sample_codes(network, 20_000, seed, evidence=evidence), table)
    else:
        with pytest.raises(ImpossibleEvidence, match="probability zero"):
            sample_codes(network, 0, evidence=evidence)


@pytest.mark.parametrize("units", [0, 4])
def test_rows_match_posterior_for_evidence_below_1e_minus_6(each_method, units):
    network = generate_dense_network(2, 9, scale=1.2, units=units)
    evidence = find_rarest_evidence(network, network.names[-4:])
    table, probability = compute_conditional_joint(network, evidence)
    assert probability < 1e-6
    assert_matches_distribution(sample_codes(network, 100_000, evidence=evidence), table)


@pytest.mark.parametrize("evidence", [{}, {"v3": 1}])
def test_rows_match_strongly_tilted_joint(each_method, evidence):
    network = add_random_tilts(generate_dense_network(5, 7), seed=1, scale=4)
    expected, _ = compute_conditional_joint(network, evidence)
    assert_matches_distribution(sample_codes(network, 100_000, evidence=evidence), expected)


@pytest.mark.parametrize(("cause_count", "probability"), [(1, 1e-9), (3, 1e-3), (6, 0.05)])
def test_rows_match_posterior_with_rare_cause(each_method, cause_count, probability):
    network = build_rare_cause_network(cause_count, probability)
    expected, _ = compute_conditional_joint(network, {"alarm": 1})
    assert_matches_distribution(sample_codes(network, 50_000, evidence={"alarm": 1}), expected)


def test_mode_search_finds_conjunction_of_nine_causes(no_elimination):
    network = build_rare_cause_network(9, 0.05)
    columns = sample_codes(network, 50_000, evidence={"alarm": 1})
    assert np.all(list(columns.values()), axis=0).mean() == pytest.approx(0.5, abs=0.015)


def build_and_chain_network(cause_count):
    """Causes with a dense network as parents, joined by a chain of AND gates, then ORed with an equally rare leak."""
    dense, rng = generate_dense_network(0, 8, scale=0.3), np.random.default_rng(0)
    and_table, or_table = np.eye(2)[[[0, 0], [0, 1]]], np.eye(2)[[[0, 1], [1, 1]]]
    terms = [Term((), np.array([0, -4.0]))]
    terms += [Term((name,), rng.normal(0, 0.1, (*dense.get_shape([name]), 2))) for name in dense.names]
    names = [f"cause{index}" for index in range(cause_count)]
    nodes = [LogitNode(make_binary_variable(name), dense.names, tuple(terms)) for name in names]
    grid = dict(zip(dense.names, np.indices(dense.get_shape(dense.names), sparse=True), strict=True))
    leak = (enumerate_joint(dense) * nodes[0].compute_probabilities(grid)[..., 1] ** cause_count).sum()
    last = names[0]
    for name in names[1:]:
        nodes.append(TableNode(make_binary_variable(f"up_to_{name}"), (last, name), and_table))
        last = f"up_to_{name}"
    alarm = TableNode(make_binary_variable("alarm"), (last, "fault"), or_table)
    return Network((*dense.nodes, *nodes, make_bernoulli_node("fault", leak), alarm))


def test_mode_behind_long_and_chain_has_its_posterior_mass(no_elimination):
    sampler = RowSampler(build_and_chain_network(24), {"alarm": 1})
    assert sampler.chain_length > 1
    assert sampler.sample_rows(10_000)["fault"].mean() == pytest.approx(0.5, abs=0.025)


def test_mode_behind_large_logit_node_is_sampled_in_any_shard():
    case = build_threshold_case(0.02, 8, 1)
    sampler = RowSampler(case.network, case.evidence)
    columns = sampler.sample_rows(5000)
    assert columns["gate"].mean() == pytest.approx(0.5, abs=0.03)
    assert columns["cause0"].mean() == pytest.approx(case.truth["cause0"][1], abs=0.02)
    shard = sampler.sample_rows(9, start=500)
    assert all(np.array_equal(codes, columns[name][500:509]) for name, codes in shard.items())


def test_each_context_row_has_its_own_mode_weights():
    network = build_threshold_case(0.02, 8, 1).network
    columns = sample_codes(network, 6000, evidence={"alarm": 1}, context={"cause0": np.array([0, 1])})
    leak = network["alarm"].table[0, 1]
    for code in (0, 1):
        gate_probability = binom.pmf(np.arange(30), 29, 0.02) @ expit(10 * (np.arange(30) + code - 7.5))
        assert (columns["cause0"][code::2] == code).all()
        assert columns["gate"][code::2].mean() == pytest.approx(gate_probability / (gate_probability + leak), abs=0.035)


def test_exploration_does_not_inflate_rare_state(no_elimination):
    effect = TableNode(make_binary_variable("effect"), ("rare", "other"), np.array([[[0.9, 0.1], [0.2, 0.8]]] * 2))
    network = Network((make_bernoulli_node("rare", 1e-9), make_bernoulli_node("other", 0.5), effect))
    assert not sample_codes(network, 500_000, evidence={"effect": 1})["rare"].any()


def test_underflowing_weights_are_not_impossible(each_method):
    term = Term(("a",), np.array([[0, -2000], [0, -2000 + np.log(3)]]))
    effect = LogitNode(make_binary_variable("b"), ("a",), (term,))
    network = Network((make_bernoulli_node("a", 0.5), effect), tilts=(Term(("b",), np.array([[0.0], [-900.0]])),))
    assert sample_codes(network, 20_000, evidence={"b": 1})["a"].mean() == pytest.approx(0.75, abs=0.012)


@pytest.fixture(scope="module")
def dense_sampler():
    return RowSampler(build_skip_logic_network(20), {"detail": 0, "v19": 0, "v18": 1, "v17": 0})


def test_metropolis_rows_are_distinct_and_satisfy_constraints(dense_sampler):
    columns = dense_sampler.sample_rows(5000)
    assert dense_sampler.chain_length > 1
    assert columns["gate"].all()
    rows = np.array(list(columns.values()))
    assert np.unique(rows, axis=1).shape[1] > 4500
    assert (rows[:, 1:] == rows[:, :-1]).all(axis=0).sum() < 3


def test_metropolis_rows_do_not_depend_on_threads_shards_or_sampler(dense_sampler):
    columns = dense_sampler.sample_rows(20_000, seed=3, threads=2)
    evidence = {"v17": 0, "v18": 1, "v19": 0, "detail": 0}
    shard = sample_codes(build_skip_logic_network(20), 7, 3, start=12_345, evidence=evidence, threads=1)
    assert all(np.array_equal(shard[name], columns[name][12_345:12_352]) for name in columns)


@pytest.mark.parametrize("is_steered", [False, True])
def test_late_answers_on_a_long_network_train_no_proposal(is_steered, monkeypatch):
    monkeypatch.delattr(metropolis, "train_proposal")
    network = generate_dense_network(3, 40, scale=0.08)
    network = add_random_tilts(network, 0, 0.3) if is_steered else network
    evidence = dict.fromkeys(network.names[-5:], 0)
    sampler = RowSampler(network, evidence)
    assert sampler.chain_length < 40
    expected = bayesmill.query(network, "v2", dict.fromkeys(evidence, "s0"), std_error=0.003)["probability"]
    assert np.bincount(sampler.sample_rows(10_000)["v2"]) / 10_000 == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("has_context", [False, True])
def test_one_pattern_uses_the_particle_kernel_where_training_is_costly(has_context, trained_proposal, monkeypatch):
    monkeypatch.setattr(forward, "_MAX_TRAINED_NODES", -1)
    monkeypatch.delattr(metropolis, "train_proposal")
    network, context = generate_dense_network(1, 9, scale=0.5), {"v7": np.array([1])} if has_context else None
    columns = sample_codes(network, 30_000, evidence={"v8": 0}, context=context)
    assert_matches_distribution(
        columns, compute_conditional_joint(network, {"v8": 0} | ({"v7": 1} if context else {}))[0]
    )
    shard = sample_codes(network, 5, start=20_000, evidence={"v8": 0}, context=context, threads=1)
    assert all(np.array_equal(shard[name], columns[name][20_000:20_005]) for name in columns)


def test_impossible_evidence_on_dense_network_is_named_in_error():
    with pytest.raises(ImpossibleEvidence, match="gate=no, detail=a"):
        sample_codes(build_skip_logic_network(20), 10, evidence={"gate": 0, "detail": 0})


def build_odd_cycle():
    """Three binary variables observed to differ pairwise. Any two of the three observations are consistent."""
    xor_table = np.array([[[1.0, 0], [0, 1]], [[0, 1], [1, 0]]])
    checks = [TableNode(make_binary_variable(pair), tuple(pair), xor_table) for pair in ("ab", "bc", "ca")]
    return Network((*(make_bernoulli_node(name, 0.5) for name in "abc"), *checks)), {"ab": 1, "bc": 1, "ca": 1}


def test_arc_consistent_contradiction_is_detected(each_method):
    network, evidence = build_odd_cycle()
    with pytest.raises(ImpossibleEvidence):
        sample_codes(network, 10, evidence=evidence)


def test_undecidable_evidence_raises_degenerate_sample(no_elimination, monkeypatch):
    monkeypatch.setattr(feasibility, "MAX_FEASIBILITY_CELLS", 1)
    monkeypatch.setattr(training, "RETRAINING_SCHEDULE", ())
    monkeypatch.setattr(metropolis, "MAX_CHAIN_LENGTH", 500)
    network, evidence = build_odd_cycle()
    with pytest.raises(feasibility.DegenerateSample, match="cannot be sampled reliably"):
        sample_codes(network, 10, evidence=evidence)


def test_tilt_with_zero_total_mass_is_impossible(each_method):
    network = Network((make_bernoulli_node("a", 1.0),), tilts=(Term(("a",), np.array([[0.0], [-np.inf]])),))
    with pytest.raises(ImpossibleEvidence, match="steering"):
        sample_codes(network, 1)


@pytest.mark.parametrize("is_steered", [False, True])
def test_rows_are_conditioned_on_any_missing_value_pattern(each_method, is_steered):
    network = generate_dense_network(7, 6, units=2)
    network = add_random_tilts(network, 2, 1.0) if is_steered else network
    profiles = [{"v0": 1, "v1": 0}, {"v1": 1}, {"v0": 0, "v4": 1}, {"v0": 1, "v4": 0}, {}]
    context = {name: np.array([profile.get(name, -1) for profile in profiles]) for name in ("v4", "v0", "v1")}
    columns = sample_codes(network, 100_000, evidence={"v5": 0}, context=context)
    for index, profile in enumerate(profiles):
        profile_rows = {name: codes[index :: len(profiles)] for name, codes in columns.items()}
        assert_matches_distribution(profile_rows, compute_conditional_joint(network, {**profile, "v5": 0})[0])


def test_first_row_of_shard_takes_first_context_row():
    codes = np.array([0, 1, 1, 0, 1])
    assert sample_codes(generate_table_network(0), 5, start=13, context={"v0": codes})["v0"].tolist() == codes.tolist()


@pytest.mark.parametrize("size", [2, 20])
def test_impossible_context_row_is_named_in_error(size):
    context = {"gate": np.array([1, 0, 0]), "detail": np.array([0, 2, 1])}
    with pytest.raises(ImpossibleEvidence, match=r"Context row 3: .*gate=no, detail=b"):
        sample_codes(build_skip_logic_network(size), 3, context=context)


def test_context_row_contradicting_evidence_is_named_in_error():
    with pytest.raises(ImpossibleEvidence, match="row 3 has v0=s0, but v0=s1 is given"):
        sample_codes(generate_table_network(0), 3, evidence={"v0": 1}, context={"v0": np.array([1, -1, 0])})


def test_context_outside_seed_population_is_sampled():
    term, context = Term(("young",), np.array([[0, 0], [0, np.log(3)]])), {"young": np.array([1])}
    answer = LogitNode(make_binary_variable("answer"), ("young",), (term,))
    network = Network((make_bernoulli_node("young", 0.0), answer))
    assert sample_codes(network, 20_000, context=context)["answer"].mean() == pytest.approx(0.75, abs=0.012)
    with pytest.raises(ImpossibleEvidence):
        sample_codes(replace(network, nodes=network.nodes[:1]), 1, context=context)
