"""Compiled variable elimination that prunes and orders the network separately for each profile.

A batch needs every variable that any of its profiles needs, whereas one profile often leaves a tiny problem.
"""

from collections.abc import Iterator, Mapping
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from bayesmill.inference.exact.factors import MIN_SAFE_TOTAL
from bayesmill.inference.exact.indexed_graph import IndexedGraph
from bayesmill.inference.sampling.compiler import compile_kernel, compile_subroutine

#: The cell limits for one product and for all messages of one profile. Untouched pages use no physical memory.
MAX_PRODUCT_CELLS, MAX_MESSAGE_CELLS = 2**21, 2**23
#: The same limits for a single query. Above them, a better order and BLAS make NumPy faster.
MAX_QUERY_PRODUCT_CELLS, MAX_QUERY_MESSAGE_CELLS = 2**18, 2**18
#: log₂(`MAX_PRODUCT_CELLS`).
_MAX_AXES = 21
_BLOCK_ROWS = 256
_NO_INDEX = -1

#: A node's parents, the node itself and its children are links[parents:own], links[own] and links[own + 1 : end].
#: Eliminating it costs `cost_factor` per cell of the product.
_NODE_DTYPE = np.dtype(
    [("cost_factor", "f8"), *((name, "i8") for name in ("size", "table", "states", "parents", "own", "end"))]
)
#: Per-profile state. `axes` is the head of a linked list of the factor axes over this variable. A stale `cost` is NaN.
_VARIABLE_DTYPE = np.dtype([("cost", "f8"), *((name, "i8") for name in ("mark", "axes", "stride", "position"))])
#: A factor's cells begin at values[start], and its axes are axes[first:last]. A consumed factor has no axes.
_FACTOR_DTYPE = np.dtype([(name, "i8") for name in ("start", "first", "last")])
_AXIS_DTYPE = np.dtype([(name, "i8") for name in ("variable", "stride", "factor", "next")])
_BARREN, _NEEDED, _RELEVANT = range(3)


class _KernelState(NamedTuple):
    nodes: ndarray
    links: ndarray
    #: For each state of each node, whether some parent configuration gives it probability 0.
    has_zero_entry: ndarray
    #: All tables, followed by a buffer for messages from `message_offset`.
    values: ndarray
    message_offset: int
    variables: ndarray
    factors: ndarray
    axes: ndarray
    queue: ndarray
    scope: ndarray
    product: ndarray
    offsets: ndarray


def iter_kernel_posteriors(
    graph: IndexedGraph, target: int, codes: Mapping[int, ndarray], profile_count: int
) -> Iterator[tuple[slice, ndarray]]:
    """Yield blocks of posteriors. A profile that is impossible, near underflow or over the cell limits gets NaN."""
    state = _allocate_state(graph, MAX_PRODUCT_CELLS, MAX_MESSAGE_CELLS, cost_exponent=1)
    for start in range(0, profile_count, _BLOCK_ROWS):
        rows = slice(start, min(start + _BLOCK_ROWS, profile_count))
        block = np.full((rows.stop - start, len(graph.nodes)), _NO_INDEX, dtype=np.int32)
        for node, column in codes.items():
            block[:, node] = column[rows]
        posteriors = np.full((len(block), graph.sizes[target]), np.nan)
        _compute_posteriors(state, target, block, posteriors.reshape(-1))
        yield rows, posteriors


class QueryKernel:
    """Answers one query at a time. Not thread-safe, and not reusable after an exception."""

    def __init__(self, graph: IndexedGraph) -> None:
        self._graph = graph
        # With few observations, ordering by message size alone eliminates a variable of many states too early.
        self._state = _allocate_state(graph, MAX_QUERY_PRODUCT_CELLS, MAX_QUERY_MESSAGE_CELLS, cost_exponent=0.5)
        self._codes = np.full((1, len(graph.nodes)), _NO_INDEX, dtype=np.int32)
        self._code_view = self._codes[0].data  # Item assignment is faster on a memoryview.
        for node, code in graph.tilt_evidence.items():
            self._code_view[node] = code

    def compute_posterior(self, target: str, evidence: Mapping[str, int]) -> ndarray | None:
        """Return None if `target` is known, or if `evidence` is impossible, near underflow or over the cell limits."""
        indices, codes = self._graph.indices, self._code_view
        if target in evidence or (state_count := self._graph.sizes[indices[target]]) == 1:
            return None
        for name, code in evidence.items():
            codes[indices[name]] = code
        posterior = np.empty(state_count)
        solved_count = _compute_posteriors(self._state, indices[target], self._codes, posterior)
        for name in evidence:
            codes[indices[name]] = _NO_INDEX
        return posterior if solved_count else None


