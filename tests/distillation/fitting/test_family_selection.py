from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.special import softmax

from bayesmill.distillation.features import fit_features, interaction
from bayesmill.distillation.fitting.family_selection import fit_node
from bayesmill.distillation.fitting.training_data import TrainingData
from support.studies import build_single_question_study, collect_answers

ALL_FAMILIES = ["main_effects", "interactions"]


def build_log_linear_teacher(sizes, options, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    tables = [rng.normal(0, 0.6, (size, options)) for size in sizes]

    def compute_shares(codes, noise=noise):
        logits = sum(table[column] for table, column in zip(tables, codes.T, strict=True))
        return softmax(logits + rng.normal(0, noise, logits.shape), axis=1)

    return compute_shares


def predict_candidates(node_context, node):
    return node_context.predict_probabilities(node, node_context.candidate_profiles)


def test_the_reference_fit_is_the_minimum_of_the_forward_kl():
    _, node_context = build_single_question_study([3, 4, 2], method="reference")
    answers = collect_answers(node_context, build_log_linear_teacher([3, 4, 2], 3, noise=0.5), 60)
    one_hot = np.hstack([np.eye(size)[column] for size, column in zip([3, 4, 2], answers.profiles.T, strict=True)])

    def predict_shares(weights):
        return softmax(one_hot @ weights.reshape(9, 3), axis=1)

    best = optimize.minimize(
        lambda w: answers.weights @ stats.entropy(answers.probabilities, predict_shares(w), axis=1), np.zeros(27)
    )
    fit = fit_node(node_context, answers, ["main_effects"])
    assert node_context.predict_probabilities(fit.node, answers.profiles) == pytest.approx(
        predict_shares(best.x), abs=1e-3
    )


@pytest.mark.parametrize("method", ["reference", "efficient"])
def test_a_log_linear_teacher_is_recovered_and_keeps_the_simple_family(method):
    _, node_context = build_single_question_study([3, 4, 2, 5], method=method)
    teacher = build_log_linear_teacher([3, 4, 2, 5], 3)
    fit = fit_node(node_context, collect_answers(node_context, teacher, 44), ALL_FAMILIES)
    assert fit.node.family == "main_effects"
    assert predict_candidates(node_context, fit.node) == pytest.approx(
        teacher(node_context.candidate_profiles), abs=2e-3
    )


@pytest.mark.parametrize(
    "logit",
    [lambda codes: 3.0 * (codes[:, 0] % 2 ^ codes[:, 1]) - 1.5, lambda codes: 2 * np.tanh(codes.sum(axis=1) - 4.5)],
    ids=["a pure interaction", "saturation"],
)
def test_validation_selects_interactions_where_main_effects_underfit(logit):
    _, node_context = build_single_question_study([4, 2, 3, 4], options=2)

    def compute_shares(codes):
        return softmax(np.outer(logit(codes), [0, 1]), axis=1)

    answers = collect_answers(node_context, compute_shares, 40)
    fits = [fit_node(node_context, answers, families) for families in (ALL_FAMILIES, ["main_effects"])]
    expected = compute_shares(node_context.candidate_profiles)
    selected_error, linear_error = (
        np.abs(predict_candidates(node_context, fit.node) - expected).mean() for fit in fits
    )
    assert fits[0].node.family == "interactions"
    assert selected_error < linear_error / 2


@pytest.mark.parametrize("method", ["reference", "efficient"])
@pytest.mark.parametrize("reply", [[0.2, 0.3, 0.5], [0.4, 0.6, 0.0], [0.0, 1.0, 0.0]])
def test_a_constant_teacher_is_matched_on_unseen_levels(method, reply):
    _, node_context = build_single_question_study([[1, 1, 0], 3, [1, 0]], method=method)
    node = fit_node(
        node_context, collect_answers(node_context, lambda codes: [reply] * len(codes), 12), ALL_FAMILIES
    ).node
    table = node_context.network.replace_node(node).get_table("q")
    assert table == pytest.approx(np.broadcast_to(reply, table.shape), abs=0.01)
    shares = np.array([predict_candidates(node_context, node.select_draw(index)).mean(axis=0) for index in range(32)])
    assert np.abs(shares - reply).max() < 0.1


@settings(max_examples=25)
@given(
    st.lists(st.integers(1, 4), max_size=4),
    st.integers(2, 4),
    st.integers(1, 25),
    st.sampled_from([1, 3, 50]),
    st.sampled_from(["reference", "efficient"]),
)
def test_any_replies_give_finite_weights(sizes, options, draw_count, resolution, method):
    _, node_context = build_single_question_study(sizes, options, method, ordinal=draw_count % 2 == 0)
    rng = np.random.default_rng(draw_count)
    answers = collect_answers(
        node_context,
        lambda codes: rng.multinomial(resolution, [1 / options] * options, len(codes)) / resolution,
        draw_count,
    )
    node = fit_node(node_context, answers, ["interactions"]).node
    assert all(np.isfinite(term.values).all() and np.isfinite(term.draws).all() for term in node.terms)
    assert predict_candidates(node_context, node).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("ordinal", [False, True])
def test_the_effect_of_option_order_is_estimated_and_excluded_from_the_node(ordinal):
    _, node_context = build_single_question_study([3, 4, 5], ordinal=ordinal)
    teacher, rng = build_log_linear_teacher([3, 4, 5], 3), np.random.default_rng(1)
    answers = collect_answers(node_context, teacher, 40)
    positions = np.array([[0, 1, 2][:: rng.choice([1, -1])] if ordinal else rng.permutation(3) for _ in range(40)])
    biased_shares = softmax(np.log(answers.probabilities) + np.array([0.5, 0, -0.5])[positions], axis=1)
    biased = replace(answers, probabilities=biased_shares, positions=positions)
    fit = fit_node(node_context, biased, ALL_FAMILIES)
    assert fit.order_effect == pytest.approx([0.5, 0, -0.5], abs=0.01)
    assert predict_candidates(node_context, fit.node) == pytest.approx(
        teacher(node_context.candidate_profiles), abs=0.005
    )
    assert biased.remove_order_effect(ordinal, fit.order_effect).probabilities == pytest.approx(
        answers.probabilities, abs=0.005
    )


def test_an_impossible_option_is_exactly_zero_and_does_not_bias_the_others():
    _, node_context = build_single_question_study(
        [3, 4, 2], impossible=[{"options": "o2", "when": {"a0": "s0", "a2": "s1"}}]
    )
    teacher = build_log_linear_teacher([3, 4, 2], 3)

    def apply_rule(codes):
        shares = teacher(codes) * ~(((codes[:, 0] == 0) & (codes[:, 2] == 1))[:, None] & (np.arange(3) == 2))
        return shares / shares.sum(axis=1, keepdims=True)

    node = fit_node(node_context, collect_answers(node_context, apply_rule, 20), ALL_FAMILIES).node
    assert (node_context.network.replace_node(node.select_draw(0)).get_table("q")[0, :, 1, 2] == 0).all()
    assert predict_candidates(node_context, node) == pytest.approx(
        apply_rule(node_context.candidate_profiles), abs=0.005
    )


@pytest.mark.parametrize("method", ["reference", "efficient"])
def test_the_posterior_draws_cover_the_true_subgroup_shares(method):
    errors = []
    for seed in range(40):
        _, node_context = build_single_question_study([3, 4, 5, 6], method=method, seed=seed)
        teacher = build_log_linear_teacher([3, 4, 5, 6], 3, noise=0.2, seed=seed)
        node = fit_node(node_context, collect_answers(node_context, teacher, 60), ["main_effects"]).node
        for level in range(4):
            group = node_context.candidate_profiles[node_context.candidate_profiles[:, 1] == level]
            draws = np.array(
                [node_context.predict_probabilities(node.select_draw(index), group).mean(axis=0) for index in range(32)]
            )
            errors += list(
                (node_context.predict_probabilities(node, group) - teacher(group)).mean(axis=0) / draws.std(axis=0)
            )
    assert 0.88 <= np.mean(np.abs(errors) < 2) <= 0.99


def test_fit_features_recovers_a_saturated_table():
    _, node_context = build_single_question_study([2, 3], options=2)
    table = np.random.default_rng(0).dirichlet(np.ones(2) * 3, (2, 3))
    answers = collect_answers(node_context, lambda codes: table[tuple(codes.T)], 6)
    node_context = replace(node_context, is_efficient=False)
    feature_sets = [interaction(node_context, *names) for names in (["a0"], ["a1"], ["a0", "a1"])]
    node = fit_features(TrainingData(node_context, answers), feature_sets).node
    assert node_context.network.replace_node(node).get_table("q") == pytest.approx(table, abs=0.01)
