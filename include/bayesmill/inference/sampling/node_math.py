"""Evaluates a logit node on a block of rows, in float32 or float64. All sampling kernels share these subroutines.

Arrays have one row per state k or hidden unit, and one column per sampled row. Columns are processed up to the next
multiple of `LOOP_STEP` after `n`. Results have eight digits at most, or fifteen with `is_precise`.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import ndarray

from bayesmill.inference.sampling.compiler import compile_subroutine
from bayesmill.inference.sampling.elementwise import Vector, compile_elementwise

#: `sum_terms` processes this many lanes of this many rows.
TILE_SIZE = 8
#: tanh of this rounds to 1 in float64.
_MAX_TANH_INPUT = 20

_INDEX = ir.IntType(64)


def get_min_exponent(dtype: Any) -> float:
    """Return the x at and below which `exponentiate_logits` rounds e^x to 0, with a margin above subnormal numbers."""
    return 0.9 * math.log(np.finfo(dtype).tiny)


def _evaluate_polynomial(coefficients: Sequence[float], x: Vector) -> Vector:
    """`coefficients` starts with the constant term."""
    *lower, second, leading = coefficients
    return reduce(lambda total, coefficient: total * x + coefficient, reversed(lower), x * leading + second)


def _reduce_range(x: Vector) -> tuple[Vector, Vector]:
    """Return 2^m and r such that e^x = 2^m · e^r and |r| ≤ ½ log 2."""
    # Adding this rounds to an integer, and leaves its biased exponent in the low bits.
    rounding_bias = 1.5 * 2.0**x.limits.nmant + x.limits.maxexp - 1
    rounded = x * (1 / math.log(2)) + rounding_bias
    return rounded.shift_into_exponent(), x - (rounded - rounding_bias) * math.log(2)


def _build_mass(
    is_precise: bool, _mass: Vector, total: Vector, logit: Vector, max_logit: Vector, exponent: Vector
) -> tuple[Vector, Vector]:
    x = exponent * (logit - max_logit)
    (power_of_two, r), degree = _reduce_range(x), 6 if x.limits.bits == 32 else 12 if is_precise else 7
    series = _evaluate_polynomial([1 / math.factorial(power) for power in range(degree + 1)], r)
    mass = x.select_if_greater(get_min_exponent(x.limits.dtype), series * power_of_two, 0)
    return mass, total + mass


def _build_tanh(order: int, x: Vector) -> tuple[Vector]:
    """From the Padé approximant e^r ≈ (even + odd) / (even - odd), which needs no further division."""
    negative = x.copy_sign(-1)
    power_of_two, r = _reduce_range(negative.select_if_greater(-_MAX_TANH_INPUT, negative, -_MAX_TANH_INPUT) * 2)
    coefficients = [math.perm(2 * order - power, order) / math.factorial(power) for power in range(order + 1)]
    even, odd = _evaluate_polynomial(coefficients[::2], r * r), r * _evaluate_polynomial(coefficients[1::2], r * r)
    scaled = power_of_two * (even + odd)
    return (((even - odd - scaled) / (even - odd + scaled)).copy_sign(x),)


def _build_weighted_sum(total: Vector, *pairs: Vector) -> tuple[Vector]:
    return (sum((weight * feature for weight, feature in zip(pairs[::2], pairs[1::2], strict=True)), total),)


_add_mass, _add_precise_mass = (compile_elementwise(partial(_build_mass, flag)) for flag in (False, True))
_apply_tanh, _apply_precise_tanh = (compile_elementwise(partial(_build_tanh, order)) for order in (3, 5))
_apply_square = compile_elementwise(lambda x: (x * x,))
_add_products = compile_elementwise(_build_weighted_sum)
# Adding 0 prevents a masked store, which is slow on AMD processors.
_update_maximum = compile_elementwise(lambda maximum, x: (x.select_if_greater(maximum, x, maximum) + 0,))
#: Operands: the target, and an array or a scalar.
assign_rows = compile_elementwise(lambda _target, source: (source,))
add_rows = compile_elementwise(lambda target, source: (target + source,))
divide_rows = compile_elementwise(lambda target, source: (target / source,))


@compile_subroutine
def apply_activations(inputs: ndarray, tanh_count: int, unit_count: int, n: int, is_precise: bool) -> None:
    """The first `tanh_count` units are tanh, and the others squares."""
    for unit in range(unit_count):
        if unit >= tanh_count:
            _apply_square(n, (inputs[unit],))
        elif is_precise:
            _apply_precise_tanh(n, (inputs[unit],))
        else:
            _apply_tanh(n, (inputs[unit],))


@compile_subroutine
def add_readout(logit: ndarray, weights: ndarray, features: ndarray, unit_count: int, n: int) -> None:
    """logit += Σ weights[unit] · features[unit], for one state."""
    for unit in range(0, unit_count - 3, 4):  # Unrolled by 4, to load and store the logit less often.
        a, b, c, d = features[unit], features[unit + 1], features[unit + 2], features[unit + 3]
        _add_products(n, (logit, weights[unit], a, weights[unit + 1], b, weights[unit + 2], c, weights[unit + 3], d))
    for unit in range(unit_count & ~3, unit_count):
        _add_products(n, (logit, weights[unit], features[unit]))


@compile_subroutine
def find_max_logits(logits: ndarray, state_count: int, max_logit: ndarray, n: int) -> None:
    assign_rows(n, (max_logit, logits[0]))
    for k in range(1, state_count):
        _update_maximum(n, (max_logit, logits[k]))


@compile_subroutine
def exponentiate_logits(
    logits: ndarray,
    state_count: int,
    max_logit: ndarray,
    exponent: float,
    masses: ndarray,
    total: ndarray,
    n: int,
    is_precise: bool,
) -> None:
    """masses = exp(exponent · (logits - max_logit)), so that softmax(exponent · logits) = masses / total."""
    assign_rows(n, (total, 0.0))
    for k in range(state_count):
        if is_precise:
            _add_precise_mass(n, (masses[k], total, logits[k], max_logit, exponent))
        else:
            _add_mass(n, (masses[k], total, logits[k], max_logit, exponent))


@intrinsic
def sum_terms(
    _typing: Any, values: Any, offsets: Any, term_count: Any, base: Any, sums: Any, lane: Any, row: Any
) -> Any:
    """sums[k, i] = base[k] + Σ values[offsets[t, i] + k] over t < term_count, for the tile at (`lane`, `row`)."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, index, initial, target = (
            context.make_array(signature.args[n])(context, builder, arguments[n]) for n in (0, 1, 3, 4)
        )
        vector_pointer = ir.VectorType(context.get_data_type(values.dtype), TILE_SIZE).as_pointer()
        first_lane, first_row = arguments[5:]

        def get_address(array: Any, index: Any, column: Any) -> Any:
            row_start = builder.mul(index, builder.extract_value(array.shape, 1))
            return builder.gep(array.data, [builder.add(row_start, column)])

        def load_vector(pointer: Any) -> Any:
            return builder.load(builder.bitcast(pointer, vector_pointer), align=4)

        start, lanes = load_vector(builder.gep(initial.data, [first_lane])), builder.gep(source.data, [first_lane])
        totals = [cgutils.alloca_once_value(builder, start) for _ in range(TILE_SIZE)]
        with cgutils.for_range(builder, arguments[2]) as loop:
            term_offsets = get_address(index, loop.index, first_row)
            for i, total in enumerate(totals):
                offset = builder.zext(builder.load(builder.gep(term_offsets, [_INDEX(i)])), _INDEX)
                builder.store(builder.fadd(builder.load(total), load_vector(builder.gep(lanes, [offset]))), total)
        for k, vector in enumerate(_transpose_tile(builder, [builder.load(total) for total in totals])):
            address = get_address(target, builder.add(first_lane, _INDEX(k)), first_row)
            builder.store(vector, builder.bitcast(address, vector_pointer), align=4)
        return context.get_dummy_value()

    return types.none(values, offsets, types.int64, base, sums, types.int64, types.int64), generate_code


def _transpose_tile(builder: Any, vectors: list[Any]) -> list[Any]:
    """Swap the off-diagonal blocks of size 1, 2 and 4."""
    mask_type = ir.VectorType(ir.IntType(32), TILE_SIZE)
    for size in (1, 2, 4):
        low = [TILE_SIZE + k - size if k & size else k for k in range(TILE_SIZE)]
        masks = mask_type(low), mask_type([k + size for k in low])
        vectors = [
            builder.shuffle_vector(vectors[i & ~size], vectors[i | size], masks[bool(i & size)])
            for i in range(TILE_SIZE)
        ]
    return vectors
