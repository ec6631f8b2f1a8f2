"""Adaptive importance sampling: trains a proposal to approximate the posterior of the hidden variables.

Each hidden node gets extra logit terms, which the cross-entropy method fits to weighted rows. Training starts from a
tempered network, in which rare modes are common, and anneals it. A proposal trained on the network itself would never
sample a cause of probability 1e-6, and its effective sample size would not reveal that.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from bayesmill.inference.sampling.assembler import get_family
from bayesmill.inference.sampling.conditions import ConditionedNetwork
from bayesmill.inference.sampling.initial_proposals import ProposalTerms
from bayesmill.inference.sampling.program import (
    NO_CODES,
    CodeBuffer,
    SamplingProgram,
    TrainingStep,
    create_counters,
    derive_stream_key,
)
from bayesmill.network.nodes import TableNode, Term

LEARNING_RATE = 0.07
#: The fraction of rows in which some hidden variable is sampled uniformly, so that q > 0 wherever p > 0.
EXPLORATION_RATE = 0.1
#: Higher in training, because a state that is no longer sampled contributes no gradient.
_TRAINING_EXPLORATION_RATE = 0.5
_BATCH_ROWS, _PROFILES_PER_BATCH = 512, 8
_ANNEALING_FRACTION = 0.5
#: Smaller gradients are mostly noise, so they are not normalized.
_ADAM_EPSILON = 0.03
_MIN_EFFICIENCY = 0.1
_MAX_NEIGHBORS, _MAX_TERM_CELLS = 24, 4096

#: Returns an offset to the training log-weights, given the rows and their profile indices.
LogWeightOffset = Callable[[CodeBuffer, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class TrainingConfig:
    initial_terms: ProposalTerms
    #: The first `prior_exponent`, which is annealed to 1.
    initial_exponent: float = 0.1
    #: likelihood_exponent = prior_exponent ** likelihood_power. Below 1, the likelihoods anneal ahead of the prior.
    likelihood_power: float = 1.0
    step_count: int = 50
    log_weight_offset: LogWeightOffset | None = None
    seed: int = 0


class AdaptiveProposal:
    def __init__(self, model: ConditionedNetwork, config: TrainingConfig, profiles: np.ndarray) -> None:
        self._model, self._fixed_terms = model, config.initial_terms
        self._terms = {name: self._create_terms(name, neighbors) for name, neighbors in self._find_neighbors().items()}
        self._train_terms(config, profiles)

    def build_program(self, exploration: float, outputs: Iterable[str] = ()) -> SamplingProgram:
        """Return a program that samples and weights the hidden variables, then samples the remaining `outputs`."""
        builder = self._model.start_program()
        for name, terms in self._terms.items():
            builder.draw_from_proposal(self._model.network[name], [*self._fixed_terms[name], *terms])
        self._model.score_likelihoods(builder)
        self._model.draw_remaining(builder, outputs)
        return builder.build_program(exploration / len(self._terms))

    def _train_terms(self, config: TrainingConfig, profiles: np.ndarray) -> None:
        builder = self._model.start_program()
        slices = {
            name: builder.draw_from_proposal(self._model.network[name], self._fixed_terms[name], terms)
            for name, terms in self._terms.items()
        }
        self._model.score_likelihoods(builder)
        program = builder.build_program(_TRAINING_EXPLORATION_RATE / len(self._terms))
        _run_adam(program, np.r_[tuple(span for spans in slices.values() for span in spans)], config, profiles)
        for name, terms in self._terms.items():
            for index, (term, span) in enumerate(zip(terms, slices[name], strict=True)):
                *parent_shape, state_count = term.values.shape
                terms[index] = replace(term, values=program.values[span].reshape(*parent_shape, -1)[..., :state_count])

    def _find_neighbors(self) -> dict[str, list[str]]:
        """For each hidden variable, return the nearest earlier variables on which it can depend given the evidence."""
        model, order = self._model, list(self._fixed_terms)
        ranks = dict.fromkeys(model.context_names, -1) | {name: rank for rank, name in enumerate(order)}
        families = [tilt.parents for tilt in model.network.tilts]
        families += map(get_family, (*model.observed, *(model.network[name] for name in order)))
        distances: dict[str, dict[str, int]] = {name: {} for name in order}

        def link_to_last(members: dict[str, int]) -> None:
            last = max(members, key=ranks.__getitem__, default="")
            for name in members if last in distances else ():
                if name != last:
                    distance = members[name] + members[last]
                    distances[last][name] = min(distance, distances[last].get(name, distance))

        for family in families:
            link_to_last({name: 1 for name in family if name in ranks})
        neighbors = {}
        # Eliminating a variable connects its neighbors, so the last of them to be sampled inherits the others.
        for name in reversed(order):
            neighbors[name] = sorted(distances[name], key=distances[name].__getitem__)[:_MAX_NEIGHBORS]
            link_to_last({other: distances[name][other] for other in neighbors[name]})
        return {name: neighbors[name] for name in order}

    def _create_terms(self, name: str, neighbors: list[str]) -> list[Term]:
        network = self._model.network
        scopes = [(), *((other,) for other in neighbors)]
        if isinstance(network[name], TableNode) and len(network[name].parents) > 1:
            scopes.append(network[name].parents)
        shapes = [(scope, network.get_shape((*scope, name))) for scope in scopes]
        return [
            Term(scope, np.zeros(shape)) for scope, shape in shapes if not scope or math.prod(shape) <= _MAX_TERM_CELLS
        ]


def _run_adam(program: SamplingProgram, parameters: np.ndarray, config: TrainingConfig, profiles: np.ndarray) -> None:
    """Maximize Σ w · log q over `program.values[parameters]`, in place, with newly sampled rows at each step."""
    profile_count = profiles.shape[1]
    step_count, group_count = config.step_count * min(profile_count, 4), min(profile_count, _PROFILES_PER_BATCH)
    key, group_rows = derive_stream_key(config.seed, "training", step_count), _BATCH_ROWS // group_count
    codes = program.allocate_codes(group_count * group_rows) if config.log_weight_offset else NO_CODES
    gradient = np.zeros_like(program.values)
    first_moment, second_moment = np.zeros(len(parameters)), np.zeros(len(parameters))
    for step in range(step_count):
        progress = (step + 1) / step_count
        exponent = config.initial_exponent ** max(0.0, 1 - progress / _ANNEALING_FRACTION)
        training = TrainingStep(exponent, exponent**config.likelihood_power, -20 * exponent / (1.0001 - exponent))
        counters = create_counters(step * _BATCH_ROWS, group_count * group_rows)
        profile_indices = ((step * group_count + np.arange(group_count)) % profile_count).repeat(group_rows)
        context = profiles[:, profile_indices]
        log_weights = program.compute_log_weights(key, counters, context, codes, training)
        if config.log_weight_offset:
            log_weights += config.log_weight_offset(codes, profile_indices)
        weights = _temper_weights(log_weights.reshape(group_count, group_rows)).ravel() / group_count
        gradient[parameters] = 0
        training = replace(training, gradient_weights=weights, gradient=gradient)
        program.draw_rows(key, counters, context, training=training)
        g = gradient[parameters]
        first_moment += 0.3 * (g - first_moment)
        second_moment += max(0.05, 1 / (step + 1)) * (g * g - second_moment)
        rate = LEARNING_RATE * min(1.0, (1.02 - progress) / (1 - _ANNEALING_FRACTION)) / math.sqrt(exponent)
        program.values[parameters] += rate * first_moment / (np.sqrt(second_moment) + _ADAM_EPSILON)


def _temper_weights(log_weights: np.ndarray) -> np.ndarray:
    """Return weights normalized along axis 1, tempered up to `_MIN_EFFICIENCY` to limit the gradient's variance."""
    log_weights = log_weights - log_weights.max(axis=1, keepdims=True)
    while True:
        weights = np.exp(log_weights)
        weights /= weights.sum(axis=1, keepdims=True)
        is_inefficient = np.square(weights).sum(axis=1) * weights.shape[1] > 1 / _MIN_EFFICIENCY
        if not is_inefficient.any():
            return weights
        log_weights[is_inefficient] *= 0.6
