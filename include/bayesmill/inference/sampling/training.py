"""Trains a proposal, searches for posterior modes that it misses, and adds a mixture component for each.

A proposal that misses a mode has a large effective sample size and a biased estimate. Only rows from another proposal
reveal the mode: reweighted under the first, they have far larger weights than any of its own.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from bayesmill.inference.sampling.conditions import ConditionedNetwork
from bayesmill.inference.sampling.feasibility import build_degenerate_error, check_feasibility
from bayesmill.inference.sampling.initial_proposals import (
    build_local_terms,
    build_mini_bucket_terms,
    force_state,
    is_too_large_to_tabulate,
)
from bayesmill.inference.sampling.mixture_proposal import MixtureProposal
from bayesmill.inference.sampling.proposal import AdaptiveProposal, LogWeightOffset, TrainingConfig

#: (step count, efficiency): a proposal below that efficiency is retrained with that many steps.
RETRAINING_SCHEDULE = ((400, 0.2), (2000, 0.02))
#: The limit on training steps × table lookups per row. It keeps the training of a large network to seconds.
MAX_TRAINING_LOOKUPS = 2_000_000
#: Missed modes are searched for in this many leading profiles.
MAX_PILOT_PROFILES = 16
MAX_MODE_SEARCHES = 16
#: The missed posterior mass that adds a component, and that raises `DegenerateSample` in the last search.
_MIN_COMPONENT_MASS, _MAX_FINAL_MISSED_MASS = 2e-4, 0.01
#: If a state is rare, searching stops only after this many consecutive failures, each with more training steps.
_MAX_FAILED_SEARCHES = 3
#: A less probable state occurs in too few pilot rows for all its causes to be sampled.
_RARE_PROBABILITY = 0.002
#: If the evidence cannot multiply a row's probability by this much, a rare state stays negligible.
_MIN_LIKELIHOOD_RATIO = 20


def train_proposal(model: ConditionedNetwork, profiles: np.ndarray) -> MixtureProposal:
    """`profiles` has shape (context variables, context rows)."""
    config, pilot_profiles = TrainingConfig(build_local_terms(model)), profiles[:, :MAX_PILOT_PROFILES]
    candidates = _train_candidates(model, config, profiles)
    mixture = best = _select_best(candidates)
    rare_states = sorted(
        (probability, name, code)
        for name in model.hidden
        for code, probability in enumerate(best.estimate_marginal(name, len(model.network.states(name))))
        if probability < _RARE_PROBABILITY
    )
    forced_configs = _generate_forced_configs(model, config, best, rare_states)
    forced = (_train_component(model, forced_config, pilot_profiles) for forced_config in forced_configs)
    for candidate in chain((candidate for candidate in candidates if candidate is not best), forced):
        if mixture.estimate_missed_mass(candidate) > _MIN_COMPONENT_MASS:
            mixture = mixture.merge_components(candidate)
    return _search_missed_modes(model, config, mixture, pilot_profiles, _MAX_FAILED_SEARCHES if rare_states else 1)


def _train_component(model: ConditionedNetwork, config: TrainingConfig, profiles: np.ndarray) -> MixtureProposal:
    return MixtureProposal([AdaptiveProposal(model, config, profiles)], np.ones(1), profiles[:, :MAX_PILOT_PROFILES])


def _train_candidates(model: ConditionedNetwork, base: TrainingConfig, profiles: np.ndarray) -> list[MixtureProposal]:
    terms = build_mini_bucket_terms(model, profiles)
    # Mini-bucket terms already sample the rare modes, and tempering would undo that.
    configs = [base, TrainingConfig(terms, initial_exponent=1.0)] if terms else [base]
    candidates = {_train_component(model, config, profiles): config for config in configs}
    for index in np.flatnonzero(_select_best(candidates).log_evidence == -np.inf):
        check_feasibility(model, profiles[:, index])
    for step_count, min_efficiency in RETRAINING_SCHEDULE:
        best = _select_best(candidates)
        config = replace(candidates[best], step_count=min(step_count, MAX_TRAINING_LOOKUPS // best.lookup_count))
        if config.step_count > base.step_count and best.efficiency < min_efficiency:
            candidates[_train_component(model, config, profiles)] = config
    return list(candidates)


def _select_best(candidates: Collection[MixtureProposal]) -> MixtureProposal:
    """Return the most efficient candidate among those that do not underestimate the marginal likelihood."""
    eligible = (candidate for candidate in candidates if not any(map(candidate.has_lower_evidence, candidates)))
    return max(eligible, key=lambda candidate: candidate.efficiency)


def _generate_forced_configs(
    model: ConditionedNetwork, base: TrainingConfig, mixture: MixtureProposal, rare_states: list[tuple[float, str, int]]
) -> Iterator[TrainingConfig]:
    """Mini-bucket terms stop at a large logit node. Forcing each of its rare states trains on that state's causes."""
    max_log_likelihood = sum(values.max() for _, values in model.likelihoods)
    if max_log_likelihood >= mixture.log_evidence.min() + np.log(_MIN_LIKELIHOOD_RATIO):
        states = [(name, code) for _, name, code in rare_states if is_too_large_to_tabulate(model, model.network[name])]
        for name, code in states[: MAX_TRAINING_LOOKUPS // (mixture.lookup_count * base.step_count)]:
            terms = force_state(model, base.initial_terms, name, code)
            yield TrainingConfig(terms, log_weight_offset=_build_state_filter(name, code))


def _build_state_filter(name: str, code: int) -> LogWeightOffset:
    return lambda codes, _: np.where(codes.to_columns()[name] == code, 0, -1e9)


def _search_missed_modes(
    model: ConditionedNetwork, base: TrainingConfig, mixture: MixtureProposal, profiles: np.ndarray, max_failures: int
) -> MixtureProposal:
    """Train candidates from a high temperature, upweighting the rows that `mixture` undersamples."""
    config, failure_count, missed_mass = replace(base, initial_exponent=0.03, likelihood_power=0.5), 0, 0.0
    for seed in range(MAX_MODE_SEARCHES):
        step_count = base.step_count * (1 + failure_count)
        config = replace(config, step_count=step_count, log_weight_offset=mixture.compute_log_weight_offset, seed=seed)
        candidate = _train_component(model, config, profiles)
        if (missed_mass := mixture.estimate_missed_mass(candidate)) > _MIN_COMPONENT_MASS:
            mixture, failure_count = mixture.merge_components(candidate), 0
        elif (failure_count := failure_count + 1) == max_failures:
            break
    if missed_mass > _MAX_FINAL_MISSED_MASS:
        raise build_degenerate_error(model)
    return mixture
