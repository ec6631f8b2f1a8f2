"""Wall time of each kind of DAG run in a real Airflow, from its trigger to its end."""

import os
import socket
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from bayesmill.airflow.local import processes
from bayesmill.airflow.local.client import AirflowClient, build_dag_run_path
from bayesmill.airflow.local.instance import AirflowInstance
from benchmarks.measure import Measurement
from benchmarks.release import PROJECT_DIRECTORY
from benchmarks.sample_project import SIZES, write_project

DAGS = (
    *(f"evaluate_{kind}" for kind in ("probability", "intervention", "map", "decision", "adaptive")),
    *(f"distill_{kind}" for kind in ("plain", "questionnaire", "fitted")),
)


def measure_dag_run(client: AirflowClient, dag_id: str, form: dict[str, object]) -> float:
    while not client.get_json("/dags", dag_id_pattern=dag_id)["dags"]:
        time.sleep(1)
    # A distillation triggers a simulation, which must finish before the next measurement starts.
    while client.get_json("/dags/~/dagRuns", state=["queued", "running"])["dag_runs"]:
        time.sleep(1)
    path = build_dag_run_path(dag_id, client.trigger_dag(dag_id, form))
    while not (dag_run := client.get_json(path))["end_date"]:
        time.sleep(1)
    assert dag_run["state"] == "success", dag_run
    time.sleep(3)
    return (datetime.fromisoformat(dag_run["end_date"]) - datetime.fromisoformat(dag_run["queued_at"])).total_seconds()


def measure_dags(client: AirflowClient) -> Iterator[Measurement]:
    runs = {dag: [(f"{dag}-{size}", {}) for size in SIZES] for dag in DAGS}
    runs["simulate"] = [("simulate", {"network": f"plain-{size}", "rows": 10**6 * n}) for size, n in SIZES.items()]
    for label, sizes in runs.items():
        usual, large = (measure_dag_run(client, dag_id, form) for dag_id, form in sizes)
        yield Measurement(f"DAG `{label}`", "", usual, None, " s", False, f"{large:.0f} s at the large size")


def run_benchmark() -> Iterator[Measurement]:
    # Airflow's tasks import the teacher from `benchmarks`.
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, (PROJECT_DIRECTORY / "include", PROJECT_DIRECTORY)))
    with TemporaryDirectory() as directory:
        write_project(project := Path(directory))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            instance = AirflowInstance(project, project / ".airflow", probe.getsockname()[1], str(project / "store"))
        instance.create_home()
        processes.start_airflow(instance)
        try:
            yield from measure_dags(AirflowClient(instance))
        finally:
            processes.stop_airflow(instance)
