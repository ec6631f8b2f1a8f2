"""A network conditioned on evidence and context variables, and its factors in log space."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesmill.inference.exact.factors import log_sum_exp
from bayesmill.inference.sampling.assembler import ProgramBuilder, build_code_grid, compute_log, get_family
from bayesmill.network.conditions import describe_state_sets
from bayesmill.network.fitted_nodes import is_fitted_node
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, Node, TableNode

#: Variables, and a log-weight for each of their joint states.
LogTable = tuple[tuple[str, ...], np.ndarray]

_MAX_LISTED_OBSERVATIONS = 12


@dataclass(frozen=True, eq=False)
class ConditionedNetwork:
    network: Network
    #: Codes that are the same in all rows.
    evidence: Mapping[str, int]
    #: Variables whose codes vary by row. A profile holds one code for each, in this order.
    context_names: tuple[str, ...] = ()

    @cached_property
    def known(self) -> frozenset[str]:
        return frozenset((*self.evidence, *self.context_names))

    @cached_property
    def observed(self) -> list[Node]:
        """The known nodes whose likelihood is a factor of a row's weight."""
        replaced = {
            node
            for node in list_replaceable_nodes(self.network)
            if self.known.issuperset(family := get_family(node)) and not set(family).isdisjoint(self.context_names)
        }
        return [node for node in self.network.nodes if node.variable.name in self.known and node not in replaced]

    @cached_property
    def observed_logits(self) -> list[LogitNode]:
        return [node for node in self.observed if isinstance(node, LogitNode)]

    @cached_property
    def hidden(self) -> list[str]:
        """The unknown ancestors of observed nodes and tilts, in topological order. The rest are forward-sampled."""
        visited: set[str] = set()
        stack = [parent for source in (*self.observed, *self.network.tilts) for parent in source.parents]
        while stack:
            name = stack.pop()
            if name not in visited and name not in self.known:
                visited.add(name)
                stack.extend(self.network[name].parents)
        return [name for name in self.network.order if name in visited]

    @cached_property
    def likelihoods(self) -> list[LogTable]:
        """The tilts and the observed table nodes, restricted to the evidence."""
        tilts = [restrict_table((tilt.parents, tilt.values[..., 0]), self.evidence) for tilt in self.network.tilts]
        return tilts + [compute_log_factor(self, node) for node in self.observed if isinstance(node, TableNode)]

    def count_cells(self, names: Iterable[str]) -> int:
        """Return the number of joint states of the `names` that are not in the evidence."""
        return math.prod(self.network.get_shape(set(names).difference(self.evidence)))

    def start_program(self) -> ProgramBuilder:
        """Return a builder whose first steps set the known variables."""
        builder = ProgramBuilder(self.network)
        for name, code in self.evidence.items():
            builder.set_constant(name, code)
        for index, name in enumerate(self.context_names):
            builder.set_from_context(name, index)
        return builder

    def score_likelihoods(self, builder: ProgramBuilder) -> None:
        """Append the steps that weight a row by the evidence and the tilts."""
        for table in self.likelihoods:
            builder.score_table(*table)
        for node in self.observed_logits:
            builder.score_node(node)

    def draw_remaining(self, builder: ProgramBuilder, outputs: Iterable[str]) -> None:
        """Append forward-sampling steps for the `outputs` and their ancestors that are neither known nor hidden."""
        remaining = self.network.find_ancestors(outputs).difference(self.known, self.hidden)
        for name in self.network.order:
            if name in remaining:
                builder.draw_node(self.network[name])

    def get_known_codes(self, profile: Iterable[int] = ()) -> dict[str, int]:
        return {**self.evidence, **dict(zip(self.context_names, map(int, profile), strict=False))}

    def describe_evidence(self, profile: Iterable[int] = ()) -> str:
        parts = [f"{name}={self.network.states(name)[code]}" for name, code in self.get_known_codes(profile).items()]
        parts += describe_state_sets(self.network)
        omitted_count = len(parts) - _MAX_LISTED_OBSERVATIONS
        suffix = f" and {omitted_count:,} more observations" if omitted_count > 0 else ""
        return ", ".join(parts[:_MAX_LISTED_OBSERVATIONS]) + suffix or "its steering"


def list_replaceable_nodes(network: Network) -> list[Node]:
    """Return the table nodes of a distilled network, which describe only the seed population.

    Context rows replace that population, so a combination of states that it lacked is not impossible.
    """
    tables = [node for node in network.nodes if not is_fitted_node(node)]
    return tables if len(tables) < len(network.nodes) else []


def restrict_table(table: LogTable, codes: Mapping[str, int]) -> LogTable:
    names, values = table
    index = tuple(codes.get(name, slice(None)) for name in names)
    return tuple(name for name in names if name not in codes), np.asarray(values[index])


def get_constraints(node: Node) -> list[LogTable]:
    """Return tables of 0 and -inf whose sum is -inf exactly where `node` has probability 0."""
    if isinstance(node, TableNode):
        masks = [(get_family(node), node.table > 0)]
    else:
        masks = [((*term.parents, node.variable.name), term.values > -np.inf) for term in node.terms]
    return [(names, np.where(mask, 0.0, -np.inf)) for names, mask in masks if not mask.all()]


def compute_log_factor(model: ConditionedNetwork, node: Node) -> LogTable:
    """Return log P(node | parents) at the evidence. In log space, an extreme logit cannot underflow to a constraint."""
    if isinstance(node, TableNode):
        return restrict_table((get_family(node), compute_log(node.table)), model.evidence)
    free_parents = tuple(name for name in node.parents if name not in model.evidence)
    columns = {name: np.asarray(code) for name, code in model.evidence.items()}
    logits = node.compute_logits(columns | build_code_grid(model.network, free_parents))
    logits -= log_sum_exp(logits, (len(free_parents),))[..., None]
    return restrict_table(((*free_parents, node.variable.name), logits), model.evidence)
