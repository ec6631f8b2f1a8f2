"""Writes CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_FORMULA_PATTERN = r"(?s)^\s*[=@]|^\s*[+-].*[^\d.,%]|^[\t\r]"
#: Small enough to stay in the CPU cache.
_CHUNK_CELLS = 2**17


def write_csv(rows: pd.DataFrame | Iterable[pa.RecordBatch | pa.Table], file: IO[bytes]) -> None:
    """Write `rows` as UTF-8 CSV. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    batches = [pa.Table.from_pandas(rows, preserve_index=False)] if isinstance(rows, pd.DataFrame) else rows
    for chunk in iterate_csv_chunks(batches):
        file.write(chunk)


def iterate_csv_chunks(batches: Iterable[pa.RecordBatch | pa.Table]) -> Iterator[bytes]:
    """Yield the header, and then the rows of each batch, as `write_csv` writes them."""
    for index, batch in enumerate(batches):
        if index == 0:
            header = io.StringIO()
            csv.writer(header, lineterminator="\n").writerow(_escape_formulas(pa.array(batch.schema.names)).to_pylist())
            yield header.getvalue().encode()
        columns = [_escape_formulas(column) for column in batch.columns]
        if columns and all(map(_is_complete_categorical, columns)):
            yield from _iterate_categorical_chunks(columns)
            continue
        escaped = pa.table(columns, batch.schema.names)
        pyarrow.csv.write_csv(escaped, chunk := io.BytesIO(), pyarrow.csv.WriteOptions(include_header=False))
        yield chunk.getvalue()


def _is_complete_categorical(column: pa.Array) -> bool:
    is_categorical = pa.types.is_dictionary(column.type) and pa.types.is_string(column.type.value_type)
    return is_categorical and not column.null_count and not column.dictionary.null_count


def _iterate_categorical_chunks(columns: list[pa.DictionaryArray]) -> Iterator[bytes]:
    """Write the bytes of Arrow's CSV writer, but quote each label once, where that writer quotes each cell."""
    delimiters = [*"," * (len(columns) - 1), "\n"]
    quoted = [
        pc.binary_join_element_wise('"', pc.replace_substring(column.dictionary, '"', '""'), f'"{delimiter}', "")
        for column, delimiter in zip(columns, delimiters, strict=True)
    ]
    fields = pa.concat_arrays(quoted).cast(pa.large_binary())
    first_fields = np.cumsum([0, *map(len, quoted[:-1])], dtype=np.int32)
    codes, chunk_rows = [column.indices.to_numpy() for column in columns], max(_CHUNK_CELLS // len(columns), 256)
    for start in range(0, len(columns[0]), chunk_rows):
        block = np.array([column[start : start + chunk_rows] for column in codes], np.int32)
        # The values of a binary array are contiguous, so the fields in row-major order are the CSV text.
        _, offsets, text = fields.take(np.add(block.T, first_fields, order="C").ravel()).buffers()
        yield text[: np.frombuffer(offsets, np.int64)[block.size]].to_pybytes()


def _escape_formulas(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        return pa.DictionaryArray.from_arrays(column.indices, _escape_formulas(column.dictionary))
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        is_formula = pc.match_substring_regex(column, _FORMULA_PATTERN)
        return pc.if_else(is_formula, pc.utf8_replace_slice(column, 0, 0, "'"), column)
    return column
