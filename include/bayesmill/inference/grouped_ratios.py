"""Ratios of expectations, such as shares and means, in every group of a variable and under every parameter draw.

One sample serves all groups and variables, so the cost does not grow as their product. Each parameter draw is sampled
with the same random numbers, so that most of the noise cancels in its deviation from the point estimate.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import chain, compress

import numpy as np

from bayesmill.inference.method_selection import can_eliminate_per_draw, is_exact_inference_tractable
from bayesmill.inference.posterior import compute_posterior
from bayesmill.inference.sampling.lattice.control_variates import estimate_ratios
from bayesmill.inference.sampling.lattice.sampler import BATCH_ROWS, LatticeSample, LatticeSampler
from bayesmill.inference.weighted_samples import compute_effective_size
from bayesmill.network.model import Network
from bayesmill.network.nodes import Term
from bayesmill.progress import track_progress
from bayesmill.seeding import create_rng, derive_seed

#: With fewer batches, the variance between them is too noisy to give a standard error.
_MIN_BATCHES, _MAX_BATCHES = 12, 96
#: The rows per group under each parameter draw, and the limit on the batches that this may take.
_DRAW_ROWS_PER_GROUP, _MAX_DRAW_BATCHES = 600, 16
#: Below this effective sample size per batch, the evidence needs a trained proposal.
_MIN_EFFECTIVE_SIZE = 200
#: Breaks whose groups all have at least this probability share one sample. Each other break has its own.
_MIN_COMMON_SHARE = 0.03

#: Maps a break to the probabilities of its groups.
type GroupShares = dict[str | None, np.ndarray]
#: Maps a variable to its unnormalized probabilities, with shape (..., groups, states).
type Masses = dict[str, np.ndarray]


@dataclass(frozen=True)
class Ratio:
    """E[numerator] / E[denominator], where each has one coefficient per state of `variable`."""

    variable: str
    numerator: np.ndarray
    denominator: np.ndarray


@dataclass(frozen=True)
class GroupedRatios:
    #: Shape (ratios, groups). NaN where the denominator is 0.
    values: np.ndarray
    std_errors: np.ndarray
    #: Shape (draws, ratios, groups): each value under a parameter draw, minus the value.
    deviations: np.ndarray
    #: The probability of each group.
    group_shares: np.ndarray


def estimate_grouped_ratios(
    network: Network,
    ratios: Sequence[Ratio],
    breaks: Sequence[str | None],
    evidence: Mapping[str, int],
    std_error: float,
    seed: int,
) -> dict[str | None, GroupedRatios]:
    """A break has a group for each state of its variable, or a single group if it is None.

    Sampling stops when each standard error is at most `std_error` times the range of its numerator, or at a limit.
    """
    shares: GroupShares = {}
    for by in breaks:
        # This also raises `ImpossibleEvidence`.
        posterior = compute_posterior(network, [by or network.order[0]], evidence, std_error=std_error / 4, seed=seed)
        shares[by] = posterior.probabilities if by else np.ones(1)
    common = {by: shares[by] for by in breaks if shares[by][shares[by] > 0].min() >= _MIN_COMMON_SHARE}
    partition = [*([common] if common else []), *({by: shares[by]} for by in breaks if by not in common)]
    results = {}
    with track_progress("Breaks", len(breaks)) as advance:
        for index, part in enumerate(partition):
            sampler = _GroupSampler(network, part, evidence, derive_seed(seed, "breaks", index), part is not common)
            arrays = _estimate_breaks(network, ratios, evidence, sampler, std_error)
            offsets = np.cumsum(list(map(len, part.values())))[:-1]
            for by, *pieces in zip(part, *(np.split(array, offsets, axis=-1) for array in arrays), strict=True):
                results[by] = GroupedRatios(pieces[0], pieces[1], pieces[2], shares[by])
            advance(len(part))
    return results


def _estimate_breaks(
    network: Network,
    ratios: Sequence[Ratio],
    evidence: Mapping[str, int],
    sampler: _GroupSampler,
    std_error: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the values, standard errors and deviations, with the groups of all breaks of `sampler` concatenated."""
    names, breaks = list(dict.fromkeys(ratio.variable for ratio in ratios)), list(sampler.shares)
    queries = {name: [list(dict.fromkeys([by or name, name])) for by in breaks] for name in names}

    def compute_exact_masses(variant: Network, selected_names: Sequence[str]) -> Masses:
        return {
            name: np.vstack([_compute_exact_mass(variant, name, by, evidence) for by in breaks])
            for name in selected_names
        }

    exact_names = [
        name for name in names if all(is_exact_inference_tractable(network, each, evidence) for each in queries[name])
    ]
    values, std_errors = np.zeros((2, len(ratios), sum(map(len, sampler.shares.values()))))
    is_exact = np.array([ratio.variable in exact_names for ratio in ratios])
    if is_exact.any():
        values[is_exact] = _compute_ratios(list(compress(ratios, is_exact)), compute_exact_masses(network, exact_names))
    if not is_exact.all():
        values[~is_exact], std_errors[~is_exact] = _sample_ratios(
            sampler, network, list(compress(ratios, ~is_exact)), std_error
        )
    if not network.draw_count:
        return values, std_errors, np.zeros((0, *values.shape))
    if is_exact.all() and can_eliminate_per_draw(network, chain(*queries.values()), evidence):
        masses = _stack_masses([compute_exact_masses(variant, names) for variant in _iterate_variants(network)])
    else:
        masses = sampler.sample_variants(names)
    by_variant = _compute_ratios(ratios, masses)
    return values, std_errors, by_variant[1:] - by_variant[0]


