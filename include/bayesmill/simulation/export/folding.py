"""Absorb a steered network's tilts into CPTs with the same joint, by bucket elimination in reverse order."""

import math

import numpy as np

from bayesmill.network.model import Network
from bayesmill.network.nodes import TableNode, Term
from bayesmill.simulation.adjustment.shifts import build_index_grid


def find_folded_parents(network: Network) -> dict[str, tuple[str, ...]]:
    """Return each variable's parents after `fold_tilts`. Tilts add edges between variables that were independent."""
    parents = {node.variable.name: node.parents for node in network.nodes}
    scopes = [tilt.parents for tilt in network.tilts]
    for name in reversed(network.order):
        if bucket := [scope for scope in scopes if name in scope]:
            neighbors = (other for scope in bucket for other in scope if other != name)
            parents[name] = tuple(dict.fromkeys([*parents[name], *neighbors]))
            scopes = [*(scope for scope in scopes if name not in scope), parents[name]]
    return parents


def count_table_cells(network: Network, name: str, parents: tuple[str, ...]) -> int:
    return math.prod(network.get_shape([*parents, name]))


def fold_tilts(network: Network) -> Network:
    """Each new CPT is the old CPT times the tilts and messages in the variable's bucket, normalized."""
    parents, messages = find_folded_parents(network), list(network.tilts)
    nodes = dict(zip(network.names, network.nodes, strict=True))
    for name in reversed(network.order):
        if not (bucket := [message for message in messages if name in message.parents]):
            continue
        grid = build_index_grid(network, [*parents[name], name])
        old_table = network.get_table(name)[tuple(grid[other] for other in (*network[name].parents, name))]
        with np.errstate(divide="ignore"):
            log_table = np.log(old_table) + sum(message.evaluate_rows(grid)[..., 0] for message in bucket)
        log_totals = np.logaddexp.reduce(log_table, axis=-1, keepdims=True)
        # A parent assignment of probability 0 keeps its old row.
        is_possible = np.isfinite(log_totals)
        table = np.where(is_possible, np.exp(log_table - np.where(is_possible, log_totals, 0)), old_table)
        nodes[name] = TableNode(network[name].variable, parents[name], table)
        messages = [*(message for message in messages if name not in message.parents), Term(parents[name], log_totals)]
    return Network(tuple(nodes.values()), network.name, metadata=network.metadata)
