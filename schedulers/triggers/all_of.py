"""`and`: inputs are held until every condition is met, and are then used up together."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from django.db.models import Count, Exists, OuterRef, QuerySet, Subquery, TextField
from django.db.models.functions import Cast

from schedulers import db
from schedulers.db import bulk
from schedulers.lifecycle.creation import Skip, SkipKind
from schedulers.models import HeldCause, Trigger
from schedulers.text import wording
from schedulers.timing import slots
from schedulers.triggers import types
from schedulers.triggers.inputs import TriggerInput
from schedulers.triggers.listeners import Listener

NEVER = datetime(9000, 1, 1, tzinfo=UTC)
#: For one condition. Past this, the oldest are dropped.
MOST_HELD = 10_000


class HeldInput(NamedTuple):
    """A `HeldCause`, with the cause as JSON."""

    trigger_id: int
    cause: str
    arrived_at: datetime
    expires_at: datetime | None
    is_time: bool = False
    slot: datetime | None = None


class Firing(NamedTuple):
    listener: Listener
    last: TriggerInput
    inputs: list[HeldInput]


def apply(line: Mapping[Listener, Sequence[TriggerInput]]) -> None:
    """Each listener's inputs are in the order of their times."""
    if not line:
        return
    met_until = _met_until([trigger.pk for listener in line for trigger in listener.triggers])
    firings: list[Firing] = []
    left = {listener: _combine(listener, its_inputs, met_until, firings) for listener, its_inputs in line.items()}

    # Read the stored inputs of each scheduler that fires. Read those of a time condition that has a new slot too, since
    # it holds only its newest.
    outdated = {trigger.pk for firing in firings for trigger in firing.listener.triggers}
    outdated |= {held.trigger_id for its in left.values() for held in its if held.is_time}
    stored = defaultdict(list)
    for held in read(HeldCause.objects.filter(trigger_id__in=outdated, used=False)).values():
        stored[held.trigger_id].append(held)

    def with_stored(listener: Listener, fresh: list[HeldInput], at: datetime) -> list[HeldInput]:
        earlier = [held for trigger in listener.triggers for held in stored.pop(trigger.pk, ())]
        return _still_valid(listener, earlier + fresh, at)

    for firing in firings:
        listener, last = firing.listener, firing.last
        live = sorted(with_stored(listener, firing.inputs, last.at), key=lambda held: held.arrived_at)
        # One input may have met two conditions. A time among them says which slot the run is for.
        slot = None if any(held.is_time for held in live) else last.slot
        listener.start(last.key, last.at, list(dict.fromkeys(held.cause for held in live)), slot)
    kept = [held for listener, its in left.items() for held in with_stored(listener, its, line[listener][0].at)]
    if outdated:
        HeldCause.objects.filter(trigger_id__in=outdated).delete()
    bulk.insert_rows(HeldCause, [held._asdict() for held in kept])


def _combine(
    listener: Listener, inputs: Sequence[TriggerInput], met_until: dict[int, datetime], firings: list[Firing]
) -> list[HeldInput]:
    """Adds to `firings`, and returns the inputs that are left over."""
    held: list[HeldInput] = []
    # What meets the same condition at the same moment, such as the files of one poll, is used up together.
    for (at, _), group in groupby(inputs, key=lambda item: (item.at, item.topics)):
        together = list(group)
        for trigger in listener.triggers:
            if meeting := [item for item in together if item.meets(trigger)]:
                held += [one for item in meeting for one in to_hold(listener, trigger, item)]
                met_until[trigger.pk] = max(held[-1].expires_at or NEVER, met_until.get(trigger.pk, at))
        if all(met_until.get(trigger.pk, at) > at for trigger in listener.triggers):
            firings.append(Firing(listener, together[-1], held))
            held = []
            for trigger in listener.triggers:
                del met_until[trigger.pk]
    return held


