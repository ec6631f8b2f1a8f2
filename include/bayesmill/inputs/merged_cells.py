"""Forward-fills the labels that a pivot table or merged cells write only in the first row of each group."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesmill.errors import InputError
from bayesmill.inputs.tables import UserTable
from bayesmill.progress import logger


def fill_merged_cells(table: UserTable, weight_column: str | None) -> UserTable:
    """Forward-fill labels if the rows are unique only when filled. Raise `InputError` for an ambiguous layout."""
    attributes = [name for name in table.frame.columns if name != weight_column]
    if not table.frame[attributes].isna().any(axis=None):
        return table
    columns = [table.frame[name].cat.codes.to_numpy() for name in attributes]
    columns += table.factorize_other_columns() if weight_column else []
    original = pd.DataFrame(dict(enumerate(columns)))
    filled, merged_indices = original.copy(), list[int]()
    # An outer column has more blanks than an inner one.
    for index in sorted(range(len(columns)), key=lambda index: -(columns[index] < 0).sum()):
        if any(_is_merged(columns[index], filled[outer]) for outer in (merged_indices, [])):
            filled[index] = original[index].where(columns[index] >= 0).ffill().astype(int)
            merged_indices.append(index)
    attribute_indices = [index for index in merged_indices if index < len(attributes)]
    if not attribute_indices:
        return table
    is_pivot = weight_column is not None and original.duplicated().any() and not filled.duplicated().any()
    frame = table.frame.copy()
    for index in attribute_indices:
        name, is_blank = attributes[index], columns[index] < 0
        location = f"{table.format_row_location(int(is_blank.argmax()))}, column {name}"
        if is_pivot:
            logger.info("%s: %d blank cells take the label above them, as in a pivot table.", location, is_blank.sum())
            frame[name] = frame[name].ffill()
        elif _count_blank_runs(columns[index]) >= 0.75 * (~is_blank).sum():
            raise InputError(
                f"{location}: each label appears once, above blank cells, as with merged cells. Repeat the label "
                "in each row. Where the value is unknown, write (missing) in a study's context, or NA in a survey."
            )
    return replace(table, frame=frame)


def _is_merged(codes: np.ndarray, outer: pd.DataFrame) -> bool:
    """Return whether each group of the `outer` columns starts with a label and repeats no label."""
    if _count_blank_runs(codes) < 2:
        return False
    is_start = np.append(True, np.diff(outer.to_numpy(), axis=0).any(axis=1))
    labels = pd.DataFrame({"group": is_start.cumsum(), "code": codes})[codes >= 0]
    return bool((codes[is_start] >= 0).all() and not labels.duplicated().any())


def _count_blank_runs(codes: np.ndarray) -> int:
    return int(((codes[:-1] >= 0) & (codes[1:] < 0)).sum())
