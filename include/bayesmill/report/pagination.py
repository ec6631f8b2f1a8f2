"""Filters and paginates a table by URL query parameters."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

PAGE_SIZE = 50


@dataclass(frozen=True)
class TablePage:
    rows: pd.DataFrame
    matching_count: int
    page_number: int
    page_count: int
    #: The distinct values of each filterable column.
    filter_options: dict[str, list[str]]
    active_filters: dict[str, str]


def paginate_table(table: pd.DataFrame, columns: Sequence[str], query: Mapping[str, str]) -> TablePage:
    """`query` may hold a value for each of `columns`, and a 1-based `page`, which is clamped to the valid range."""
    filter_options = {column: sorted(table[column].dropna().unique()) for column in columns}
    active_filters = {column: query[column] for column in columns if query.get(column)}
    for column, value in active_filters.items():
        table = table[table[column] == value]
    page_count = max(1, math.ceil(len(table) / PAGE_SIZE))
    page_text = query.get("page", "")[:9]
    page_number = min(max(int(page_text), 1), page_count) if page_text.isdecimal() else 1
    rows = table.iloc[(page_number - 1) * PAGE_SIZE : page_number * PAGE_SIZE]
    return TablePage(rows, len(table), page_number, page_count, filter_options, active_filters)
