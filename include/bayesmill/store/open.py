"""Opens a store by location, and reads or writes a single file by address."""

import io
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, BinaryIO

from bayesmill.errors import InputError
from bayesmill.inputs.files import read_bytes, validate_file_size
from bayesmill.store.base import Store
from bayesmill.store.local import LocalStore, open_atomic_file, translate_os_errors

_get_s3_client: Callable[[], Any] | None = None


def use_s3_client(get_client: Callable[[], Any]) -> None:
    """Register a source of boto3 S3 clients, such as Airflow. If it returns None, the default AWS settings apply."""
    global _get_s3_client
    _get_s3_client = get_client


def open_store(location: str | Path | Store | None = None) -> Store:
    """Open the store that holds runs and their tables. Nothing is created until the first write.

    Parameters
    ----------
    location : str, Path or Store, optional
        A directory or `s3://bucket/prefix`. Defaults to `$BAYESMILL_STORE`, then to `./store`.

    Returns
    -------
    Store
        The store at `location`, or `location` itself if it is a `Store`.

    Raises
    ------
    InputError
        If `location` is a URL that is not of the form `s3://bucket/prefix`.
    StoreError
        If `location` is a file, or the AWS settings are invalid.

    Examples
    --------
    >>> open_store("new-store").list_keys()
    []
    """
    if isinstance(location, Store):
        return location
    location = str(location or os.environ.get("BAYESMILL_STORE") or "store")
    if not _is_s3_address(location):
        return LocalStore(location)
    from bayesmill.store.s3 import S3Store

    return S3Store(location, {}, client=_get_s3_client() if _get_s3_client else None)


def read_address(address: str | Path, max_bytes: int) -> bytes:
    if not _is_s3_address(str(address)):
        return read_bytes(address, max_bytes)
    bucket, key = _split_s3_address(str(address))
    with bucket.open_reader(key) as file:
        validate_file_size(address, file.seek(0, io.SEEK_END), max_bytes)
        file.seek(0)
        return file.read()


def open_address_writer(address: str | Path) -> AbstractContextManager[BinaryIO]:
    """Return a file that is committed atomically to `address` when the `with` block exits without an error."""
    if _is_s3_address(str(address)):
        bucket, key = _split_s3_address(str(address))
        return bucket.open_writer(key)
    path = Path(address).expanduser()
    with translate_os_errors("write", path):
        # A pipe or a device such as /dev/stdout must be written, not replaced.
        if path.exists() and not path.is_file():
            return path.open("wb")
    return open_atomic_file(path.resolve(), staging_directory=path.resolve().parent)


def _is_s3_address(location: str) -> bool:
    if location.startswith("s3://"):
        return True
    if "://" in location or location.lower().startswith("s3:"):
        raise InputError(f"Cannot use {location!r}. Give a path, or an address of the form s3://bucket/prefix.")
    return False


def _split_s3_address(address: str) -> tuple[Store, str]:
    bucket, _, key = address.removeprefix("s3://").partition("/")
    if not key or key.endswith("/"):
        raise InputError(f"{address} names no file. Write s3://bucket/prefix/file.")
    return open_store(f"s3://{bucket}"), key
