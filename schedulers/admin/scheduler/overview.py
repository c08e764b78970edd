"""The dashboard, and the list of schedulers."""

from datetime import timedelta
from functools import partial

from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse

from schedulers import stats
from schedulers.admin import dashboard, markup
from schedulers.admin.listing import Filter, ListPages
from schedulers.admin.pages import Route
from schedulers.admin.scheduler import next_runs, summary
from schedulers.admin.scheduler.many import BulkPages
from schedulers.admin.scheduler.orders import ORDERS
from schedulers.admin.sorting import SortedPages
from schedulers.lifecycle.options import FlowLookup
from schedulers.models import TARGETS, Scheduler, SchedulerExecution
from schedulers.operations import selection
from schedulers.operations.validation import REFERENCES
from schedulers.planning import status
from schedulers.process import clock

TROUBLES = ("failing", "losing_slots", "late", "stuck")
STATUSES: dict[status.Status, str] = {
    "active": "Active",
    "paused": "Paused",
    "finished": "Finished",
    "invalid": "Invalid",
    "development": "In development",
}


def _with_status(name: status.Status) -> Q:
    return status.matching(name, clock.now())


def _in_trouble(code: str) -> Q:
    return Q(pk__in=stats.in_trouble(code).values("pk"))


def _due_within(hours: int) -> Q:
    return Q(next_run_at__lt=clock.now() + timedelta(hours=hours))


class OverviewPages(BulkPages, SortedPages[Scheduler]):
    routes: tuple[Route, ...] = (*ListPages.routes, Route("dashboard/", "dashboard"))
    list_template = "scheduler_list"
    search_fields = ("name", "description")
    search_help_text = "Search by name, description or id"
    filters = (
        Filter(
            "state",
            "State",
            {name: (label, partial(_with_status, name)) for name, label in STATUSES.items()}
            | {code: (code.replace("_", " ").capitalize(), partial(_in_trouble, code)) for code in TROUBLES},
        ),
        Filter("kind", "Kind", {kind: (kind.capitalize(), Q(**{f"{kind}__isnull": False}).copy) for kind in TARGETS}),
        Filter(
            "starts",
            "Starts",
            {
                "schedule": ("On a schedule", Q(schedule__isnull=False).copy),
                "once": ("Once", Q(schedule=None, date_time__isnull=False).copy),
                "triggers": ("On triggers", Q(triggers__isnull=False).copy),
                "always": ("Always on", Q(stay_alive=True).copy),
                "hand": ("By hand", Q(schedule=None, date_time=None, triggers__isnull=True, stay_alive=False).copy),
            },
        ),
        Filter(
            "activity",
            "Activity",
            {
                "hour": ("Due within an hour", partial(_due_within, 1)),
                "day": ("Due within a day", partial(_due_within, 24)),
                "idle": ("Not run in 30 days", lambda: stats.not_run_since(clock.now() - timedelta(days=30))),
            },
        ),
    )
    scopes = ("app", "queue", *REFERENCES)
    orders = ORDERS

    def dashboard_page(self, request: HttpRequest) -> HttpResponse:
        return dashboard.show(self, request)

    def scope(self, rows: QuerySet[Scheduler], name: str, value: str) -> QuerySet[Scheduler]:
        return rows.filter(selection.on_queue(value)) if name == "queue" else super().scope(rows, name, value)

    def shown(self, rows: QuerySet[Scheduler]) -> QuerySet[Scheduler]:
        return rows.defer("params", "planned_params").prefetch_related(*summary.RELATED)

    def describe(self, request: HttpRequest, rows: list[Scheduler]) -> dict[str, object]:
        now, executions_url = clock.now(), self.url("changelist", of=SchedulerExecution)
        standings = summary.standings(rows, now)
        coming, flows = next_runs.of(rows, now), FlowLookup(rows)
        for row in rows:
            (state, outcomes, service), (kind, target) = standings[row.pk], summary.target(row)
            vars(row).update(
                next_run=coming.get(row.pk),
                flow=flows.of(row),
                always_on=service,
                state_badge=markup.badge(*state),
                kind=kind,
                runs=target,
                schedule_words=summary.schedule(row),
                strip=summary.strip(outcomes, row.zone_name, executions_url),
            )
        return {}
