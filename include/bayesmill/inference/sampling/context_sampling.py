"""Draws the empty cells of context rows without a program for each pattern of empty cells.

The hidden ancestors of a row's filled cells are drawn exactly if they have few joint states, and otherwise by an
independence Metropolis chain on the row's own proposal. One forward program then draws the remaining variables.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesmill.inference.sampling.assembler import ProgramBuilder, get_family
from bayesmill.inference.sampling.conditions import list_replaceable_nodes
from bayesmill.inference.sampling.elementwise import LOOP_STEP
from bayesmill.inference.sampling.particles.layout import ESTIMATE, RESAMPLE, RUN_CHAIN, Profiles
from bayesmill.inference.sampling.particles.model import (
    BLOCK_PROFILES,
    MIN_PASS_PARTICLES,
    ParticleModel,
    replace_enumeration,
)
from bayesmill.network.model import Network

#: Up to this many node evaluations, an enumeration costs no more than training a proposal.
_MAX_EXACT_WORK = 2**14
#: With w the largest weight over the mean weight, a chain of 10 w steps rejects all of them with probability e⁻¹⁰.
#: The pilot sample has at least 100 w particles, so larger weights hold about 1% of the posterior at most.
_STEPS_PER_WEIGHT, _PILOT_PARTICLES_PER_WEIGHT = 10, 100
_MAX_PILOT_PASS_PARTICLES, _MAX_CHAIN_LENGTH = 1024, 20_000
#: At this effective sample size per particle, a further training pass costs more than it saves on the pilot.
_GOOD_EFFICIENCY = 0.4
#: The pilot particles for all profiles of one pattern. More would cost as much as a trained proposal for the pattern.
_MAX_PATTERN_PARTICLES, _MIN_PILOT_LIMIT = 2**21, 2**13
_MAX_ATTEMPTS = 3
_UNPLANNED, _UNSUITABLE = 0, -1


class ContextSampler:
    """`profiles` has the distinct context rows, with shape (`names`, profiles), and -1 for an empty cell."""

    def __init__(
        self,
        network: Network,
        evidence: Mapping[str, int],
        names: Sequence[str],
        profiles: np.ndarray,
        pattern_sizes: np.ndarray,
    ) -> None:
        self._model = model = ParticleModel(network)
        codes = model.arrange_codes({**evidence, **dict(zip(names, profiles, strict=True))}, profiles.shape[1])
        replaceable = list_replaceable_nodes(network)
        exempt = {node.variable.name for node in replaceable if not evidence.keys() >= set(get_family(node))}
        blocks, chain_lengths = [], []
        for start in range(0, len(codes), BLOCK_PROFILES):
            block = codes[start : start + BLOCK_PROFILES]
            roles = model.assign_roles(block)
            is_exact = model.count_work(roles)[0] <= _MAX_EXACT_WORK
            roles[~is_exact] = replace_enumeration(roles[~is_exact])
            blocks.append(model.build_profiles(block, roles, exempt))
            chain_lengths.append(np.where(is_exact, 1, _UNPLANNED))
        self._profiles = Profiles(*map(np.concatenate, zip(*blocks, strict=True)))
        #: For each profile; 1 if it is enumerated. A chain is planned when its profile is first sampled.
        self._chain_lengths = np.concatenate(chain_lengths)
        self._trained_factors: np.ndarray = np.zeros(self._profiles.factors.shape, model.dtype)
        self._pilot_limits = np.maximum(_MAX_PATTERN_PARTICLES // pattern_sizes, _MIN_PILOT_LIMIT)
        #: For each profile, whether the network's zeros prove it impossible.
        self.is_impossible = ~self._profiles.factors.any(axis=1)
        builder = ProgramBuilder(network)
        for name in network.order:
            builder.draw_node(network[name])
            builder.set_from_context(name, model.slots[name])
        #: Draws the variables that `fill_ancestors` leaves at -1.
        self.program = builder.build_program()

    def fill_ancestors(self, key: np.uint64, rows: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a context for `program` from the profiles `indices`, and a mask of the rows that are unfilled."""
        self._plan_chains(np.unique(indices[self._chain_lengths[indices] == _UNPLANNED]))
        profiles, lengths = self._profiles._replace(factors=self._trained_factors), self._chain_lengths[indices]
        codes, is_unfilled = np.zeros((len(rows), len(self._model.slots)), np.int32), np.ones(len(rows), bool)
        # A chain is run again if all of its proposals have weight 0.
        for attempt, mode in enumerate((RESAMPLE, *[RUN_CHAIN] * _MAX_ATTEMPTS)):
            members = np.flatnonzero(is_unfilled & (lengths == 1 if mode == RESAMPLE else lengths > 1))
            members = members[np.argsort(indices[members], kind="stable")]
            seeds = ~key + (rows[members] << np.uint64(8)) + np.uint64(attempt)
            passes = self._model.run_passes(mode, profiles, indices[members], seeds, lengths[members])
            codes[members], is_unfilled[members] = passes.results, ~np.isfinite(passes.log_totals)
        return codes.T, is_unfilled

    def _plan_chains(self, indices: np.ndarray) -> None:
        """Work on a copy, since another thread may plan the same profiles, with the same result."""
        model, profiles = self._model, Profiles(*(array[indices] for array in self._profiles))
        pending, lengths = np.arange(len(indices)), np.full(len(indices), _UNSUITABLE)
        required, limits = model.train_proposals(profiles, pending, _GOOD_EFFICIENCY), self._pilot_limits[indices]
        log_totals, log_maxima = np.full((2, len(indices)), -np.inf)
        seeds, count = model.derive_seeds(profiles.codes, 0, "pilot"), 0
        while len(pending := pending[required[pending] <= limits[pending]]):
            size = MIN_PASS_PARTICLES if count < 2 * _MAX_PILOT_PASS_PARTICLES else _MAX_PILOT_PASS_PARTICLES
            passes = model.run_passes(ESTIMATE, profiles, pending, seeds[pending], size, count)
            count += size
            with np.errstate(invalid="ignore"):
                log_totals[pending] = np.logaddexp(log_totals[pending], passes.log_totals)
                log_maxima[pending] = np.fmax(log_maxima[pending], passes.log_totals + np.log(passes.max_weights))
                ratios = np.nan_to_num(count * np.exp(log_maxima[pending] - log_totals[pending]), nan=np.inf)
            is_done = count >= np.maximum(required[pending], _PILOT_PARTICLES_PER_WEIGHT * ratios)
            lengths[pending[is_done]] = np.ceil(_STEPS_PER_WEIGHT * ratios[is_done] / LOOP_STEP) * LOOP_STEP
            is_feasible = ratios * _STEPS_PER_WEIGHT <= _MAX_CHAIN_LENGTH
            pending = pending[~is_done & is_feasible & (count < limits[pending])]
        self._trained_factors[indices] = profiles.factors
        self._chain_lengths[indices] = lengths
