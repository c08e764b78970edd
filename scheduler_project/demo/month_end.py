"""The demo's month end: each tenant's books are closed, an operator approves the total, and a report is mailed.

This module is imported before Django's models are ready.
"""

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from scheduler_project.demo import sales
from workers import Column, Job, ReportController, Table, handler

NAME, REPORT = "demo-month-end", "demo-month-end-report"
TENANTS = ["Acme", "Globex", "Hooli", "Initech", "Stark", "Wayne"]


@dataclass
class Month:
    start: date
    end: date


@dataclass
class Books(Month):
    tenant: str


@handler("demo-close-books")
def close_books(job: Job[Books]) -> dict[str, Any]:
    """The made-up orders are dealt out among the tenants."""
    books, place = job.payload, TENANTS.index(job.payload.tenant)
    amounts = [
        order["amount"] for order in sales.between(books.start, books.end) if order["id"] % len(TENANTS) == place
    ]
    job.log.info("Closed %s orders of %s.", len(amounts), books.tenant)
    return {"tenant": books.tenant, "orders": len(amounts), "revenue": round(sum(amounts), 2)}


@handler(NAME)
def month_end(job: Job[Month]) -> object:
    month = job.payload
    books = [Books(month.start, month.end, tenant) for tenant in job.step("list tenants", lambda: TENANTS)]
    closed = list(job.map("close books", close_books, books, concurrency=3))
    revenue = sum(tenant["revenue"] for tenant in closed)
    question = f"Send the report for {month.start:%B %Y}, with ${revenue:,.0f} from {len(closed)} tenants?"
    decision = job.approval("sign off", question, timeout=timedelta(days=7))
    title = f"{month.start:%B %Y}, approved by {decision['by']}"
    return job.call("mail report", REPORT, {"report_params": {"title": title, "tenants": closed}})


class DemoMonthEnd(ReportController):
    def build(self, job: Job) -> Table:
        given = job.params["report_params"]
        columns = [Column("Orders", total=True), Column("Revenue", currency="$", decimals=2, total=True)]
        rows = [(tenant["tenant"], tenant["orders"], tenant["revenue"]) for tenant in given.get("tenants", ())]
        return Table(["Tenant", *columns], rows, given.get("title", "Month end"))


def seed(creator_id: int | None) -> None:
    """Safe to repeat. The first time, it also starts a run, so that there is an approval to decide."""
    from schedulers.models import Report, Scheduler, Worker
    from schedulers.operations import runs, schedules

    if Scheduler.objects.filter(name__in=[NAME, REPORT]).exists():
        return
    shared = {"app": "demo-finance", "user_id_created": creator_id}
    report = {
        "name": REPORT,
        "description": "Revenue by tenant, mailed by demo-month-end",
        "report_id": Report.objects.get_or_create(name="Month end", defaults={"controller": "DemoMonthEnd"})[0].pk,
        "params": {"options_interface": {"output": {"file": {"format": ["PDF"]}}}},
    }
    pipeline = {
        "name": NAME,
        "description": "Close each tenant's books, ask for approval and mail the report",
        "worker_id": Worker.objects.get_or_create(name="Month end", defaults={"handler": NAME})[0].pk,
        "schedule": "0 6 1 * *",
        "params": {"start": "{{last_month_start}}", "end": "{{last_month_end}}"},
        # A month that waits for its approval does not hold up the next.
        "overlap": "allow",
    }
    schedules.create(shared | report)
    runs.run(schedules.create(shared | pipeline))
