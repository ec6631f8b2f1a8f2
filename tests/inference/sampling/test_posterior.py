import numpy as np
import pytest

import bayesmill
from bayesmill.inference.sampling import posterior, proposal, training
from bayesmill.inference.sampling.conditions import ConditionedNetwork
from bayesmill.inference.sampling.feasibility import DegenerateSample
from bayesmill.inference.sampling.posterior import estimate_posterior, estimate_posterior_marginals
from bayesmill.inference.sampling.program import create_counters
from bayesmill.network.model import Network
from bayesmill.network.nodes import TableNode
from benchmarks.hard_networks import build_diagnosis_case, build_threshold_case
from support.brute_force import generate_dense_network, generate_table_network
from support.sampling import (
    add_random_tilts,
    build_rare_cause_network,
    build_skip_logic_network,
    compute_conditional_joint,
    find_rarest_evidence,
    make_bernoulli_node,
    make_binary_variable,
)


def compute_exact_posterior(network, targets, evidence):
    table = compute_conditional_joint(network, evidence)[0]
    return np.einsum(table, range(table.ndim), [network.names.index(name) for name in targets])


def compute_z_scores(network, evidence, std_error, seed):
    table = compute_conditional_joint(network, evidence)[0]
    for name, (probabilities, errors) in estimate_posterior_marginals(network, evidence, std_error, seed).items():
        assert errors.max() <= std_error
        if name not in evidence:
            yield from (probabilities - np.einsum(table, range(table.ndim), [network.names.index(name)])) / errors


@pytest.mark.parametrize("generate_network", [generate_dense_network, generate_table_network])
def test_intervals_have_nominal_coverage(each_method, generate_network):
    z_scores = []
    for seed in range(25):
        network = generate_network(seed, 7)
        z_scores += compute_z_scores(network, find_rarest_evidence(network, network.names[-3:]), 0.01, seed)
    z_scores = np.abs(z_scores)
    assert 0.91 < (z_scores < 1.96).mean() < 0.995
    assert z_scores.max() < 4.5


def test_intervals_keep_coverage_with_untrained_proposal(trained_proposal, monkeypatch):
    monkeypatch.setattr(proposal, "LEARNING_RATE", 0.0)
    monkeypatch.setattr(training, "RETRAINING_SCHEDULE", ())
    monkeypatch.setattr(training, "build_mini_bucket_terms", lambda *_: None)
    network = generate_dense_network(2, 9, scale=0.9)
    evidence = find_rarest_evidence(network, network.names[-4:])
    mixture = training.train_proposal(ConditionedNetwork(network, evidence), np.empty((0, 1), np.int32))
    program = mixture.build_program(proposal.EXPLORATION_RATE)
    weights = np.exp(program.compute_log_weights(np.uint64(0), create_counters(0, 100_000)))
    assert weights.sum() ** 2 / np.square(weights).sum() < 3000
    z_scores = np.abs([z for seed in range(8) for z in compute_z_scores(network, evidence, 0.02, seed)])
    assert (z_scores < 1.96).mean() > 0.9
    assert z_scores.max() < 4.5


@pytest.mark.parametrize(("cause_count", "prior"), [(1, 1e-9), (3, 1e-3), (6, 0.05), (9, 1e-3), (12, 0.3), (14, 0.01)])
def test_rare_cause_has_its_posterior_mass(no_elimination, cause_count, prior):
    network = build_rare_cause_network(cause_count, prior)
    probabilities, errors = estimate_posterior(network, ["cause0"], {"alarm": 1}, 0.005, 0)
    assert probabilities[1] == pytest.approx(
        compute_exact_posterior(network, ["cause0"], {"alarm": 1})[1], abs=4 * errors[1]
    )


def assert_within_errors(case):
    estimates = estimate_posterior_marginals(case.network, case.evidence, 0.004, 0)
    for name, truth in case.truth.items():
        probabilities, errors = estimates[name]
        assert (np.abs(probabilities - truth) < 4.5 * errors).all(), name


