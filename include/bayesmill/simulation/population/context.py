"""Context rows: partial records from the user, whose missing variables are simulated."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bayesmill.errors import InputError
from bayesmill.network.model import Network
from bayesmill.network.nodes import CodeColumns
from bayesmill.network.state_labels import list_state_labels
from bayesmill.progress import logger

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

#: From this many full passes over the context, a partial pass shifts no share by more than 0.25 percentage points.
_MIN_FULL_PASSES = 100


@dataclass(frozen=True)
class ContextTable:
    #: State codes, with -1 for an empty cell.
    columns: CodeColumns
    row_count: int
    #: Formats a row index as the file name and row number, for error messages.
    format_row_location: Callable[[int], str]
    #: The ID and weight columns.
    carried_columns: Mapping[str, pa.Array]

    def resolve_row_count(self, rows: int | None) -> int:
        """Default `rows` to `row_count`. Reject a partial pass, which would bias the sample if the file is sorted."""
        if rows is None:
            return self.row_count
        pass_count, remainder = divmod(rows, self.row_count)
        if remainder and pass_count < _MIN_FULL_PASSES:
            multiples = " or ".join(f"{count * self.row_count:,}" for count in (pass_count, pass_count + 1) if count)
            raise InputError(
                f"`rows` is {rows:,} and `context` has {self.row_count:,} rows, so its first {remainder:,} would be "
                f"overrepresented. Set `rows` to a multiple of its length, such as {multiples}."
            )
        return rows


def read_context(
    network: Network,
    source: str | Path | pd.DataFrame,
    data: bytes | None = None,
    *,
    quiet: bool = False,
    encoding: str | None = None,
) -> ContextTable:
    """Read the columns that are named after variables. `data` is the content of `source`, unless it is local."""
    # Imported here, because pandas takes longer to load than most simulations take to run.
    from bayesmill.inputs.tables import read_user_table
    from bayesmill.simulation.population.carried_columns import build_carried_columns, select_carried_columns

    table = read_user_table(
        source, columns=network.names, data=data, require_all=False, empty_rows="inner", encoding=encoding
    )
    table = table.mask_missing_codes(network.metadata.get("missing_codes", {}))
    carried_columns, source_name = build_carried_columns(table), table.source_name
    if carried_columns and not quiet:
        logger.info("%s: the ID and weight columns are only copied: %s", source_name, ", ".join(carried_columns))
    selection = zip(table.other_columns, select_carried_columns(table), strict=True)
    omitted = [str(header) for header, is_carried in selection if not is_carried]
    if omitted and not quiet:
        message = "%s: these columns are no variable, ID or weight, and are omitted: %s. Join them on an ID column."
        logger.info(message, source_name, ", ".join(omitted))
    bins = network.metadata.get("bins", {})
    columns = {
        name: table.encode_column(name, network.states(name), bins.get(name), list_state_labels(network, name))
        for name in table.frame.columns
    }
    return ContextTable(columns, len(table.frame), table.format_row_location, carried_columns)
