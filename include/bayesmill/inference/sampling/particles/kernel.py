"""Integrates over the empty cells of one profile at a time, with a set of weighted particles.

A pass visits the nodes in topological order. It scores an observed node, and either enumerates or draws a hidden one.
The terms of observed parents are summed once per pass, and only the others once per particle. Inner loops run over the
particles i, so LLVM vectorizes them; k indexes states.
"""

import math
from typing import Any

import numba
import numpy as np
from numpy import ndarray

from bayesmill.inference.sampling import node_math
from bayesmill.inference.sampling.compiler import compile_kernel, compile_subroutine
from bayesmill.inference.sampling.elementwise import LOOP_STEP
from bayesmill.inference.sampling.node_math import TILE_SIZE, sum_terms
from bayesmill.inference.sampling.particles.layout import (
    BLOCK_SIZE,
    DRAW,
    ENUMERATE,
    ESTIMATE,
    PARTICLES_PER_DEFENSIVE,
    REPLICATE_COUNT,
    RESAMPLE,
    RUN_CHAIN,
    SCORE,
    SKIP,
    TRAIN,
    Buffers,
    Model,
    Passes,
    Profiles,
)
from bayesmill.inference.sampling.simd import mix_bits

_DEFENSIVE_SHARE = 1 / (PARTICLES_PER_DEFENSIVE + 1)
#: The probability that a proposal spreads over the possible states, so that it samples each rare state.
_EXPLORATION_RATE = 0.02
#: The weight, in effective particles, of the current proposal in a training update.
_PRIOR_SAMPLE_SIZE = 10.0
_MIN_FACTOR = 1e-12
#: Sums start from this, so that a particle with no possible state gets the weight 0 and not NaN.
_TINY = 1e-36
#: A logit this far below the largest stands for probability 0, as in `LogitNode.forced_code`, and is no underflow.
_ZERO_EXPONENT = np.float32(-5000)
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


@compile_subroutine
def _hash_counter(seed: np.uint64, counter: int) -> np.uint64:
    """Return output number `counter` of SplitMix64."""
    return mix_bits(seed + np.uint64(counter + 1) * _GOLDEN_GAMMA)


@compile_subroutine
def _draw_uniform(seed: np.uint64, counter: int) -> float:
    return np.int64(_hash_counter(seed, counter) >> np.uint64(11)) * 2.0**-53


@compile_subroutine
def _compute_masses(
    model: Model, step: Any, row: ndarray, roles: ndarray, buffers: Buffers, start: int, count: int
) -> bool:
    """Leave a node's unnormalized probabilities in `logits` and their sum in `scratch[0]`. Return true on underflow."""
    values, lookups, strides, real = model.values, model.lookups, model.strides, model.values.dtype.type
    logits, base, state_count = buffers.logits, buffers.base, step.state_count
    unit_count, term_count, n = step.tanh_count + step.square_count, 0, count + -count % LOOP_STEP
    width = state_count + unit_count
    for lane in range(width + -width % TILE_SIZE):
        base[lane] = 0
    for lookup in range(step.node_start, step.proposal_start):
        origin, has_hidden_axis = np.int64(lookups[lookup, 0]), False
        for axis in range(lookups[lookup, 1], lookups[lookup, 2]):
            if roles[strides[axis, 0]] < DRAW:
                origin += row[strides[axis, 0]] * strides[axis, 1]
            else:
                has_hidden_axis = True
        if not has_hidden_axis:
            entries = values[origin:]
            for lane in range(width):
                base[lane] += entries[lane]
            continue
        offset, term_count, is_first = buffers.offsets[term_count], term_count + 1, True
        for axis in range(lookups[lookup, 1], lookups[lookup, 2]):
            if roles[strides[axis, 0]] >= DRAW:
                parent, stride = buffers.codes[strides[axis, 0], start:], strides[axis, 1]
                for i in range(n):
                    offset[i] = (np.uint32(origin) if is_first else offset[i]) + parent[i] * stride
                is_first = False
    for lane in range(0, width, TILE_SIZE):
        for particle in range(0, n, TILE_SIZE):
            sum_terms(values, buffers.offsets, term_count, base, logits, lane, particle)
    total, max_logit, is_precise = buffers.scratch[0], buffers.scratch[1], values.itemsize == 8
    node_math.apply_activations(logits[state_count:], step.tanh_count, unit_count, n, is_precise)
    for k in range(state_count):
        readout = values[step.readout_offset + k * unit_count :]
        node_math.add_readout(logits[k], readout, logits[state_count:], unit_count, n)
    node_math.find_max_logits(logits, state_count, max_logit, n)
    lowest, underflow_count = real(model.min_exponent), np.uint32(0)
    for k in range(state_count):
        logit = logits[k]
        for i in range(count):  # The particles from `count` on hold the codes of an earlier pass.
            exponent = logit[i] - max_logit[i]
            underflow_count = np.uint32(underflow_count + ((exponent <= lowest) & (exponent > _ZERO_EXPONENT)))
    node_math.exponentiate_logits(logits, state_count, max_logit, 1.0, logits, total, n, is_precise)
    node_math.add_rows(n, (total, _TINY))
    return bool(underflow_count)


