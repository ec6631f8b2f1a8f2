"""The object store interface: keyed objects with atomic writes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import BinaryIO

from bayesmill.errors import Error, InputError

#: The number of small objects to fetch concurrently.
MAX_CONCURRENT_READS = 16


class StoreError(Error):
    """A store operation failed: the store is full or missing, or access is denied."""


class ObjectNotFound(StoreError):
    """No object exists under the key."""


class StoreUnavailable(StoreError):
    """The store is temporarily unreachable."""

    retryable = True


def check_key(key: str) -> str:
    """Return `key`. Raise `InputError` if it could resolve to a path outside the store."""
    if any(part in ("", ".", "..") for part in key.split("/")) or "\\" in key or not key.isprintable():
        raise InputError(f"{key!r} is not a valid store key. Remove empty segments, '.', '..' and backslashes.")
    return key


class Store(ABC):
    """Keys are relative paths with forward slashes. A reader never sees a partially written object."""

    #: An absolute path, or s3://bucket/prefix.
    location: str
    #: The number of Parquet files to read concurrently.
    max_table_readers = MAX_CONCURRENT_READS

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.location!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Store) and other.location == self.location

    def __hash__(self) -> int:
        return hash(self.location)

    def get_address(self, key: str) -> str:
        return f"{self.location.rstrip('/')}/{check_key(key)}"

    def find_object(self, key: str) -> bytes | None:
        """Return the object, or None if it does not exist."""
        try:
            return self.read_object(key)
        except ObjectNotFound:
            return None

    def list_keys(self, prefix: str = "") -> list[str]:
        """Return the sorted keys that start with `prefix`."""
        return sorted(self.list_versions(prefix))

    @abstractmethod
    def list_versions(self, prefix: str) -> dict[str, str]:
        """Map each key that starts with `prefix` to a version string that changes when the object does."""

    @abstractmethod
    def read_object(self, key: str) -> bytes: ...

    @abstractmethod
    def open_reader(self, key: str) -> BinaryIO:
        """Return a seekable file that fetches only the byte ranges that are read."""

    @abstractmethod
    def has_object(self, key: str) -> bool: ...

    @abstractmethod
    def write_object(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    def open_writer(self, key: str) -> AbstractContextManager[BinaryIO]:
        """Return a file that is committed as the object when the `with` block exits without an error."""

    @abstractmethod
    def create_object(self, key: str, data: bytes) -> bool:
        """Write `data` only if `key` does not exist, and return whether it was written."""

    @abstractmethod
    def update_object(self, key: str, transform: Callable[[bytes | None], bytes]) -> None:
        """Replace the object with `transform(object)`, atomically across processes.

        `transform` may be retried, even on its own result, so it must be idempotent.
        """

    @abstractmethod
    def move_prefix(self, source: str, target: str) -> None:
        """Move every object under `source/` to `target/`. A repeated call completes an interrupted move."""

    @abstractmethod
    def delete_object(self, key: str) -> None:
        """Delete the object, if it exists."""
