"""Opens the store for tasks and the results pages."""

import os
from functools import lru_cache
from typing import Any

from bayesmill.airflow.hooks import S3_CONNECTION, S3StoreHook
from bayesmill.store.base import Store
from bayesmill.store.open import open_store, use_s3_client


def open_airflow_store() -> Store:
    """Open BAYESMILL_STORE, with the credentials of the connection `bayesmill_s3` if that exists."""
    use_s3_client(_get_s3_client)
    location = os.environ.get("BAYESMILL_STORE", "")
    return _open_s3_store(location, _get_s3_client()) if location.startswith("s3://") else open_store()


def _get_s3_client() -> Any:
    return S3StoreHook(S3_CONNECTION).get_conn()


@lru_cache(maxsize=1)
def _open_s3_store(location: str, client: object) -> Store:
    """The results pages cache by store, so it is reused. `client` serves only as the cache key."""
    return open_store(location)
