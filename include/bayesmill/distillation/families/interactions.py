"""Main effects, plus tanh units over two principal axes, plus the strongest pairwise interactions."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from bayesmill.distillation.families.main_effects import (
    get_candidate_features,
    get_feature_moments,
    get_parent_indices,
    get_shared_axes,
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
from bayesmill.distillation.fitting.pair_screening import rank_parent_pairs
from bayesmill.distillation.fitting.priors import GaussianPrior
from bayesmill.distillation.fitting.regression import RegressionSolution
from bayesmill.distillation.fitting.training_data import NodeContext, NodeFit, TrainingData
from bayesmill.network.nodes import HiddenUnits, Term

MAX_PAIRS = 4
#: The pairs whose Bayes factors are computed exactly, after an approximate ranking of all.
_MAX_SCREENED_PAIRS = 15
#: The evidence, in nats, that a pair needs to be included.
_MIN_LOG_BAYES_FACTOR = 3.0
#: The candidate prior variances of a pair's weights, as multiples of the residual variance.
_VARIANCE_RATIOS = np.array([[0.1], [0.5], [3.0], [20.0]])
_UNIT_VARIANCE = 0.03
#: The units' inputs are rounded before the fit, which shrinks a stored network.
_INPUT_DECIMALS = 4
#: Each unit's loadings on the two axes, and its bias. The first three units use only the first axis.
_UNIT_WEIGHTS = np.array(
    [
        *[[1, 0, offset] for offset in (-1, 0, 1)],
        *[[0.7, loading, offset] for loading in (0.7, -0.7) for offset in (0.7, -0.7)],
        [0, 1, 0.7],
    ]
)


class Interactions:
    def fit(self, training_data: TrainingData) -> NodeFit:
        node_context, solution = training_data.setting, solve_main_effects(training_data)
        feature_sets = [main_effects(node_context)]
        if len(np.unique(get_parent_indices(node_context))) > 1:
            feature_sets.append(build_axis_units(node_context, compute_weighted_effects(node_context, solution)))
            solution = solve_features(training_data, feature_sets, solution)
            if pairs := select_interactions(training_data, solution):
                feature_sets += pairs
                solution = solve_features(training_data, feature_sets, solution)
        return build_node_fit(training_data, feature_sets, solution)


def compute_weighted_effects(node_context: NodeContext, linear: RegressionSolution) -> np.ndarray:
    """Return the main effects' weights, centered and scaled so that their squares measure KL divergence."""
    weights, shares = linear.coefficients[-main_effects(node_context).count :], linear.predicted.mean(axis=0)
    return (weights - (weights @ shares)[:, None]) * np.sqrt(shares)


def build_axis_units(node_context: NodeContext, effects: np.ndarray) -> Features:
    """Build units over two whitened directions: the logits' principal axes, then if needed the parents' shared axes."""
    moments = get_feature_moments(node_context)
    axes = effects @ np.linalg.eigh(effects.T @ moments @ effects).eigenvectors[:, :0:-1]
    # The sign of an eigenvector is arbitrary, and the units are not symmetric.
    axes *= np.where(axes[np.abs(axes).argmax(axis=0), range(axes.shape[1])] < 0, -1, 1)
    first, second = (axes if axes.shape[1] > 1 else np.hstack([axes, get_shared_axes(node_context)])).T[:2]
    first = first / np.sqrt(max(first @ moments @ first, 1e-12))
    second = second - first * (first @ moments @ second)
    second = second / np.sqrt(max(second @ moments @ second, 1e-12))
    identity, inputs = np.eye(len(_UNIT_WEIGHTS)), np.column_stack([first, second]) @ _UNIT_WEIGHTS[:, :2].T
    first_axis_prior = GaussianPrior(identity[:, :3], _UNIT_VARIANCE, "along")
    second_axis_prior = GaussianPrior(identity[:, 3:], _UNIT_VARIANCE, "across")
    return build_tanh_features(node_context, inputs, _UNIT_WEIGHTS[:, 2].copy(), (first_axis_prior, second_axis_prior))


def build_tanh_features(
    node_context: NodeContext,
    inputs: np.ndarray,
    offsets: np.ndarray,
    priors: tuple[GaussianPrior, ...],
    removes_linear_part: bool = True,
) -> Features:
    """Build centered tanh units. `inputs` has shape (features, units)."""
    features, cache = get_candidate_features(node_context), node_context.cache
    values = np.tanh(features @ inputs + offsets)
    effects = [term for term in main_effects(node_context).summands if isinstance(term, Term)]

    def build_terms(weights: np.ndarray) -> list[Term]:
        return [Term(term.parents, term.values @ weights) for term in effects]

    input_terms = (replace(term, values=term.values.round(_INPUT_DECIMALS)) for term in build_terms(inputs))
    units = HiddenUnits((Term((), offsets), *input_terms), "tanh", np.eye(len(offsets)))
    corrections = [Term((), -values.mean(axis=0))]
    if removes_linear_part:
        if "moment_factor" not in cache:
            cache["moment_factor"] = linalg.cho_factor(get_feature_moments(node_context) + 3e-7 * np.eye(len(inputs)))
        corrections += build_terms(-linalg.cho_solve(cache["moment_factor"], features.T @ values / len(values)))
    return Features((units, *corrections), priors)


def select_interactions(training_data: TrainingData, solution: RegressionSolution) -> list[Features]:
    """Select the pairs of parents with the largest Bayes factors on the residuals of `solution`."""
    node_context, predicted = training_data.setting, solution.predicted
    residuals = (training_data.answers.probabilities - predicted) / np.sqrt(predicted + 0.01)
    features = evaluate_training_features(training_data, main_effects(node_context))
    design = np.column_stack([np.ones(len(features)), features])
    smoother = np.linalg.solve(design.T @ design + 0.5 * np.eye(design.shape[1]), design.T)
    residual_dof, rank = len(features) - np.vdot(smoother, design.T), node_context.option_count - 1
    noise_variance = (residuals**2).sum() / max(residual_dof * rank, 1) + 1e-6
    indices, log_bayes_factors = get_parent_indices(node_context), {}
    unexplained = (residuals - design @ (smoother @ residuals)).T / noise_variance
    precisions = (1 - (design * smoother.T).sum(axis=1))[None] / noise_variance
    ranked_pairs = rank_parent_pairs(
        features, indices, unexplained, precisions, noise_variance * _VARIANCE_RATIOS[:, 0]
    )
    for a, b in sorted(ranked_pairs[:_MAX_SCREENED_PAIRS]):
        products = (features[:, indices == a, None] * features[:, None, indices == b]).reshape(len(features), -1)
        products -= design @ (smoother @ products)
        values, vectors = np.linalg.eigh(products.T @ products)
        scores = ((vectors.T @ (products.T @ residuals)) ** 2).sum(axis=1) / noise_variance
        evidence = _VARIANCE_RATIOS * scores / (1 + _VARIANCE_RATIOS * values)
        evidence -= rank * np.log1p(_VARIANCE_RATIOS * np.maximum(values, 0))
        log_bayes_factors[node_context.parents[a].name, node_context.parents[b].name] = evidence.sum(axis=1).max() / 2
    pairs = sorted(log_bayes_factors, key=log_bayes_factors.__getitem__, reverse=True)[:MAX_PAIRS]
    return [interaction(node_context, *pair) for pair in pairs if log_bayes_factors[pair] > _MIN_LOG_BAYES_FACTOR]
