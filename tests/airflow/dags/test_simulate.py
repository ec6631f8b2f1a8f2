"""The simulation DAG."""

import pandas as pd
import pytest

from bayesmill.store.tables import read_table
from support.dag_outcomes import assert_succeeded


def test_the_simulate_form_writes_one_row_per_context_row_and_records_the_networks_version(airflow, distilled):
    airflow.store.write_object("panel.csv", b"age\nyoung\nyoung\nold\n")
    outcome = airflow.run("simulate", {"network": "small", "context": airflow.store.get_address("panel.csv")})
    assert_succeeded(outcome)
    population = pd.read_parquet(airflow.store.get_address(f"populations/small/{outcome.run_id}"))
    assert population.age.tolist() == ["young", "young", "old"]
    latest = read_table(airflow.store, "runs").query("kind == 'distill' and name == 'small'").sort_values("finished_at")
    assert set(read_table(airflow.store, "marginals", [outcome.run_id]).network) == {f"small@{latest.run_id.iloc[-1]}"}


def test_the_simulate_form_steers_a_population(airflow, distilled):
    form = {"network": f"small@{distilled.run_id}", "rows": "20000", "steer": "uses_ai: {Yes: 30%}", "hold": ["age "]}
    outcome = airflow.run("simulate", form | {"given": "uses_ai: [Yes, No]", "do": " ", "name": "fewer-users"})
    assert_succeeded(outcome)
    population = pd.read_parquet(airflow.store.get_address(f"populations/fewer-users/{outcome.run_id}"))
    assert len(population) == 20_000
    assert (population.uses_ai == "Yes").mean() == pytest.approx(0.3, abs=0.015)
    assert (population.age == "young").mean() == pytest.approx(0.45, abs=0.015)