def to_hold(listener: Listener, trigger: Trigger, item: TriggerInput) -> list[HeldInput]:
    expiry = listener.periods.expiry(trigger, item.at, listener.scheduler.valid_for)
    slot = item.slot.at if item.slot and item.slot.scheduled else None
    return [HeldInput(trigger.pk, text, item.at, expiry, bool(trigger.schedule), slot) for text in item.texts]


def _met_until(trigger_ids: list[int]) -> dict[int, datetime]:
    """Until when each condition is met. Each costs two index lookups, however many inputs it holds."""
    held = HeldCause.objects.filter(trigger=OuterRef("pk"), used=False)
    last = held.filter(expires_at__isnull=False).order_by("-expires_at").values("expires_at")[:1]
    rows = Trigger.objects.filter(pk__in=trigger_ids).values_list(
        "pk", Exists(held.filter(expires_at=None)), Subquery(last)
    )
    return {pk: NEVER if lasting else expiry for pk, lasting, expiry in rows if lasting or expiry}


def read(held: QuerySet[HeldCause], most: int | None = None) -> dict[int, HeldInput]:
    """By id, oldest first."""
    columns = [name for name in HeldInput._fields if name != "cause"]
    rows = held.order_by("pk").values("id", *columns, text=Cast("cause", TextField()))[:most]
    return {row.pop("id"): HeldInput(cause=row.pop("text"), **row) for row in rows}


def _still_valid(listener: Listener, inputs: list[HeldInput], at: datetime) -> list[HeldInput]:
    """Drop expired inputs, and times that a newer time has replaced. Each dropped time is recorded as unmet."""
    newest = {held.trigger_id: held for held in inputs if held.is_time}
    valid = []
    for held in inputs:
        if (held.expires_at or NEVER) > at and newest.get(held.trigger_id, held) is held:
            valid.append(held)
        elif held.is_time:
            _record_unmet(listener, held)
    return valid


def record_unmet(listeners: Collection[Listener], now: datetime) -> None:
    """Record the times that have expired with another condition still awaited."""
    owners = {trigger.pk: listener for listener in listeners for trigger in listener.triggers if trigger.schedule}
    expired = read(HeldCause.objects.filter(trigger_id__in=owners, is_time=True, expires_at__lte=now))
    for held in expired.values():
        _record_unmet(owners[held.trigger_id], held)
    bulk.delete_rows(HeldCause, list(expired))


def _record_unmet(listener: Listener, time: HeldInput) -> None:
    met = _met_until([trigger.pk for trigger in listener.triggers])
    others = [trigger for trigger in listener.triggers if trigger.pk != time.trigger_id]
    lacking = [trigger for trigger in others if met.get(trigger.pk, time.arrived_at) <= time.arrived_at] or others
    awaited = wording.some_of((types.of(trigger.entry).describe(trigger) for trigger in lacking), 5)
    skip = Skip(SkipKind.UNMET, f"its time came and went, while it was still waiting until {awaited}.")
    listener.skip(f"{slots.key('unmet', time.arrived_at)}-{time.trigger_id}", time.arrived_at, [time.cause], skip)


def drop_excess(listeners: Collection[Listener], now: datetime) -> None:
    """Each input that is dropped gets a record that holds it."""
    owners = {trigger.pk: listener for listener in listeners for trigger in listener.triggers}
    unused = HeldCause.objects.filter(used=False)
    counts = unused.filter(trigger_id__in=db.numbers(owners)).values_list("trigger_id").annotate(count=Count("*"))
    for trigger_id, count in counts.filter(count__gt=MOST_HELD) if owners else ():
        dropped = read(unused.filter(trigger_id=trigger_id), count - MOST_HELD)
        skip = Skip(
            SkipKind.DROPPED,
            f"more than {MOST_HELD:,} inputs were waiting for its other conditions, and this was the oldest.",
        )
        for pk, held in dropped.items():
            owners[trigger_id].skip(f"dropped-{pk}", held.arrived_at, [held.cause], skip)
        bulk.delete_rows(HeldCause, list(dropped))
