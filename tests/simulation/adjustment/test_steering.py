import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import bayesmill
from bayesmill import steer
from bayesmill.simulation.scenarios import compute_residuals, scenario_report
from support.brute_force import enumerate_joint, enumerate_posterior, generate_dense_network, generate_table_network
from support.sampling import build_rare_cause_network
from support.scenarios import (
    add_parameter_draws,
    build_poll_network,
    compute_max_residual,
    compute_true_share,
    disable_exact_inference,
    generate_targets,
)

POLL = build_poll_network()


def compute_kl_projection(network, targets, hold):
    """Iterative proportional fitting of the whole joint, which converges to the KL projection."""
    marginals = {name: list(shares.values()) for name, shares in targets.items()}
    marginals |= {name: enumerate_posterior(network, [name]) for name in hold}
    table = enumerate_joint(network)
    for _ in range(3000):
        previous = table
        for name, shares in marginals.items():
            other_axes = tuple(axis for axis in range(table.ndim) if network.names[axis] != name)
            margin = table.sum(axis=other_axes, keepdims=True)
            table = table * np.divide(np.reshape(shares, margin.shape), margin, out=margin * 0, where=margin > 0)
        if np.abs(table - previous).max() < 1e-15:
            break
    return table


@given(st.integers(0, 10_000), st.booleans())
def test_steering_is_the_kl_projection(seed, is_dense):
    network = generate_dense_network(seed, 5, units=2) if is_dense else generate_table_network(seed)
    targets = generate_targets(network, ["v4", "v2"], seed)
    result = steer(network, targets, hold=["v0"])
    assert enumerate_joint(result) == pytest.approx(compute_kl_projection(network, targets, ["v0"]), abs=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_sampled_steering_is_the_kl_projection(seed, monkeypatch):
    disable_exact_inference(monkeypatch)
    network = generate_dense_network(seed, 6, scale=0.5)
    targets = generate_targets(network, ["v5", "v3"], seed)
    result = steer(network, targets, hold=["v1"], seed=seed)
    assert compute_max_residual(result, targets) < 0.001
    assert enumerate_posterior(result, ["v1"]) == pytest.approx(enumerate_posterior(network, ["v1"]), abs=0.001)
    assert np.abs(enumerate_joint(result) - compute_kl_projection(network, targets, ["v1"])).sum() < 0.005


def test_subgroup_target_minimizes_kl_divergence():
    network = generate_table_network(3, size=3)
    baseline = enumerate_joint(network)

    def evaluate_constraint(flat):
        group = flat.reshape(baseline.shape)[:, :, 1]
        return group[0].sum() - 0.7 * group.sum()

    optimum = minimize(
        lambda flat: flat @ np.log(flat / baseline.ravel()),
        baseline.ravel(),
        bounds=[(1e-12, 1)] * baseline.size,
        constraints=[{"type": "eq", "fun": evaluate_constraint}, {"type": "eq", "fun": lambda flat: flat.sum() - 1}],
        options={"ftol": 1e-14, "maxiter": 500},
    )
    result = steer(network, {"v0": {"given": {"v2": "s1"}, "shares": {"s0": 0.7}}})
    assert enumerate_joint(result).ravel() == pytest.approx(optimum.x, abs=1e-5)


def test_steering_to_certainty_is_conditioning():
    asia = bayesmill.load("asia")
    result = steer(asia, {"dysp": {"yes": 1}})
    assert enumerate_posterior(result, ["lung", "smoke"]) == pytest.approx(
        enumerate_posterior(asia, ["lung", "smoke"], {"dysp": "yes"})
    )


def test_steering_twice_projects_the_first_result(tmp_path):
    first = steer(POLL, {"regulate": {"More": 0.7}})
    bayesmill.save(first, tmp_path / "first.json")
    targets = {"uses": {"Yes": 0.2, "No": 0.8}}
    second = steer(bayesmill.load(tmp_path / "first.json"), targets, hold="regulate")
    assert enumerate_joint(second) == pytest.approx(compute_kl_projection(first, targets, ["regulate"]), abs=1e-8)


def test_targets_on_the_feasibility_boundary_are_met():
    targets = {"lung": {"yes": 0.3}, "either": {"yes": 0.3}}
    assert compute_max_residual(steer(bayesmill.load("asia"), targets), targets) < 1e-6


def test_targets_too_numerous_to_enumerate_are_met_exactly():
    alarm = bayesmill.load("alarm")
    marginals = {name: bayesmill.query(alarm, name, {"BP": "LOW"})["probability"] for name in alarm.names[::2]}
    marginals.pop("BP", None)
    result = steer(alarm, {name: dict(zip(alarm.states(name), marginals[name], strict=True)) for name in marginals})
    for name, expected in marginals.items():
        assert list(bayesmill.query(result, name)["probability"]) == pytest.approx(list(expected), abs=1e-5)


@pytest.mark.parametrize("is_sampled", [False, True])
def test_contradiction_reports_a_minimal_subset(is_sampled, monkeypatch):
    if is_sampled:
        disable_exact_inference(monkeypatch)
    with pytest.raises(bayesmill.InputError, match="contradict") as error:
        steer(bayesmill.load("asia"), {"smoke": {"yes": 0.3}, "lung": {"yes": 0.6}}, hold=["either", "asia"])
    named = [name for name in ("smoke", "lung", "either", "asia") if f"{name}:" in str(error.value)]
    assert named == ["lung", "either"]
    assert "is held at" in str(error.value)


def test_zero_shares_that_empty_the_support_are_reported():
    with pytest.raises(bayesmill.InputError, match="lung; either"):
        steer(bayesmill.load("asia"), {"lung": {"yes": 1}, "either": {"no": 1}})


@pytest.mark.parametrize(("hold", "message"), [("dysp", "also held"), ("smoek", "Did you mean 'smoke'")])
def test_invalid_hold_raises(hold, message):
    with pytest.raises(bayesmill.InputError, match=message):
        steer(bayesmill.load("asia"), {"dysp": {"yes": 0.6}}, hold=[hold])


def test_targets_lose_their_uncertainty_and_held_marginals_keep_theirs():
    network = add_parameter_draws(POLL)
    result = steer(network, {"regulate": {"More": 0.7}}, hold=["uses"])
    for index in range(network.draw_count):
        baseline = compute_true_share(network.select_draw(index), "uses", "Yes")
        assert compute_true_share(result.select_draw(index), "regulate", "More") == pytest.approx(0.7, abs=0.001)
        assert compute_true_share(result.select_draw(index), "uses", "Yes") == pytest.approx(baseline, abs=0.001)


def test_scenario_report_has_the_change_of_every_variable():
    baseline = add_parameter_draws(POLL)
    scenario = steer(baseline, {"regulate": {"More": 0.7}}, hold=["uses"])
    report = scenario_report(baseline, scenario).set_index(["variable", "state"])
    for (name, state), row in report.iterrows():
        assert row["change"] == pytest.approx(
            compute_true_share(scenario, name, state) - compute_true_share(baseline, name, state)
        )
    assert report["role"].groupby("variable").first().to_dict() == {
        "age": "free",
        "helpful": "free",
        "regulate": "target",
        "sex": "free",
        "uses": "held",
    }
    held = report.loc["uses", "Yes"]
    assert held["change_high"] - held["change_low"] < 0.002 < 0.02 < held["high"] - held["low"]
    assert report.loc["regulate", "More"]["target"] == 0.7
    assert [row["state"] for row in compute_residuals(baseline, scenario)] == ["More", "Yes", "No"]


@pytest.mark.parametrize("cause_count", [1, 3])
def test_rare_state_is_steered_when_forward_sampling_misses_its_causes(cause_count, monkeypatch):
    disable_exact_inference(monkeypatch)
    steered = steer(
        build_rare_cause_network(cause_count, 1e-8 ** (1 / cause_count)), {"alarm": {"yes": 0.5}}, tolerance=0.005
    )
    assert compute_true_share(steered, "alarm", "yes") == pytest.approx(0.5, abs=0.005)


def test_rare_subgroup_is_steered_with_its_rare_causes(monkeypatch):
    disable_exact_inference(monkeypatch)
    given = {"alarm": "yes"}
    steered = steer(
        build_rare_cause_network(1, 1e-8), {"cause0": {"shares": {"yes": 0.2}, "given": given}}, tolerance=0.005
    )
    assert compute_true_share(steered, "cause0", "yes", given) == pytest.approx(0.2, abs=0.005)


@pytest.mark.parametrize("operation", [bayesmill.calibrate, steer])
def test_shares_among_asked_are_met_when_being_asked_is_rare(operation, monkeypatch):
    network = bayesmill.calibrate(POLL, {"uses": {"Yes": 1e-6}})
    disable_exact_inference(monkeypatch)
    result = operation(network, {"helpful": {"Not at all": 0.1, "Somewhat": 0.2, "Very": 0.7}}, tolerance=0.005)
    assert enumerate_posterior(result, ["helpful"], {"uses": "Yes"}) == pytest.approx([0.1, 0.2, 0.7, 0], abs=0.005)


@pytest.mark.parametrize("is_sampled", [False, True])
def test_error_includes_satisfied_targets_only_if_they_conflict(is_sampled, monkeypatch):
    if is_sampled:
        disable_exact_inference(monkeypatch)
    unrelated = {"sex": {"Female": 0.4}}
    with pytest.raises(
        bayesmill.InputError, match=r"contradict.* uses: 'Yes' should be 0.0%; helpful"
    ) as steering_error:
        steer(POLL, unrelated | {"uses": {"Yes": 0}}, hold=["helpful"])
    excessive = {"helpful": {"shares": {"Very": 0.5}, "among": "everyone"}}
    with pytest.raises(
        bayesmill.InputError, match=r"contradict.* uses: 'Yes' should be 10.0%; helpful"
    ) as calibration_error:
        bayesmill.calibrate(POLL, unrelated | {"uses": {"Yes": 0.1}} | excessive)
    assert "sex" not in f"{steering_error.value} {calibration_error.value}"
