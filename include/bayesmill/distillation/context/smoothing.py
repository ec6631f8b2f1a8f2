"""Smooths the joint distribution of microdata, so that it does not reveal any one record.

The result approximates the maximum-entropy distribution whose margins lie in given intervals. A margin with a sparse
cell contributes only its rounded shares. The fit never reads the exact ones, so inverting it cannot recover them.
"""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from bayesmill.errors import TooLarge

#: A margin is kept exactly if each of its cells has this many records.
MIN_EXACT_RECORDS = 5
#: A cell with fewer records is treated like an empty cell, whatever its weight.
_MIN_VISIBLE_RECORDS = 3
#: The rounding step of two-way margins as a share, and its limits in records. With `_MAX_VIOLATION`, half a point.
_STEP_SHARE, _MIN_STEP_RECORDS, _MAX_STEP_RECORDS = 0.0048, 2.4, 4.8
_MAX_VIOLATION = 1e-4
#: After this many cell updates the tolerance is relaxed. The last digit can take minutes on many binary attributes.
_STRICT_CELL_UPDATES, _RELAXED_VIOLATION = 2**28, 1e-3
#: The fit stops early once no share moves by more than this fraction of the step.
_STEP_TOLERANCE = 0.01
_ENTROPY_SWEEPS, _MAX_SWEEPS, _ONE_WAY_SWEEPS = 25, 2000, 40
_RESTART_RATIO = 1.2
#: Keeps a cell from underflowing to zero.
_MIN_SHARE = 1e-60
_MAX_THREE_WAY_MARGINS = 120
#: Below this size, summing an axis out first saves no time.
_SMALL_TABLE_CELLS = 2048


@dataclass(eq=False)
class _Constraint:
    """Bounds on one margin. The arrays have the joint's dimensions, with length one outside `axes`."""

    axes: tuple[int, ...]
    lower: np.ndarray
    upper: np.ndarray
    #: The multiplier applied so far. It is undone before each projection, as in Dykstra's algorithm.
    factor: np.ndarray | float = 1.0


def smooth_joint(
    columns: list[np.ndarray], shape: tuple[int, ...], weights: np.ndarray, record_counts: np.ndarray
) -> np.ndarray:
    """Return a strictly positive joint. Row i has the states `columns[:][i]` and stands for `record_counts[i]`."""
    # Summed in a fixed order, so that the order of the file's rows changes no digit.
    order = np.argsort(weights, kind="stable")
    columns, weights, record_counts = [codes[order] for codes in columns], weights[order], record_counts[order]
    shares, record_count = weights / weights.sum(), record_counts.sum()
    # A record with a large weight needs a wider step to be concealed.
    max_step = max(_MAX_STEP_RECORDS / record_count, _MIN_STEP_RECORDS * (shares / record_counts).max())
    step = max(min(_STEP_SHARE, max_step), _MIN_STEP_RECORDS / record_count)

    def build_constraint(axes: tuple[int, ...]) -> _Constraint:
        sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
        cells = np.ravel_multi_index([columns[axis] for axis in axes], [shape[axis] for axis in axes])
        margin, counts = (np.bincount(cells, row, math.prod(sizes)).reshape(sizes) for row in (shares, record_counts))
        if len(axes) == 1 or counts.min() >= MIN_EXACT_RECORDS:
            return _Constraint(axes, margin, margin)
        return _Constraint(axes, *_round_margin(margin, counts, step if len(axes) == 2 else 2 * step))

    all_axes = tuple(axis for axis, size in enumerate(shape) if size > 1)
    one_way = [build_constraint((axis,)) for axis in all_axes]
    interactions = [build_constraint(axes) for axes in _select_margins(shape, all_axes, record_count)]
    joint = np.full(shape, 1 / math.prod(shape))
    _fit_joint(joint, [*one_way, *interactions, build_constraint(all_axes)], step)
    for _ in range(_ONE_WAY_SWEEPS):
        if _sweep_constraints(joint, one_way) < 1e-12:
            break
    return joint


