"""Summarizes every run of a store, so that a search reads only the manifests that may match."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from bayesmill.seeding import hash_value
from bayesmill.steps.runs.token_caps import list_models
from bayesmill.store.base import MAX_CONCURRENT_READS, Store, StoreError
from bayesmill.store.runs import Manifest, dump_record, list_manifest_versions, load_record, read_manifest

#: A cache: each entry is checked against the listing of the manifests, so a stale or lost write is harmless.
_CATALOG_KEY = "cache/runs.json"
_IGNORED_SETTINGS = ("label", "max_tokens")


@dataclass(frozen=True)
class CatalogEntry:
    run_id: str
    #: The store's version of the manifest, which differs if a deleted run's ID is used again.
    version: str
    kind: str
    name: str
    started_at: str
    #: `hash_model` of each model, judge and teacher.
    model_hashes: list[str]
    #: For a simulation or a backtest of a study's network, the run that published that network.
    source_run_id: str | None


def hash_model(identity: Mapping[str, Any]) -> str:
    """Hash the settings that determine a model's token usage."""
    return hash_value({key: value for key, value in identity.items() if key not in _IGNORED_SETTINGS})[:16]


def read_catalog(
    store: Store, known_entries: Sequence[CatalogEntry] = (), *, skip_unreadable: bool = False
) -> list[CatalogEntry]:
    """Return an entry for each started run, newest first. `known_entries` is an earlier result, to use as the cache."""

    def read_entry(run_id: str) -> CatalogEntry | None:
        manifest = None
        with suppress(StoreError) if skip_unreadable else nullcontext():
            manifest = read_manifest(store, run_id)
        return _build_entry(run_id, versions[run_id], manifest) if manifest else None

    versions = list_manifest_versions(store)
    entries = [entry for entry in known_entries or _read_cache(store) if versions.get(entry.run_id) == entry.version]
    new_ids = versions.keys() - {entry.run_id for entry in entries}
    with ThreadPoolExecutor(MAX_CONCURRENT_READS) as pool:
        entries += filter(None, pool.map(read_entry, new_ids))
    if len(new_ids) >= MAX_CONCURRENT_READS:
        # A dry run may have read-only access.
        with suppress(StoreError):
            store.write_object(_CATALOG_KEY, dump_record({"runs": entries}))
    return sorted(entries, key=lambda entry: entry.started_at, reverse=True)


def _build_entry(run_id: str, version: str, manifest: Manifest) -> CatalogEntry:
    hashes, spec = [hash_model(model) for _, model in list_models(manifest.identity)], manifest.spec
    is_simulation = manifest.kind == "simulate"
    source_run_id = spec.get("network", "").partition("@")[2] if is_simulation else spec.get("network_run_id")
    return CatalogEntry(
        run_id, version, manifest.kind, manifest.name, manifest.started_at, hashes, source_run_id or None
    )


def _read_cache(store: Store) -> list[CatalogEntry]:
    with suppress(StoreError, KeyError, TypeError):
        return [CatalogEntry(**fields) for fields in load_record(store.read_object(_CATALOG_KEY), _CATALOG_KEY)["runs"]]
    return []
