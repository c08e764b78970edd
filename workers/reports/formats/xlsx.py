import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xlsxwriter
from xlsxwriter.format import Format
from xlsxwriter.utility import xl_range

from workers.jobs.errors import JobFailed
from workers.reports import cells, names, values
from workers.reports.cells import Kind
from workers.reports.content import NO_ROWS, CheckedChart, Content, Headline
from workers.reports.document import Style, Text
from workers.reports.drawing import COLOURS, QUIET, RULE, text_width
from workers.reports.formats import xlsx_page
from workers.reports.formats.xlsx_page import Look, Page
from workers.reports.profiles import Profile
from workers.reports.sheets import Sheet, rows_of

# Excel's own limits. A sheet's rows leave room for the header and the totals.
SHEET_ROWS = 1_048_576 - 2
COLUMNS = 16_384
NAME_CHARACTERS = 31
FORMAT_DECIMALS = 30
ACCENT = COLOURS[0]
HEADER: dict[str, Any] = {"bold": True, "font_color": "white", "bg_color": ACCENT, "valign": "vcenter"}
# Numbers line up with their header, which stands clear of its filter button.
RIGHT: dict[str, Any] = {"align": "right", "indent": 2}
CHART_ROWS = 17
WIDEST = 60


def write(content: Content, folder: Path) -> Iterator[tuple[str, Path]]:
    path = folder / "report.xlsx"
    with xlsxwriter.Workbook(path, {"tmpdir": folder, "use_zip64": True}) as workbook:
        workbook.set_properties({"title": content.title, "subject": content.period})
        Book(workbook, content, folder).fill()
    yield "", path


def number_format(style: Style, decimals: int | None) -> str:
    if decimals is None:
        return "0"
    sign = '"{}"'.format(style.currency.replace('"', "")) if style.currency else ""
    return f"{sign}#,##0{'.' + '0' * min(decimals, FORMAT_DECIMALS) if decimals else ''}{'%' if style.percent else ''}"