def _select_margins(shape: tuple[int, ...], axes: tuple[int, ...], record_count: float) -> list[tuple[int, ...]]:
    """Select all two-way margins and the smallest three-way margins that are dense on average, but not the joint."""

    def count_cells(subset: tuple[int, ...]) -> int:
        return math.prod(shape[axis] for axis in subset)

    dense = [subset for subset in combinations(axes, 3) if count_cells(subset) * MIN_EXACT_RECORDS <= record_count]
    subsets = [*combinations(axes, 2), *sorted(dense, key=count_cells)[:_MAX_THREE_WAY_MARGINS]]
    return [subset for subset in subsets if subset != axes]


def _round_margin(margin: np.ndarray, counts: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Return bounds that contain each share. Dense cells are rounded too, or subtraction would give the rest."""
    # The offset keeps summation order from moving a share that is a multiple of `step` to another interval.
    lower = np.floor(margin / step + 1e-9) * step
    upper = lower + step
    if (hidden := counts < _MIN_VISIBLE_RECORDS).any():
        lower[hidden], upper[hidden] = 0, upper[hidden].max()
    return lower, upper


def _fit_joint(joint: np.ndarray, constraints: list[_Constraint], step: float) -> None:
    for _ in range(_ENTROPY_SWEEPS):
        if _sweep_constraints(joint, constraints) < min(_STEP_TOLERANCE * step, _MAX_VIOLATION):
            return
    # Overlapping margins can trade multipliers for thousands of sweeps. Plain projections reach the bounds quickly.
    previous, previous_change, streak = joint.copy(), math.inf, 0
    for sweep_index in range(_MAX_SWEEPS):
        for constraint in constraints:
            constraint.factor = 1.0
        tolerance = _MAX_VIOLATION if sweep_index * joint.size < _STRICT_CELL_UPDATES else _RELAXED_VIOLATION
        if (change := _sweep_constraints(joint, constraints)) < tolerance:
            return
        # Nesterov momentum on the logarithms, with restarts. Attributes that determine each other need it.
        streak = streak + 1 if change < _RESTART_RATIO * previous_change else 0
        momentum = (joint / previous) ** (streak / (streak + 3))
        previous, previous_change = joint.copy(), change
        np.maximum(joint * momentum, _MIN_SHARE, out=joint)
    raise TooLarge(
        f"Smoothing the context did not converge in {_MAX_SWEEPS:,} iterations. Use fewer `attributes`, or drop one "
        "that the others determine."
    )


def _sweep_constraints(table: np.ndarray, constraints: list[_Constraint]) -> float:
    """Project `table` onto each constraint in place, and return the largest change to a margin's share.

    Constraints that omit the same axes share one sum over them, so a sweep makes few passes over a large table.
    """
    change = 0.0
    for axes in _group_axes(table.shape) if table.size > _SMALL_TABLE_CELLS else ():
        if group := [constraint for constraint in constraints if set(axes).isdisjoint(constraint.axes)]:
            leading, trailing = table.shape[: axes.start], table.shape[axes.stop :]
            # NumPy is much faster on three long axes than on many short ones.
            view = table.reshape(math.prod(leading), -1, math.prod(trailing))
            before = view.sum(axis=1, keepdims=True)
            after = before.reshape(*leading, *[1] * len(axes), *trailing).copy()
            change = max(change, _sweep_constraints(after, group))
            view *= after.reshape(before.shape) / before
            constraints = [constraint for constraint in constraints if not set(axes).isdisjoint(constraint.axes)]
    for constraint in constraints:
        margin = table.sum(axis=tuple(set(range(table.ndim)) - set(constraint.axes)), keepdims=True)
        unconstrained = margin / constraint.factor
        target = np.clip(unconstrained, constraint.lower, constraint.upper)
        constraint.factor = target / unconstrained
        table *= target / margin
        change = max(change, float(np.abs(target - margin).max()))
    return change


def _group_axes(shape: tuple[int, ...]) -> list[range]:
    """Merge short consecutive axes into at least four groups, so that every three-way margin omits one group."""
    max_cells = math.prod(shape) ** 0.25
    groups: list[range] = []
    for axis in (axis for axis, size in enumerate(shape) if size > 1):
        start = groups.pop().start if groups and math.prod(shape[groups[-1].start : axis + 1]) <= max_cells else axis
        groups.append(range(start, axis + 1))
    return groups
