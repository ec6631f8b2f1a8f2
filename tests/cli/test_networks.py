import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import bayesmill
from bayesmill.cli import app
from support import brute_force
from support.networks import DIAMOND_POSTERIOR, build_diamond_network, build_uncertain_coin_network


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bayesmill.save(build_diamond_network(), "diamond.bif")


def run_command(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def test_query_prints_the_rows_of_the_python_call_as_json():
    rows = json.loads(run_command("query diamond.bif V3 --given V1=s0 --json").stdout)
    assert rows[1] == {"V3": "s1", "probability": pytest.approx(DIAMOND_POSTERIOR, abs=1e-15), "std_error": 0}


def test_explain_follows_the_given_order_and_keeps_out_of_the_json():
    assert "Elimination order: V1, V0" in run_command("query diamond.bif V3 --explain --order V1,V0").stdout
    result = run_command("query diamond.bif V3 --explain --order V0 --order V1 --json")
    assert "Elimination order: V0, V1" in result.stderr
    assert len(json.loads(result.stdout)) == 2


def test_query_adds_intervals_on_request():
    bayesmill.save(build_uncertain_coin_network(draws=40), "coin.json")
    heads, _ = json.loads(run_command("query coin.json coin --intervals --json").stdout)
    assert heads["low"] < 0.4 < 0.6 < heads["high"]


def test_a_plain_query_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "bayesmill", "query", "diamond.bif", "V3"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"numba", "pgmpy", "pyagrum", "boto3", "networkx", "scipy", "torch"}
    assert "Method: exact (elimination)" in result.stderr


@pytest.mark.parametrize(("out", "read"), [("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)])
def test_predict_writes_a_row_for_each_profile_beside_its_id(out, read):
    Path("people.csv").write_text("id;V0;V2\nann;s0;\nbo;s1;s0\n")
    assert "Wrote 2 predictions" in run_command(f"predict diamond.bif people.csv V1 --out {out}").stdout
    assert read(out).round(12).to_dict("list") == {"id": ["ann", "bo"], "s0": [0.311, 0.0704], "s1": [0.689, 0.9296]}


def test_predict_names_the_columns_that_it_does_not_use(caplog):
    Path("people.csv").write_text("V0,second\ns0,s1\n")
    with caplog.at_level("INFO", "bayesmill"):
        run_command("predict diamond.bif people.csv V1 --out out.csv")
    assert "only copied: second." in caplog.text


def test_pruning_never_replaces_the_original():
    before = Path("diamond.bif").read_bytes()
    with pytest.raises(bayesmill.InputError, match="holds the whole network"):
        run_command("convert diamond.bif ./diamond.bif --max-parents 1")
    assert Path("diamond.bif").read_bytes() == before


def test_a_profile_with_nothing_observed_keeps_its_row():
    pd.DataFrame({"V0": ["s0", None, "s1", None], "V2": None}).to_csv("people.csv", index=False)
    run_command("predict diamond.bif people.csv V1 --out out.csv")
    assert pd.read_csv("out.csv").s0.tolist() == pytest.approx([0.311, 0.19243232, 0.0704, 0.19243232])


@pytest.mark.parametrize(("out", "message"), [("people.csv", "would be lost"), ("out.xlsx", r"\.csv or \.parquet")])
def test_predict_refuses_an_invalid_output_path(out, message):
    Path("people.csv").write_text("V0\ns0\n")
    with pytest.raises(bayesmill.InputError, match=message):
        run_command(f"predict diamond.bif people.csv V1 --out {out}")


def test_convert_changes_the_format_and_not_the_answers():
    run_command("convert diamond.bif diamond.xdsl.gz")
    converted = bayesmill.load("diamond.xdsl.gz")
    assert bayesmill.query(converted, "V3", {"V1": "s0"}).probability[1] == pytest.approx(DIAMOND_POSTERIOR, abs=1e-15)


def test_convert_prunes_parents_and_reports_the_loss():
    bayesmill.save(brute_force.generate_dense_network(0, 5), "dense.json")
    assert "KL(original ‖ pruned) = " in run_command("convert dense.json pruned.bif --max-parents 2").stdout
    assert max(len(node.parents) for node in bayesmill.load("pruned.bif").nodes) == 2
