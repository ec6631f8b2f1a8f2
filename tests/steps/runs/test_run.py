import json

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bayesmill import InputError
from bayesmill.steps.runs.run import open_run, start_run
from bayesmill.store.base import StoreError
from bayesmill.store.open import open_store
from bayesmill.store.schemas import TABLES
from bayesmill.store.sql import build_athena_ddl, duckdb_views
from bayesmill.store.tables import read_table
from support.programs import run_cli

ROWS = [{"model": "a", "answer": 0.5, "input_tokens": 3}, {"model": "b", "answer": None, "input_tokens": None}]


@pytest.fixture
def store(tmp_path):
    return open_store(tmp_path / "it's a store")


def start_evaluation(store, run_id="run", spec=None, settings=None, data=b"1"):
    spec = spec or {"models": [{"seed": 1}]}
    options = {"identity": spec, "settings": settings or {}, "inputs": {"net.bif": data}, "run_id": run_id}
    return start_run(store, "evaluate", "../night ly", spec, **options)


def publish_run(store, run_id="run", rows=ROWS, **summary_options):
    run = start_evaluation(store, run_id)
    run.publish_table("results", rows)
    run.publish_summary(**summary_options)
    return run


def test_a_resume_keeps_the_frozen_run_and_takes_new_settings(store):
    first = start_evaluation(store, settings={"budget": {"usd": 1}})
    start_evaluation(store, settings={"budget": {"usd": 2}})
    resumed = open_run(store, "run")
    assert (resumed.manifest, resumed.read_input("net.bif")) == (first.manifest, b"1")
    assert resumed.settings == {"budget": {"usd": 2}}


@pytest.mark.parametrize("key", ["runs/run.json", "work/run/settings.json"])
def test_a_run_frozen_by_a_newer_release_is_refused(store, key):
    start_evaluation(store)
    store.write_object(key, store.read_object(key).replace(b'"format":1', b'"format":2'))
    with pytest.raises(StoreError, match="newer bayesmill"):
        start_evaluation(store)


def test_a_changed_spec_or_input_is_refused_by_name(store):
    start_evaluation(store)
    with pytest.raises(InputError, match=r"changed: models\[1\]\.seed"):
        start_evaluation(store, spec={"models": [{"seed": 2}]})
    with pytest.raises(InputError, match=r"changed: file\.net\.bif"):
        start_evaluation(store, data=b"2")


@pytest.mark.parametrize("run_id", ["../up", "/root", "a/b", "a\\b", ".", "", "a b", "x" * 201, "a\n"])
def test_a_run_id_cannot_leave_the_store(store, run_id):
    with pytest.raises(InputError, match="cannot be a run ID"):
        start_evaluation(store, run_id)
    assert store.list_keys() == []


def test_new_runs_get_distinct_ids_whatever_their_name(store):
    first, second = start_evaluation(store, None), start_evaluation(store, None)
    assert first.run_id != second.run_id
    assert first.run_id.startswith("night-ly-")


def test_rows_show_only_once_the_run_is_published(store):
    run = start_evaluation(store)
    run.publish_table("results", ROWS)
    assert read_table(store, "results").empty
    run.publish_summary()
    assert read_table(store, "results").model.tolist() == ["a", "b"]


def test_an_incomplete_run_is_unpublished_while_it_is_replaced_and_a_complete_one_never_changes(store):
    run = publish_run(store, rows=ROWS[:1], missing="one row")
    assert (run.status, run.finished, len(run.table("results"))) == ("incomplete", False, 1)
    run.publish_table("results", ROWS)
    assert run.table("results").empty
    run.publish_summary()
    before = store.list_versions("tables/")
    publish_run(store, rows=[])
    assert (run.finished, len(run.table("results")), store.list_versions("tables/")) == (True, 2, before)


