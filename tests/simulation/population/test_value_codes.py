import csv
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import bayesmill
from bayesmill.network.model import Network
from bayesmill.network.nodes import TableNode, Variable
from bayesmill.simulation.population.value_codes import assign_value_codes
from bayesmill.steps.population import save_population
from support.programs import require_program

ROW_COUNT = 600


def build_network(*variables):
    nodes = tuple(TableNode(each, (), np.full(len(each.states), 1 / len(each.states))) for each in variables)
    return replace(Network(nodes), metadata={"missing": "(missing)", "study": {"context": {"labels": LABELS}}})


LABELS = {"sex": {"0": "Male", "1": "Female"}}
NETWORK = build_network(
    Variable("nps", (*map(str, range(11)), "not asked"), ordinal=True, not_asked="not asked"),
    Variable("sex", ("0", "1", "(missing)")),
    Variable("dose", ("0.25", "1.5", "-120", "(missing)")),
    Variable("year", ("1996", "2018", "(missing)")),
    Variable("zip", ("02134", "90210", "(missing)")),
    Variable("rating", ("1", "2", "3", "Not sure", "Refused", "Don't know", "not asked"), not_asked="not asked"),
)


def compute_expected_numbers():
    """The simulated states as numbers, with NaN for every other state."""
    rows = bayesmill.simulate(NETWORK, ROW_COUNT).to_pandas().astype(str)
    return rows.apply(pd.to_numeric, errors="coerce").astype(float)


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        (("Yes", "No", "(missing)"), [1, 2, None]),
        (("5", "4", "3"), [5, 4, 3]),
        (("−1", "0", "+1"), [-1, 0, 1]),
        (("0 - Not at all", "1", "2 - Extremely"), [0, 1, 2]),
        (("0 = Never", "1 = Sometimes", "2 = Often"), [0, 1, 2]),
        (("Not at all", "1", "2", "3", "Extremely", "Not sure"), [0, 1, 2, 3, 4, None]),
        (("None", "1", "2", "3 or more"), [0, 1, 2, 3]),
        (("Don't know", "1", "2"), [None, 1, 2]),
        (("0", "1", "2", "Weiß nicht"), [0, 1, 2, None]),
        (("18-29", "30-44", "45+"), [1, 2, 3]),
        (("under 30", "30 to under 60", "60 or over"), [1, 2, 3]),
        (("Pension", "401", "Other"), [1, 2, 3]),
        (("1", "1.0", "0"), [1, 2, 3]),
        (("(missing)",), [None]),
    ],
)
def test_states_keep_their_numeric_values(states, expected):
    variable = Variable("answer", states)
    assert assign_value_codes(build_network(variable), variable).numbers == expected


@pytest.mark.parametrize(("suffix", "read"), [("sav", pyreadstat.read_sav), ("dta", pyreadstat.read_dta)])
def test_files_hold_the_values_labels_and_missing_values(tmp_path, suffix, read):
    save_population(NETWORK, path := tmp_path / f"population.{suffix}", ROW_COUNT)
    pd.testing.assert_frame_equal(read(path)[0].astype(float), compute_expected_numbers())
    frame, metadata = read(path, user_missing=True)
    missing = -99 if suffix == "sav" else "a"
    assert metadata.variable_value_labels["sex"] == {0: "Male", 1: "Female", missing: "(missing)"}
    simulated = bayesmill.simulate(NETWORK, ROW_COUNT)
    for name in ("nps", "rating", "zip"):
        assert frame[name].map(metadata.variable_value_labels[name]).tolist() == simulated[name].to_pylist()


def test_pandas_reads_the_same_numbers_from_stata(tmp_path):
    save_population(NETWORK, path := tmp_path / "population.dta", ROW_COUNT)
    frame = pd.read_stata(path, convert_categoricals=False)
    pd.testing.assert_frame_equal(frame.astype(float), compute_expected_numbers())
    tagged = pd.read_stata(path, convert_categoricals=False, convert_missing=True)
    for name in ("nps", "dose", "year", "zip"):
        assert set(map(str, tagged[name][frame[name].isna()])) == {".a"}
    assert set(pd.read_stata(path)["sex"].dropna()) == {"Male", "Female"}


@pytest.mark.outside
def test_pspp_excludes_missing_values_from_means(tmp_path):
    require_program("pspp")
    save_population(NETWORK, tmp_path / "population.sav", ROW_COUNT)
    (tmp_path / "means.sps").write_text("GET FILE='population.sav'.\nDESCRIPTIVES ALL /STATISTICS=MEAN.\n")
    command = ["pspp", "-O", "format=csv", "means.sps"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    results = {row[0]: row[1:] for row in csv.reader(output.splitlines()) if row}
    for name, column in compute_expected_numbers().items():
        assert list(map(float, results[name])) == pytest.approx([column.count(), column.mean()], abs=0.006)
