"""Marginals under each parameter draw of a fitted network.

One sample is reweighted to every draw (common random numbers), so that its noise cancels in the differences. An axis
named "variants" has the point estimate first, then the draws.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from bayesmill.inference.sampling.lattice.sampler import LatticeSampler
from bayesmill.inference.sampling.lattice.tables import get_layout
from bayesmill.inference.weighted_samples import (
    WeightedSample,
    compute_effective_size,
    draw_weighted_sample,
    list_conditioned_variables,
)
from bayesmill.network.model import Network
from bayesmill.network.nodes import HiddenUnits, LogitNode, Node, Term

#: Below this median effective sample size, the draws differ too much to share one sample.
_MIN_EFFECTIVE_SIZE = 500
#: The effective sample size of each draw, where they are sampled separately.
_MIN_VARIANT_EFFECTIVE_SIZE = 8_000
#: These bounds keep exponentials and reciprocals finite in single precision.
_MAX_LOGIT_DEVIATION, _MIN_PROBABILITY = 30, 1e-37


def estimate_marginals_by_draw(
    network: Network, names: Sequence[str], evidence: Mapping[str, int], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return each variable's marginal, with shape (variants, states)."""
    relevant = network.find_ancestors([*names, *list_conditioned_variables(network, evidence)])
    order = [name for name in network.order if name in relevant]
    sample = draw_weighted_sample(network, order, evidence, rng)
    marginals, median_effective_size = _reweight_marginals(network, names, evidence, sample)
    if sample.is_exact or median_effective_size >= _MIN_EFFECTIVE_SIZE:
        return marginals
    if sampled_marginals := _sample_variants(LatticeSampler(network, names, evidence), names, rng):
        return sampled_marginals
    for index in range(network.draw_count):
        drawn_network = network.select_draw(index)
        sample = draw_weighted_sample(drawn_network, order, evidence, rng)
        drawn_marginals, _ = _reweight_marginals(drawn_network, names, evidence, sample)
        for name in names:
            marginals[name][1 + index] = drawn_marginals[name][0]
    return marginals


def _sample_variants(
    lattice: LatticeSampler, names: Sequence[str], rng: np.random.Generator
) -> dict[str, np.ndarray] | None:
    """Sample each variant by likelihood weighting. Return None if the evidence is too unlikely for that."""
    masses = {name: np.zeros((1 + lattice.network.draw_count, len(lattice.network.states(name)))) for name in names}
    effective_sizes = np.zeros(1 + lattice.network.draw_count)
    while effective_sizes.min() < _MIN_VARIANT_EFFECTIVE_SIZE:
        for batch in lattice.draw_variants(rng):
            weights = np.exp(batch.log_weights).reshape(len(batch.shape.variants), -1)
            batch_sizes = compute_effective_size(weights)
            if batch.has_rare_evidence or not batch_sizes.min() >= _MIN_EFFECTIVE_SIZE:
                return None
            effective_sizes[batch.shape.variants] += batch_sizes
            for name, mass in masses.items():
                mass[batch.shape.variants] += batch.sum_masses(name, weights)
    return {name: mass / mass.sum(axis=1, keepdims=True) for name, mass in masses.items()}


def _reweight_marginals(
    network: Network, names: Sequence[str], evidence: Mapping[str, int], sample: WeightedSample
) -> tuple[dict[str, np.ndarray], float]:
    """Return the marginals, and the median effective sample size over the variants."""
    requested, reweighter = network.find_ancestors(names), _Reweighter(network, sample)
    upstream = network.find_ancestors(list_conditioned_variables(network, evidence))
    # An enumeration has no sampling noise to remove, so every variable's states are summed.
    upstream |= requested if sample.is_exact else set()
    for name in (name for name in network.order if name in upstream):
        (reweighter.apply_node_to_enumeration if sample.is_exact else reweighter.apply_node)(network[name])
    masses = {
        name: reweighter.weights @ (sample.columns[name][:, None] == np.arange(len(network.states(name))))
        for name in names
        if name in upstream
    }
    # The other variables have no conditioned descendant, so their probabilities can replace the sampled states.
    for name in (name for name in network.order if name in requested and name not in upstream):
        masses[name] = reweighter.apply_node(network[name])
    marginals = {name: masses[name] / masses[name].sum(axis=1, keepdims=True, dtype=float) for name in names}
    return marginals, float(np.median(compute_effective_size(reweighter.weights.astype(float))))


