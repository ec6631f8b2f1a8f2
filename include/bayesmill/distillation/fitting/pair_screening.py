"""Ranks all pairs of parents by the evidence for their interaction, in a few matrix products."""

import numpy as np
from scipy.special import logsumexp


def rank_parent_pairs(
    features: np.ndarray, parent_indices: np.ndarray, scores: np.ndarray, precisions: np.ndarray, variances: np.ndarray
) -> list[tuple[int, int]]:
    """Return pairs of parent indices by descending Bayes factor, with the products of features taken as independent.

    `scores` and `precisions` have shape (outputs, profiles): the gradient of the log likelihood in each profile's
    output, and the diagonal of its negative Hessian. One row of `precisions` may stand for every output. `variances`
    are the equally likely prior variances of a weight.
    """
    parents = np.unique(parent_indices)
    membership, squares = np.equal.outer(parents, parent_indices).astype(float), features**2
    evidence = np.zeros((len(variances), len(parent_indices), len(parent_indices)))
    for shared_scores, precision in zip(np.split(scores, len(precisions)), precisions, strict=True):
        squared_gradients = sum(((features.T * score) @ features) ** 2 for score in shared_scores)
        curvatures = (squares.T * precision) @ squares
        for total, variance in zip(evidence, variances, strict=True):
            ratios = 1 + variance * curvatures
            total += variance * squared_gradients / ratios - len(shared_scores) * np.log(ratios)
    log_factors = membership @ evidence @ membership.T / 2
    first, second = np.triu_indices(len(parents), 1)
    order = np.argsort(-logsumexp(log_factors[:, first, second], axis=0), kind="stable")
    return list(zip(parents[first[order]].tolist(), parents[second[order]].tolist(), strict=True))
