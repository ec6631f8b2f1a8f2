import logging

import pandas as pd
import pytest
from typer.testing import CliRunner

import bayesmill
from bayesmill.cli import app
from bayesmill.steps.distillation.pipeline import forecast_calls, plan_distillation, read_study
from bayesmill.steps.distillation.workspace import DistillationWorkspace
from bayesmill.store.open import open_store


def build_study(path, **context):
    return read_study(
        {
            "name": "town",
            "population": "adults",
            "teacher": "python/numpy:ones",
            "context": {"file": str(path), "attributes": ["region", "age"], "bins": {"age": [30]}, **context},
            "questions": [{"name": "q", "text": "Do you cycle?", "options": ["Yes", "No"]}],
        }
    )


def test_encoding_and_missing_codes_reach_every_reader(tmp_path, caplog):
    path, store = tmp_path / "cells.csv", open_store(tmp_path / "store")
    path.write_text("region,age,n\nCórdoba,22,480\nLeón,70,390\nLeón,-9,130\n", encoding="cp1252")
    study = build_study(path, weight="n", encoding="cp1252", missing={"age": [-9]})
    with caplog.at_level(logging.INFO):
        network = DistillationWorkspace(plan_distillation(store, study)).plan.context
    for text in (caplog.text, forecast_calls(study).text):
        assert "48.0%  Córdoba" in text
        assert "13.0%  (missing)" in text
    predicted = bayesmill.predict(network, path, "region", encoding="cp1252")
    assert predicted["León"].tolist() == pytest.approx([0, 1, 0.52])
    assert bayesmill.simulate(network, context=path, encoding="cp1252").num_rows == 3
    bayesmill.save(network, saved := str(tmp_path / "network.json"))
    targets = pd.DataFrame({"variable": "region", "state": ["Córdoba", "León"], "share": [0.4, 0.6]})
    targets.to_csv(tmp_path / "targets.csv", index=False, encoding="cp1252")
    for command, *arguments in (
        ["backtest", path],
        ["predict", path, "region", "--out", tmp_path / "out.csv"],
        ["simulate", "--context", path],
        ["calibrate", tmp_path / "targets.csv", "--out", tmp_path / "out.json"],
        ["steer", tmp_path / "targets.csv", "--out", tmp_path / "out.json"],
    ):
        options = ["--encoding", "cp1252", "--store", str(tmp_path / "store")]
        result = CliRunner().invoke(app, [command, saved, *map(str, arguments), *options], catch_exceptions=False)
        assert result.exit_code == 0


def test_confirming_how_a_table_was_read_keeps_a_run_resumable(tmp_path):
    path, store = tmp_path / "people.csv", open_store(tmp_path / "store")
    path.write_text("region,age\n" + "East,22\nWest,70\n" * 50)
    run = plan_distillation(store, build_study(path))
    resumed = plan_distillation(store, build_study(path, weight=False, check_subtotals=False), run.run_id)
    assert resumed.manifest == run.manifest
