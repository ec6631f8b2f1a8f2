"""Detects subtotal rows in a table of counts from their values, independently of their labels.

A count can equal a sum of others by coincidence, especially if counts are rounded. Each match therefore gets an
estimate of its probability in a table without subtotals, and only an improbable match is reported.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesmill.errors import InputError
from bayesmill.inputs.sums import CountMatrix, estimate_coincidence, find_rounding_unit
from bayesmill.inputs.tables import UserTable

_MAX_LEVELS, _MAX_STRATA, _MAX_ROWS_IN_SEQUENCE, _MAX_LEVELS_IN_SUBSETS = 500, 2000, 20_000, 16
#: Below this, one more column cannot overflow a combined code.
_MAX_COMBINED_CODE = 2**32
#: A table with more rows than this for each combination of labels holds microdata.
_MAX_ROWS_PER_CELL = 1.5
#: Significance levels for a match that was specified in advance, and for one that was found by search.
_SIGNIFICANCE, _SEARCH_SIGNIFICANCE = 0.01, 0.001
#: A match with such a label is reported even if it is not significant.
_TOTAL_LABEL = re.compile(
    r"\b(all|both|overall|persons|everyone|nation\w*|(sub)?tota+l\w*|\w*gesamt\w*|zusammen|alle|ensemble|tous|ambos"
    r"|todos|razem|ogółem|всего|итого)\b|^_?t$|計|计|전체",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _SubtotalMatch:
    total: int
    parts: Sequence[int]


def check_subtotals(table: UserTable, weight_column: str, hint: str) -> None:
    """Raise `InputError` if the weight of a level or a row is the sum of others. `hint` names an alternative."""
    weights = table.parse_weights(weight_column)
    # Shares that sum to 1 or to 100 include no subtotal.
    if np.isclose(weights.sum(), [1, 100], rtol=1e-9).any():
        return
    unit = find_rounding_unit(weights)
    attributes = {name: table.infer_levels(name) for name in table.frame.columns if name != weight_column}
    codes = {name: pd.factorize(levels.codes)[0] for name, levels in attributes.items()}
    has_repeated_cells = _count_cells(list(codes.values())) < len(weights)
    other_codes = [column + 1 for column in table.factorize_other_columns()] if has_repeated_cells else []
    for name, levels in codes.items():
        if not 3 <= levels.max() + 1 <= _MAX_LEVELS:
            continue
        strata = _find_strata(levels, [column for other, column in codes.items() if other != name], other_codes)
        if strata is None:
            continue
        first_rows = np.unique(levels, return_index=True)[1]
        labels = ["" if pd.isna(label) else str(label) for label in attributes[name][first_rows]]
        if match := _find_total_level(CountMatrix(_tabulate_weights(levels, strata, weights), unit), labels):
            parts = ", ".join(repr(labels[part]) for part in match.parts[:6]) + ", ..." * (len(match.parts) > 6)
            location = f"{table.format_row_location(first_rows[match.total])}, column {name}"
            raise InputError(
                f"{location}: {labels[match.total]!r} is a subtotal, since its {weight_column} is the sum of {parts}. "
                f"It would be double-counted. Remove its rows, or {hint}."
            )
    if len(weights) <= _MAX_ROWS_IN_SEQUENCE and (match := _find_run_total(CountMatrix(weights[:, None], unit))):
        first, last = table.row_numbers[[min(match.parts), max(match.parts)]]
        raise InputError(
            f"{table.format_row_location(match.total)}: this row is a subtotal, since its {weight_column} is the "
            f"sum of rows {first} to {last}. It would be double-counted. Remove every such row, or {hint}."
        )


def _combine_codes(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return consecutive codes for the distinct combinations of `columns`."""
    combined = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        if combined.max() >= _MAX_COMBINED_CODE:
            combined = pd.factorize(combined)[0]
        combined = combined * (int(column.max()) + 1) + column
    return np.asarray(pd.factorize(combined)[0])


def _count_cells(columns: Sequence[np.ndarray]) -> int:
    return int(_combine_codes(columns).max()) + 1


def _find_strata(levels: np.ndarray, attributes: list[np.ndarray], other_codes: list[np.ndarray]) -> np.ndarray | None:
    """Return each row's stratum, its combination of the columns crossed with `levels`, or None for microdata."""
    strata = _combine_codes([np.zeros_like(levels), *attributes])
    cell_count = _count_cells([strata, levels])
    for column in other_codes:
        if cell_count == len(levels):
            break
        finer = _combine_codes([strata, column])
        if (finer_cell_count := _count_cells([finer, levels])) >= 2 * (finer.max() + 1):
            strata, cell_count = finer, finer_cell_count
    return strata if len(levels) <= _MAX_ROWS_PER_CELL * cell_count else None


