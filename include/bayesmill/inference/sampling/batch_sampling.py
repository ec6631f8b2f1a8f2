"""Posteriors of one target for many profiles, each with its own empty cells.

A profile with few hidden states is enumerated. Any other gets its own proposal, and importance sampling on randomly
shifted lattices, whose variance gives the standard error. The target is always enumerated.
"""

from collections.abc import Callable, Iterator

import numpy as np

from bayesmill.inference.method_selection import DEFAULT_STD_ERROR
from bayesmill.inference.sampling.particles.layout import ENUMERATE, ESTIMATE, REPLICATE_COUNT, TRAIN, Profiles
from bayesmill.inference.sampling.particles.model import (
    BLOCK_PROFILES,
    MAX_ENUMERATED_PARTICLES,
    MAX_LATTICE_POINTS,
    MIN_PASS_PARTICLES,
    RETRAINING_PARTICLES,
    ParticleModel,
    replace_enumeration,
)
from bayesmill.inference.sampling.threads import run_in_chunks
from bayesmill.network.model import Network

#: Profile indices, their posteriors, and the largest standard error of each.
type Estimates = tuple[np.ndarray, np.ndarray, np.ndarray]

#: The particles that a typical profile needs for `DEFAULT_STD_ERROR`, and at least needs for any.
_TYPICAL_PARTICLES, _MIN_PARTICLES = 4096, 1024
#: Enumerating all profiles may exceed the cost of sampling by this many node evaluations, which take a second.
_EXTRA_EXACT_WORK = 3 * 10**7
_MAX_PASS_PARTICLES = 2**13
#: A proposal below this effective sample size per particle may be trained further.
_GOOD_EFFICIENCY = 0.75
#: Sampling stops when an estimated error is small, which favors underestimates. This factor offsets that.
_ERROR_INFLATION = 1.15
#: On a lattice the particle count grows as 1 / std_error to about this power, and not as its square.
_CONVERGENCE_EXPONENT = 1.4
_MIN_EFFECTIVE_SAMPLE_SIZE = 400
#: The size of the rounding errors of a posterior that is computed in float32.
_FLOAT32_ERROR = 1e-6
#: Above this many particles for `DEFAULT_STD_ERROR`, training a proposal with a mode search is cheaper.
_MAX_PARTICLES = 2**21


