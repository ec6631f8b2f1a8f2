import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax

from bayesmill.distillation.fidelity import metrics


def compute_scores(teacher, student, weights):
    return metrics.compute_metrics(
        metrics.compute_sufficient_statistics(teacher, student, np.atleast_2d(weights).astype(float))
    )


@given(st.integers(0, 999))
def test_metrics_match_scipy_with_ties_and_repeated_profiles(seed):
    rng = np.random.default_rng(seed)
    teacher, student = rng.multinomial(10, [0.5, 0.3, 0.2], 30) / 10, rng.dirichlet(np.ones(3), 30)
    counts = rng.integers(0, 4, 30)
    t, s = np.repeat(teacher, counts, axis=0), np.repeat(student, counts, axis=0)
    expected = [
        1 - stats.entropy(t, s, axis=1).mean() / stats.entropy(t, t.mean(axis=0), axis=1).mean(),
        np.abs(t - s).sum(axis=1).mean() / 2,
        np.mean([stats.spearmanr(t[:, k], s[:, k]).statistic for k in range(3)]),
    ]
    assert compute_scores(teacher, student, counts)[0] == pytest.approx(expected)


def test_a_constant_teacher_has_null_skill_and_spearman():
    teacher = np.tile([0.7, 0.3], (9, 1))
    row = metrics.summarize_metrics(
        compute_scores(teacher, teacher, metrics.resample_weights(np.ones(9), np.random.default_rng(0)))
    )
    assert (row["kl_skill"], row["spearman"], row["spearman_low"], row["tvd"]) == (None, None, None, 0)


def test_a_constant_student_of_a_varying_teacher_scores_zero():
    teacher = np.random.default_rng(0).dirichlet(np.ones(3), 20)
    skill, _, spearman = compute_scores(teacher, np.tile(teacher.mean(axis=0), (20, 1)), np.ones(20))[0]
    assert (skill, spearman) == pytest.approx((0, 0), abs=1e-6)


@pytest.mark.parametrize("question_count", [1, 8])
def test_intervals_cover_the_value_for_the_whole_population(question_count):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(40_000, 3))
    teacher, student = softmax(logits + rng.normal(0, 0.3, logits.shape), axis=1), softmax(logits, axis=1)
    truth = compute_scores(teacher, student, np.ones(len(logits)))[0]
    covered = []
    for study in np.arange(80 * question_count * 40).reshape(80, question_count, 40):
        scores = [
            compute_scores(teacher[rows], student[rows], metrics.resample_weights(np.ones(40), rng, 200))
            for rows in study
        ]
        row = metrics.summarize_metrics(metrics.average_finite_values(scores))
        covered.append(
            [row[f"{m}_low"] <= x <= row[f"{m}_high"] for m, x in zip(metrics.METRIC_NAMES, truth, strict=True)]
        )
    assert np.mean(covered, axis=0).min() >= 0.87
