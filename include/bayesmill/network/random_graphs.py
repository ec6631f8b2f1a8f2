"""Random DAGs of a given treewidth. Nodes are numbered in topological order, and map to their parents."""

import math
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Mapping

import numpy as np

from bayesmill.errors import InputError
from bayesmill.network.recipe import NetworkPlan

ParentLists = dict[int, list[int]]
_MAX_RANDOM_PARENTS = 3
_MAX_ATTEMPTS = 50


def compute_min_fill_width[Name: Hashable](parents: Mapping[Name, Iterable[Name]]) -> int:
    """Return the min-fill width of the moral graph: an upper bound on the treewidth, and usually equal to it."""
    indices = {name: index for index, name in enumerate(parents)}
    # Each node's neighbours include itself.
    neighbours = {index: {index} for index in indices.values()}
    for child, parent_names in parents.items():
        for member in (family := [indices[name] for name in (child, *parent_names)]):
            neighbours[member].update(family)
    width = -1
    while len(neighbours) > width + 1:
        clique = neighbours.pop(node := _select_min_fill_node(neighbours))
        clique.remove(node)
        width = max(width, len(clique))
        for other in clique:
            neighbours[other] |= clique
            neighbours[other].remove(node)
    return width


def _select_min_fill_node(neighbours: Mapping[int, set[int]]) -> int:
    """Break ties by degree and then by index, as networkx does. Seeded networks depend on that rule."""
    best_node, min_fill_count = -1, math.inf
    for node, adjacent in sorted(neighbours.items(), key=lambda item: len(item[1])):
        fill_count = 0
        for other in adjacent:
            if (fill_count := fill_count + len(adjacent - neighbours[other])) >= min_fill_count:
                break
        else:
            if not fill_count:
                return node
            best_node, min_fill_count = node, fill_count
    return best_node


def generate_graph(plan: NetworkPlan, rng: np.random.Generator) -> ParentLists:
    """Return a connected graph with the shape and width of `plan`."""
    if plan.shape in ("chain", "grid"):
        return _build_grid(plan.nodes, plan.width)
    if plan.shape == "polytree":
        return _generate_polytree(plan.nodes, plan.width, rng)
    if plan.required_parent_count < plan.width:
        return _generate_sparse_graph(plan.nodes, plan.width, plan.required_parent_count, rng)
    return _generate_partial_k_tree(plan.nodes, plan.width, rng)


def _build_grid(node_count: int, row_count: int) -> ParentLists:
    """Nodes are numbered in column-major order. With `row_count` 1 the grid is a chain."""
    return {i: [i - row_count] * (i >= row_count) + [i - 1] * (i % row_count > 0) for i in range(node_count)}


def _generate_polytree(node_count: int, width: int, rng: np.random.Generator) -> ParentLists:
    """A polytree's treewidth is its maximum in-degree. Each added node has one existing parent and new roots."""
    graph: ParentLists = {i: [] for i in range(width)} | {width: list(range(width))}
    while (size := len(graph)) < node_count:
        roots = list(range(size, size + int(rng.integers(min(width, _MAX_RANDOM_PARENTS, node_count - size)))))
        graph |= {root: [] for root in roots} | {size + len(roots): [int(rng.integers(size)), *roots]}
    return graph


def _generate_partial_k_tree(node_count: int, width: int, rng: np.random.Generator) -> ParentLists:
    """Every family lies in a clique of one k-tree and one family fills a clique, so the treewidth is exactly k."""

    def sample_parents(candidates: list[int], min_count: int) -> list[int]:
        count = rng.integers(min_count, min(len(candidates), _MAX_RANDOM_PARENTS) + 1)
        return sorted(rng.choice(candidates, count, replace=False).tolist())

    graph: ParentLists = {0: []} | {i: sample_parents(list(range(i)), 0) for i in range(1, width)}
    graph[width] = list(range(width))
    cliques = [list(range(width + 1))]
    for node in range(width + 1, node_count):
        face = rng.choice(cliques[rng.integers(len(cliques))], width, replace=False).tolist()
        graph[node] = sample_parents(face, 1)
        cliques.append([*face, node])
    return graph


def _generate_sparse_graph(node_count: int, width: int, max_parents: int, rng: np.random.Generator) -> ParentLists:
    """Add random arcs to a tree until its min-fill width equals `width`."""

    def build_graph(arcs: list[tuple[int, int]]) -> ParentLists:
        graph: ParentLists = {i: [] for i in range(node_count)}
        for parent, child in sorted(arcs):
            graph[child].append(parent)
        return graph

    for _ in range(_MAX_ATTEMPTS):
        candidates = [[(int(parent), i) for parent in rng.permutation(i)[:max_parents]] for i in range(1, node_count)]
        extra_arcs = [arc for arcs in candidates for arc in arcs[1:]]
        arcs = [arcs[0] for arcs in candidates] + [extra_arcs[i] for i in rng.permutation(len(extra_arcs))]
        arc_count = bisect_left(
            range(len(arcs)), width, lo=node_count - 1, key=lambda n: compute_min_fill_width(build_graph(arcs[:n]))
        )
        if compute_min_fill_width(graph := build_graph(arcs[:arc_count])) == width:
            return graph
    raise InputError(
        f"No network of {node_count} nodes with at most {max_parents} parents each reached treewidth {width} in "
        f"{_MAX_ATTEMPTS} attempts. Raise `max_parents` or `nodes`, or lower `treewidth`."
    )
