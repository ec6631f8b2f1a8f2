import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtri

from bayesmill.evaluation.statistics.leaderboard import (
    ArmPool,
    compute_sequential_p_value,
    compute_sequential_tail,
    rank_pools,
)
from benchmarks.simulated_nights import iterate_nights, measure_nights_to_separate


def test_a_random_walk_crosses_the_boundary_at_most_five_percent_of_the_time_in_a_year():
    runs = np.arange(1, 367)
    scores = np.random.default_rng(0).normal(size=(10_000, len(runs))).cumsum(axis=1) / np.sqrt(runs)
    boundary = -ndtri([compute_sequential_tail(run) for run in runs])
    assert 0.03 < (np.abs(scores) > boundary).any(axis=1).mean() <= 0.05


@given(st.integers(1, 366))
def test_the_p_value_inverts_the_boundary(run_count):
    assert compute_sequential_p_value(2 * compute_sequential_tail(run_count), run_count) == pytest.approx(0.05)


def test_repeating_the_same_replies_does_not_narrow_an_interval():
    pools, clusters = next(iterate_nights("deterministic models", [0.7, 0.7], np.random.default_rng(0)))
    repeated = [ArmPool(30 * pool.counts, pool.means, 30) for pool in pools]
    before, after = (rank_pools(side, clusters)[1][0, 1] for side in (pools, repeated))
    assert after["difference"] == pytest.approx(before["difference"])
    assert after["difference_high"] - after["difference"] > 0.95 * (before["difference_high"] - before["difference"])


def test_a_gap_of_six_points_is_separated_in_about_a_week():
    assert np.median(measure_nights_to_separate("replies vary", 0.058, 14, 40)) <= 9
