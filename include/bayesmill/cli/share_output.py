"""Prints shares with their intervals."""

from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING

from bayesmill.cli.output import print_interval_scopes, print_rows
from bayesmill.progress import logger

if TYPE_CHECKING:
    import pandas as pd


_MIN_PRINTED_INTERVAL_WIDTH = 0.0005


def format_shares(rows: pd.DataFrame, column: str = "share", sign: str = "") -> list[str]:
    """Format `column` as percentages, each with its interval and scope unless the interval is too narrow to print."""
    prefix = "" if column == "share" else f"{column}_"
    cells = rows[[column, f"{prefix}low", f"{prefix}high", f"{prefix}interval_scope"]].itertuples(index=False)
    return [
        f"{value:{sign}z.1%}".replace("nan%", "-")
        + (f" ({100 * low:z.1f} to {100 * high:z.1f}) {scope}" if high - low >= _MIN_PRINTED_INTERVAL_WIDTH else "")
        for value, low, high, scope in cells
    ]


def print_side_by_side(labels: pd.DataFrame, columns: dict[str, list[str]], rows: pd.DataFrame) -> None:
    """`rows` has the interval scopes of all `columns`."""
    print_rows(labels[["variable", "state"]].assign(**columns))
    print_method(rows, labels.attrs["method"], chain(*columns.values()))


def print_method(rows: pd.DataFrame, method: str, cells: Iterable[str]) -> None:
    """Explain the intervals only if one of the printed `cells` has an interval."""
    if not any("% (" in cell for cell in cells):
        return logger.info("Method: %s.", method)
    print_interval_scopes(rows)
    return logger.info("Method: %s. Brackets hold 95%% intervals.", method)
