"""A store written by release 0.1.0 opens whole, resumes without paying again, and gives the same seeded output."""

import json
import shutil
import sys
from collections import Counter
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import bayesmill
from bayesmill.simulation.spec import SimulationSpec
from bayesmill.steps.report import write_report
from bayesmill.steps.simulate import run_simulation
from bayesmill.store.open import open_store
from bayesmill.store.sql import duckdb_views
from bayesmill.store.tables import read_table
from benchmarks.endpoint import ScriptedEndpoint
from support.release_store import SIMULATION, build_reply, compute_seeded_outputs, count_requests

FIXTURE = Path(__file__).parent / "format_1"
STORED_TABLES = FIXTURE / "project/store/tables"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())
COMPLETE_RUNS = {
    "evaluation-complete": lambda run_id: bayesmill.evaluate("suite.yaml", "store", run_id),
    "evaluation-generated": lambda run_id: bayesmill.evaluate("generated.yaml", "store", run_id),
    "study-complete": lambda run_id: bayesmill.distill("census.yaml", "store", run_id),
    "study-function": lambda run_id: bayesmill.distill("function.yaml", "store", run_id),
    "simulation": lambda run_id: run_simulation(SimulationSpec(**SIMULATION), "store", run_id),
}


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Runs each test in a copy of the project, with its models on loopback."""
    monkeypatch.chdir(shutil.copytree(FIXTURE / "project", tmp_path / "project"))
    with ScriptedEndpoint(build_reply) as endpoint:
        for name, value in endpoint.environment("fake").items():
            monkeypatch.setenv(name, value)
        yield endpoint
    sys.modules.pop("pinned_teacher", None)


def read_stored_rows(table_name, run_id):
    (path,) = (STORED_TABLES / table_name).glob(f"*/{run_id}.parquet")
    return pq.ParquetFile(path).read().to_pandas()


def read_published_files():
    directories = [Path("store", name) for name in ("tables", "networks", "populations", "scenarios", "runs")]
    return {path: path.read_bytes() for directory in directories for path in directory.rglob("*.*")}


def assert_same_columns(actual, expected, columns):
    pd.testing.assert_frame_equal(actual[columns], expected[columns], check_dtype=False, rtol=1e-9)


@pytest.mark.parametrize(("table_name", "row_count"), EXPECTED["row_counts"].items())
def test_every_table_opens_with_every_stored_value(table_name, row_count):
    store = open_store("store")
    assert len(read_table(store, table_name)) == row_count
    with duckdb.connect() as connection:
        connection.execute(duckdb_views(store))
        assert len(connection.execute(f"select * from {table_name}").fetchall()) == row_count
    for path in (STORED_TABLES / table_name).glob("*/*.parquet"):
        stored = read_stored_rows(table_name, path.stem)
        assert_same_columns(read_table(store, table_name, [path.stem]), stored, list(stored))


@pytest.mark.parametrize(
    "path",
    [
        "steered.json",
        "store/networks/census/study-complete.json",
        "store/networks/function/study-function.json",
        "store/scenarios/census/simulation.json",
    ],
)
def test_every_network_loads_and_saves_without_loss(path):
    bayesmill.save(bayesmill.load(path), "copy.json")
    assert json.loads(Path("copy.json").read_text()) == json.loads(Path(path).read_text())


def test_stored_adjustments_still_hold():
    steered, calibrated = bayesmill.load("steered.json"), bayesmill.load("store/scenarios/census/simulation.json")
    assert bayesmill.query(steered, "rules")["probability"].iloc[2] == pytest.approx(0.45)
    assert bayesmill.query(calibrated, "rules")["probability"].iloc[0] == pytest.approx(0.5)


@pytest.mark.parametrize("run_id", COMPLETE_RUNS)
def test_a_complete_run_resumes_unchanged_with_no_call_and_has_a_report(server, run_id):
    before = read_published_files()
    run = COMPLETE_RUNS[run_id](run_id)
    assert server.requests == []
    assert read_published_files() == before
    assert run_id in Path(write_report(run)).read_text()


def test_an_incomplete_evaluation_pays_only_for_what_is_missing(server):
    run = bayesmill.evaluate("suite.yaml", "store", "evaluation-incomplete")
    assert count_requests(server.requests) == EXPECTED["remaining_requests"][run.run_id]
    assert {f"{row.model} {row.mode}": row.accuracy for row in run.table("scores").itertuples()} == pytest.approx(
        EXPECTED["resumed_accuracy"]
    )
    row = run.table("runs").iloc[0]
    assert (row["status"], row["calls"]) == ("complete", read_stored_rows("runs", "evaluation-complete")["calls"][0])


def test_an_interrupted_study_pays_only_for_what_is_missing(server):
    run = bayesmill.distill("panel.yaml", "store", "study-interrupted")
    assert count_requests(server.requests) == EXPECTED["remaining_requests"][run.run_id]
    assert run.network.metadata["calls"] == Counter(EXPECTED["paid_requests"][run.run_id]).total() + len(server.served)
    posterior = bayesmill.query(run.network, "rules")["probability"]
    np.testing.assert_allclose(posterior, EXPECTED["resumed_posterior"], atol=0.005)


def test_stored_replies_serve_a_regrade_and_a_refit(server):
    regraded = bayesmill.evaluate("suite.yaml", "store", regrade="evaluation-complete")
    assert_same_columns(regraded.table("results"), read_stored_rows("results", "evaluation-complete"), ["correct"])
    refitted = bayesmill.distill("census.yaml", "store", refit="study-complete")
    np.testing.assert_allclose(
        refitted.table("marginals")["share"], read_stored_rows("marginals", "study-complete")["share"], atol=0.005
    )
    assert server.requests == []


def test_a_seed_generates_the_same_networks_and_queries():
    run = bayesmill.evaluate("generated.yaml", "new-store")
    for table_name in ("networks", "queries"):
        stored = read_stored_rows(table_name, "evaluation-generated")
        assert_same_columns(run.table(table_name), stored, [name for name in stored if name != "run_id"])


def test_a_seed_simulates_the_same_rows():
    for name, outputs in compute_seeded_outputs().items():
        expected = EXPECTED["seeded_outputs"][name]
        assert outputs == expected | {"posterior": pytest.approx(expected["posterior"], abs=1e-12)}, name
    run_simulation(SimulationSpec(**SIMULATION), "store", "repeat")
    populations = [pd.read_parquet(f"store/populations/census/{run_id}") for run_id in ("repeat", "simulation")]
    pd.testing.assert_frame_equal(*populations)
