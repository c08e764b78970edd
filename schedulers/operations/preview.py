"""When a schedule or a whole scheduler will fire, and a sentence that says the same."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import Annotated, Literal

from pydantic import Field

from schedulers.errors import invalid
from schedulers.models import Calendar, Scheduler
from schedulers.planning.planner import plan_of, runs_left
from schedulers.process import clock
from schedulers.text import parsing, wording
from schedulers.text.parsing import Count, Fields, Id, Text, Time
from schedulers.timing import forms, plans, words, zones
from schedulers.timing.errors import TimingError, quote
from schedulers.timing.series import END

MAX_COUNT = 1000
SPAN_WITH_CALENDAR = timedelta(days=36_525)
CLOSED_DAY = {
    "skip": "except on days when {} is closed",
    "next": "or on the next open day when {} is closed",
    "previous": "or on the previous open day when {} is closed",
}


class WindowFields(Fields):
    after: Time | None = Field(None, description="Firings strictly after this. The default is now.")
    count: Annotated[Count, Field(ge=1, le=MAX_COUNT)] = 5


class PreviewFields(WindowFields):
    schedule: Text = Field(description="A cron expression.", examples=["0 8 * * MON-FRI"])
    timezone: Annotated[Text, Field(max_length=64)] | None = Field(None, description="An IANA name.")
    calendar_id: Id | None = None
    closed_day: Literal["skip", "next", "previous"] = "skip"


@dataclass(frozen=True)
class Preview:
    description: str
    #: In UTC.
    next: list[datetime]
    timezone: str


def of_expression(values: Mapping[str, object]) -> Preview:
    """`values` has the fields of `PreviewFields`."""
    asked = parsing.parse(PreviewFields, values)
    scheduler = Scheduler(schedule=asked.schedule or " ", timezone=asked.timezone or "", closed_day=asked.closed_day)
    if asked.calendar_id:
        scheduler.calendar = Calendar.objects.filter(pk=asked.calendar_id).first()
        if scheduler.calendar is None:
            raise invalid("calendar_id", f"There is no calendar with the id {asked.calendar_id}.")
    found = of_scheduler(scheduler, {"after": asked.after, "count": asked.count})
    if not found.next and not upcoming(scheduler, 1):
        raise invalid("schedule", "It will never fire from now on.")
    return found


def of_scheduler(scheduler: Scheduler, window: Mapping[str, object] | None = None) -> Preview:
    """For a scheduler that is stored or not. `window` has the fields of `WindowFields`."""
    asked = parsing.parse(WindowFields, window or {})
    with parsing.timing_errors():
        zone = zones.zone(scheduler.zone_name)
        firings = upcoming(scheduler, asked.count, asked.after and zones.moment(asked.after, zone))
    return Preview(in_words(scheduler), firings, zone.key)


def upcoming(scheduler: Scheduler, count: int, after: datetime | None = None) -> list[datetime]:
    """Its next firings if it is enabled, with jitter once it has an id. Raises TimingError."""
    plan, late = plan_of(scheduler), plans.offset(scheduler.pk, scheduler.jitter)
    start = after - late if after else max(clock.now() - late, scheduler.planned_after or plan.opens)
    left = runs_left(scheduler)
    # Under a calendar the search is limited: each year's holidays take time to compute, and far-off ones are unknown.
    until = min(start, END - SPAN_WITH_CALENDAR) + SPAN_WITH_CALENDAR if plan.calendar else END
    return [slot + late for slot in islice(plan.slots(start, until), count if left is None else min(count, left))]


def in_words(scheduler: Scheduler) -> str:
    """Its schedule, date, calendar and bounds, or "" if it has no time. It never raises.

    For a list, select the related calendar and this makes no query.
    """
    if scheduler.stay_alive:
        return "Always on"
    if not scheduler.schedule and not scheduler.date_time:
        return ""
    try:
        zone = zones.zone(scheduler.zone_name)
        parts = [words.describe(scheduler.schedule)] if scheduler.schedule else []
        plans.offset(scheduler.pk, scheduler.jitter)
    except TimingError as error:
        return f"Not valid: {error.field} {quote(getattr(scheduler, error.field))}"

    def local(at: datetime) -> str:
        return wording.full_time(at, zone.key, with_zone=False)

    with suppress(Calendar.DoesNotExist):
        if parts and scheduler.calendar:
            parts.append(CLOSED_DAY.get(scheduler.closed_day, CLOSED_DAY["skip"]).format(scheduler.calendar))
    if scheduler.date_time:
        parts.append(f"{'and once' if parts else 'Once'} at {local(scheduler.date_time)}")
    paused = scheduler.paused_until if scheduler.paused_until and scheduler.paused_until > clock.now() else None
    bounds = (("from", scheduler.start_at), ("until", scheduler.end_at), ("paused until", paused))
    parts += [f"{word} {local(at)}" for word, at in bounds if at]
    if scheduler.max_runs:
        parts.append("at most once" if scheduler.max_runs == 1 else f"at most {scheduler.max_runs:,} times")
    if scheduler.jitter:
        parts.append(f"up to {words.duration(scheduler.jitter)} late")
    return ", ".join(parts)


def form_of(scheduler: Scheduler) -> forms.Form | None:
    """The simple form (`every`) that the scheduler's schedule was made from, if any."""
    return forms.holding(scheduler.every, scheduler.schedule)
