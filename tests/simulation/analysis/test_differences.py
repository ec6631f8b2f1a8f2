import numpy as np
import pytest

import bayesmill
from bayesmill.simulation.scenarios import scenario_report
from support.brute_force import enumerate_posterior, generate_dense_network
from support.sampling import build_rare_cause_network
from support.scenarios import compute_true_share, disable_exact_inference


def compute_changes(baseline, scenario, given=None):
    return np.concatenate(
        [
            enumerate_posterior(scenario, [name], given) - enumerate_posterior(baseline, [name], given)
            for name in baseline.names
        ]
    )


@pytest.mark.parametrize("given", [None, {"v4": "s0"}])
@pytest.mark.parametrize("operation", [bayesmill.calibrate, bayesmill.steer])
def test_a_share_set_to_its_baseline_changes_nothing(operation, given, monkeypatch):
    baseline = generate_dense_network(1, 6)
    scenario = operation(baseline, {"v3": {"s0": compute_true_share(baseline, "v3", "s0")}})
    disable_exact_inference(monkeypatch)
    report = scenario_report(baseline, scenario, given, std_error=0.005)
    assert report.attrs["method"] == "sampling"
    assert report[["change", "change_low", "change_high"]].abs().max().max() < 1e-6


@pytest.mark.parametrize("shift", [0.002, 0.05, 0.4])
@pytest.mark.parametrize("operation", [bayesmill.calibrate, bayesmill.steer])
def test_intervals_cover_the_true_change(operation, shift, monkeypatch):
    baseline = generate_dense_network(2, 6)
    scenario = operation(baseline, {"v2": {"s0": compute_true_share(baseline, "v2", "s0") - shift}})
    expected = compute_changes(baseline, scenario)
    disable_exact_inference(monkeypatch)
    covered = []
    for seed in range(0, 24, 2):
        report = scenario_report(baseline, scenario, std_error=0.005, seed=seed)
        covered.append((report["change_low"] - 1e-9 <= expected) & (expected <= report["change_high"] + 1e-9))
        assert list(report["change"]) == pytest.approx(list(report["share"] - report["baseline"]))
        assert list(report.groupby("variable")["share"].sum()) == pytest.approx([1] * 6)
        assert (report["change_high"] - report["change_low"]).max() < shift / 2
    assert np.mean(covered) >= 0.92


def test_a_change_in_a_state_absent_from_the_baseline_sample_is_reported(monkeypatch):
    baseline = build_rare_cause_network(1, 1e-8)
    scenario = bayesmill.steer(baseline, {"alarm": {"yes": 0.5}})
    disable_exact_inference(monkeypatch)
    report = scenario_report(baseline, scenario)
    assert list(report["change"]) == pytest.approx(list(compute_changes(baseline, scenario)), abs=0.008)
