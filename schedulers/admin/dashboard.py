"""The first page: trouble, then what runs now, the figures, and the day ahead."""

from datetime import datetime
from typing import NamedTuple

from django.http import HttpRequest, HttpResponse

from schedulers import permissions, stats
from schedulers.admin import charts, pipelines
from schedulers.admin.executions import with_schedulers
from schedulers.admin.pages import Pages
from schedulers.models import TARGETS, Process, Scheduler, SchedulerExecution
from schedulers.pipelines import approvals
from schedulers.process import clock
from schedulers.text import wording

REFRESH_SECONDS = 5
RUNNING_SHOWN = 8
NEXT_SHOWN = 5


def show(pages: Pages, request: HttpRequest) -> HttpResponse:
    running = SchedulerExecution.objects.filter(phase="running").order_by("due_at")
    series, forecast = stats.series(24), stats.forecast()
    upcoming = Scheduler.objects.filter(next_run_at__isnull=False).order_by("next_run_at")
    asked = list(approvals.waiting()[: pipelines.APPROVALS_SHOWN])
    return pages.render(
        request,
        "dashboard",
        "Dashboard",
        refresh=REFRESH_SECONDS,
        now=clock.now().replace(microsecond=0),
        is_new=not Scheduler.objects.exists(),
        definitions=[
            (kind, pages.url("add", of=model))
            for kind, model in TARGETS.items()
            if permissions.to("add", model).held_by(request.user)
        ],
        trouble=[_linked(pages, entry) for entry in stats.trouble(3)],
        approvals=pipelines.waiting_approvals(request, asked),
        approvals_count=approvals.waiting().count() if asked else 0,
        running=with_schedulers(running)[:RUNNING_SHOWN],
        overall=stats.overall(),
        runs_chart=charts.of_counts("Runs by hour", [_runs(point) for point in series]),
        lateness_chart=charts.of_seconds("Lateness by hour", [_lateness(point) for point in series]),
        forecast=forecast,
        forecast_chart=charts.of_counts("Runs to come by hour", [_ahead(hour, forecast) for hour in forecast.hours]),
        upcoming=upcoming.only("name", "description", "timezone", "next_run_at")[:NEXT_SHOWN],
    )


class LinkedTrouble(NamedTuple):
    entry: stats.Trouble
    url: str
    #: Each with the URL of its page.
    items: list[tuple[stats.Item, str]]


def _linked(pages: Pages, entry: stats.Trouble) -> LinkedTrouble:
    if entry.code == "dead_letters":
        url = pages.url("dead_letters", of=SchedulerExecution)
    elif entry.code in stats.troubles.KINDS:
        url = pages.url("changelist", state=entry.code)
    elif entry.items and (definition := entry.items[0].definition):
        url = pages.url("changelist", of=definition[0])
    elif entry.code == "crash_loop":
        url = pages.url("changelist", starts="always")
    else:
        url = pages.url("changelist", of=Process)

    def of(item: stats.Item) -> str:
        if item.definition:
            model, pk = item.definition
            return pages.url("change", pk, of=model)
        if item.execution_id:
            return pages.url("detail", item.execution_id, of=SchedulerExecution)
        return pages.url("detail", item.scheduler_id) if item.scheduler_id else url

    return LinkedTrouble(entry, url, [(item, of(item)) for item in entry.items])


def _bar(start: datetime, words: str, parts: list[tuple[str, float]]) -> charts.Bar:
    local = start.astimezone(wording.zone_of())
    return charts.Bar(f"{wording.stamp(start)}: {words}", parts, "" if local.hour % 6 else f"{local:%H:%M}")


def _runs(point: stats.Point) -> charts.Bar:
    other = point.skipped + point.cancelled
    words = f"{point.succeeded:,} succeeded, {point.failed:,} failed, {other:,} skipped or cancelled"
    return _bar(point.start, words, [("succeeded", point.succeeded), ("skipped", other), ("failed", point.failed)])


def _lateness(point: stats.Point) -> charts.Bar:
    if point.average_lateness is None or point.worst_lateness is None:
        return _bar(point.start, "no runs", [])
    mean, worst = point.average_lateness, point.worst_lateness
    words = f"{wording.span(mean)} late on average, {wording.span(worst)} at worst"
    return _bar(point.start, words, [("busy", mean), ("busy is-faint", max(worst - mean, 0))])


def _ahead(hour: stats.Upcoming, forecast: stats.Forecast) -> charts.Bar:
    piled = hour.peak if forecast.pile_ups and hour.peak >= forecast.pile_ups[-1].runs else 0
    words = f"{wording.counted(hour.runs, 'run')}, at most {hour.peak:,} in one minute"
    return _bar(hour.start, words, [("busy", hour.runs - piled), ("warn", piled)])
