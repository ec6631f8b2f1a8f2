"""Writes a run's tables with their declared schemas, and reads the tables of published runs."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache
from itertools import batched, chain, groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from bayesmill.errors import Error, InputError, format_unknown_name_message
from bayesmill.store.base import ObjectNotFound, Store, StoreError
from bayesmill.store.runs import read_manifest
from bayesmill.store.schemas import SCHEMA_VERSION, TABLES
from bayesmill.store.schemas.columns import get_column_default

if TYPE_CHECKING:
    import pandas as pd

#: A DataFrame, an Arrow table, or an iterable of those or of rows as dicts.
TableRows = Any
#: The `filters` of `pandas.read_parquet`, such as `[("model", "==", name)]`.
TableFilters = Sequence[tuple[str, str, object]] | Sequence[Sequence[tuple[str, str, object]]]

_VERSION_KEY = b"bayesmill.schema_version"
_RUNS_PREFIX = "tables/runs/run_date="
# Small enough that a page can fetch one transcript quickly.
_ROW_GROUP_BYTES = 2**22
_BATCH_ROW_COUNT = 256


class PublishedVersion(NamedTuple):
    run_date: str
    #: Changes when the run is published again.
    version: str


def get_table_key(name: str, run_date: str, run_id: str) -> str:
    return f"tables/{name}/run_date={run_date}/{run_id}.parquet"


def get_schema(name: str) -> pa.Schema:
    if name not in TABLES:
        raise InputError(format_unknown_name_message("table", name, TABLES))
    return TABLES[name]


def write_table(store: Store, name: str, run_date: str, run_id: str, rows: TableRows) -> None:
    """Write `rows` with `run_id` filled in, and null in every other column that they lack."""
    schema = get_schema(name).with_metadata({_VERSION_KEY: str(SCHEMA_VERSION)})
    with (
        store.open_writer(get_table_key(name, run_date, run_id)) as file,
        pq.ParquetWriter(file, schema, compression="zstd") as writer,
    ):
        group: list[pa.Table] = []
        byte_count = 0
        for part in _iterate_batches(rows, schema):
            group.append(_conform_to_schema(part, schema, {"run_id": run_id}))
            byte_count += group[-1].nbytes
            if byte_count >= _ROW_GROUP_BYTES:
                combined = pa.concat_tables(group)
                writer.write_table(combined, row_group_size=-(-len(combined) // (byte_count // _ROW_GROUP_BYTES)))
                group, byte_count = [], 0
        if group:
            writer.write_table(pa.concat_tables(group))


def _iterate_batches(rows: TableRows, schema: pa.Schema) -> Iterator[pa.Table]:
    for are_dicts, items in groupby([rows] if hasattr(rows, "columns") else rows, lambda row: isinstance(row, dict)):
        if are_dicts:
            for chunk in batched(items, _BATCH_ROW_COUNT, strict=False):
                yield _build_table({name: [row.get(name) for row in chunk] for name in set().union(*chunk)}, schema)
            continue
        for part in items:
            if len(part):
                names = part.column_names if isinstance(part, pa.Table | pa.RecordBatch) else part.columns
                yield _build_table({name: part[name] for name in names}, schema)


def _build_table(columns: Mapping[str, Any], schema: pa.Schema) -> pa.Table:
    if undeclared := sorted(set(columns) - set(schema.names)):
        raise ValueError(f"The table declares no column {', '.join(undeclared)}.")
    arrays = {}
    for name, values in columns.items():
        data_type = schema.field(name).type
        if isinstance(values, list):
            values = pa.array(values, data_type, from_pandas=True)
        elif not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(values, data_type if values.dtype == object else None, from_pandas=True)
        arrays[name] = values
    return pa.table(arrays)


def _conform_to_schema(table: pa.Table, schema: pa.Schema, constants: Mapping[str, str]) -> pa.Table:
    present = set(table.column_names)

    def get_column(field: pa.Field) -> Any:
        if field.name in constants:
            return pa.repeat(constants[field.name], len(table))
        if field.name not in present or (column := table[field.name]).null_count == len(table):
            default = get_column_default(field)
            return pa.repeat(default, len(table)) if default else pa.nulls(len(table), field.type)
        return column if column.type == field.type else column.cast(field.type)

    return pa.Table.from_arrays([get_column(field) for field in schema], schema=schema)


def list_published_runs(store: Store, run_ids: Collection[str] | None = None) -> dict[str, PublishedVersion]:
    """Return the runs that have a row in `runs`, by ID and in date order, restricted to `run_ids` if given."""
    requested_ids = None if run_ids is None else {run_ids} if isinstance(run_ids, str) else set(run_ids)
    prefix = _RUNS_PREFIX
    if requested_ids is not None and len(requested_ids) == 1:
        # The manifest avoids listing all runs. It is unavailable to a reader with access to tables/ alone.
        with suppress(Error):
            if manifest := read_manifest(store, *requested_ids):
                prefix = get_table_key("runs", manifest.run_date, manifest.run_id)
    runs = {}
    for key, version in sorted(store.list_versions(prefix).items()):
        run_date, _, filename = key.removeprefix(_RUNS_PREFIX).partition("/")
        run_id = filename.removesuffix(".parquet")
        if run_id != filename and (requested_ids is None or run_id in requested_ids):
            runs[run_id] = PublishedVersion(run_date, version)
    return runs


def read_runs_row(store: Store, run_date: str, run_id: str) -> dict[str, Any] | None:
    """Return the run's row in `runs`, or None if it is unpublished."""
    try:
        (table,) = _read_file(store, "runs", run_date, run_id, TABLES["runs"])
    except ObjectNotFound:
        return None
    return dict(table.to_pylist()[0])


