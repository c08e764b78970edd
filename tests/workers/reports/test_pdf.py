import io
import re
import subprocess
from functools import partial
from xml.etree import ElementTree

import pypdf
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support import servers
from tests.support.mail import attachments
from workers import Chart, Column, Document, Figure, Table, Text
from workers.reports import drawing
from workers.reports.formats import pdf, pdf_segments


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


@pytest.mark.parametrize("stray", ["\U00030000", "\uf8ff", "\x1b", "\u0378", "\ufffe", "\U0001faff"])
def test_a_stray_symbol_is_printed_as_a_mark_with_a_note_in_the_pdf_and_on_the_run(send, smtp, stray):
    document = Document([Table(["a"], [[f"one{stray}two"]]), Chart("c", [f"x{stray}y"], {"a": [1]})], title=f"T{stray}")
    execution = send(document, file={"format": "PDF"})
    [page] = pages(*attachments(smtp.messages[0]).values())
    note = f"\ufffd stands for a character that no installed font can print: U+{ord(stray):04X}."
    assert all(text in page.replace(" ", "") for text in ("one\ufffdtwo", "x\ufffdy", note.replace(" ", "")))
    assert execution.result["notes"] == [f"In the PDF, {note}"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("北京", "Japanese or Korean letters.*fonts-noto-cjk"), ("สวัสดี", "Thai letters.*fonts-noto-core")],
)
def test_only_a_script_with_no_font_at_all_is_an_error(send, monkeypatch, text, cause):
    monkeypatch.setattr(pdf.typst, "Fonts", partial(pdf.typst.Fonts, include_system_fonts=False))
    assert re.search(cause, send(Table(["a"], [[text]]), file={"format": "PDF"}).failed_reason)
    assert send(Table(["a"], [["Tschüß 🫨 e\u0e31"]]), file={"format": "PDF"}).state == "succeeded"


def test_a_right_to_left_sentence_ends_on_the_left(mailed):
    sentences = ["تم شحن 3 طلبات إلى Berlin", "שלום 42 עולם !", "Paris and עולם Rome"]
    for document in (Table(["a"], [[text] for text in sentences]), Document(list(map(Text, sentences)))):
        found, _ = words(mailed(document))
        left = {re.sub(r"[^\w!]", "", word): edges[0] for word, edges in found.items()}
        assert left["Berlin"] < left["3"] and left["!"] < left["42"] and left["Paris"] < left["Rome"]


@pytest.mark.parametrize("note", [lambda n: "", lambda n: "wraps " * (n % 7 * 9)], ids=["one line a row", "wrapped"])
def test_a_long_pdf_is_printed_in_segments_that_do_not_show(mailed, monkeypatch, note):
    rows = [(f"row{n}", n, note(n)) for n in range(330)]
    document = Document([Table(["Name", Column("N", total=True), "Note"], rows, "Orders"), Text("The end \x1b")])
    at_once = pages(mailed(document))
    monkeypatch.setattr(pdf_segments, "SEGMENT", 18_000)
    monkeypatch.setattr(pdf_segments, "FOOTERS_AT_ONCE", 4)
    printed, print_ = [], pdf.Press.print
    monkeypatch.setattr(pdf.Press, "print", lambda press, segment: printed.append(segment) or print_(press, segment))
    data = mailed(document)
    assert len(printed) > 3 and pages(data) == at_once
    reader = pypdf.PdfReader(io.BytesIO(data))
    assert "/OutputIntents" in reader.root_object and b"pdfaid:part" in reader.xmp_metadata.stream.get_data()


def test_a_text_of_many_pages_loses_no_word(mailed, monkeypatch):
    monkeypatch.setattr(pdf_segments, "SEGMENT", 12_000)
    text = " ".join(f"w{n}" for n in range(5000))
    found = re.findall(r"w\d+", " ".join(pages(mailed(Document([Text(text), Table(["a", "b"], [[1, text]])])))))
    assert found == text.split() * 2


def test_a_figure_that_is_a_year_or_an_id_takes_no_separator(mailed):
    [page] = pages(mailed(Document([Figure("Year", 2026), Figure("Invoice no.", 12345678), Figure("Orders", 2026)])))
    assert "Year 2026 Invoice no. 12345678 Orders 2,026" in page


