"""A store in an S3 bucket, or on any S3-compatible server that supports conditional writes."""

import io
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from tempfile import TemporaryFile, gettempdir
from typing import Any, BinaryIO, cast

import boto3
from boto3.exceptions import Boto3Error
from botocore import exceptions
from botocore.config import Config

from bayesmill.errors import InputError, format_unknown_name_message
from bayesmill.store.base import MAX_CONCURRENT_READS, ObjectNotFound, Store, StoreError, StoreUnavailable, check_key
from bayesmill.store.local import translate_os_errors
from bayesmill.store.s3_errors import AccessDenied, WriteConflict, classify_error

CLIENT_CONFIG = Config(
    retries={"mode": "standard", "total_max_attempts": 5}, connect_timeout=5, max_pool_connections=32
)
_ENCRYPTION_ALGORITHMS = ("AES256", "aws:kms", "aws:kms:dsse")
_MAX_UPDATE_ATTEMPTS = 200
# One request fetches a small file whole, or a large Parquet file's footer.
_TAIL_BYTES = 2**20


def _read_encryption_arguments() -> dict[str, str]:
    """Return the boto3 arguments that set the server-side encryption headers of a write."""
    key_id = os.environ.get("BAYESMILL_S3_KMS_KEY_ID", "").strip()
    algorithm = os.environ.get("BAYESMILL_S3_ENCRYPTION", "").strip() or ("aws:kms" if key_id else "")
    if not algorithm:
        return {}
    if algorithm not in _ENCRYPTION_ALGORITHMS:
        raise InputError(format_unknown_name_message("BAYESMILL_S3_ENCRYPTION", algorithm, _ENCRYPTION_ALGORITHMS))
    if key_id and algorithm == "AES256":
        raise InputError(
            "BAYESMILL_S3_KMS_KEY_ID is set, but BAYESMILL_S3_ENCRYPTION=AES256 uses no KMS key. "
            "Set BAYESMILL_S3_ENCRYPTION=aws:kms, or unset the key ID."
        )
    return {"ServerSideEncryption": algorithm} | ({"SSEKMSKeyId": key_id} if key_id else {})


