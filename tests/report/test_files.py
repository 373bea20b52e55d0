"""Tables as files: Word, workbooks, LaTeX, HTML and Markdown."""

import importlib.util
import re

import numpy as np
import pytest

import ridgestats as rs
from tests.oracle import close, sample, with_extras
from tests.report.test_for_papers import reports

docx = pytest.importorskip("docx")
openpyxl = pytest.importorskip("openpyxl")

DATA = with_extras(sample(80, 3))
FIT = rs.ridge("y ~ x0 + x1", DATA.assign(y=DATA.y + 3 * DATA.x0 / DATA.x0.std()), 5)
LOOKS_NUMERIC = re.compile(r"[\[(]?-?\d[\d,.]*(e[-+]\d+)?[\])]?\**( .*\d[\])])?")


def sheet_of(table, tmp_path, **options):
    table.save(tmp_path / "a.xlsx", **options)
    return openpyxl.load_workbook(tmp_path / "a.xlsx").active


def word_of(table, tmp_path, **options):
    table.save(tmp_path / "a.docx", **options)
    return docx.Document(tmp_path / "a.docx")


def row_named(sheet, label):
    return next(row for row in sheet.iter_rows() if row[0].value == label)


def test_a_workbook_has_numbers_at_full_precision(tmp_path):
    row = row_named(sheet_of(FIT.summary(), tmp_path), "x0")
    expected = [FIT.params, FIT.debiased, FIT.bse, FIT.tvalues, FIT.pvalues]
    for cell, values in zip(row[1:], expected, strict=False):
        assert cell.value == pytest.approx(values["x0"], rel=1e-14, abs=0)
    assert row[1].number_format == "0.0000"


def test_each_number_of_a_cell_has_a_column(tmp_path):
    table = rs.compare({"Ridge": FIT}, rows=["x0"], stars=True, intervals=True)
    cells = row_named(sheet_of(table, tmp_path), "  debiased [CI]")[1:]
    close([cell.value for cell in cells], [FIT.debiased["x0"], *FIT.conf_int().loc["x0"]], 1e-14)
    assert "***" in cells[0].number_format and cells[1].number_format.startswith('"["')


def test_no_number_in_any_table_is_text(dataset, longley, tmp_path):
    validation = FIT.validate()
    tables = [*reports(dataset, longley), validation.summary(0.05), FIT.glance(), FIT.equation()]
    tables += [FIT.f_test("x0, x1"), rs.compare({"A": validation}, intervals=True)]
    for table in tables:
        sheet = sheet_of(table, tmp_path)
        values = [cell.value for row in sheet.iter_rows(min_col=2) for cell in row]
        assert any(isinstance(value, int | float) for value in values)
        texts = {value for value in values if isinstance(value, str)} - {"[0.025", "0.975]"}
        assert not [text for text in texts if LOOKS_NUMERIC.fullmatch(text)]


@pytest.mark.parametrize("label", ["=1+1", "+A1", "-2", "@SUM(A1)", "007", "#N/A", "1e5", "<b>&"])
def test_a_label_stays_text(label, tmp_path):
    table = rs.compare({label: FIT}, rows={"x0": label})
    cells = [cell for row in sheet_of(table, tmp_path, caption=label).iter_rows() for cell in row]
    assert [cell.data_type for cell in cells if cell.value == label] == ["s"] * 3
    document = word_of(table, tmp_path, caption=label)
    assert document.paragraphs[0].text == label
    assert document.tables[0].cell(0, 1).text == document.tables[0].cell(1, 0).text == label


def test_a_control_character_does_not_break_a_file(tmp_path):
    table = rs.compare({"a\x00b\x0b": FIT})
    assert word_of(table, tmp_path).tables[0].cell(0, 1).text == "a b "
    assert sheet_of(table, tmp_path)["B1"].value == "a b "


def test_a_missing_number_is_empty_and_infinity_is_text(tmp_path):
    frame = FIT.tidy()[["term", "estimate"]].assign(estimate=[np.nan, np.inf, 2.0])
    sheet = sheet_of(frame, tmp_path)
    assert [row_named(sheet, term)[1].value for term in frame["term"]] == [None, "inf", 2]


def test_word_has_a_real_table_with_aligned_decimals_and_notes(tmp_path):
    frame = FIT.margins().iloc[[0, 1, 1]].assign(estimate=[-12.5, 0.25, 3e-9])
    document = word_of(frame, tmp_path, caption="Table 1")
    (table,) = document.tables
    cells = table.columns[2].cells
    assert [cell.text for cell in cells] == ["Estimate", "−12.5000", "0.2500", "3.000×10−9"]
    stops = [cell.paragraphs[0].paragraph_format.tab_stops[0] for cell in cells[1:3]]
    assert {stop.alignment.name for stop in stops} == {"DECIMAL"}
    assert stops[0].position == stops[1].position
    assert "tblHeader" in table.rows[0]._tr.xml
    assert document.paragraphs[-1].text.startswith("Note. Errors, tests and intervals")


@pytest.mark.slow
def test_every_table_fits_words_page(dataset, longley, tmp_path):
    for report in reports(dataset, longley):
        for table in word_of(report, tmp_path).tables:
            assert sum(column.width.pt for column in table.columns) == pytest.approx(450, abs=1)
            assert table.cell(0, 0).paragraphs[0].style.font.size.pt >= 6


def test_the_text_formats_are_written_as_utf8(tmp_path):
    table = FIT.summary()
    table.save(tmp_path / "a.tex", caption="Café", label="tab:a")
    table.save(str(tmp_path / "a.MD"))
    table.save(tmp_path / "a.html", label="first")
    assert (tmp_path / "a.tex").read_text("utf-8") == table.as_latex(caption="Café", label="tab:a")
    assert (tmp_path / "a.MD").read_text("utf-8") == table.as_markdown()
    page = (tmp_path / "a.html").read_text("utf-8")
    assert '<meta charset="utf-8">' in page and table.as_html(label="first") in page


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [("a.csv", {}, "must end in"), ("a", {}, "must end in"), ("a.docx", {"label": "a"}, "label=")],
)
def test_a_refusal_leaves_the_file_alone(name, options, words, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(rs.RidgeError, match=words):
        FIT.summary().save(tmp_path / name, **options)
    assert (tmp_path / name).read_text() == "mine"


def test_a_huge_table_is_refused_by_word(tmp_path):
    frame = FIT.tidy().iloc[[0] * 7000]
    with pytest.raises(rs.RidgeError, match="50,000 cells"):
        frame.save(tmp_path / "a.docx")


@pytest.mark.parametrize(("name", "package"), [("a.docx", "python-docx"), ("a.xlsx", "openpyxl")])
def test_an_absent_extra_is_named(name, package, monkeypatch, tmp_path):
    monkeypatch.setattr(importlib.util, "find_spec", lambda module: None)
    with pytest.raises(rs.RidgeError, match=f"needs {package}.*`office` extra"):
        FIT.summary().save(tmp_path / name)
