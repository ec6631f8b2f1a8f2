"""Widens a node's posterior draws by the pairwise interactions that its family omitted.

The fit is linearized, and each pair of parents gets a spike-and-slab prior. A collapsed Gibbs sampler draws the pairs'
variances, their weights and the dispersion. A pair that the replies exclude is zero in every draw, so an additive
teacher keeps narrow intervals. The point estimate does not change.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from bayesmill.distillation.families.main_effects import evaluate_contrasts, get_parent_indices
from bayesmill.distillation.features import build_centered_contrasts, round_draws
from bayesmill.distillation.fitting.pair_screening import rank_parent_pairs
from bayesmill.distillation.fitting.regression import POSTERIOR_DRAW_COUNT, LinearizedRegression
from bayesmill.distillation.fitting.training_data import NodeContext, NodeFit, TeacherAnswers
from bayesmill.network.nodes import OMITTED_ROLE, Term
from bayesmill.seeding import create_rng

#: These bound the size of a stored node. The pairs with the most evidence are kept.
MAX_OMITTED_PAIRS, MAX_OMITTED_CELLS = 12, 400
#: The possible prior variances of a pair's weights. 0.06 is a logit of 0.7 in one cell of a 4 × 2 table.
_PAIR_VARIANCES = np.array([0, 0.001, 0.004, 0.016, 0.06, 0.25])
#: The prior's expected count of interacting pairs, and its weight in pseudo-observations.
_EXPECTED_PAIR_COUNT, _PAIR_PSEUDO_COUNT = 3.0, 4.0
_DISPERSIONS = np.geomspace(1e-5, 10, 150)
#: One pseudo-observation of the dispersion.
_PRIOR_DISPERSION = 1e-3
_BURN_IN_SWEEPS, _DRAWS_PER_SWEEP = 4, 2
#: A new dispersion needs a new Gram matrix, which costs more than a sweep.
_SWEEPS_PER_DISPERSION = 4
#: Rounding could make a ratio of variances zero or negative when a pair that the replies determine is removed.
_MIN_RATIO = 1e-12


def add_omitted_interactions(node_context: NodeContext, answers: TeacherAnswers, fit: NodeFit) -> NodeFit:
    """Return `fit` with a zero-valued term for each plausible pair, whose draws carry the uncertainty about it."""
    parent_indices = get_parent_indices(node_context)
    parent_count = len(np.unique(parent_indices))
    if fit.regression is None or parent_count < 2:
        return fit
    model = fit.regression.linearize()
    features = evaluate_contrasts(node_context, answers.profiles)
    marginal = _MarginalLikelihood(model)
    # Fitted pairs have draws of their own, so they take part of the limit.
    fitted_count = sum(term.role == "effect" and len(term.parents) == 2 for term in fit.node.terms)
    max_count = max(MAX_OMITTED_PAIRS - fitted_count // 2, MAX_OMITTED_PAIRS // 2)
    pairs = _select_pairs(node_context, marginal.rank_pairs(features, parent_indices), max_count)
    if not pairs:
        return fit
    blocks = [
        (features[:, parent_indices == a, None] * features[:, None, parent_indices == b]).reshape(len(features), -1)
        for a, b in pairs
    ]
    owners = np.repeat(np.arange(len(pairs)), [block.shape[1] for block in blocks])
    products = model.row_scales[..., None] * np.hstack(blocks)
    rng = create_rng(node_context.seed, "omitted interactions")
    weights = _sample_pair_weights(marginal, products, owners, parent_count * (parent_count - 1) // 2, rng)
    # The fit absorbed the part of each interaction that its features can express, so that part is subtracted.
    absorbed = marginal.solve_ridge(products @ weights)
    node = fit.regression.build_node(-model.feature_root @ absorbed.T @ model.output_map)
    terms = list(node.terms)
    effect_indices = {term.parents: index for index, term in enumerate(terms) if term.role == "effect"}
    for index, pair in enumerate(pairs):
        names = tuple(node_context.parents[parent].name for parent in pair)
        first, second = (build_centered_contrasts(node_context, name) for name in names)
        logits = (weights[:, owners == index].T @ model.output_map).reshape(
            POSTERIOR_DRAW_COUNT, first.shape[1], second.shape[1], -1
        )
        draws = np.einsum("af,bg,dfgk->dabk", first, second, logits, optimize=True)
        draws = np.pad(draws, [(0, 0)] * 3 + [(0, len(node.variable.states) - node_context.option_count)])
        draws = round_draws(draws, names)
        if names in effect_indices:
            term = terms[effect_indices[names]]
            terms[effect_indices[names]] = replace(term, draws=round_draws(term.draws + draws, names))
        elif draws.any():
            terms.append(Term(names, np.zeros(draws.shape[1:]), draws, OMITTED_ROLE))
    return replace(fit, node=replace(node, terms=tuple(terms), family=fit.node.family))


def _select_pairs(
    node_context: NodeContext, ranked_pairs: list[tuple[int, int]], max_count: int
) -> list[tuple[int, int]]:
    pairs: list[tuple[int, int]] = []
    free_cell_count = MAX_OMITTED_CELLS
    for first, second in ranked_pairs:
        cell_count = len(node_context.parents[first].states) * len(node_context.parents[second].states)
        if cell_count <= free_cell_count and len(pairs) < max_count:
            pairs.append((first, second))
            free_cell_count -= cell_count
    return pairs


class _MarginalLikelihood:
    """The linearized fit with its own weights integrated out. Each array's first axis is over the outputs."""

    def __init__(self, model: LinearizedRegression) -> None:
        self.model = model
        self._basis, self._singular_values, self._right_vectors = np.linalg.svd(model.inputs, full_matrices=False)

    def _compute_leverages(self, dispersion: float) -> np.ndarray:
        return (self._singular_values**2 / (self._singular_values**2 + dispersion))[..., None]

    def apply_precision(self, values: np.ndarray, dispersion: float) -> np.ndarray:
        """Multiply `values`, of shape (outputs, profiles, columns), by the inverse covariance of the responses."""
        return (values - self._basis @ (self._compute_leverages(dispersion) * (self._basis.mT @ values))) / dispersion

    def solve_ridge(self, values: np.ndarray) -> np.ndarray:
        """Return the whitened weights that the fit would give each column of `values`."""
        gains = self._singular_values / (self._singular_values**2 + self.model.dispersion)
        return self._right_vectors.mT @ (gains[..., None] * (self._basis.mT @ values))

    def rank_pairs(self, features: np.ndarray, parent_indices: np.ndarray) -> list[tuple[int, int]]:
        model = self.model
        scores = self.apply_precision(model.responses[..., None], model.dispersion)[..., 0]
        precisions = (1 - (self._basis**2 @ self._compute_leverages(model.dispersion))[..., 0]) / model.dispersion
        return rank_parent_pairs(
            features, parent_indices, model.row_scales * scores, model.row_scales**2 * precisions, _PAIR_VARIANCES[1:]
        )

    def sample_dispersion(self, residuals: np.ndarray, rng: np.random.Generator) -> float:
        squares = (self._basis.mT @ residuals).ravel() ** 2
        variances = self._singular_values.ravel() ** 2 + _DISPERSIONS[:, None]
        remainder = max(float((residuals**2).sum() - squares.sum()), 0) + _PRIOR_DISPERSION
        deviances = (np.log(variances) + squares / variances).sum(axis=1)
        deviances += (residuals.size - squares.size + 1) * np.log(_DISPERSIONS) + remainder / _DISPERSIONS
        return float(_DISPERSIONS[_sample_index(-deviances / 2, rng)])


