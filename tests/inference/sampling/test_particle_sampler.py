"""Posteriors, weighted samples and banners from the particle kernel, against brute force and closed forms."""

import numpy as np
import pandas as pd
import pytest

import bayesmill
from bayesmill.inference import grouped_ratios, weighted_samples
from bayesmill.inference.sampling import forward, posterior
from bayesmill.inference.sampling.batch_sampling import estimate_profile_posteriors
from bayesmill.inference.sampling.particles.sampler import build_particle_sampler
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, Term
from benchmarks.hard_networks import build_threshold_case
from support.brute_force import generate_dense_network
from support.sampling import add_random_tilts, compute_conditional_joint, find_rarest_evidence, make_binary_variable
from support.scenarios import disable_exact_inference

#: (the prior of each cause, the causes that open the gate, the leak ratio, the logit of each cause)
HIDDEN_GATES = [(0.01, 4, 30, 10), (0.05, 7, 30, 10), (0.05, 8, 0.3, 10), (0.05, 8, 10, 10), (0.3, 20, 3, 4)]


@pytest.fixture
def particles_only(no_elimination, monkeypatch):
    monkeypatch.delattr(posterior, "train_proposal")
    monkeypatch.delattr(forward.RowSampler, "sample_rows")


def build_case(seed):
    network = generate_dense_network(seed, 9, scale=0.5, units=3)
    network = add_random_tilts(network, seed, 1.0) if seed % 2 else network
    evidence = find_rarest_evidence(network, network.names[-3:])
    return network, evidence, compute_conditional_joint(network, evidence)[0]


def sum_to_axes(joint, *axes):
    return np.einsum(joint, range(joint.ndim), axes)


def test_standard_errors_cover_marginal_and_joint_posteriors(particles_only):
    z_scores = []
    for seed in range(6):
        network, evidence, joint = build_case(seed)
        scopes = [(0,), (2,), (5,), (4, 1)]
        names = [[network.names[axis] for axis in scope] for scope in scopes]
        estimates = posterior.estimate_scopes(network, names, evidence, 0.004, seed)
        for scope, (shares, errors) in zip(scopes, estimates, strict=True):
            assert errors.max() <= 0.004
            z_scores += list((np.abs(shares - sum_to_axes(joint, *scope)) / errors).ravel())
    assert np.mean(np.array(z_scores) < 1.96) > 0.93
    assert max(z_scores) < 4


def test_weighted_sample_of_rare_evidence_follows_the_posterior(particles_only, monkeypatch):
    network, evidence, joint = build_case(1)
    disable_exact_inference(monkeypatch)
    monkeypatch.setattr(weighted_samples, "_iter_lattice_batches", lambda *_: iter(()))
    sample = weighted_samples.draw_weighted_sample(network, network.names, evidence, np.random.default_rng(0))
    assert weighted_samples.compute_effective_size(sample.weights) >= 8000
    for axis, name in enumerate(network.names):
        shares = np.bincount(sample.columns[name], sample.weights, joint.shape[axis])
        np.testing.assert_allclose(shares, sum_to_axes(joint, axis), atol=0.02)


def test_grouped_ratios_under_a_rare_filter_follow_the_posterior(particles_only, monkeypatch):
    network, evidence, joint = build_case(2)
    disable_exact_inference(monkeypatch)
    monkeypatch.setattr(grouped_ratios, "_MIN_EFFECTIVE_SIZE", np.inf)
    by, name, state_count = network.names[0], network.names[4], joint.shape[4]
    ratio = grouped_ratios.Ratio(name, np.eye(state_count)[0], np.ones(state_count))
    result = grouped_ratios.estimate_grouped_ratios(network, [ratio], [by], evidence, 0.005, 0)[by]
    table = sum_to_axes(joint, 0, 4)
    assert (np.abs(result.values[0] - table[:, 0] / table.sum(axis=1)) < 5 * result.std_errors[0]).all()


@pytest.mark.parametrize("gate", HIDDEN_GATES)
def test_a_hidden_gate_of_many_causes_is_sampled_or_left_to_the_mode_search(gate):
    case = build_threshold_case(*gate)
    shares, errors = estimate_profile_posteriors(case.network, "gate", {"alarm": np.array([1])}, 0.002, 0, lambda _: 0)
    assert np.isnan(shares).all() or np.abs(shares[0] - case.truth["gate"]).max() < 4.5 * errors[0]
    shares, errors = posterior.estimate_posterior(case.network, ["gate"], case.evidence, 0.004, 0)
    assert (np.abs(shares - case.truth["gate"]) < 4.5 * errors).all()


def test_predict_finds_a_hidden_gate_of_many_causes():
    case = build_threshold_case(0.05, 8, 10)
    predictions = bayesmill.predict(case.network, pd.DataFrame({"alarm": ["yes"]}), "gate", std_error=0.004)
    np.testing.assert_allclose(predictions.iloc[0], case.truth["gate"], atol=0.016)


def test_a_forced_state_is_no_underflow():
    """The last option of a long multi-select is forced by a logit of -10,000."""
    options = [LogitNode(make_binary_variable(f"o{index}"), (), (Term((), np.array([2.0, 0])),)) for index in range(13)]
    parents = tuple(node.variable.name for node in options)
    rules = [Term((parent,), np.array([[0, 0], [0, -np.inf]]), role="rule") for parent in parents]
    none = LogitNode(make_binary_variable("none"), parents, (Term((), np.array([-1e4, 0]), role="rule"), *rules))
    columns, log_weights = build_particle_sampler(Network((*options, none)), {}, ["none"], 0).draw_rows(0, 20_000)
    share = np.average(columns["none"], weights=np.exp(log_weights))
    assert share == pytest.approx((1 + np.exp(-2)) ** -13, abs=0.01)