def find_latest_complete_run(store: Store, run_ids: Collection[str]) -> str | None:
    """Unlike `read_arrow`, this converts no scalar or timestamp, for which Arrow would import pandas."""
    schema, runs = _select_fields(TABLES["runs"], ["status", "finished_at"]), list_published_runs(store, run_ids)

    def read_finish_time(run_id: str) -> int | None:
        with suppress(ObjectNotFound):
            (row,) = _read_file(store, "runs", runs[run_id].run_date, run_id, schema)
            if row["status"].to_pylist() == ["complete"]:
                return int(row["finished_at"].cast(pa.int64())[0].as_py())
        return None

    with ThreadPoolExecutor(store.max_table_readers) as pool:
        times = zip(pool.map(read_finish_time, runs), runs, strict=True)
        return max((pair for pair in times if pair[0] is not None), default=(None, None))[1]


def read_table(
    store: Store,
    name: str,
    run_ids: Collection[str] | None = None,
    columns: Sequence[str] | None = None,
    filters: TableFilters | None = None,
) -> pd.DataFrame:
    """Read one table of the published runs, fetching only the required runs, columns and row groups.

    Parameters
    ----------
    store : Store
        The store to read, from `open_store`.
    name : str
        A key of `bayesmill.store.schemas.TABLES`, such as "results".
    run_ids : collection of str, optional
        The runs to read. Defaults to all. Unknown and unpublished runs contribute no rows.
    columns : sequence of str, optional
        The columns to return. Defaults to all, followed by the partition's `run_date`, a `datetime64`.
    filters : sequence, optional
        Row predicates as in `pandas.read_parquet`, such as `[("mode", "==", "raw")]`. A date or a time may be a
        `date`, a `datetime` or an ISO 8601 string, and is in UTC unless it has a time zone.

    Returns
    -------
    pandas.DataFrame
        The matching rows, in order of run date.

    Raises
    ------
    InputError
        If `name` or a column is unknown, or a filter on a date or a time has another kind of value.
    StoreError
        If a file is unreadable, is corrupt or has a newer schema version.

    Examples
    --------
    >>> from bayesmill.store.open import open_store
    >>> read_table(open_store("new-store"), "results", columns=["model", "correct"]).shape
    (0, 2)
    """
    rows = read_arrow(store, name, run_ids, columns, filters).to_pandas()
    return rows.astype({"run_date": "datetime64[ms]"}) if "run_date" in rows else rows