def _allocate_state(
    graph: IndexedGraph, max_product_cells: int, max_message_cells: int, cost_exponent: float
) -> _KernelState:
    """A `cost_exponent` of 1 orders variables by the size of their message, and 0 by the size of their product."""
    count, tables = len(graph.nodes), [np.ravel(np.asarray(table)) for table in graph.tables]
    links = [[*graph.families[node][:-1], node, *graph.children[node]] for node in range(count)]
    nodes = np.zeros(count, _NODE_DTYPE)
    for field, parts in (("table", tables), ("states", graph.min_probabilities), ("parents", links)):
        nodes[field] = list(accumulate(map(len, parts), initial=0))[:-1]
    nodes["size"], nodes["end"] = graph.sizes[:count], nodes["parents"] + list(map(len, links))
    nodes["own"] = nodes["end"] - list(map(len, graph.children)) - 1
    nodes["cost_factor"] = 1 / nodes["size"] ** cost_exponent
    free_offset = sum(map(len, tables))
    values = np.empty(free_offset + max_message_cells)
    np.concatenate(tables, out=values[:free_offset])
    return _KernelState(
        nodes,
        np.array(list(chain(*links))),
        np.concatenate(graph.min_probabilities) == 0,
        values,
        free_offset,
        variables=np.zeros(count, _VARIABLE_DTYPE),
        factors=np.zeros(2 * count, _FACTOR_DTYPE),
        axes=np.zeros(nodes["end"][-1] + _MAX_AXES * count, _AXIS_DTYPE),
        queue=np.zeros(count, np.int64),
        scope=np.zeros(count, np.int64),
        product=np.empty(max_product_cells),
        offsets=np.empty(max_product_cells, np.uint32),
    )


@compile_kernel
def _compute_posteriors(state: _KernelState, target: int, block: ndarray, posteriors: ndarray) -> int:
    """Write the posterior of each row that can be solved to the flat `posteriors`, and count those rows."""
    state_count, solved_count = state.nodes[target].size, 0
    for row in range(len(block)):
        total = 0.0
        if _eliminate_variables(state, target, block[row]):
            for code in range(state_count):
                total += state.product[code]
        if total > MIN_SAFE_TOTAL:
            solved_count += 1
            for code in range(state_count):
                posteriors[row * state_count + code] = state.product[code] / total
    return solved_count


@compile_subroutine
def _propagate_mark(
    state: _KernelState, codes: ndarray, index: int, count: int, mark: int, include_children: bool
) -> int:
    """Mark and enqueue the hidden parents of queue[index:count], and optionally the needed children of hidden nodes."""
    while index < count:
        node = state.nodes[state.queue[index]]
        for link in range(node.parents, node.end if include_children and codes[state.queue[index]] < 0 else node.own):
            other = state.links[link]
            if state.variables[other].mark == mark - 1 and (link > node.own or codes[other] < 0):
                state.variables[other].mark, state.queue[count] = mark, other
                count += 1
        index += 1
    return count


@compile_subroutine
def _prune_nodes(state: _KernelState, target: int, codes: ndarray) -> int:
    """Enqueue and count the nodes that affect `target` or could make the profile impossible."""
    count = 0
    for node in range(len(codes)):
        variable = state.variables[node]
        variable.mark, variable.axes, variable.stride = _BARREN, _NO_INDEX, 0
        if codes[node] >= 0 or node == target:
            variable.mark, state.queue[count] = _NEEDED, node
            count += 1
    _propagate_mark(state, codes, 0, count, _NEEDED, False)
    state.variables[target].mark, state.queue[0] = _RELEVANT, target
    count = relevant = _propagate_mark(state, codes, 0, 1, _RELEVANT, True)
    for node in range(len(codes)):
        is_constraint = codes[node] >= 0 and state.has_zero_entry[state.nodes[node].states + codes[node]]
        if is_constraint and state.variables[node].mark != _RELEVANT:
            state.variables[node].mark, state.queue[count] = _RELEVANT, node
            count += 1
    return _propagate_mark(state, codes, relevant, count, _RELEVANT, False)


@compile_subroutine
def _add_axis(state: _KernelState, factor: int, variable: int, stride: int) -> None:
    index = state.factors[factor].last
    axis = state.axes[index]
    axis.variable, axis.stride, axis.factor, axis.next = variable, stride, factor, state.variables[variable].axes
    state.variables[variable].axes, state.variables[variable].cost = index, np.nan
    state.factors[factor].last += 1


@compile_subroutine
def _add_factor(state: _KernelState, factor: int, start: int, first: int) -> None:
    state.factors[factor].start, state.factors[factor].first, state.factors[factor].last = start, first, first


