import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmill.inputs.tables.writing import iterate_csv_chunks

LABELS = st.lists(st.text('a1 ,"\n\r=-é\0', max_size=4), min_size=1, max_size=5)


def assert_matches_plain_strings(table):
    plain = pa.table([column.cast(pa.string()) for column in table.columns], table.schema.names)
    assert b"".join(iterate_csv_chunks([table, table[1:]])) == b"".join(iterate_csv_chunks([plain, plain[1:]]))


@given(dictionaries=st.lists(LABELS, min_size=1, max_size=4), row_count=st.sampled_from([0, 1, 7]))
def test_categorical_columns_give_the_bytes_of_string_columns(dictionaries, row_count):
    rng = np.random.default_rng(row_count)
    columns = [
        pa.DictionaryArray.from_arrays(rng.integers(len(labels), size=row_count, dtype=np.int8), labels)
        for labels in dictionaries
    ]
    assert_matches_plain_strings(pa.table(columns, list("abcd"[: len(columns)])))


@pytest.mark.parametrize("index_type", [np.int8, np.uint8, np.int32, np.uint64])
def test_rows_span_chunks_and_the_labels_of_all_columns_exceed_the_index_type(index_type):
    codes, labels = (
        np.random.default_rng(0).integers(127, size=(3, 50_000), dtype=index_type),
        list(map(str, range(127))),
    )
    assert_matches_plain_strings(pa.table([pa.DictionaryArray.from_arrays(row, labels) for row in codes], list("abc")))


@pytest.mark.parametrize("null_encoding", ["mask", "encode"])
def test_a_null_is_an_empty_field(null_encoding):
    assert_matches_plain_strings(pa.table({"a": pa.array(["x", None, ""]).dictionary_encode(null_encoding)}))
