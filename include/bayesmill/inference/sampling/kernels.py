"""The interpreter of a `SamplingProgram`: it executes one step at a time on a block of rows.

Every inner loop runs over the `n` rows i of a block, so LLVM vectorizes it; k indexes the states of a variable. p is a
node's distribution and q its proposal.
"""

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import ndarray

from bayesmill.inference.sampling.compiler import compile_kernel, compile_subroutine
from bayesmill.inference.sampling.node_math import add_readout, apply_activations, exponentiate_logits, find_max_logits
from bayesmill.inference.sampling.simd import (
    BUCKET_BITS,
    UNROLLED_ROWS,
    VECTOR_ROWS,
    compute_buckets,
    count_less_equal,
    gather_bytes,
    gather_sum_4_lanes,
    gather_sum_8_lanes,
    mix_bits,
)

#: Not a power of two, which would map all the arrays of a block to the same cache sets.
BLOCK_ROWS = 1088
#: Logits are summed in vectors of this width, so their tables are padded to a multiple of it.
LANE_COUNT = 4
#: The number of scratch arrays that a step needs in addition to its logits.
SCRATCH_COUNT = 6

SET_CODE, DRAW_TABLE, DRAW_LOGITS, DRAW_PROPOSAL, SCORE_LOGITS, SCORE_TABLE = range(6)

STEP_DTYPE = np.dtype(
    [
        ("opcode", "i8"),
        ("slot", "i8"),  # the variable's index in `codes`
        ("state_count", "i8"),
        ("key", "u8"),  # selects the variable's random stream
        ("code", "i8"),  # the operand of SET_CODE; -1 - j reads context variable j, unless that is negative
        ("node_start", "i8"),  # lookups[node_start:proposal_start] are the terms of p
        ("proposal_start", "i8"),  # lookups[proposal_start:end] are the terms that q adds
        ("end", "i8"),
        ("tanh_count", "i8"),  # hidden units, whose inputs follow the logits
        ("square_count", "i8"),
        ("readout_offset", "i8"),  # in `values`
        ("guide_start", "i8"),  # guide[guide_start:guide_end] is the guide table of DRAW_TABLE, and may be empty
        ("guide_end", "i8"),
        ("guide_shift", "i8"),  # log₂ of its buckets per cell of the CDF
    ]
)

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_STEPS_PER_LOG = 16


@compile_subroutine
def _hash_to_uniform(bits: np.uint64) -> float:
    """Return a number in [0, 1) with 52 random bits."""
    return np.uint64((mix_bits(bits) >> np.uint64(12)) | np.uint64(0x3FF << 52)).view(np.float64) - 1.0


@compile_subroutine
def _compute_offsets(
    lookups: ndarray, strides: ndarray, start: int, end: int, codes: ndarray, offsets: ndarray, n: int
) -> None:
    """offsets[t, i] = the index in `values` of row i's entry in table `start + t`."""
    for lookup in range(start, end):
        offset, base = offsets[lookup - start], lookups[lookup, 0]
        for i in range(n + -n % UNROLLED_ROWS):  # The unrolled sums read past row n.
            offset[i] = base
        for axis in range(lookups[lookup, 1], lookups[lookup, 2]):
            parent, stride = codes[strides[axis, 0]], strides[axis, 1]
            for i in range(n):
                offset[i] += parent[i] * stride


@compile_subroutine
def _draw_from_cdf(cdf: ndarray, offset: ndarray, state_count: int, uniforms: ndarray, code: ndarray, n: int) -> None:
    """Inverse transform sampling: a binary search down to nine states, then one SIMD comparison."""
    if state_count == 2:
        for i in range(n):
            code[i] = cdf[offset[i]] <= uniforms[i]
        return
    for i in range(n):
        code[i] = 0
    while state_count > 9:
        half = state_count >> 1
        midpoint = cdf[half - 1 :]
        for i in range(n):
            code[i] += half * (midpoint[offset[i] + code[i]] <= uniforms[i])
        state_count -= half
    mask = (1 << (state_count - 1)) - 1
    for i in range(n):
        code[i] += count_less_equal(cdf, np.int64(offset[i] + code[i]), uniforms[i], mask)


