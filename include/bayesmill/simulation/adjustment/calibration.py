"""Calibration: shift each node's intercepts until its marginal meets the target. Only its descendants change too."""

from collections.abc import Sequence

import numpy as np

from bayesmill.errors import InputError
from bayesmill.network.model import Network
from bayesmill.seeding import create_rng
from bayesmill.simulation.adjustment.intercepts import solve_intercepts
from bayesmill.simulation.adjustment.shifts import add_parents, add_to_nodes, build_exclusion_terms
from bayesmill.simulation.adjustment.solver import DEFAULT_TOLERANCE, AdjustmentMethod, solve_targets
from bayesmill.simulation.adjustment.targets import Target


def calibrate_network(
    network: Network, targets: Sequence[Target], seed: int, tolerance: float = DEFAULT_TOLERANCE
) -> Network:
    for target in targets:
        network = _add_subgroup_parents(network, target)
    return solve_targets(network, targets, _CALIBRATION, tolerance, create_rng(seed, "calibrate"))


def _add_subgroup_parents(network: Network, target: Target) -> Network:
    node = network[target.name]
    new_parents = [name for name in target.given if name not in node.parents]
    for name in new_parents:
        if target.name in network.find_ancestors([name]):
            raise InputError(
                f"Cannot calibrate {target}: {name} is a descendant of {target.name} in this network. "
                f"Set the shares of {name} given {target.name} instead, or use steer."
            )
    return network.replace_node(add_parents(network, node, new_parents)) if new_parents else network


def _initialize_calibration(network: Network, targets: Sequence[Target], rng: np.random.Generator) -> Network:
    network = add_to_nodes(network, build_exclusion_terms(network, targets))
    return network if network.tilts else solve_intercepts(network, targets, rng)


_CALIBRATION = AdjustmentMethod(
    "calibrate",
    _initialize_calibration,
    add_to_nodes,
    "Calibration scales a variable's conditional odds, so it cannot change a probability of 0 or the skip logic. "
    "Change the shares in `targets`, or use steer, which also changes the variable's ancestors.",
)
