"""Variable elimination in linear space. Most products are tiny, so overhead dominates, and strings minimize it.

Each variable is a character, and characters sort in elimination order. A factor's scope is then its einsum subscripts,
and `min` finds its bucket.
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import count
from string import ascii_lowercase, ascii_uppercase

import numpy as np

from bayesmill.inference.exact.indexed_graph import Factor, Scope

_LETTERS = ascii_uppercase + ascii_lowercase
_PUNCTUATION = frozenset(",->")
#: One pass over all factors is fastest for small products. Larger ones are multiplied in pairs, smallest first.
_MAX_SINGLE_PASS_CELLS = 6000
#: Adding this per factor keeps a single pass within einsum's limit on operands.
_CELLS_PER_FACTOR = 240
#: The minimum work per matrix product at which BLAS is faster than einsum.
_MIN_BLAS_WORK = 1000

Operand = tuple[str, np.ndarray]
Bucket = tuple[list[str], list[np.ndarray]]


def contract_factors(factors: Sequence[Factor], order: Sequence[int], output_scope: Scope) -> np.ndarray:
    """Multiply `factors` and sum out each variable of `order`. The result has the axes of `output_scope`."""
    variables = (*order, *output_scope)
    symbols = _LETTERS if len(variables) <= len(_LETTERS) else map(chr, count(256))
    get_symbol = dict(zip(variables, symbols, strict=False)).__getitem__
    buckets: dict[str, Bucket] = {get_symbol(variable): ([], []) for variable in order}
    final_bucket: Bucket = [], []
    for scope, values in factors:
        term = "".join(map(get_symbol, scope))
        terms, arrays = buckets.get(term and min(term), final_bucket)
        terms.append(term)
        arrays.append(values)
    for terms, arrays in buckets.values():
        term = "".join(sorted(set("".join(terms))))[1:]
        values = _sum_product(terms, arrays, term)
        arrays.clear()
        terms, arrays = buckets.get(term[:1], final_bucket)
        terms.append(term)
        arrays.append(values)
    term = "".join(map(get_symbol, output_scope))
    return final_bucket[1][0] if final_bucket[0] == [term] else _sum_product(*final_bucket, term)


def _sum_product(terms: Sequence[str], arrays: Sequence[np.ndarray], output_term: str) -> np.ndarray:
    cell_count = 0
    for array in arrays:
        cell_count += array.size + _CELLS_PER_FACTOR
    if cell_count > _MAX_SINGLE_PASS_CELLS and len(terms) > 1:
        *smaller, largest = sorted(zip(terms, arrays, strict=True), key=lambda pair: pair[1].size)
        return _contract_pair(reduce(_multiply_operands, smaller), largest, output_term)
    return _run_einsum(f"{','.join(terms)}->{output_term}", arrays)


def _run_einsum(subscripts: str, arrays: Sequence[np.ndarray]) -> np.ndarray:
    """einsum with arbitrary characters as subscripts. It accepts only 52 letters, but no one product needs more."""
    if not subscripts.isascii():
        for symbol, letter in zip(sorted(set(subscripts) - _PUNCTUATION), _LETTERS, strict=False):
            subscripts = subscripts.replace(symbol, letter)
    return np.einsum(subscripts, *arrays)


def _multiply_operands(left: Operand, right: Operand) -> Operand:
    term = "".join(sorted({*left[0], *right[0]}))
    return term, _run_einsum(f"{left[0]},{right[0]}->{term}", (left[1], right[1]))


def _contract_pair(left: Operand, right: Operand, output_term: str) -> np.ndarray:
    sizes = dict(zip(left[0] + right[0], left[1].shape + right[1].shape, strict=True))
    shared = [axis for axis in output_term if axis in left[0] and axis in right[0]]
    summed = [axis for axis in sizes if axis not in output_term]
    free = [[axis for axis in term if axis in output_term and axis not in shared] for term in (left[0], right[0])]
    height, depth, width = (math.prod([sizes[axis] for axis in axes]) for axes in (free[0], summed, free[1]))
    if not summed or height * depth * width < _MIN_BLAS_WORK:
        return _run_einsum(f"{left[0]},{right[0]}->{output_term}", (left[1], right[1]))
    first = left[1].transpose([left[0].index(axis) for axis in shared + free[0] + summed]).reshape(-1, height, depth)
    second = right[1].transpose([right[0].index(axis) for axis in shared + summed + free[1]]).reshape(-1, depth, width)
    axes = shared + free[0] + free[1]
    product = (first @ second).reshape([sizes[axis] for axis in axes])
    return product.transpose([axes.index(axis) for axis in output_term])
