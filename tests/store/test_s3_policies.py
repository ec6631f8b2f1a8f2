"""Bucket policies and missing permissions, against an S3 server on loopback."""

import random

import pytest

from bayesmill.errors import InputError
from bayesmill.store.base import ObjectNotFound, StoreError
from bayesmill.store.open import open_store
from support.aws import AwsServer
from support.programs import run_cli

KMS_KEY = "arn:aws:kms:us-east-1:123456789012:key/1"
ENCRYPTION_HEADER, KEY_HEADER = "x-amz-server-side-encryption", "x-amz-server-side-encryption-aws-kms-key-id"
LOCATION = "s3://bucket/store"


@pytest.fixture
def server(monkeypatch):
    with AwsServer() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


@pytest.mark.parametrize(
    ("algorithm", "key_id", "headers"),
    [
        ("AES256", "", {ENCRYPTION_HEADER: "AES256", KEY_HEADER: None}),
        ("aws:kms", KMS_KEY, {ENCRYPTION_HEADER: "aws:kms", KEY_HEADER: KMS_KEY}),
        ("", KMS_KEY, {ENCRYPTION_HEADER: "aws:kms", KEY_HEADER: KMS_KEY}),
        ("", "", {ENCRYPTION_HEADER: None, KEY_HEADER: None}),
    ],
)
def test_every_kind_of_write_has_the_encryption_headers(server, monkeypatch, algorithm, key_id, headers):
    monkeypatch.setenv("BAYESMILL_S3_ENCRYPTION", algorithm)
    monkeypatch.setenv("BAYESMILL_S3_KMS_KEY_ID", key_id)
    server.required_headers = headers
    store, large_data = open_store(LOCATION), random.Random(0).randbytes(9 * 2**20)
    store.write_object("work/written", b"1")
    store.create_object("work/created", b"2")
    store.update_object("work/updated", lambda old_data: b"3")
    for name, data in (("small", b"4"), ("large", large_data)):
        with store.open_writer(f"work/{name}") as file:
            file.write(data)
    store.move_prefix("work", "out")
    expected = {"written": b"1", "created": b"2", "updated": b"3", "small": b"4", "large": large_data}
    assert server.objects == {f"store/out/{name}": data for name, data in expected.items()}
    operations = [operation for _, operation in server.s3_requests]
    assert (operations.count("CreateMultipartUpload"), operations.count("CopyObject")) == (2, 4)


def test_the_cli_names_the_encryption_variable_and_then_applies_it(server, monkeypatch):
    server.required_headers = {ENCRYPTION_HEADER: "AES256"}
    arguments = ("simulate", "asia", "--rows", 10, "--out", "s3://bucket/people.csv")
    assert "BAYESMILL_S3_ENCRYPTION" in run_cli(*arguments).stderr
    monkeypatch.setenv("BAYESMILL_S3_ENCRYPTION", "AES256")
    assert run_cli(*arguments).returncode == 0
    assert len(server.objects["people.csv"].splitlines()) == 11


@pytest.mark.parametrize(
    ("algorithm", "key_id", "message"),
    [("aes256", "", "Did you mean 'AES256'"), ("AES256", KMS_KEY, "AES256 uses no KMS key")],
)
def test_invalid_encryption_settings_are_rejected(monkeypatch, algorithm, key_id, message):
    monkeypatch.setenv("BAYESMILL_S3_ENCRYPTION", algorithm)
    monkeypatch.setenv("BAYESMILL_S3_KMS_KEY_ID", key_id)
    with pytest.raises(InputError, match=message):
        open_store(LOCATION)


@pytest.mark.parametrize(
    ("action", "method", "arguments", "resource"),
    [
        ("s3:ListBucket", "read_object", ["missing"], "arn:aws:s3:::bucket"),
        ("s3:ListBucket", "open_reader", ["missing"], "arn:aws:s3:::bucket"),
        ("s3:ListBucket", "list_keys", [], "arn:aws:s3:::bucket"),
        ("s3:GetObject", "read_object", ["work/key"], "arn:aws:s3:::bucket/store/work/key"),
        ("s3:GetObject", "move_prefix", ["work", "out"], "arn:aws:s3:::bucket/store/work/key"),
        ("s3:PutObject", "move_prefix", ["work", "out"], "arn:aws:s3:::bucket/store/out/key"),
        ("s3:PutObject", "create_object", ["new", b""], "arn:aws:s3:::bucket/store/new"),
        ("s3:DeleteObject", "delete_object", ["work/key"], "arn:aws:s3:::bucket/store/work/key"),
        ("kms:Decrypt", "read_object", ["work/key"], "arn:aws:kms:::key/1"),
        ("kms:GenerateDataKey", "write_object", ["new", b""], "arn:aws:kms:::key/1"),
    ],
)
def test_a_denied_action_is_named_with_its_resource(server, action, method, arguments, resource):
    server.objects["store/work/key"] = b"1"
    server.denied_actions = {action}
    with pytest.raises(StoreError, match=f"access denied for {action} on {resource}\\. ") as caught:
        getattr(open_store(LOCATION), method)(*arguments)
    assert "canary" not in str(caught.value)
    assert not caught.value.retryable


def test_a_denied_read_of_a_key_that_the_listing_lacks_is_a_missing_object(server):
    server.denied_actions = {"s3:GetObject"}
    with pytest.raises(ObjectNotFound):
        open_store(LOCATION).read_object("missing")
