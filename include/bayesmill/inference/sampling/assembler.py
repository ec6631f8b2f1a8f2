"""Translates a network's nodes into the steps and lookup tables of a `SamplingProgram`."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np

from bayesmill.errors import TooLarge
from bayesmill.inference.sampling import kernels
from bayesmill.inference.sampling.program import MAX_INT8_STATES, SamplingProgram, allocate_aligned, derive_stream_key
from bayesmill.inference.sampling.simd import VECTOR_PADDING
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, Node, TableNode, Term

#: A logit node whose probability table has at most this many cells is sampled from that table.
MAX_TABULATED_CELLS = 4096
#: Terms are summed in advance up to this table size, which saves lookups and still fits in the CPU cache.
_MAX_MERGED_ROWS = 100
_MAX_VALUE_COUNT = 2**31
#: A guide table has 2⁸ one-byte buckets per cell of the CDF, or as few as 2⁴ if that keeps it within 2¹⁶ bytes.
_MIN_GUIDE_SHIFT, _MAX_GUIDE_SHIFT, _GUIDE_SIZE_BITS = 4, 8, 16
#: A larger table has no guide table, which would miss the CPU cache.
_MAX_GUIDED_CELLS = 2**18

#: A term, and the SIMD lane of its first output.
type _LaneTerm = tuple[Term, int]
#: A distillation samples the same nodes again for every question, and merging is most of the time to assemble them.
_MERGED_TERMS: WeakKeyDictionary[LogitNode, list[Term]] = WeakKeyDictionary()


class ProgramBuilder:
    """Each `set_`, `draw_` and `score_` method appends a step, which may read only the variables of earlier steps."""

    def __init__(self, network: Network) -> None:
        self._network = network
        names = sorted(network.names, key=lambda name: len(network.states(name)) > MAX_INT8_STATES)
        self._slots = {name: slot for slot, name in enumerate(names)}
        self._steps: list[tuple] = []
        self._lookups: list[tuple[int, int, int]] = []
        self._strides: list[tuple[int, int]] = []
        self._values: list[np.ndarray] = []
        self._size = self._guide_size = 0

    def set_constant(self, name: str, code: int) -> None:
        self._append_step(kernels.SET_CODE, name, code=code)

    def set_from_context(self, name: str, context_index: int) -> None:
        """A row whose context code is negative keeps the code that an earlier step gave it."""
        self._append_step(kernels.SET_CODE, name, code=-1 - context_index)

    def draw_node(self, node: Node) -> None:
        name = node.variable.name
        if isinstance(node, TableNode):
            self._append_table_step(name, node.parents, node.table)
        elif math.prod(self._network.get_shape(get_family(node))) <= MAX_TABULATED_CELLS:
            self._append_table_step(name, node.parents, self._network.get_table(name))
        else:
            self._append_logit_step(kernels.DRAW_LOGITS, node)

    def draw_from_proposal(self, node: Node, fixed: Sequence[Term], trainable: Sequence[Term] = ()) -> list[slice]:
        """Draw with the terms added to the logits, and weight by p/q. Return the `trainable` slices of `values`."""
        if isinstance(node, TableNode):
            node = LogitNode(node.variable, node.parents, (Term(node.parents, compute_log(node.table)),))
        width = _pad_to_lanes(len(node.variable.states))
        terms = self._merge_terms([(term, 0) for term in fixed], width)
        terms += [self._sum_terms([(term, 0)], term.parents, width) for term in trainable]
        self._append_logit_step(kernels.DRAW_PROPOSAL, node, terms)
        bounds = [*(start for start, _, _ in self._lookups[len(self._lookups) - len(trainable) :]), self._size]
        return [slice(start, end) for start, end in pairwise(bounds)]

    def score_node(self, node: LogitNode) -> None:
        """Multiply the row's weight by the likelihood of the node's code."""
        self._append_logit_step(kernels.SCORE_LOGITS, node)

    def score_table(self, variables: tuple[str, ...], log_weights: np.ndarray) -> None:
        self._append_lookup(Term(variables, log_weights[..., None]))
        self._append_step(kernels.SCORE_TABLE, self._network.names[0], node_lookups=1)

    def build_program(self, exploration: float = 0.0) -> SamplingProgram:
        if self._size >= _MAX_VALUE_COUNT:
            raise TooLarge(
                f"The network's tables hold {self._size:,} values, and the sampler's limit is {_MAX_VALUE_COUNT:,}."
            )
        values = allocate_aligned(self._size + VECTOR_PADDING)
        return SamplingProgram(
            slots=tuple(self._slots),
            narrow_count=sum(len(self._network.states(name)) <= MAX_INT8_STATES for name in self._slots),
            steps=np.array(self._steps, kernels.STEP_DTYPE),
            lookups=np.array(self._lookups, np.uint32).reshape(-1, 3),
            strides=np.array(self._strides, np.uint32).reshape(-1, 2),
            values=np.concatenate([*self._values, np.zeros(VECTOR_PADDING)], out=values),
            exploration=exploration,
        )

    def _append_table_step(self, name: str, parents: tuple[str, ...], table: np.ndarray) -> None:
        cdf = np.cumsum(table, axis=-1, dtype=float)
        # The CDF becomes exactly 1 from the last possible state on, and a uniform variate is always below 1.
        np.divide(cdf, cdf[..., -1:].copy(), out=cdf, where=cdf[..., -1:] > 0)
        self._append_lookup(Term(parents, cdf))
        shift = min(max(_GUIDE_SIZE_BITS - cdf.size.bit_length(), _MIN_GUIDE_SHIFT), _MAX_GUIDE_SHIFT)
        guide_start = self._guide_size
        if cdf.size <= _MAX_GUIDED_CELLS and cdf.shape[-1] <= MAX_INT8_STATES:
            self._guide_size += cdf.size << shift
        self._append_step(kernels.DRAW_TABLE, name, node_lookups=1, guide_fields=(guide_start, self._guide_size, shift))

    def _append_logit_step(self, opcode: int, node: LogitNode, proposal_terms: Sequence[Term] = ()) -> None:
        """The hidden units' inputs are looked up with the logits, in the lanes that follow them."""
        lane_terms, lane = [(term, 0) for term in node.active_terms], len(node.variable.states)
        counts = {"tanh": 0, "square": 0}
        layers = sorted(node.units, key=lambda units: units.activation != "tanh")
        for units in layers:
            lane_terms += [(term, lane) for term in units.terms]
            lane += len(units.readout)
            counts[units.activation] += len(units.readout)
        unit_fields = (counts["tanh"], counts["square"], self._size)
        if layers:
            self._append_values(np.vstack([units.readout for units in layers]).T)
        self._append_values(np.zeros(-self._size % VECTOR_PADDING))  # No vector load crosses a cache line.
        if (node_terms := _MERGED_TERMS.get(node)) is None:
            node_terms = _MERGED_TERMS[node] = self._merge_terms(lane_terms, _pad_to_lanes(lane))
        for term in (*node_terms, *proposal_terms):
            self._append_lookup(term)
        self._append_step(opcode, node.variable.name, 0, len(node_terms), len(proposal_terms), unit_fields)

    def _merge_terms(self, lane_terms: Sequence[_LaneTerm], width: int) -> list[Term]:
        """Return fewer tables with the same sum, by first-fit decreasing."""
        groups: list[tuple[dict[str, int], list[_LaneTerm]]] = []
        for term, lane in sorted(lane_terms, key=lambda pair: -math.prod(pair[0].values.shape[:-1])):
            axes = dict(zip(term.parents, term.values.shape, strict=False))
            group = next((group for group in groups if axes.keys() <= group[0].keys()), None) or next(
                (group for group in groups if math.prod((group[0] | axes).values()) <= _MAX_MERGED_ROWS), None
            )
            if group is None:
                groups.append(group := ({}, []))
            group[0].update(axes)
            group[1].append((term, lane))
        return [self._sum_terms(members, tuple(axes), width) for axes, members in groups]

    def _sum_terms(self, lane_terms: Iterable[_LaneTerm], parents: tuple[str, ...], width: int) -> Term:
        grid = build_code_grid(self._network, parents)
        total = np.zeros((*self._network.get_shape(parents), width))
        for term, lane in lane_terms:
            total[..., lane : lane + term.values.shape[-1]] += term.evaluate_rows(grid)
        return Term(parents, total)

    def _append_lookup(self, term: Term) -> None:
        first_axis = len(self._strides)
        for axis, parent in enumerate(term.parents):
            self._strides.append((self._slots[parent], math.prod(term.values.shape[axis + 1 :])))
        self._lookups.append((self._size, first_axis, len(self._strides)))
        self._append_values(term.values)

    def _append_values(self, values: np.ndarray) -> None:
        self._values.append(values.ravel())
        self._size += values.size

    def _append_step(
        self,
        opcode: int,
        name: str,
        code: int = 0,
        node_lookups: int = 0,
        proposal_lookups: int = 0,
        unit_fields: tuple[int, int, int] = (0, 0, 0),
        guide_fields: tuple[int, int, int] = (0, 0, 0),
    ) -> None:
        """The step reads the last `node_lookups + proposal_lookups` tables that were appended."""
        end = len(self._lookups)
        bounds = (end - proposal_lookups - node_lookups, end - proposal_lookups, end)
        state_count, key = len(self._network.states(name)), derive_stream_key(0, name)
        self._steps.append((opcode, self._slots[name], state_count, key, code, *bounds, *unit_fields, *guide_fields))


def get_family(node: Node) -> tuple[str, ...]:
    return (*node.parents, node.variable.name)


def count_untabulated_nodes(network: Network) -> int:
    """Count the fitted nodes that are too large to sample from a table."""
    shapes = (network.get_shape(get_family(node)) for node in network.nodes if isinstance(node, LogitNode))
    return sum(math.prod(shape) > MAX_TABULATED_CELLS for shape in shapes)


def build_code_grid(network: Network, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Return columns of codes that broadcast to every joint state of `names`."""
    return dict(zip(names, np.indices(network.get_shape(names), sparse=True), strict=True))


def compute_log(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def _pad_to_lanes(width: int) -> int:
    return -(-width // kernels.LANE_COUNT) * kernels.LANE_COUNT
