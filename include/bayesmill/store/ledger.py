"""The ledger: every reply that a run paid for, in immutable files.

A thread flushes new replies a few times a second, so a busy event loop cannot delay them and a fast endpoint does not
create one object per reply. A file's name holds its totals, so summing a run's usage reads no file.
"""

import errno
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from secrets import token_hex
from tempfile import TemporaryFile, gettempdir
from typing import Any

import orjson

from bayesmill.progress import logger
from bayesmill.store.base import MAX_CONCURRENT_READS, Store, StoreError, StoreUnavailable
from bayesmill.store.local import translate_os_errors
from bayesmill.store.runs import dump_record, get_work_key, load_record

NANOS_PER_USD = 10**9
FLUSH_INTERVAL_SECONDS = 0.25
_SLOW_WRITE_SECONDS = 1.0
#: How long replies are kept in memory while the store is unavailable.
STORE_RETRY_TIMEOUT_SECONDS = 120.0


@dataclass(frozen=True, slots=True)
class Amount:
    """A number of calls and their cost."""

    calls: int = 0
    #: Nanodollars, because a sum of integers does not depend on the order of its terms.
    nanos: int = 0
    #: How many of the calls have no known cost.
    unpriced: int = 0

    def __add__(self, other: Amount) -> Amount:
        return Amount(self.calls + other.calls, self.nanos + other.nanos, self.unpriced + other.unpriced)

    def __sub__(self, other: Amount) -> Amount:
        return Amount(self.calls - other.calls, self.nanos - other.nanos, self.unpriced - other.unpriced)

    def can_cover(self, other: Amount) -> bool:
        return self.calls >= other.calls and self.nanos >= other.nanos

    @property
    def usd(self) -> float | None:
        return None if self.unpriced > 0 else self.nanos / NANOS_PER_USD

    @staticmethod
    def from_call(usd: float | None) -> Amount:
        return Amount(1, 0, 1) if usd is None else Amount(1, round(usd * NANOS_PER_USD))


@dataclass(frozen=True, slots=True)
class BilledUsage:
    paid: Amount = field(default_factory=Amount)
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: BilledUsage) -> BilledUsage:
        return BilledUsage(
            self.paid + other.paid, self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens
        )


_NO_USAGE = BilledUsage()


def sum_usage(store: Store, run_id: str, ledger_prefix: str = "") -> BilledUsage:
    """Return the totals of the run's ledgers whose names start with `ledger_prefix`."""
    total = BilledUsage()
    for key in _list_files(store, get_work_key(run_id, f"ledger/{ledger_prefix}")):
        calls, nanos, unpriced, *tokens = map(int, key.removesuffix(".jsonl").rpartition("-")[2].split("_"))
        total += BilledUsage(Amount(calls, nanos, unpriced), *tokens)
    return total


def has_truncated_reply(store: Store, run_id: str) -> bool:
    return any(_is_truncated(line, math.inf) for _, line in _read_entries(store, get_work_key(run_id, "ledger/")))


def _is_truncated(line: bytes, max_tokens: float) -> bool:
    reply = orjson.loads(line)["reply"]
    has_length_finish = reply.get("finish_reason") == "length" and reply.get("probabilities") is None
    return has_length_finish and (reply.get("output_tokens") or 0) < max_tokens


def _list_files(store: Store, prefix: str) -> list[str]:
    return [key for key in store.list_keys(prefix) if key.endswith(".jsonl")]


class ReplyIndex:
    """Looks up stored replies by key. They are spooled to a temporary file, so only the keys are in memory."""

    def __init__(self) -> None:
        self._spool = TemporaryFile(buffering=0)  # noqa: SIM115
        self._extents: dict[str, tuple[int, int]] = {}
        self._size = 0

    def load_ledger(self, store: Store, run_id: str, ledger_name: str, max_tokens: int | None = None) -> None:
        """Index the replies of a ledger, except those that were truncated below `max_tokens`."""
        for key, line in _read_entries(store, get_work_key(run_id, f"ledger/{ledger_name}/")):
            if max_tokens is None or not _is_truncated(line, max_tokens):
                self.add_line(key, line)

    def add_line(self, key: str, line: bytes) -> None:
        # If two workers stored a reply for one key, every reader keeps the earlier one.
        if key not in self._extents:
            with translate_os_errors("write a temporary file in", gettempdir()):
                self._spool.seek(self._size)
                if self._spool.write(line) < len(line):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._extents[key] = (self._size, len(line))
            self._size += len(line)

    def get_reply(self, key: str) -> dict[str, Any] | None:
        if key not in self._extents:
            return None
        start, size = self._extents[key]
        self._spool.seek(start)
        return dict(orjson.loads(self._spool.read(size))["reply"])

    def close(self) -> None:
        self._spool.close()


