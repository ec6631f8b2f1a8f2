"""The ID and weight columns of a context, which a population repeats.

A population is published as synthetic, so it gets no other column: those may hold names, addresses or free text.
"""

import re
from contextlib import suppress
from itertools import compress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesmill.errors import InputError
from bayesmill.inputs.tables import UserTable

_WEIGHT_NAME = re.compile(r"weight|wgt|wt\d*(?![a-z])", re.IGNORECASE)
#: These match a header's words in lower case, joined by spaces.
_ID_NAME = re.compile(r"\b(id|uu?id|guid|serial|(case|hh|panel|person|resp|respondent|response|user|p|r)id)\b")
_RECORD_NAME = re.compile(r"(case|customer|member|panell?ist|participant|person|record|respondent)( (no|num|number))?")
_PERSONAL_NAME = re.compile(
    r"mail|phone|mobile|\btel\b|birth|\bdob\b|passport|national|\btax|\bssn|social security|licen[cs]e|body"
)
#: An email address, or two consecutive words.
_PERSONAL_TEXT = re.compile(r"@|[^\W\d]\s+[^\W\d]")
_MAX_INSPECTED_CELLS = 1000
#: A double, and so a spreadsheet, SPSS or Stata, holds every integer of this many digits.
MAX_EXACT_DIGITS = 15
_INTEGER = rf"0|-?[1-9]\d{{0,{MAX_EXACT_DIGITS - 1}}}"


def select_carried_columns(table: UserTable) -> list[bool]:
    """Return whether each of `table.other_columns` is an ID or a weight."""
    columns = enumerate(table.other_columns.items())
    return [_is_carried_column(str(header), column, index) for index, (header, column) in columns]


def _is_carried_column(header: str, column: pd.Series, index: int) -> bool:
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", header)).lower()
    if _PERSONAL_NAME.search(words):
        return False
    if _ID_NAME.search(words) or _WEIGHT_NAME.search(header):
        # The header may be that of an open question, such as `why_lose_weight`.
        texts = column.dropna().head(_MAX_INSPECTED_CELLS).astype(str).unique()
        return 2 * sum(bool(_PERSONAL_TEXT.search(text)) for text in texts) <= len(texts)
    # A key under any other name, such as SEQN, comes first and is unique. It holds codes, and not names.
    is_key = _RECORD_NAME.fullmatch(words) or (index == 0 and header and len(column) > 1 and column.is_unique)
    return bool(is_key and column.dropna().astype(str).str.fullmatch(r"[^\s@]*\d[^\s@]*").all())


def build_carried_columns(table: UserTable) -> dict[str, pa.Array]:
    """Typed columns keep their type. Text becomes numbers only if it is a weight, or if no digit would change."""
    columns: dict[str, pa.Array] = {}
    for header, column in compress(table.other_columns.items(), select_carried_columns(table)):
        name = str(header)
        while name in columns or name in table.frame:
            name += "_"
        columns[name] = _convert_text(table, name, column) if table.is_text else _convert_values(column)
    return columns


def _convert_values(column: pd.Series) -> pa.Array:
    with suppress(pa.ArrowException, OverflowError):
        array = pa.array(column, from_pandas=True)
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        if not pa.types.is_nested(array.type):
            return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    return pa.array(column.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)


def _convert_text(table: UserTable, name: str, column: pd.Series) -> pa.Array:
    if _WEIGHT_NAME.search(name):
        with suppress(InputError):
            return pa.array(table.select_column(name).parse_numbers(name), from_pandas=True)
    coding, cells = table.codings.get(name, {}), column.cat.remove_unused_categories().cat
    # A missing value without a label is only a code, which would pass for a number.
    codes = [text for text, value in coding.items() if value.kind == "missing" and text == value.code]
    cells = cells.remove_categories(cells.categories.intersection(codes)).cat
    values = pa.array(texts := cells.categories.tolist(), pa.string())
    if texts and cells.categories.str.fullmatch(_INTEGER).all():
        values = pc.cast(values, pa.int64())
    elif texts and all(map(_is_shortest_float, texts)):
        values = pa.array(list(map(float, texts)))
    return values.take(pa.array(indices := np.asarray(cells.codes), mask=indices < 0))


def _is_shortest_float(text: str) -> bool:
    try:
        return abs(number := float(text)) < 10**MAX_EXACT_DIGITS and text in (repr(number), str(int(number)))
    except ValueError:
        return False


def convert_for_labelled_file(column: pa.ChunkedArray) -> np.ndarray:
    """Return doubles, or strings if the column is not numeric or a double would change a value."""
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        numbers = pc.cast(column, pa.float64(), safe=False).to_numpy()
        if pa.types.is_floating(column.type) or not (np.abs(numbers) >= 10**MAX_EXACT_DIGITS).any():
            return numbers
    return np.array(["" if value is None else str(value) for value in column.to_pylist()], dtype=object)