def _sample_pair_weights(
    marginal: _MarginalLikelihood, products: np.ndarray, owners: np.ndarray, pair_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return draws of shape (outputs, products, draws). `owners` has the index of each product's pair."""
    responses, dispersion = marginal.model.responses[..., None], marginal.model.dispersion
    columns, slab_count = np.concatenate([products, responses], axis=-1), len(_PAIR_VARIANCES) - 1
    inclusion = min(0.5, _EXPECTED_PAIR_COUNT / pair_count)
    pseudo_counts = _PAIR_PSEUDO_COUNT * np.array([1 - inclusion, *[inclusion / slab_count] * slab_count])
    # Each pair's index into `_PAIR_VARIANCES`. The pairs that are not candidates count as zero.
    states, draws = np.zeros(pair_count, int), list[np.ndarray]()
    blocks = [slice(*bounds) for bounds in pairwise([0, *np.cumsum(np.bincount(owners))])]
    for sweep in range(_BURN_IN_SWEEPS + POSTERIOR_DRAW_COUNT // _DRAWS_PER_SWEEP):
        if sweep % _SWEEPS_PER_DISPERSION == 0:
            if draws:
                dispersion = marginal.sample_dispersion(responses - products @ draws[-1][..., :1], rng)
            # `collapsed` also has the weights of the pairs integrated out, at their current variances.
            collapsed = gram = columns.mT @ marginal.apply_precision(columns, dispersion)
            for pair in np.flatnonzero(states).tolist():
                decomposition = _decompose_block(collapsed, blocks[pair])
                collapsed = _change_variance(collapsed, *decomposition, _PAIR_VARIANCES[states[pair]])
        for pair, block in enumerate(blocks):
            counts = np.bincount(states, minlength=len(pseudo_counts))
            counts[states[pair]] -= 1
            decomposition, changes = _decompose_block(collapsed, block), _PAIR_VARIANCES - _PAIR_VARIANCES[states[pair]]
            log_factors = _compute_log_bayes_factors(*decomposition, changes)
            states[pair] = _sample_index(log_factors + np.log(counts + pseudo_counts), rng)
            if change := changes[states[pair]]:
                collapsed = _change_variance(collapsed, *decomposition, change)
        draws.append(_sample_active_weights(gram, _PAIR_VARIANCES[states[owners]], rng))
    return np.concatenate(draws[_BURN_IN_SWEEPS:], axis=-1)


def _decompose_block(gram: np.ndarray, block: slice) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues of a pair's diagonal block, and its columns of `gram` in that eigenbasis."""
    values, vectors = np.linalg.eigh(gram[:, block, block])
    return np.maximum(values, 0), gram[:, :, block] @ vectors


def _compute_log_bayes_factors(values: np.ndarray, columns: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Return the change in the log marginal likelihood for each of `changes` to a pair's variance."""
    ratios = np.maximum(1 + np.outer(changes, values), _MIN_RATIO)
    # The last row is the responses'.
    return (changes[:, None] * columns[:, -1].ravel() ** 2 / ratios - np.log(ratios)).sum(axis=1) / 2


def _change_variance(gram: np.ndarray, values: np.ndarray, columns: np.ndarray, change: float) -> np.ndarray:
    """Return `gram` after `change` is added to a pair's variance, by the Woodbury identity."""
    return gram - (columns * (change / np.maximum(1 + change * values, _MIN_RATIO))[:, None]) @ columns.mT


def _sample_active_weights(gram: np.ndarray, variances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    active = np.flatnonzero(variances)
    precision = gram[:, active[:, None], active] + np.diag(1 / variances[active])
    noise = np.linalg.cholesky(precision) @ rng.standard_normal((len(gram), len(active), _DRAWS_PER_SWEEP))
    weights = np.zeros((len(gram), len(variances), _DRAWS_PER_SWEEP))
    weights[:, active] = np.linalg.solve(precision, gram[:, active, -1:] + noise)
    return weights


def _sample_index(log_weights: np.ndarray, rng: np.random.Generator) -> int:
    return int(np.argmax(log_weights + rng.gumbel(size=len(log_weights))))
