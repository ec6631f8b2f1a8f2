import pytest

from bayesmill.llm.spec import ModelSpec
from bayesmill.steps.runs.catalog import read_catalog
from bayesmill.steps.runs.run import start_run
from bayesmill.steps.runs.usage_history import UsageHistory
from bayesmill.store.base import StoreError
from bayesmill.store.open import open_store
from bayesmill.web.run_index import RunIndex

RUN_IDS = [f"night-{number}" for number in range(20)]


def start_named_run(store, run_id, name="nightly"):
    identity = {"models": [{"name": "fake/model"}]}
    return start_run(store, "evaluate", name, {}, identity=identity, settings={}, inputs={}, run_id=run_id)


@pytest.fixture
def store(tmp_path):
    store = open_store(tmp_path)
    for run_id in RUN_IDS:
        start_named_run(store, run_id)
    return store


def record_reads(store, monkeypatch):
    keys, read_object = [], store.read_object
    monkeypatch.setattr(store, "read_object", lambda key: keys.append(key) or read_object(key))
    return keys


def test_only_new_and_replaced_manifests_are_read_again(store, monkeypatch):
    assert [entry.run_id for entry in read_catalog(store)] == RUN_IDS[::-1]
    for run_id in RUN_IDS[:2]:
        store.delete_object(f"runs/{run_id}.json")
    start_named_run(store, RUN_IDS[0], "replaced")
    start_named_run(store, "new")
    keys = record_reads(store, monkeypatch)
    entries = read_catalog(store)
    assert sorted(keys) == ["cache/runs.json", "runs/new.json", "runs/night-0.json"]
    assert [entry.run_id for entry in entries] == ["new", RUN_IDS[0], *RUN_IDS[:1:-1]]
    assert entries[1].name == "replaced"


def test_a_damaged_cache_in_a_read_only_store_is_ignored(store, monkeypatch):
    def deny_write(key, data):
        raise StoreError("Access denied.")

    store.write_object("cache/runs.json", b"{")
    monkeypatch.setattr(store, "write_object", deny_write)
    assert len(read_catalog(store)) == len(RUN_IDS)


def test_the_pages_index_skips_a_damaged_manifest_and_reads_only_new_ones(store, monkeypatch):
    read_catalog(store)
    store.write_object("runs/night-0.json", b"{")
    with pytest.raises(StoreError, match="damaged"):
        read_catalog(store)
    keys, index = record_reads(store, monkeypatch), RunIndex(store)
    assert [run.run_id for run in index.list_runs(lambda *run: True)] == RUN_IDS[:0:-1]
    start_run(
        store, "simulate", "rows", {"network": "study@night-1"}, identity={}, settings={}, inputs={}, run_id="new"
    )
    keys.clear()
    (simulation,) = index.list_runs(lambda run_id, kind, name: kind == "simulate")
    assert (simulation.source_run_id, sorted(keys)) == ("night-1", ["runs/new.json", "runs/night-0.json"])


def test_an_estimate_reads_no_manifest_of_a_run_without_its_model(store, monkeypatch):
    start_named_run(store, RUN_IDS[0]).publish_summary()
    read_catalog(store)
    keys = record_reads(store, monkeypatch)
    assert UsageHistory(store, "nightly").measure_solver(ModelSpec(name="fake/other"), "raw") is None
    assert keys == ["cache/runs.json"]