@pytest.mark.parametrize(
    "rows",
    [pd.DataFrame(ROWS), pa.Table.from_pylist(ROWS), [pd.DataFrame([row]) for row in ROWS], iter(ROWS)],
    ids=["frame", "arrow", "frames", "dicts"],
)
def test_every_form_of_rows_gets_the_declared_schema(store, rows):
    publish_run(store, rows=rows)
    (key,) = store.list_keys("tables/results/")
    table = pq.ParquetFile(store.get_address(key)).read()
    assert table.schema.equals(TABLES["results"])
    assert table.select(list(ROWS[0])).to_pylist() == ROWS


def test_filters_and_columns_select_across_row_groups_and_runs(store):
    for run_id in "xy":
        run = start_evaluation(store, run_id)
        run.publish_table("transcripts", ({"prompt": str(number), "reply": "r" * 10_000} for number in range(1500)))
        run.publish_summary()
    found = read_table(store, "transcripts", ["y"], ["run_id", "reply"], [("prompt", "==", "1400")])
    assert found.to_dict("records") == [{"run_id": "y", "reply": "r" * 10_000}]


def test_one_run_is_read_without_listing_the_others_and_also_from_a_copy_of_the_tables_alone(store, monkeypatch):
    for run_id in ("x", "x.parquet", "y"):
        publish_run(store, run_id)
    listed_keys, list_versions = [], store.list_versions
    monkeypatch.setattr(
        store, "list_versions", lambda prefix: listed_keys.extend(found := list_versions(prefix)) or found
    )
    assert read_table(store, "results", ["x"]).run_id.tolist() == ["x", "x"]
    assert listed_keys and not any("/y." in key for key in listed_keys)
    store.delete_object("runs/x.json")
    assert read_table(store, "results", "x").run_id.tolist() == ["x", "x"]
    assert read_table(store, "results", ["no such run"]).empty


def test_an_older_file_reads_with_nulls_and_a_newer_or_damaged_one_is_refused(store):
    publish_run(store)
    (key,) = store.list_keys("tables/results/")
    old = pa.table({"run_id": ["run"], "model": ["a"]})
    pq.write_table(old, store.get_address(key))
    assert read_table(store, "results").answer.isna().all()
    pq.write_table(old.replace_schema_metadata({"bayesmill.schema_version": "99"}), store.get_address(key))
    with pytest.raises(StoreError, match="newer bayesmill"):
        read_table(store, "results")
    store.write_object(key, b"junk")
    with pytest.raises(StoreError, match="damaged"):
        read_table(store, "results")


def test_pandas_reads_the_directory_and_duckdb_views_hide_unpublished_runs(store):
    publish_run(store, "done")
    publish_run(store, "empty", rows=[])
    start_evaluation(store, "unpublished").publish_table("results", ROWS)
    assert len(pd.read_parquet(store.get_address("tables/results"))) == 4
    database = duckdb.connect()
    database.execute(duckdb_views(store))
    assert database.sql("SELECT run_id, count(*) FROM results GROUP BY 1").fetchall() == [("done", 2)]
    for name, schema in TABLES.items():
        assert database.sql(f"FROM {name}").columns == [*schema.names, "run_date"]


def test_athena_gets_every_column_and_a_view_of_each_table(store):
    ddl = build_athena_ddl(open_store("s3://bucket/prefix"))
    statements = ddl.split(";")[:-1]
    assert len(statements) == 2 * len(TABLES)
    for (name, schema), table in zip(TABLES.items(), statements[::2], strict=True):
        assert f"LOCATION 's3://bucket/prefix/tables/{name}/'" in table
        assert all(f"`{column}` " in table for column in schema.names)
    with pytest.raises(InputError, match="Athena reads from S3"):
        build_athena_ddl(store)


def test_the_command_lists_published_and_unfinished_runs(store):
    publish_run(store, "short", missing="3 results are over budget")
    start_evaluation(store, "begun", settings={"planned_calls": 40, "budget": {"usd": 2.5}})
    rows = json.loads(run_cli("runs", "--store", store.location, "--json").stdout)
    assert [(row["run_id"], row["status"], row["planned_calls"], row["budget_usd"]) for row in rows] == [
        ("begun", "unfinished", 40, 2.5),
        ("short", "incomplete", None, None),
    ]
    assert "short: 3 results are over budget" in run_cli("runs", "--store", store.location).stdout
