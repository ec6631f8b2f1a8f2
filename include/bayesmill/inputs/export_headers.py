"""Detects the extra header rows that Qualtrics and SurveyMonkey write below the column names."""

import re

import pandas as pd

_IMPORT_ID = re.compile(r"""\{\s*["']ImportId["']\s*:""")
#: Metadata columns whose cell in the row of question texts repeats the column name.
_QUALTRICS_METADATA = frozenset({"startdate", "enddate", "recordeddate", "responseid", "durationinseconds"})
_SURVEYMONKEY_MARKERS = frozenset({"response", "openendedresponse"})


def count_extra_header_rows(cells: pd.DataFrame) -> int:
    """Return the number of leading rows of `cells` that are column metadata, not respondents."""
    rows = [[cell if isinstance(cell, str) else "" for cell in row] for row in cells.iloc[:2].to_numpy(object)]
    for index, row in enumerate(rows):
        if any(map(_IMPORT_ID.match, row)):
            return index + 1
    if not rows:
        return 0
    names = [_normalize_header(str(name)) for name in cells.columns]
    first_row = [_normalize_header(cell) for cell in rows[0]]
    for name, cell in zip(names, first_row, strict=True):
        # Legacy Qualtrics exports name their metadata columns V1 to V10.
        if cell in _QUALTRICS_METADATA and (name == cell or re.fullmatch(r"v\d+", name)):
            return 1
    return int(_has_surveymonkey_subheader(cells, names, first_row))


def _has_surveymonkey_subheader(cells: pd.DataFrame, names: list[str], first_row: list[str]) -> bool:
    markers = [index for index, cell in enumerate(first_row) if cell in _SURVEYMONKEY_MARKERS]
    if "respondentid" in names and pd.isna(cells.iloc[0, names.index("respondentid")]):
        return bool(markers) or "collectorid" in names
    if len(cells) < 2 or len(markers) < max(2, sum(map(bool, first_row))):
        return False
    # "Response" can also be a state, in a column that has "No response".
    return not any("response" in str(cell).casefold() for index in markers for cell in cells.iloc[1:, index].unique())


def _normalize_header(text: str) -> str:
    return re.sub(r"[\W_]", "", text).casefold()