@pytest.mark.parametrize(
    ("prior", "threshold", "leak_ratio"), [(0.02, 8, 1), (0.2, 19, 10), (0.6, 30, 1), (0.2, 26, 30)]
)
def test_mode_behind_large_logit_node_has_its_posterior_mass(prior, threshold, leak_ratio):
    assert_within_errors(build_threshold_case(prior, threshold, leak_ratio))


@pytest.mark.parametrize("seed", [20, 37, 62, 159])
def test_minor_distant_mode_has_its_posterior_mass(no_elimination, seed):
    assert_within_errors(build_diagnosis_case(seed))


def test_missed_mass_in_last_search_raises_degenerate_sample(trained_proposal, monkeypatch):
    monkeypatch.setattr(training.MixtureProposal, "estimate_missed_mass", lambda *_: 0.05)
    monkeypatch.setattr(training, "MAX_MODE_SEARCHES", 2)
    with pytest.raises(DegenerateSample, match="alarm=yes"):
        estimate_posterior(build_rare_cause_network(3, 0.1), ["cause0"], {"alarm": 1}, 0.01, 0)


def test_low_effective_sample_size_raises_degenerate_sample(trained_proposal, monkeypatch):
    monkeypatch.setattr(proposal, "LEARNING_RATE", 0.0)
    monkeypatch.setattr(training, "RETRAINING_SCHEDULE", ())
    monkeypatch.setattr(training, "MAX_TRAINING_LOOKUPS", 0)
    monkeypatch.setattr(training, "MAX_MODE_SEARCHES", 0)
    monkeypatch.setattr(posterior, "MAX_DEGENERATE_ROWS", 100_000)
    network = generate_dense_network(0, 30, scale=2.0)
    with pytest.raises(DegenerateSample, match="v29=s0"):
        estimate_posterior(network, ["v0"], dict.fromkeys(network.names[-10:], 0), 0.01, 0)


def test_joint_targets_keep_their_order_and_may_be_observed(each_method):
    network, evidence, targets = add_random_tilts(generate_dense_network(1, 6), 0, 2.0), {"v4": 1}, ["v5", "v4", "v0"]
    probabilities, errors = estimate_posterior(network, targets, evidence, 0.002, 0)
    assert (np.abs(probabilities - compute_exact_posterior(network, targets, evidence)) <= 4.5 * errors).all()
    assert not errors[:, 0].any()
    assert errors[:, 1].all()


def test_hundreds_of_observations_do_not_underflow(each_method):
    tables = [np.array([[0.99, 0.01], [0.98, 0.02]]), np.array([[0.98, 0.02], [0.99, 0.01]])]
    children = [TableNode(make_binary_variable(f"sign{index}"), ("cause",), tables[index % 2]) for index in range(400)]
    network = Network((make_bernoulli_node("cause", 0.7), *children))
    probabilities, _ = estimate_posterior(network, ["cause"], dict.fromkeys(network.names[1:], 1), 0.003, 0)
    assert probabilities[1] == pytest.approx(0.7, abs=0.012)


def test_unsampled_state_has_positive_standard_error():
    probabilities, errors = estimate_posterior(Network((make_bernoulli_node("a", 1e-7),)), ["a"], {}, 0.01, 0)
    assert probabilities[1] == 0
    assert errors[1] > 1e-7


def test_intractable_query_is_sampled_reproducibly():
    network, observed = build_skip_logic_network(20), {"detail": "a"}
    answer = bayesmill.query(network, "gate", observed, std_error=0.01)
    assert answer.attrs["method"] == "sampling"
    assert answer["probability"].tolist() == [0, 1]
    first, second = (bayesmill.query(network, "v0", observed, std_error=0.01) for _ in range(2))
    assert first.equals(second)


def test_impossible_evidence_raises_for_independent_target(each_method):
    network = Network((*build_skip_logic_network(3).nodes, make_bernoulli_node("isolated", 0.5)))
    with pytest.raises(bayesmill.ImpossibleEvidence):
        estimate_posterior(network, ["isolated"], {"gate": 0, "detail": 0}, 0.01, 0)


def test_unreachable_std_error_is_rejected_with_reachable_value():
    with pytest.raises(bayesmill.TooLarge, match=r"Set it to \d"):
        estimate_posterior(generate_table_network(0), ["v1"], {}, 1e-7, 0)
