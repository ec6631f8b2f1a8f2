"""A run. Its first step freezes the spec, its files are under work/, and its row in `runs` publishes it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from datetime import UTC, datetime
from hashlib import sha256
from importlib.metadata import version
from secrets import token_hex
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

import orjson

from bayesmill.errors import Error, InputError, format_unknown_name_message
from bayesmill.llm.budget.accounts import read_accounts
from bayesmill.seeding import hash_value
from bayesmill.steps.runs.library_versions import read_library_versions
from bayesmill.steps.runs.token_caps import CAP_CHANGES_KEY, CapChange, apply_cap_changes, find_raised_caps
from bayesmill.store import runs
from bayesmill.store.base import Store
from bayesmill.store.ledger import Ledger, has_truncated_reply, sum_usage
from bayesmill.store.schemas.adaptive import resolve_table_name
from bayesmill.store.tables import TableRows, get_table_key, read_runs_row, read_table, write_table

if TYPE_CHECKING:
    import pandas as pd

_MAX_LISTED_CHANGES = 5
_REUSABLE_CHANGE = re.compile("models|modes|prompts|formats|replicates|judge")
_REUSE_ADVICE = (
    " To pay only for what changed, start a new run with --reuse {0} and no --run-id. In Airflow, move the ID from "
    "'Run to continue' to 'Run to reuse'."
)


class SupersededError(Error):
    """Another process has resumed the run with a higher `max_tokens`. A retry reads the new settings."""

    retryable = True


class Run:
    def __init__(self, store: Store, manifest: runs.Manifest, settings: dict[str, Any]) -> None:
        self.store, self.manifest, self.settings = store, manifest, settings
        self.run_id, self.kind, self.name = manifest.run_id, manifest.kind, manifest.name
        self.run_date = manifest.run_date
        self.has_logged_in_doubt = False
        self._ledgers: set[Ledger] = set()

    def __repr__(self) -> str:
        return f"Run({self.run_id!r}, kind={self.kind!r}, store={self.store.location!r})"

    @property
    def cap_changes(self) -> list[CapChange]:
        """Each `max_tokens` that a resume has raised."""
        return list(self.settings.get(CAP_CHANGES_KEY, ()))

    @property
    def spec(self) -> Any:
        return apply_cap_changes(self.manifest.spec, self.cap_changes)

    @property
    def identity(self) -> Any:
        return apply_cap_changes(self.manifest.identity, self.cap_changes)

    @property
    def status(self) -> Literal["unpublished", "incomplete", "complete"]:
        row = read_runs_row(self.store, self.run_date, self.run_id)
        return "unpublished" if row is None else row["status"]

    @property
    def finished(self) -> bool:
        """Whether it is published with nothing missing. Only a raised `max_tokens` reopens such a run."""
        return self.status == "complete"

    def update_settings(self, **changes: Any) -> None:
        """Change settings, such as the budget, for later steps."""
        self.settings = orjson.loads(_dump_json(self.settings | changes))
        runs.write_settings(self.store, self.run_id, self.settings)

    def require_current_caps(self) -> None:
        """Raise `SupersededError` if a `max_tokens` was raised since this object read the run's settings."""
        if len(runs.read_settings(self.store, self.run_id).get(CAP_CHANGES_KEY, ())) > len(self.cap_changes):
            raise SupersededError(
                f"The run {self.run_id} was resumed with a higher max_tokens by another process, which continues it."
            )

    def read_input(self, name: str) -> bytes:
        return self.read_file(f"inputs/{self.manifest.inputs[name]}")

    def read_file(self, key: str) -> bytes:
        return self.store.read_object(self.get_store_key(key))

    def open_reader(self, key: str) -> BinaryIO:
        return self.store.open_reader(self.get_store_key(key))

    def write_file(self, key: str, data: bytes) -> None:
        self._flush_ledgers()
        self.store.write_object(self.get_store_key(key), data)

    @contextmanager
    def open_writer(self, key: str) -> Iterator[BinaryIO]:
        with self.store.open_writer(self.get_store_key(key)) as file:
            yield file
            self._flush_ledgers()

    @contextmanager
    def open_ledger(self, name: str) -> Iterator[Ledger]:
        with closing(Ledger(self.store, self.run_id, name)) as ledger:
            self._ledgers.add(ledger)
            try:
                yield ledger
            finally:
                self._ledgers.remove(ledger)

    def _flush_ledgers(self) -> None:
        """A work file may quote replies. If a kill left it stored without them, the run's totals would omit them."""
        for ledger in tuple(self._ledgers):
            ledger.flush_replies()

    def read_json(self, key: str) -> Any:
        return orjson.loads(self.read_file(key))

    def write_json(self, key: str, value: object) -> None:
        self.write_file(key, _dump_json(value))

    def has_file(self, key: str) -> bool:
        return self.store.has_object(self.get_store_key(key))

    def delete_file(self, key: str) -> None:
        self.store.delete_object(self.get_store_key(key))

    def list_files(self, prefix: str = "") -> list[str]:
        return [key.removeprefix(self.get_store_key("")) for key in self.store.list_keys(self.get_store_key(prefix))]

    def get_store_key(self, key: str) -> str:
        """Return the store key of the work file `key`."""
        return runs.get_work_key(self.run_id, key)

    def publish_table(self, table: str, rows: TableRows) -> None:
        """Write one table. It becomes visible to readers after `publish_summary`."""
        status = self.status
        if status == "complete" and self.store.has_object(get_table_key(table, self.run_date, self.run_id)):
            return
        if status == "incomplete":
            # Unpublish first, so that no reader joins old tables to new ones.
            self.store.delete_object(get_table_key("runs", self.run_date, self.run_id))
        write_table(self.store, table, self.run_date, self.run_id, rows)

    def publish_summary(self, summary: object = None, missing: str | None = None) -> None:
        """Write the row in `runs`. With `missing`, the run is published as incomplete and can be resumed."""
        if self.finished:
            return
        usage = sum_usage(self.store, self.run_id)
        lost = read_accounts(self.store, self.run_id).get_lost_amount(usage.paid)
        row = {
            "kind": self.kind,
            "name": self.name,
            "status": "incomplete" if missing else "complete",
            "missing": missing or None,
            "spec": _dump_json(self.spec).decode(),
            "spec_hash": hash_value([self.identity, self.manifest.inputs]),
            "settings": _dump_json(self.settings).decode(),
            "summary": _dump_json({} if summary is None else summary).decode(),
            "version": self.manifest.version,
            "library_versions": _dump_json(read_library_versions()).decode(),
            "started_at": datetime.fromisoformat(self.manifest.started_at),
            "finished_at": datetime.now(UTC),
            "calls": usage.paid.calls,
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cost_usd": usage.paid.usd,
            "lost_calls": lost.calls,
            "lost_usd": lost.usd,
        }
        write_table(self.store, "runs", self.run_date, self.run_id, [row])

    def table(self, name: str) -> pd.DataFrame:
        """Read this run's rows of a published table.

        Parameters
        ----------
        name : str
            A key of `bayesmill.store.schemas.TABLES`, such as "results". For an adaptive run, "results" reads
            `adaptive_results`.

        Returns
        -------
        pandas.DataFrame
            Empty until the run is published.

        Raises
        ------
        InputError
            If `name` is not a table.

        Examples
        --------
        >>> from bayesmill.store.open import open_store
        >>> run = start_run(open_store("store"), "evaluate", "demo", {}, identity={}, settings={}, inputs={})
        >>> run.publish_summary()
        >>> run.table("runs")["status"].tolist()
        ['complete']
        """
        return read_table(self.store, resolve_table_name(self.kind, name), [self.run_id])