@compile_subroutine
def _draw_states(factors: ndarray, buffers: Buffers, state_offset: int, code: ndarray, start: int, n: int) -> None:
    """Draw from the trained proposal q, or from the node's own p for a defensive particle. Multiply `ratios` by q/p."""
    real, state_count, scratch = buffers.logits.dtype.type, len(factors), buffers.scratch
    uniforms, is_defensive, ratios = buffers.uniforms[start:], buffers.is_defensive[start:], buffers.ratios[start:]
    p_total, q_total, drawn_p, drawn_q = scratch[0], scratch[1], scratch[2], scratch[3]
    reciprocal, cumulative, total = scratch[4], scratch[5], scratch[6]
    zero, one, floor = real(0), real(1), real(_EXPLORATION_RATE / state_count)
    for i in range(n):
        q_total[i], drawn_p[i], drawn_q[i], reciprocal[i], cumulative[i], code[i] = zero, zero, _TINY, _TINY, zero, 0
    for k in range(state_count):
        p, factor = buffers.logits[k], factors[k]
        for i in range(n):
            reciprocal[i] += p[i] * factor
    for i in range(n):
        reciprocal[i] = one / reciprocal[i]
    for k in range(state_count):
        p, q, factor = buffers.logits[k], buffers.masses[k], factors[k]
        minimum = floor if factor > zero else zero
        for i in range(n):
            share, state_floor = p[i] * reciprocal[i] * factor, minimum if p[i] > zero else zero
            q[i] = share if share > state_floor else state_floor
            q_total[i] += q[i]
        if len(buffers.proposals):
            stored = buffers.proposals[state_offset + k, start:]
            for i in range(n):
                stored[i] = p[i] * reciprocal[i] * factor
    for i in range(n):
        total[i] = is_defensive[i] * p_total[i] + (one - is_defensive[i]) * q_total[i]
    for k in range(state_count):
        p, q = buffers.logits[k], buffers.masses[k]
        for i in range(n):
            threshold, lower, state_p, state_q = uniforms[i] * total[i], cumulative[i], p[i], q[i]
            upper = cumulative[i] = lower + (state_p if is_defensive[i] > zero else state_q)
            is_drawn = (lower <= threshold) & (threshold < upper)
            drawn_p[i] += state_p if is_drawn else zero
            drawn_q[i] += state_q if is_drawn else zero
            code[i] += (upper <= threshold) & (upper < total[i])
    for i in range(n):
        ratios[i] *= drawn_q[i] / (q_total[i] + real(_TINY)) * p_total[i] / drawn_p[i]


@compile_subroutine
def _fill_uniforms(buffers: Buffers, generator: np.uint32, seed: np.uint64, is_lattice: bool, count: int) -> None:
    uniforms, unit = buffers.uniforms, np.float32(2.0**-24)
    if not is_lattice:
        for i in range(count):
            uniforms[i] = np.int32(_hash_counter(seed, i) >> np.uint64(40)) * np.float64(unit)
        return
    shifts, points = buffers.offsets[0], buffers.points
    for i in range(BLOCK_SIZE):
        shifts[i] = _hash_counter(seed, i) >> np.uint64(32) if i < REPLICATE_COUNT else shifts[i - REPLICATE_COUNT]
    for start in range(0, count, BLOCK_SIZE):
        block, block_points = uniforms[start:], points[start:]
        for i in range(min(BLOCK_SIZE, count - start)):
            block[i] = np.float32(np.int32(np.uint32(block_points[i] * generator + shifts[i]) >> 8)) * unit


@compile_subroutine
def _repeat_prefix(array: ndarray, count: int, total_count: int) -> None:
    for start in range(count, total_count, count):
        copy = array[start:]
        for i in range(count):
            copy[i] = array[i]


