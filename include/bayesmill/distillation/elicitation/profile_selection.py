"""Selects the profiles to send to the teacher. All are sampled from the network fitted so far."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bayesmill.distillation.elicitation.allocation import count_reserved_profiles
from bayesmill.distillation.elicitation.rare_profiles import find_rare_profiles, restrict_to_asked
from bayesmill.distillation.families.main_effects import (
    build_network_priors,
    evaluate_contrasts,
    get_candidate_features,
)
from bayesmill.distillation.fitting.latent_classes import LatentClasses
from bayesmill.distillation.fitting.priors import PriorCovariance
from bayesmill.distillation.fitting.training_data import NodeContext
from bayesmill.distillation.study import Study
from bayesmill.errors import ImpossibleEvidence, InputError
from bayesmill.inference.sampling.forward import sample_codes
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode
from bayesmill.seeding import create_rng, derive_seed

_MIN_CANDIDATE_COUNT = 3000
_MIN_CANDIDATES_PER_ROUND = 1000
#: A larger design is built in rounds with disjoint candidates, so that its time is linear in its size.
_MAX_PROFILES_PER_ROUND = 600
_FOURIER_FEATURE_COUNT = 64
#: The logit variances that the design assumes.
_NOISE_VARIANCE, _NONLINEAR_VARIANCE = 0.1, 0.1


@dataclass(frozen=True, eq=False)
class WeightedProfiles:
    """Distinct profiles, and the number of times that each was drawn."""

    codes: np.ndarray
    weights: np.ndarray


def build_node_context(
    study: Study, network: Network, blank: LogitNode, draw_count: int, latent_classes: LatentClasses | None = None
) -> NodeContext:
    """Sample the profiles that have at least two allowed options. The rules determine the others' answers."""
    seed = derive_seed(study.seed, blank.variable.name)
    candidate_count = max(_MIN_CANDIDATE_COUNT, 4 * (draw_count + (study.training.holdout or 0)))
    candidates = np.zeros((candidate_count, len(blank.parents)), np.int64)
    if blank.parents:
        try:
            columns = sample_codes(restrict_to_asked(network, blank), candidate_count, seed)
        except ImpossibleEvidence:
            raise InputError(
                f"The profiles that have a choice of answers to {blank.variable.name} have probability 0. "
                "Check its `ask_if` and `impossible`, and those of the questions that they name."
            ) from None
        candidates[:] = np.column_stack([columns[name] for name in blank.parents])
    question = study.get_question(blank.variable.name)
    return NodeContext(
        network,
        blank,
        candidates,
        study.training.method == "efficient",
        seed,
        off_scale_count=question.off_scale_count,
        redundant_parents=question.redundant_parents,
        arm_interactions=tuple((name, str(question.arm_variable)) for name in question.moderators),
        covered_parents=frozenset(blank.parents) - question.redundant_parents - {question.arm_variable},
        latent_classes=latent_classes,
    )


def choose_profiles(
    node_context: NodeContext, draw_count: int, holdout_count: int
) -> tuple[WeightedProfiles, WeightedProfiles]:
    """Return disjoint training and held-out profiles. Every prefix of the training profiles is a design too."""
    distinct, draws = node_context.distinct_candidates
    reserved_count = count_reserved_profiles(len(distinct), holdout_count)
    holdout_draws = _select_holdout(distinct, draws, reserved_count)
    rows = np.flatnonzero(~np.isin(draws, holdout_draws))
    if node_context.is_efficient:
        unique_rows = rows[np.sort(np.unique(draws[rows], return_index=True)[1])]
        is_covered = np.array([name in node_context.covered_parents for name in node_context.blank.parents], bool)
        rare_profiles = find_rare_profiles(node_context, is_covered)
        # One profile may have two of the rare levels.
        rare_profiles = np.unique(rare_profiles, axis=0) if len(rare_profiles) else rare_profiles
        rare_indices = np.arange(len(rare_profiles))
        unique_rows = np.append(unique_rows, len(draws) + rare_indices)
        selected_rows = _select_optimal_design(node_context, rare_profiles, is_covered, unique_rows, draw_count)
        training_draws = np.append(draws, len(distinct) + rare_indices)[selected_rows]
        distinct = np.vstack([distinct, rare_profiles])
    else:
        training_draws = draws[rows[:draw_count]]
    if not reserved_count:
        holdout_draws = np.setdiff1d(draws, training_draws)[:holdout_count]
    return count_draws(distinct, training_draws), count_draws(distinct, holdout_draws)


def list_unasked_levels(node_context: NodeContext, profiles: np.ndarray) -> list[str]:
    """Return each `parent=level` that occurs among the candidates but not in `profiles`."""
    return [
        f"{parent.name}={parent.states[code]}"
        for index, parent in enumerate(node_context.parents)
        if parent.name not in node_context.redundant_parents
        for code in np.setdiff1d(node_context.candidate_profiles[:, index], profiles[:, index])
    ]


def count_draws(distinct: np.ndarray, draws: np.ndarray) -> WeightedProfiles:
    """Group `draws`, which are row indices into `distinct`, in order of first occurrence."""
    _, first_indices, counts = np.unique(draws, return_index=True, return_counts=True)
    order = np.argsort(first_indices)
    return WeightedProfiles(distinct[draws[first_indices[order]]], counts[order].astype(float))