def _tabulate_weights(levels: np.ndarray, strata: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a level-by-stratum matrix of `weights`, for the `_MAX_STRATA` strata with the most rows."""
    is_kept = np.isin(strata, np.argsort(-np.bincount(strata), kind="stable")[:_MAX_STRATA])
    columns = pd.factorize(strata[is_kept])[0]
    matrix = np.zeros((levels.max() + 1, columns.max() + 1))
    np.add.at(matrix, (levels[is_kept], columns), weights[is_kept])
    return matrix


def _find_total_level(counts: CountMatrix, labels: list[str]) -> _SubtotalMatch | None:
    indices = range(len(labels))
    labelled = [index for index in indices if _TOTAL_LABEL.search(labels[index])]
    # A total that is given for only some strata is the largest level within them.
    for total in dict.fromkeys([*labelled, *counts.matrix.argmax(axis=0).tolist()]):
        parts = [index for index in indices if index != total]
        # Each tier of a complete hierarchy sums to the grand total.
        for tier_count in range(1, min(4, len(parts) // 2) + 1):
            if (probability := counts.match_sum(total, parts, tier_count)) is None:
                continue
            significance = _SEARCH_SIGNIFICANCE if tier_count > 1 else _SIGNIFICANCE * (5 if len(parts) > 2 else 1)
            if round(probability, 9) <= significance or (total in labelled and tier_count == 1):
                return _SubtotalMatch(total, parts)
    return _find_run_total(counts, labelled) or _find_subset_total(counts)


def _find_run_total(counts: CountMatrix, labelled: Sequence[int] = ()) -> _SubtotalMatch | None:
    """Find a level that is the sum of the levels directly after or before it, as in a hierarchy in outline order."""
    level_count = len(counts.matrix)
    for order in (np.arange(level_count), np.arange(level_count)[::-1]):
        matches = {}
        for match in _iterate_runs(counts, order):
            if (probability := counts.match_sum(match.total, match.parts)) is not None:
                if match.total in labelled or probability * level_count * len(match.parts) <= _SEARCH_SIGNIFICANCE:
                    return match
                matches[match.total] = match
        # Individually insignificant matches are tested jointly if they partition the levels, except for a grand total.
        for start in (0, 1):
            blocks, position = [], start
            while position < level_count and (block := matches.get(order[position])):
                blocks.append(block)
                position += 1 + len(block.parts)
            if position == level_count and len(blocks) > 1:
                sums = counts.matrix.sum(axis=1)
                groups = [(sums[block.total], sums[list(block.parts)]) for block in blocks]
                grand_total = counts.match_sum(order[0], [block.total for block in blocks]) if start else None
                if estimate_coincidence(groups, counts.unit) * (grand_total or 1) <= _SIGNIFICANCE / (1 + start):
                    return blocks[0]
    return None


def _iterate_runs(counts: CountMatrix, order: np.ndarray) -> Iterator[_SubtotalMatch]:
    """For each level, yield the run of following levels whose sum is closest to it, if within tolerance."""
    sums = counts.matrix.sum(axis=1)[order]
    cumulative = sums.cumsum()
    upper = np.searchsorted(cumulative, cumulative + sums).clip(1, len(sums) - 1)
    ends = upper - (cumulative[upper] + cumulative[upper - 1] > 2 * (cumulative + sums))
    lengths, residuals = ends - np.arange(len(sums)), np.abs(cumulative[ends] - cumulative - sums)
    tolerances = np.minimum(counts.get_tolerance(sums, lengths) * counts.matrix.shape[1], 0.01 * sums)
    for position in np.flatnonzero((lengths > 1) & (residuals <= tolerances)):
        yield _SubtotalMatch(int(order[position]), order[position + 1 : ends[position] + 1].tolist())


def _find_subset_total(counts: CountMatrix) -> _SubtotalMatch | None:
    """Find a level that is the sum of any subset of the others, as in a hierarchy in alphabetical order."""
    level_count, stratum_count = counts.matrix.shape
    sums = counts.matrix.sum(axis=1)
    if level_count <= _MAX_LEVELS_IN_SUBSETS:
        subsets = (np.arange(2**level_count)[:, None] >> np.arange(level_count)) & 1
        subset_sums = subsets @ sums
        for total in range(level_count):
            residuals = np.where(subsets[:, total], math.inf, np.abs(subset_sums - sums[total]))
            for subset in np.argsort(residuals)[:4]:
                parts = np.flatnonzero(subsets[subset]).tolist()
                probability = counts.match_sum(total, parts)
                if probability is not None and probability * 2 ** (level_count - 1) <= _SEARCH_SIGNIFICANCE:
                    return _SubtotalMatch(total, parts)
    elif stratum_count >= level_count:
        # A subtotal makes the levels linearly dependent, so its regression on the rest has coefficients of 0 and 1.
        gram = counts.matrix @ counts.matrix.T
        precision = np.linalg.pinv(gram + np.eye(level_count) * gram.trace() * 1e-13, rcond=0, hermitian=True)
        for total in range(level_count):
            parts = np.flatnonzero(-precision[total] > 0.5 * precision[total, total]).tolist()
            probability = counts.match_sum(total, parts)
            if probability is not None and probability * 2.0**level_count <= _SEARCH_SIGNIFICANCE:
                return _SubtotalMatch(total, parts)
    return None
