"""Prepares a network and profiles for the particle kernel, and runs it."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from bayesmill.inference.sampling.assembler import ProgramBuilder, compute_log
from bayesmill.inference.sampling.conditions import LogTable, get_constraints
from bayesmill.inference.sampling.elementwise import LOOP_STEP
from bayesmill.inference.sampling.node_math import TILE_SIZE, get_min_exponent
from bayesmill.inference.sampling.particles import kernel, layout
from bayesmill.inference.sampling.particles.layout import DRAW, ENUMERATE, SCORE, SKIP, Passes, Profiles
from bayesmill.inference.sampling.program import allocate_aligned, derive_stream_key
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, Node, TableNode, Term, Variable

#: The limits on the particles of an enumeration, and on the lattice points of all passes of one profile.
MAX_ENUMERATED_PARTICLES, MAX_LATTICE_POINTS = 2**19, 2**26
#: The Korobov multiplier with the smallest weighted P2 error that a search found, for 2⁶ to 2¹⁴ points.
_MULTIPLIER = 14627
#: A pass on a trained proposal has a multiple of this size, so that each replicate gets its defensive particles.
MIN_PASS_PARTICLES = layout.REPLICATE_COUNT * layout.PARTICLES_PER_DEFENSIVE
#: Profiles are prepared in blocks of this size, which bounds memory.
BLOCK_PROFILES = 1024
_FIRST_TRAINING_PARTICLES = 128
#: The particles of each further training pass, and the effective sample size per particle that ends training early.
_TRAINING_SCHEDULE = ((256, 0.2), (512, 0.15), (1024, 0.1), (2048, 0.05), (2048, 0.02), (2048, 0.0))
#: The sizes of the passes that improve a trained proposal, where many particles are needed.
RETRAINING_PARTICLES = (1024, 4096, 16384)
#: An observation of likelihood p needs this many particles times 1/p, so that they include its causes.
_SMOOTH_NODE_PARTICLES = 64
#: A term is strong if its parents can move a logit by more.
_MAX_WEAK_LOGIT_RANGE = 5.0
_RARE_PROBABILITY = 0.005
_MAX_PROPAGATED_CELLS = 1024


@dataclass(frozen=True, eq=False)
class ParticleModel:
    """A network whose tilts are observed nodes. Arrays of profiles have one column per slot."""

    source: Network
    dtype: type = np.float32
    #: As `_SMOOTH_NODE_PARTICLES`, for an observation that a conjunction of hidden causes may decide.
    sharp_node_particles: int = 2000

    @cached_property
    def network(self) -> Network:
        nodes = list(self.source.nodes)
        for index, tilt in enumerate(self.source.tilts):
            # NUL makes the name unique. The second state's probability is 1 minus the first's.
            kept = tilt.values - tilt.values.max()
            term = Term(tilt.parents, np.concatenate([kept, compute_log(-np.expm1(kept))], axis=-1))
            nodes.append(LogitNode(Variable(f"\0tilt{index}", ("kept", "dropped")), tilt.parents, (term,)))
        return replace(self.source, nodes=tuple(map(_convert_to_logits, nodes)), tilts=())

    @cached_property
    def _program(self) -> tuple[layout.Model, dict[str, int]]:
        builder = ProgramBuilder(self.network)
        for node in self._nodes:
            builder.score_node(node)
        program = builder.build_program()
        values = allocate_aligned(len(program.values), self.dtype)
        values[:] = np.where(program.values > -np.inf, np.clip(program.values, -1e30, 1e30), -np.inf)
        generators = np.array([pow(_MULTIPLIER, power, 2**32) for power in range(len(program.steps))], np.uint32)
        offsets, min_exponent = np.cumsum([0, *program.steps["state_count"]]), get_min_exponent(self.dtype)
        model = layout.Model(program.steps, program.lookups, program.strides, values, offsets, generators, min_exponent)
        return model, {name: slot for slot, name in enumerate(program.slots)}

    @cached_property
    def _nodes(self) -> list[LogitNode]:
        return [node for name in self.network.order if isinstance(node := self.network[name], LogitNode)]

    @property
    def slots(self) -> dict[str, int]:
        return self._program[1]

    @cached_property
    def _constraints(self) -> list[tuple[str, LogTable]]:
        return [(node.variable.name, table) for node in self._nodes for table in get_constraints(node)]

    @cached_property
    def _strong_parents(self) -> list[list[int]]:
        """For each step, the slots of the parents with a strong term."""
        # A tilt's second state is never observed, and has a logit of -inf.
        outputs = (slice(None if node.variable.name in self.source else 1) for node in self._nodes)
        terms = (
            [term for term in node.active_terms if _is_strong(term.values[..., span])]
            for node, span in zip(self._nodes, outputs, strict=True)
        )
        return [list({self.slots[parent] for term in strong for parent in term.parents}) for strong in terms]

    def arrange_codes(self, columns: Mapping[str, np.ndarray | int], profile_count: int) -> np.ndarray:
        """Return one row per profile, with -1 for each empty cell and each variable that is not in `columns`."""
        codes = np.full((profile_count, len(self.slots)), -1, np.int32)
        for name, slot in self.slots.items():
            codes[:, slot] = columns.get(name, -1 if name in self.source else 0)
        return codes

    def assign_roles(self, codes: np.ndarray, targets: Iterable[str] = ()) -> np.ndarray:
        """Enumerate the hidden ancestors of the observations and of `targets`, and score their observed children."""
        is_observed = np.ascontiguousarray(codes.T >= 0)
        is_needed, roles = is_observed.copy(), np.full(is_observed.shape, SKIP, np.int8)
        is_needed[[self.slots[name] for name in targets]] = True
        for node in reversed(self._nodes):
            slot, parents = self.slots[node.variable.name], [self.slots[parent] for parent in node.parents]
            is_needed[parents] |= is_needed[slot]
            roles[slot, is_observed[slot] & ~is_observed[parents].all(axis=0)] = SCORE
            roles[slot, is_needed[slot] & ~is_observed[slot]] = ENUMERATE
        return np.ascontiguousarray(roles.T)

    def count_work(self, roles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the node evaluations of a pass and its final number of particles, per initial particle."""
        steps = self._program[0].steps
        ordered = roles[:, steps["slot"]]
        sizes = np.where(ordered == ENUMERATE, steps["state_count"], 1)
        counts = np.exp(np.minimum(np.log(sizes).cumsum(axis=1), 100)).round()
        return (counts / sizes * (ordered != SKIP)).sum(axis=1), counts[:, -1]

    def build_profiles(self, codes: np.ndarray, roles: np.ndarray, exempt: Collection[str] = ()) -> Profiles:
        """Return profiles whose factors are 0 for the states that the network's zeros rule out, and 1 otherwise.

        An impossible profile may get factors that are all 0. The `exempt` nodes apply only if a parent is hidden.
        """
        model, slots = self._program
        factors = np.ones((len(codes), model.state_offsets[-1]), self.dtype)
        domains = dict(zip(self.network.order, np.split(factors, model.state_offsets[1:-1], axis=1), strict=True))
        for name in {name for _, (names, _) in self._constraints for name in names}:
            column = codes[:, slots[name], None]
            domains[name] *= (column < 0) | (column == np.arange(domains[name].shape[1]))
        is_possible = np.ones(len(codes), bool)
        # A node whose parents are known is not scored, and `_constraints` cannot express a forced state.
        for node in (node for node in self._nodes if node.forced_code is not None):
            family_codes = codes[:, [slots[name] for name in (*node.parents, node.variable.name)]]
            *parent_codes, own_codes = family_codes[rows := np.flatnonzero((family_codes >= 0).all(axis=1))].T
            shares = node.compute_probabilities(dict(zip(node.parents, parent_codes, strict=True)))
            is_possible[rows] &= shares[np.arange(len(rows)), own_codes] > 0
        for owner, (names, log_mask) in reversed(self._constraints):
            family_codes = codes[:, [slots[name] for name in names]]
            is_known = (family_codes >= 0).all(axis=1)
            if owner not in exempt:
                is_possible[is_known] &= log_mask[tuple(family_codes[is_known].T)] == 0
            rows = np.flatnonzero(~is_known & (log_mask.size <= _MAX_PROPAGATED_CELLS))
            for axis, name in enumerate(names[:-1] if len(rows) else ()):
                is_allowed = np.moveaxis(log_mask == 0, axis, 0)
                support = np.broadcast_to(is_allowed, (len(rows), *is_allowed.shape))
                for other in reversed(names[:axis] + names[axis + 1 :]):
                    support = np.einsum("r...k,rk->r...", support, domains[other][rows])
                domains[name][rows] *= support > 0
        for domain in domains.values():
            is_possible &= domain.any(axis=1)
        factors[~is_possible] = 0
        return Profiles(codes, roles, factors)

    def derive_seeds(self, codes: np.ndarray, seed: int, purpose: str) -> np.ndarray:
        """Return a seed for each profile that does not depend on the other profiles."""
        keys = np.array([derive_stream_key(seed, purpose, name) for name in self.slots])
        products = (codes + 2).astype(np.uint64) * keys
        return (products ^ (products >> np.uint64(29))).sum(axis=1, dtype=np.uint64)

    def train_proposals(self, profiles: Profiles, indices: np.ndarray, good_efficiency: float = np.inf) -> np.ndarray:
        """Update the factors of `indices`. Return the particles that each needs to sample its observations' causes.

        A profile gets only one pass if that has an effective sample size per particle of `good_efficiency`.
        """
        required, pending = np.full(len(indices), np.inf), np.arange(len(indices))
        schedule = ((_FIRST_TRAINING_PARTICLES, good_efficiency), *_TRAINING_SCHEDULE)
        for number, (count, min_efficiency) in enumerate(schedule):
            seeds = self.derive_seeds(profiles.codes[indices[pending]], number, "training")
            passes = self.run_passes(layout.TRAIN, profiles, indices[pending], seeds, count)
            # Trained factors anticipate the observations, so only the first pass with any weight measures their rarity.
            is_first = np.isinf(required[pending]) & np.isfinite(passes.log_totals)
            if is_first.any():
                roles = profiles.roles[indices[pending[is_first]]]
                required[pending[is_first]] = self._count_required_particles(roles, passes.results[is_first])
            if not len(pending := pending[~(1 / passes.squared_weights >= min_efficiency * count)]):
                break
        return required

    def _count_required_particles(self, roles: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """`probabilities` has the results of a first training pass, for each row of `roles`.

        Exploration samples each state of one variable, but not a conjunction of several. A node is sharp if such a
        conjunction may decide it: directly, through a rare state of its own, or through a chain of strong terms.
        """
        is_hidden, is_sharp, required = roles == DRAW, np.zeros(roles.shape, bool), np.zeros(len(roles))
        for node, strong, probability in zip(self._nodes, self._strong_parents, probabilities.T, strict=True):
            slot, parents = self.slots[node.variable.name], [self.slots[parent] for parent in node.parents]
            is_decided = (is_hidden[:, strong].sum(axis=1) > 1) | is_sharp[:, strong].any(axis=1)
            is_rare = (probability < _RARE_PROBABILITY) & (is_hidden[:, parents].sum(axis=1) > 1)
            is_sharp[:, slot] = is_hidden[:, slot] & (is_decided | is_rare)
            counts = np.where(is_decided, self.sharp_node_particles, _SMOOTH_NODE_PARTICLES) / probability
            required = np.maximum(required, np.where(roles[:, slot] == SCORE, counts, _SMOOTH_NODE_PARTICLES))
        return required

    def run_passes(
        self,
        mode: int,
        profiles: Profiles,
        indices: np.ndarray,
        seeds: np.ndarray,
        particle_counts: np.ndarray | int,
        first_particle: int = 0,
        target: str | None = None,
    ) -> Passes:
        """Run one pass for each of the profiles `indices`, on the lattice from `first_particle` on."""
        model = self._program[0]
        return self._run_kernel(model, mode, profiles, indices, seeds, particle_counts, first_particle, target)[0]

    def draw_particles(
        self, profiles: Profiles, seed: np.uint64, count: int, names: Sequence[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the codes of the drawn variables `names` in a pass on the first profile, and the log-weights.

        A probability that underflows counts as 0, so the proposal must have been trained without an underflow.
        """
        model, index = self._program[0]._replace(min_exponent=-np.inf), np.zeros(1, np.int64)
        passes, buffers = self._run_kernel(model, layout.ESTIMATE, profiles, index, np.array([seed]), count)
        total_count = passes.particle_counts[0]
        codes = buffers.codes[[self.slots[name] for name in names], :total_count]
        return codes, compute_log(buffers.weights[:total_count]) + passes.log_totals[0]

    def _run_kernel(
        self,
        model: layout.Model,
        mode: int,
        profiles: Profiles,
        indices: np.ndarray,
        seeds: np.ndarray,
        particle_counts: np.ndarray | int,
        first_particle: int = 0,
        target: str | None = None,
    ) -> tuple[Passes, layout.Buffers]:
        count = len(indices)
        target_states = len(self.network.states(target)) if target is not None else 1
        result_count = target_states * layout.REPLICATE_COUNT if mode == layout.ESTIMATE else len(self.slots)
        points, is_defensive = np.empty(0, np.uint32), np.empty(0, bool)
        if mode in (layout.TRAIN, layout.ESTIMATE):
            points, is_defensive = _list_lattice_points(first_particle, int(particle_counts))
        counts = np.zeros(count, np.int64) + particle_counts + is_defensive.sum()
        log_totals, squares, maxima = np.full((3, count), np.nan)
        passes = Passes(
            indices.astype(np.int64), seeds, counts, log_totals, squares, maxima, np.zeros((count, result_count))
        )
        distinct, inverse = np.unique(indices, return_inverse=True)
        capacity = int((self.count_work(profiles.roles[distinct])[1][inverse] * counts).max(initial=0))
        buffers = self._allocate_buffers(capacity, points, mode == layout.TRAIN)
        if is_defensive.any():
            buffers.is_defensive[:] = np.resize(is_defensive, len(buffers.is_defensive))
        if count:
            kernel.run_passes(model, profiles, passes, buffers, mode, -1 if target is None else self.slots[target])
        return passes, buffers

    def _allocate_buffers(self, capacity: int, points: np.ndarray, is_training: bool) -> layout.Buffers:
        model, steps = self._program[0], self._program[0].steps
        # A stride that is no power of two spreads the rows of an array over the cache sets.
        capacity, block = capacity + -capacity % 256 + LOOP_STEP, layout.BLOCK_SIZE + 16
        lane_count = (steps["state_count"] + steps["tanh_count"] + steps["square_count"]).max() + TILE_SIZE

        def allocate_array(*shape: int, dtype: type = self.dtype) -> np.ndarray:
            return allocate_aligned(math.prod(shape), dtype).reshape(shape)

        return layout.Buffers(
            codes=np.zeros((len(steps), capacity), np.int32),
            weights=allocate_array(capacity * (1 + is_training), dtype=np.float64),
            ratios=allocate_array(capacity, dtype=np.float64),
            is_defensive=np.zeros(capacity, self.dtype),
            proposals=allocate_array(model.state_offsets[-1] * is_training, capacity),
            points=points,
            uniforms=allocate_array(capacity),
            offsets=allocate_array(max((steps["end"] - steps["node_start"]).max(), 1), block, dtype=np.uint32),
            base=allocate_array(lane_count),
            logits=allocate_array(lane_count, block),
            masses=allocate_array(lane_count, block),
            scratch=allocate_array(7, block),
            likelihoods=np.empty(len(steps)),
        )


@lru_cache(maxsize=64)
def _list_lattice_points(start: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the bit-reversed point indices of `count` particles and their defensive ones, and a mask of the latter."""
    ratio = layout.PARTICLES_PER_DEFENSIVE
    defensive_count = count // MIN_PASS_PARTICLES * layout.REPLICATE_COUNT
    particles = np.concatenate([start + np.arange(count), start // ratio + np.arange(defensive_count)])
    bits = np.unpackbits((particles // layout.REPLICATE_COUNT).astype("<u4").view(np.uint8), bitorder="little")
    return np.packbits(bits).view(">u4").astype(np.uint32), np.arange(len(particles)) >= count


def replace_enumeration(roles: np.ndarray) -> np.ndarray:
    """Return `roles` with every enumerated variable drawn instead."""
    return np.where(roles == ENUMERATE, np.int8(DRAW), roles)


def _convert_to_logits(node: Node) -> LogitNode:
    if isinstance(node, TableNode):
        return LogitNode(node.variable, node.parents, (Term(node.parents, compute_log(node.table)),))
    return node


def _is_strong(logits: np.ndarray) -> bool:
    values = logits.reshape(-1, logits.shape[-1])
    return bool((values.max(axis=0) > values.min(axis=0) + _MAX_WEAK_LOGIT_RANGE).any())
