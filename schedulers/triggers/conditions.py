"""The entries of `Scheduler.triggers` as rows. Whoever changes them holds the scheduler's lock."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from django.core.exceptions import ValidationError

from schedulers import db
from schedulers.db import bulk
from schedulers.models import HeldCause, Period, Scheduler, Trigger
from schedulers.models.columns import json_text
from schedulers.text.json_types import JsonObject
from schedulers.triggers import matching, types
from schedulers.triggers.periods import Periods

COLUMNS = [field.attname for field in Trigger._meta.concrete_fields if not field.primary_key]
#: A change to one of these moves slots or expiries.
TIMING = {"triggers", "trigger_mode", "valid_for", "timezone", "status", "paused_until", "stage"}


def row(entry: JsonObject) -> Trigger:
    """An entry that has been checked, as a row that is not stored."""
    copied = {column: entry[column] for column in ("step", "watcher_id", "schedule") if column in entry}
    return Trigger(entry=entry, topic=types.of(entry).topic(), upstream_id=entry.get("scheduler_id"), **copied)


def identity(trigger: Trigger) -> tuple[str, str]:
    """Two conditions that agree in this are met by the same inputs."""
    return trigger.topic, matching.spelled(trigger.entry.get("match"))


def rows(scheduler: Scheduler) -> list[Trigger]:
    return [row(entry) for entry in scheduler.triggers or ()]


def create(schedulers: Sequence[Scheduler], now: datetime) -> None:
    """Store the conditions of schedulers that have none stored."""
    bulk.insert_rows(Trigger, [_values(t, scheduler, now) for scheduler in schedulers for t in rows(scheduler)])


def update(all_edits: Sequence[tuple[Scheduler, Mapping[str, object]]], now: datetime) -> None:
    """Follow edits, each a scheduler and the fields that have changed. A condition that stays keeps what it holds."""
    # Even a row that is not valid can be paused, so a pause plans nothing.
    edits = [(s, changed) for s, changed in all_edits if changed.keys() & TIMING and changed != {"status": False}]
    if not edits:
        return
    stored = defaultdict(list)
    for trigger in Trigger.objects.filter(scheduler_id__in=db.numbers(s.pk for s, _ in edits)):
        stored[trigger.scheduler_id].append(trigger)
    gone, new, moved, reset, emptied = [], [], [], [], []
    expiring: dict[int, Callable[[datetime], datetime | None]] = {}
    for scheduler, changed in edits:
        wanted = {identity(trigger): trigger for trigger in rows(scheduler)}
        kept = [trigger for trigger in stored[scheduler.pk] if identity(trigger) in wanted]
        gone += [trigger.pk for trigger in stored[scheduler.pk] if trigger not in kept]
        known = set(map(identity, kept))
        new += [_values(trigger, scheduler, now) for key, trigger in wanted.items() if key not in known]
        if changed.keys() & {"timezone", "status", "paused_until", "stage"}:
            moved += [{"id": t.pk, "next_at": _next(t, scheduler, now)} for t in kept if t.schedule]
        if "trigger_mode" in changed or not wanted:
            reset.append(scheduler.pk)
        if scheduler.trigger_mode == "or" or len(wanted) == 1:
            emptied += [trigger.pk for trigger in kept]
        elif changed.keys() & {"triggers", "valid_for", "timezone"}:
            periods = Periods.of(scheduler, list(wanted.values()))
            expiring |= {t.pk: partial(_expiry, periods, t, scheduler) for t in kept}
    HeldCause.objects.filter(trigger_id__in=db.numbers(gone + emptied)).delete()
    bulk.delete_rows(Trigger, gone)
    bulk.insert_rows(Trigger, new)
    bulk.update_rows(Trigger, moved)
    if reset:
        Period.objects.filter(scheduler_id__in=db.numbers(reset)).delete()
    if expiring:
        live = HeldCause.objects.filter(trigger_id__in=db.numbers(expiring)).exclude(expires_at__lte=now)
        held = live.values_list("pk", "trigger_id", "arrived_at")
        bulk.update_rows(HeldCause, [{"id": pk, "expires_at": expiring[of](at)} for pk, of, at in held])


def _expiry(periods: Periods, trigger: Trigger, scheduler: Scheduler, arrived_at: datetime) -> datetime | None:
    return periods.expiry(trigger, arrived_at, scheduler.valid_for)


def out_of_step(schedulers: Sequence[Scheduler]) -> set[int]:
    """Those whose `triggers` plain SQL has changed, so that other conditions are stored than they name."""
    stored = defaultdict(list)
    for trigger in Trigger.objects.filter(scheduler_id__in=db.numbers(s.pk for s in schedulers)):
        stored[trigger.scheduler_id].append(identity(trigger))
    return {scheduler.pk for scheduler in schedulers if _named(scheduler.triggers) != sorted(stored[scheduler.pk])}


def _named(entries: object) -> list[tuple[str, str]] | None:
    """The identities of entries that have not been checked, or None if they cannot be read."""
    if not isinstance(entries, list):
        return [] if entries is None else None
    try:
        return sorted(identity(row(types.parse(values).entry())) for values in entries)
    except ValidationError:
        return None


def _values(trigger: Trigger, scheduler: Scheduler, now: datetime) -> dict[str, Any]:
    trigger.scheduler_id, trigger.next_at = scheduler.pk, _next(trigger, scheduler, now)
    return {column: getattr(trigger, column) for column in COLUMNS} | {"entry": json_text(trigger.entry)}


def _next(trigger: Trigger, scheduler: Scheduler, now: datetime) -> datetime | None:
    return Periods.of(scheduler, [trigger]).after(now)