class S3Store(Store):
    def __init__(self, location: str, settings: Mapping[str, Any], client: Any = None) -> None:
        """Without `client`, one is created from the default AWS settings and the client arguments in `settings`."""
        self._bucket, _, prefix = location.removeprefix("s3://").partition("/")
        prefix = prefix.strip("/")
        if not self._bucket:
            raise InputError(f"{location} names no bucket. Write s3://bucket/prefix.")
        self._prefix = f"{check_key(prefix)}/" if prefix else ""
        self.location = f"s3://{self._bucket}/{prefix}".rstrip("/")
        self._encryption = _read_encryption_arguments()
        try:
            self._client = client or boto3.Session().client("s3", **{"config": CLIENT_CONFIG, **settings})
        except (exceptions.BotoCoreError, ValueError) as error:
            raise StoreError(f"Cannot use {self.location}: {error}. Check the AWS settings.") from None

    def _get_object_arguments(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + check_key(key)}

    @contextmanager
    def _translate_errors(self, action: str, key: str, source_key: str | None = None) -> Iterator[None]:
        """`source_key` is the object that a copy reads."""
        try:
            yield
        except (exceptions.BotoCoreError, exceptions.ClientError, Boto3Error) as error:
            if source_key and getattr(error, "operation_name", "").startswith(("Head", "Get")):
                action, key = "read", source_key
            error_type, message = classify_error(error, self._bucket, self._prefix + key)
            raise error_type(f"Cannot {action} {self.location}/{key}: {message}") from None

    def list_versions(self, prefix: str) -> dict[str, str]:
        with self._translate_errors("list", prefix):
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix + prefix
            )
            return {
                item["Key"].removeprefix(self._prefix): item["ETag"]
                for page in pages
                for item in page.get("Contents", ())
                if not item["Key"].endswith("/")
            }

    def _get_object(self, key: str, **conditions: str) -> tuple[bytes, dict[str, Any]]:
        try:
            return self._request_object(key, **conditions)
        except AccessDenied:
            # S3 also answers 403 for a missing key if it may not be listed. The listing then names s3:ListBucket.
            if not self.has_object(key):
                raise ObjectNotFound(f"Cannot read {self.get_address(key)}: there is no such object.") from None
        # Another writer may have created the key since the first request.
        return self._request_object(key, **conditions)

    def _request_object(self, key: str, **conditions: str) -> tuple[bytes, dict[str, Any]]:
        with self._translate_errors("read", key):
            try:
                response = self._client.get_object(**self._get_object_arguments(key), **conditions)
            except exceptions.ClientError as error:
                # A range request on an empty object fails with this code.
                if error.response["Error"]["Code"] == "InvalidRange":
                    return b"", {}
                raise
            return response["Body"].read(), response

    def _put_object(self, key: str, data: bytes, **conditions: str) -> None:
        with self._translate_errors("write", key):
            self._client.put_object(**self._get_object_arguments(key), Body=data, **self._encryption, **conditions)

    def read_object(self, key: str) -> bytes:
        return self._get_object(key)[0]

    def open_reader(self, key: str) -> BinaryIO:
        tail, response = self._get_object(key, Range=f"bytes=-{_TAIL_BYTES}")
        size = int(response.get("ContentRange", str(len(tail))).rpartition("/")[2])
        if size == len(tail):
            return io.BytesIO(tail)

        def fetch_range(start: int, end: int) -> bytes:
            return self._get_object(key, Range=f"bytes={start}-{end - 1}", IfMatch=response["ETag"])[0]

        return cast(BinaryIO, _RangeReader(size, tail, fetch_range))

    def has_object(self, key: str) -> bool:
        # Uses a listing, because a HEAD response does not distinguish a missing key from a missing bucket.
        full_key = self._get_object_arguments(key)["Key"]
        with self._translate_errors("read", key):
            page = self._client.list_objects_v2(Bucket=self._bucket, Prefix=full_key, MaxKeys=1)
        return any(item["Key"] == full_key for item in page.get("Contents", ()))

    def write_object(self, key: str, data: bytes) -> None:
        self._put_object(key, data)

    @contextmanager
    def open_writer(self, key: str) -> Iterator[BinaryIO]:
        object_arguments = self._get_object_arguments(key)
        with translate_os_errors("write a temporary file in", gettempdir()), TemporaryFile() as temporary_file:
            # A second handle, because some writers close the file that they are given.
            with open(temporary_file.fileno(), "wb", closefd=False) as file:
                yield file
            temporary_file.seek(0)
            with self._translate_errors("write", key):
                self._client.upload_fileobj(temporary_file, **object_arguments, ExtraArgs=dict(self._encryption))

    def create_object(self, key: str, data: bytes) -> bool:
        try:
            self._put_object(key, data, IfNoneMatch="*")
        except WriteConflict:
            return False
        return True

    def update_object(self, key: str, transform: Callable[[bytes | None], bytes]) -> None:
        for attempt in range(_MAX_UPDATE_ATTEMPTS):
            try:
                data, response = self._get_object(key)
                old_data, condition = data, {"IfMatch": response["ETag"]}
            except ObjectNotFound:
                old_data, condition = None, {"IfNoneMatch": "*"}
            try:
                return self._put_object(key, transform(old_data), **condition)
            except WriteConflict:
                time.sleep(random.uniform(0, min(1, 0.01 * 2**attempt)))
        raise StoreUnavailable(f"Cannot write {self.get_address(key)}: {_MAX_UPDATE_ATTEMPTS} attempts conflicted.")

    def move_prefix(self, source: str, target: str) -> None:
        source, target = f"{source.rstrip('/')}/", f"{target.rstrip('/')}/"

        def copy_object(key: str) -> None:
            target_key = target + key.removeprefix(source)
            with self._translate_errors("write", target_key, source_key=key):
                self._client.copy(
                    self._get_object_arguments(key),
                    **self._get_object_arguments(target_key),
                    ExtraArgs=dict(self._encryption),
                )

        keys = self.list_keys(source)
        with ThreadPoolExecutor(MAX_CONCURRENT_READS) as pool:
            for operation in (copy_object, self.delete_object):
                list(pool.map(operation, keys))

    def delete_object(self, key: str) -> None:
        with self._translate_errors("delete", key):
            self._client.delete_object(**self._get_object_arguments(key))


class _RangeReader(io.RawIOBase):
    """A read-only file whose bytes come from `fetch_range(start, end)`."""

    def __init__(self, size: int, tail: bytes, fetch_range: Callable[[int, int], bytes]) -> None:
        self._size, self._fetch_range, self._position = size, fetch_range, 0
        self._buffer, self._buffer_start = tail, size - len(tail)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self._size if size < 0 else min(self._size, self._position + size)
        if end <= self._position:
            return b""
        start, self._position = self._position, end
        if self._buffer_start <= start and end <= self._buffer_start + len(self._buffer):
            return self._buffer[start - self._buffer_start : end - self._buffer_start]
        return self._fetch_range(start, end)

    def peek(self, size: int = 0) -> bytes:
        """`readline` buffers through this method. Without it, each byte would cost a request."""
        start = self._position
        if start < self._size and not 0 <= start - self._buffer_start < len(self._buffer):
            self._buffer, self._buffer_start = self._fetch_range(start, min(self._size, start + _TAIL_BYTES)), start
        offset = start - self._buffer_start
        return self._buffer[offset : offset + io.DEFAULT_BUFFER_SIZE]