def test_figures_and_charts_are_shown(mailed):
    charts = [Chart(f"A {kind}", ["North", "<South>"], {"x": [3, 1]}, kind) for kind in ("bar", "line", "pie")]
    text = " ".join(pages(mailed(Document([Figure("Margin", 0.256, percent=True), *charts]))))
    assert all(expected in text for expected in ("Margin 25.6%", "A bar", "A line", "<South>: 1 (25%)"))


def test_no_rows_says_so(mailed):
    assert "Region There are no rows to report." in pages(mailed(Table(["Region"], [])))[0]


def test_too_many_cells_are_refused_with_the_limit(send, monkeypatch):
    monkeypatch.setattr(pdf, "MOST_CELLS", 3)
    assert "at most 3 cells, and this report has 4; use Excel" in send(file={"format": "pdf"}).failed_reason
    monkeypatch.setattr(pdf, "MOST_TEXT_BYTES", 5)
    assert "at most 5 bytes of text" in send(Table(["a"], [["abcdef"]]), file={"format": "pdf"}).failed_reason
    for part in (Table(["abcdef"], []), Text("", "abcdef"), Figure("abcdef", 1), Chart("", ["abcdef"], {"": [1]})):
        assert "at most 5 bytes of text" in send(Document([part]), file={"format": "pdf"}).failed_reason


def test_the_empty_cells_beside_a_very_long_one_count_too(send, monkeypatch):
    monkeypatch.setattr(pdf, "MOST_CELLS", 3)
    fitting, too_long = (Table(["a", "b", "c"], [["word " * words, 1, 2]]) for words in (1500, 2500))
    assert send(fitting, file={"format": "pdf"}).state == "succeeded"
    assert "cells this long in a table this wide" in send(too_long, file={"format": "pdf"}).failed_reason


@pytest.mark.parametrize(
    ("limit", "parts", "cause"),
    [
        ("MOST_COLUMNS", [Table(["a", "b"], [])] * 2, "3 columns"),
        ("MOST_PARTS", [Text("a"), Figure("b", 1), Table(["c"], []), Text("d")], "3 tables, figures, texts and charts"),
        ("MOST_CHARTS", [Chart("", ["x"], {"a": [1]})] * 4, "3 charts"),
        ("MOST_CHART_VALUES", [Chart("", ["x", "y"], {"a": [1, 2]})] * 2, "3 values in charts"),
        ("MOST_SERIES", [Chart("", ["x"], {name: [1] for name in "abcd"})], "3 series in one chart"),
    ],
)
def test_whatever_else_takes_memory_has_a_limit_too(send, monkeypatch, limit, parts, cause):
    monkeypatch.setattr(pdf, limit, 4)
    assert send(Document(parts), file={"format": "pdf"}).state == "succeeded"
    monkeypatch.setattr(pdf, limit, 3)
    assert f"at most {cause}, and this report has 4" in send(Document(parts), file={"format": "pdf"}).failed_reason


def test_many_figures_are_printed_in_segments_and_none_is_lost(mailed, monkeypatch):
    monkeypatch.setattr(pdf_segments, "SEGMENT", 20_000)
    printed, print_ = [], pdf.Press.print
    monkeypatch.setattr(pdf.Press, "print", lambda press, segment: printed.append(segment) or print_(press, segment))
    labels = [f"f{n}" for n in range(250)]
    assert re.findall(r"f\d+", " ".join(pages(mailed(Document([Figure(label, 1) for label in labels]))))) == labels
    assert [len(part["figures"]) for segment in printed for part in segment.parts[:1]] == [120, 120, 10]


@example([5e-324], "bar")
@given(st.lists(st.none() | st.floats(-1e18, 1e18), min_size=1, max_size=30), st.sampled_from(["bar", "line"]))
def test_any_numbers_can_be_drawn(points, kind):
    drawn = drawing.svg(Chart("", ["x"] * len(points), {"a": points}, kind), 500, ["Arial"])
    for box in ElementTree.fromstring(drawn).findall("{*}rect"):
        assert 0 <= float(box.get("y")) <= float(box.get("y")) + float(box.get("height")) <= drawing.HEIGHT
