import json
import runpy
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import bayesmill
from bayesmill.cli import app
from support.scenarios import add_parameter_draws, build_poll_network, compute_true_share

STUDIES = Path(__file__).parents[2] / "include" / "studies"


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bayesmill.save(add_parameter_draws(build_poll_network()), "poll.json")
    Path("targets.yaml").write_text("regulate: {More: 70%}\n")


def read_json_output(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


@pytest.mark.parametrize("command", ["calibrate", "steer"])
@pytest.mark.parametrize("out", ["out.json", "out.bif"])
def test_the_saved_network_meets_the_targets_in_any_format(command, out):
    text = read_json_output(f"{command} poll.json targets.yaml --out {out}")
    assert compute_true_share(bayesmill.load(out), "regulate", "More") == pytest.approx(0.7)
    assert all(word in text for word in ("residual", "baseline", "change", "70.0%"))


def test_steering_prints_the_report_as_json():
    rows = pd.DataFrame(
        json.loads(read_json_output("steer poll.json targets.yaml --hold uses --hold sex --out s.json --json"))
    )
    assert set(rows.query("role == 'held'")["variable"]) == {"uses", "sex"}
    assert rows.query("role == 'held'")["change"].abs().max() < 1e-8


def test_unreachable_targets_write_nothing():
    Path("targets.yaml").write_text("helpful: {not asked: 99%}\n")
    with pytest.raises(bayesmill.InputError, match="helpful"):
        read_json_output("calibrate poll.json targets.yaml --out out.json")
    assert not Path("out.json").exists()


def test_a_crosstab_has_a_column_for_each_group():
    header, first, *_ = read_json_output("crosstab poll.json uses --by sex").splitlines()
    assert header.split() == ["variable", "state", "sex=Female", "(52.0%)", "sex=Male", "(48.0%)"]
    assert f"{compute_true_share(build_poll_network(), 'uses', 'Yes', {'sex': 'Male'}):.1%} (" in first


@pytest.mark.parametrize(
    ("command", "has_intervals"),
    [
        ("crosstab asia lung --by smoke", False),
        ("crosstab asia lung --by smoke --by asia --by bronc", False),
        ("compare asia --first smoke=yes", False),
        ("crosstab poll.json uses --by sex", True),
    ],
)
def test_intervals_are_explained_only_if_printed(command, has_intervals, caplog):
    with caplog.at_level("INFO", "bayesmill"):
        read_json_output(command)
    output = caplog.text
    assert "Method: exact." in output
    assert ("Brackets hold" in output) == ("intervals of scope" in output) == has_intervals


def test_profiles_share_what_is_given():
    command = "compare poll.json --first uses=Yes --second uses=No --given sex=Male --show regulate"
    share = compute_true_share(build_poll_network(), "regulate", "More", {"uses": "No", "sex": "Male"})
    assert json.loads(read_json_output(f"{command} --json"))[3]["share"] == pytest.approx(share)
    assert f"{share:.1%}" in read_json_output(command).splitlines()[1]


def test_a_backtest_prints_the_rows_of_the_python_call():
    bayesmill.simulate(build_poll_network(), 400).to_pandas().to_csv("survey.csv", index=False)
    expected = bayesmill.backtest(build_poll_network(), "survey.csv").summary
    pd.testing.assert_frame_equal(
        pd.DataFrame(json.loads(read_json_output("backtest poll.json survey.csv --json"))), expected
    )
    assert "sampling_error" in read_json_output("backtest poll.json survey.csv --show checks")


def test_the_shipped_survey_is_the_statsmodels_extract():
    survey = runpy.run_path(str(STUDIES / "anes-1996.py"))["survey"]()
    assert survey.to_csv(index=False) == (STUDIES / "anes-1996.csv").read_text()
    assert survey["vote"].value_counts().to_dict() == {"Clinton": 551, "Dole": 393}


@pytest.mark.parametrize("command", ["calibrate", "steer"])
def test_the_targets_are_not_overwritten(command):
    Path("known.json").write_text(known := '{"uses": {"Yes": 0.3}}')
    with pytest.raises(bayesmill.Error, match="holds the targets"):
        read_json_output(f"{command} poll.json known.json --out ./known.json")
    assert Path("known.json").read_text() == known
