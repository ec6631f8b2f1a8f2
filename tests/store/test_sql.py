import duckdb
import pytest

import bayesmill
from bayesmill.store.open import open_store
from bayesmill.store.sql import duckdb_views
from support.suites import build_suite


@pytest.mark.parametrize("name", ["store[1]", "store*", "store?", "it's [a-z]"])
def test_duckdb_views_take_the_stores_path_literally(tmp_path, name):
    for directory, run_id in ((name, "expected"), ("store1", "other")):
        bayesmill.evaluate(build_suite(["baseline/exact"]), tmp_path / directory, run_id)
    with duckdb.connect() as connection:
        connection.execute(duckdb_views(open_store(tmp_path / name)))
        assert connection.execute("select run_id from results").fetchall() == [("expected",)]
