"""The shipped study with every question type, from its spec to the files that a client receives."""

import openpyxl
import pandas as pd
import pyreadstat
import pytest
from typer.testing import CliRunner

import bayesmill
from bayesmill.cli import app
from support.meal_kits import check_meal_kit_rules, write_meal_kit_study


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def distilled(tmp_path_factory):
    directory = tmp_path_factory.mktemp("meal_kits")
    study, network_path = write_meal_kit_study(directory), directory / "network.json"
    return network_path, run_command("distill", study, "--store", directory / "store", "--out", network_path)


def test_the_command_prints_the_lifts(distilled):
    assert "Lift over the arm control" in distilled[1]
    assert "by subgroup" in distilled[1]


def test_no_simulated_row_breaks_a_rule(distilled, tmp_path):
    run_command("simulate", distilled[0], "--rows", 20_000, "--out", tmp_path / "people.parquet")
    respondents = pd.read_parquet(tmp_path / "people.parquet")
    check_meal_kit_rules(respondents)
    assert (respondents.tried == "Yes").mean() == pytest.approx(0.25, abs=0.01)
    assert respondents.message.value_counts(normalize=True).tolist() == pytest.approx([1 / 3] * 3, abs=0.015)


def test_the_workbook_agrees_with_the_simulated_rows(distilled, tmp_path):
    run_command("banner", distilled[0], "--by", "message", "--out", tmp_path / "tables.xlsx")
    run_command("simulate", distilled[0], "--rows", 100_000, "--out", tmp_path / "people.parquet")
    respondents, workbook = (
        pd.read_parquet(tmp_path / "people.parquet"),
        openpyxl.load_workbook(tmp_path / "tables.xlsx"),
    )

    def read_total(item, label):
        sheet = next(sheet for sheet in workbook if sheet.title.endswith(f" {item}"))
        return next(row[1] for row in sheet.values if str(row[0]).startswith(label))

    online = respondents["stores.Online"][respondents.shopper != "Someone else"]
    assert read_total("stores", "Online") == pytest.approx((online == "Yes").mean(), abs=0.01)
    scores = pd.to_numeric(respondents.recommend.astype(str), errors="coerce").dropna()
    assert read_total("recommend", "Mean") == pytest.approx(scores.mean(), abs=0.1)
    expected_score = 100 * ((scores >= 9).mean() - (scores <= 6).mean())
    assert read_total("recommend", "Net promoter") == pytest.approx(expected_score, abs=2)


@pytest.mark.parametrize(("suffix", "read"), [("sav", pyreadstat.read_sav), ("dta", pyreadstat.read_dta)])
def test_a_labelled_file_has_valid_names_and_the_scales_values(distilled, tmp_path, suffix, read):
    run_command("simulate", distilled[0], "--rows", 1000, "--out", path := tmp_path / f"people.{suffix}")
    codes, metadata = read(path)
    assert metadata.column_names_to_labels["priorities_Price"].startswith("priorities.Price: When you choose")
    assert set(codes["recommend"].dropna()) == set(range(11))
    assert set(codes["ratings_Taste"].dropna()) == {1, 2, 3, 4}
    respondents, _ = read(path, apply_value_formats=True, user_missing=True)
    names = bayesmill.load(distilled[0]).names
    check_meal_kit_rules(respondents.iloc[:, -len(names) :].set_axis(names, axis=1))
