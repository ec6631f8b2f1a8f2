"""The store keys of a run, and its manifest: the immutable record of its spec and inputs."""

import re
from dataclasses import dataclass
from typing import Any

import orjson

from bayesmill.errors import InputError
from bayesmill.store.base import Store, StoreError

FORMAT_VERSION = 1
_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}")


def check_run_id(run_id: str) -> str:
    if not _RUN_ID.fullmatch(run_id):
        raise InputError(
            f"{run_id[:210]!r} cannot be a run ID. Use at most 200 letters, digits, dots, dashes and underscores, "
            "and start with a letter or a digit."
        )
    return run_id


def get_manifest_key(run_id: str) -> str:
    return f"runs/{check_run_id(run_id)}.json"


def get_work_key(run_id: str, key: str) -> str:
    return f"work/{check_run_id(run_id)}/{key}"


def list_run_ids(store: Store) -> list[str]:
    """Return the ID of every started run, published or not."""
    return list(list_manifest_versions(store))


def list_manifest_versions(store: Store) -> dict[str, str]:
    """Return the store's version of each manifest, by run ID."""
    versions = sorted(store.list_versions("runs/").items())
    return {key[len("runs/") : -len(".json")]: version for key, version in versions if key.endswith(".json")}


def dump_record(fields: dict[str, Any]) -> bytes:
    return orjson.dumps({"format": FORMAT_VERSION, **fields}, option=orjson.OPT_SERIALIZE_NUMPY)


def load_record(data: bytes, address: str) -> dict[str, Any]:
    """Parse a record that `dump_record` wrote. Raise `StoreError` if it is corrupt or has a newer format."""
    try:
        fields: dict[str, Any] = orjson.loads(data)
        is_newer = fields.pop("format") > FORMAT_VERSION
    except ValueError, KeyError, TypeError, AttributeError:
        raise StoreError(f"{address} is damaged. Restore it, or start again with a new run ID.") from None
    if is_newer:
        raise StoreError(f"{address} was written by a newer bayesmill. Upgrade to read it.")
    return fields


@dataclass(frozen=True)
class Manifest:
    run_id: str
    kind: str
    name: str
    #: In ISO 8601, UTC.
    started_at: str
    version: str
    spec: Any
    #: The part of the spec that determines the results.
    identity: Any
    #: The SHA-256 of each input file, by name.
    inputs: dict[str, str]

    @property
    def run_date(self) -> str:
        """The UTC date of the run's first start, as YYYY-MM-DD."""
        return self.started_at[:10]


def read_manifest(store: Store, run_id: str) -> Manifest | None:
    data = store.find_object(key := get_manifest_key(run_id))
    return None if data is None else Manifest(**load_record(data, store.get_address(key)))


def read_settings(store: Store, run_id: str) -> dict[str, Any]:
    data = store.find_object(key := get_work_key(run_id, "settings.json"))
    return {} if data is None else load_record(data, store.get_address(key))["settings"]


def write_settings(store: Store, run_id: str, settings: Any) -> None:
    store.write_object(get_work_key(run_id, "settings.json"), dump_record({"settings": settings}))