def _read_entries(store: Store, prefix: str) -> Iterator[tuple[str, bytes]]:
    files = _list_files(store, prefix)
    with ThreadPoolExecutor(MAX_CONCURRENT_READS) as pool:
        for first in range(0, len(files), MAX_CONCURRENT_READS):
            batch = files[first : first + MAX_CONCURRENT_READS]
            for name, data in zip(batch, pool.map(store.read_object, batch), strict=True):
                header, *lines = data.rstrip(b"\n").split(b"\n")
                load_record(header, store.get_address(name))
                try:
                    yield from ((orjson.loads(line)["key"], line) for line in lines)
                except ValueError:
                    raise StoreError(f"{store.get_address(name)} is damaged. Remove it to repeat its calls.") from None


class Ledger:
    """One worker's view of the replies for one unit of work."""

    def __init__(self, store: Store, run_id: str, name: str) -> None:
        self._store, self._prefix = store, get_work_key(run_id, f"ledger/{name}")
        self._replies = ReplyIndex()
        self._replies.load_ledger(store, run_id, name)
        self._buffer_lock, self._write_lock = threading.Lock(), threading.Lock()
        self._lines: list[bytes] = []
        self._usage = BilledUsage()
        self._writing_since: float | None = None
        self._failure: Exception | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._flush_periodically, name="ledger", daemon=True)
        self._thread.start()

    def get_reply(self, key: str) -> dict[str, Any] | None:
        return self._replies.get_reply(key)

    def add_reply(self, key: str, reply: object, usage: BilledUsage = _NO_USAGE) -> None:
        line = orjson.dumps({"key": key, "reply": reply}, option=orjson.OPT_SERIALIZE_NUMPY)
        with self._buffer_lock:
            self._lines.append(line)
            self._usage += usage
        self._replies.add_line(key, line)

    def add_usage(self, usage: BilledUsage) -> None:
        """Count a billed call that has no reply to store."""
        with self._buffer_lock:
            self._usage += usage

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    def is_behind(self) -> bool:
        """Whether new calls should wait for a slow write. Raises the error of a failed write."""
        if self._failure:
            raise self._failure
        since = self._writing_since
        return since is not None and time.monotonic() - since > _SLOW_WRITE_SECONDS

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._replies.close()
        self.flush_replies()

    def flush_replies(self) -> None:
        """Block until every added reply is stored. Thread-safe."""
        with self._write_lock:
            if self._failure:
                raise self._failure
            try:
                self._write_file()
            except Exception as error:
                self._failure = error
                raise

    def _flush_periodically(self) -> None:
        # The error is kept in `_failure`, and raised by `is_behind` and `flush_replies`.
        with suppress(Exception):
            while not self._closing.wait(FLUSH_INTERVAL_SECONDS):
                self.flush_replies()

    def _write_file(self) -> None:
        with self._buffer_lock:
            lines, usage = self._lines, self._usage
            self._lines, self._usage = [], BilledUsage()
        if not (lines or usage.paid.calls):
            return
        totals = (usage.paid.calls, usage.paid.nanos, usage.paid.unpriced, usage.input_tokens, usage.output_tokens)
        key = f"{self._prefix}/{time.time_ns()}-{token_hex(4)}-{'_'.join(map(str, totals))}.jsonl"
        data = b"\n".join([dump_record({}), *lines, b""])
        self._writing_since = time.monotonic()
        retry_store_write(lambda: self._store.write_object(key, data))
        self._writing_since = None


def retry_store_write(write: Callable[[], object]) -> None:
    """Call `write`, retrying on `StoreUnavailable` every second, because failing would lose paid replies."""
    deadline = time.monotonic() + STORE_RETRY_TIMEOUT_SECONDS
    for attempt in count():
        try:
            write()
        except StoreUnavailable as error:
            if time.monotonic() > deadline:
                raise
            if not attempt:
                logger.warning("Waiting up to %.0f s for the store. %s", STORE_RETRY_TIMEOUT_SECONDS, error)
            time.sleep(1)
        else:
            return
