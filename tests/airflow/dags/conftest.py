"""Executes DAGs task by task, with no server. The test files share one Airflow process, which is slow to start."""

from types import SimpleNamespace

import pytest

from bayesmill.store.open import open_store
from bayesmill.store.tables import read_table
from benchmarks.endpoint import API_KEY, ScriptedEndpoint
from support import dag_runner
from support.dag_outcomes import DATABASE_PASSWORD
from support.small_project import build_reply, make_small_project


@pytest.fixture(scope="session")
def server():
    with ScriptedEndpoint(build_reply) as server:
        yield server


@pytest.fixture(autouse=True)
def endpoint(server):
    server.requests, server.faults, server.priced = [], [], True
    return server


@pytest.fixture(scope="session")
def airflow(tmp_path_factory, server):
    project = make_small_project(tmp_path_factory.mktemp("project"))
    settings = (project / "airflow_settings.yaml").read_text()
    connections = f"""  connections:
    - {{conn_id: fake, conn_type: bayesmill_endpoint, conn_host: "{server.url}", conn_password: {API_KEY}}}
    - {{conn_id: warehouse, conn_type: postgres, conn_host: "{server.url}", conn_password: {DATABASE_PASSWORD}}}
"""
    pools = "  pools:\n    - {pool_name: bayesmill_fake, pool_slot: 2}\n"
    settings = settings.replace("  connections:\n", connections).replace("  pools:\n", pools)
    (project / "airflow_settings.yaml").write_text(settings)
    store = open_store(project / "store")
    with dag_runner.start_airflow_process(project) as call:
        yield SimpleNamespace(
            project=project,
            store=store,
            call=call,
            run=lambda *values, **options: call(dag_runner.execute_dag, *values, **options),
            table=lambda name, outcome: read_table(store, name, [outcome.run_id]),
        )


@pytest.fixture(scope="session")
def distilled(airflow):
    return airflow.run("distill_small")
