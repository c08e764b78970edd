"""Which of a scheduler's conditions are met, since when, and which are awaited."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from django.db.models import Count, Max, Min, Q

from schedulers.models import HeldCause, Period, Scheduler, Trigger
from schedulers.process import clock
from schedulers.text import wording
from schedulers.text.json_types import JsonObject
from schedulers.triggers import joins, pairing, types


@dataclass(frozen=True)
class Condition:
    #: As in `Scheduler.triggers`.
    trigger: JsonObject
    #: Such as "load succeeds".
    description: str
    #: Only an `and` keeps a condition met. Under `or` it fires at once, and is awaited again.
    met: bool
    met_since: datetime | None
    expires_at: datetime | None
    #: How many inputs the next run will be given.
    inputs: int
    #: A time condition's next slot.
    next_at: datetime | None
    #: What keeps it from being met, if anything is known to.
    obstacle: str
    #: All of the above in words.
    sentence: str


def of(scheduler: Scheduler, now: datetime | None = None) -> list[Condition]:
    if not scheduler.triggers:
        return []
    now = now or clock.now()
    stored = list(Trigger.objects.filter(scheduler=scheduler).select_related("upstream", "watcher").order_by("pk"))
    live = Q(expires_at__isnull=True) | Q(expires_at__gt=now)
    held = HeldCause.objects.filter(trigger__scheduler=scheduler, used=False).values("trigger_id")
    totals = held.annotate(count=Count("pk", filter=live), since=Min("arrived_at", filter=live), end=Max("expires_at"))
    inputs = {row["trigger_id"]: row for row in totals}
    covered = dict(Period.objects.filter(scheduler=scheduler, deadline__gt=now).values_list("deadline", "covered_by"))

    states, zone = [], scheduler.zone_name
    for trigger in stored:
        condition = types.of(trigger.entry)
        description = condition.describe(trigger)
        row: Any = inputs.get(trigger.pk, {"count": 0, "since": None, "end": None})
        obstacle = "" if row["count"] else condition.obstacle(trigger)
        next_at = trigger.next_at if scheduler.status else None
        if row["count"]:
            until = f", until {wording.full_time(row['end'], zone)}" if row["end"] else ""
            words = f"Met since {wording.full_time(row['since'], zone)}{until}: {description}."
        else:
            words = f"Awaited: {description}."
            if next_at:
                skipped = f", and will be skipped: {covered[next_at]}" if next_at in covered else ""
                words += f" That is next at {wording.full_time(next_at, zone)}{skipped}."
            elif row["end"]:
                words += f" Its last input expired at {wording.full_time(row['end'], zone)}."
        expires_at = row["end"] if row["count"] else None
        sentence = f"{words} {obstacle}".strip()
        met = bool(row["count"])
        states.append(
            Condition(
                trigger=trigger.entry,
                description=description,
                met=met,
                met_since=row["since"],
                expires_at=expires_at,
                inputs=row["count"],
                next_at=next_at,
                obstacle=obstacle,
                sentence=sentence,
            )
        )
    return states


class WaitingSlot(NamedTuple):
    slot: datetime
    #: Such as "load succeeds for 2030-01-08 02:00 UTC".
    lacks: str


def waiting_slots(scheduler: Scheduler, now: datetime, *, near: datetime | None = None) -> list[WaitingSlot]:
    """For an `and` of scheduled jobs: the newest slots that lack an input, or else the one `near` a time if it does."""
    stored = {trigger.pk: trigger for trigger in scheduler.conditions.select_related("upstream").order_by("pk")}
    needs_all = scheduler.trigger_mode == Scheduler.TriggerMode.AND and len(stored) > 1
    if (
        not needs_all
        or (paired := pairing.pairings({scheduler.pk: list(stored.values())}, now).get(scheduler.pk)) is None
    ):
        return []
    held = joins.Held(paired, now)
    found = []
    for waiting in filter(None, [held.lack(paired.lead.nearest(near))]) if near else islice(held.waiting(), 5):
        lacks = (
            f"{types.of(stored[pk].entry).describe(stored[pk])} for {wording.full_time(slot, scheduler.zone_name)}"
            for pk, slot in waiting.lacking.items()
        )
        found.append(WaitingSlot(waiting.slot, " and ".join(lacks)))
    return found