def estimate_profile_posteriors(
    network: Network,
    target: str,
    columns: dict[str, np.ndarray],
    std_error: float,
    seed: int,
    advance: Callable[[int], None],
) -> tuple[np.ndarray, np.ndarray]:
    """Return each profile's posterior and largest standard error. `columns` has -1 for an empty cell.

    The posterior is NaN if the profile is impossible, or if its evidence is too rare for this method.
    """
    model, profile_count = ParticleModel(network), len(next(iter(columns.values())))
    codes = model.arrange_codes(columns, profile_count)
    roles = model.assign_roles(codes, [target])
    exact_work, particle_counts = model.count_work(roles)
    sampled_roles = replace_enumeration(roles)
    sampled_roles[:, model.slots[target]] = ENUMERATE
    typical_count = max(_TYPICAL_PARTICLES * DEFAULT_STD_ERROR / std_error, _MIN_PARTICLES)
    sampling_work = typical_count * model.count_work(sampled_roles)[0]
    is_enumerable = particle_counts <= MAX_ENUMERATED_PARTICLES
    if is_enumerable.all() and exact_work.sum() <= np.minimum(exact_work, sampling_work).sum() + _EXTRA_EXACT_WORK:
        model, is_exact = ParticleModel(network, np.float64), is_enumerable
    else:
        model = model if std_error > 10 * _FLOAT32_ERROR else ParticleModel(network, np.float64)
        is_exact = is_enumerable & (exact_work <= sampling_work)
    state_count = len(network.states(target))
    posteriors, errors = np.full((profile_count, state_count), np.nan), np.zeros(profile_count)

    def solve_block(start: int, count: int) -> None:
        block = slice(start, start + count)
        profiles = model.build_profiles(codes[block], roles[block])
        is_possible = profiles.factors.any(axis=1)
        indices = np.flatnonzero(is_possible & is_exact[block])
        passes = model.run_passes(ESTIMATE, profiles, indices, np.zeros(len(indices), np.uint64), 1, target=target)
        is_solved = np.isfinite(passes.log_totals)
        shares = passes.results[is_solved].reshape(-1, state_count, REPLICATE_COUNT).sum(axis=2)
        posteriors[start + indices[is_solved]] = shares
        profiles = profiles._replace(roles=sampled_roles[block])
        indices = np.flatnonzero(is_possible & ~is_exact[block])
        for solved, shares, max_errors in _iter_estimates(model, profiles, indices, target, std_error, seed):
            posteriors[start + solved], errors[start + solved] = shares, max_errors
        advance(int(np.isfinite(posteriors[block, 0]).sum()))

    # Large blocks spread the cost of each NumPy call, and small ones keep every thread busy.
    run_in_chunks(solve_block, profile_count, None, min(max(profile_count // 8, 16), BLOCK_PROFILES))
    return posteriors, errors if model.dtype is np.float64 else np.maximum(errors, _FLOAT32_ERROR)


def _iter_estimates(
    model: ParticleModel, profiles: Profiles, indices: np.ndarray, target: str, std_error: float, seed: int
) -> Iterator[Estimates]:
    """Train a profile's proposal further, and start again, whenever that costs less than half of its sample."""
    training_profiles = profiles._replace(roles=replace_enumeration(profiles.roles))
    required = np.zeros(len(profiles.codes))
    required[indices] = model.train_proposals(training_profiles, indices)
    max_count = min(_MAX_PARTICLES * max(DEFAULT_STD_ERROR / std_error, 1) ** 2, MAX_LATTICE_POINTS)
    indices = indices[required[indices] <= max_count]
    for stage, training_count in enumerate((*RETRAINING_PARTICLES, 0)):
        seeds = model.derive_seeds(profiles.codes, seed, f"profile {stage}")
        estimator = _LatticeEstimator(model, profiles, indices, seeds, target)
        is_deferred = np.zeros(len(required), bool)
        while len(indices := estimator.indices):
            shares, errors, sample_sizes = estimator.extend_lattices()
            is_reliable = (estimator.count >= required[indices]) & (sample_sizes >= _MIN_EFFECTIVE_SAMPLE_SIZE)
            is_done = is_reliable & (errors <= std_error)
            yield indices[is_done], shares[is_done], errors[is_done]
            projected_counts = estimator.count * np.maximum((errors / std_error) ** _CONVERGENCE_EXPONENT, 2)
            is_costly = projected_counts > (2 * training_count or np.inf)
            can_improve = is_costly & (sample_sizes < _GOOD_EFFICIENCY * estimator.count)
            is_deferred[indices] = ~is_done & (can_improve | (projected_counts > max_count))
            estimator.select_profiles(~is_done & ~is_deferred[indices] & np.isfinite(estimator.log_totals))
        indices = np.flatnonzero(is_deferred & bool(training_count))
        seeds = model.derive_seeds(profiles.codes[indices], stage, "retraining")
        model.run_passes(TRAIN, training_profiles, indices, seeds, training_count)


class _LatticeEstimator:
    """Accumulates the weights of the profiles `indices`, by target state and by replicate of the lattice."""

    def __init__(
        self, model: ParticleModel, profiles: Profiles, indices: np.ndarray, seeds: np.ndarray, target: str
    ) -> None:
        self._model, self._profiles, self._seeds, self._target = model, profiles, seeds, target
        state_count = len(model.network.states(target))
        self._pass_size = max(_MAX_PASS_PARTICLES >> (state_count - 1).bit_length(), MIN_PASS_PARTICLES)
        self._sums, self._squares = np.zeros((len(indices), state_count, REPLICATE_COUNT)), np.zeros(len(indices))
        self.indices, self.log_totals, self.count = indices, np.full(len(indices), -np.inf), 0

    def extend_lattices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Double the sample. Return each posterior, its largest standard error, and its effective sample size."""
        start, self.count, seeds = self.count, max(2 * self.count, _MIN_PARTICLES), self._seeds[self.indices]
        size = min(self._pass_size, self.count - start)
        for first in range(start, self.count, size):
            passes = self._model.run_passes(ESTIMATE, self._profiles, self.indices, seeds, size, first, self._target)
            with np.errstate(invalid="ignore"):
                merged = np.logaddexp(self.log_totals, passes.log_totals)
                old, new = (np.nan_to_num(np.exp(part - merged)) for part in (self.log_totals, passes.log_totals))
            self._sums = self._sums * old[:, None, None] + passes.results.reshape(self._sums.shape) * new[:, None, None]
            self._squares = self._squares * old**2 + np.nan_to_num(passes.squared_weights) * new**2
            self.log_totals = merged
        shares = self._sums.sum(axis=2)
        residuals = self._sums - shares[:, :, None] * self._sums.sum(axis=1, keepdims=True)
        variances = np.square(residuals).sum(axis=2).max(axis=1) * REPLICATE_COUNT / (REPLICATE_COUNT - 1)
        return shares, _ERROR_INFLATION * np.sqrt(variances), 1 / np.where(self._squares > 0, self._squares, np.inf)

    def select_profiles(self, mask: np.ndarray) -> None:
        self.indices, self.log_totals = self.indices[mask], self.log_totals[mask]
        self._sums, self._squares = self._sums[mask], self._squares[mask]
