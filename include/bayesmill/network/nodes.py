"""A variable and the two forms of its conditional distribution: a table, or a softmax of summed terms.

Every node family fits a `LogitNode`, so the samplers and the file format handle only these two forms, and a stored
network loads without the plug-in that fitted it.

A state's code is its index in `Variable.states`. `CodeColumns` maps a variable's name to an integer array of codes; the
arrays broadcast against each other.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from bayesmill.errors import InputError, format_unknown_name_message

CodeColumns = Mapping[str, np.ndarray]
#: The role of an interaction that a fit omitted. Its values are zero, and its draws hold the uncertainty about it.
OMITTED_ROLE = "omitted"


@dataclass(frozen=True)
class Variable:
    name: str
    states: tuple[str, ...]
    ordinal: bool = False
    #: The question's wording, if it has one.
    text: str | None = None
    #: The state of respondents whom skip logic excludes from the question.
    not_asked: str | None = None

    def encode_state(self, state: object) -> int:
        """Return the code of `state`. An integer is interpreted as a label, never as a code."""
        try:
            return self.states.index(str(state))
        except ValueError:
            raise InputError(format_unknown_name_message(f"state of {self.name}", str(state), self.states)) from None


@dataclass(frozen=True, eq=False)
class TableNode:
    variable: Variable
    parents: tuple[str, ...]
    #: One axis per parent, in order, then the variable's own. Rows sum to one.
    table: np.ndarray

    def compute_probabilities(self, columns: CodeColumns) -> np.ndarray:
        """P(state | parents), with the states on the last axis."""
        return self.table[tuple(columns[parent] for parent in self.parents)]


@dataclass(frozen=True, eq=False)
class Term:
    """One summand, indexed by the states of `parents`: none for an intercept, one for a main effect."""

    parents: tuple[str, ...]
    #: One axis per parent, then the outputs. Negative infinity gives a state probability 0.
    values: np.ndarray
    #: Parameter uncertainty: sampled deviations from `values`, stacked on a new first axis.
    draws: np.ndarray | None = None
    #: "effect", "rule" (skip logic, impossible answers), "calibration" or `OMITTED_ROLE`.
    role: str = "effect"

    def evaluate_rows(self, columns: CodeColumns) -> np.ndarray:
        if len(self.parents) == 1:  # Several times faster than indexing.
            return self.values.take(columns[self.parents[0]], axis=0)
        return self.values[tuple(columns[parent] for parent in self.parents)]

    @property
    def underflows(self) -> bool:
        """Whether exp of a finite entry underflows, relative to the largest entry."""
        finite_values = self.values[self.values > -np.inf]
        return bool((finite_values < self.values.max() + np.log(np.finfo(float).tiny)).any())

    def select_draw(self, index: int) -> Term:
        return self if self.draws is None else replace(self, values=self.values + self.draws[index], draws=None)


@dataclass(frozen=True, eq=False)
class HiddenUnits:
    """A hidden layer over all parents, which adds `activation(Σ terms) @ readout` to the logits."""

    terms: tuple[Term, ...]
    activation: Literal["tanh", "square"]
    #: Shape (unit count, state count).
    readout: np.ndarray
    #: Deviations from `readout`, as in `Term.draws`.
    draws: np.ndarray | None = None

    def apply_activation(self, inputs: ArrayLike) -> np.ndarray:
        return np.tanh(inputs) if self.activation == "tanh" else np.square(inputs)

    def compute_features(self, columns: CodeColumns) -> np.ndarray:
        return self.apply_activation(sum(term.evaluate_rows(columns) for term in self.terms))

    def evaluate_rows(self, columns: CodeColumns) -> np.ndarray:
        return self.compute_features(columns) @ self.readout

    def select_draw(self, index: int) -> HiddenUnits:
        return self if self.draws is None else replace(self, readout=self.readout + self.draws[index], draws=None)


@dataclass(frozen=True, eq=False)
class LogitNode:
    """π(k | s) = softmax_k(Σ terms + Σ units). Every parent row must leave at least one state possible."""

    variable: Variable
    parents: tuple[str, ...]
    terms: tuple[Term, ...]
    units: tuple[HiddenUnits, ...] = ()
    #: The node family that fitted it.
    family: str = "main_effects"

    @property
    def summands(self) -> tuple[Term | HiddenUnits, ...]:
        return (*self.terms, *self.units)

    @cached_property
    def active_terms(self) -> tuple[Term, ...]:
        """`terms` without the omitted interactions that are zero, which sampling and elimination can skip."""
        return tuple(term for term in self.terms if term.role != OMITTED_ROLE or term.values.any())

    @cached_property
    def forced_code(self) -> int | None:
        """The state that the node takes unless a rule forbids it, as the last exclusive option of a multi-select does.

        A sum of small terms cannot make the other states' logits -inf, so a rule's constant makes them underflow.
        """
        constants = (term for term in self.terms if term.role == "rule" and not term.parents)
        return next((int(term.values.argmax()) for term in constants if term.underflows), None)

    def compute_logits(self, columns: CodeColumns) -> np.ndarray:
        row_shape = np.broadcast_shapes(*(np.shape(columns[parent]) for parent in self.parents))
        # On sparse index grids the running sum grows one axis at a time, so most additions are small.
        summands: list[Term | HiddenUnits] = [*self.active_terms, *self.units]
        total = sum(summand.evaluate_rows(columns) for summand in summands)
        return np.zeros((*row_shape, len(self.variable.states))) + total

    def compute_probabilities(self, columns: CodeColumns) -> np.ndarray:
        """P(state | parents), with the states on the last axis."""
        logits = self.compute_logits(columns)
        weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True)

    def select_draw(self, index: int) -> LogitNode:
        return replace(
            self,
            terms=tuple(term.select_draw(index) for term in self.terms),
            units=tuple(units.select_draw(index) for units in self.units),
        )


Node = TableNode | LogitNode
