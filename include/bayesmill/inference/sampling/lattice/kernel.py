"""Evaluates a `PackedNode` in compiled code, which is several times faster than NumPy for a large node.

Every inner loop runs over the rows i of a block, so LLVM vectorizes it. Constants are single precision, since a Python
float would widen the whole expression.
"""

import numpy as np
from numpy import float32, ndarray

from bayesmill.inference.sampling import node_math
from bayesmill.inference.sampling.compiler import compile_kernel, compile_subroutine
from bayesmill.inference.sampling.lattice.tables import BLOCK_ROWS, PackedNode, TableSet
from bayesmill.inference.sampling.node_math import TILE_SIZE, sum_terms
from bayesmill.inference.sampling.program import allocate_aligned

#: Not a power of two, which would map all the arrays of a block to the same cache sets.
_BLOCK_STRIDE = BLOCK_ROWS + 16
_MIN_PROBABILITY = float32(1e-37)


@compile_subroutine
def _sum_tables(tables: tuple, variant: int, codes: ndarray, start: int, buffers: tuple, sums: ndarray) -> None:
    (values, lookups, axes), (offsets, zeros) = tables, buffers[:2]
    width = values.shape[2]
    for table in range(len(lookups)):
        offset, base = offsets[table], np.uint32(lookups[table, 0] * width)
        first_axis, end_axis = lookups[table, 1], lookups[table, 2]
        code, stride = codes[axes[first_axis, 0]][start:], np.uint32(axes[first_axis, 1] * width)
        for i in range(BLOCK_ROWS):
            offset[i] = base + code[i] * stride
        for axis in range(first_axis + 1, end_axis):
            code, stride = codes[axes[axis, 0]][start:], np.uint32(axes[axis, 1] * width)
            for i in range(BLOCK_ROWS):
                offset[i] += code[i] * stride
    source = values[variant, 0]
    for lane in range(0, width, TILE_SIZE):
        for row in range(0, BLOCK_ROWS, TILE_SIZE):
            sum_terms(source, offsets, len(lookups), zeros, sums, lane, row)


@compile_subroutine
def _add_readout(readout: ndarray, sums: ndarray, logits: ndarray) -> None:
    """`sums` has the sum of the terms for each state, then the activation of each unit."""
    (state_count, unit_count), n = readout.shape, np.int64(BLOCK_ROWS)
    for k in range(state_count):
        node_math.add_readout(logits[k], readout[k], sums[state_count:], unit_count, n)


@compile_subroutine
def _apply_softmax(logits: ndarray, state_count: int, max_logit: ndarray, total: ndarray) -> None:
    n = np.int64(BLOCK_ROWS)
    node_math.find_max_logits(logits, state_count, max_logit, n)
    node_math.exponentiate_logits(logits, state_count, max_logit, 1.0, logits, total, n, False)
    for k in range(state_count):
        node_math.divide_rows(n, (logits[k], total))


@compile_kernel
def _evaluate_rows(
    tables: tuple,
    deviations: tuple,
    readout: ndarray,
    tanh_count: int,
    variants: tuple[int, int],
    codes: ndarray,
    buffers: tuple,
    should_normalize: bool,
    out: ndarray,
) -> None:
    """Write the logits or the probabilities to `out`, whose columns are split equally among a range of `variants`."""
    (state_count, row_count), (sums, deviation_sums, scratch) = out.shape, buffers[2:]
    variant_rows = row_count // (variants[1] - variants[0])
    for variant in range(variants[0], variants[1]):
        end = (variant - variants[0] + 1) * variant_rows
        for start in range(end - variant_rows, end, BLOCK_ROWS):
            _sum_tables(tables, np.int64(0), codes, start, buffers, sums)
            node_math.apply_activations(sums[state_count:], tanh_count, readout.shape[2], np.int64(BLOCK_ROWS), False)
            if len(deviations[1]):
                _sum_tables(deviations, variant, codes, start, buffers, deviation_sums)
                for k in range(state_count):
                    node_math.add_rows(BLOCK_ROWS, (sums[k], deviation_sums[k]))
            _add_readout(readout[variant], sums, sums)
            if should_normalize:
                _apply_softmax(sums, state_count, scratch[0], scratch[1])
            for k in range(state_count):
                source, target = sums[k], out[k][start:]
                for i in range(min(BLOCK_ROWS, end - start)):
                    target[i] = source[i]


