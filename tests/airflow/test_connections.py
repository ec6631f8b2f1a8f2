"""airflow_settings.yaml, and what the hooks make of its connections."""

import pytest

from support import dag_runner
from support.airflow_server import make_project
from support.aws_connections import get_s3_client_settings

SETTINGS = """
airflow:
  connections:
    - {conn_id: openrouter, conn_type: bayesmill_endpoint}
    - {conn_id: openai, conn_type: bayesmill_endpoint, conn_password: " first-key "}
    - conn_id: vllm
      conn_uri: bayesmill-endpoint://http://:secret@127.0.0.1:8000/v1
    - conn_id: bayesmill_s3
      conn_type: aws
      conn_login: id
      conn_password: secret
      conn_extra: {endpoint_url: "http://127.0.0.1:8333", region_name: eu-west-1}
    - conn_id:
      conn_type:
      conn_port:
      conn_extra: {example_extra_field: example-value}
  pools:
    - {pool_name: bayesmill_vllm, pool_slot: 2}
  variables:
    - {variable_name: bayesmill_approval_usd, variable_value: 0.50}
"""


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("project"))
    (project / "airflow_settings.yaml").write_text(SETTINGS)
    with dag_runner.start_airflow_process(project) as call:
        yield call


@pytest.mark.parametrize(
    ("name", "endpoint"),
    [
        ("openrouter", None),
        ("missing", None),
        ("openai", (None, "first-key")),
        ("vllm", ("http://127.0.0.1:8000/v1", "secret")),
    ],
)
def test_a_connection_gives_an_endpoint_unless_it_is_blank(airflow, name, endpoint):
    assert airflow(dag_runner.get_hook_result, "EndpointHook", name) == endpoint


def test_an_aws_connection_gives_the_settings_of_the_store(airflow):
    assert airflow(get_s3_client_settings) == {
        "endpoint_url": "http://127.0.0.1:8333",
        "aws_access_key_id": "id",
        "aws_secret_access_key": "secret",
        "region_name": "eu-west-1",
    }


def test_loading_again_writes_only_what_changed_in_the_file_and_keeps_a_stored_key(airflow):
    assert airflow(dag_runner.reload_settings, SETTINGS) == []
    changed = SETTINGS.replace("pool_slot: 2", "pool_slot: 3").replace(
        'conn_password: " first-key "', "conn_host: here"
    )
    assert airflow(dag_runner.reload_settings, changed) == ["connection openai", "pool bayesmill_vllm"]
    assert airflow(dag_runner.get_hook_result, "EndpointHook", "openai") == ("here", "first-key")
    airflow(dag_runner.reload_settings, SETTINGS)
