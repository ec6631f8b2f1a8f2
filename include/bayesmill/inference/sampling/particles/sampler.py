"""Weighted rows given evidence, from the proposal that the particle kernel trains for one profile.

That takes milliseconds, where `train_proposal` takes seconds on a large fitted network. It searches for no modes, so it
is not used if an observation is very improbable, or if a conjunction of hidden causes may decide one.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from bayesmill.inference.sampling.assembler import count_untabulated_nodes
from bayesmill.inference.sampling.conditions import ConditionedNetwork
from bayesmill.inference.sampling.particles.layout import TRAIN
from bayesmill.inference.sampling.particles.model import RETRAINING_PARTICLES, ParticleModel, replace_enumeration
from bayesmill.inference.sampling.program import derive_stream_key
from bayesmill.inference.sampling.threads import run_in_chunks
from bayesmill.network.model import Network

_PASS_PARTICLES = 2**13
#: The sampler is not used if it needs more rows than this to include the causes of an observation.
_MAX_REQUIRED_ROWS = 2**19
#: Effective sample sizes per particle: training stops at the first, and the sampler is not used below the second.
_GOOD_EFFICIENCY, MIN_EFFICIENCY = 0.6, 0.1


class ParticleSampler:
    def __init__(self, network: Network, evidence: Mapping[str, int], outputs: Iterable[str], seed: int) -> None:
        self._model = model = ParticleModel(network, sharp_node_particles=2 * _MAX_REQUIRED_ROWS)
        self._evidence, self._outputs, self._seed = evidence, list(outputs), seed
        codes = model.arrange_codes(evidence, 1)
        self._profiles = model.build_profiles(codes, replace_enumeration(model.assign_roles(codes, self._outputs)))
        #: An estimate from fewer rows could miss the causes of an observation.
        self.min_row_count = _PASS_PARTICLES

    def train_proposal(self) -> bool:
        """Return whether the proposal is fit for use."""
        model, profiles, index = self._model, self._profiles, np.zeros(1, np.int64)
        required = model.train_proposals(profiles, index)[0] if profiles.factors.any() else math.inf
        if not required <= _MAX_REQUIRED_ROWS:
            return False
        self.min_row_count = max(self.min_row_count, math.ceil(required))
        for count in RETRAINING_PARTICLES:
            passes = model.run_passes(TRAIN, profiles, index, model.derive_seeds(profiles.codes, count, "query"), count)
            if (efficiency := 1 / passes.squared_weights[0] / count) >= _GOOD_EFFICIENCY:
                break
        return bool(efficiency >= MIN_EFFICIENCY)

    def draw_rows(self, start: int, row_count: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return the codes of `outputs`, and log-weights, for at least `row_count` rows. Each `start` gives others."""
        hidden = [name for name in self._outputs if name not in self._evidence]
        parts: dict[int, tuple[np.ndarray, np.ndarray]] = {}

        def draw_pass(offset: int, _: int) -> None:
            key = derive_stream_key(self._seed, "particles", start + offset)
            parts[offset] = self._model.draw_particles(self._profiles, key, _PASS_PARTICLES, hidden)

        run_in_chunks(draw_pass, row_count, None, _PASS_PARTICLES)
        codes, log_weights = (np.hstack([parts[offset][part] for offset in sorted(parts)]) for part in (0, 1))
        observed = {name: np.full(len(log_weights), code) for name, code in self._evidence.items()}
        return observed | dict(zip(hidden, codes, strict=True)), log_weights


def build_particle_sampler(
    network: Network, evidence: Mapping[str, int], outputs: Iterable[str], seed: int
) -> ParticleSampler | None:
    """Return None if the evidence is impossible or too rare, or if the network is made of tables."""
    if not count_untabulated_nodes(network):
        return None
    sampler = ParticleSampler(network, evidence, outputs, seed)
    return sampler if sampler.train_proposal() else None


def count_required_rows(model: ConditionedNetwork, profiles: np.ndarray) -> float:
    """Return the rows that include the causes of every observation, for the worst column of `profiles`."""
    if not count_untabulated_nodes(model.network):
        return math.inf
    particles, count = ParticleModel(model.network), profiles.shape[1]
    codes = particles.arrange_codes({**model.evidence, **dict(zip(model.context_names, profiles, strict=True))}, count)
    roles = replace_enumeration(particles.assign_roles(codes))
    exempt = model.known.difference(node.variable.name for node in model.observed)
    return float(particles.train_proposals(particles.build_profiles(codes, roles, exempt), np.arange(count), 0).max())
