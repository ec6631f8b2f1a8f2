"""The `aws` connection `bedrock` signs the calls of bedrock/ models."""

import json

from support import dag_runner
from support.airflow_server import make_project
from support.native_endpoint import AWS_CREDENTIALS, NativeEndpoint, ask_through_connection


def test_an_aws_connection_signs_converse_requests(tmp_path):
    (tmp_path / "project").mkdir()
    with (
        NativeEndpoint("converse") as server,
        dag_runner.start_airflow_process(make_project(tmp_path / "project")) as call,
    ):
        connection = {
            "conn_type": "aws",
            "login": AWS_CREDENTIALS.access_key,
            "password": AWS_CREDENTIALS.secret_key,
            "extra": {"region_name": "eu-west-1", "endpoint_url": server.url},
        }
        assert call(ask_through_connection, json.dumps(connection), str(tmp_path / "store")) == "0.5"
    assert server.headers["Authorization"].startswith("AWS4-HMAC-SHA256 Credential=test-id/")
