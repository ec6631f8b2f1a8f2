"""The store through an `aws` connection, against STS and S3 on loopback."""

import ssl
import subprocess
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from multiprocessing import get_context

import pytest

from bayesmill.errors import InputError
from bayesmill.store.base import StoreError
from support.aws import ROLE_ARN, AwsServer
from support.aws_connections import (
    call_with_connection,
    set_variable,
    write_concurrently,
    write_hourly_for_20_hours,
    write_object,
)

with_and_without_provider = pytest.mark.parametrize("has_provider", [True, False])


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    arguments = ("AIRFLOW_HOME", str(tmp_path_factory.mktemp("airflow")))
    with ProcessPoolExecutor(1, get_context("spawn"), initializer=set_variable, initargs=arguments) as pool:
        yield lambda *values, **options: pool.submit(call_with_connection, *values, **options).result()


@pytest.fixture
def server():
    with AwsServer() as server:
        yield server


def build_connection(server, **extra):
    return {"login": "user", "password": "secret", "extra": {"endpoint_url": server.url, **extra}}


def build_role_connection(server, **extra):
    return build_connection(server, role_arn=ROLE_ARN, service_config={"sts": {"endpoint_url": server.url}}, **extra)


def test_concurrent_requests_share_one_assumed_role(airflow, server):
    airflow(write_concurrently, build_role_connection(server, assume_role_kwargs={"ExternalId": "external"}))
    [(access_key, parameters)] = server.role_requests
    assert (access_key, parameters["RoleArn"], parameters["ExternalId"]) == ("user", ROLE_ARN, "external")
    assert server.s3_requests == [("role-1", "PutObject")] * 13


def test_role_credentials_refresh_during_a_20_hour_task(airflow, server):
    server.credential_lifetimes = (timedelta(hours=hours) for hours in range(1, 30))
    airflow(write_hourly_for_20_hours, build_role_connection(server))
    assert server.s3_requests == [(f"role-{number}", "PutObject") for number in range(1, 21)]


def test_an_edited_connection_applies_to_the_next_request(airflow, server):
    for login in ("first", "second"):
        airflow(write_object, build_connection(server) | {"login": login})
    assert server.s3_requests == [("first", "PutObject"), ("second", "PutObject")]


def test_a_write_through_a_connection_has_the_encryption_header(airflow, server):
    server.required_headers = {"x-amz-server-side-encryption": "AES256"}
    airflow(write_object, build_role_connection(server), BAYESMILL_S3_ENCRYPTION="AES256")
    assert server.objects == {"store/key": b"1"}


def test_a_role_that_is_denied_at_refresh_is_named(airflow, server):
    server.credential_lifetimes = iter([timedelta(minutes=5)] * 9)
    airflow(write_object, build_role_connection(server))
    server.denied_actions = {"sts:AssumeRole"}
    with pytest.raises(StoreError, match="sts:AssumeRole failed"):
        airflow(write_object, build_role_connection(server))


def test_a_denied_role_is_named(airflow, server):
    server.denied_actions = {"sts:AssumeRole"}
    with pytest.raises(InputError, match=f"role_arn='{ROLE_ARN}': sts:AssumeRole failed") as caught:
        airflow(write_object, build_role_connection(server))
    assert "canary" not in str(caught.value)
    assert server.s3_requests == []


def test_a_field_that_needs_the_absent_provider_is_named(airflow, server):
    with pytest.raises(InputError, match=r"sets role_arn, service_config, .* apache-airflow-providers-amazon"):
        airflow(write_object, build_role_connection(server), has_provider=False)
    assert server.s3_requests == []


def test_half_a_key_pair_does_not_fall_back_to_the_default_credentials(airflow, server):
    with pytest.raises(InputError, match="only one of the access key ID and the secret access key"):
        airflow(write_object, build_connection(server) | {"password": " "})


@with_and_without_provider
def test_profile_name_selects_the_credentials(airflow, server, tmp_path, has_provider):
    (path := tmp_path / "credentials").write_text("[team]\naws_access_key_id=team-key\naws_secret_access_key=secret")
    options = {"has_provider": has_provider, "AWS_SHARED_CREDENTIALS_FILE": str(path)}
    airflow(write_object, {"host": server.url, "extra": {"profile_name": "team", "region_name": None}}, **options)
    assert server.s3_requests == [("team-key", "PutObject")]
    with pytest.raises(InputError, match=r"profile \(absent\)"):
        airflow(write_object, {"host": server.url, "extra": {"profile_name": "absent"}}, **options)


@with_and_without_provider
def test_verify_selects_the_certificate_authority(airflow, tmp_path, has_provider):
    command = "openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out certificate.pem -subj /CN=test"
    subprocess.run([*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key.pem")
    with AwsServer(context) as server:
        with pytest.raises(StoreError, match="certificate is not trusted"):
            airflow(write_object, build_connection(server), has_provider=has_provider)
        connection = build_connection(server, verify=str(tmp_path / "certificate.pem"))
        # Over TLS, boto3 otherwise sends chunks with a trailing checksum, which AwsServer does not decode.
        airflow(write_object, connection, has_provider=has_provider, AWS_REQUEST_CHECKSUM_CALCULATION="when_required")
    assert server.objects == {"store/key": b"1"}