def _iterate_variants(network: Network) -> Iterator[Network]:
    return chain([network], map(network.select_draw, range(network.draw_count)))


def _stack_masses(parts: Sequence[Masses]) -> Masses:
    return {name: np.stack([part[name] for part in parts]) for name in parts[0]}


def _compute_exact_mass(network: Network, name: str, by: str | None, evidence: Mapping[str, int]) -> np.ndarray:
    if by is None or by == name:
        marginal = compute_posterior(network, [name], evidence).probabilities
        return np.diag(marginal) if by else marginal[None]
    return compute_posterior(network, [by, name], evidence).probabilities


def _sum_masses(ratios: Sequence[Ratio], masses: Masses) -> tuple[np.ndarray, np.ndarray]:
    """Return the numerators and the denominators, each with shape (..., ratios, groups)."""
    return (
        np.stack([masses[ratio.variable] @ ratio.numerator for ratio in ratios], axis=-2),
        np.stack([masses[ratio.variable] @ ratio.denominator for ratio in ratios], axis=-2),
    )


def _compute_ratios(ratios: Sequence[Ratio], masses: Masses) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.divide(*_sum_masses(ratios, masses))


def _sample_ratios(
    sampler: _GroupSampler, network: Network, ratios: Sequence[Ratio], std_error: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and their standard errors, by the delta method over independent batches."""
    sample_batch = sampler.bind_network(network, list(dict.fromkeys(ratio.variable for ratio in ratios)))
    ranges = np.array([np.ptp(ratio.numerator[ratio.denominator > 0]) or 1 for ratio in ratios])[:, None]
    sums: list[tuple[np.ndarray, np.ndarray]] = []
    batch_count = _MIN_BATCHES
    while True:
        sums += [_sum_masses(ratios, sample_batch(index)) for index in range(len(sums), batch_count)]
        numerators, denominators = np.array(sums).swapaxes(0, 1)
        values, errors = estimate_ratios(numerators, denominators)
        # A base that few batches contain can have residuals of 0 by chance.
        nonempty_counts = (denominators > 0).sum(axis=0)
        errors = np.hypot(errors, (nonempty_counts < _MIN_BATCHES) * ranges / np.maximum(nonempty_counts, 1))
        if batch_count >= _MAX_BATCHES or not (errors > std_error * ranges).any():
            return values, errors
        batch_count *= 2


class _GroupSampler:
    """Samples the groups of several breaks.

    With `is_balanced` there is one break, and a tilt makes its groups equally frequent without changing any of them.
    """

    def __init__(
        self, network: Network, shares: GroupShares, evidence: Mapping[str, int], seed: int, is_balanced: bool
    ) -> None:
        self.shares, self._network, self._evidence, self._seed = shares, network, evidence, seed
        self._break_names = [by for by in shares if by]
        self._tilts = tuple(
            Term((by,), -np.log(np.where(shares[by] > 0, shares[by], 1))[:, None])
            for by in self._break_names
            if is_balanced
        )
        all_shares = np.concatenate(list(shares.values()))
        #: The fraction of the rows that are in the smallest group.
        self.min_share = 1 / np.count_nonzero(all_shares) if is_balanced else all_shares[all_shares > 0].min()

    @cached_property
    def _needs_proposal(self) -> bool:
        pilot = LatticeSampler(self._network, (), self._evidence).draw_sample(create_rng(self._seed, "pilot"))
        return pilot.has_rare_evidence or bool(compute_effective_size(np.exp(pilot.log_weights)) < _MIN_EFFECTIVE_SIZE)

    def bind_network(self, network: Network, names: Sequence[str]) -> Callable[[int], Masses]:
        """Return a function from a batch's index to its masses. The index alone determines the random numbers."""
        if self._needs_proposal:
            return self._bind_proposal(self._balance_groups(network), names)
        lattice = self._build_lattice(network, names)

        def sample_lattice_batch(index: int) -> Masses:
            batch = lattice.draw_sample(create_rng(self._seed, "batch", index))
            return self._split_masses(names, self._sum_batch(lattice, batch, names)[0])

        return sample_lattice_batch

    def sample_variants(self, names: Sequence[str]) -> Masses:
        """Return the masses under the point estimate, then under each parameter draw, on a new first axis."""
        batch_count = min(_MAX_DRAW_BATCHES, math.ceil(_DRAW_ROWS_PER_GROUP / self.min_share / BATCH_ROWS))
        if self._needs_proposal:
            samplers = (self.bind_network(variant, names) for variant in _iterate_variants(self._network))
            masses = _stack_masses([_stack_masses(list(map(sampler, range(batch_count)))) for sampler in samplers])
            return {name: by_batch.sum(axis=1) for name, by_batch in masses.items()}
        lattice, rng = self._build_lattice(self._network, names), create_rng(self._seed, "variants")
        replicates = (
            np.vstack([self._sum_batch(lattice, batch, names) for batch in lattice.draw_variants(rng)])
            for _ in range(batch_count)
        )
        return self._split_masses(names, reduce(np.add, replicates))

    def _bind_proposal(self, network: Network, names: Sequence[str]) -> Callable[[int], Masses]:
        # Deferred because they import numba.
        from bayesmill.inference.sampling.forward import RowSampler
        from bayesmill.inference.sampling.particles.sampler import build_particle_sampler

        seed = derive_seed(self._seed, "rows")
        particles = build_particle_sampler(network, self._evidence, [*names, *self._break_names], seed)
        sampler = particles or RowSampler(network, self._evidence)

        def sample_batch(index: int) -> Masses:
            if isinstance(sampler, RowSampler):
                columns, weights = sampler.sample_rows(BATCH_ROWS, seed, index * BATCH_ROWS), np.ones(BATCH_ROWS)
            else:
                columns, log_weights = sampler.draw_rows(index * sampler.min_row_count, sampler.min_row_count)
                weights = np.exp(log_weights)
            return self._split_masses(names, self._sum_groups(names, columns, weights[None], {})[0])

        return sample_batch

    def _balance_groups(self, network: Network) -> Network:
        return replace(network, tilts=(*network.tilts, *self._tilts)) if self._tilts else network

    def _build_lattice(self, network: Network, names: Sequence[str]) -> LatticeSampler:
        return LatticeSampler(self._balance_groups(network), [*names, *self._break_names], self._evidence)

    def _sum_batch(self, lattice: LatticeSampler, batch: LatticeSample, names: Sequence[str]) -> np.ndarray:
        # No weight or group depends on a later variable's state, so its probabilities can replace that state.
        last_position = max([lattice.last_weighted_position, *map(lattice.position.__getitem__, self._break_names)])
        conditionals = {name: batch.conditionals[name] for name in lattice.order[last_position + 1 :]}
        weights = np.exp(batch.log_weights).reshape(len(batch.shape.variants), -1)
        return self._sum_groups(names, batch.columns, weights, conditionals)

    def _sum_groups(
        self,
        names: Sequence[str],
        columns: Mapping[str, np.ndarray],
        weights: np.ndarray,
        conditionals: Mapping[str, np.ndarray],
    ) -> np.ndarray:
        """`weights` has shape (variants, rows of a variant), and the result (variants, groups, states of `names`)."""
        scales, offset = np.maximum(weights.max(axis=1, keepdims=True), np.finfo(float).tiny), 0
        group_weights = np.zeros((weights.size, sum(map(len, self.shares.values()))), np.float32)
        for by, shares in self.shares.items():
            groups = offset + (columns[by].astype(np.intp) if by else 0)
            group_weights[np.arange(weights.size), groups] = (weights / scales).ravel()
            offset += len(shares)
        rows = [
            conditionals[name] if name in conditionals else columns[name] == np.arange(size)[:, None]
            for name, size in zip(names, self._network.get_shape(names), strict=True)
        ]
        masses = np.vstack(rows, dtype=np.float32).reshape(-1, *weights.shape).swapaxes(0, 1)
        return scales[..., None] * (masses @ group_weights.reshape(*weights.shape, -1)).mT

    def _split_masses(self, names: Sequence[str], masses: np.ndarray) -> Masses:
        return dict(zip(names, np.split(masses, np.cumsum(self._network.get_shape(names))[:-1], axis=-1), strict=True))
