from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesmill
from bayesmill.inference import pair_marginals, parameter_uncertainty, weighted_samples
from bayesmill.inference.sampled_posterior import estimate_posteriors
from bayesmill.inference.sampling import posterior
from bayesmill.inference.sampling.lattice import tables
from bayesmill.inference.sampling.lattice.posterior import estimate_by_likelihood_weighting
from bayesmill.inference.sampling.lattice.sampler import BatchShape, LatticeSampler
from bayesmill.network.model import Network
from bayesmill.network.nodes import HiddenUnits, LogitNode, TableNode, Term, Variable
from benchmarks.hard_networks import build_threshold_case
from support.brute_force import enumerate_joint, generate_dense_network
from support.sampling import (
    add_random_tilts,
    build_rare_cause_network,
    build_skip_logic_network,
    compute_conditional_joint,
    find_rarest_evidence,
)
from support.scenarios import add_parameter_draws, disable_exact_inference


def select_evaluator(monkeypatch, uses_kernel):
    monkeypatch.setattr(tables, "MAX_NUMPY_WEIGHTS", -1 if uses_kernel else np.inf)


@pytest.fixture(params=["numpy", "kernel"])
def each_evaluator(request, monkeypatch):
    select_evaluator(monkeypatch, request.param == "kernel")


def marginalize_joint(network, joint, names):
    return np.einsum(joint, range(joint.ndim), [network.names.index(name) for name in names])


def generate_mixed_network(seed, state_count, unit_count):
    """A table, and a logit node with every kind of summand, over a parent too large to share a group."""
    rng = np.random.default_rng(seed)
    sizes = {"a": 3, "wide": 300, "b": 2, "c": 4, "answer": state_count}
    variables = {name: Variable(name, tuple(map(str, range(size)))) for name, size in sizes.items()}

    def generate_terms(output_count):
        scopes = [(), ("a",), ("wide",), ("c",), ("b",), ("c", "a"), ("a",)]
        return tuple(Term(scope, rng.normal(0, 1, (*map(sizes.get, scope), output_count))) for scope in scopes)

    units = tuple(
        HiddenUnits(generate_terms(unit_count), activation, rng.normal(0, scale, (unit_count, state_count)))
        for activation, scale in (("square", 0.02), ("tanh", 1))
        if unit_count
    )
    rule = Term(("b",), np.where(np.arange(state_count) == [[0], [-1]], -np.inf, 0), role="rule")
    omitted = Term(("a", "b"), np.zeros((3, 2, state_count)), role="omitted")
    nodes = (
        *(TableNode(variables[name], (), rng.dirichlet(np.ones(sizes[name]))) for name in ("a", "wide", "b")),
        TableNode(variables["c"], ("b", "a"), rng.dirichlet(np.ones(4), (2, 3))),
        LogitNode(variables["answer"], ("a", "wide", "b", "c"), (*generate_terms(state_count), rule, omitted), units),
    )
    return add_parameter_draws(Network(nodes), spread=0.05, count=3, seed=seed)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(2, 13), st.integers(0, 9), st.booleans())
def test_conditionals_of_each_variant_match_the_node(seed, state_count, unit_count, uses_kernel):
    network = generate_mixed_network(seed, state_count, unit_count)
    with pytest.MonkeyPatch.context() as monkeypatch:
        select_evaluator(monkeypatch, uses_kernel)
        lattice = LatticeSampler(network, network.names, {})
    sample = lattice.draw_sample(np.random.default_rng(seed), BatchShape(509, variants=range(4)))
    for index, variant in enumerate([network, *map(network.select_draw, range(3))]):
        rows = slice(509 * index, 509 * (index + 1))
        for name in ("c", "answer"):
            expected = variant[name].compute_probabilities({key: codes[rows] for key, codes in sample.columns.items()})
            np.testing.assert_allclose(sample.conditionals[name][:, rows].T, expected, rtol=2e-4, atol=1e-30)
            assert expected[np.arange(509), sample.columns[name][rows]].all()


@pytest.mark.parametrize(("state_count", "unit_count"), [(2, 0), (3, 5), (11, 8)])
def test_kernel_reweights_draws_as_numpy_does(monkeypatch, state_count, unit_count):
    network = generate_mixed_network(state_count, state_count, unit_count)
    disable_exact_inference(monkeypatch)
    for evidence in ({}, {"answer": 1}):
        sample = weighted_samples.draw_weighted_sample(network, network.names, evidence, np.random.default_rng(0))
        results = []
        for uses_kernel in (False, True):
            select_evaluator(monkeypatch, uses_kernel)
            results.append(parameter_uncertainty._reweight_marginals(network, ["c", "answer"], evidence, sample)[0])
        for name, expected in results[0].items():
            np.testing.assert_allclose(results[1][name], expected, atol=1e-5)
        assert np.ptp(results[1]["c" if evidence else "answer"], axis=0).max() > 5e-4


@pytest.mark.parametrize("spread", [0.05, 0.6])
def test_marginals_of_each_draw_match_enumeration(each_evaluator, monkeypatch, spread):
    network = add_parameter_draws(generate_dense_network(3, 6, scale=0.5, units=2), spread=spread, count=6)
    shape = network.get_shape(["v3", "v1"])
    tilt_draws = np.random.default_rng(0).normal(0, spread, (6, *shape, 1))
    network = replace(network, tilts=(Term(("v3", "v1"), np.zeros((*shape, 1)), tilt_draws),))
    disable_exact_inference(monkeypatch)
    if spread > 0.5:
        monkeypatch.setattr(parameter_uncertainty, "_MIN_EFFECTIVE_SIZE", 3_000)
    marginals = parameter_uncertainty.estimate_marginals_by_draw(network, network.names, {}, np.random.default_rng(0))
    for index, variant in enumerate([network, *map(network.select_draw, range(6))]):
        joint = enumerate_joint(variant)
        for name in network.names:
            np.testing.assert_allclose(marginals[name][index], marginalize_joint(network, joint, [name]), atol=0.01)


