"""A chart for a table that comes with none, such as a query's."""

import re
from collections import defaultdict
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from workers.reports import values
from workers.reports.document import Chart
from workers.reports.sheets import Sheet

MOST_BARS = 12
MOST_POINTS = 400
MOST_GROUPS = 10_000
# Numbers that name things, and mean nothing when added up.
IDENTIFIER = re.compile(r"(^|[\W_])(id|no|number|code|zip|year|month|week)$", re.IGNORECASE)
ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d)?")


def chart_for(sheet: Sheet) -> Chart | None:
    """The last column of amounts, added up by the first column of names or dates. None if there are none such."""
    columns = list(enumerate(sheet.columns))
    amounts = [index for index, column in columns if column.numeric and not IDENTIFIER.search(column.name)]
    names = [index for index, column in columns if not column.numeric] or [0]
    if not amounts or names[0] == amounts[-1]:
        return None
    by, amount = sheet.columns[names[0]], sheet.columns[amounts[-1]]
    sums: dict[str, Decimal] = defaultdict(Decimal)
    row: Any
    for row in sheet:
        label, value = row[names[0]], row[amounts[-1]]
        if values.is_number(value):
            label = label.date() if isinstance(label, datetime) else label
            sums[values.plain(label) or "(none)"] += values.exact(value)
        if len(sums) > MOST_GROUPS:
            return None
    title = f"{amount.name} by {by.name}"
    timed = by.types <= {date, datetime} or all(map(ISO_DATE.fullmatch, sums))
    labels = sorted(sums) if timed else list(sums)
    if timed and len(labels) > MOST_POINTS:
        labels, title = labels[-MOST_POINTS:], f"{title}: the last {MOST_POINTS}"
    elif not timed and len(labels) > MOST_BARS:
        labels, title = sorted(labels, key=lambda name: -sums[name])[:MOST_BARS], f"{title}: the top {MOST_BARS}"
    style = amount.style
    return Chart(
        title,
        labels,
        {amount.name: [sums[label] for label in labels]},
        "line" if timed and len(labels) > MOST_BARS else "bar",
        decimals=style.decimals,
        currency=style.currency,
        percent=style.percent,
    )
