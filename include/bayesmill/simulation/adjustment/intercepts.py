"""Solve intercepts in topological order. Without tilts a marginal depends only on ancestors, so one pass suffices."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesmill.inference.method_selection import can_enumerate
from bayesmill.inference.sampling.lattice.sampler import BATCH_ROWS, LatticeSample, LatticeSampler
from bayesmill.inference.weighted_samples import WeightedSample, enumerate_rows
from bayesmill.network.model import Network
from bayesmill.simulation.adjustment.newton import solve_newton
from bayesmill.simulation.adjustment.shifts import build_shift_terms, shift_node
from bayesmill.simulation.adjustment.targets import Target


def solve_intercepts(network: Network, targets: Sequence[Target], rng: np.random.Generator) -> Network:
    """The result is exact for nodes whose parent assignments can be enumerated, and an initial guess for the rest."""
    by_node: dict[str, list[Target]] = {}
    for target in targets:
        by_node.setdefault(target.name, []).append(target)
    enumerable = {name for name in by_node if can_enumerate(network, network[name].parents, {}, max_rows=BATCH_ROWS)}
    sampler = LatticeSampler(network, by_node.keys() - enumerable, {})
    sample, nodes = LatticeSample(sampler, rng), dict(zip(network.names, network.nodes, strict=True))
    for name in network.order:
        if name in enumerable:
            rows = enumerate_rows(replace(network, nodes=tuple(nodes.values())), nodes[name].parents, {})
            conditional = rows.compute_conditional(nodes[name])
        elif name in by_node:
            rows = WeightedSample(sample.columns, np.full(BATCH_ROWS, 1 / BATCH_ROWS))
            conditional = sample.compute_conditional(nodes[name])
        if name in by_node:
            for _, term in build_shift_terms(network, by_node[name], _solve_shifts(by_node[name], rows, conditional)):
                nodes[name] = shift_node(network, nodes[name], term)
        if name in sampler.position:
            sample.draw_variable(name, sample.compute_conditional(nodes[name]))
    return replace(network, nodes=tuple(nodes.values()))


def _solve_shifts(targets: Sequence[Target], rows: WeightedSample, conditional: np.ndarray) -> np.ndarray:
    """Solve Σ_rows weight · softmax(logits + shift) = share within each subgroup."""
    conditional = conditional.astype(float)
    masks = np.array([target.match_rows(rows.columns, len(rows)) for target in targets])
    base_masses = [
        target.base @ conditional @ (rows.weights * mask) for target, mask in zip(targets, masks, strict=True)
    ]
    scale = np.repeat([1 / mass if mass else 0 for mass in base_masses], [len(target.states) for target in targets])
    free_mask = np.concatenate([target.free_mask for target in targets])
    blocks = [
        (contrasts, conditional.take(row_indices, axis=1), rows.weights[row_indices])
        for contrasts, row_indices in _partition_rows(targets, masks)
    ]

    def evaluate_residuals(shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residuals, jacobian = np.zeros(len(shifts)), np.zeros((len(shifts), len(shifts)))
        for contrasts, probabilities, weights in blocks:
            shifted = probabilities * np.exp(contrasts @ shifts)[:, None]
            shifted /= shifted.sum(axis=0)
            weighted = shifted * weights
            # The diagonal is derived from the off-diagonal entries, because p − p² cancels when p is near 1.
            covariance = -weighted @ shifted.T
            np.fill_diagonal(covariance, 0)
            np.fill_diagonal(covariance, -covariance.sum(axis=1))
            residuals += weighted.sum(axis=1) @ contrasts
            jacobian += contrasts.T @ covariance @ contrasts
        return residuals * scale, jacobian * np.outer(scale * free_mask, free_mask)

    return solve_newton(evaluate_residuals, len(scale), 1e-12 if rows.is_exact else 1e-4, rows.is_exact)[0]


def _partition_rows(targets: Sequence[Target], masks: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Group the rows by subgroup membership. Return each block's map from shifts to logits, and its row indices."""
    block_ids = np.zeros(masks.shape[1], dtype=int)
    for mask in masks[~masks.all(axis=1)]:
        block_ids = np.unique(2 * block_ids + mask, return_inverse=True)[1]
    blocks = []
    for block_id in range(block_ids.max() + 1):
        row_indices = np.flatnonzero(block_ids == block_id)
        memberships = zip(targets, masks[:, row_indices[0]], strict=True)
        contrasts = [target.build_contrasts(target.shares) * is_member for target, is_member in memberships]
        blocks.append((np.hstack(contrasts), row_indices))
    return blocks
