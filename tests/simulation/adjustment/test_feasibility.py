import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesmill
from bayesmill.inference import weighted_samples
from bayesmill.simulation.adjustment import feasibility, intercepts, solver
from bayesmill.simulation.adjustment.feasibility import prove_contradiction
from bayesmill.steps.adjustment import read_targets
from support.brute_force import enumerate_posterior, generate_dense_network, generate_table_network
from support.scenarios import build_poll_network, compute_max_residual, generate_targets

POLL = build_poll_network()


@pytest.mark.parametrize("operation", [bayesmill.calibrate, bayesmill.steer])
def test_survey_toplines_are_met(shared, operation):
    directory = shared / "cases/calibrate-false-conflict"
    targets = json.loads((directory / "targets.json").read_text())
    assert compute_max_residual(operation(bayesmill.load(directory / "network.json.gz"), targets), targets) < 1e-4


@pytest.mark.parametrize("seed", range(6))
def test_exact_residuals_converge_with_a_sampled_jacobian(seed, monkeypatch):
    monkeypatch.setattr(intercepts, "can_enumerate", lambda *_, **__: False)
    monkeypatch.setattr(weighted_samples, "can_enumerate", lambda *_: False)
    network = generate_dense_network(seed, 6)
    targets = generate_targets(network, network.names[1:], seed)
    assert compute_max_residual(bayesmill.calibrate(network, targets), targets) < 2e-9


def test_result_within_tolerance_is_accepted_at_the_iteration_limit(monkeypatch):
    monkeypatch.setattr(solver, "EXACT_TOLERANCE", -1)
    monkeypatch.setattr(solver, "MAX_ITERATIONS", 2)
    targets = {"uses": {"Yes": 0.3}, "regulate": {"More": 0.7}}
    assert compute_max_residual(bayesmill.steer(POLL, targets), targets) < 0.001


def test_solver_failure_is_not_reported_as_a_contradiction(monkeypatch):
    monkeypatch.setattr(solver, "EXACT_TOLERANCE", -1)
    monkeypatch.setattr(solver, "MAX_ITERATIONS", 1)
    with pytest.raises(bayesmill.InputError, match="solver could not meet"):
        bayesmill.steer(POLL, {"uses": {"Yes": 0.3}, "regulate": {"More": 0.7}})


@settings(max_examples=20)
@given(st.integers(0, 10_000))
def test_marginals_of_a_distribution_on_the_support_are_never_a_contradiction(seed):
    network = generate_table_network(seed, 5, zeros=0.3)
    evidence = {"v4": network.states("v4")[np.argmax(enumerate_posterior(network, ["v4"]))]}
    targets = {
        name: dict(zip(network.states(name), enumerate_posterior(network, [name], evidence), strict=True))
        for name in network.names[:4]
    }
    assert not prove_contradiction(network, read_targets(targets, network))


@pytest.mark.parametrize(("share", "expected"), [(0.099, False), (0.101, True)])
@pytest.mark.parametrize("is_exact", [True, False])
def test_skip_logic_bounds_a_share(share, expected, is_exact, monkeypatch):
    monkeypatch.setattr(feasibility, "is_exact_inference_feasible", lambda *_: is_exact)
    targets = {"uses": {"Yes": 0.1}, "helpful": {"shares": {"Very": share}, "among": "everyone"}}
    assert prove_contradiction(POLL, read_targets(targets, POLL)) == expected
