"""A node's terms and parameter draws as single-precision lookup tables, which are packed once per node."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from bayesmill.network.model import Network
from bayesmill.network.nodes import CodeColumns, LogitNode, Node, Term

#: Replaces log(0), so that a row with no possible state gets weight 0 instead of NaN.
LOG_ZERO = -1e30
#: Table rows are padded to a multiple of this, since rows of 16 or 32 bytes are gathered fastest.
_LANE_COUNT = 4
#: The kernel reads whole blocks of rows, so an array of codes has this many columns of padding.
BLOCK_ROWS = 256
#: Up to this many weights on single parents, NumPy finishes a typical task in the time that importing numba takes.
MAX_NUMPY_WEIGHTS = 6_000
_MAX_NUMPY_GROUP_CELLS, _MAX_KERNEL_GROUP_CELLS = 1024, 100

#: The (slot, stride) of each axis of a table.
type Axes = Sequence[tuple[int, int]]


class CodeLayout:
    """Assigns a slot to each variable, and one to each group of consecutive variables.

    A group's slot holds its joint code, so that many terms cost one lookup in a table that fits in the CPU cache.
    """

    def __init__(self, sizes: tuple[tuple[str, int], ...], uses_kernel: bool) -> None:
        self.uses_kernel = uses_kernel
        max_group_cells = _MAX_KERNEL_GROUP_CELLS if uses_kernel else _MAX_NUMPY_GROUP_CELLS
        self.sizes = dict(sizes)
        self.slots = {name: slot for slot, name in enumerate(self.sizes)}
        self.group_slots: dict[str, int] = {}
        self.strides: dict[str, int] = {}
        #: The cell count of each group, by slot.
        self.group_sizes: dict[int, int] = {}
        slot = len(sizes) - 1
        for name, size in sizes:
            if self.group_sizes.get(slot, math.inf) * size > max_group_cells:
                slot += 1
            self.group_slots[name], self.strides[name] = slot, self.group_sizes.get(slot, 1)
            self.group_sizes[slot] = self.strides[name] * size
        self._slot_count = slot + 1
        self._dtype = np.promote_types(np.uint16, np.min_scalar_type(max(self.sizes.values(), default=0)))
        self._packed_nodes: WeakKeyDictionary[Node, PackedNode] = WeakKeyDictionary()

    def get_axes(self, names: Sequence[str]) -> Axes:
        strides = [math.prod(self.sizes[later] for later in names[axis + 1 :]) for axis in range(len(names))]
        return [(self.slots[name], stride) for name, stride in zip(names, strides, strict=True)]

    def allocate_codes(self, row_count: int) -> np.ndarray:
        """Shape (slots, rows), with the padding that the kernel needs."""
        return np.zeros((self._slot_count, row_count + BLOCK_ROWS * self.uses_kernel), self._dtype)

    def put_codes(self, codes: np.ndarray, name: str, column: np.ndarray) -> None:
        """Write the codes of `name` to its slot, and add them to that of its group."""
        slot = codes[self.slots[name], : len(column)]
        slot[:] = column
        codes[self.group_slots[name], : len(column)] += slot * self.strides[name]

    def encode_columns(self, columns: CodeColumns, row_count: int) -> np.ndarray:
        codes = self.allocate_codes(row_count)
        for name, column in columns.items():
            self.put_codes(codes, name, column)
        return codes

    def pack_node(self, node: Node) -> PackedNode:
        if node not in self._packed_nodes:
            self._packed_nodes[node] = PackedNode(self, node)
        return self._packed_nodes[node]


#: Networks with the same variables share a layout, so an adjusted network packs only the nodes that changed.
_get_cached_layout = lru_cache(maxsize=8)(CodeLayout)


def get_layout(network: Network) -> CodeLayout:
    sizes = dict(zip(network.order, network.get_shape(network.order), strict=True))
    weight_count = sum(
        sum(map(sizes.__getitem__, node.parents))
        * (len(node.variable.states) + sum(len(units.readout) for units in node.units))
        for node in network.nodes
        if isinstance(node, LogitNode)
    )
    return _get_cached_layout(tuple(sizes.items()), weight_count > MAX_NUMPY_WEIGHTS)


@dataclass(frozen=True)
class TableSet:
    """Tables whose rows are summed."""

    #: Shape (variants, rows of all tables, padded outputs). The last row is padding, which a vector load may read.
    values: np.ndarray
    #: For each table: its first row in `values`, and its start and end in `axes`.
    lookups: np.ndarray
    axes: np.ndarray

    @classmethod
    def allocate_zeros(cls, tables: Iterable[tuple[int, Axes]], output_count: int, variant_count: int = 1) -> TableSet:
        """Return tables of zeros, given the row count and the axes of each."""
        lookups: list[tuple[int, int, int]] = []
        all_axes: list[tuple[int, int]] = []
        start = 0
        for row_count, axes in tables:
            first_axis = len(all_axes)
            # A constant gets an axis of stride 0, so that every table has at least one.
            all_axes += axes or [(0, 0)]
            lookups.append((start, first_axis, len(all_axes)))
            start += row_count
        values = np.zeros((variant_count, start + 1, -(-output_count // _LANE_COUNT) * _LANE_COUNT), np.float32)
        return cls(values, np.array(lookups, np.uint32).reshape(-1, 3), np.array(all_axes, np.uint32).reshape(-1, 2))

    def sum_rows(self, codes: np.ndarray, variants: np.ndarray | None = None) -> np.ndarray:
        """Return shape (padded outputs, rows). `variants` has the variant of each row."""
        rows, axes = self.values.reshape(-1, self.values.shape[-1]), self.axes.tolist()
        total = np.zeros((codes.shape[1], rows.shape[1]), np.float32)
        for start, first_axis, end_axis in self.lookups.tolist():
            indices = [np.multiply(codes[slot], stride, dtype=np.intp) for slot, stride in axes[first_axis:end_axis]]
            indices += [] if variants is None else [variants * self.values.shape[1]]
            total += rows[start:].take(sum(indices[1:], indices[0]), axis=0)
        return total.T


NO_DEVIATIONS = TableSet.allocate_zeros((), 1)


class PackedNode:
    """Holds no reference to its node, which would keep the entry in the layout's cache alive.

    The outputs of `tables` are the logits, then the inputs of the tanh units, then those of the square units.
    """

    def __init__(self, layout: CodeLayout, node: Node) -> None:
        if not isinstance(node, LogitNode):
            with np.errstate(divide="ignore"):
                node = LogitNode(node.variable, node.parents, (Term(node.parents, np.log(node.table)),))
        self._layout, self.state_count = layout, len(node.variable.states)
        self._layers = sorted(node.units, key=lambda units: units.activation != "tanh")
        self._terms = node.terms
        self.draw_count = min((len(part.draws) for part in node.summands if part.draws is not None), default=0)
        self.tanh_count = sum(len(units.readout) for units in self._layers if units.activation == "tanh")
        readout = np.vstack([np.zeros((0, self.state_count)), *(units.readout for units in self._layers)])
        #: Shape (1, states, units).
        self.readout = np.ascontiguousarray(readout.T[None], np.float32)
        term_sets, lane = [(node.active_terms, slice(self.state_count))], self.state_count
        for units in self._layers:
            term_sets.append((units.terms, slice(lane, lane := lane + len(units.readout))))
        self.tables = _pack_terms(layout, term_sets, lane)

    @cached_property
    def variant_readout(self) -> np.ndarray:
        """Shape (variants, states, units). The variants are the point estimate, then each parameter draw."""
        readout, unit = self.readout.repeat(1 + self.draw_count, axis=0), 0
        for units in self._layers:
            span = slice(unit, unit := unit + len(units.readout))
            if units.draws is not None:
                readout[1:, :, span] += units.draws[: self.draw_count].mT
        return readout

    @cached_property
    def deviations(self) -> TableSet:
        """The deviations of the terms from the point estimate, with separate tables for each variant."""
        tables, draws = self._stack_draws()
        deviations = TableSet.allocate_zeros(tables, self.state_count, 1 + self.draw_count)
        deviations.values[1:, :-1, : self.state_count] = draws
        return deviations

    @cached_property
    def interleaved_deviations(self) -> TableSet:
        """The same deviations in one set of tables, whose outputs are the states under each variant in turn."""
        (tables, draws), output_count = self._stack_draws(), (1 + self.draw_count) * self.state_count
        deviations = TableSet.allocate_zeros(tables, output_count)
        by_row = draws.swapaxes(0, 1).reshape(-1, output_count - self.state_count)
        deviations.values[0, :-1, self.state_count : output_count] = by_row
        return deviations

    def _stack_draws(self) -> tuple[list[tuple[int, Axes]], np.ndarray]:
        """Return the row count and axes of each term that has draws, and the draws as (draws, rows, states)."""
        tables, draws = [], [np.empty((self.draw_count, 0, self.state_count))]
        for term in self._terms:
            if term.draws is not None:
                draws.append(term.draws[: self.draw_count].reshape(self.draw_count, -1, self.state_count))
                tables.append((draws[-1].shape[1], self._layout.get_axes(term.parents)))
        return tables, np.concatenate(draws, axis=1, dtype=np.float32)


def _pack_terms(layout: CodeLayout, term_sets: Sequence[tuple[Sequence[Term], slice]], output_count: int) -> TableSet:
    """Sum the terms of one parent into a table per group. Each other scope has a table of its own."""
    by_scope: dict[tuple[str, ...], np.ndarray] = {}
    if not any(terms for terms, _ in term_sets):
        by_scope[()] = np.zeros(output_count)
    for terms, lanes in term_sets:
        for term in terms:
            if term.parents not in by_scope:
                by_scope[term.parents] = np.zeros((*term.values.shape[:-1], output_count))
            by_scope[term.parents][..., lanes] += term.values
    if len(by_scope) > 1 and () in by_scope:
        constant = by_scope.pop(())
        by_scope[next(iter(by_scope))] += constant
    tables: list[tuple[np.ndarray, Axes]] = []
    by_group: dict[int, np.ndarray] = {}
    for scope, values in by_scope.items():
        if len(scope) != 1:
            tables.append((values.reshape(-1, output_count), layout.get_axes(scope)))
            continue
        slot = layout.group_slots[scope[0]]
        if slot not in by_group:
            by_group[slot] = np.zeros((layout.group_sizes[slot], output_count))
            tables.append((by_group[slot], [(slot, 1)]))
        cells = by_group[slot].reshape(-1, len(values), layout.strides[scope[0]], output_count)
        cells += values[:, None]
    packed = TableSet.allocate_zeros(((len(values), axes) for values, axes in tables), output_count)
    packed.values[0, :-1, :output_count] = np.maximum(np.vstack([values for values, _ in tables]), LOG_ZERO)
    return packed
