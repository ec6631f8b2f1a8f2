"""Loads `airflow_settings.yaml`, in Astro's format, into Airflow's database.

An entry is written when it is new or has changed in the file, so edits made in the UI persist across restarts.
"""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

from pydantic import Field

from bayesmill.errors import Error
from bayesmill.inputs.specs import BaseSpec, JsonFields, read_spec

# Airflow masks the value of a variable whose name holds "secret".
_LOADED_VARIABLE = "bayesmill_loaded_settings_secret"


class ConnectionEntry(BaseSpec):
    conn_id: str = ""
    conn_type: str | None = None
    conn_host: str | None = None
    conn_schema: str | None = None
    conn_login: str | None = None
    conn_password: str | None = None
    conn_port: int | None = None
    conn_uri: str | None = None
    conn_extra: JsonFields | str | None = None


class PoolEntry(BaseSpec):
    pool_name: str = ""
    pool_slot: int = Field(default=1, ge=-1)
    pool_description: str = ""


class VariableEntry(BaseSpec):
    variable_name: str = ""
    variable_value: str = ""


class SettingsEntries(BaseSpec):
    connections: tuple[ConnectionEntry, ...] = ()
    pools: tuple[PoolEntry, ...] = ()
    variables: tuple[VariableEntry, ...] = ()


class AirflowSettings(BaseSpec):
    airflow: SettingsEntries = SettingsEntries()


def load_settings(path: Path) -> list[str]:
    """Return the entries that were written, such as `pool bayesmill_local`."""
    entries = read_spec(path, AirflowSettings).airflow

    from airflow.models import Variable

    # Astro's template holds entries with every field blank. They are skipped.
    labelled_entries: list[tuple[str, BaseSpec, Any]] = [
        *((f"connection {item.conn_id}", item, _write_connection) for item in entries.connections if item.conn_id),
        *((f"pool {item.pool_name}", item, _write_pool) for item in entries.pools if item.pool_name),
        *(
            (f"variable {item.variable_name}", item, _write_variable)
            for item in entries.variables
            if item.variable_name
        ),
    ]
    stored_hashes = Variable.get(_LOADED_VARIABLE, default_var={}, deserialize_json=True)
    current_hashes = {
        label: hashlib.sha256(entry.model_dump_json().encode()).hexdigest() for label, entry, _ in labelled_entries
    }
    changed = [
        (label, entry, write)
        for label, entry, write in labelled_entries
        if stored_hashes.get(label) != current_hashes[label]
    ]
    for _, entry, write in changed:
        write(entry)
    Variable.set(
        _LOADED_VARIABLE, current_hashes, "What airflow_settings.yaml held when last loaded.", serialize_json=True
    )
    return [label for label, _, _ in changed]


def _write_connection(entry: ConnectionEntry) -> None:
    from airflow.models import Connection
    from airflow.utils.session import create_session
    from sqlalchemy import select

    if entry.conn_uri:
        configured = Connection(entry.conn_id, uri=entry.conn_uri)
    else:
        extra = json.dumps(entry.conn_extra) if isinstance(entry.conn_extra, dict) else entry.conn_extra
        configured = Connection(
            entry.conn_id,
            conn_type=entry.conn_type or "generic",
            host=entry.conn_host,
            schema=entry.conn_schema,
            login=entry.conn_login,
            password=entry.conn_password,
            port=entry.conn_port,
            extra=extra,
        )
    with create_session() as session:
        stored = session.scalar(select(Connection).where(Connection.conn_id == entry.conn_id))
        if stored is None:
            session.add(configured)
            return
        # Keys are typed into the UI and left out of the file, so a blank one keeps what is stored.
        stored.password = configured.password or stored.password
        for field in ("conn_type", "host", "schema", "login", "port", "extra"):
            setattr(stored, field, getattr(configured, field))


def _write_pool(entry: PoolEntry) -> None:
    from airflow.models import Pool

    Pool.create_or_update_pool(entry.pool_name, entry.pool_slot, entry.pool_description, include_deferred=False)


def _write_variable(entry: VariableEntry) -> None:
    from airflow.models import Variable

    Variable.set(entry.variable_name, entry.variable_value)


if __name__ == "__main__":
    try:
        for written in load_settings(Path(sys.argv[1] if sys.argv[1:] else "airflow_settings.yaml")):
            print(f"Loaded the {written}.")
    except Error as error:
        sys.exit(str(error))
