import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

import bayesmill
from bayesmill.simulation.population import generation, population_batches
from bayesmill.simulation.spec import SimulationSpec
from bayesmill.steps.population import save_population
from bayesmill.steps.simulate import run_simulation

ASIA = bayesmill.load("asia")
PANEL = """caseid;smoke;panel id;serial;wave_id;wt
007;yes;123456789012345678;999999999999999;1.10;0,50
7;no;123456789012345679;2;1.1;1,25
08;;3;;2;2
"""
TEXTS = {
    "caseid": ["007", "7", "08"],
    "panel id": ["123456789012345678", "123456789012345679", "3"],
    "wave_id": ["1.10", "1.1", "2"],
}
READERS = {
    "parquet": pd.read_parquet,
    "csv": lambda path: pd.read_csv(path, dtype=dict.fromkeys(TEXTS, str)),
    "sav": lambda path: pyreadstat.read_sav(path)[0],
    "dta": pd.read_stata,
}


@pytest.fixture
def panel(tmp_path):
    (path := tmp_path / "panel.csv").write_text(PANEL)
    return path


@pytest.mark.parametrize("suffix", READERS)
def test_every_format_repeats_ids_and_weights_unchanged(panel, tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(generation, "MAX_BATCH_ROWS", 1024)
    save_population(ASIA, path := tmp_path / f"people.{suffix}", 1200, context=panel)
    rows = READERS[suffix](path).rename(columns={"panel_id": "panel id"})
    for name, values in {**TEXTS, "wt": [0.5, 1.25, 2], "serial": [999999999999999, 2, -1]}.items():
        assert rows[name].fillna(-1 if name == "serial" else rows[name][0]).tolist() == values * 400


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_a_typed_id_too_long_for_a_double_is_written_as_text(tmp_path, suffix):
    pq.write_table(
        pa.table({"smoke": ["yes", "no"], "id": [123456789012345679, None]}), panel := tmp_path / "p.parquet"
    )
    assert bayesmill.simulate(ASIA, context=panel)["id"].to_pylist() == [123456789012345679, None]
    save_population(ASIA, path := tmp_path / f"people.{suffix}", None, context=panel)
    assert READERS[suffix](path)["id"].tolist() == ["123456789012345679", ""]


def test_a_frame_keeps_its_types_from_any_start():
    frame = pd.DataFrame({"smoke": ["yes", "no"], "id": ["1", "2"], "mixed_id": [1, "a"], "weight": [0.1, 3.0]})
    (batch,) = population_batches(ASIA, 1, start=3, context=frame)
    assert batch.select(list(frame)).to_pylist() == [{"smoke": "no", "id": "2", "mixed_id": "a", "weight": 3.0}]


def test_only_ids_and_weights_reach_the_population(caplog):
    kept = ["ID", "ResponseId", "panelID", "hh_id2", "respondent", "Weight", "wt1", "perwt"]
    omitted = ["name", "email", "Email ID", "national_id", "person", "zip code", "paid", "Medicaid", "body_weight", ""]
    frame = pd.DataFrame({"smoke": ["yes"]} | dict.fromkeys(kept + omitted, "r1") | {"person": "Full Name"})
    with caplog.at_level("INFO", "bayesmill"):
        assert bayesmill.simulate(ASIA, context=frame).column_names == [*ASIA.names, *kept]
    assert "omitted: name, email, Email ID" in caplog.text


@pytest.mark.parametrize(
    ("header", "values", "is_kept"),
    [("SEQN", [7, 8], True), ("SEQN", [7, 7], False), ("who", ["A B", "C D"], False), ("tel", [5551, 5552], False)],
)
def test_a_leading_column_of_unique_codes_is_an_id_under_any_name(header, values, is_kept):
    frame = pd.DataFrame({header: values, "smoke": ["yes", "no"], "salary": [100, 200]})
    assert bayesmill.simulate(ASIA, context=frame).column_names == [*ASIA.names, *[header] * is_kept]


@pytest.mark.parametrize(
    ("header", "values", "is_kept"),
    [
        ("why_lose_weight", ["My doctor told me to", "Diabetes", "For my wedding"], False),
        ("user_id", ["a@example.org", "b@example.org", None], False),
        ("weight", ["1.5", "not weighted", "not weighted"], True),
        ("panel_id", ["UK 001", "UK 002", "DE 001"], True),
    ],
)
def test_free_text_and_email_addresses_are_omitted_under_any_header(header, values, is_kept):
    frame = pd.DataFrame({"smoke": "yes", header: values})
    assert bayesmill.simulate(ASIA, context=frame).column_names == [*ASIA.names, *[header] * is_kept]


def test_each_shard_of_a_run_has_its_own_ids(panel, tmp_path):
    run = run_simulation(SimulationSpec(network="asia", context=str(panel), shard_rows=2), tmp_path / "store")
    assert pq.read_table(tmp_path / "store/populations/asia" / run.run_id)["caseid"].to_pylist() == TEXTS["caseid"]
