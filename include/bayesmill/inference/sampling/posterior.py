"""Posteriors by importance sampling, which continues until the requested standard error is reached."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bayesmill.errors import InputError, TooLarge
from bayesmill.inference.sampling.accumulator import MIN_EFFECTIVE_SAMPLE_SIZE, PosteriorEstimate, WeightAccumulator
from bayesmill.inference.sampling.backward import build_exact_program
from bayesmill.inference.sampling.conditions import ConditionedNetwork
from bayesmill.inference.sampling.feasibility import (
    DegenerateSample,
    build_degenerate_error,
    build_impossible_error,
    check_forced_states,
)
from bayesmill.inference.sampling.mixture import MixtureProgram
from bayesmill.inference.sampling.particles.sampler import (
    MIN_EFFICIENCY,
    ParticleSampler,
    build_particle_sampler,
)
from bayesmill.inference.sampling.program import SamplingProgram, create_counters, derive_stream_key
from bayesmill.inference.sampling.proposal import EXPLORATION_RATE
from bayesmill.inference.sampling.threads import run_in_chunks
from bayesmill.inference.sampling.training import train_proposal
from bayesmill.network.model import Network
from bayesmill.progress import logger

#: The limit on rows × variables for one posterior, which takes a few minutes.
MAX_DRAWN_CELLS = 2 * 10**10
#: `DegenerateSample` is raised if the effective sample size is still too small after this many rows.
MAX_DEGENERATE_ROWS = 2**23

_INITIAL_ROWS, _BATCH_CELLS, _CHUNK_ROWS = 2**15, 2**24, 2**14


@dataclass(frozen=True)
class _ProgramSampler:
    program: SamplingProgram | MixtureProgram
    key: np.uint64
    min_row_count = 0

    def draw_rows(self, start: int, row_count: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return codes and log-weights. Only the codes of the program's outputs are defined."""
        codes, log_weights = self.program.allocate_codes(row_count), np.empty(row_count)

        def draw_chunk(offset: int, count: int) -> None:
            counters = create_counters(start + offset, count)
            self.program.draw_rows(self.key, counters, codes=codes, offset=offset, log_weights=log_weights)

        run_in_chunks(draw_chunk, row_count, None, _CHUNK_ROWS)
        return codes.to_columns(), log_weights


def estimate_posterior(
    network: Network, targets: Sequence[str], evidence: Mapping[str, int], std_error: float, seed: int
) -> PosteriorEstimate:
    """Return P(targets | evidence), with one axis per target, and its standard errors of at most `std_error`."""
    return estimate_scopes(network, [targets], evidence, std_error, seed)[0]


def estimate_posterior_marginals(
    network: Network, evidence: Mapping[str, int], std_error: float, seed: int, names: Sequence[str] = ()
) -> dict[str, PosteriorEstimate]:
    """Estimate the posterior of each of `names`, by default of every variable, from one sample."""
    scopes = [(name,) for name in names or network.names]
    return dict(zip(names or network.names, estimate_scopes(network, scopes, evidence, std_error, seed), strict=True))


def estimate_scopes(
    network: Network, scopes: Sequence[Sequence[str]], evidence: Mapping[str, int], std_error: float, seed: int
) -> list[PosteriorEstimate]:
    if not std_error > 0:
        raise InputError(f"`std_error` must be above zero, not {std_error}.")
    model, key = ConditionedNetwork(network, evidence), derive_stream_key(seed, "weighted")
    outputs, empty_profile = dict.fromkeys(name for names in scopes for name in names), np.empty((0, 1), np.int32)
    check_forced_states(model, empty_profile)
    if exact := build_exact_program(model, outputs):
        if exact.compute_log_weights(key, create_counters(0, 1))[0] == -np.inf:
            raise build_impossible_error(model)
    elif particles := build_particle_sampler(network, evidence, outputs, seed):
        # Uneven weights reveal a mode that only the defensive particles sample.
        with suppress(DegenerateSample):
            return _sample_scopes(model, particles, len(network), scopes, std_error, MIN_EFFICIENCY / 2)
    program = exact or train_proposal(model, empty_profile).build_program(EXPLORATION_RATE, outputs)
    return _sample_scopes(model, _ProgramSampler(program, key), len(program.steps), scopes, std_error)


def _sample_scopes(
    model: ConditionedNetwork,
    sampler: _ProgramSampler | ParticleSampler,
    step_count: int,
    scopes: Sequence[Sequence[str]],
    std_error: float,
    min_efficiency: float = 0,
) -> list[PosteriorEstimate]:
    network, accumulator = model.network, WeightAccumulator(model.network, scopes)
    batch_rows = max(_CHUNK_ROWS, min(_BATCH_CELLS // len(network), 2**19))
    max_rows = MAX_DRAWN_CELLS // max(step_count, 20)
    row_count, next_row_count = 0, max(_INITIAL_ROWS, sampler.min_row_count)
    while True:
        if next_row_count > MAX_DEGENERATE_ROWS:
            logger.info("Sampling: %s rows drawn, continuing to %s", f"{row_count:,}", f"{next_row_count:,}")
        for start in range(row_count, next_row_count, batch_rows):
            accumulator.add_rows(*sampler.draw_rows(start, min(batch_rows, next_row_count - start)))
        row_count = next_row_count
        if accumulator.effective_sample_size < min_efficiency * row_count:
            raise build_degenerate_error(model)
        if accumulator.effective_sample_size < MIN_EFFECTIVE_SAMPLE_SIZE:
            if row_count >= MAX_DEGENERATE_ROWS:
                raise build_degenerate_error(model)
            next_row_count = 4 * row_count
            continue
        estimates = accumulator.compute_estimates(model.evidence)
        if (max_error := max(float(errors.max()) for _, errors in estimates)) <= std_error:
            return estimates
        error_ratio = max_error / std_error
        required_rows = row_count * min(error_ratio, 1e9) ** 2
        if required_rows > max_rows and (row_count >= MAX_DEGENERATE_ROWS or error_ratio > max_rows / row_count):
            raise TooLarge(
                f"`std_error` is {std_error:g}, which needs more than the limit of {max_rows:,} rows for this query. "
                f"Set it to {1.2 * max_error * math.sqrt(row_count / max_rows):.2g} or more."
            )
        next_row_count = int(min(1.05 * required_rows + _CHUNK_ROWS, 16 * row_count))
