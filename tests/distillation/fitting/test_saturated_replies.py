import numpy as np
import pytest
from scipy.special import softmax

from bayesmill.distillation.fitting.family_selection import fit_node
from bayesmill.inference.intervals import compute_interval
from support.studies import build_single_question_study, collect_answers

LEVEL_COUNTS = [3, 2, 5, 4, 4]


def measure_coverage(seed, scale):
    """Return the coverage of the intervals for each level of each parent. The replies are rounded to 0.05."""
    rng, option_count = np.random.default_rng(seed), 2 + seed % 3
    weights = [rng.normal(0, scale, (count, option_count)) for count in LEVEL_COUNTS]

    def answer_profiles(profiles):
        logits = sum(table[codes] for table, codes in zip(weights, profiles.T, strict=True))
        shares = (20 * softmax(logits, axis=1)).round()
        return shares / shares.sum(axis=1, keepdims=True)

    _, node_context = build_single_question_study(LEVEL_COUNTS, option_count, seed=seed)
    node = fit_node(node_context, collect_answers(node_context, answer_profiles, 35), ["ensemble"]).node
    profiles = node_context.candidate_profiles[:1000]
    groups = np.array([column == level for column in profiles.T for level in np.unique(column)], float)
    groups /= groups.sum(axis=1, keepdims=True)
    variants = [node, *map(node.select_draw, range(32))]
    estimate, *draws = (groups @ node_context.predict_probabilities(variant, profiles) for variant in variants)
    (low, high), expected = compute_interval(estimate, draws), groups @ answer_profiles(profiles)
    return np.mean((low - 0.001 <= expected) & (expected <= high + 0.001))


@pytest.mark.parametrize("scale", [5, 1000])
def test_intervals_cover_a_teacher_that_mostly_replies_zero_and_one(scale):
    assert np.mean([measure_coverage(seed, scale) for seed in range(50, 56)]) > 0.88
