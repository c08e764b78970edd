"""Storing the demo. Safe to repeat: whatever exists, or has been edited, is left as it is."""

import sys
from importlib import import_module
from urllib.parse import quote

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group, User
from django.db import connection, models, transaction

from scheduler_project.demo import month_end, pipeline, programs, sales
from schedulers import db
from schedulers.models import DataSource, Reminder, Report, Scheduler, Worker
from schedulers.operations import schedules
from schedulers.process import clock
from schedulers.resources import M

ORDERS_QUERY = """\
SELECT id AS "Order no", day AS "Day", region AS "Region", product AS "Product", units AS "Units", amount AS "Amount"
FROM orders
WHERE day BETWEEN :start_date AND :end_date
ORDER BY id"""
TEAM = {2: "sales", 3: "finance", 4: "operations", 5: "support"}


@transaction.atomic
def seed() -> list[str]:
    """Returns a sentence for each row that was left out because its id or name belongs to something else."""
    sales.create(clock.now().date())
    import_module("scheduler_project.demo.jobs")
    rows = Rows()
    _people(rows)
    location = f"sqlite:///{quote(str(sales.path()))}"
    source, _ = DataSource.objects.update_or_create(name="Demo sales", defaults={"url": location})
    report = rows.add(Report, 25, name="Sales report", controller="SalesReport")
    orders = rows.add(Report, 26, name="Orders", data_source=source, query=ORDERS_QUERY)
    rows.add(Report, 30, name="Token refresh", controller="RefreshUserToken")
    sync = rows.add(Worker, 5, name="Data sync", command=[sys.executable, "-I", programs.__file__, "sync"])
    rows.add(Worker, 15, name="System monitor", command=[sys.executable, "-I", programs.__file__, "monitor"])
    rows.add(Reminder, 10, name="Meeting reminder", message="The team meeting starts in an hour.")
    admin = User.objects.filter(is_superuser=True).order_by("pk").first()
    creator_id = admin.pk if admin else None
    if report:
        refresh = {"description": "Daily token refresh", "params": {"controller": "RefreshUserToken"}}
        rows.add(Scheduler, 16, name="demo-token", report=report, schedule="0 8 * * *", created_by=admin, **refresh)
    for example in _examples(report, orders, sync):
        if not Scheduler.objects.filter(name=example["name"]).exists():
            schedules.create({**example, "user_id_created": creator_id})
    pipeline.seed(creator_id)
    month_end.seed(creator_id)
    return rows.left_out


class Rows:
    """Rows with fixed ids, which the examples in the manual use."""

    def __init__(self) -> None:
        self.left_out: list[str] = []

    def add(self, model: type[M], pk: int, **fields: object) -> M | None:
        """The first field is the row's name. Returns None if the row is left out."""
        naming, name = next(iter(fields.items()))
        found = list(model._default_manager.filter(models.Q(pk=pk) | models.Q(**{naming: name})))
        if not found:
            made = model._default_manager.create(pk=pk, **fields)
            _count_on_from(model, pk)
            return made
        if (found[0].pk, getattr(found[0], naming)) == (pk, name):
            return found[0]
        self.left_out.append(
            f"The demo's {model._meta.verbose_name} {pk}, {name}, is left out: its id or name is taken."
        )
        return None


def _count_on_from(model: type[models.Model], pk: int) -> None:
    """Move PostgreSQL's sequence past an id that was given explicitly. The other databases do that themselves."""
    if connection.vendor == "postgresql":
        statement = "SELECT setval(s, GREATEST(nextval(s), %s)) FROM pg_get_serial_sequence(%s, 'id') AS s"
        db.query(statement, [pk, db.table(model)])


def _people(rows: Rows) -> None:
    """Nobody can log in as these users until they are given a password."""
    User.objects.filter(username="admin", email="").update(email="admin@example.com")
    team = [
        rows.add(User, pk, username=name, email=f"{name}@example.com", password=make_password(None))
        for pk, name in TEAM.items()
    ]
    group = rows.add(Group, 5, name="Sales team")
    if group and not group.user_set.exists():
        group.user_set.add(*filter(None, team[:3]))


def _examples(report: Report | None, orders: Report | None, sync: Worker | None) -> list[dict[str, object]]:
    def params(start: str, end: str, formats: list[str]) -> dict[str, object]:
        return {
            "options_interface": {"delivery": {"web_notification": True}, "output": {"file": {"format": formats}}},
            "report_params": {"start_date": start, "end_date": end, "include_charts": True},
        }

    examples = [
        report
        and {
            "name": "demo-sales",
            "description": "Last month's sales, as PDF and Excel",
            "report_id": report.pk,
            "schedule": "0 8 1 * *",
            "params": params("{{last_month_start}}", "{{last_month_end}}", ["PDF", "Excel"]),
        },
        orders
        and {
            "name": "demo-orders",
            "description": "Last week's orders, from a SQL query",
            "report_id": orders.pk,
            "schedule": "0 7 * * 1",
            "params": params("{{last_week_start}}", "{{last_week_end}}", ["Excel"]),
        },
        sync
        and {
            "name": "demo-sync",
            "description": "Sync external data every five minutes",
            "worker_id": sync.pk,
            "schedule": "*/5 * * * *",
            "params": {"source": "external_api", "batch_size": 1000},
        },
    ]
    return [example for example in examples if example]
