import csv
import tracemalloc

import duckdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pyreadstat
import pytest

import bayesmill
from bayesmill.network.model import Network
from bayesmill.network.nodes import TableNode, Variable
from bayesmill.simulation.population import generation
from bayesmill.simulation.population.writers import write_population
from bayesmill.steps.population import save_population
from support.brute_force import generate_table_network


def build_uniform_network(*variables):
    return Network(tuple(TableNode(v, (), np.full(len(v.states), 1 / len(v.states))) for v in variables))


SURVEY = build_uniform_network(
    Variable("helpful", ("Not at all", "Somewhat", "Très"), ordinal=True, text="How helpful was it?"),
    Variable("code", ("01", "1.50", "None")),
    Variable("edge", tuple(f"e{number}" for number in range(127))),
    Variable("town", tuple(f"town {number}" for number in range(300))),
)


def read_labelled_file(path):
    """Uses pyreadstat, which for Stata is independent of the writer."""
    read = pyreadstat.read_sav if path.suffix == ".sav" else pyreadstat.read_dta
    return read(path, apply_value_formats=True)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(generation, "MAX_BATCH_ROWS", 2000)


@pytest.mark.parametrize("row_count", [0, 4500])
@pytest.mark.parametrize("suffix", ["parquet", "csv", "sav", "dta"])
def test_each_format_round_trips_simulated_labels(tmp_path, suffix, row_count):
    with (path := tmp_path / f"population.{suffix}").open("wb") as file:
        counts = write_population(SURVEY, file, suffix, row_count, seed=3)
    readers = {"parquet": pd.read_parquet, "csv": lambda path: pd.read_csv(path, dtype=str, keep_default_na=False)}
    actual = readers.get(suffix, lambda path: read_labelled_file(path)[0])(path)
    expected = bayesmill.simulate(SURVEY, row_count, seed=3).to_pandas()
    assert actual.to_dict("list") == expected.to_dict("list")
    assert all(counts[name].tolist() == expected[name].value_counts(sort=False).tolist() for name in SURVEY.names)


def test_parquet_keeps_order_unused_states_and_synthetic_flag(tmp_path):
    save_population(SURVEY, path := tmp_path / "population.parquet", 5000, given={"helpful": "Somewhat"})
    scale = pd.read_parquet(path)["helpful"].cat
    assert scale.ordered
    assert list(scale.categories) == ["Not at all", "Somewhat", "Très"]
    assert pq.read_metadata(path).metadata[b"synthetic"] == b"true"
    query = "select count(*) from read_parquet(?) where helpful = 'Somewhat'"
    assert duckdb.execute(query, [str(path)]).fetchone() == (5000,)


def test_memory_is_independent_of_row_count(tmp_path):
    network = generate_table_network(0, 20)
    save_population(network, tmp_path / "population.parquet", 1)
    tracemalloc.start()
    save_population(network, tmp_path / "population.parquet", 300_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300_000 * len(network) / 3


def test_csv_escapes_formulas(tmp_path):
    save_population(build_uniform_network(Variable("=name", ("=1+1",))), path := tmp_path / "population.csv", 1)
    assert list(csv.reader(path.read_text("utf-8-sig").splitlines())) == [["'=name"], ["'=1+1"]]


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_labelled_files_have_questions_and_synthetic_label(tmp_path, suffix):
    save_population(SURVEY, path := tmp_path / f"population.{suffix}", 10)
    _, metadata = read_labelled_file(path)
    assert metadata.column_names_to_labels["helpful"] == "How helpful was it?"
    assert metadata.variable_value_labels["helpful"] == {1: "Not at all", 2: "Somewhat", 3: "Très"}
    assert "Synthetic" in metadata.file_label
    assert suffix == "dta" or metadata.variable_measure["helpful"] == "ordinal"


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_invalid_names_and_long_labels_stay_distinct(tmp_path, suffix, caplog):
    names = ["a b", "a_b", "A_B", "1st", "with", "if", "float", "case", "年齢"]
    names += ["é" * 70, "é" * 71, "x.", "_n", "µ", "½"]
    long_labels = tuple("ü" * 100 + end for end in "xy")
    network = build_uniform_network(*(Variable(name, long_labels, text="Why? " * 99) for name in names))
    save_population(network, path := tmp_path / f"population.{suffix}", 50)
    frame, metadata = read_labelled_file(path)
    assert len({name.casefold() for name in frame.columns}) == len(names)
    assert (frame.columns[1], frame.columns[8]) == ("a_b", "年齢")
    assert metadata.column_labels[0].startswith("a b: Why?")
    assert (frame.nunique() == 2).all()
    assert "'a b'" in caplog.text


def test_stata_accepts_thousands_of_labels(tmp_path):
    states = tuple(f"The county of number {number}" for number in range(3200))
    network = build_uniform_network(Variable("county", states))
    save_population(network, path := tmp_path / "population.dta", 100)
    assert read_labelled_file(path)[0]["county"].tolist() == bayesmill.simulate(network, 100)["county"].to_pylist()


def test_rejected_population_leaves_existing_file_unchanged(tmp_path):
    (path := tmp_path / "population.sav").write_text("earlier")
    with pytest.raises(bayesmill.TooLarge, match="62,500,000 rows"):
        save_population(SURVEY, path, 10**8)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("population.sav", "earlier")]