@compile_kernel
def fill_guide(steps: ndarray, lookups: ndarray, values: ndarray, guide: ndarray) -> None:
    """Divide [0, 1) into buckets for each CDF, and store each bucket's first state: the guide table method.

    If the bucket may also span later states, store the bitwise complement, which is negative.
    """
    for step_index in range(len(steps)):
        step = steps[step_index]
        bucket_count = step.state_count << step.guide_shift
        for row in range((step.guide_end - step.guide_start) // bucket_count):
            cdf = values[lookups[step.node_start, 0] + row * step.state_count :]
            buckets, filled_count = guide[step.guide_start + row * bucket_count :], 0
            for k in range(step.state_count):
                threshold = cdf[k] if k < step.state_count - 1 else 1.0  # The CDF of an impossible row is all zeros.
                boundary = int(threshold * 2**BUCKET_BITS) * bucket_count >> BUCKET_BITS
                unfilled = buckets[filled_count:]
                for bucket in range(boundary - filled_count):
                    unfilled[bucket] = k
                filled_count = max(filled_count, boundary)
                if 0 < threshold < 1 and filled_count == boundary:
                    buckets[boundary] = ~k
                    filled_count += 1


@compile_subroutine
def _draw_from_guide(
    program: tuple, step: Any, seeds: ndarray, codes: ndarray, buckets: ndarray, output: ndarray, n: int
) -> None:
    """Write the codes of `_draw_from_cdf` to `codes` and `output`, with one lookup for most rows."""
    _, lookups, strides, values, guide, _ = program
    lookup, code, key, shift = lookups[step.node_start], codes[step.slot], step.key, step.guide_shift
    axes, table, bucket_count = strides[lookup[1] : lookup[2]], guide[step.guide_start :], step.state_count << shift
    for row in range(0, n, VECTOR_ROWS):
        compute_buckets(seeds, codes, axes, buckets, row, key, bucket_count, shift)
    for row in range(0, n, VECTOR_ROWS):
        ambiguous_mask = gather_bytes(table, buckets, output, code, row)
        while ambiguous_mask:
            i = row + trailing_zeros(ambiguous_mask)
            ambiguous_mask &= ambiguous_mask - 1
            cdf = values[lookup[0] + buckets[i] // bucket_count * step.state_count :]
            uniform, state = _hash_to_uniform(seeds[i] + key), ~output[i]
            while cdf[state] <= uniform:
                state += 1
            code[i] = output[i] = state


@compile_subroutine
def _sum_terms(values: ndarray, offsets: ndarray, table_count: int, width: int, sums: ndarray, n: int) -> None:
    for lane in range(0, width, 2 * LANE_COUNT):
        source, target = values[lane:], sums[lane:]
        if width - lane > LANE_COUNT:
            for row in range(0, n, UNROLLED_ROWS):
                gather_sum_8_lanes(source, offsets, table_count, target, row)
        else:
            for row in range(0, n, UNROLLED_ROWS):
                gather_sum_4_lanes(source, offsets, table_count, target, row)


@compile_subroutine
def _draw_state(masses: ndarray, state_count: int, total: ndarray, uniforms: ndarray, code: ndarray, n: int) -> None:
    """Sums `masses` in the order that gave `total`, so that rounding cannot select a last state of mass 0."""
    for i in range(n):
        code[i], uniforms[i], total[i] = 0, uniforms[i] * total[i], 0.0
    for k in range(state_count - 1):
        mass = masses[k]
        for i in range(n):
            total[i] += mass[i]
            code[i] += total[i] <= uniforms[i]


@compile_subroutine
def _add_floor(
    logits: ndarray, state_count: int, floor: float, masses: ndarray, total: ndarray, reciprocal: ndarray, n: int
) -> None:
    """masses = masses / total + floor, with no floor where p is 0. Recomputes `total`."""
    for i in range(n):
        reciprocal[i], total[i] = 1.0 / total[i], 0.0
    for k in range(state_count):
        logit, mass = logits[k], masses[k]
        for i in range(n):
            mass[i] = mass[i] * reciprocal[i] + (floor if logit[i] > -np.inf else 0.0)
            total[i] += mass[i]


@compile_subroutine
def _add_gradient(
    offsets: ndarray, state_count: int, q: ndarray, code: ndarray, weights: ndarray, gradient: ndarray, n: int
) -> None:
    """gradient += the derivative of Σ weights · log q[code] with respect to each table's entries. Overwrites `q`."""
    for k in range(state_count):
        residual, state_gradient = q[k], gradient[k:]
        for i in range(n):
            residual[i] = weights[i] * ((code[i] == k) - residual[i])
        for table in range(len(offsets)):
            offset = offsets[table]
            for i in range(n):
                state_gradient[offset[i]] += residual[i]


@compile_subroutine
def _copy_codes(
    source: ndarray, source_start: int, target: ndarray, target_start: int, slot_count: int, n: int
) -> None:
    for slot in range(slot_count):
        source_codes, target_codes = source[slot, source_start:], target[slot, target_start:]
        for i in range(n):
            target_codes[i] = source_codes[i]


@compile_kernel
def run_program(
    program: tuple, buffers: tuple, key: np.uint64, counters: ndarray, context: ndarray, outputs: tuple, training: tuple
) -> None:
    """Sample one row per counter. A random number depends only on `key`, the counter and the variable.

    With `replay`, read the codes from `outputs` and compute the weights that they would have if sampled here.
    """
    steps, lookups, strides, values, guide, exploration = program
    codes, offsets, row_seeds, logits, masses, scratch = buffers
    narrow, wide, output_offset, log_weights, replay = outputs
    prior_exponent, likelihood_exponent, violation_log_weight, gradient_weights, gradient = training
    uniforms, max_logit, total, reciprocal = scratch[0], scratch[1], scratch[2], scratch[3]
    log_weight, factor = scratch[4], scratch[5]  # A row's weight is exp(log_weight) · factor.
    for start in range(0, len(counters), BLOCK_ROWS):
        n, block, pending_count = min(BLOCK_ROWS, len(counters) - start), counters[start:], 0
        for i in range(n):
            row_seeds[i], log_weight[i], factor[i] = mix_bits(key + block[i] * _GOLDEN_GAMMA), 0.0, 1.0
        if replay:
            _copy_codes(narrow, output_offset + start, codes, 0, len(narrow), n)
            _copy_codes(wide, output_offset + start, codes[len(narrow) :], 0, len(wide), n)
        can_guide = len(guide) > 0 and n % VECTOR_ROWS == 0
        for step_index in range(len(steps)):
            step = steps[step_index]
            opcode, state_count, code, variable_key = step.opcode, step.state_count, codes[step.slot], step.key
            if opcode == SET_CODE:
                for i in range(n):
                    known_code = step.code if step.code >= 0 else context[-1 - step.code, start + i]
                    code[i] = known_code if known_code >= 0 else code[i]
                continue
            if can_guide and step.guide_start < step.guide_end:
                output = narrow[step.slot, output_offset + start :]
                _draw_from_guide(program, step, row_seeds, codes, offsets[0], output, n)
                continue
            _compute_offsets(lookups, strides, step.node_start, step.proposal_start, codes, offsets, n)
            if opcode == SCORE_TABLE:
                for i in range(n):
                    score = values[offsets[0, i]]
                    log_weight[i] += likelihood_exponent * score if score > -np.inf else violation_log_weight
                continue
            if opcode != SCORE_LOGITS:
                for i in range(n):
                    uniforms[i] = _hash_to_uniform(row_seeds[i] + variable_key)
            if opcode == DRAW_TABLE:
                _draw_from_cdf(values, offsets[0], state_count, uniforms, code, n)
                continue

            unit_count = step.tanh_count + step.square_count
            _sum_terms(values, offsets, step.proposal_start - step.node_start, state_count + unit_count, logits, n)
            apply_activations(logits[state_count:], step.tanh_count, unit_count, n, False)
            for k in range(state_count):
                add_readout(
                    logits[k], values[step.readout_offset + k * unit_count :], logits[state_count:], unit_count, n
                )
            if opcode == DRAW_PROPOSAL:
                table_count = step.end - step.proposal_start
                _compute_offsets(lookups, strides, step.proposal_start, step.end, codes, offsets, n)
                _sum_terms(values, offsets, table_count, state_count, masses, n)
                for k in range(state_count):
                    logit, proposal_logit = logits[k], masses[k]
                    for i in range(n):
                        proposal_logit[i] += logit[i]
                find_max_logits(masses, state_count, max_logit, n)
                exponentiate_logits(masses, state_count, max_logit, prior_exponent, masses, total, n, False)
                _add_floor(logits, state_count, exploration / state_count, masses, total, reciprocal, n)
                for i in range(n):
                    factor[i] *= total[i]
                if not replay:
                    _draw_state(masses, state_count, total, uniforms, code, n)
                for i in range(n):
                    factor[i] /= masses[code[i], i]
                if len(gradient_weights):
                    block_weights = gradient_weights[start:]
                    _add_gradient(offsets[:table_count], state_count, masses, code, block_weights, gradient, n)

            exponent = prior_exponent if opcode != SCORE_LOGITS else 1.0
            find_max_logits(logits, state_count, max_logit, n)
            exponentiate_logits(logits, state_count, max_logit, exponent, masses, total, n, False)
            if opcode == DRAW_LOGITS:
                _draw_state(masses, state_count, total, uniforms, code, n)
                continue
            exponent = likelihood_exponent if opcode == SCORE_LOGITS else prior_exponent
            for i in range(n):
                score = logits[code[i], i] - max_logit[i]
                log_weight[i] += exponent * score if score > -np.inf else violation_log_weight
            # A logarithm costs more than the rest of a step, so `factor` collects as many steps as cannot overflow.
            if opcode == SCORE_LOGITS and likelihood_exponent != 1.0:
                for i in range(n):
                    log_weight[i] -= likelihood_exponent * math.log(total[i])
            else:
                for i in range(n):
                    factor[i] /= total[i]
                pending_count = (pending_count + 1) % _STEPS_PER_LOG
                if not pending_count:
                    for i in range(n):
                        log_weight[i], factor[i] = log_weight[i] + math.log(factor[i]), 1.0

        if len(log_weights):
            for i in range(n):
                log_weights[output_offset + start + i] = log_weight[i] + math.log(factor[i])
        if not replay:
            for step_index in range(len(steps) if len(narrow) else 0):
                step = steps[step_index]
                is_written = can_guide and step.guide_start < step.guide_end
                if step.opcode < SCORE_LOGITS and step.slot < len(narrow) and not is_written:
                    _copy_codes(codes[step.slot :], 0, narrow[step.slot :], output_offset + start, 1, n)
            _copy_codes(codes[len(narrow) :], 0, wide, output_offset + start, len(wide), n)


@compile_kernel
def advance_chains(key: np.uint64, counters: ndarray, log_w: ndarray, current: ndarray, current_log_w: ndarray) -> None:
    """Independence Metropolis: chain i accepts each of `counters[:, i]` with probability min(1, w / current w)."""
    for step in range(len(counters)):
        for i in range(len(current)):
            counter, proposed_log_w = counters[step, i], log_w[step, i]
            uniform = _hash_to_uniform(key + counter * _GOLDEN_GAMMA)
            if uniform < math.exp(min(proposed_log_w - current_log_w[i], 0.0)):
                current[i], current_log_w[i] = counter, proposed_log_w
