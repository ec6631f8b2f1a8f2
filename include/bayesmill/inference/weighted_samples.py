"""Weighted samples of a network: a full enumeration if it is small, and a Monte Carlo sample otherwise."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from bayesmill.inference.method_selection import can_enumerate
from bayesmill.inference.posterior import compute_posterior
from bayesmill.inference.sampling.lattice.sampler import LatticeSampler
from bayesmill.inference.sampling.lattice.tables import NO_DEVIATIONS, get_layout
from bayesmill.network.model import Network
from bayesmill.network.nodes import Node

_MIN_EFFECTIVE_SIZE = 8_000
#: This many batches take less time than training a proposal.
_MAX_BATCHES = 100
#: As a fraction of the weighted mean of the weights.
_REJECTION_THRESHOLD = 0.5

#: Codes, log-weights, and the conditionals that sampling computed.
type _Batch = tuple[Mapping[str, np.ndarray], np.ndarray, Mapping[Node, np.ndarray]]


@dataclass(frozen=True)
class WeightedSample:
    columns: dict[str, np.ndarray]
    #: Sums to 1.
    weights: np.ndarray
    is_exact: bool = False
    #: Results of `compute_conditional` that were computed during sampling.
    cached_conditionals: Mapping[Node, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.weights)

    def compute_conditional(self, node: Node) -> np.ndarray:
        """Return P(state | parents), with shape (states, rows)."""
        if node in self.cached_conditionals:
            return self.cached_conditionals[node]
        return np.ascontiguousarray(_evaluate_node(node, self))


def compute_likelihoods(network: Network, names: Iterable[str], sample: WeightedSample) -> Iterator[np.ndarray]:
    """Yield each variable's probability of its state in each row of `sample`, which may be from another network."""
    layout, rows = get_layout(network), np.arange(len(sample))
    if sample.is_exact or not layout.uses_kernel:
        yield from (_evaluate_node(network[name], sample)[sample.columns[name], rows] for name in names)
        return
    # Deferred because it imports numba.
    from bayesmill.inference.sampling.lattice.kernel import evaluate_node

    codes = layout.encode_columns(sample.columns, len(sample))
    for name in names:
        node = layout.pack_node(network[name])
        conditional = evaluate_node(node, NO_DEVIATIONS, node.readout, range(1), codes, should_normalize=True)
        yield conditional[sample.columns[name], rows].astype(float)


def _evaluate_node(node: Node, sample: WeightedSample) -> np.ndarray:
    shape = len(sample), len(node.variable.states)
    return np.broadcast_to(node.compute_probabilities(sample.columns), shape).T


def compute_effective_size(weights: np.ndarray) -> np.ndarray:
    """Return Kish's effective sample size along the last axis."""
    return weights.sum(axis=-1) ** 2 / np.maximum(np.square(weights).sum(axis=-1), np.finfo(weights.dtype).tiny)


def list_conditioned_variables(network: Network, evidence: Iterable[str]) -> list[str]:
    """Return the variables that are observed or in the scope of a tilt."""
    return [*evidence, *(name for tilt in network.tilts for name in tilt.parents)]


def enumerate_rows(network: Network, names: Sequence[str], evidence: Mapping[str, int]) -> WeightedSample:
    """Return one row per possible joint state of `names`, weighted by its posterior probability."""
    hidden = [name for name in names if name not in evidence] or list(names)
    if not hidden:
        return WeightedSample({}, np.ones(1), is_exact=True)
    joint = compute_posterior(network, hidden, evidence).probabilities
    cells = np.nonzero(joint)
    observed = {name: np.full(len(cells[0]), code) for name, code in evidence.items()}
    return WeightedSample(observed | dict(zip(hidden, cells, strict=True)), joint[cells], is_exact=True)


def draw_weighted_sample(
    network: Network, names: Sequence[str], evidence: Mapping[str, int], rng: np.random.Generator
) -> WeightedSample:
    """Sample `names` given `evidence`. Raises `ImpossibleEvidence` if the evidence has probability 0."""
    if can_enumerate(network, names, evidence):
        return enumerate_rows(network, names, evidence)
    if (sample := _collect_sample(_iter_lattice_batches(network, names, evidence, rng), rng)) is not None:
        return sample
    # Deferred because they import numba, which the cases above do not need.
    from bayesmill.inference.sampling.forward import sample_codes
    from bayesmill.inference.sampling.particles.sampler import build_particle_sampler

    seed = int(rng.integers(2**62))
    needed = network.find_ancestors([*names, *list_conditioned_variables(network, evidence)])
    if sampler := build_particle_sampler(network, evidence, sorted(needed), seed):
        size = sampler.min_row_count
        batches: Iterator[_Batch] = ((*sampler.draw_rows(start, size), {}) for start in count(0, size))
        if (sample := _collect_sample(batches, rng)) is not None:
            return sample
    columns = sample_codes(network, _MIN_EFFECTIVE_SIZE, seed, evidence=evidence)
    return WeightedSample(columns, np.full(_MIN_EFFECTIVE_SIZE, 1 / _MIN_EFFECTIVE_SIZE))


def _iter_lattice_batches(
    network: Network, names: Sequence[str], evidence: Mapping[str, int], rng: np.random.Generator
) -> Iterator[_Batch]:
    """Stop if the evidence is too unlikely for likelihood weighting."""
    lattice = LatticeSampler(network, names, evidence)
    while not (batch := lattice.draw_sample(rng)).has_rare_evidence:
        unweighted = (name for name in lattice.order if name not in lattice.log_potentials)
        yield batch.columns, batch.log_weights, {network[name]: batch.conditionals[name] for name in unweighted}


def _collect_sample(batches: Iterable[_Batch], rng: np.random.Generator) -> WeightedSample | None:
    """Return None if `batches` ends, or would take too long to reach `_MIN_EFFECTIVE_SIZE`.

    If the weights are uneven or a batch is large, rejection control keeps the sample small without bias: a row whose
    weight is below a threshold is kept with a probability proportional to its weight, which is raised to the threshold.
    """
    parts: list[np.ndarray] = []
    threshold = 0.0
    columns: dict[str, list[np.ndarray]] = defaultdict(list)
    conditionals: dict[Node, list[np.ndarray]] = defaultdict(list)
    for batch_columns, log_weights, batch_conditionals in batches:
        weights = np.exp(log_weights)
        if not 0 < weights.max() < np.inf:
            return None
        if not parts and (size := compute_effective_size(weights / weights.max())) < _MIN_EFFECTIVE_SIZE / 2:
            threshold = _REJECTION_THRESHOLD * weights.sum() / size
        elif not parts and size > 2 * _MIN_EFFECTIVE_SIZE:
            threshold = _REJECTION_THRESHOLD * weights.sum() / _MIN_EFFECTIVE_SIZE
        kept = np.flatnonzero(threshold * rng.random(len(weights)) < weights) if threshold else slice(None)
        parts.append(np.maximum(weights[kept], threshold))
        for name, column in batch_columns.items():
            columns[name].append(column[kept])
        for node, conditional in batch_conditionals.items():
            conditionals[node].append(conditional[:, kept])
        weights = np.concatenate(parts)
        if (effective_size := compute_effective_size(weights / weights.max(initial=threshold))) >= _MIN_EFFECTIVE_SIZE:
            return WeightedSample(
                {name: np.concatenate(column) for name, column in columns.items()},
                weights / weights.sum(),
                cached_conditionals={node: np.hstack(each) for node, each in conditionals.items()},
            )
        if not effective_size * _MAX_BATCHES >= _MIN_EFFECTIVE_SIZE * len(parts):
            return None
    return None
