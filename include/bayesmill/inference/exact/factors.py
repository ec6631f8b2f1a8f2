"""Factor operations, and variable elimination that falls back to log space on underflow."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import numpy as np

from bayesmill.inference.exact.contraction import contract_factors
from bayesmill.inference.exact.indexed_graph import Factor, Scope

#: No factor or partial sum exceeds 1, so underflow has a negligible effect on a total above this.
MIN_SAFE_TOTAL = 1e-200

CombineFunction = Callable[[list[Factor], Scope], np.ndarray]


def merge_scopes(scopes: Iterable[Scope]) -> Scope:
    return tuple(dict.fromkeys([variable for scope in scopes for variable in scope]))


def align_factor(factor: Factor, scope: Scope) -> np.ndarray:
    """Return the values of `factor` with one axis per variable of the wider `scope`, for broadcasting."""
    factor_scope, values = factor
    if factor_scope == scope:
        return values
    values = values.transpose([factor_scope.index(variable) for variable in scope if variable in factor_scope])
    return values[tuple([slice(None) if variable in factor_scope else None for variable in scope])]


def to_log_factors(factors: Iterable[Factor]) -> list[Factor]:
    with np.errstate(divide="ignore"):
        return [(scope, np.log(values)) for scope, values in factors]


def log_sum_product(factors: list[Factor], output_scope: Scope) -> np.ndarray:
    """Multiply log-space `factors`, and sum out every variable that is not in `output_scope`."""
    scope = merge_scopes([output_scope, *(factor_scope for factor_scope, _ in factors)])
    smallest_first = sorted(factors, key=lambda factor: factor[1].size)
    log_values = reduce(np.add, (align_factor(factor, scope) for factor in smallest_first))
    return log_sum_exp(log_values, tuple(range(len(output_scope), len(scope))))


def log_sum_exp(log_values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    if not axes:
        return log_values
    log_max = np.maximum(log_values.max(axis=axes, keepdims=True), np.finfo(float).min)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(log_values - log_max).sum(axis=axes)) + log_max.squeeze(axes)


def sum_out_variables(
    factors: Iterable[Factor], order: Sequence[int], combine: CombineFunction = log_sum_product
) -> list[Factor]:
    """Bucket elimination: sum out each variable of `order`, and return the remaining factors."""
    step_count = len(order)
    steps = dict(zip(order, range(step_count), strict=True))
    buckets: list[list[Factor]] = [[] for _ in range(step_count + 1)]
    for factor in factors:
        buckets[min([steps.get(variable, step_count) for variable in factor[0]], default=step_count)].append(factor)
    for variable, bucket in zip(order, buckets, strict=False):
        others = {other: steps.get(other, step_count) for scope, _ in bucket for other in scope}
        del others[variable]
        scope = tuple(others)
        buckets[min(others.values(), default=step_count)].append((scope, combine(bucket, scope)))
        bucket.clear()
    return buckets[step_count]


def eliminate_variables(factors: list[Factor], order: Sequence[int], output_scope: Scope) -> tuple[np.ndarray, float]:
    """Return the distribution of `output_scope`, and the logarithm of its normalizing constant."""
    weights = contract_factors(factors, order, output_scope)
    if (total := float(weights.sum())) > MIN_SAFE_TOTAL:
        return weights / total, math.log(total)
    log_values = eliminate_in_log_space(factors, order, output_scope)
    if (log_max := float(log_values.max())) == -math.inf:
        return weights, log_max
    weights = np.exp(log_values - log_max)
    return weights / weights.sum(), log_max + math.log(weights.sum())


def eliminate_in_log_space(factors: list[Factor], order: Sequence[int], output_scope: Scope) -> np.ndarray:
    return log_sum_product(sum_out_variables(to_log_factors(factors), order), output_scope)
