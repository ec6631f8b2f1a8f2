"""Distinguishes impossible evidence from rare evidence. It reads only the zeros, so a dense network costs no more."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from bayesmill.errors import Error, ImpossibleEvidence
from bayesmill.inference.exact.elimination_order import find_elimination_order
from bayesmill.inference.exact.factors import log_sum_product, sum_out_variables
from bayesmill.inference.sampling.conditions import ConditionedNetwork, LogTable, get_constraints, restrict_table
from bayesmill.network.nodes import LogitNode, Node

#: Limits on the largest table and on all tables of the elimination that tests the constraints.
MAX_FEASIBILITY_CELLS, _MAX_TOTAL_CELLS = 2**24, 2**27


class DegenerateSample(Error):
    """The evidence may be possible, but the importance weights are too uneven for a reliable sample."""


class ImpossibleProfile(ImpossibleEvidence):
    """Holds the profile's codes, from which a caller finds the context row."""

    codes: dict[str, int]


def build_impossible_error(model: ConditionedNetwork, profile: Iterable[int] = ()) -> ImpossibleProfile:
    description = model.describe_evidence(profile)
    error = ImpossibleProfile(f"The evidence is impossible: the network gives probability zero to {description}.")
    error.codes = dict(zip(model.context_names, profile, strict=False))
    return error


def build_degenerate_error(model: ConditionedNetwork, profile: Iterable[int] = ()) -> DegenerateSample:
    return DegenerateSample(
        f"The network cannot be sampled reliably given {model.describe_evidence(profile)}: the importance weights "
        "are all 0, or concentrated in a few rows. Remove observations from `given`, or use less extreme targets."
    )


def check_feasibility(model: ConditionedNetwork, profile: Iterable[int] = ()) -> None:
    """Raise `ImpossibleProfile` if the known codes have probability 0. Pass if deciding that is intractable."""
    network, codes = model.network, model.get_known_codes(profile)
    constraints = [(tilt.parents, np.where(tilt.values[..., 0] > -np.inf, 0.0, -np.inf)) for tilt in network.tilts]
    for node in _list_weighted_nodes(model):
        constraints += [*get_constraints(node), *_build_forcing_constraints(node)]
    reduced = _enforce_arc_consistency([restrict_table(table, codes) for table in constraints])
    if reduced is None or _is_provably_unsatisfiable(reduced):
        raise build_impossible_error(model, profile)


def check_forced_states(model: ConditionedNetwork, profiles: np.ndarray) -> None:
    """Raise `ImpossibleProfile` if a column of `profiles` contradicts a node's `forced_code`.

    The samplers cannot detect that, because the log weight of such a row is finite.
    """
    nodes = _list_weighted_nodes(model)
    columns = {name: np.array(code) for name, code in model.evidence.items()}
    columns |= dict(zip(model.context_names, profiles, strict=True))
    is_undecided = np.zeros(profiles.shape[1], bool)
    for node in nodes:
        if isinstance(node, LogitNode) and (code := node.forced_code) is not None:
            is_satisfied = np.asarray(columns.get(node.variable.name, -1) == code)
            for term in (term for term in node.terms if columns.keys() >= set(term.parents)):
                is_satisfied = is_satisfied | (term.evaluate_rows(columns)[..., code] == -np.inf)
            is_undecided |= ~is_satisfied
    if not len(indices := np.flatnonzero(is_undecided)):
        return
    # Profiles that differ only in unconstrained variables have the same result.
    scopes = [
        *(names for node in nodes for names, _ in get_constraints(node)),
        *(t.parents for t in model.network.tilts),
    ]
    is_constrained = np.isin(model.context_names, [name for scope in scopes for name in scope])
    for index in {profiles[is_constrained, index].tobytes(): index for index in indices}.values():
        check_feasibility(model, profiles[:, index])


def _list_weighted_nodes(model: ConditionedNetwork) -> list[Node]:
    return [*model.observed, *(model.network[name] for name in model.hidden)]


def _build_forcing_constraints(node: Node) -> list[LogTable]:
    """Chain one auxiliary variable for each rule, which is 1 if that rule or an earlier one forbids `forced_code`."""
    if not isinstance(node, LogitNode) or (code := node.forced_code) is None:
        return []
    rules = [term for term in node.terms if term.values[..., code].min() == -np.inf]
    name = node.variable.name
    flags = [f"{name}\0{index}" for index in range(len(rules) + 1)]
    masks: list[LogTable] = [((flags[0],), np.array([True, False]))]
    for rule, flag_pair in zip(rules, pairwise(flags), strict=True):
        is_forbidden = (rule.values[..., code] == -np.inf)[..., None, None]
        masks.append(((*rule.parents, *flag_pair), (is_forbidden | [[False], [True]]) == [False, True]))
    masks.append(((flags[-1], name), (np.arange(len(node.variable.states)) == code) | [[False], [True]]))
    return [(names, np.where(mask, 0.0, -np.inf)) for names, mask in masks]


def _enforce_arc_consistency(tables: list[LogTable]) -> list[LogTable] | None:
    """Drop the states that a table never allows, then the tables that allow all. Return None if one allows nothing."""
    while True:
        domains: dict[str, np.ndarray] = {}
        for names, values in tables:
            is_allowed = values > -np.inf
            if not is_allowed.any():
                return None
            for axis, name in enumerate(names):
                other_axes = tuple(other for other in range(len(names)) if other != axis)
                domains[name] = np.logical_and(domains.get(name, True), is_allowed.any(axis=other_axes))
        if all(mask.all() for mask in domains.values()):
            return [(names, values) for names, values in tables if values.min() == -np.inf]
        tables = [(names, values[np.ix_(*(domains[name] for name in names))]) for names, values in tables]


def _is_provably_unsatisfiable(tables: list[LogTable]) -> bool:
    sizes = {name: size for names, values in tables for name, size in zip(names, values.shape, strict=True) if size > 1}
    indices = {name: index for index, name in enumerate(sizes)}
    factors = [(tuple(indices[name] for name in names if name in sizes), values.squeeze()) for names, values in tables]
    scopes = [scope for scope, _ in factors]
    order, max_cells, total_cells = find_elimination_order(scopes, (), list(sizes.values()), MAX_FEASIBILITY_CELLS)
    if max_cells > MAX_FEASIBILITY_CELLS or total_cells > _MAX_TOTAL_CELLS:
        return False
    return any(values == -np.inf for _, values in sum_out_variables(factors, order, log_sum_product))
