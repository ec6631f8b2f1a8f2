"""Renders the result of `bayesmill.banner` as an Excel workbook: a contents sheet, then one sheet per item."""

import io
import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import pandas as pd
import xlsxwriter

from bayesmill.network.interval_scope import describe_interval_scope

NO_MARKS_NOTE = "No differences are marked: the network has too few parameter draws, or none, to test them."
_SYNTHETIC_NOTE = "Synthetic data, computed from a model of the population. These are not survey results."
BASE_NOTE = "A base is a share of the population, not a number of respondents. A dash means that the base is empty."
_MARKS_NOTE = (
    "A letter marks a value that is higher than that column of the same break (C–F is C to F), by more than 1 point "
    "or 1% of the scale. The test uses the "
    "network's {draw_count} parameter draws, at 95% with a Bonferroni correction within each row and break. "
    "It covers what the intervals cover."
)
_IMPRECISE_NOTE = "A share in italics has a small base, and a Monte Carlo standard error above 1 point."
_TYPE_NOTES = {"multi_select": "Several answers are allowed, so a column may add up to more than 100%."}
_MAX_PRECISE_STD_ERROR = 0.01

#: In characters, and in points.
_LABEL_WIDTH, _VALUE_WIDTH, _LINE_HEIGHT = 48, 12, 13.5
#: A wider table continues on further pages, and a note spans at most this many value columns.
_MAX_PAGE_COLUMNS, _MAX_NOTE_COLUMNS = 14, 8
#: The percentage at which `_MAX_PAGE_COLUMNS` columns fit on a page.
_WIDE_PRINT_SCALE = 58
#: The intervals start a new page if they would end below this row.
_PAGE_ROWS = 36
_MAX_SHEET_NAME_UNITS, _MAX_ROW_HEIGHT, _A4_PAPER = 31, 409, 9
_NUMBER_FORMATS = {"mean": "0.00", "nps": "+0;-0;0", "base": "0.0%"}
_ACCENT, _MUTED, _RULE = "#1F3864", "#595959", "#BFBFBF"
_STYLES: dict[str, dict[str, Any]] = {
    "title": {"bold": True, "font_size": 13, "font_color": _ACCENT},
    "notice": {"font_color": "#9C3A00"},
    "note": {"font_color": _MUTED},
    "header": {"bold": True, "font_color": "white", "bg_color": _ACCENT},
    "letter": {"font_color": _ACCENT, "bg_color": "#D9E1F2"},
    "section": {"bold": True, "bg_color": "#D9E1F2"},
    "base": {"font_color": _MUTED},
    "share": {},
    "summary": {"bold": True, "bg_color": "#F2F2F2"},
    "link": {"font_color": "#0563C1", "underline": 1},
}


def render_banner_workbook(table: pd.DataFrame) -> bytes:
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as workbook:
        workbook.set_properties({"title": table.attrs["network"], "comments": _SYNTHETIC_NOTE})
        formats: dict[tuple, Any] = {}
        contents = _Sheet(workbook, "Contents", formats, [8, 26, 84])
        entries = []
        # Plain tuples, since slicing a frame for each row takes longer than writing it.
        all_cells = list(table.itertuples(index=False))
        for number, (name, group) in enumerate(groupby(all_cells, lambda cell: cell.item), 1):
            rows = [list(cells) for _, cells in groupby(group, lambda cell: cell.row)]
            widths = [_LABEL_WIDTH, *[_VALUE_WIDTH] * len(rows[0])]
            sheet = _Sheet(workbook, _build_sheet_name(number, name), formats, widths)
            text = rows[0][0].text if isinstance(rows[0][0].text, str) else name
            _write_item(sheet, f"Table {number}. {text}", rows, table.attrs)
            entries.append((sheet.worksheet.name, name, text))
        _write_contents(contents, entries, table)
    return file.getvalue()


