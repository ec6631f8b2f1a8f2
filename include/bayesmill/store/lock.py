"""A mutex for each run, shared by all processes that use the store. A dead holder's lock is taken over."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from secrets import token_hex

from bayesmill.progress import logger
from bayesmill.store.base import Store, StoreError
from bayesmill.store.ledger import retry_store_write
from bayesmill.store.runs import dump_record, get_work_key, load_record

HEARTBEAT_SECONDS = 5.0
HEARTBEAT_TIMEOUT_SECONDS = 20.0
POLL_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class Heartbeat:
    #: The Unix time after which the process is presumed dead, unless it writes a new heartbeat.
    expires: float
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)

    @property
    def is_alive(self) -> bool:
        """A heuristic that decides how long other workers wait. The budget's cap never depends on it."""
        if time.time() > self.expires:
            return False
        if os.name == "posix" and self.host == socket.gethostname():
            try:
                os.kill(self.pid, 0)
            except OSError as error:
                return isinstance(error, PermissionError)
        return True


def is_run_locked(store: Store, run_id: str) -> bool:
    key = get_work_key(run_id, "lock.json")
    return _find_live_holder(store.find_object(key), store.get_address(key)) is not None


@contextmanager
def lock_run(store: Store, run_id: str) -> Iterator[None]:
    """Wait until no live process holds the lock of `run_id`, then hold it for the block."""
    key, holder_id = get_work_key(run_id, "lock.json"), token_hex(6)
    is_held, released = False, threading.Event()

    def renew_record(data: bytes | None) -> bytes:
        nonlocal is_held
        is_held = _find_live_holder(data, store.get_address(key)) in (None, holder_id)
        if data and not is_held:
            return data
        expires = 0 if released.is_set() else time.time() + HEARTBEAT_TIMEOUT_SECONDS
        return dump_record({"holder_id": holder_id, "heartbeat": asdict(Heartbeat(expires=expires))})

    def renew_lock() -> None:
        store.update_object(key, renew_record)

    def send_heartbeats() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(StoreError):
                renew_lock()

    renew_lock()
    if not is_held:
        logger.info("Another worker is at the same step of this run. Waiting for it.")
    while not is_held:
        time.sleep(POLL_SECONDS)
        retry_store_write(renew_lock)
    thread = threading.Thread(target=send_heartbeats, name="run-lock", daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        thread.join()
        renew_lock()


def _find_live_holder(data: bytes | None, address: str) -> str | None:
    if data is None:
        return None
    record = load_record(data, address)
    return record["holder_id"] if Heartbeat(**record["heartbeat"]).is_alive else None
