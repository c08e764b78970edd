import io
import subprocess
from xml.etree import ElementTree

import pypdf
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support import servers
from tests.support.mail import attachments
from workers import Chart, Column, Document, Figure, Table, Text
from workers.reports import drawing
from workers.reports.formats import pdf


@pytest.fixture
def mailed(send, smtp):
    def document(result, **options):
        assert send(result, file={"format": "Pdf"}, **options).failed_reason is None
        return attachments(smtp.messages[-1])["sales-2030-01-07.pdf"]

    return document


def pages(data):
    return [" ".join(page.extract_text().split()) for page in pypdf.PdfReader(io.BytesIO(data)).pages]


def words(data):
    """Each word with its left and right edge, and the page's width."""
    listed = subprocess.run([servers.need_program("pdftotext"), "-bbox", "-", "-"], input=data, capture_output=True)
    tree = ElementTree.fromstring(listed.stdout)
    found = {w.text: (float(w.get("xMin")), float(w.get("xMax"))) for w in tree.findall(".//{*}word")}
    return found, float(tree.find(".//{*}page").get("width"))


@pytest.mark.parametrize("note", ["", "wraps " * 20], ids=["one line a row", "wrapped"])
def test_each_page_has_the_header_its_number_and_the_period_and_no_row_is_lost(mailed, note):
    rows = [(f"row{n}", n * 1000.5, note) for n in range(100)]
    period = {"report_params": {"start_date": "2025-11-03", "end_date": "2025-12-31"}}
    found = pages(mailed(Table(["Name", Column("Amount", total=True), "Note"], rows), params=period))
    assert len(found) > 1
    for number, page in enumerate(found, 1):
        assert "Name Amount Note" in page
        assert f"Sales · 3 November to 31 December 2025 Page {number} of {len(found)}" in page
    assert all(f"{name} {amount:,.2f}" in " ".join(found) for name, amount, _ in rows)
    assert "Total 4,952,475.00" in found[-1]


def test_numbers_line_up_on_the_right(mailed):
    found, _ = words(mailed(Table(["Name", "Amount"], [("a", 1), ("b", -12345.25)])))
    assert found["1.00"][1] == pytest.approx(found["-12,345.25"][1], abs=0.1)


@pytest.mark.parametrize("count", [14, 45])
def test_a_wide_table_stays_on_the_page_with_no_column_over_another(mailed, count):
    row = [f"VALUE{n:03}" for n in range(count)]
    found, width = words(mailed(Table([f"c{n}" for n in range(count)], [row])))
    assert width > 800
    assert all(pdf.MARGIN < found[value][0] < found[value][1] < width - pdf.MARGIN for value in row)


def test_any_script_is_printed_and_text_is_never_markup(mailed):
    texts = ["北京市", "Привет", "#panic() *a* $x$ <b> @c \\"]
    [page] = pages(mailed(Document([Text(texts[2]), Table(["a"], [[text] for text in [*texts, "مرحبا", "\0\x1b"]])])))
    assert all(text in page for text in texts)
    assert set("مرحبا") <= set(page)


@pytest.mark.parametrize("part", [Table(["a"], [["\U00030000"]]), Chart("c", ["\U00030000"], {"a": [1]})])
def test_a_character_that_no_font_has_is_an_error_and_not_an_empty_box(send, part):
    execution = send(Document([part]), file={"format": "PDF"})
    assert (execution.state, execution.failed_reason.startswith("No font on this machine has")) == ("failed", True)


def test_figures_and_charts_are_shown(mailed):
    charts = [Chart(f"A {kind}", ["North", "<South>"], {"x": [3, 1]}, kind) for kind in ("bar", "line", "pie")]
    text = " ".join(pages(mailed(Document([Figure("Margin", 0.256, percent=True), *charts]))))
    assert all(expected in text for expected in ("Margin 25.6%", "A bar", "A line", "<South>: 1 (25%)"))


def test_no_rows_says_so(mailed):
    assert "Region There are no rows to report." in pages(mailed(Table(["Region"], [])))[0]


def test_too_many_cells_are_refused_with_the_limit(send, monkeypatch):
    monkeypatch.setattr(pdf, "MOST_CELLS", 3)
    assert "at most 3 cells, and this report has 4; use Excel" in send(file={"format": "pdf"}).failed_reason


@example([5e-324], "bar")
@given(st.lists(st.none() | st.floats(-1e18, 1e18), min_size=1, max_size=30), st.sampled_from(["bar", "line"]))
def test_any_numbers_can_be_drawn(points, kind):
    drawn = drawing.svg(Chart("", ["x"] * len(points), {"a": points}, kind), 500, ["Arial"])
    for box in ElementTree.fromstring(drawn).findall("{*}rect"):
        assert 0 <= float(box.get("y")) <= float(box.get("y")) + float(box.get("height")) <= drawing.HEIGHT
