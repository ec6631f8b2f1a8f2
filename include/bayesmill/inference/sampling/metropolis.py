"""Unweighted rows from an importance proposal: each row is the last state of its own independence Metropolis chain.

Chains share no random numbers, so a row is independent of the others in its batch. A pilot sample sets the chain
length by a coupling bound: a chain is stationary once it accepts a proposal that a stationary chain accepts too.
"""

from dataclasses import dataclass

import numpy as np

from bayesmill.inference.exact.factors import log_sum_exp
from bayesmill.inference.sampling import kernels
from bayesmill.inference.sampling.conditions import ConditionedNetwork
from bayesmill.inference.sampling.feasibility import build_degenerate_error, check_feasibility
from bayesmill.inference.sampling.initial_proposals import build_untrained_program
from bayesmill.inference.sampling.mixture import MixtureProgram
from bayesmill.inference.sampling.particles.sampler import count_required_rows
from bayesmill.inference.sampling.program import SamplingProgram, create_counters, derive_stream_key
from bayesmill.inference.sampling.training import train_proposal

#: The estimated bound on the total variation distance between a row's distribution and the posterior.
MAX_TOTAL_VARIATION = 1e-3
#: A counter holds the row index in this many low bits, and the chain step above them.
ROW_BITS = 44
MAX_CHAIN_LENGTH = 20_000

#: Exploration oversamples rare states, and a chain that starts in one needs a few steps to leave it.
_EXPLORATION_RATE, _MIN_CHAIN_LENGTH = 0.01, 8
_PILOT_ROWS, _PILOT_ROWS_PER_STEP, _MAX_PILOT_PROFILES = 2**16, 200, 32
_PROPOSALS_PER_BATCH = 2**15
_MAX_ATTEMPTS = 30


type _Program = SamplingProgram | MixtureProgram


@dataclass(frozen=True)
class MetropolisSampler:
    model: ConditionedNetwork
    #: Both sample the same proposal. `weight_program` omits the variables that no weight depends on.
    program: _Program
    weight_program: _Program
    chain_length: int

    def select_counters(self, key: np.uint64, rows: np.ndarray, context: np.ndarray) -> np.ndarray:
        """Return the last state of each row's chain, as the counter from which `program` samples it."""
        counters, pending = rows.copy(), np.arange(len(rows))
        # A further attempt extends only the chains whose state still has weight 0.
        for attempt in range(_MAX_ATTEMPTS):
            counters[pending], log_weights = self._run_chains(key, rows[pending], context[:, pending], attempt)
            if not len(pending := pending[log_weights == -np.inf]):
                return counters
        check_feasibility(self.model, context[:, pending[0]])
        raise build_degenerate_error(self.model, context[:, pending[0]])

    def _run_chains(
        self, key: np.uint64, rows: np.ndarray, context: np.ndarray, attempt: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each chain's counter and log-weight after `chain_length` steps from a state of weight 0."""
        current, current_log_w = rows.copy(), np.full(len(rows), -np.inf)
        batch_steps, end = max(1, _PROPOSALS_PER_BATCH // len(rows)), (attempt + 1) * self.chain_length
        for first_step in range(attempt * self.chain_length, end, batch_steps):
            steps = np.arange(first_step, min(first_step + batch_steps, end), dtype=np.uint64)
            counters = (steps << np.uint64(ROW_BITS))[:, None] | rows
            log_w = self.weight_program.compute_log_weights(key, counters.ravel(), np.tile(context, len(steps)))
            kernels.advance_chains(~key, counters, log_w.reshape(counters.shape), current, current_log_w)
        return current, current_log_w


def build_untrained_sampler(model: ConditionedNetwork, profiles: np.ndarray) -> MetropolisSampler | None:
    """Propose by likelihood weighting. Return None if that needs long chains, or may miss a mode."""
    program, (pilot_profiles, row_count) = build_untrained_program(model), _plan_pilot(profiles)
    # Each trained term adds noise to the weights, so the more variables are hidden, the less training gains.
    max_length = min(max(2 * _MIN_CHAIN_LENGTH, len(model.hidden) ** 2 // 16), row_count // _PILOT_ROWS_PER_STEP)
    max_log_weight, chain_length, has_bounded_weights = sum(values.max() for _, values in model.likelihoods), 0, True
    for profile in pilot_profiles:
        log_weights = _draw_pilot(program, profile, row_count)
        if (chain_length := max(chain_length, _compute_chain_length(_scale_weights(log_weights)))) > max_length:
            return None
        # The posterior mass of one unsampled row of the largest possible weight.
        has_bounded_weights &= max_log_weight - log_sum_exp(log_weights, (0,)) < np.log(MAX_TOTAL_VARIATION)
    if not has_bounded_weights and count_required_rows(model, pilot_profiles.T) > row_count:
        return None
    return MetropolisSampler(model, build_untrained_program(model, model.network.names), program, chain_length)


def build_trained_sampler(model: ConditionedNetwork, profiles: np.ndarray) -> MetropolisSampler:
    proposal, (pilot_profiles, row_count) = train_proposal(model, profiles), _plan_pilot(profiles)
    program = proposal.build_program(_EXPLORATION_RATE)
    length = max(_estimate_chain_length(model, program, profile, row_count) for profile in pilot_profiles)
    return MetropolisSampler(model, proposal.build_program(_EXPLORATION_RATE, model.network.names), program, length)


def _plan_pilot(profiles: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the leading profiles, one per row, and the sample size for each."""
    pilot_profiles = profiles[:, :_MAX_PILOT_PROFILES].T
    return pilot_profiles, max(_PILOT_ROWS // len(pilot_profiles), 8192)


def _draw_pilot(program: _Program, profile: np.ndarray, row_count: int) -> np.ndarray:
    context = profile[:, None].repeat(row_count, 1)
    return program.compute_log_weights(derive_stream_key(0, "trial"), create_counters(0, row_count), context)


def _estimate_chain_length(model: ConditionedNetwork, program: _Program, profile: np.ndarray, row_count: int) -> int:
    """Enlarge the pilot sample until it can contain the rare rows of large weight, at which chains stall."""
    max_rows = MAX_CHAIN_LENGTH * _PILOT_ROWS_PER_STEP
    while True:
        weights = _scale_weights(_draw_pilot(program, profile, row_count))
        if not weights.any():
            check_feasibility(model, profile)
        chain_length = _compute_chain_length(weights)
        if chain_length * _PILOT_ROWS_PER_STEP <= row_count:
            return chain_length
        if row_count >= max_rows:
            raise build_degenerate_error(model, profile)
        row_count = min(4 * row_count, max_rows)


def _scale_weights(log_weights: np.ndarray) -> np.ndarray:
    return np.exp(log_weights - np.nan_to_num(log_weights.max()))


def _compute_chain_length(weights: np.ndarray) -> int:
    """Return a length at which a stationary chain rejects every proposal with probability < `MAX_TOTAL_VARIATION`."""
    w = np.sort(weights[weights > 0])
    acceptance = (w.cumsum() / w + np.arange(len(w))[::-1]) / len(weights)
    length = _MIN_CHAIN_LENGTH
    while length <= MAX_CHAIN_LENGTH and not (w * (1 - acceptance) ** length).sum() < MAX_TOTAL_VARIATION * w.sum():
        length += length // 4
    return length
