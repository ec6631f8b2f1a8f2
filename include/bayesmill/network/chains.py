"""The chain-rule factorization of a joint distribution: each variable's parents are all preceding variables."""

from collections.abc import Sequence

import numpy as np

from bayesmill.network.nodes import TableNode, Variable

#: Metadata key: whether the network's context was smoothed. Absent from networks of release 0.1.0.
CONTEXT_SMOOTHED = "context_smoothed"


def build_chain(variables: Sequence[Variable], joint: np.ndarray) -> tuple[TableNode, ...]:
    """Factorize `joint`, which has one axis per variable and need not be normalized."""
    names, nodes = tuple(variable.name for variable in variables), []
    for index in reversed(range(len(variables))):
        parent_marginal = joint.sum(axis=-1, keepdims=True)
        # A parent configuration of probability 0 is never sampled, but its row must still sum to 1.
        uniform = np.full(joint.shape, 1 / joint.shape[-1])
        conditional = np.divide(joint, parent_marginal, out=uniform, where=parent_marginal > 0)
        nodes.append(TableNode(variables[index], names[:index], conditional))
        joint = parent_marginal[..., 0]
    return tuple(reversed(nodes))


def multiply_chain(nodes: Sequence[TableNode]) -> np.ndarray:
    """The inverse of `build_chain`."""
    joint = np.ones(())
    for node in nodes:
        joint = joint[..., None] * node.table
    return joint
