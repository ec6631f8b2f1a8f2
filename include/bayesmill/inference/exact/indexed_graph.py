"""A network preprocessed for exact inference: variables are indices, and tilts are observed children."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property, partial, reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from bayesmill.inference.exact.elimination_order import Ordering, Scope, find_elimination_order
from bayesmill.network.conditions import describe_state_sets
from bayesmill.network.model import Network
from bayesmill.network.nodes import CodeColumns, HiddenUnits, LogitNode, TableNode, Term

#: The pseudo-variable of a factor's batch axis, which has one entry per profile.
PROFILE_AXIS = -1
#: A function of some variables, with one axis for each.
Factor = tuple[Scope, np.ndarray]
#: Each observed variable's state code, or an array of codes along `PROFILE_AXIS`.
Evidence = Mapping[int, Any]

#: A fitted node up to this size is tabulated once. A larger one is tabulated per query, restricted to the evidence.
_MAX_CACHED_TABLE_CELLS = 4096
#: Up to this size, a larger node keeps the table that a query without evidence on it needed.
_MAX_RETAINED_TABLE_CELLS = 2**17
#: e^2x overflows from x = 355.
_MAX_FACTORED_INPUT = 300
_MAX_GLOBAL_ORDER_NODES, _MAX_GLOBAL_ORDER_CELLS = 150, 2**16


class IndexedGraph:
    """Holds no reference to its network, which would keep the entry in `_GRAPH_CACHE` alive."""

    def __init__(self, network: Network) -> None:
        untilted, tilt_evidence = network.untilted
        self.nodes = untilted.nodes
        self.names = untilted.names
        self.indices = {name: index for index, name in enumerate(self.names)}
        self.tilt_evidence = {self.indices[name]: code for name, code in tilt_evidence.items()}
        #: The tilts that stand for a list of states in `given`, as text.
        self.state_sets = describe_state_sets(network)
        #: State counts. The last entry is for `PROFILE_AXIS`, and is 1 so that costs are per profile.
        self.sizes = [*untilted.get_shape(self.names), 1]
        #: A node's parents, then the node. One-state variables are omitted: they have no effect and would use axes.
        self.families: list[Scope] = []
        self.tables: list[np.ndarray | None] = []
        self.children: list[list[int]] = [[] for _ in self.nodes]
        for index, node in enumerate(self.nodes):
            members = (*(self.indices[parent] for parent in node.parents), index)
            family = tuple(member for member in members if self.sizes[member] > 1) if self.sizes[index] > 1 else ()
            self.families.append(family)
            for parent in family[:-1]:
                self.children[parent].append(index)
            if not family:
                self.tables.append(np.ones(()))
            elif isinstance(node, TableNode):
                self.tables.append(_optimize_layout(node.table.reshape(self.get_shape(family))))
            elif self.count_cells(family) <= _MAX_CACHED_TABLE_CELLS:
                self.tables.append(self._tabulate_node(index, {})[1])
            else:
                self.tables.append(None)
        self.untabulated = {index for index, table in enumerate(self.tables) if table is None}
        self._retained_factors: dict[int, Factor] = {}
        #: For each state of each node, its minimum probability over the parent configurations.
        self.min_probabilities = [self._compute_min_probabilities(index) for index in range(len(self.nodes))]
        #: Each backend's model of the whole network, by backend class.
        self.backend_models: dict[type, Any] = {}

    @cached_property
    def min_positive_logs(self) -> list[float]:
        """The logarithm of each table's smallest positive entry."""
        return [-math.inf if table is None else math.log(table[table > 0].min()) for table in self.tables]

    @cached_property
    def global_ordering(self) -> Ordering | None:
        """An order for all variables of a small network. Its cost is an upper bound under any evidence or pruning."""
        if len(self.nodes) > _MAX_GLOBAL_ORDER_NODES or self.untabulated:
            return None
        ordering = find_elimination_order(self.families, (), self.sizes, max_cells=_MAX_GLOBAL_ORDER_CELLS)
        return ordering if ordering[1] <= _MAX_GLOBAL_ORDER_CELLS else None

    def get_shape(self, scope: Iterable[int]) -> list[int]:
        return [self.sizes[member] for member in scope]

    def count_cells(self, scope: Iterable[int]) -> int:
        return math.prod(map(self.sizes.__getitem__, scope))

    def build_factor(self, node: int, evidence: Evidence) -> Factor:
        """Return the conditional distribution of `node`, restricted to `evidence`."""
        family, table = self.families[node], self.tables[node]
        if table is None:
            if self.count_cells(family) > _MAX_RETAINED_TABLE_CELLS or not evidence.keys().isdisjoint(family):
                return self._tabulate_node(node, evidence)
            if node not in self._retained_factors:
                self._retained_factors[node] = self._tabulate_node(node, {})
            return self._retained_factors[node]
        if evidence.keys().isdisjoint(family):
            return family, table
        scope = tuple([member for member in family if member not in evidence])
        observed = [member for member in family if member in evidence]
        if isinstance(evidence[observed[0]], int):
            return scope, table[(*[evidence.get(member, slice(None)) for member in family], ...)]
        transposed = table.transpose([family.index(member) for member in (*scope, *observed)])
        codes = np.ravel_multi_index([evidence[member] for member in observed], self.get_shape(observed))
        return (*scope, PROFILE_AXIS), transposed.reshape(*self.get_shape(scope), -1).take(codes, axis=-1)

    def _tabulate_node(self, index: int, evidence: Evidence) -> Factor:
        node, family = self.nodes[index], self.families[index]
        assert isinstance(node, LogitNode)
        scope = tuple(member for member in family if member not in evidence)
        grids = np.indices((*self.get_shape(scope), 1), sparse=True)
        codes = {**evidence, **dict(zip(scope, grids[:-1], strict=True))}
        columns = {parent: codes.get(self.indices[parent], 0) for parent in node.parents}
        axis_count = len(scope) + 1
        summands = _evaluate_terms(node.active_terms, columns, axis_count)
        summands += [_evaluate_units(units, _evaluate_terms(units.terms, columns, axis_count)) for units in node.units]
        weights = _combine_arrays(np.add, [np.zeros((self.sizes[index], *[1] * axis_count)), *summands])
        weights -= weights.max(axis=0)
        np.exp(weights, out=weights)
        if index in scope:
            values = np.moveaxis(weights / weights.sum(axis=0), 0, -2).squeeze(-3)
        elif isinstance(observed_code := evidence[index], int):
            values = weights[observed_code] / weights.sum(axis=0)
        else:
            indices = observed_code.reshape((1,) * (weights.ndim - 1) + observed_code.shape)
            values = np.take_along_axis(weights, indices, 0)[0]
            values /= weights.sum(axis=0)
        # A parent that no term uses still needs its axis.
        values = np.broadcast_to(values, (*self.get_shape(scope), values.shape[-1]))
        is_batched = any(isinstance(evidence.get(member), np.ndarray) for member in family)
        return ((*scope, PROFILE_AXIS), values) if is_batched else (scope, values[..., 0])

    def _compute_min_probabilities(self, index: int) -> list[float]:
        node, table = self.nodes[index], self.tables[index]
        if table is not None:
            return table.reshape(-1, self.sizes[index]).min(axis=0).tolist()
        assert isinstance(node, LogitNode)
        # Without a table, the only available bound is whether a rule can forbid the state.
        forbidden = np.zeros(self.sizes[index], dtype=bool)
        for term in node.terms:
            forbidden |= np.isneginf(term.values).reshape(-1, len(forbidden)).any(axis=0)
        if node.forced_code is not None:
            forbidden |= np.arange(len(forbidden)) != node.forced_code
        return np.where(forbidden, 0, np.finfo(float).tiny).tolist()


