"""The log-linear node: each parent's state adds one weight to each option's logit."""

import numpy as np
from scipy import linalg
from scipy.special import softmax

from bayesmill.distillation.features import (
    Features,
    build_centered_contrasts,
    build_helmert_matrix,
    build_node_fit,
    solve_features,
)
from bayesmill.distillation.fitting.priors import GaussianPrior
from bayesmill.distillation.fitting.regression import RegressionSolution
from bayesmill.distillation.fitting.training_data import NodeContext, NodeFit, TrainingData
from bayesmill.distillation.study import MISSING
from bayesmill.network.items import list_items
from bayesmill.network.nodes import LogitNode, Term

#: The initial prior variances of one parent's weights, and of the logits along directions that span all parents.
_PARENT_VARIANCE, _SHARED_VARIANCE = 0.03, 0.1


class MainEffects:
    def fit(self, training_data: TrainingData) -> NodeFit:
        return build_node_fit(training_data, [main_effects(training_data.setting)], solve_main_effects(training_data))


def solve_main_effects(training_data: TrainingData) -> RegressionSolution:
    if "main_effects" not in training_data.cache:
        training_data.cache["main_effects"] = solve_features(training_data, [main_effects(training_data.setting)])
    return training_data.cache["main_effects"]


def main_effects(node_context: NodeContext) -> Features:
    """Build the main-effect features of every parent.

    Parameters
    ----------
    node_context
        The `setting` of the training data that a family's `fit` receives.

    Returns
    -------
    Features
        `L - 1` centered contrasts for each parent of `L` levels, to pass to `fit_features`.
    """
    if "main_effects" not in node_context.cache:
        node_context.cache["main_effects"] = _build_features(node_context)
    return node_context.cache["main_effects"]


def get_parent_indices(node_context: NodeContext) -> np.ndarray:
    """Return the index of each feature's parent."""
    return np.repeat(np.arange(len(node_context.parents)), [len(parent.states) - 1 for parent in node_context.parents])


def evaluate_contrasts(node_context: NodeContext, profiles: np.ndarray) -> np.ndarray:
    """Return the features of `main_effects` at `profiles`, without building its priors."""
    pairs = zip(node_context.blank.parents, profiles.T, strict=True)
    blocks = (build_centered_contrasts(node_context, name)[codes] for name, codes in pairs)
    return np.hstack([np.zeros((len(profiles), 0)), *blocks])


def get_candidate_features(node_context: NodeContext) -> np.ndarray:
    cache = node_context.cache
    if "candidate_features" not in cache:
        cache["candidate_features"] = evaluate_contrasts(node_context, node_context.candidate_profiles)
    return cache["candidate_features"]


def get_feature_moments(node_context: NodeContext) -> np.ndarray:
    """Return the covariance of the features over the candidate profiles."""
    if "feature_moments" not in node_context.cache:
        features = get_candidate_features(node_context)
        node_context.cache["feature_moments"] = features.T @ features / len(features)
    return node_context.cache["feature_moments"]


def get_shared_axes(node_context: NodeContext) -> np.ndarray:
    """Return the six directions of largest between-parent covariance, as in multiple correspondence analysis."""
    if "shared_axes" not in node_context.cache:
        covariance, parent_indices = get_feature_moments(node_context), get_parent_indices(node_context)
        within = covariance * np.equal.outer(parent_indices, parent_indices)
        values, vectors = linalg.eigh(covariance - within, within + 0.02 * np.eye(len(parent_indices)))
        node_context.cache["shared_axes"] = (vectors * np.maximum(values, 0))[:, :-7:-1].copy()
    return node_context.cache["shared_axes"]


def compute_class_logits(node_context: NodeContext) -> tuple[np.ndarray, np.ndarray]:
    """Return the logits of the latent classes: their mean over the candidates, and their weights on the features."""
    classes = node_context.latent_classes
    assert classes is not None
    intercepts, blocks = classes.intercepts, []
    for name, shares in node_context.level_shares.items():
        loadings = classes.compute_loadings(name, len(shares))
        intercepts = intercepts + shares @ loadings
        blocks.append(build_helmert_matrix(len(shares)) @ loadings)
    return intercepts, np.vstack(blocks)


