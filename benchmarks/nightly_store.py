"""Fills a store with a year of nightly runs, by copying the tables of one run to earlier dates."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from bayesmill.steps.runs.run import Run
from bayesmill.store.runs import dump_record, get_manifest_key
from bayesmill.store.schemas import TABLES
from bayesmill.store.tables import read_arrow, write_table

RUN_COUNT = 365


def backfill_daily_runs(run: Run, day_count: int, table_names: Sequence[str] = ("scores",)) -> None:
    """Publish a copy of tables of `run` for each of the `day_count` preceding days, with its own fresh questions."""
    row = run.table("runs").drop(columns="run_date")
    tables = {name: read_arrow(run.store, name, [run.run_id], TABLES[name].names) for name in table_names}
    for days_before in range(1, day_count + 1):
        run_id, offset = f"{run.run_id}-less-{days_before}", timedelta(days=days_before)
        started_at = (datetime.fromisoformat(run.manifest.started_at) - offset).isoformat()
        manifest = replace(run.manifest, run_id=run_id, started_at=started_at)
        run.store.write_object(get_manifest_key(run_id), dump_record(asdict(manifest)))
        for name, table in tables.items():
            rows = _rename_fresh_questions(table, run_id) if name == "results" else table
            write_table(run.store, name, started_at[:10], run_id, [rows])
        times = {column: row[column] - offset for column in ("started_at", "finished_at")}
        write_table(run.store, "runs", started_at[:10], run_id, row.assign(**times))


def _rename_fresh_questions(results: pa.Table, suffix: str) -> pa.Table:
    for name in ("cluster", "question_id", "pair_key"):
        values = pc.if_else(results["core"], results[name], pc.binary_join_element_wise(results[name], suffix, "-"))
        results = results.set_column(results.column_names.index(name), name, values)
    return results
