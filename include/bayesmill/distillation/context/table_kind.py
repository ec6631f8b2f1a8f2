"""Classifies a table as census cells or microdata. An ambiguous table is microdata, which protects privacy."""

import math
import re

import numpy as np
import pandas as pd

from bayesmill.distillation.context.columns import ContextRecords
from bayesmill.distillation.study import ContextSpec
from bayesmill.inputs.tables import UserTable

HEAD_COUNT_WORDS = {"people", "persons", "population", "pop", "count", "headcount", "freq", "frequency", "n"}
#: Distinct rows that fill this share of their grid are a cross-tabulation. A random sample would have duplicates.
_MIN_COVERAGE = 0.5
#: A column with fewer rows than this for each value may be a person's or a household's ID.
_MIN_ROWS_PER_VALUE = 4
#: Head counts are aggregated microdata if this many records, and this share of all, are in rows with count 1.
_MIN_UNIQUE_RECORDS, _MIN_UNIQUE_SHARE = 10, 0.02


def count_records(context: ContextSpec, table: UserTable, records: ContextRecords) -> np.ndarray | None:
    """Return the number of individual records in each row of `records`, or None for census cells."""
    weights = records.weights
    if not records.is_weighted:
        return np.ones(len(weights))
    is_integral = bool((weights == np.round(weights)).all())
    words = set(re.findall("[a-z]+", (context.weight or "").casefold()))
    is_head_count = is_integral and bool(words & HEAD_COUNT_WORDS) and words.isdisjoint({"weight", "wt", "wgt"})
    attributes = table.frame[context.attributes]
    unused = table.other_columns.drop(columns=[records.weight_column], errors="ignore")
    # A pivot table writes each label only in the first row of its group.
    if not (
        _is_cross_tabulation(attributes, unused, is_head_count)
        or _is_cross_tabulation(attributes.ffill(), unused.ffill(), is_head_count)
    ):
        return np.ones(len(weights))
    is_microdata = is_integral and (weights == 1).sum() >= max(_MIN_UNIQUE_RECORDS, _MIN_UNIQUE_SHARE * weights.sum())
    return weights if is_microdata else None


def _is_cross_tabulation(attributes: pd.DataFrame, unused: pd.DataFrame, is_head_count: bool) -> bool:
    """Whether each row is a different combination of the attributes and of any unused dimensions."""
    row_count = len(attributes)
    dimensions = [_encode_column(column) for _, column in attributes.items()]
    groups = np.zeros(row_count, np.int64)
    for codes in dimensions:
        groups = _split_groups(groups, codes)
    candidates = (_encode_column(column) for _, column in unused.items())
    has_identifier = False
    for codes in sorted(candidates, key=np.max) if groups.max() + 1 < row_count else ():
        if (split := _split_groups(groups, codes)).max() > groups.max():
            groups = split
            dimensions.append(codes)
            has_identifier |= (codes.max() + 1) * _MIN_ROWS_PER_VALUE > row_count
    if groups.max() + 1 < row_count:
        return False
    return (is_head_count and not has_identifier) or row_count >= _MIN_COVERAGE * _count_grid_cells(dimensions)


def _count_grid_cells(dimensions: list[np.ndarray]) -> int:
    """A column that another determines, as a state does its region, adds no cells."""
    crossed: list[np.ndarray] = []
    for codes in sorted(dimensions, key=np.max, reverse=True):
        repeated = (finer for finer in crossed if 2 * (finer.max() + 1) <= len(finer))
        if all(_split_groups(finer, codes).max() > finer.max() for finer in repeated):
            crossed.append(codes)
    return math.prod(int(codes.max()) + 1 for codes in crossed)


def _encode_column(column: pd.Series) -> np.ndarray:
    return pd.factorize(column, use_na_sentinel=False)[0]


def _split_groups(groups: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return pd.factorize(groups * (codes.max() + 1) + codes)[0]
