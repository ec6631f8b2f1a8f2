"""The immutable network."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from bayesmill.errors import InputError, TooLarge
from bayesmill.network.graph import GraphicalModel
from bayesmill.network.nodes import LogitNode, Node, TableNode, Term, Variable

MAX_TABLE_CELLS = 2**26
#: Adjusting a network copies it many times, and a dense one has thousands of terms to validate.
_VALIDATED_PARENT_SIZES: WeakKeyDictionary[LogitNode, dict[str, int]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Network(GraphicalModel[Node]):
    """An immutable discrete Bayesian network, as returned by `bayesmill.load`.

    The joint distribution is proportional to the product of the nodes' conditionals and exp(sum of `tilts`).
    Networks compare and hash by identity, so they can be keys of weak caches.

    Parameters
    ----------
    nodes : tuple of TableNode or LogitNode
        One node per variable, in declaration order, which need not be topological.
    name : str
        Identifies the network in files, reports and messages.
    tilts : tuple of Term
        Log-weights from steering. Each has one axis per variable in its `parents`, and a last axis of length 1.
    metadata : mapping
        Provenance as JSON values, such as "calls", "adjustments" and "residuals".

    Raises
    ------
    InputError
        If a name or state is repeated, a parent is unknown, an array has the wrong shape, or the graph has a cycle.

    Examples
    --------
    >>> import bayesmill
    >>> network = bayesmill.load("asia")
    >>> len(network), network.states("smoke"), network["lung"].parents
    (8, ('yes', 'no'), ('smoke',))
    """

    nodes: tuple[Node, ...]
    name: str = "network"
    tilts: tuple[Term, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._validate_names()
        for node in self.nodes:
            self._validate_node(node)
        for tilt in self.tilts:
            self._validate_shape("A steering weight", tilt.values, (*self.get_shape(tilt.parents), 1))
        _ = self.order

    def __repr__(self) -> str:
        return f"<Network {self.name!r}: {len(self)} variables{', steered' if self.tilts else ''}>"

    def encode_evidence(self, given: Mapping[str, object] | None) -> dict[str, int]:
        """Map each variable in `given` to the code of its state. Raise `InputError` for an unknown name or state."""
        if given is None:
            return {}
        if not hasattr(given, "items"):
            raise InputError(f"Give observations as a mapping from variable to state, not as {given!r}.")
        for name, state in given.items():
            if isinstance(state, list | tuple | set):
                raise InputError(f"{name} has the states {state!r}, but an explanation or a suite's query takes one.")
        return {str(name): self[str(name)].variable.encode_state(state) for name, state in given.items()}

    def get_table(self, name: str) -> np.ndarray:
        """Return the conditional probability table of `name`, tabulating a logit node."""
        node = self[name]
        if isinstance(node, TableNode):
            return node.table
        shape = self.get_shape(node.parents)
        if (cell_count := math.prod(shape) * len(node.variable.states)) > MAX_TABLE_CELLS:
            raise TooLarge(
                f"The table of {name} would have {cell_count:,} cells, and the limit is {MAX_TABLE_CELLS:,}."
            )
        return node.compute_probabilities(dict(zip(node.parents, np.indices(shape, sparse=True), strict=True)))

    def replace_node(self, node: Node) -> Network:
        """Return a copy in which `node` replaces the node of the same name, or is appended if there is none."""
        return replace(self, nodes=tuple({**self._by_name, node.variable.name: node}.values()))

    @cached_property
    def untilted(self) -> tuple[Network, dict[str, int]]:
        """An equivalent network without tilts, and its evidence: each tilt becomes an observed child."""
        if not self.tilts:
            return self, {}
        children = []
        for index, tilt in enumerate(self.tilts):
            name = f"tilt{index}"
            while name in self:
                name += "_"
            if tilt.underflows:
                raise TooLarge(
                    f"The steering weights on {', '.join(tilt.parents)} differ by a factor of over 1e308, which "
                    "underflows in exact inference. To exclude a state, steer it to a share of 0."
                )
            likelihood = np.exp(tilt.values - tilt.values.max())
            table = np.concatenate([likelihood, 1 - likelihood], axis=-1)
            children.append(TableNode(Variable(name, ("kept", "dropped")), tilt.parents, table))
        augmented = replace(self, nodes=(*self.nodes, *children), tilts=())
        return augmented, {child.variable.name: 0 for child in children}

    @cached_property
    def draw_count(self) -> int:
        """The number of parameter draws in the network; 0 if its parameters have no uncertainty."""
        summands = [summand for node in self.nodes if isinstance(node, LogitNode) for summand in node.summands]
        return min((len(part.draws) for part in (*summands, *self.tilts) if part.draws is not None), default=0)

    def select_draw(self, index: int) -> Network:
        """Return the network with the parameters of draw `index`."""
        nodes = tuple(node.select_draw(index) if isinstance(node, LogitNode) else node for node in self.nodes)
        return replace(self, nodes=nodes, tilts=tuple(tilt.select_draw(index) for tilt in self.tilts))

    def _validate_node(self, node: Node) -> None:
        name, states = node.variable.name, node.variable.states
        self._validate_family(node)
        if isinstance(node, TableNode):
            self._validate_shape(f"The table of {name}", node.table, (*self.get_shape(node.parents), len(states)))
            return
        sizes = dict(zip(node.parents, self.get_shape(node.parents), strict=True))
        if _VALIDATED_PARENT_SIZES.get(node) == sizes:
            return
        sized_terms = [(term, len(states)) for term in node.terms]
        sized_terms += [(term, len(units.readout)) for units in node.units for term in units.terms]
        for term, output_count in sized_terms:
            if not all(map(sizes.__contains__, term.parents)):
                raise InputError(f"A term of {name} uses {', '.join(term.parents)}, which are not all its parents.")
            self._validate_shape(
                f"A term of {name}", term.values, (*map(sizes.__getitem__, term.parents), output_count)
            )
        _VALIDATED_PARENT_SIZES[node] = sizes
