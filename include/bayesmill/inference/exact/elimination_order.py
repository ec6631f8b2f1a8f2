"""Elimination order heuristics, and the cost of an order."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import combinations

#: Below this many cells per variable, searching for a better order takes longer than using the first.
_MIN_REFINEMENT_WORK = 20_000

#: Variable indices.
Scope = tuple[int, ...]
Adjacency = dict[int, set[int]]
#: An elimination order, the cell count of its largest product, and the total cell count of its products.
Ordering = tuple[list[int], int, int]
OrderingHeuristic = Callable[[Adjacency, Sequence[int], Sequence[int], float], Ordering]


def find_elimination_order(
    scopes: Sequence[Scope],
    output_scope: Sequence[int],
    sizes: Sequence[int],
    max_cells: float = math.inf,
    run_count: float = 1,
    initial_order: Sequence[int] = (),
) -> Ordering:
    """Return the best order of three heuristics, or that of the first if it is cheap even for `run_count` runs.

    An `initial_order` of these variables or a superset replaces the two slower heuristics. The search stops at a
    product of more than `max_cells` cells, and then returns a partial order.
    """
    best = _order_by_min_weight(build_adjacency(scopes), output_scope, sizes, max_cells)
    refinements: list[OrderingHeuristic] = [_order_by_min_fill, _order_by_reverse_bfs]
    for heuristic in [partial(_follow_order, initial_order)] if initial_order else refinements:
        if best[2] * run_count > _MIN_REFINEMENT_WORK * len(best[0]):
            other = heuristic(build_adjacency(scopes), output_scope, sizes, max_cells)
            best = min(best, other, key=lambda ordering: (ordering[1] > max_cells, ordering[2]))
    order, max_product_cells, total_cells = best
    output_cells = math.prod([sizes[variable] for variable in output_scope])
    return order, max(max_product_cells, output_cells), total_cells + output_cells


def build_adjacency(scopes: Iterable[Scope]) -> Adjacency:
    """Map each variable to the variables that share a factor with it, including itself."""
    adjacency: Adjacency = {}
    for scope in scopes:
        for variable in scope:
            if variable in adjacency:
                adjacency[variable].update(scope)
            else:
                adjacency[variable] = set(scope)
    return adjacency


def _order_by_min_weight(
    adjacency: Adjacency, output_scope: Sequence[int], sizes: Sequence[int], max_cells: float
) -> Ordering:
    clique_cells, heap = {}, []
    for variable, adjacent in adjacency.items():
        if variable not in output_scope:
            cell_count = 1
            for other in adjacent:
                cell_count *= sizes[other]
            clique_cells[variable] = cell_count
            heap.append((cell_count, variable))
    heapify(heap)
    order, max_product_cells, total_cells = [], 1, 0
    while clique_cells and max_product_cells <= max_cells:
        cell_count, variable = heappop(heap)
        if clique_cells.get(variable) != cell_count:
            continue
        del clique_cells[variable]
        order.append(variable)
        total_cells += cell_count
        if cell_count > max_product_cells:
            max_product_cells = cell_count
        clique = adjacency[variable]
        clique.remove(variable)
        for other in clique:
            if other in clique_cells:
                adjacent = adjacency[other]
                adjacent.remove(variable)
                cell_count = clique_cells[other] // sizes[variable]
                for added in clique:
                    if added not in adjacent:
                        adjacent.add(added)
                        cell_count *= sizes[added]
                clique_cells[other] = cell_count
                heappush(heap, (cell_count, other))
    return order, max_product_cells, total_cells


def _order_by_min_fill(
    adjacency: Adjacency, output_scope: Sequence[int], sizes: Sequence[int], max_cells: float
) -> Ordering:
    # Twice the edges that each elimination would add. Updating these is much cheaper than counting them again.
    fill_counts = {
        variable: len(adjacent) ** 2 - sum([len(adjacent & adjacency[other]) for other in adjacent])
        for variable, adjacent in adjacency.items()
    }

    def compute_score(variable: int) -> tuple[float, int]:
        adjacent = adjacency[variable]
        # A high-degree variable cannot be next, and its cell count would be a huge integer.
        if len(adjacent) > 64:
            return math.inf, len(adjacent)
        return fill_counts[variable], math.prod([sizes[other] for other in adjacent])

    scores = {variable: compute_score(variable) for variable in adjacency if variable not in output_scope}
    heap = [(score, variable) for variable, score in scores.items()]
    heapify(heap)
    order, max_product_cells, total_cells = [], 1, 0
    while scores and max_product_cells <= max_cells:
        score, variable = heappop(heap)
        if scores.get(variable) != score:
            continue
        del scores[variable]
        clique = adjacency.pop(variable)
        cell_count = math.prod([sizes[other] for other in clique])
        order.append(variable)
        max_product_cells, total_cells = max(max_product_cells, cell_count), total_cells + cell_count
        clique.remove(variable)
        changed = set(clique)
        for first, second in combinations(clique, 2) if score[0] else ():
            if second not in adjacency[first]:
                changed |= (common := adjacency[first] & adjacency[second])
                for other in common:
                    fill_counts[other] -= 2
                for endpoint, added in ((first, second), (second, first)):
                    fill_counts[endpoint] += 2 * (len(adjacency[endpoint]) - len(common) - 1)
                    adjacency[endpoint].add(added)
        for other in clique:
            adjacency[other].remove(variable)
            fill_counts[other] -= 2 * (len(adjacency[other]) - len(clique))
        for other in changed:
            if other in scores and (score := compute_score(other)) != scores[other]:
                scores[other] = score
                heappush(heap, (score, other))
    return order, max_product_cells, total_cells


def _order_by_reverse_bfs(
    adjacency: Adjacency, output_scope: Sequence[int], sizes: Sequence[int], max_cells: float
) -> Ordering:
    """Eliminate toward the targets along one frontier. On grids, greedy heuristics open many frontiers that merge."""
    visited: dict[int, None] = {}
    for start in (*output_scope, *adjacency):
        # An output variable may be in no factor.
        if start in adjacency and start not in visited:
            visited[start], queue = None, [start]
            for variable in queue:
                queue += (unvisited := sorted(other for other in adjacency[variable] if other not in visited))
                visited.update(dict.fromkeys(unvisited))
    return _follow_order(list(reversed(visited)), adjacency, output_scope, sizes, max_cells)


def _follow_order(
    order: Sequence[int], adjacency: Adjacency, output_scope: Sequence[int], sizes: Sequence[int], max_cells: float
) -> Ordering:
    order = [variable for variable in order if variable in adjacency and variable not in output_scope]
    max_product_cells, total_cells = 1, 0
    for _, cell_count in iter_cliques(adjacency, order, sizes):
        max_product_cells, total_cells = max(max_product_cells, cell_count), total_cells + cell_count
        if max_product_cells > max_cells:
            break
    return order, max_product_cells, total_cells


def iter_cliques(adjacency: Adjacency, order: Sequence[int], sizes: Sequence[int]) -> Iterator[tuple[set[int], int]]:
    """Yield the variables and cell count of each product of `order`. Consumes `adjacency`."""
    for variable in order:
        clique = adjacency.pop(variable)
        yield clique, math.prod([sizes[other] for other in clique])
        for other in clique:
            if other != variable:
                adjacency[other] |= clique
                adjacency[other].remove(variable)
