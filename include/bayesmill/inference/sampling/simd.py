"""Operations written as LLVM vector instructions, because the auto-vectorizer does not generate them.

LLVM splits a vector into the processor's register width. They read up to `VECTOR_PADDING` values past a table's end.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

VECTOR_PADDING = 8
#: The number of rows that `gather_sum` processes per call.
UNROLLED_ROWS = 4
#: The number of rows that `compute_buckets` and `gather_bytes` process per call.
VECTOR_ROWS = 32
#: The number of leading bits of a random number that select its bucket.
BUCKET_BITS = 16

_DOUBLE, _INDEX = ir.DoubleType(), ir.IntType(64)
_ROW_VECTOR = ir.VectorType(ir.IntType(32), VECTOR_ROWS)
#: The order in which one AVX2 shuffle packs 64-bit lanes into 32-bit ones. It is its own inverse.
_SHUFFLE_ORDER = [start + lane for start in range(0, VECTOR_ROWS, 8) for lane in (0, 1, 4, 5, 2, 3, 6, 7)]


def _get_vector_pointer(builder: Any, data: Any, offset: Any, lane_count: int) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), ir.VectorType(data.type.pointee, lane_count).as_pointer())


def _get_arrays(context: Any, builder: Any, signature: Any, arguments: Any, indices: Iterable[int]) -> list[Any]:
    return [context.make_array(signature.args[index])(context, builder, arguments[index]) for index in indices]


def _build_vector(builder: Any, scalars: list[Any]) -> Any:
    vector = ir.VectorType(scalars[0].type, len(scalars))(None)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, _INDEX(lane))
    return vector


def _build_mix(builder: Any, bits: Any, multiply_last: Any) -> Any:
    """`mix_bits` up to its last xorshift, for a scalar or a vector."""
    bits = builder.mul(_build_xorshift(builder, bits, 30), bits.type(0xBF58476D1CE4E5B9))
    return multiply_last(_build_xorshift(builder, bits, 27), 0x94D049BB133111EB)


def _build_xorshift(builder: Any, bits: Any, shift: int) -> Any:
    return builder.xor(bits, builder.lshr(bits, bits.type(shift)))


def _build_high_product(builder: Any, bits: Any, multiplier: int) -> Any:
    """The high 32 bits of each 64-bit product. AVX2 has no 64-bit multiplication, and LLVM emulates all of it."""

    def select_halves(vector: Any, half: int) -> Any:
        halves = builder.bitcast(vector, ir.VectorType(_ROW_VECTOR.element, 2 * VECTOR_ROWS))
        return builder.shuffle_vector(halves, halves, _ROW_VECTOR([2 * lane + half for lane in _SHUFFLE_ORDER]))

    high, low = divmod(multiplier, 2**32)
    product = select_halves(builder.mul(builder.and_(bits, bits.type(2**32 - 1)), bits.type(low)), 1)
    for half, factor in enumerate((high, low)):
        product = builder.add(product, builder.mul(select_halves(bits, half), _ROW_VECTOR(factor)))
    return builder.shuffle_vector(product, product, _ROW_VECTOR(_SHUFFLE_ORDER))


@intrinsic
def mix_bits(_typing: Any, bits: Any) -> Any:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        mixed = _build_mix(builder, arguments[0], lambda bits, multiplier: builder.mul(bits, _INDEX(multiplier)))
        return _build_xorshift(builder, mixed, 31)

    return types.uint64(types.uint64), generate_code


@intrinsic
def compute_buckets(
    _typing: Any, seeds: Any, codes: Any, axes: Any, buckets: Any, row: Any, key: Any, bucket_count: Any, shift: Any
) -> Any:
    """buckets[i] = (Σ codes[slot, i] · stride << shift) + the bucket of mix_bits(seeds[i] + key), for i from `row`.

    Each row of `axes` is a slot and a stride. The last xorshift of `mix_bits` changes none of the leading bits.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        seeds, codes, axes, buckets = _get_arrays(context, builder, signature, arguments, range(4))
        row, key, bucket_count, shift = arguments[4:]

        def broadcast_scalar(scalar: Any) -> Any:
            return _build_vector(builder, [scalar] * VECTOR_ROWS)

        def load_rows(array: Any, offset: Any) -> Any:
            return builder.load(_get_vector_pointer(builder, array.data, offset, VECTOR_ROWS), align=4)

        bits = builder.add(load_rows(seeds, row), broadcast_scalar(key))
        high_bits = _build_mix(builder, bits, partial(_build_high_product, builder))
        scaled = builder.mul(builder.lshr(high_bits, _ROW_VECTOR(32 - BUCKET_BITS)), broadcast_scalar(bucket_count))
        total = cgutils.alloca_once_value(builder, builder.lshr(scaled, _ROW_VECTOR(BUCKET_BITS)))
        with cgutils.for_range(builder, builder.extract_value(axes.shape, 0)) as loop:
            axis = builder.gep(axes.data, [builder.mul(loop.index, _INDEX(2))])
            slot, stride = (builder.load(builder.gep(axis, [_INDEX(column)])) for column in range(2))
            slot_offset = builder.mul(builder.zext(slot, _INDEX), builder.extract_value(codes.shape, 1))
            parent = load_rows(codes, builder.add(slot_offset, row))
            term = builder.mul(parent, broadcast_scalar(builder.shl(stride, shift)))
            builder.store(builder.add(builder.load(total), term), total)
        builder.store(builder.load(total), _get_vector_pointer(builder, buckets.data, row, VECTOR_ROWS), align=4)
        return context.get_dummy_value()

    return types.none(seeds, codes, axes, buckets, types.int64, types.uint64, types.uint32, types.uint32), generate_code