def _build_sheet_name(number: int, name: str) -> str:
    """The number makes it unique. Excel counts its length in UTF-16 code units."""
    sanitized = re.sub(r"[^\w .-]", "_", f"{number} {name}")
    return sanitized.encode("utf-16-le")[: 2 * _MAX_SHEET_NAME_UNITS].decode("utf-16-le", "ignore").strip()


class _Sheet:
    """Appends rows to a worksheet. Text is always written as a string, never as a formula or a link."""

    def __init__(self, workbook: Any, name: str, formats: dict[tuple, Any], widths: Sequence[int]) -> None:
        self._workbook, self._formats, self._widths = workbook, formats, widths
        self.worksheet, self.row, self._height = workbook.add_worksheet(name), 0, _LINE_HEIGHT
        for column, width in enumerate(widths):
            self.worksheet.set_column(column, column, width)
        self.worksheet.hide_gridlines(2)
        self.worksheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
        self.worksheet.set_landscape()
        self.worksheet.set_paper(_A4_PAPER)
        self.worksheet.set_margins(0.4, 0.4, 0.5, 0.7)
        self.worksheet.set_footer("&LSynthetic data&C&A&RPage &P of &N")
        self.worksheet.fit_to_pages(1, 0)

    def get_format(self, style: str, **properties: Any) -> Any:
        if (key := (style, *properties.items())) not in self._formats:
            defaults = {"font_name": "Arial", "font_size": 10, "valign": "top", "text_wrap": True}
            defaults |= {"left_color": _RULE, "top_color": _RULE}
            self._formats[key] = self._workbook.add_format(defaults | _STYLES[style] | properties)
        return self._formats[key]

    def write_text(self, column: int, text: str, style: str, span: int = 1, **properties: Any) -> None:
        cell_format = self.get_format(style, **properties)
        if span > 1:
            self.worksheet.merge_range(self.row, column, self.row, column + span - 1, "", cell_format)
        if not text:
            self.worksheet.write_blank(self.row, column, None, cell_format)
            return
        # XlsxWriter would copy a string in <r> tags into the file as XML.
        self.worksheet.write_string(self.row, column, f"{text} " if text.endswith("</r>") else text, cell_format)
        # Excel does not fit the height of a merged cell to its text.
        scale = properties.get("font_size", _STYLES[style].get("font_size", 10)) / 10
        width = max(1, int(sum(self._widths[column : column + span]) / scale))
        if len(text) > width or "\n" in text or scale > 1:
            line_count = sum(len(textwrap.wrap(line, width)) or 1 for line in text.splitlines())
            self._height = max(self._height, line_count * _LINE_HEIGHT * scale)

    def write_paragraph(self, text: str, style: str) -> None:
        # Only the first two columns repeat on further pages.
        span = 2 if len(self._widths) > 1 + _MAX_PAGE_COLUMNS else min(len(self._widths), 1 + _MAX_NOTE_COLUMNS)
        self.write_text(0, text, style, span)
        self.end_row()

    def end_row(self) -> None:
        self.worksheet.set_row(self.row, min(self._height + 1.5, _MAX_ROW_HEIGHT))
        self.row, self._height = self.row + 1, _LINE_HEIGHT


def build_notice(scopes: set[str], attributes: Mapping[str, Any]) -> str:
    phrases = list(map(describe_interval_scope, sorted(scopes)))
    coverage = f"95% intervals cover {phrases[-1]}."
    if len(scopes) > 1:
        coverage += f" Those with † cover {describe_interval_scope('population')}."
    scenario = " The population is a steered scenario." if attributes["is_steered"] else ""
    subgroup = f" Only people with {attributes['given']}; bases are shares of them." if attributes["given"] else ""
    return f"{_SYNTHETIC_NOTE} {coverage}{scenario}{subgroup}"


def get_marks_note(attributes: Mapping[str, Any]) -> str:
    return _MARKS_NOTE.format_map(attributes) if attributes["has_marks"] else NO_MARKS_NOTE


