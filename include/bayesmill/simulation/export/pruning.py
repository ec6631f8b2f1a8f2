"""Replace a node by the CPT over a subset of its parents that is closest in KL divergence."""

import math
from collections.abc import Sequence

import numpy as np

from bayesmill.errors import TooLarge
from bayesmill.inference.weighted_samples import WeightedSample
from bayesmill.network.model import MAX_TABLE_CELLS, Network
from bayesmill.network.nodes import LogitNode, Node, TableNode, Term
from bayesmill.simulation.adjustment.shifts import build_index_grid

# Ranking the parents needs far fewer rows than estimating the CPT.
_RANKING_ROW_COUNT = 50_000


def prune_node(
    network: Network, name: str, parents: Sequence[str], max_parents: int, rows: WeightedSample, conditional: np.ndarray
) -> TableNode:
    """Keep at most `max_parents` of `parents`. `conditional` is the node's distribution, with shape (states, rows)."""
    node, masses = network[name], conditional * rows.weights
    selected = _select_parents(network, node, parents, max_parents, rows, masses)
    # Hierarchical smoothing: the CPT with one parent fewer is a prior with the weight of one row, so no cell is empty.
    prior_weight = 1 / len(rows)
    table = masses.sum(axis=1) + prior_weight
    for parent_count in range(len(selected) + 1):
        cell_masses = _sum_masses(network, selected[:parent_count], rows, masses)
        prior = table[..., None, :] if parent_count else table
        table = (cell_masses + prior_weight * prior) * _compute_support(network, node, selected[:parent_count])
        table /= table.sum(axis=-1, keepdims=True)
    if rows.is_exact:
        # Any smoothing would give impossible evidence a positive probability.
        totals = cell_masses.sum(axis=-1, keepdims=True)
        np.divide(cell_masses, totals, out=table, where=totals > 0)
    return TableNode(node.variable, tuple(selected), table)


def compute_divergences(node: Node, pruned: TableNode, rows: WeightedSample) -> tuple[float, float]:
    """Return the KL divergence and total variation distance from `node` to `pruned`, averaged over `rows`."""
    original, approximation = rows.compute_conditional(node), rows.compute_conditional(pruned)
    ratios = np.divide(original, approximation, out=np.ones(original.shape), where=original > 0)
    kl = (original * np.log(ratios)).sum(axis=0) @ rows.weights
    return max(0.0, float(kl)), float(np.abs(original - approximation).sum(axis=0) @ rows.weights / 2)


def _select_parents(
    network: Network, node: Node, candidates: Sequence[str], max_parents: int, rows: WeightedSample, masses: np.ndarray
) -> list[str]:
    """Select greedily by mutual information. Skip-logic parents come first, which preserves the structural zeros."""
    if not rows.is_exact:
        columns = {name: rows.columns[name][:_RANKING_ROW_COUNT] for name in candidates}
        rows, masses = WeightedSample(columns, rows.weights[:_RANKING_ROW_COUNT]), masses[:, :_RANKING_ROW_COUNT]
    selected: list[str] = []

    def compute_conditional_entropy(candidate: str) -> float:
        joint = _sum_masses(network, [*selected, candidate], rows, masses)
        totals = joint.sum(axis=-1, keepdims=True)
        return -np.sum(joint * np.log(np.divide(joint, totals, out=np.ones_like(joint), where=joint > 0)))

    constraint_parents = {parent for term in _get_constraint_terms(node) for parent in term.parents}
    while len(selected) < min(max_parents, len(candidates)):
        remaining = [name for name in candidates if name not in selected]
        cell_count = math.prod(network.get_shape([*selected, node.variable.name]))
        if cell_count * max(network.get_shape(remaining)) > MAX_TABLE_CELLS:
            raise TooLarge(
                f"With max_parents={max_parents}, the table of {node.variable.name} would exceed the limit of "
                f"{MAX_TABLE_CELLS:,} cells. Set it to {len(selected)} or less."
            )
        preferred = [name for name in remaining if name in constraint_parents]
        selected.append(min(preferred or remaining, key=compute_conditional_entropy))
    return selected


def _sum_masses(network: Network, parents: Sequence[str], rows: WeightedSample, masses: np.ndarray) -> np.ndarray:
    """Sum `masses`, with shape (states, rows), into a table with shape (*parents, states)."""
    shape, codes = network.get_shape(parents), [rows.columns[name] for name in parents]
    cells = np.ravel_multi_index(codes, shape) if parents else np.zeros(len(rows), int)
    return np.stack([np.bincount(cells, mass, math.prod(shape)) for mass in masses], axis=-1).reshape(*shape, -1)


def _get_constraint_terms(node: Node) -> list[Term]:
    return [term for term in node.terms if np.isinf(term.values).any()] if isinstance(node, LogitNode) else []


def _compute_support(network: Network, node: Node, parents: Sequence[str]) -> np.ndarray:
    """Return a mask, for each assignment to `parents`, of the states that neither `node` nor a tilt excludes."""
    grid = build_index_grid(network, parents)
    tilts = [tilt for tilt in network.tilts if tilt.parents[-1:] == (node.variable.name,)]
    masks = [(term.parents, np.isfinite(term.values)) for term in _get_constraint_terms(node)]
    masks += [(node.parents, node.table > 0)] if isinstance(node, TableNode) else []
    masks += [(tilt.parents[:-1], np.isfinite(tilt.values[..., 0])) for tilt in tilts]
    support = np.ones(len(node.variable.states), bool)
    for scope, mask in masks:
        dropped_axes = tuple(axis for axis, parent in enumerate(scope) if parent not in grid)
        support = support & mask.any(axis=dropped_axes)[tuple(grid[parent] for parent in scope if parent in grid)]
    # A parent assignment of probability 0 has no support, but its row must still sum to 1.
    return support | ~support.any(axis=-1, keepdims=True)