@compile_subroutine
def _sum_weights(weights: ndarray, count: int) -> float:
    a, b, c, d = 0.0, 0.0, 0.0, 0.0  # Independent sums, since each addition waits for the previous one.
    for quad in range(count // 4):
        a, b = a + weights[4 * quad], b + weights[4 * quad + 1]
        c, d = c + weights[4 * quad + 2], d + weights[4 * quad + 3]
    for i in range(count & ~3, count):
        a += weights[i]
    return a + b + c + d


@compile_subroutine
def _sum_quotients(weights: ndarray, ratios: ndarray, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += weights[i] / ratios[i] if weights[i] else 0.0
    return total


@compile_subroutine
def _sum_by_state(codes: ndarray, weights: ndarray, count: int, sums: ndarray) -> None:
    """Add each weight to `sums`, by state and replicate. Enumeration leaves `codes` in runs of equal length."""
    run_length = 1
    while run_length < count and codes[run_length] == 0:
        run_length += 1
    for run_start in range(0, count, run_length):
        state_sums, run = sums[codes[run_start] * REPLICATE_COUNT :], weights[run_start:]
        for start in range(0, run_length - REPLICATE_COUNT + 1, REPLICATE_COUNT):
            for i in range(REPLICATE_COUNT):
                state_sums[i] += run[np.uint64(start + i)]
        for i in range(run_length - run_length % REPLICATE_COUNT, run_length):
            state_sums[0] += run[i]  # Only an exact pass has a remainder, and it has no replicates.


@numba.njit(inline="always")  # Each level of calls would compile the subroutines once more.
def _run_pass(
    model: Model, profiles: Profiles, index: int, buffers: Buffers, seed: np.uint64, mode: int, initial_count: int
) -> tuple[int, float]:
    """Return the number of particles and the log of their total weight. The weights are left normalized."""
    row, roles, factors = profiles.codes[index], profiles.roles[index], profiles.factors[index]
    weights, ratios, total = buffers.weights, buffers.ratios, buffers.scratch[0]
    count, scale, log_total, dimension = initial_count, 1.0 / initial_count, math.log(initial_count), 0
    for i in range(count):
        weights[i], ratios[i] = 1.0, 1.0
    for i in range(count if mode == RUN_CHAIN else 0):
        buffers.is_defensive[i] = _draw_uniform(~seed, i) < _DEFENSIVE_SHARE
    last_position = len(model.steps) - 1
    while last_position > 0 and roles[model.steps[last_position].slot] == SKIP:
        last_position -= 1
    for position in range(last_position + 1):
        step = model.steps[position]
        role, code, state_count = roles[step.slot], buffers.codes[step.slot], step.state_count
        if role == SKIP:
            continue
        if role == DRAW:
            _fill_uniforms(buffers, model.generators[dimension], seed + step.key, mode <= ESTIMATE, initial_count)
            # The copies of a particle share their random numbers, which reduces the variance between target states.
            _repeat_prefix(buffers.uniforms, initial_count, count)
            dimension += 1
        # Without `ratios`, exploration would make an observation with a rare cause seem common.
        mass_before = scale * _sum_quotients(weights, ratios, count) if mode == TRAIN and role == SCORE else 0.0
        for start in range(0, count, BLOCK_SIZE):
            n, block = min(BLOCK_SIZE, count - start), weights[start:]
            if _compute_masses(model, step, row, roles, buffers, start, n):
                return count, np.nan
            if role == DRAW:
                first = model.state_offsets[position]
                _draw_states(factors[first : first + state_count], buffers, first, code[start:], start, n)
                continue
            for k in range(state_count - 1 if role == ENUMERATE else 0, -1, -1):
                mass = buffers.logits[k if role == ENUMERATE else row[step.slot]]
                if k:
                    copy = weights[k * count + start :]
                    for i in range(n):
                        copy[i] = block[i] * scale * (mass[i] / total[i])
                else:
                    for i in range(n):
                        block[i] *= scale * (mass[i] / total[i])
        if role == DRAW:
            continue
        if role == ENUMERATE:
            if initial_count > 1:
                _repeat_prefix(ratios, count, count * state_count)
            # After the last step, an estimate reads only the target's codes.
            for earlier in range(0 if mode == ESTIMATE and position == last_position else position):
                if roles[model.steps[earlier].slot] >= DRAW:
                    _repeat_prefix(buffers.codes[model.steps[earlier].slot], count, count * state_count)
            for k in range(state_count):
                copy_codes = code[k * count :]
                for i in range(count):
                    copy_codes[i] = k
            count *= state_count
        if mass_before:
            buffers.likelihoods[position] = _sum_quotients(weights, ratios, count) / mass_before
        likelihood = _sum_weights(weights, count)
        if not likelihood > 1e-290:
            return count, -np.inf if likelihood == 0 else np.nan
        scale, log_total = 1.0 / likelihood, log_total + math.log(likelihood)
    for i in range(count if initial_count > 1 else 0):
        weights[i] /= (1 - _DEFENSIVE_SHARE) * ratios[i] + _DEFENSIVE_SHARE
    weight_sum = _sum_weights(weights, count)
    for i in range(count):
        weights[i] *= 1 / weight_sum
    return count, log_total + math.log(scale * weight_sum)


@compile_subroutine
def _update_factors(model: Model, roles: ndarray, factors: ndarray, buffers: Buffers, count: int, size: float) -> None:
    """One step of iterative proportional fitting toward the weighted particles, whose effective number is `size`."""
    weights, shares = buffers.weights, buffers.base
    for position in range(len(model.steps)):
        step, first, largest = model.steps[position], model.state_offsets[position], 0.0
        if roles[step.slot] != DRAW:
            continue
        buffers.likelihoods[position] = 1
        for k in range(step.state_count):
            code, proposal, residuals = buffers.codes[step.slot], buffers.proposals[first + k], weights[count:]
            for i in range(count):
                residuals[i] = weights[i] * proposal[i]
            expected = _sum_weights(residuals, count)
            buffers.likelihoods[position] = min(buffers.likelihoods[position], expected if expected else 1.0)
            for i in range(count):
                residuals[i] = weights[i] * (code[i] == k)
            ratio = _sum_weights(residuals, count) / max(expected, _MIN_FACTOR) if expected else 1.0
            shares[k] = factors[first + k] * (size * ratio + _PRIOR_SAMPLE_SIZE) / (size + _PRIOR_SAMPLE_SIZE)
            largest = max(largest, shares[k])
        for k in range(step.state_count):
            factors[first + k] = max(shares[k] / largest, _MIN_FACTOR) if factors[first + k] else 0.0


@compile_kernel
def run_passes(model: Model, profiles: Profiles, passes: Passes, buffers: Buffers, mode: int, target: int) -> None:
    """Run each pass, and write its results. `target` is the slot whose posterior ESTIMATE computes, or -1."""
    weights, count, log_total, previous_index = buffers.weights, 0, 0.0, -1
    for number in range(len(passes.seeds)):
        index, initial_count = passes.profile_indices[number], passes.particle_counts[number]
        seed, results, roles = mix_bits(passes.seeds[number]), passes.results[number], profiles.roles[index]
        if mode != RESAMPLE or index != previous_index:
            count, log_total = _run_pass(model, profiles, index, buffers, seed, mode, initial_count)
            for i in range(1, count if mode == RESAMPLE else 0):
                weights[i] += weights[i - 1]
        passes.log_totals[number], previous_index = log_total, index
        if not log_total > -np.inf:
            continue
        if mode >= RESAMPLE:
            selected = 0
            if mode == RESAMPLE:
                threshold, end = _draw_uniform(seed, 0) * weights[count - 1], count - 1
                while selected < end:
                    middle = (selected + end) // 2
                    selected, end = (middle + 1, end) if weights[middle] <= threshold else (selected, middle)
            else:
                for i in range(1, count):
                    selected = i if _draw_uniform(seed, i) * weights[selected] < weights[i] else selected
            for slot in range(len(roles)):
                results[slot] = buffers.codes[slot, selected] if roles[slot] >= DRAW else profiles.codes[index, slot]
            continue
        if target >= 0:
            _sum_by_state(buffers.codes[target], weights, count, results)
        for start in range(initial_count, count if initial_count > 1 else 0, initial_count):
            copy = weights[start:]
            for i in range(initial_count):
                weights[i] += copy[i]
        squares, largest = 0.0, 0.0
        for i in range(initial_count):
            squares, largest = squares + weights[i] ** 2, max(largest, weights[i])
        passes.squared_weights[number], passes.max_weights[number] = squares, largest
        if mode == TRAIN:
            _update_factors(model, roles, profiles.factors[index], buffers, count, 1 / squares)
            for position in range(len(model.steps)):
                results[position] = buffers.likelihoods[position] if roles[model.steps[position].slot] != SKIP else 1