def _evaluate_terms(terms: Iterable[Term], columns: CodeColumns, axis_count: int) -> list[np.ndarray]:
    """Return a sum for each shape: the outputs, then `axis_count` axes, so that NumPy's inner loops are long."""
    sums: dict[tuple[int, ...], np.ndarray] = {}
    for values in (term.evaluate_rows(columns) for term in terms):
        shape = (1,) * (axis_count + 1 - values.ndim) + values.shape
        sums[shape] = sums[shape] + values if shape in sums else values.reshape(shape)
    return [np.ascontiguousarray(values.transpose(axis_count, *range(axis_count))) for values in sums.values()]


def _evaluate_units(units: HiddenUnits, inputs: list[np.ndarray]) -> np.ndarray:
    """tanh Σx = 1 - 2 / (1 + Π e^2x), which takes exponentials only of `inputs`, and not of their far larger sum."""
    if units.activation != "tanh" or sum(np.abs(term.values).max() for term in units.terms) > _MAX_FACTORED_INPUT:
        return np.tensordot(units.readout.T, units.apply_activation(_combine_arrays(np.add, inputs)), 1)
    features = _combine_arrays(np.multiply, [np.exp(2 * part) for part in inputs])
    features += 1
    np.divide(-2, features, out=features)
    features += 1
    return np.tensordot(units.readout.T, features, 1)


def _combine_arrays(operator: np.ufunc, arrays: list[np.ndarray]) -> np.ndarray:
    """Combine in order of shape, so that broadcasting keeps the partial results small for as long as possible."""
    return reduce(partial(operator, order="C"), sorted(arrays, key=lambda array: array.shape))


def _optimize_layout(table: np.ndarray) -> np.ndarray:
    """Return `table` with its longest axis innermost in memory, where NumPy's loops are fastest."""
    longest = table.shape.index(max(table.shape))
    # `np.moveaxis` takes longer than copying a small table.
    last = table.ndim - 1
    moved = table.transpose(*range(longest), *range(longest + 1, table.ndim), longest)
    return np.ascontiguousarray(moved, dtype=float).transpose(*range(longest), last, *range(longest, last))


_GRAPH_CACHE: WeakKeyDictionary[Network, IndexedGraph] = WeakKeyDictionary()


def get_graph(network: Network) -> IndexedGraph:
    if (graph := _GRAPH_CACHE.get(network)) is None:
        graph = _GRAPH_CACHE[network] = IndexedGraph(network)
    return graph
