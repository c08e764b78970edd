"""The demo's reports."""

import secrets
from collections import defaultdict
from collections.abc import Callable
from datetime import date, timedelta
from sqlite3 import Row
from typing import Literal, NamedTuple

import pydantic

from scheduler_project.demo import sales
from workers import Chart, Column, Document, Figure, Job, PermanentError, ReportController, Table, Text
from workers.reports import controllers
from workers.reports.content import span
from workers.reports.document import Part

DAY = timedelta(days=1)
AMOUNTS = [
    Column("Orders", total=True),
    Column("Units", total=True),
    Column("Revenue", currency="$", decimals=2, total=True),
    Column("Share", percent=True, decimals=1),
]


class SalesParams(pydantic.BaseModel, defer_build=True):
    start_date: date | None = None
    end_date: date | None = None
    regions: list[str] = list(sales.REGIONS)
    aggregation: Literal["daily", "monthly"] = "daily"
    include_charts: bool | None = None
    include_forecast: bool = False


class Sales(NamedTuple):
    """A row of a table: the orders of one region, product, day or month."""

    name: str | date
    orders: int
    units: int
    revenue: float
    share: float


class SalesReport(ReportController, abstract=True):
    """Sales for a period: by default, the 30 days before the slot."""

    def build(self, job: Job) -> Document:
        try:
            asked = SalesParams(**job.params["report_params"])
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            raise PermanentError(f"report_params.{fault['loc'][0]}: {fault['msg']}.") from None
        end = asked.end_date or job.scheduled_for.date() - DAY
        start = asked.start_date or end - 29 * DAY
        days = (end - start).days + 1
        orders, earlier = (
            [order for order in sales.between(*bounds) if order["region"] in asked.regions]
            for bounds in ((start, end), (start - days * DAY, start - DAY))
        )
        ranking = _ranked(orders, lambda order: sales.REGIONS[order["region"]])
        regions = Table(["Region", *AMOUNTS], ranking, "By region")
        if not orders:
            return Document([regions], period=span(start, end))

        products = _ranked(orders, lambda order: order["product"])
        leader = ranking[0]
        best = str(products[0].name).lower()
        summary = f"{leader.name} led with {leader.share:.0%} of revenue. The top product was the {best}."
        if asked.include_forecast:
            summary += f" At this pace, the next 30 days would bring ${_revenue(orders) / days * 30:,.0f}."
        parts: list[Part] = [*_figures(orders, earlier), Text(summary)]

        monthly = asked.aggregation == "monthly"
        unit = "Month" if monthly else "Day"
        trend = sorted(_ranked(orders, lambda o: o["day"][:7] if monthly else date.fromisoformat(o["day"])))
        if asked.include_charts:
            labels = [f"{row.name.day} {row.name:%b}" if isinstance(row.name, date) else row.name for row in trend]
            revenue = {"Revenue": [row.revenue for row in trend]}
            parts.append(Chart(f"Revenue by {unit.lower()}", labels, revenue, currency="$", decimals=0))
        parts += [regions, Table(["Product", *AMOUNTS], products, "By product")]
        parts.append(Table([unit, *AMOUNTS], trend, f"By {unit.lower()}"))
        return Document(parts, period=span(start, end))


class RefreshUserToken(ReportController, abstract=True):
    """A report that does some work and delivers nothing. The token is a dummy."""

    def build(self, job: Job) -> None:
        if not self.previewing:
            (sales.folder() / "token").write_text(secrets.token_hex(16))
            job.log.info("Refreshed the demo's token.")


def _revenue(orders: list[Row]) -> float:
    return round(sum(order["amount"] for order in orders), 2)


def _ranked(orders: list[Row], key: Callable[[Row], str | date]) -> list[Sales]:
    groups = defaultdict(list)
    for order in orders:
        groups[key(order)].append(order)
    whole = _revenue(orders)
    rows = [
        Sales(
            name, len(group), sum(order["units"] for order in group), _revenue(group), round(_revenue(group) / whole, 4)
        )
        for name, group in groups.items()
    ]
    return sorted(rows, key=lambda row: -row.revenue)


def _figures(orders: list[Row], earlier: list[Row]) -> list[Figure]:
    def figure(label: str, measure: Callable[[list[Row]], float], currency: str = "") -> Figure:
        note = f"{measure(orders) / measure(earlier) - 1:+.1%} on the period before" if earlier else ""
        return Figure(label, measure(orders), currency=currency, decimals=0, note=note)

    return [
        figure("Revenue", _revenue, currency="$"),
        figure("Orders", len),
        figure("Average order", lambda some: round(_revenue(some) / len(some), 2), currency="$"),
    ]


# Declared abstract and registered here, so that a controller of your own may take either name.
for controller in (SalesReport, RefreshUserToken):
    controllers.registered.setdefault(controller.__name__, controller)
