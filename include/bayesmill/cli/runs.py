"""`bayesmill runs` and `bayesmill sql`: what a store holds, and how to query it."""

from enum import StrEnum
from typing import Annotated

import typer

from bayesmill.cli.options import JsonOption, StoreOption
from bayesmill.cli.output import print_rows

app = typer.Typer()


class SqlEngine(StrEnum):
    duckdb = "duckdb"
    athena = "athena"


@app.command()
def runs(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """List the runs in the store, newest first, with their progress and spend."""
    from bayesmill.llm.budget.cost_estimate import describe_in_doubt
    from bayesmill.steps.runs.status import list_runs
    from bayesmill.store.ledger import NANOS_PER_USD, Amount
    from bayesmill.store.open import open_store

    opened_store = open_store(store)
    rows = list_runs(opened_store)
    if as_json:
        print_rows(rows, as_json=True)
        return
    if rows.empty:
        print(f"There are no runs in {opened_store.location}.")
        return
    formatted_rows = rows.assign(started_utc=rows["started_at"].dt.strftime("%Y-%m-%d %H:%M"))
    counts = {name: rows[name].astype("string").fillna("-") for name in ("calls", "planned_calls", "budget_calls")}
    columns = ["run_id", "kind", "name", "status", "started_utc", *counts, "cost_usd", "budget_usd"]
    print_rows(formatted_rows.assign(**counts)[columns])
    for row in rows[rows["lost_calls"].fillna(0) > 0].itertuples():
        # NaN stands for an unknown cost.
        nanos = round(row.lost_usd * NANOS_PER_USD) if row.lost_usd > 0 else 0
        print(f"\n{row.run_id}: {describe_in_doubt(Amount(row.lost_calls, nanos))}")
    for row in rows.dropna(subset="missing").itertuples():
        print(f"\n{row.run_id}: {row.missing}")


@app.command()
def sql(engine: Annotated[SqlEngine, typer.Argument(help="duckdb or athena.")], store: StoreOption = None) -> None:
    """Print SQL that defines a view of each table, with published runs only."""
    from bayesmill.store.open import open_store
    from bayesmill.store.sql import build_athena_ddl, duckdb_views

    print((duckdb_views if engine is SqlEngine.duckdb else build_athena_ddl)(open_store(store)))