class _Reweighter:
    """The weights of a sample's rows under each variant, with shape (variants, rows)."""

    def __init__(self, network: Network, sample: WeightedSample) -> None:
        self._sample, self._draw_count = sample, network.draw_count
        self.weights = np.tile(sample.weights, (1 + self._draw_count, 1))
        for tilt in (tilt for tilt in network.tilts if tilt.draws is not None):
            self.weights[1:] *= np.exp(_compute_logit_deviations([tilt], sample, self._draw_count)[0, 1:])
        self._layout, self._codes = get_layout(network), None
        if self._layout.uses_kernel and not sample.is_exact:
            self._codes = self._layout.encode_columns(sample.columns, len(sample))
            self.weights = (self.weights / self.weights.max(axis=1, keepdims=True)).astype(np.float32)

    def apply_node(self, node: Node) -> np.ndarray:
        """Return the mass of each state, as (variants, states). Then multiply in the rows' likelihood ratios."""
        name, layout = node.variable.name, self._layout
        if self._codes is not None and 0 < self._draw_count == (packed := layout.pack_node(node)).draw_count:
            # Deferred because it imports numba.
            from bayesmill.inference.sampling.lattice.kernel import reweight_node

            return reweight_node(packed, layout.slots[name], self._codes, self.weights)
        conditionals = _compute_conditionals(node, self._sample, self._draw_count)
        scaled = (self.weights / self.weights.max(axis=1, keepdims=True)).astype(conditionals.dtype)
        self.weights *= _compute_likelihood_ratios(conditionals, self._sample.columns[name])
        return (conditionals.transpose(1, 0, 2) @ scaled[:, :, None])[:, :, 0]

    def apply_node_to_enumeration(self, node: Node) -> None:
        """An enumeration repeats each assignment of the parents, so evaluate the node on the distinct ones."""
        if not isinstance(node, LogitNode) or all(summand.draws is None for summand in node.summands):
            return
        columns, keys = self._sample.columns, np.zeros(len(self._sample), np.int64)
        for column in (columns[parent] for parent in node.parents):
            keys = keys * (np.ptp(column) + 1) + column - column.min()
        _, rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
        distinct_columns = {parent: columns[parent][rows] for parent in node.parents}
        distinct = WeightedSample(distinct_columns, np.full(len(rows), 1 / len(rows)), is_exact=True)
        conditionals = _compute_conditionals(node, distinct, self._draw_count)
        ratios = (conditionals * _invert_probabilities(conditionals[:, :1])).swapaxes(0, 1)
        self.weights *= ratios.reshape(len(ratios), -1).take(columns[node.variable.name] * len(rows) + inverse, axis=1)


def _compute_conditionals(node: Node, sample: WeightedSample, draw_count: int) -> np.ndarray:
    """Shape (states, variants, rows), with a single variant if `node` has no draws."""
    baseline = sample.compute_conditional(node)[:, None]
    summands = node.summands if isinstance(node, LogitNode) else ()
    uncertain_summands = [summand for summand in summands if summand.draws is not None]
    if not (uncertain_summands and draw_count):
        return baseline
    conditionals = _compute_logit_deviations(uncertain_summands, sample, draw_count)
    np.exp(conditionals, out=conditionals)
    conditionals *= baseline.astype(conditionals.dtype)
    conditionals /= conditionals.sum(axis=0)
    return conditionals


def _compute_likelihood_ratios(conditionals: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Shape (variants, rows): the probability of each row's state, relative to that under the point estimate."""
    baseline = conditionals[:, 0]
    is_chosen = codes == np.arange(len(baseline))[:, None]
    return np.einsum("kdn,kn->dn", conditionals, _invert_probabilities(baseline) * is_chosen)


def _invert_probabilities(probabilities: np.ndarray) -> np.ndarray:
    return np.divide(1, probabilities, out=np.zeros_like(probabilities), where=probabilities > _MIN_PROBABILITY)


def _compute_logit_deviations(
    summands: Sequence[Term | HiddenUnits], sample: WeightedSample, draw_count: int
) -> np.ndarray:
    """Shape (outputs, variants, rows). Logits are linear in the drawn parameters, so one matrix product is enough."""
    dtype = np.float64 if sample.is_exact else np.float32
    features, slopes = [], []
    for summand in summands:
        assert summand.draws is not None
        slopes.append(summand.draws[:draw_count].reshape(draw_count, -1, summand.draws.shape[-1]))
        if isinstance(summand, HiddenUnits):
            activations = summand.compute_features(sample.columns)
            features.append(np.broadcast_to(activations, (len(sample), len(summand.readout))).T)
        else:
            shape = summand.values.shape[:-1]
            cells = np.ravel_multi_index([sample.columns[parent] for parent in summand.parents], shape) if shape else 0
            features.append(np.broadcast_to(cells, len(sample)) == np.arange(math.prod(shape))[:, None])
    stacked = np.pad(np.concatenate(slopes, axis=1, dtype=dtype), ((1, 0), (0, 0), (0, 0))).transpose(2, 0, 1)
    deviations = stacked.reshape(-1, stacked.shape[-1]) @ np.concatenate(features, dtype=dtype)
    np.clip(deviations, -_MAX_LOGIT_DEVIATION, _MAX_LOGIT_DEVIATION, out=deviations)
    return deviations.reshape(-1, 1 + draw_count, len(sample))