@compile_kernel
def _reweight_rows(
    tables: tuple,
    deviations: tuple,
    readout: ndarray,
    tanh_count: int,
    slot: int,
    codes: ndarray,
    buffers: tuple,
    weights: ndarray,
    masses: ndarray,
) -> None:
    """The outputs of `deviations`, and the rows of `masses`, are the states under each variant in turn."""
    (variant_count, row_count), state_count, (sums, logits, scratch) = weights.shape, readout.shape[1], buffers[2:]
    for start in range(0, row_count, BLOCK_ROWS):
        _sum_tables(tables, np.int64(0), codes, start, buffers, sums)
        node_math.apply_activations(sums[state_count:], tanh_count, readout.shape[2], np.int64(BLOCK_ROWS), False)
        _sum_tables(deviations, np.int64(0), codes, start, buffers, logits)
        code, baseline, likelihood = codes[slot][start:], scratch[2], scratch[3]
        n = min(BLOCK_ROWS, row_count - start)
        for variant in range(variant_count):
            probabilities, weight = logits[variant * state_count :], weights[variant][start:]
            for k in range(state_count):
                node_math.add_rows(BLOCK_ROWS, (probabilities[k], sums[k]))
            _add_readout(readout[variant], sums, probabilities)
            _apply_softmax(probabilities, state_count, scratch[0], scratch[1])
            for i in range(n):
                likelihood[i] = 0
            for k in range(state_count):
                probability, mass, state = probabilities[k], masses[variant * state_count + k], np.uint32(k)
                for i in range(n):
                    mass[i] += weight[i] * probability[i]
                    likelihood[i] += probability[i] * float32(code[i] == state)
            if not variant:
                for i in range(n):
                    baseline[i] = float32(1) / likelihood[i] if likelihood[i] > _MIN_PROBABILITY else float32(0)
            for i in range(n):
                weight[i] *= likelihood[i] * baseline[i]


def evaluate_node(
    node: PackedNode, deviations: TableSet, readout: ndarray, variants: range, codes: ndarray, should_normalize: bool
) -> ndarray:
    """Return the logits or the probabilities, with shape (states, rows)."""
    table_sets, buffers = _prepare_arguments(node, deviations)
    out, bounds = np.empty((node.state_count, codes.shape[1] - BLOCK_ROWS), float32), (variants.start, variants.stop)
    _evaluate_rows(*table_sets, readout, node.tanh_count, bounds, codes, buffers, should_normalize, out)
    return out


def reweight_node(node: PackedNode, slot: int, codes: ndarray, weights: ndarray) -> ndarray:
    """Return the mass of each state under each variant, then multiply `weights` by each row's likelihood ratio.

    `weights` has shape (variants, rows), and the result (variants, states). `slot` is that of the node's variable.
    """
    table_sets, buffers = _prepare_arguments(node, node.interleaved_deviations)
    masses = np.zeros((len(weights) * node.state_count, _BLOCK_STRIDE), float32)
    _reweight_rows(*table_sets, node.variant_readout, node.tanh_count, slot, codes, buffers, weights, masses)
    return masses.sum(axis=1, dtype=float).reshape(len(weights), -1)


def _prepare_arguments(node: PackedNode, deviations: TableSet) -> tuple[list[tuple], tuple]:
    """Return both sets of tables as tuples, and the scratch arrays."""
    table_sets = (node.tables, deviations)
    widths = [each.values.shape[2] + -each.values.shape[2] % TILE_SIZE for each in table_sets]
    blocks = (allocate_aligned(count * _BLOCK_STRIDE, float32).reshape(count, -1) for count in (*widths, 4))
    offsets = np.empty((max(len(each.lookups) for each in table_sets), _BLOCK_STRIDE), np.uint32)
    buffers = (offsets, np.zeros(max(widths), float32), *blocks)
    return [(each.values, each.lookups, each.axes) for each in table_sets], buffers
