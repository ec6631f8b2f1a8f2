"""Shows the errors in suites and studies among Airflow's DAG import errors. It defines no DAG, so it hides none."""

from pathlib import Path

from bayesmill.airflow.dags.spec_check import check_specs

check_specs(Path(__file__).parents[1] / "include")
