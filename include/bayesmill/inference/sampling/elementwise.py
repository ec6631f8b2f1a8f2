"""Turns an arithmetic expression into a loop over several SIMD registers at a time.

LLVM's auto-vectorizer gives a long expression one register per iteration, so the processor waits for each result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

#: Four AVX2 registers.
_VECTOR_BYTES = 128
#: A loop may run on to the next multiple of this many rows, so its arrays must be that long.
LOOP_STEP = _VECTOR_BYTES // 4

_INDEX = ir.IntType(64)

type Operand = Vector | float


@dataclass(frozen=True)
class Vector:
    """Consecutive rows of float32 or float64. Each operation appends an LLVM instruction."""

    builder: Any
    value: Any

    @property
    def limits(self) -> np.finfo:
        return np.finfo(np.float32 if self.value.type.element == ir.FloatType() else np.float64)

    def __add__(self, other: Operand) -> Vector:
        return self._apply_operator(self.builder.fadd, other)

    def __sub__(self, other: Operand) -> Vector:
        return self._apply_operator(self.builder.fsub, other)

    def __mul__(self, other: Operand) -> Vector:
        return self._apply_operator(self.builder.fmul, other)

    def __truediv__(self, other: Operand) -> Vector:
        return self._apply_operator(self.builder.fdiv, other)

    def select_if_greater(self, bound: Operand, chosen: Operand, otherwise: Operand) -> Vector:
        """Return `chosen` where `self > bound`, and `otherwise` elsewhere, including where `self` is NaN."""
        mask = self.builder.fcmp_ordered(">", self.value, self._convert_operand(bound))
        return Vector(self.builder, self.builder.select(mask, *map(self._convert_operand, (chosen, otherwise))))

    def copy_sign(self, source: Operand) -> Vector:
        name = f"llvm.copysign.v{self.value.type.count}f{self.limits.bits}"
        signature = ir.FunctionType(self.value.type, [self.value.type] * 2)
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return Vector(self.builder, self.builder.call(function, [self.value, self._convert_operand(source)]))

    def shift_into_exponent(self) -> Vector:
        """Move the lowest bits into the exponent field, and clear the mantissa."""
        integers = ir.VectorType(ir.IntType(self.limits.bits), self.value.type.count)
        shifted = self.builder.shl(self.builder.bitcast(self.value, integers), integers(int(self.limits.nmant)))
        return Vector(self.builder, self.builder.bitcast(shifted, self.value.type))

    def _apply_operator(self, operator: Callable[..., Any], other: Operand) -> Vector:
        return Vector(self.builder, operator(self.value, self._convert_operand(other), flags=["contract"]))

    def _convert_operand(self, operand: Operand) -> Any:
        return operand.value if isinstance(operand, Vector) else self.value.type(float(operand))


def compile_elementwise(expression: Callable[..., tuple[Vector, ...]]) -> Any:
    """Return a function `(n, operands)` for kernels, which evaluates `expression` on rows 0 to n.

    `operands` is a tuple of contiguous arrays and scalars. The results are stored in its leading arrays.
    """

    @intrinsic
    def run_loop(_typing: Any, row_count: Any, operands: Any) -> Any:
        real = operands[0].dtype

        def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            vector_type = ir.VectorType(context.get_data_type(real), lane_count := _VECTOR_BYTES * 8 // real.bitwidth)

            def prepare_operand(operand_type: Any, value: Any) -> Any:
                if isinstance(operand_type, types.Array):
                    return context.make_array(operand_type)(context, builder, value).data
                scalar = context.cast(builder, value, operand_type, real)
                first = builder.insert_element(vector_type(None), scalar, _INDEX(0))
                return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lane_count)(None))

            sources = list(map(prepare_operand, operands, cgutils.unpack_tuple(builder, arguments[1]), strict=True))
            with cgutils.for_range_slice(builder, _INDEX(0), arguments[0], _INDEX(lane_count)) as (row, _):

                def get_address(array: Any) -> Any:
                    return builder.bitcast(builder.gep(array, [row]), vector_type.as_pointer())

                values = [
                    source if source.type == vector_type else builder.load(get_address(source), align=4)
                    for source in sources
                ]
                results = expression(*(Vector(builder, value) for value in values))
                for array, result in zip(sources, results, strict=False):
                    builder.store(result.value, get_address(array), align=4)
            return context.get_dummy_value()

        return types.none(types.int64, operands), generate_code

    return run_loop
