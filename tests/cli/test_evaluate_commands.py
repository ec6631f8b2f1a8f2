import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from bayesmill.cli import app
from bayesmill.steps.evaluation.pipeline import MissingResultsError
from support.suites import DIAMOND_TRUTH, SUITES_DIRECTORY, fake_endpoint  # noqa: F401

SUITE = """
name: small
models: [baseline/prior, fake/model]
replicates: 3
budget: {calls: 3}
networks:
  - file: diamond.bif
    queries:
      - {target: {V3: s1}, given: {V1: s0}}
"""


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SUITES_DIRECTORY, "suites")
    Path("suites/small.yaml").write_text(SUITE)


def run_command(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout


def test_generate_needs_no_key_and_prints_the_truth_in_full():
    assert str(DIAMOND_TRUTH)[:16] in run_command("generate suites/article.yaml")
    (row,) = json.loads(run_command("generate suites/article.yaml --json"))
    assert (row["question"], row["truth"]) == ("P(V3=s1 | V1=s0)", pytest.approx(DIAMOND_TRUTH, abs=1e-15))


def test_a_dry_run_prints_calls_cost_and_a_prompt_and_writes_nothing():
    printed = run_command("evaluate suites/article.yaml --dry-run")
    assert "In all: 20 calls, $" in printed
    assert "| s1 | s0 | 0.889 | 0.111 |" in printed
    assert not Path("store").exists()


def test_a_dry_run_says_when_the_budget_is_too_small_and_what_is_paid_already(endpoint):
    assert "too small" not in run_command("evaluate suites/small.yaml --dry-run")
    Path("suites/small.yaml").write_text(SUITE.replace("calls: 3", "calls: 2"))
    with pytest.raises(MissingResultsError):
        run_command("evaluate suites/small.yaml --run-id short")
    printed = run_command("evaluate suites/small.yaml --dry-run --run-id short")
    assert "(calls: 2) is too small" in printed
    assert "short has made 2 calls already" in printed
    rows = json.loads(run_command("evaluate suites/small.yaml --dry-run --json"))
    assert rows == [{"model": "fake/model", "calls": 3, "low_usd": None, "high_usd": None}]


def test_evaluate_prints_scores_and_a_regrade_calls_nothing(endpoint):
    printed = run_command("evaluate suites/small.yaml --run-id first")
    assert "100.0% 2.5% to 100.0%" in " ".join(printed.split())
    scores = json.loads(run_command("evaluate suites/small.yaml --regrade first --json"))
    assert [score["accuracy"] for score in scores] == [0, 1]
    assert len(endpoint.requests) == 3


def test_missing_results_are_published_explained_and_fail_the_command(endpoint, caplog):
    Path("suites/small.yaml").write_text(SUITE.replace("calls: 3", "calls: 0"))
    with pytest.raises(MissingResultsError, match="incomplete"):
        run_command("evaluate suites/small.yaml --run-id short")
    assert "3 of 6 results are missing" in caplog.text
    assert "--run-id short" in caplog.text
    assert pd.read_parquet("store/tables/results").status.tolist() == ["answered"] * 3 + ["over_budget"] * 3