def _extract_effect_weights(node_context: NodeContext, node: LogitNode) -> np.ndarray:
    """Express the main effects of `node` as weights on the features of `node_context`; 0 for a parent that it lacks."""
    effects = {term.parents: term.values for term in node.terms if term.role == "effect"}
    weights, end = np.zeros((len(get_feature_moments(node_context)), len(node.variable.states))), 0
    for parent in node_context.parents:
        start, end = end, end + len(parent.states) - 1
        if (parent.name,) in effects:
            weights[start:end] = build_helmert_matrix(len(parent.states)) @ effects[parent.name,]
    return weights


def _scale_prior(directions: np.ndarray, moments: np.ndarray, variance: float, group: str) -> list[GaussianPrior]:
    """Return a prior under which the logits have `variance` over the candidate profiles, if they vary at all."""
    rows = np.flatnonzero(directions.any(axis=1))
    total_variance = np.vdot(directions[rows], moments[np.ix_(rows, rows)] @ directions[rows])
    return [GaussianPrior(directions / np.sqrt(total_variance), variance, group)] if total_variance > 1e-8 else []


def build_network_priors(node_context: NodeContext) -> list[GaussianPrior]:
    """Favor the directions that explain the other variables of the network, overall and within each parent."""
    parent_indices, moments = get_parent_indices(node_context), get_feature_moments(node_context)
    if not len(parent_indices):
        return [GaussianPrior(np.eye(0), 1.0, None)]
    priors, groups = _build_parent_priors(node_context), {"axes": get_shared_axes(node_context)}
    if earlier_nodes := [node for node in node_context.network.nodes if isinstance(node, LogitNode)]:
        groups["earlier"] = np.hstack([_extract_effect_weights(node_context, node) for node in earlier_nodes])
    variance = _PARENT_VARIANCE / len(node_context.parents)
    for group, directions in groups.items():
        priors += _scale_prior(directions, moments, _SHARED_VARIANCE, group)
        for index in np.unique(parent_indices):
            priors += _scale_prior(
                directions * (parent_indices == index)[:, None], moments, variance, f"{group} by parent"
            )
    return priors


def _build_class_priors(node_context: NodeContext) -> list[GaussianPrior]:
    """Favor the directions that separate the latent classes."""
    intercepts, loadings = compute_class_logits(node_context)
    shares = softmax(intercepts + get_candidate_features(node_context) @ loadings, axis=1).mean(axis=0)
    directions = (loadings - (loadings @ shares)[:, None]) * np.sqrt(shares)
    shared = _scale_prior(directions, get_feature_moments(node_context), _SHARED_VARIANCE, "classes")
    return [*_build_parent_priors(node_context), *shared]


def _build_features(node_context: NodeContext) -> Features:
    parent_indices = get_parent_indices(node_context)
    identity = np.eye(len(parent_indices))
    terms = tuple(
        Term((parent.name,), build_centered_contrasts(node_context, parent.name) @ identity[parent_indices == index])
        for index, parent in enumerate(node_context.parents)
    )
    if not node_context.is_efficient or not len(parent_indices):
        return Features(terms, (GaussianPrior(identity, 1.0, None),))
    build_priors = _build_class_priors if node_context.latent_classes else build_network_priors
    return Features(terms, tuple(build_priors(node_context)))


def _build_parent_priors(node_context: NodeContext) -> list[GaussianPrior]:
    """Return a prior for each parent's weights, and one for each ordinal parent's trend."""
    parent_indices = get_parent_indices(node_context)
    identity = np.eye(len(parent_indices))
    masks = [parent_indices == index for index in np.unique(parent_indices)]
    priors = [GaussianPrior(identity[:, mask], _PARENT_VARIANCE, "parent") for mask in masks]
    off_scale_states = {
        name: item.non_substantive for item in list_items(node_context.network) for name in item.variables
    }
    for index, parent in enumerate(node_context.parents):
        if parent.ordinal:
            level_count = len(parent.states) - (parent.states[-1] in (parent.not_asked, MISSING))
            level_count -= len(set(off_scale_states[parent.name]).intersection(parent.states))
            trend = np.pad(np.linspace(-1, 1, level_count), (0, len(parent.states) - level_count))
            direction = identity[:, parent_indices == index] @ build_helmert_matrix(len(trend)) @ trend
            priors.append(GaussianPrior(direction[:, None], _PARENT_VARIANCE, "trend"))
    return priors