def _write_contents(sheet: _Sheet, entries: Sequence[tuple[str, str, str]], table: pd.DataFrame) -> None:
    attributes = table.attrs
    sheet.write_paragraph(f"Tables for {attributes['network']}", "title")
    sheet.write_paragraph(
        build_notice(set(table["interval_scope"][table["statistic"] != "base"]), attributes), "notice"
    )
    if (table["interval_scope"] == "teacher").any():
        sheet.write_paragraph("The teacher is the model, usually a language model, that supplied the answers.", "note")
    if attributes["population"]:
        sheet.write_paragraph(f"Population: {attributes['population']}", "share")
    sheet.write_paragraph(f"Breaks: {', '.join(table['by'].dropna().unique())}", "share")
    sheet.write_paragraph(get_marks_note(attributes), "note")
    sheet.end_row()
    for column, heading in enumerate(("Table", "Item", "Question")):
        sheet.write_text(column, heading, "header")
    sheet.end_row()
    sheet.worksheet.repeat_rows(sheet.row - 1)
    for number, (sheet_name, name, text) in enumerate(entries, 1):
        sheet.worksheet.write_number(sheet.row, 0, number, sheet.get_format("share", align="left"))
        sheet.worksheet.write_url(sheet.row, 1, f"internal:'{sheet_name}'!A1")
        sheet.write_text(1, name, "link")
        sheet.write_text(2, text, "share")
        sheet.end_row()


def _write_item(sheet: _Sheet, title: str, rows: Sequence[Sequence[Any]], attributes: Mapping[str, Any]) -> None:
    """`rows` has the cells of each row of the table, as named tuples."""
    cells = [cell for row in rows for cell in row if cell.statistic != "base"]
    scopes = {cell.interval_scope for cell in cells} or {rows[0][0].interval_scope}
    sheet.write_paragraph(title, "title")
    sheet.write_paragraph(build_notice(scopes, attributes), "notice")
    borders = _write_header(sheet, rows[0])
    sheet.worksheet.freeze_panes(sheet.row, 2)
    sheet.worksheet.repeat_rows(0, sheet.row - 1)
    sheet.worksheet.repeat_columns(0, 1)
    if page_starts := _find_page_starts(borders):
        # This turns off fitting to pages, with which Excel would ignore the page breaks.
        sheet.worksheet.set_print_scale(_WIDE_PRINT_SCALE)
        sheet.worksheet.set_v_pagebreaks(page_starts)
    for row in _write_sections(sheet, rows):
        _write_values(sheet, row, borders)
    sheet.end_row()
    notes = [_TYPE_NOTES.get(rows[0][0].type), BASE_NOTE, get_marks_note(attributes)]
    for note in filter(None, [*notes, _IMPRECISE_NOTE if any(map(_is_imprecise, cells)) else None]):
        sheet.write_paragraph(note, "note")
    if not any(cell.high > cell.low for cell in cells):
        return
    sheet.end_row()
    if sheet.row + len(rows) > _PAGE_ROWS:
        sheet.worksheet.set_h_pagebreaks([sheet.row])
    sheet.write_text(0, "95% intervals", "header", 1 + len(borders))
    sheet.end_row()
    for row in _write_sections(sheet, [row for row in rows if row[0].statistic != "base"]):
        sheet.write_text(0, row[0].label, "note")
        for column, (cell, border) in enumerate(zip(row, borders, strict=True), 1):
            suffix = "†" if len(scopes) > 1 and cell.interval_scope == "population" else ""
            sheet.write_text(column, _format_interval(cell) + suffix, "note", align="center", font_size=8, left=border)
        sheet.end_row()


