"""A store in a local directory."""

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO

from bayesmill.store.base import ObjectNotFound, Store, StoreError, check_key

# Files are written here and then renamed, since DuckDB and pandas fail on a partial file in a table's directory.
_STAGING_DIRECTORY = ".staging"
_STALE_FILE_SECONDS = 24 * 3600
_ERRNO_HINTS = {
    errno.ENOSPC: " Free some space and run it again. Existing files are intact.",
    errno.EDQUOT: " Free some space and run it again. Existing files are intact.",
    errno.EACCES: " Check the directory's permissions, or choose another path.",
    errno.EROFS: " Choose a path on a writable file system.",
}


@contextmanager
def translate_os_errors(action: str, path: Path | str) -> Iterator[None]:
    """Convert `OSError` to a `StoreError` that names `path` and the fix."""
    try:
        yield
    except OSError as error:
        error_type = ObjectNotFound if action == "read" and error.errno == errno.ENOENT else StoreError
        hint = _ERRNO_HINTS.get(error.errno or 0, "")
        raise error_type(f"Cannot {action} {path}: {error.strerror or error}.{hint}") from None


@contextmanager
def open_atomic_file(path: Path, staging_directory: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file in `staging_directory`. On success, sync it to disk and rename it to `path`."""
    temporary_path = staging_directory / f".{token_hex(8)}.partial"
    with translate_os_errors("write", path):
        staging_directory.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_path.open("wb") as file:
                yield file
            # Opened again, because some writers close the file that they are given.
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    # Some file systems cannot sync a directory.
    with suppress(OSError):
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class LocalStore(Store):
    #: With no latency to hide, more threads only contend for the GIL.
    max_table_readers = 2

    def __init__(self, directory: str | Path) -> None:
        self._root = Path(directory).expanduser().resolve()
        self.location = str(self._root)
        self._is_staging_cleaned = False
        if self._root.is_file():
            raise StoreError(f"The store {directory} is a file. Give a directory or s3://bucket/prefix.")

    def _get_path(self, key: str) -> Path:
        return self._root / check_key(key)

    def _prepare_staging_directory(self) -> Path:
        staging_directory = self._root / _STAGING_DIRECTORY
        if not self._is_staging_cleaned:
            self._is_staging_cleaned = True
            # Killed processes leave their temporary files behind.
            for temporary_path in staging_directory.glob(".*.partial"):
                with suppress(OSError):
                    if time.time() - temporary_path.stat().st_mtime > _STALE_FILE_SECONDS:
                        temporary_path.unlink()
        return staging_directory

    def list_versions(self, prefix: str) -> dict[str, str]:
        versions: dict[str, str] = {}
        start_directory = prefix.rpartition("/")[0]
        directories = [f"{check_key(start_directory)}/" if start_directory else ""]
        while directories:
            directory = directories.pop()
            path = f"{self.location}/{directory}"
            with translate_os_errors("list", path), suppress(FileNotFoundError, NotADirectoryError):
                for entry in list(os.scandir(path)):
                    key = directory + entry.name
                    if not key.startswith(prefix) or key == _STAGING_DIRECTORY:
                        continue
                    if entry.is_dir():
                        directories.append(f"{key}/")
                        continue
                    with suppress(FileNotFoundError):
                        status = entry.stat()
                        versions[key] = f"{status.st_ino}-{status.st_mtime_ns}"
        return versions

    def read_object(self, key: str) -> bytes:
        with translate_os_errors("read", path := self._get_path(key)):
            return path.read_bytes()

    def open_reader(self, key: str) -> BinaryIO:
        with translate_os_errors("read", path := self._get_path(key)):
            return path.open("rb")

    def has_object(self, key: str) -> bool:
        with translate_os_errors("read", path := self._get_path(key)):
            return path.is_file()

    def write_object(self, key: str, data: bytes) -> None:
        with self.open_writer(key) as file:
            file.write(data)

    @contextmanager
    def open_writer(self, key: str) -> Iterator[BinaryIO]:
        with open_atomic_file(self._get_path(key), self._prepare_staging_directory()) as file:
            yield file

    def create_object(self, key: str, data: bytes) -> bool:
        with self._acquire_lock():
            if is_absent := not self.has_object(key):
                self.write_object(key, data)
        return is_absent

    def update_object(self, key: str, transform: Callable[[bytes | None], bytes]) -> None:
        with self._acquire_lock():
            self.write_object(key, transform(self.find_object(key)))

    def move_prefix(self, source: str, target: str) -> None:
        source_path, target_path = self._get_path(source.rstrip("/")), self._get_path(target.rstrip("/"))
        with translate_os_errors("write", target_path):
            target_path.parent.mkdir(parents=True, exist_ok=True)
            if source_path.exists() and not target_path.exists():
                source_path.rename(target_path)
            for key in self.list_keys(prefix := f"{source.rstrip('/')}/"):
                (path := target_path / key.removeprefix(prefix)).parent.mkdir(parents=True, exist_ok=True)
                self._get_path(key).replace(path)

    def delete_object(self, key: str) -> None:
        with translate_os_errors("delete", path := self._get_path(key)):
            path.unlink(missing_ok=True)

    @contextmanager
    def _acquire_lock(self) -> Iterator[None]:
        """The operating system releases this lock if the process that holds it is killed."""
        from filelock import FileLock

        with (
            translate_os_errors("write to", self._root),
            FileLock(self._prepare_staging_directory() / "lock", poll_interval=0.005),
        ):
            yield