@compile_subroutine
def _eliminate_variables(state: _KernelState, target: int, codes: ndarray) -> bool:
    """Write the unnormalized posterior to `product`. Return False if the profile is impossible or too large."""
    count, hidden_count, axes, free_offset = _prune_nodes(state, target, codes), 0, 0, state.message_offset
    for factor in range(count):
        node_index, stride = state.queue[factor], 1
        node = state.nodes[node_index]
        _add_factor(state, factor, node.table, axes)
        for link in range(node.own, node.parents - 1, -1):
            member = state.links[link]
            if codes[member] < 0:
                _add_axis(state, factor, member, stride)
            else:
                state.factors[factor].start += stride * codes[member]
            stride *= state.nodes[member].size
        if axes == state.factors[factor].last and state.values[state.factors[factor].start] == 0:
            return False
        axes = state.factors[factor].last
        if codes[node_index] < 0 and node_index != target:
            state.queue[hidden_count] = node_index
            hidden_count += 1
    for factor in range(count, count + hidden_count):
        variable = _pop_min_cost_variable(state, count + hidden_count - factor)
        width, cells = _multiply_factors(state, variable)
        size = state.nodes[variable].size
        if not cells or free_offset + cells > len(state.values):
            return False
        for cell in range(cells // size):
            total = 0.0
            for code in range(size):
                total += state.product[np.uint64(cell * size + code)]
            state.values[np.uint64(free_offset + cell)] = total
        # A scalar message scales all states equally, so it matters only if it is 0.
        if width == 1 and state.values[free_offset] == 0:
            return False
        _add_factor(state, factor, free_offset, axes)
        stride = 1
        for index in range(1, width):
            _add_axis(state, factor, state.scope[index], stride)
            stride *= state.nodes[state.scope[index]].size
        free_offset, axes = free_offset + stride, state.factors[factor].last
    return _multiply_factors(state, target)[1] > 0


@compile_subroutine
def _pop_min_cost_variable(state: _KernelState, hidden_count: int) -> int:
    """Remove and return the variable of queue[:hidden_count] with the lowest cost."""
    best, min_cost = 0, np.inf
    for index in range(hidden_count):
        variable = state.variables[state.queue[index]]
        if np.isnan(variable.cost):
            variable.cost = _compute_cost(state, state.queue[index])
        if variable.cost < min_cost:
            best, min_cost = index, variable.cost
    chosen, state.queue[best] = state.queue[best], state.queue[hidden_count - 1]
    return chosen


@compile_subroutine
def _compute_cost(state: _KernelState, variable: int) -> float:
    """Return the cell count of the product over `variable`, times its `cost_factor`."""
    width, cells, next_axis = 0, state.nodes[variable].cost_factor, state.variables[variable].axes
    while next_axis != _NO_INDEX:
        factor, next_axis = state.factors[state.axes[next_axis].factor], state.axes[next_axis].next
        for index in range(factor.first, factor.last):
            if _add_to_scope(state, state.axes[index].variable, width):
                width, cells = width + 1, cells * state.nodes[state.axes[index].variable].size
    return cells


@compile_subroutine
def _add_to_scope(state: _KernelState, variable: int, width: int) -> bool:
    """Append `variable` to scope[:width] and return True, unless it is already there."""
    position = state.variables[variable].position
    if position < width and state.scope[position] == variable:
        return False
    state.variables[variable].position, state.scope[width] = width, variable
    return True


@compile_subroutine
def _multiply_factors(state: _KernelState, variable: int) -> tuple[int, int]:
    """Multiply and consume the factors over `variable`. Return the axis and cell counts, or zeros if too large."""
    product, offsets, one = state.product, state.offsets, np.uint64(1)
    width, cells, next_axis = 1, state.nodes[variable].size, state.variables[variable].axes
    _add_to_scope(state, variable, 0)
    if cells > len(product):
        return 0, 0
    for cell in range(cells):
        product[cell] = 1
    # The linked list runs from the newest factor to the oldest. Reverse it, because the oldest are the smallest.
    reversed_head = _NO_INDEX
    while next_axis != _NO_INDEX:
        axis = state.axes[next_axis]
        axis.next, reversed_head, next_axis = reversed_head, next_axis, axis.next
    while reversed_head != _NO_INDEX:
        factor, reversed_head = state.factors[state.axes[reversed_head].factor], state.axes[reversed_head].next
        if factor.first == factor.last:
            continue
        previous_cells = np.uint64(cells)
        for index in range(factor.first, factor.last):
            other = state.axes[index].variable
            state.variables[other].stride = state.axes[index].stride
            if _add_to_scope(state, other, width):
                width, cells = width + 1, cells * state.nodes[other].size
                if cells > len(product):
                    return 0, 0
        # Compute the offset in the factor of each product cell, one axis at a time.
        offsets[0], filled = factor.start, one
        for index in range(width):
            stride, size = state.variables[state.scope[index]].stride, state.nodes[state.scope[index]].size
            state.variables[state.scope[index]].stride = 0
            for code in range(1, size):
                destination, step = np.uint64(code) * filled, np.uint32(code * stride)
                for cell in range(filled):
                    offsets[destination + cell] = offsets[cell] + step
            filled *= np.uint64(size)
        # New axes vary slowest, so the current product repeats along them. Its first copy is overwritten last.
        for first in range(cells - np.int64(previous_cells), -1, -np.int64(previous_cells)):
            for cell in range(previous_cells):
                product[np.uint64(first) + cell] = product[cell] * state.values[offsets[np.uint64(first) + cell]]
        factor.last = factor.first
    return width, cells
