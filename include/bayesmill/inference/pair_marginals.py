"""The joint distribution of every pair of variables, from one sample and a few matrix products."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from bayesmill.inference.sampling.lattice.sampler import BATCH_ROWS, LatticeSampler
from bayesmill.inference.weighted_samples import compute_effective_size
from bayesmill.network.model import Network
from bayesmill.seeding import create_rng

#: With fewer batches, the variance between them is too noisy to give a standard error.
_MIN_BATCHES = 12
#: Below this effective sample size per row, the steering needs a trained proposal.
_MIN_EFFICIENCY = 0.02
#: A matrix product with fewer columns is limited by memory bandwidth.
_MIN_BLOCK_STATES = 48

#: Each row's weighted one-hot codes and its mass on each state, both with shape (states, rows), and its weight.
type _Batch = tuple[np.ndarray, np.ndarray, np.ndarray]


class PairMarginals:
    """Each pair's table has no more total variance than the counts in `row_count` independent rows."""

    def __init__(self, network: Network, names: Sequence[str], row_count: int, seed: int) -> None:
        self._network, self._names = network, [name for name in network.order if name in set(names)]
        self._starts = np.cumsum([0, *network.get_shape(self._names)])
        self._spans = {name: slice(*self._starts[index : index + 2]) for index, name in enumerate(self._names)}
        self._accumulate_batches(self._generate_batches(seed), row_count)

    def get_table(self, names: Sequence[str]) -> np.ndarray:
        """Return the distribution of one or two different variables, with an axis for each."""
        first, *others = (self._spans[name] for name in names)
        if not others:
            return self._marginals[first]
        return self._joint[first, others[0]] if first.start < others[0].start else self._joint[others[0], first].T

    def _accumulate_batches(self, batches: Iterator[_Batch], row_count: int) -> None:
        state_count, starts = self._starts[-1], self._starts[:-1]
        counts, marginals = np.zeros((2, state_count))
        joint, estimate_sum, squared_estimate_sum = np.zeros((3, state_count, state_count))
        weight_sum = squared_weight_sum = 0.0
        for batch_count, (one_hot, masses, weights) in enumerate(batches, 1):
            parts = self._multiply_blocks(one_hot, masses), one_hot.sum(axis=1), masses @ weights.astype(np.float32)
            for total, part in zip((joint, counts, marginals), parts, strict=True):
                total += part
            weight_sum, squared_weight_sum = weight_sum + weights.sum(), squared_weight_sum + weights @ weights
            estimate = _rescale_rows(*parts) / weights.sum()
            estimate_sum += estimate
            squared_estimate_sum += np.square(estimate)
            if weight_sum**2 >= row_count * squared_weight_sum:
                break
            if batch_count >= _MIN_BATCHES:
                mean = estimate_sum / batch_count
                variances = (squared_estimate_sum / batch_count - np.square(mean)) / (batch_count - 1)
                excess = variances - mean * (1 - mean) / row_count
                if np.add.reduceat(np.add.reduceat(excess, starts), starts, axis=1).max() <= 0:
                    break
        self._marginals, self._joint = marginals / weight_sum, _rescale_rows(joint, counts, marginals) / weight_sum

    def _multiply_blocks(self, one_hot: np.ndarray, masses: np.ndarray) -> np.ndarray:
        """Return one_hot @ masses.T where the first variable precedes the second, and 0 elsewhere."""
        table, block_start = np.zeros((len(masses), len(masses))), 0
        for span in self._spans.values():
            if span.stop - block_start >= _MIN_BLOCK_STATES or span.stop == len(masses):
                table[: span.start, block_start : span.stop] = one_hot[: span.start] @ masses[block_start : span.stop].T
                block_start = span.stop
        for span in self._spans.values():
            table[span.start :, span] = 0
        return table

    def _generate_batches(self, seed: int) -> Iterator[_Batch]:
        lattice, rng = LatticeSampler(self._network, self._names, {}), create_rng(seed, "pairs")
        pilot = lattice.draw_sample(rng)
        offset = pilot.log_weights.max()
        efficiency = compute_effective_size(np.exp(pilot.log_weights - offset)) / BATCH_ROWS
        while not pilot.has_rare_evidence and efficiency >= _MIN_EFFICIENCY:
            batch = lattice.draw_sample(rng)
            weights = np.exp(batch.log_weights - offset)
            one_hot = np.vstack(list(map(batch.encode_one_hot, self._names)), dtype=np.float32)
            if lattice.log_potentials:
                one_hot *= weights.astype(np.float32)
            yield one_hot, np.vstack(list(map(batch.get_row_masses, self._names)), dtype=np.float32), weights
        from bayesmill.inference.sampling.forward import RowSampler

        sampler, sizes = RowSampler(self._network), np.diff(self._starts)
        for start in count(step=BATCH_ROWS):
            columns = sampler.sample_rows(BATCH_ROWS, seed, start)
            rows = [columns[name] == np.arange(size)[:, None] for name, size in zip(self._names, sizes, strict=True)]
            one_hot = np.vstack(rows, dtype=np.float32)
            yield one_hot, one_hot, np.ones(BATCH_ROWS)


def _rescale_rows(joint: np.ndarray, counts: np.ndarray, marginals: np.ndarray) -> np.ndarray:
    """Replace the sampled counts of each pair's first variable by its Rao-Blackwellized marginal."""
    return joint * np.divide(marginals, counts, out=np.zeros(len(counts)), where=counts > 0)[:, None]