def start_run(
    store: Store,
    kind: str,
    name: str,
    spec: Any,
    *,
    identity: Any,
    settings: Mapping[str, Any],
    inputs: Mapping[str, bytes],
    run_id: str | None = None,
) -> Run:
    """Freeze a new run, or resume the run `run_id` with new `settings`."""
    now = datetime.now(UTC)
    if run_id is None:
        slug = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:60] or kind
        run_id = f"{slug}-{now:%Y%m%d-%H%M%S}-{token_hex(2)}"
    hashes = {input_name: sha256(data).hexdigest() for input_name, data in inputs.items()}
    # Round-trip through JSON, so that a tuple compares equal to its stored list.
    spec, identity = orjson.loads(_dump_json([spec, identity]))
    requested = runs.Manifest(run_id, kind, name, now.isoformat(), version("bayesmill"), spec, identity, hashes)
    if not store.has_object(runs.get_manifest_key(run_id)):
        for input_name, data in inputs.items():
            store.write_object(runs.get_work_key(run_id, f"inputs/{hashes[input_name]}"), data)
        store.create_object(runs.get_manifest_key(run_id), runs.dump_record(asdict(requested)))
    frozen = open_run(store, run_id)
    raised_caps = find_raised_caps(frozen.identity, identity)
    allowed = replace(frozen.manifest, identity=apply_cap_changes(frozen.identity, raised_caps))
    if changes := [*_find_changes(_get_frozen_fields(allowed), _get_frozen_fields(requested), "")]:
        can_reuse = kind == frozen.kind == "evaluate" and any(map(_REUSABLE_CHANGE.match, changes))
        raise InputError(
            f"The run {run_id!r} began with a different spec (changed: {', '.join(changes[:_MAX_LISTED_CHANGES])}). "
            "Undo the change to resume it, or use a new run ID. Only the budget, concurrency, price, timeout, "
            "retries and service_tier may change, and max_tokens may rise." + (_REUSE_ADVICE.format(run_id) * can_reuse)
        )
    if raised_caps and frozen.finished:
        if not has_truncated_reply(store, run_id):
            return frozen
        _mark_incomplete(frozen, "max_tokens was raised. Resume the run to repeat the truncated calls.")
    run = Run(store, frozen.manifest, {})
    cap_changes = [*frozen.cap_changes, *raised_caps]
    run.update_settings(**settings, **({CAP_CHANGES_KEY: cap_changes} if cap_changes else {}))
    return run


def _mark_incomplete(run: Run, missing: str) -> None:
    row = read_runs_row(run.store, run.run_date, run.run_id) or {}
    write_table(run.store, "runs", run.run_date, run.run_id, [row | {"status": "incomplete", "missing": missing}])


def find_run(store: Store, run_id: str | None) -> Run | None:
    if run_id is None or (manifest := runs.read_manifest(store, run_id)) is None:
        return None
    return Run(store, manifest, runs.read_settings(store, run_id))


def open_run(store: Store, run_id: str) -> Run:
    if (run := find_run(store, run_id)) is None:
        raise InputError(
            f"{store.location}: {format_unknown_name_message('run', run_id, reversed(runs.list_run_ids(store)))}"
        )
    return run


def _dump_json(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def _get_frozen_fields(manifest: runs.Manifest) -> dict[str, Any]:
    return {"kind": manifest.kind, "spec": manifest.identity, "file": manifest.inputs}


def _find_changes(old: Any, new: Any, path: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _find_changes(old.get(key), new.get(key), f"{path}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, pair in enumerate(zip(old, new, strict=True), 1):
            yield from _find_changes(*pair, f"{path}[{number}]")
    elif old != new:
        yield path.removeprefix(".").removeprefix("spec.")