def read_arrow(
    store: Store,
    name: str,
    run_ids: Collection[str] | None = None,
    columns: Sequence[str] | None = None,
    filters: TableFilters | None = None,
) -> pa.Table:
    schema = get_schema(name).append(pa.field("run_date", pa.string()))
    for column in [*(columns or ()), *_iterate_filter_columns(filters or ())]:
        if column not in schema.names:
            raise InputError(format_unknown_name_message(f"column of {name}", column, schema.names))
    filters = _convert_date_filters(filters or (), schema)
    runs = list_published_runs(store, run_ids)
    condition = pq.filters_to_expression(filters) if filters else None
    columns = list(columns or schema.names)
    read_schema = _select_fields(schema, [*columns, *_iterate_filter_columns(filters or ())])

    def select_rows(table: pa.Table) -> pa.Table:
        return (table if condition is None else table.filter(condition)).select(columns)

    def read_run(run_id: str) -> list[pa.Table]:
        run = runs[run_id]
        try:
            if name == "runs":
                return [_read_cached_runs_row(store, run_id, run)]
            return list(map(select_rows, _read_file(store, name, run.run_date, run_id, read_schema, filters)))
        except ObjectNotFound:
            # Each kind of run publishes only its own tables.
            return []

    with ThreadPoolExecutor(store.max_table_readers) as pool:
        parts = list(chain.from_iterable(pool.map(read_run, runs)))
    if name == "runs" and parts:
        # Filtered together, because starting a filter takes longer than reading a row.
        return select_rows(pa.concat_tables(parts).select(read_schema.names).combine_chunks())
    return pa.concat_tables([read_schema.empty_table().select(columns), *parts])


def _select_fields(schema: pa.Schema, names: Iterable[str]) -> pa.Schema:
    return pa.schema(map(schema.field, dict.fromkeys(names)))


def _iterate_filter_columns(filters: Sequence[Any]) -> Iterator[str]:
    for item in filters:
        yield from [item[0]] if isinstance(item[0], str) else _iterate_filter_columns(item)


def _convert_date_filters(filters: Sequence[Any], schema: pa.Schema) -> list[Any]:
    """Convert each date or time in `filters` to its column's type. `run_date` is stored as an ISO 8601 string."""

    def convert_value(column: str, value: object) -> Any:
        if isinstance(value, list | tuple | set | frozenset):
            return [convert_value(column, item) for item in value]
        try:
            parsed = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else str(value))
        except ValueError:
            raise InputError(f"A filter on {column} needs a date or a time, such as '2027-01-31': {value!r}.") from None
        timestamp = parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
        return timestamp.date().isoformat() if column == "run_date" else timestamp

    def convert_item(item: Any) -> Any:
        if not isinstance(item[0], str):
            return _convert_date_filters(item, schema)
        column, operator, value = item
        is_temporal = column == "run_date" or pa.types.is_timestamp(schema.field(column).type)
        return (column, operator, convert_value(column, value) if is_temporal else value)

    return list(map(convert_item, filters))


def _read_file(
    store: Store, name: str, run_date: str, run_id: str, schema: pa.Schema, filters: TableFilters | None = None
) -> Iterator[pa.Table]:
    """Yield one table per row group. With `filters`, the other columns are fetched only for a matching group."""
    key = get_table_key(name, run_date, run_id)
    with store.open_reader(key) as source:
        try:
            # Pre-buffering reads `source` on Arrow's I/O threads, which can hang the process as Python exits.
            file = pq.ParquetFile(source, pre_buffer=False)
            if int((file.metadata.metadata or {}).get(_VERSION_KEY, 0)) > SCHEMA_VERSION:
                raise StoreError(f"{store.get_address(key)} was written by a newer bayesmill. Upgrade to read it.")

            def read_row_group(group: int, group_schema: pa.Schema) -> pa.Table:
                part = file.read_row_group(group, group_schema.names, use_threads=False)
                return _conform_to_schema(part, group_schema, {"run_date": run_date})

            filter_schema = _select_fields(schema, _iterate_filter_columns(filters or ()))
            for group in range(file.num_row_groups):
                if not filters or len(read_row_group(group, filter_schema).filter(pq.filters_to_expression(filters))):
                    yield read_row_group(group, schema)
        except (pa.ArrowException, OSError) as error:
            raise StoreError(f"{store.get_address(key)} is damaged ({error}). Restore it or remove it.") from None


# Every results page lists the runs, and a year of runs is about a thousand small files.
@lru_cache(maxsize=20_000)
def _read_cached_runs_row(store: Store, run_id: str, run: PublishedVersion) -> pa.Table:
    schema = TABLES["runs"].append(pa.field("run_date", pa.string()))
    return pa.concat_tables(_read_file(store, "runs", run.run_date, run_id, schema))