def test_likelihood_weighting_intervals_have_nominal_coverage(monkeypatch):
    select_evaluator(monkeypatch, uses_kernel=True)
    z_scores = []
    for seed in range(20):
        network = generate_dense_network(seed, 7, scale=0.4, units=2)
        network = add_random_tilts(network, seed, 0.2) if seed % 2 else network
        evidence, scopes = {"v4": 0, "v5": 1}, [("v0",), ("v2",), ("v6",), ("v3", "v1")]
        joint, probability = compute_conditional_joint(network, evidence)
        estimates = estimate_by_likelihood_weighting(network, scopes, evidence, 0.005, np.random.default_rng(seed))
        assert estimates or probability < 0.01
        for scope, (shares, errors) in zip(scopes, estimates or (), strict=False):
            assert errors.max() <= 0.005
            z_scores += list(np.abs((shares - marginalize_joint(network, joint, scope)) / errors).ravel())
    assert 0.92 < np.mean(np.array(z_scores) < 1.96) < 0.998
    assert max(z_scores) < 4.5


@pytest.mark.parametrize("prior", [1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-9])
@pytest.mark.parametrize("is_steered", [False, True])
def test_likelihood_weighting_is_correct_or_declines_a_rare_cause(prior, is_steered):
    network, evidence = build_rare_cause_network(1, prior), {"alarm": 1}
    if is_steered:
        network, evidence = replace(network, tilts=(Term(("alarm",), np.array([[0], [-np.log(prior)]])),)), {}
    expected = marginalize_joint(network, compute_conditional_joint(network, evidence)[0], ["cause0"])
    estimates = estimate_by_likelihood_weighting(network, [("cause0",)], evidence, 0.02, np.random.default_rng(0))
    assert estimates or prior < 1e-2
    for shares, errors in estimates or ():
        assert (np.abs(shares - expected) < 4 * errors).all()


def test_rare_evidence_falls_back_to_a_trained_proposal():
    case = build_threshold_case(0.02, 8, 1)
    ((shares, errors),) = estimate_posteriors(case.network, [("gate",)], case.evidence, 0.005, 0)
    assert (np.abs(shares - case.truth["gate"]) < 4.5 * errors).all()


def test_common_evidence_on_a_dense_network_trains_no_proposal(monkeypatch):
    monkeypatch.delattr(posterior, "estimate_scopes")
    answer = bayesmill.query(build_skip_logic_network(20), ["gate", "detail"], {"detail": "a"}, std_error=0.01)
    assert answer["probability"].tolist() == [0, 0, 0, 1, 0, 0]
    assert answer["std_error"].gt(0).tolist() == [True, False, False] * 2


def test_rejection_control_gives_a_small_unbiased_sample(monkeypatch):
    network = generate_dense_network(5, 7)
    evidence = find_rarest_evidence(network, ["v6"]) | {"v5": 0}
    disable_exact_inference(monkeypatch)
    sample = weighted_samples.draw_weighted_sample(network, network.names, evidence, np.random.default_rng(0))
    assert weighted_samples.compute_effective_size(sample.weights) >= 8_000
    assert np.mean(sample.weights == sample.weights.min()) > 0.1
    assert np.ptp(sample.weights) > 0
    assert len(sample) < 20_000
    joint = compute_conditional_joint(network, evidence)[0]
    for name in network.names[:5]:
        shares = np.bincount(sample.columns[name], sample.weights, len(network.states(name)))
        np.testing.assert_allclose(shares, marginalize_joint(network, joint, [name]), atol=0.02)
    expected = network["v4"].compute_probabilities(sample.columns).T
    np.testing.assert_allclose(sample.compute_conditional(network["v4"]), expected, atol=1e-5)


@pytest.mark.parametrize("route", ["lattice", "weighted", "proposal"])
def test_pair_marginals_are_as_accurate_as_independent_rows(monkeypatch, route):
    network, row_count = build_skip_logic_network(5), 300_000
    network = network if route == "lattice" else add_random_tilts(network, 0, 0.5)
    monkeypatch.setattr(pair_marginals, "_MIN_BLOCK_STATES", 6)
    monkeypatch.setattr(pair_marginals, "_MIN_EFFICIENCY", 2 if route == "proposal" else 0)
    pairs, joint = pair_marginals.PairMarginals(network, network.names[::-1], row_count, 0), enumerate_joint(network)
    error_ratios = []
    for names in [*permutations(network.names, 1), *permutations(network.names, 2)]:
        table, expected = pairs.get_table(names), marginalize_joint(network, joint, names)
        assert not table[expected == 0].any()
        error_ratios.append(np.square(table - expected).sum() / (expected * (1 - expected) / row_count).sum())
    assert np.mean(error_ratios) < (2 if route == "proposal" else 1)
    assert max(error_ratios) < 10


def test_likelihoods_under_another_network_match_its_nodes(each_evaluator, monkeypatch):
    network, other = (generate_mixed_network(seed, 4, 3) for seed in (0, 1))
    disable_exact_inference(monkeypatch)
    sample = weighted_samples.draw_weighted_sample(network, network.names, {}, np.random.default_rng(0))
    for name, actual in zip(other.names, weighted_samples.compute_likelihoods(other, other.names, sample), strict=True):
        expected = sample.compute_conditional(other[name])[sample.columns[name], np.arange(len(sample))]
        np.testing.assert_allclose(actual, expected, rtol=2e-4)