def _select_holdout(distinct: np.ndarray, draws: np.ndarray, distinct_count: int) -> np.ndarray:
    """Take `draws` in order, up to `distinct_count` profiles. Training keeps at least half of each level's profiles."""
    parent_indices = np.arange(distinct.shape[1])
    level_quotas = np.zeros((len(parent_indices), distinct.max(initial=0) + 1))
    np.add.at(level_quotas, (parent_indices, distinct), 0.5)
    selected: list[int] = []
    seen: set[int] = set()
    for index in draws.tolist():
        if index not in seen:
            if len(seen) == distinct_count:
                break
            if (level_quotas[parent_indices, distinct[index]] < 1).any():
                continue
            level_quotas[parent_indices, distinct[index]] -= 1
            seen.add(index)
        selected.append(index)
    return np.array(selected, int)


def _select_optimal_design(
    node_context: NodeContext, rare_profiles: np.ndarray, is_covered: np.ndarray, rows: np.ndarray, count: int
) -> np.ndarray:
    """Greedy I-optimal design: each step minimizes the logits' posterior variance, averaged over the candidates.

    `rows` index the candidates followed by `rare_profiles`. The first steps reach each level of the parents in
    `is_covered`.
    """
    candidate_count = len(node_context.candidate_profiles)
    levels = np.vstack([node_context.candidate_profiles, rare_profiles])[:, is_covered]
    rng = create_rng(node_context.seed, "design")
    linear = np.vstack([get_candidate_features(node_context), evaluate_contrasts(node_context, rare_profiles)])
    # The latent classes would concentrate the design on a few directions, which costs more than it gains.
    prior = PriorCovariance([build_network_priors(node_context)])
    linear = linear @ prior.compute_root(prior.initial_variances)
    # Random Fourier features model the nonlinear residual, which keeps the design from clustering at the extremes.
    scale = np.sqrt((linear[:candidate_count] ** 2).sum(axis=1).mean() + 1e-12)
    phases = linear @ rng.standard_normal((linear.shape[1], _FOURIER_FEATURE_COUNT)) / scale
    phases += rng.uniform(0, 2 * np.pi, _FOURIER_FEATURE_COUNT)
    nonlinear = np.sqrt(2 * _NONLINEAR_VARIANCE / _FOURIER_FEATURE_COUNT) * np.cos(phases)
    features = np.column_stack([np.full(len(linear), 3.0), linear, nonlinear])
    moments = features[:candidate_count].T @ features[:candidate_count] / candidate_count
    round_count, selected = math.ceil(count / _MAX_PROFILES_PER_ROUND), []
    first_occurrences = [np.unique(column, return_index=True)[1] for column in levels[rows].T]
    is_required = np.isin(np.arange(len(rows)), np.concatenate([[], *first_occurrences]))
    required_rows, rows = rows[is_required], rows[~is_required]
    for index in range(round_count):
        round_size = len(range(index, count, round_count))
        round_rows = rows[index::round_count][: max(_MIN_CANDIDATES_PER_ROUND, 3 * round_size)]
        round_rows = round_rows if index else np.concatenate([required_rows, round_rows])
        round_levels = levels[round_rows, : 0 if index else None]
        selected.append(round_rows[_select_greedily(features[round_rows], round_levels, moments, round_size)])
    return np.concatenate(selected)


def _select_greedily(candidates: np.ndarray, levels: np.ndarray, moments: np.ndarray, count: int) -> list[int]:
    """Apply one rank-one update for each selected row to a Bayesian linear regression with a standard normal prior."""
    covariance, columns = np.eye(len(moments), order="F"), candidates.T.copy()
    # For each candidate: its squared covariance with the profiles of `moments`, and its predictive variance.
    gains = ((candidates @ moments) * candidates).sum(axis=1)
    variances = (candidates**2).sum(axis=1) + _NOISE_VARIANCE
    selected: list[int] = []
    # For each candidate and parent: 1 / the level's frequency, until the level is asked. The rarest levels go first,
    # since their profiles include common levels anyway.
    rarities = np.zeros(levels.shape)
    for parent, column in enumerate(levels.T):
        rarities[:, parent] = 1 / np.bincount(column)[column]
    has_unasked_levels = rarities.any()
    for _ in range(min(count, len(candidates))):
        scores = gains / variances
        scores[selected] = -np.inf
        if has_unasked_levels:
            new_counts = np.count_nonzero(rarities, axis=1) * (rarities.max(axis=1) == rarities.max())
            scores[new_counts < new_counts.max()] = -np.inf
        selected.append(index := int(scores.argmax()))
        if has_unasked_levels:
            rarities[levels == levels[index]] = 0
            has_unasked_levels = rarities.any()
        direction, variance = covariance @ candidates[index], variances[index]
        slopes = direction @ columns / variance
        gains += slopes * (slopes * gains[index] - 2 * (covariance @ (moments @ direction) @ columns))
        variances -= slopes**2 * variance
        covariance = linalg.blas.dger(-1 / variance, direction, direction, a=covariance, overwrite_a=True)
    return selected
