"""The constants and arrays that the particle kernel shares with its callers."""

from typing import NamedTuple

from numpy import ndarray

#: What a pass does with a node. Only the last two leave particles with different codes.
SKIP, SCORE, DRAW, ENUMERATE = range(4)
#: What `run_passes` does with the particles of a pass.
TRAIN, ESTIMATE, RESAMPLE, RUN_CHAIN = range(4)
#: The particles of a block stay in the L1 cache. Loops run to a multiple of `LOOP_STEP`, to have no scalar remainder.
BLOCK_SIZE = 256
#: The number of independently shifted copies of the lattice. Particle i belongs to copy i modulo this.
REPLICATE_COUNT = 16
#: The particles of the trained proposal for each defensive one, which is drawn from the network itself. Training can
#: suppress a minor mode of the posterior, and the defensive particles still sample it.
PARTICLES_PER_DEFENSIVE = 16


class Model(NamedTuple):
    #: As in `SamplingProgram`, with one step per node.
    steps: ndarray
    lookups: ndarray
    strides: ndarray
    values: ndarray
    #: For each step, the index of its first state among all states.
    state_offsets: ndarray
    #: For each drawn variable, the component of the lattice's generating vector.
    generators: ndarray
    #: A logit at least this far below the largest ends the pass as an underflow.
    min_exponent: float


class Profiles(NamedTuple):
    #: Shape (profiles, slots).
    codes: ndarray
    roles: ndarray
    #: Shape (profiles, states). A proposal is the node's distribution times these factors.
    factors: ndarray


class Passes(NamedTuple):
    """The inputs and results of `run_passes`, with one entry per pass."""

    profile_indices: ndarray
    seeds: ndarray
    #: The number of particles before any enumeration.
    particle_counts: ndarray
    #: The log of the total weight: -inf if it is 0, and NaN if a probability underflowed.
    log_totals: ndarray
    #: The sum of squares and the maximum of the normalized weights, after summing out the enumerated variables.
    squared_weights: ndarray
    max_weights: ndarray
    #: TRAIN: a scored node's likelihood given the earlier nodes, and a drawn node's smallest positive probability.
    #: ESTIMATE: weights by target state and replicate.
    #: RESAMPLE and RUN_CHAIN: the codes of the selected particle.
    results: ndarray


class Buffers(NamedTuple):
    codes: ndarray
    weights: ndarray
    #: The product of q/p over a particle's drawn variables.
    ratios: ndarray
    #: 1 or 0. The caller sets it for the lattice, for every copy of a particle.
    is_defensive: ndarray
    #: For TRAIN, the proposal's probabilities, with shape (states, particles).
    proposals: ndarray
    #: The bit-reversed index of each lattice point.
    points: ndarray
    uniforms: ndarray
    offsets: ndarray
    base: ndarray
    logits: ndarray
    masses: ndarray
    scratch: ndarray
    likelihoods: ndarray
