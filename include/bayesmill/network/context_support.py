"""Extends an empirical joint of microdata to the attribute combinations that the microdata lacks."""

import math
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from bayesmill.network.chains import CONTEXT_SMOOTHED, build_chain, multiply_chain
from bayesmill.network.model import Network
from bayesmill.network.nodes import TableNode

#: Too small to change the posterior for any combination in the microdata.
_UNSEEN_SHARE = 1e-20

_extended_networks: WeakKeyDictionary[Network, Network] = WeakKeyDictionary()


def extend_context_support(network: Network) -> Network:
    """Give unseen context combinations a negligible probability, in a network distilled by release 0.1.0.

    A context with `weight` is unchanged: it may be census cells, whose zeros are structural.
    """
    if CONTEXT_SMOOTHED in network.metadata or not isinstance(study := network.metadata.get("study"), dict):
        return network
    if not isinstance(context := study.get("context"), dict) or context.get("weight"):
        return network
    if network not in _extended_networks:
        names = tuple(context.get("attributes", ()))
        chain = [
            node
            for index, node in enumerate(network.nodes[: len(names)])
            if isinstance(node, TableNode) and (*node.parents, node.variable.name) == names[: index + 1]
        ]
        if not chain or len(chain) < len(names):
            return network
        joint, axes = multiply_chain(chain), set(range(len(chain)))
        independent = math.prod(joint.sum(axis=tuple(axes - {axis}), keepdims=True) for axis in axes)
        nodes = build_chain([node.variable for node in chain], np.maximum(joint, _UNSEEN_SHARE * independent))
        metadata = {**network.metadata, CONTEXT_SMOOTHED: False}
        _extended_networks[network] = replace(network, nodes=(*nodes, *network.nodes[len(chain) :]), metadata=metadata)
    return _extended_networks[network]
