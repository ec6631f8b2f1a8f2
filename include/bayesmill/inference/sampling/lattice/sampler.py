"""Samples a network on a randomly shifted Korobov lattice, which needs far fewer rows than random sampling.

Each shift gives an unbiased and independent replicate, so their variance gives the standard error. Rows within a
replicate are dependent, and must not be used as a simulated population.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import batched

import numpy as np

from bayesmill.inference.sampling.lattice.tables import NO_DEVIATIONS, PackedNode, get_layout
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, Node, Term

BATCH_ROWS = 8191
#: For each prime number of rows, the multiplier with the smallest weighted P2 error in 32 or more dimensions.
_MULTIPLIERS = {BATCH_ROWS: 3783, 2039: 520, 509: 49}
#: A larger batch does not fit in the CPU cache.
_VARIANTS_PER_BATCH = 2
#: For evidence this rare, a cause that no row samples can have as much posterior mass as all sampled causes.
_MIN_MEAN_WEIGHT = 1e-4


@dataclass(frozen=True)
class BatchShape:
    """The rows of a batch, in the order (variants, replicates, points)."""

    point_count: int = BATCH_ROWS
    replicate_count: int = 1
    #: Variant 0 has the point estimate of the parameters, and variant i + 1 has draw i. All share the same shifts.
    variants: range = range(1)

    @property
    def row_count(self) -> int:
        return len(self.variants) * self.replicate_count * self.point_count


DEFAULT_SHAPE = BatchShape()


@cache
def _compute_lattice_points(point_count: int, dimension: int) -> np.ndarray:
    steps = np.arange(point_count) * pow(_MULTIPLIERS[point_count], dimension, point_count) % point_count
    return (steps / point_count).astype(np.float32)


class LatticeSampler:
    """Samples `names` and their ancestors. Evidence and tilts are log-potentials, which weight the rows."""

    def __init__(self, network: Network, names: Iterable[str], evidence: Mapping[str, int]) -> None:
        self.network = network
        potentials = [*network.tilts, *(_build_evidence_term(network, name, code) for name, code in evidence.items())]
        needed = network.find_ancestors([*names, *(name for potential in potentials for name in potential.parents)])
        self.order = [name for name in network.order if name in needed]
        self.position = {name: index for index, name in enumerate(self.order)}
        self.layout = get_layout(network)
        # A potential is applied when its last variable is sampled, so that it also guides that draw.
        by_last_variable: dict[str, list[Term]] = {}
        for potential in (potential for potential in potentials if potential.parents):
            last = max(potential.parents, key=self.position.__getitem__)
            by_last_variable.setdefault(last, []).append(_convert_to_logit_term(potential, last))
        self.log_potentials = {
            name: PackedNode(self.layout, LogitNode(network[name].variable, (), tuple(terms)))
            for name, terms in by_last_variable.items()
        }
        self.max_log_potentials = {
            name: float(sum(term.values.max() for term in terms)) for name, terms in by_last_variable.items()
        }
        #: No variable after this position changes a row's weight.
        self.last_weighted_position = max(map(self.position.__getitem__, self.log_potentials), default=0)

    def draw_sample(self, rng: np.random.Generator, shape: BatchShape = DEFAULT_SHAPE) -> LatticeSample:
        sample = LatticeSample(self, rng, shape)
        for name in self.order:
            sample.draw_variable(name, sample.compute_conditional(self.network[name]))
        return sample

    def draw_variants(self, rng: np.random.Generator) -> Iterator[LatticeSample]:
        """Yield one replicate for the point estimate and for each parameter draw, in several batches.

        They use common random numbers, so that most of the noise cancels in their differences.
        """
        seed = rng.integers(2**62)
        for variants in batched(range(1 + self.network.draw_count), _VARIANTS_PER_BATCH, strict=False):
            shape = BatchShape(variants=range(variants[0], variants[-1] + 1))
            yield self.draw_sample(np.random.default_rng(seed), shape)


class LatticeSample:
    """One batch, sampled one variable at a time."""

    def __init__(self, lattice: LatticeSampler, rng: np.random.Generator, shape: BatchShape = DEFAULT_SHAPE) -> None:
        self._lattice, self._rng, self.shape = lattice, rng, shape
        self._codes = lattice.layout.allocate_codes(shape.row_count)
        self.columns: dict[str, np.ndarray] = {}
        self.log_weights = np.zeros(shape.row_count)
        #: The distribution from which each variable was sampled, shape (states, rows).
        self.conditionals: dict[str, np.ndarray] = {}
        #: Whether a potential favors a state so rare that even a high effective sample size is unreliable.
        self.has_rare_evidence = False

    def compute_conditional(self, node: Node) -> np.ndarray:
        """Shape (states, rows). Includes any potential on the variable, and updates `log_weights` for it."""
        packed = self._lattice.layout.pack_node(node)
        if (potential := self._lattice.log_potentials.get(node.variable.name)) is None:
            return self._evaluate_node(packed, should_normalize=True)
        logits = self._evaluate_node(packed)
        weighted, max_logit, total = _apply_softmax(logits + self._evaluate_node(potential))
        _, prior_max_logit, prior_total = _apply_softmax(logits)
        log_increments = max_logit - prior_max_logit + np.log(total / prior_total)
        self.log_weights += log_increments
        relative_weights = np.exp(log_increments - self._lattice.max_log_potentials[node.variable.name])
        self.has_rare_evidence |= bool(relative_weights.mean() < _MIN_MEAN_WEIGHT)
        return weighted

    def draw_variable(self, name: str, conditional: np.ndarray) -> None:
        layout, shape = self._lattice.layout, self.shape
        shifts = self._rng.random((shape.replicate_count, 1)).astype(np.float32)
        uniforms = (_compute_lattice_points(shape.point_count, self._lattice.position[name]) + shifts).reshape(1, -1)
        uniforms -= np.floor(uniforms)
        # Scaled below 1, so that rounding never selects a last state of probability 0.
        uniforms *= np.float32(1 - 1e-6)
        uniforms = uniforms.repeat(len(shape.variants), axis=0).ravel()
        codes = np.zeros(shape.row_count, dtype=np.min_scalar_type(len(conditional)))
        for probabilities in conditional[:-1]:
            uniforms -= probabilities
            codes += (uniforms >= 0).view(np.uint8)
        self.columns[name], self.conditionals[name] = codes, conditional
        layout.put_codes(self._codes, name, codes)

    def encode_one_hot(self, name: str) -> np.ndarray:
        """Shape (states, rows)."""
        codes = self.columns[name]
        return codes == np.arange(len(self.conditionals[name]), dtype=codes.dtype)[:, None]

    def get_row_masses(self, name: str) -> np.ndarray:
        """Shape (states, rows). Rao-Blackwellized where no later weight depends on the sampled state."""
        is_last = self._lattice.position[name] >= self._lattice.last_weighted_position
        return self.conditionals[name] if is_last else self.encode_one_hot(name)

    def sum_masses(self, name: str, weights: np.ndarray) -> np.ndarray:
        """`weights` has shape (blocks, rows of a block), and the result (blocks, states)."""
        masses = self.get_row_masses(name).reshape(-1, *weights.shape).swapaxes(0, 1)
        return np.matvec(masses.astype(float), weights) if self._lattice.log_potentials else masses.sum(axis=2)

    def _evaluate_node(self, node: PackedNode, should_normalize: bool = False) -> np.ndarray:
        """Return the logits or the probabilities, with shape (states, rows)."""
        variants, deviations, readout = self.shape.variants, NO_DEVIATIONS, node.readout
        if variants.stop > 1 and node.draw_count:
            deviations, readout = node.deviations, node.variant_readout
        else:
            variants = range(1)
        if self._lattice.layout.uses_kernel:
            # Deferred because it imports numba.
            from bayesmill.inference.sampling.lattice.kernel import evaluate_node

            return evaluate_node(node, deviations, readout, variants, self._codes, should_normalize)
        sums = np.ascontiguousarray(node.tables.sum_rows(self._codes)[: node.state_count + readout.shape[2]])
        logits, inputs = sums[: node.state_count], sums[node.state_count :]
        if len(deviations.lookups):
            row_variants = np.repeat(variants, self.shape.row_count // len(variants))
            logits += deviations.sum_rows(self._codes, row_variants)[: node.state_count]
        if len(inputs):
            features = np.vstack([np.tanh(inputs[: node.tanh_count]), np.square(inputs[node.tanh_count :])])
            products = readout[variants] @ features.reshape(len(features), len(variants), -1).swapaxes(0, 1)
            logits += products.swapaxes(0, 1).reshape(logits.shape)
        return _apply_softmax(logits)[0] if should_normalize else logits


def _build_evidence_term(network: Network, name: str, code: int) -> Term:
    return Term((name,), np.where(np.arange(len(network.states(name))) == code, 0, -np.inf)[:, None])


def _convert_to_logit_term(potential: Term, name: str) -> Term:
    """Return the same function, with the states of `name` as its outputs."""
    axis = potential.parents.index(name)
    draws = None if potential.draws is None else np.moveaxis(potential.draws[..., 0], axis + 1, -1)
    parents = tuple(parent for parent in potential.parents if parent != name)
    return Term(parents, np.moveaxis(potential.values[..., 0], axis, -1), draws)


def _apply_softmax(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Normalize each column in place. Also return the two parts of the normalizer, exp(max_logit)·total."""
    max_logit = logits.max(axis=0)
    logits -= max_logit
    total = np.exp(logits, out=logits).sum(axis=0)
    logits /= total
    return logits, max_logit, total