def _write_header(sheet: _Sheet, cells: Sequence[Any]) -> list[int]:
    """Return the left border of each value column, which is 1 where a break starts."""
    borders: list[int] = []
    sheet.write_text(0, "", "header")
    for name, group in groupby(cell.by if isinstance(cell.by, str) else "" for cell in cells):
        span = len(list(group))
        sheet.write_text(1 + len(borders), name, "header", span, left=1, align="left", indent=1)
        borders += [1, *[0] * (span - 1)]
    sheet.end_row()
    for style, texts in (
        ("section", [cell.group for cell in cells]),
        ("letter", ["", *(f"({cell.letter})" for cell in cells[1:])]),
    ):
        sheet.write_text(0, "", style)
        for column, (text, border) in enumerate(zip(texts, borders, strict=True), 1):
            sheet.write_text(column, text, style, align="center", left=border)
        sheet.end_row()
    return borders


def _find_page_starts(borders: Sequence[int]) -> list[int]:
    """Return the worksheet columns that start a printed page. A break is split only if no page can hold it."""
    break_starts = [column for column, border in enumerate(borders, 1) if border]
    # Every page repeats the total, which is column 1.
    page_starts, start, capacity = [], 2, _MAX_PAGE_COLUMNS - 1
    while start + capacity <= len(borders):
        start = max((column for column in break_starts if start < column <= start + capacity), default=start + capacity)
        page_starts.append(start)
    return page_starts


def _write_sections(sheet: _Sheet, rows: Sequence[Sequence[Any]]) -> Iterator[Sequence[Any]]:
    """Yield `rows`, and write the heading of each section of a grid before its first row."""
    for section, group in groupby(rows, lambda row: row[0].section if isinstance(row[0].section, str) else ""):
        if section:
            sheet.write_text(0, section, "section")
            sheet.write_text(1, "", "section", len(rows[0]))
            sheet.end_row()
        yield from group


def _write_values(sheet: _Sheet, row: Sequence[Any], borders: Sequence[int]) -> None:
    statistic = row[0].statistic
    style = statistic if statistic in ("base", "share") else "summary"
    sheet.write_text(0, row[0].label + (", % of population" if statistic == "base" else ""), style, top=1)
    for column, (cell, border) in enumerate(zip(row, borders, strict=True), 1):
        if math.isnan(cell.value):
            sheet.write_text(column, "–", style, align="center", left=border, top=1)
            continue
        properties = {"num_format": _NUMBER_FORMATS.get(statistic, "0%"), "italic": _is_imprecise(cell), "left": border}
        sheet.worksheet.write_number(
            sheet.row, column, cell.value, sheet.get_format(style, align="center", top=1, **properties)
        )
    sheet.end_row()
    if any(cell.higher_than for cell in row):
        positions = {cell.letter: position for position, cell in enumerate(row)}
        sheet.write_text(0, "", style)
        for column, (cell, border) in enumerate(zip(row, borders, strict=True), 1):
            text = _abbreviate_letters(cell.higher_than.split(), positions)
            sheet.write_text(column, text, style, align="center", left=border, font_size=8, font_color="#0563C1")
        sheet.end_row()


def _is_imprecise(cell: Any) -> bool:
    return cell.statistic not in _NUMBER_FORMATS and cell.std_error > _MAX_PRECISE_STD_ERROR


def _abbreviate_letters(letters: Sequence[str], positions: Mapping[str, int]) -> str:
    """Write four or more adjacent columns as a range."""
    runs = groupby(enumerate(letters), lambda pair: positions[pair[1]] - pair[0])
    groups = ([letter for _, letter in run] for _, run in runs)
    return " ".join(f"{group[0]}–{group[-1]}" if len(group) > 3 else " ".join(group) for group in groups)


def _format_interval(cell: Any) -> str:
    if math.isnan(cell.low):
        return "–"
    if cell.statistic == "mean":
        return f"{cell.low:z.2f} to {cell.high:z.2f}"
    if cell.statistic == "nps":
        return f"{cell.low:+z.0f} to {cell.high:+z.0f}"
    return f"{100 * cell.low:.0f} to {cell.high:.0%}"
