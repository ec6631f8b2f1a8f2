"""Functions that tests call in an Airflow process, to use the store through the connection `bayesmill_s3`."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from bayesmill.store.open import open_address_writer
from support.dag_runner import get_hook_result

_PROVIDER_MODULE = "airflow.providers.amazon.aws.hooks.base_aws"


def get_s3_client_settings():
    client = get_hook_result("S3StoreHook", "bayesmill_s3")
    credentials = client._get_credentials()
    return {
        "endpoint_url": client.meta.endpoint_url,
        "aws_access_key_id": credentials.access_key,
        "aws_secret_access_key": credentials.secret_key,
        "region_name": client.meta.region_name,
    }


def call_with_connection(function, connection, *, has_provider=True, **environment):
    from bayesmill.airflow.storage import open_airflow_store

    environment |= {
        "AIRFLOW_CONN_BAYESMILL_S3": json.dumps({"conn_type": "aws", **connection}),
        "BAYESMILL_STORE": "s3://bucket/store",
    }
    if not has_provider:
        # None in sys.modules makes the import fail.
        sys.modules[_PROVIDER_MODULE] = None
    try:
        with patch.dict(os.environ, environment):
            return function(open_airflow_store)
    finally:
        if not has_provider:
            del sys.modules[_PROVIDER_MODULE]


def write_object(open_store):
    open_store().write_object("key", b"1")


def write_concurrently(open_store):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_object, [open_store] * 12))
    with open_address_writer("s3://bucket/export.csv") as file:
        file.write(b"1")


def write_hourly_for_20_hours(open_store):
    store = open_store()
    for hour in range(20):
        now = datetime.now(UTC) + timedelta(hours=hour)
        with patch.object(store._client._get_credentials(), "_time_fetcher", lambda now=now: now):
            store.write_object("key", b"1")


def set_variable(name, value):
    os.environ[name] = value
