"""The default fit: a weighted mean of main effects alone, and of those with hidden units and pairs of parents."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, softmax

from bayesmill.distillation.families.interactions import (
    build_axis_units,
    build_tanh_features,
    compute_weighted_effects,
    select_interactions,
)
from bayesmill.distillation.families.main_effects import (
    compute_class_logits,
    get_candidate_features,
    get_feature_moments,
    get_parent_indices,
    main_effects,
    solve_main_effects,
)
from bayesmill.distillation.features import (
    Features,
    build_node_fit,
    evaluate_training_features,
    interaction,
    solve_features,
)
from bayesmill.distillation.fitting.priors import GaussianPrior
from bayesmill.distillation.fitting.regression import RegressionSolution
from bayesmill.distillation.fitting.training_data import NodeContext, NodeFit, TrainingData
from bayesmill.network.nodes import Term

#: Hidden units slow sampling, so they are kept only if they lower the estimated loss to this fraction or less.
_MAX_LOSS_RATIO = 0.97
#: Each fit's weight is its estimated loss to this power.
_WEIGHT_EXPONENT = -2
#: A feature set is dropped if it explains less than this fraction of the dispersion.
_MIN_EXPLAINED_FRACTION = 0.04
_CLASS_UNIT_COUNT, _CLASS_UNIT_VARIANCE = 8, 0.1
_CLASS_SAMPLE_SIZE, _LOGISTIC_STEPS, _LOGISTIC_PENALTY = 600, 7, 0.1
#: Pairs of the parents with the largest main effects are fitted, up to this many and this many cells in all.
_MAX_STRONG_PAIRS, _MAX_STRONG_CELLS = 8, 100
#: A pair is fitted only if it has this share of the prior variance of all pairs, which few have in a long study.
_MIN_PAIR_SHARE = 0.02
#: The prior variance of the logits from all pairs, as a multiple of what main effects leave. Each pair's part grows
#: with its parents' main effects, to a power.
_PAIR_VARIANCE_RATIO, _STRENGTH_EXPONENT = 1.5, 0.8


class Ensemble:
    def fit(self, training_data: TrainingData) -> NodeFit:
        node_context, linear = training_data.setting, solve_main_effects(training_data)
        linear_sets = [main_effects(node_context)]
        if len(np.unique(get_parent_indices(node_context))) < 2:
            return build_node_fit(training_data, linear_sets, linear)
        effects = compute_weighted_effects(node_context, linear)
        feature_sets = [*linear_sets, build_axis_units(node_context, effects), *_get_class_units(node_context)]
        feature_sets += _build_strong_pairs(node_context, effects, linear.dispersion)
        full = solve_features(training_data, feature_sets, linear)
        if pairs := select_interactions(training_data, full):
            feature_sets += pairs
            full = solve_features(training_data, feature_sets, full)
        loss_ratio = full.expected_loss / linear.expected_loss
        if loss_ratio > _MAX_LOSS_RATIO:
            return build_node_fit(training_data, linear_sets, linear)
        weight = 1 / (1 + loss_ratio**-_WEIGHT_EXPONENT)
        coefficients = weight * full.coefficients
        coefficients[: len(linear.coefficients)] += (1 - weight) * linear.coefficients
        order_effect = weight * full.order_effect + (1 - weight) * linear.order_effect
        mean = replace(full, coefficients=coefficients, order_effect=order_effect)
        return build_node_fit(
            training_data, feature_sets, mean, _find_negligible(training_data, feature_sets[1:], mean)
        )


def _find_negligible(
    training_data: TrainingData, feature_sets: list[Features], solution: RegressionSolution
) -> list[Features]:
    """Return those of `feature_sets`, which are the last of `solution`, that barely change the fitted probabilities."""
    negligible, end, shares = [], len(solution.coefficients), solution.predicted
    for features in reversed(feature_sets):
        logits = evaluate_training_features(training_data, features) @ solution.coefficients[end - features.count : end]
        variance = (shares * (logits - (shares * logits).sum(axis=1, keepdims=True)) ** 2).sum(axis=1).mean()
        if variance < _MIN_EXPLAINED_FRACTION * solution.dispersion * (shares.shape[1] - 1):
            negligible.append(features)
        end -= features.count
    return negligible


def _build_strong_pairs(node_context: NodeContext, effects: np.ndarray, dispersion: float) -> list[Features]:
    """Parents with large main effects are the most likely to interact."""
    indices, moments = get_parent_indices(node_context), get_feature_moments(node_context)
    within = moments * np.equal.outer(indices, indices)
    strengths = np.bincount(indices, np.abs((effects * (within @ effects)).sum(axis=1))) ** _STRENGTH_EXPONENT
    feature_variances, products = np.bincount(indices, moments.diagonal()), np.triu(np.outer(strengths, strengths), 1)
    terms, free_cell_count = [], _MAX_STRONG_CELLS
    for index in np.argsort(-products, axis=None, kind="stable")[:_MAX_STRONG_PAIRS]:
        pair = [*divmod(index, len(products))]
        first, second = (node_context.parents[parent] for parent in pair)
        cell_count = len(first.states) * len(second.states)
        if products.flat[index] > _MIN_PAIR_SHARE * products.sum() + 1e-12 and cell_count <= free_cell_count:
            free_cell_count -= cell_count
            scale = np.sqrt(products.flat[index] / products.sum() / feature_variances[pair].prod())
            (term,) = interaction(node_context, first.name, second.name).summands
            assert isinstance(term, Term)
            terms.append(replace(term, values=scale * term.values))
    if not terms:
        return []
    # The pairs share one variance, since a variance for each overfits.
    owners = np.repeat(np.arange(len(terms)), [term.values.shape[-1] for term in terms])
    identity, variance = np.eye(len(owners)), _PAIR_VARIANCE_RATIO * dispersion * node_context.option_count
    summands = tuple(replace(term, values=term.values @ identity[owners == index]) for index, term in enumerate(terms))
    return [Features(summands, (GaussianPrior(identity, variance, "strong pairs"),))]


def _get_class_units(node_context: NodeContext) -> list[Features]:
    if "class_units" not in node_context.cache:
        node_context.cache["class_units"] = _build_class_units(node_context) if node_context.latent_classes else []
    return list(node_context.cache["class_units"])


def _build_class_units(node_context: NodeContext) -> list[Features]:
    """Approximate the probability of each of the most variable latent classes by one unit, by logistic regression."""
    intercepts, loadings = compute_class_logits(node_context)
    features = get_candidate_features(node_context)[:_CLASS_SAMPLE_SIZE]
    design = np.column_stack([np.ones(len(features)), features @ loadings])
    memberships = softmax(intercepts + design[:, 1:], axis=1).T
    memberships = memberships[np.argsort(-memberships.var(axis=1), kind="stable")[:_CLASS_UNIT_COUNT]]
    weights, penalty = np.zeros((len(memberships), design.shape[1])), _LOGISTIC_PENALTY * np.eye(design.shape[1])
    for _ in range(_LOGISTIC_STEPS):
        predicted = expit(weights @ design.T)
        hessians = (design.T * (predicted * (1 - predicted))[:, None]) @ design + penalty
        weights += np.linalg.solve(hessians, ((memberships - predicted) @ design - weights @ penalty)[..., None])[
            ..., 0
        ]
    # tanh(x / 2) = 2 expit(x) − 1.
    total_variance = np.tanh(weights @ design.T / 2).var(axis=1).sum()
    if total_variance < 1e-4:
        return []
    prior = GaussianPrior(np.eye(len(weights)) / np.sqrt(total_variance), _CLASS_UNIT_VARIANCE, "class")
    return [build_tanh_features(node_context, loadings @ weights[:, 1:].T / 2, weights[:, 0] / 2, (prior,), False)]
