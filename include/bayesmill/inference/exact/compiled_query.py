"""Answers a loop of single queries with the elimination kernel, which plans and runs each from scratch."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from bayesmill.inference.exact.indexed_graph import get_graph
from bayesmill.network.model import Network

if TYPE_CHECKING:
    from bayesmill.inference.exact.elimination_kernel import QueryKernel

#: Importing numba takes as long as thousands of queries, so only this many queries on one network trigger it.
MIN_QUERY_COUNT = 20
#: The kernel orders variables in quadratic time.
_MAX_NODES = 2000


@dataclass(slots=True)
class _KernelPool:
    query_count: int = 0
    #: A kernel has scratch memory and releases the GIL, so a thread removes it from this list while using it.
    idle_kernels: list[QueryKernel] = field(default_factory=list)


_POOLS: WeakKeyDictionary[Network, _KernelPool] = WeakKeyDictionary()


def compute_compiled_posterior(network: Network, target: str, evidence: Mapping[str, int]) -> np.ndarray | None:
    """Return P(target | evidence), or None for a query that the kernel leaves to `compute_posterior`.

    The two differ by rounding, and the route depends on earlier calls. Do not use this for a value that is stored.
    """
    if (pool := _POOLS.get(network)) is None:
        pool = _POOLS[network] = _KernelPool()
    pool.query_count += 1
    if pool.query_count < MIN_QUERY_COUNT and "numba" not in sys.modules:
        return None
    try:
        kernel = pool.idle_kernels.pop()
    except IndexError:
        if (graph := get_graph(network)).untabulated or len(graph.nodes) > _MAX_NODES:
            return None
        from bayesmill.inference.exact.elimination_kernel import QueryKernel

        kernel = QueryKernel(graph)
    probabilities = kernel.compute_posterior(target, evidence)
    pool.idle_kernels.append(kernel)
    return probabilities