@intrinsic
def gather_bytes(_typing: Any, table: Any, indices: Any, narrow: Any, wide: Any, row: Any) -> Any:
    """narrow[i] = wide[i] = table[indices[i]], for i from `row`. Return a bit mask of the negative entries."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table, indices, narrow, wide = _get_arrays(context, builder, signature, arguments, range(4))
        row, first = arguments[4], builder.gep(indices.data, [arguments[4]])
        offsets = (builder.zext(builder.load(builder.gep(first, [_INDEX(i)])), _INDEX) for i in range(VECTOR_ROWS))
        entries = _build_vector(builder, [builder.load(builder.gep(table.data, [offset])) for offset in offsets])
        for target, vector in ((narrow, entries), (wide, builder.zext(entries, _ROW_VECTOR))):
            builder.store(vector, _get_vector_pointer(builder, target.data, row, VECTOR_ROWS), align=1)
        is_negative = builder.icmp_signed("<", entries, entries.type(None))
        return builder.zext(builder.bitcast(is_negative, ir.IntType(VECTOR_ROWS)), _INDEX)

    return types.int64(table, indices, narrow, wide, types.int64), generate_code


@intrinsic
def count_less_equal(_typing: Any, values: Any, offset: Any, bound: Any, mask: Any) -> Any:
    """Count the lanes of `values[offset : offset + 8] <= bound` whose bit is set in `mask`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = _get_arrays(context, builder, signature, arguments, [0])[0].data
        vector = builder.load(_get_vector_pointer(builder, data, arguments[1], 8), align=8)
        flags = builder.fcmp_ordered("<=", vector, _build_vector(builder, [arguments[2]] * 8))
        return builder.ctpop(builder.and_(builder.zext(builder.bitcast(flags, ir.IntType(8)), _INDEX), arguments[3]))

    return types.int64(values, types.int64, types.float64, types.int64), generate_code


def _define_gather_sum(lane_count: int) -> Any:
    @intrinsic
    def gather_sum(_typing: Any, values: Any, offsets: Any, table_count: Any, sums: Any, row: Any) -> Any:
        """sums[lane, i] = Σ values[offsets[t, i] + lane] over t < table_count, for `UNROLLED_ROWS` i from `row`."""

        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            source, index, target = _get_arrays(context, builder, signature, arguments, (0, 1, 3))
            stride, first_row = builder.extract_value(index.shape, 1), arguments[4]
            zero = ir.VectorType(_DOUBLE, lane_count)(None)
            totals = [cgutils.alloca_once_value(builder, zero) for _ in range(UNROLLED_ROWS)]
            with cgutils.for_range(builder, arguments[2]) as loop:
                table_offsets = builder.gep(index.data, [builder.add(builder.mul(loop.index, stride), first_row)])
                for i, total in enumerate(totals):
                    offset = builder.zext(builder.load(builder.gep(table_offsets, [_INDEX(i)])), _INDEX)
                    vector = builder.load(_get_vector_pointer(builder, source.data, offset, lane_count), align=8)
                    builder.store(builder.fadd(builder.load(total), vector), total)
            by_row = [builder.load(total) for total in totals]
            for lane in range(lane_count):
                by_lane = _build_vector(builder, [builder.extract_element(total, _INDEX(lane)) for total in by_row])
                offset = builder.add(builder.mul(_INDEX(lane), stride), first_row)
                builder.store(by_lane, _get_vector_pointer(builder, target.data, offset, UNROLLED_ROWS), align=8)
            return context.get_dummy_value()

        return types.none(values, offsets, types.int64, sums, types.int64), generate_code

    return gather_sum


gather_sum_4_lanes, gather_sum_8_lanes = _define_gather_sum(4), _define_gather_sum(8)
