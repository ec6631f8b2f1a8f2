"""The graph operations and validation that networks and influence diagrams share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import filterfalse
from typing import Protocol

import numpy as np

from bayesmill.errors import InputError, format_unknown_name_message
from bayesmill.network.nodes import Variable


class GraphNode(Protocol):
    @property
    def variable(self) -> Variable: ...

    @property
    def parents(self) -> tuple[str, ...]: ...


class GraphicalModel[NodeType: GraphNode]:
    """A directed acyclic graph of named nodes."""

    nodes: tuple[NodeType, ...]

    def __getitem__(self, name: str) -> NodeType:
        try:
            return self._by_name[name]
        except KeyError:
            raise InputError(format_unknown_name_message("variable", name, self._by_name)) from None

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __len__(self) -> int:
        return len(self.nodes)

    @cached_property
    def _by_name(self) -> dict[str, NodeType]:
        return {node.variable.name: node for node in self.nodes}

    @cached_property
    def _state_counts(self) -> dict[str, int]:
        return {node.variable.name: len(node.variable.states) for node in self.nodes}

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self._by_name)

    @cached_property
    def order(self) -> tuple[str, ...]:
        """The variable names in topological order. This is the declaration order if that is topological."""
        position = {name: index for index, name in enumerate(self.names)}
        if all(position[parent] < index for index, node in enumerate(self.nodes) for parent in node.parents):
            return self.names
        try:
            return tuple(TopologicalSorter({name: self[name].parents for name in self.names}).static_order())
        except CycleError as error:
            raise InputError(f"The network has a cycle: {' → '.join(error.args[1])}.") from None

    def states(self, name: str) -> tuple[str, ...]:
        """Return the states of the variable `name`, in code order. Raise `InputError` if it is unknown."""
        return self[name].variable.states

    def get_shape(self, names: Iterable[str]) -> tuple[int, ...]:
        try:
            return tuple(map(self._state_counts.__getitem__, names))
        except KeyError as error:
            raise InputError(format_unknown_name_message("variable", error.args[0], self._by_name)) from None

    def find_ancestors(self, names: Iterable[str]) -> set[str]:
        """Return `names` and all their ancestors."""
        ancestors: set[str] = set()
        stack = list(names)
        while stack:
            name = stack.pop()
            if name not in ancestors:
                ancestors.add(name)
                stack.extend(self[name].parents)
        return ancestors

    def _validate_names(self) -> None:
        _validate_unique_names("The network declares the variable", [node.variable.name for node in self.nodes])

    def _validate_family(self, node: NodeType, needs_states: bool = True) -> None:
        name, states = node.variable.name, node.variable.states
        if needs_states and not states:
            raise InputError(f"{name} has no states.")
        _validate_unique_names(f"{name} lists the state", states)
        _validate_unique_names(f"{name} lists the parent", node.parents)
        for parent in filterfalse(self._by_name.__contains__, node.parents):
            raise InputError(format_unknown_name_message(f"parent of {name}", parent, self.names))

    @staticmethod
    def _validate_shape(subject: str, values: np.ndarray, expected: tuple[int, ...]) -> None:
        """Also makes `values` read-only."""
        if values.shape != expected:
            raise InputError(f"{subject} has the shape {values.shape}, but its variables need {expected}.")
        values.flags.writeable = False


def _validate_unique_names(subject: str, names: Sequence[str]) -> None:
    if len(set(names)) == len(names):
        return
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{subject} {name!r} more than once.")
