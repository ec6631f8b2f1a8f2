import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from bayesmill.evaluation.statistics.capacity import CapacityEstimate, estimate_capacity
from bayesmill.evaluation.statistics.drift import compute_drift_verdicts, compute_null_distribution
from bayesmill.evaluation.statistics.intervals import apply_holm_correction, estimate_clustered_mean
from bayesmill.evaluation.statistics.paired import estimate_clustered_difference
from benchmarks import simulated_results
from benchmarks.simulated_adaptive import CURVES


@pytest.mark.parametrize(("correct", "total"), [(0, 1), (1, 1), (0, 12), (5, 12), (12, 12)])
def test_one_question_per_network_gives_the_clopper_pearson_interval(correct, total):
    estimate = estimate_clustered_mean(np.arange(total) < correct, np.arange(total))
    assert (estimate.low, estimate.high) == pytest.approx(tuple(stats.binomtest(correct, total).proportion_ci()))


def test_one_network_counts_as_one_observation():
    estimate = estimate_clustered_mean(np.ones(500), np.zeros(500))
    assert (estimate.value, estimate.low, estimate.high) == pytest.approx((1, 0.025, 1))


@given(st.lists(st.tuples(st.sampled_from([-1, -0.5, 0, 1]), st.integers(0, 8)), min_size=1, max_size=60))
def test_a_difference_is_significant_exactly_when_its_interval_excludes_zero(pairs):
    estimate, p_value = estimate_clustered_difference(*zip(*pairs, strict=True))
    assert -1 <= estimate.low <= estimate.value <= estimate.high <= 1
    assert (p_value < 0.05) == (estimate.low > 0 or estimate.high < 0)


def test_holm_matches_statsmodels():
    p_values = [0.04, 0.001, 0.3, 0.012, 0.9]
    assert apply_holm_correction(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


@pytest.mark.parametrize("population", simulated_results.POPULATIONS)
@pytest.mark.parametrize("network_count", [2, 30])
def test_accuracy_intervals_cover_the_truth(population, network_count):
    assert simulated_results.measure_accuracy_coverage(population, network_count, 400)[0] >= 0.94


@pytest.mark.parametrize("population", simulated_results.PAIRED_POPULATIONS)
@pytest.mark.parametrize("network_count", [4, 30])
def test_paired_intervals_cover_the_truth(population, network_count):
    assert simulated_results.measure_difference_coverage(population, network_count, 500)[0] >= 0.93


def test_paired_intervals_are_little_wider_than_a_clustered_t_interval():
    assert 1 <= simulated_results.measure_difference_coverage("networks differ", 26, 200)[1] < 1.15


@pytest.mark.parametrize(
    "name", ["logistic, slope 1.2", "90% correct up to a limit, then 0%", "100% correct up to a limit, then 30%"]
)
def test_capacity_intervals_cover_the_truth(name):
    assert simulated_results.measure_capacity_coverage(78, CURVES[name], 60) >= 0.9


def test_capacity_is_found_under_complete_separation():
    multiplications = np.tile(2 ** np.arange(2, 13), 40)
    estimate = estimate_capacity(multiplications <= 128, multiplications, np.repeat(np.arange(40), 11))
    assert 110 <= estimate.low <= estimate.value <= estimate.high <= 290


def test_capacity_is_a_bound_where_accuracy_never_crosses_one_half():
    multiplications, clusters = np.tile(2 ** np.arange(2, 13), 40), np.repeat(np.arange(40), 11)
    always, never = (
        estimate_capacity(multiplications > 0, multiplications, clusters),
        estimate_capacity(multiplications < 0, multiplications, clusters),
    )
    assert (always.value, always.high, never.value, never.low) == (None,) * 4
    assert 2**11 <= always.low <= 2**12
    assert 4 <= never.high <= 8


def test_capacity_is_null_with_one_network_or_one_difficulty():
    assert estimate_capacity([1, 1, 0, 0], [2, 4, 64, 128], [0, 0, 0, 0]) == CapacityEstimate()
    assert estimate_capacity([1, 0], [8, 8], [0, 1]) == CapacityEstimate()
    assert estimate_capacity([], [], []) == CapacityEstimate()


def test_the_null_distribution_is_a_sum_of_hypergeometric_counts():
    current_counts, total, correct = np.array([2, 3, 1]), np.array([10, 9, 4]), np.array([9, 4, 4])
    expected = np.ones(1)
    for parameters in zip(total, correct, current_counts, strict=True):
        expected = np.convolve(expected, stats.hypergeom(*parameters).pmf(np.arange(parameters[2] + 1)))
    assert compute_null_distribution(current_counts, total, correct) == pytest.approx(expected)


def test_the_drift_test_keeps_its_level_and_has_power():
    assert simulated_results.measure_alarm_rate(60, 2, 5, 0, 150) <= 0.014
    assert simulated_results.measure_alarm_rate(200, 2, 7, 0.15, 20) >= 0.9


def compute_verdict(statuses):
    correct = [{"answered": True, "no_answer": False}.get(status) for status in statuses]
    keys = range(len(statuses))
    current = {"model": "m", "mode": "raw", "core": True, "baseline": False, "status": statuses, "correct": correct}
    history = pd.DataFrame(
        [{"run_id": run_index, "pair_key": key, "correct": True} for run_index in range(5) for key in keys]
    )
    return compute_drift_verdicts(pd.DataFrame({**current, "pair_key": keys}), history).iloc[0]


def test_missing_results_are_never_drift():
    assert compute_verdict(["answered"] * 34 + ["no_answer"] * 6).verdict == "drift"
    few_missing = compute_verdict(["answered"] * 34 + ["provider_error"] * 6)
    assert (few_missing.verdict, few_missing.pairs, few_missing.accuracy) == ("steady", 34, 1)
    assert compute_verdict(["answered"] * 20 + ["provider_error"] * 20).verdict == "outage"
    assert compute_verdict(["over_budget"] * 40).verdict == "over_budget"
