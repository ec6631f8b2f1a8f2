import io

import numpy as np
import openpyxl
import pytest
from typer.testing import CliRunner

import bayesmill
from bayesmill.cli import app
from bayesmill.network.model import Network
from bayesmill.network.nodes import TableNode, Variable
from bayesmill.report.banner_workbook import NO_MARKS_NOTE
from bayesmill.steps.banner import build_banner_workbook
from support.fitted_questionnaire import build_questionnaire_network


def test_the_command_writes_each_item_with_its_values_marks_and_notice(tmp_path):
    network, path = build_questionnaire_network(draw_count=8, spread=0.02), tmp_path / "tables.xlsx"
    bayesmill.save(network, tmp_path / "network.json")
    arguments = ["banner", str(tmp_path / "network.json"), "--by", "age", "--by", "party", "--out", str(path)]
    assert CliRunner().invoke(app, arguments).output.startswith("Wrote 7 tables of 6 columns")
    workbook = openpyxl.load_workbook(path)
    assert workbook.sheetnames == ["Contents", "1 age", "2 party", "3 uses", "4 nps", "5 pets", "6 trust", "7 spend"]
    assert [cell.hyperlink.location for cell in workbook["Contents"]["B"] if cell.hyperlink][3] == "'4 nps'!A1"
    for sheet in workbook:
        assert "Synthetic data" in sheet["A2"].value
        assert "cover the fit to the teacher" in sheet["A2"].value
    sheet = workbook["4 nps"]
    rows = list(sheet.values)
    assert (sheet.freeze_panes, rows[3][1:]) == ("C6", ("Total", "18-39", "40-64", "65+", "Red", "Blue"))
    expected = bayesmill.banner(network, ["age", "party"], variables="nps").query("statistic == 'nps'")
    index = next(index for index, row in enumerate(rows) if str(row[0]).startswith("Net promoter"))
    assert rows[index][1:] == pytest.approx(
        ["–" if np.isnan(value) else value for value in expected["value"]], abs=1e-3
    )
    assert [text or "" for text in rows[index + 1][1:]] == expected["higher_than"].tolist()


def test_labels_stay_text_and_sheet_names_are_valid():
    labels = ("=1+1", "{=SUM(1)}", "http://localhost/", "<r><t>x</r>", "007")
    names = ["=a/b:[c]*?'", "𝒜" * 40, "History"]
    nodes = tuple(TableNode(Variable(name, labels, text="=2+2"), (), np.full(5, 0.2)) for name in names)
    workbook = openpyxl.load_workbook(io.BytesIO(build_banner_workbook(Network(nodes, "=3+3"), names[0])))
    assert workbook.sheetnames == ["Contents", "1 _a_b__c____", "2 " + "𝒜" * 14, "3 History"]
    assert {cell.data_type for sheet in workbook for row in sheet.rows for cell in row} == {"s", "n"}
    texts = [str(cell.value).strip() for cell in workbook["3 History"]["A"]]
    assert tuple(texts[6:11]) == labels
    assert NO_MARKS_NOTE in texts


def test_a_printed_page_ends_between_two_breaks_unless_one_is_wider_than_a_page():
    sizes = {"a": 8, "b": 6, "c": 7, "d": 15}
    nodes = [
        TableNode(Variable(name, tuple(map(str, range(size)))), (), np.full(size, 1 / size))
        for name, size in sizes.items()
    ]
    workbook = openpyxl.load_workbook(io.BytesIO(build_banner_workbook(Network(tuple(nodes)), list(sizes))))
    sheet = workbook["1 a"]
    assert [sheet.cell(3, page_break.id + 1).value for page_break in sheet.col_breaks.brk] == ["b", "d", None]
    assert not (sheet.sheet_properties.pageSetUpPr and sheet.sheet_properties.pageSetUpPr.fitToPage)