class Book:
    def __init__(self, workbook: xlsxwriter.Workbook, content: Content, folder: Path) -> None:
        self.workbook = workbook
        self.content = content
        self.folder = folder
        self.titles = ["History"]  # Excel keeps this name for itself.
        self.formats: dict[object, Format] = {}
        self.long_texts: Page | None = None

    def fill(self) -> None:
        """A bare table is the first sheet, even with a chart, for the programs that read it."""
        content, sheets = self.content, self.content.all(Sheet)
        headlines = any(isinstance(part, Headline | Text) for part in content.parts)
        summary = self.add("Summary") if headlines or not sheets else None
        for number, sheet in enumerate(sheets, 1):
            self.table(sheet, sheet.title or (content.title if len(sheets) == 1 else f"Table {number}"))
        if summary or content.all(CheckedChart):
            self.summary(summary or self.add("Charts"))
        for page in self.workbook.worksheets():
            page.end(self.workbook.add_format())

    def look(self, number: str = "General", *, fractions: bool = False, amounts: bool = False, **shared: Any) -> Look:
        """`shared` are XlsxWriter's properties, for every kind of cell."""
        clock = "hh:mm:ss.000" if fractions else "hh:mm:ss"
        codes = dict.fromkeys(cells.NUMBERS, number) | {Kind.DATE: "yyyy-mm-dd", Kind.TIME: clock}
        codes |= dict.fromkeys([Kind.DATETIME, Kind.MOMENT], f"yyyy-mm-dd {clock}")
        own: dict[str, dict[str, object]] = {
            kind: {"align": "left", "num_format": code} for kind, code in codes.items()
        }
        own |= {Kind.EMPTY: {}, Kind.TEXT: {}, xlsx_page.RIGHT_TO_LEFT: {"reading_order": 2}}
        # Unless the format spells out TRUE and FALSE, LibreOffice shows 1 and 0.
        own[Kind.BOOLEAN] = {"align": "left", "num_format": '"TRUE";"TRUE";"FALSE"'}
        formats = {}
        for kind, properties in own.items():
            key = tuple(sorted((properties | shared).items()))
            formats[kind] = self.formats[key] = self.formats.get(key) or self.workbook.add_format(dict(key))
        return Look(formats, amounts=amounts)

    def column_look(self, profile: Profile, **shared: Any) -> Look:
        column = profile.column
        styled = bool(column.currency or column.percent or column.decimals is not None)
        number = "General" if profile.irregular and not styled else number_format(column, profile.padding)
        amounts = styled or column.total or getattr(column, "quotient", False)
        side = RIGHT if profile.numeric else {}
        return self.look(number, fractions=profile.fractions, amounts=amounts, **side, **shared)

    def add(self, title: str) -> Page:
        cleaned = " ".join(re.sub(r"[\[\]:*?/\\\x00-\x1f]", " ", title).split())[:NAME_CHARACTERS]
        self.titles = names.distinct([*self.titles, cleaned.strip("' ") or "Report"], NAME_CHARACTERS)
        page = self.workbook.add_worksheet(self.titles[-1], Page)
        page.begin(self.folder / f"{len(self.titles)}.xml", self.page_for_long_texts)
        page.fit_to_pages(1, 0)
        page.set_footer("&L&A&RPage &P of &N")
        return page

    def page_for_long_texts(self) -> Page:
        if self.long_texts is None:
            self.long_texts = self.add("Long text")
            self.long_texts.set_column(0, 1, 40)
            self.long_texts.add([cells.text("Cell"), cells.text("Its text, in pieces")], [self.look(**HEADER)] * 2)
            cause = f"An Excel cell holds at most {xlsx_page.CELL_CHARACTERS:,} characters."
            self.content.notes.append(f"{cause} Longer texts are given in full on the sheet {self.long_texts.name}.")
        return self.long_texts

    def table(self, sheet: Sheet, title: str) -> None:
        if len(sheet.columns) > COLUMNS:
            raise JobFailed(f"An Excel sheet holds at most {COLUMNS:,} columns; use CSV.", permanent=True)
        looks = [self.column_look(profile) for profile in sheet.profiles]
        page, left = self.headed(sheet, title, sheet.count), sheet.count
        for batch in sheet:
            while count := len(batch[0].kinds):
                if page.next_row > SHEET_ROWS:
                    page = self.headed(sheet, title, left)
                taken = min(count, SHEET_ROWS + 1 - page.next_row)
                page.add(rows_of(batch, 0, taken), looks)
                batch, left = rows_of(batch, taken, count), left - taken
        if sheet.totals:
            self.totals(page, sheet)
        if not sheet.count:
            page.next_row += 1
            page.add([cells.text(NO_ROWS)], [self.look(font_color=QUIET, italic=True)])

    def headed(self, sheet: Sheet, title: str, rows_left: int) -> Page:
        page = self.add(title)
        for index, profile in enumerate(sheet.profiles):
            width = text_width(profile.widest[:WIDEST]) * 1.9 + (5 if profile.numeric else 2)
            page.set_column(index, index, min(max(width, text_width(profile.name) * 2 + 5), WIDEST))
        looks = [self.look(**HEADER, **(RIGHT if profile.numeric else {})) for profile in sheet.profiles]
        page.add(list(map(cells.text, sheet.names)), looks, height=22)
        page.freeze_panes(1, 0)
        page.repeat_rows(0)
        page.autofilter(0, 0, min(rows_left, SHEET_ROWS), len(sheet.columns) - 1)
        return page

    def totals(self, page: Page, sheet: Sheet) -> None:
        row = []
        for index, (profile, total) in enumerate(zip(sheet.profiles, sheet.totals, strict=True)):
            look = self.column_look(profile, bold=True, top=1)
            # A formula would leave out the numbers that are written as text, and the rows on other sheets.
            extremes = [*total.texts, *profile.extremes.get(Kind.INTEGER, ()), *profile.extremes.get(Kind.DECIMAL, ())]
            whole = total.kinds == Kind.DECIMAL and sheet.count <= SHEET_ROWS
            if whole and all(xlsx_page.fits_a_number(text, amounts=True) for text in extremes):
                # Unlike SUM, it follows the filters.
                summed = f"SUBTOTAL(109,{xl_range(1, index, sheet.count, index)})"
                row.append([xlsx_page.formula(summed, total.texts[0], look)])
            else:
                row.append([*page.xml(index, total, look)])
        page.add_xml(row)

    def summary(self, page: Page) -> None:
        content = self.content
        page.hide_gridlines(2)
        for index, width in enumerate((30, 22, 48)):
            page.set_column(index, index, width)
        page.add([cells.text(content.title)], [self.look(bold=True, font_size=18, font_color=ACCENT)], height=28)
        page.add([cells.text(content.period or content.made)], [self.look(font_color=QUIET)])
        page.next_row += 1
        for figure in content.all(Headline):
            number = (
                number_format(figure.style, figure.style.decimals) if figure.style.decimals is not None else "General"
            )
            strong = self.look(number, amounts=True, bold=True, font_size=13, align="right")
            looks = [self.look(), strong, self.look(font_color=QUIET, indent=1)]
            page.add([cells.text(figure.label), figure.value, cells.text(figure.note)], looks, height=20)
        for text in content.all(Text):
            page.next_row += 1
            if text.title:
                page.add([cells.text(text.title)], [self.look(bold=True)])
            page.merge_range(page.next_row, 0, page.next_row, 2, None)
            height = min(409, 15 * sum(text_width(line) // 56 + 1 for line in text.text.split("\n")))
            page.add([cells.text(text.text)], [self.look(text_wrap=True, valign="top")], height)
        if charts := content.all(CheckedChart):
            data = self.add("Chart data")
            for index, chart in enumerate(charts):
                top = page.next_row + 1 + index * CHART_ROWS
                page.insert_chart(top, 0, self.chart(chart, data), {"description": chart.title})

    def chart(self, chart: CheckedChart, data: Page) -> xlsxwriter.chart.Chart:
        """A native chart, drawn from a copy of its values in `data`."""
        styled = chart.decimals is not None or chart.currency or chart.percent
        numbers = [value for points in chart.series.values() for value in points if value is not None]
        decimals = max((values.decimals_of(value, chart) for value in numbers), default=0)
        code = number_format(chart, decimals if chart.decimals is None else chart.decimals) if styled else "General"
        top, last = data.next_row, data.next_row + len(chart.labels)
        columns = [cells.read(points, self.content.zone) for points in (chart.labels, *chart.series.values())]
        data.set_column(0, len(chart.series), 20)
        data.add(list(map(cells.text, [chart.title, *chart.series])), [self.look(**HEADER)] * len(columns))
        data.add(columns, [self.look(), *[self.look(code, amounts=True, align="right")] * len(chart.series)])
        data.next_row += 1

        drawn = self.workbook.add_chart({"type": {"bar": "column", "line": "line", "pie": "pie"}[chart.kind]})
        for index, (name, points) in enumerate(chart.series.items()):
            colour = {"color": COLOURS[index % len(COLOURS)]}
            looks: dict[str, dict[str, object]] = {
                "bar": {"fill": colour, "gap": 50},
                "line": {"line": {**colour, "width": 2}},
                "pie": {"points": [{"fill": {"color": c}} for c in COLOURS], "data_labels": {"percentage": True}},
            }
            # The values are given twice, for viewers that do not read them from the cells.
            drawn.add_series(
                {
                    "name": [data.name, top, index + 1],
                    "name_data": [name],
                    "categories": [data.name, top + 1, 0, last, 0],
                    "categories_data": list(chart.labels),
                    "values": [data.name, top + 1, index + 1, last, index + 1],
                    "values_data": [None if value is None else float(value) for value in points],
                    **looks[chart.kind],
                }
            )
        drawn.set_title({"name": [data.name, top, 0], "data": [chart.title], "name_font": {"size": 12}})
        drawn.set_legend({"position": "bottom", "none": len(chart.series) == 1 and chart.kind != "pie"})
        grid = {"visible": True, "line": {"color": RULE}}
        drawn.set_y_axis({"num_format": code, "major_gridlines": grid, "line": {"none": True}})
        drawn.set_x_axis({"label_position": "low"})
        drawn.set_chartarea({"border": {"color": RULE}})
        drawn.set_size({"width": 710, "height": (CHART_ROWS - 1) * 20})
        return drawn
