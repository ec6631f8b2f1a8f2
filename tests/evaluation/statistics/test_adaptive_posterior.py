import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesmill.evaluation.adaptive.posterior import CapacityPosterior
from bayesmill.evaluation.adaptive.spec import AdaptiveSpec
from benchmarks.simulated_adaptive import CURVES, contains_capacity, simulate_adaptive_run


@pytest.mark.parametrize("name", ["logistic, slope 0.7", "100% correct up to a limit, then 30%"])
def test_the_interval_covers_the_true_capacity(name):
    rng, covered_count, errors = np.random.default_rng(0), 0, []
    for log_capacity in rng.uniform(5, 15, 40):
        estimate, _ = simulate_adaptive_run(AdaptiveSpec(), CURVES[name], log_capacity, rng)
        covered_count += contains_capacity(estimate, log_capacity)
        errors.append(np.log2(estimate.value) - log_capacity)
    assert covered_count >= 35
    assert np.sqrt(np.mean(np.square(errors))) < 0.4


def test_no_question_is_asked_once_the_interval_ratio_is_reached():
    spec, curve = AdaptiveSpec(max_questions=2000, interval_ratio=3), CURVES["logistic, slope 1.2"]
    estimate, positions = simulate_adaptive_run(spec, curve, 9, np.random.default_rng(0))
    assert estimate.high <= 3 * estimate.low
    assert len(positions) <= 108


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 10**6)), max_size=60))
def test_any_results_give_levels_in_range_and_ordered_bounds(results):
    spec = AdaptiveSpec(max_questions=50, max_multiplications=1000)
    posterior = CapacityPosterior(spec, [row[0] for row in results], [row[1] for row in results])
    levels, estimate = posterior.select_levels(len(results)), posterior.estimate_capacity()
    assert set(levels) <= set(range(2, 9))
    assert len(levels) <= max(0, 50 - len(results))
    assert bool(levels) != bool(posterior.get_stop_reason(len(results)))
    bounds = [value for value in (estimate.low, estimate.value, estimate.high) if value is not None]
    assert bounds == sorted(bounds)
