"""The entries of `Scheduler.triggers` as rows. Whoever changes them holds the scheduler's lock."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial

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

Identity = tuple[str, str]


def row(entry: JsonObject) -> Trigger:
    """An entry that has been checked, as a row that is not stored."""
    copied = {column: entry[column] for column in ("step", "watcher_id", "schedule") if column in entry}
    return Trigger(entry=entry, topic=types.of(entry).topic(), upstream_id=entry.get("scheduler_id"), **copied)


def identity(topic: str, entry: JsonObject) -> Identity:
    """Two conditions that agree in this are met by the same inputs."""
    return topic, matching.spelled(entry["match"]) if entry.get("match") else ""


def rows(scheduler: Scheduler) -> list[Trigger]:
    return [row(entry) for entry in scheduler.triggers or ()]


class Wanted:
    """A checked scheduler's conditions. Making this takes longer than storing them, so do it before taking a lock."""

    def __init__(self, scheduler: Scheduler, changed: Collection[str] = ()) -> None:
        """`changed` names the fields that an edit changes."""
        self.scheduler, self.changed = scheduler, frozenset(changed)
        self.triggers = {identity(t.topic, t.entry): t for t in rows(scheduler)}
        self._values = {
            key: {column: getattr(t, column) for column in COLUMNS} | {"entry": json_text(t.entry)}
            for key, t in self.triggers.items()
        }

    @classmethod
    def after_edit(cls, scheduler: Scheduler, changed: Mapping[str, object]) -> "Wanted | None":
        """None if the edit leaves the stored conditions as they are."""
        # Even a row that is not valid can be paused, so a pause plans nothing.
        matters = changed.keys() & TIMING and changed != {"status": False}
        return cls(scheduler, changed) if matters and (scheduler.triggers or "triggers" in changed) else None

    def values(self, key: Identity, now: datetime) -> bulk.Row:
        return self._values[key] | {"scheduler_id": self.scheduler.pk, "next_at": self.next_at(key, now)}

    def next_at(self, key: Identity, now: datetime) -> datetime | None:
        trigger = self.triggers[key]
        return Periods.of(self.scheduler, [trigger]).after(now) if trigger.schedule else None


def create(batch: Iterable[Wanted], now: datetime) -> None:
    """Store the conditions of schedulers that have none stored."""
    bulk.insert_rows(Trigger, [wanted.values(key, now) for wanted in batch for key in wanted.triggers])


def update(edits: Iterable[Wanted | None], now: datetime) -> None:
    """Follow edits. A condition that stays keeps what it holds."""
    if not (batch := list(filter(None, edits))):
        return
    stored = _stored(wanted.scheduler for wanted in batch)
    gone, new, moved, reset, emptied = [], [], [], [], []
    expiring: dict[int, Callable[[datetime], datetime | None]] = {}
    for wanted in batch:
        scheduler, changed, triggers = wanted.scheduler, wanted.changed, wanted.triggers
        kept = {pk: key for pk, key in stored[scheduler.pk].items() if key in triggers}
        gone += [pk for pk in stored[scheduler.pk] if pk not in kept]
        known = set(kept.values())
        new += [wanted.values(key, now) for key in triggers if key not in known]
        if changed & {"timezone", "status", "paused_until", "stage"}:
            moved += [{"id": pk, "next_at": wanted.next_at(k, now)} for pk, k in kept.items() if triggers[k].schedule]
        if "trigger_mode" in changed or not triggers:
            reset.append(scheduler.pk)
        if scheduler.trigger_mode == "or" or len(triggers) == 1:
            emptied += list(kept)
        elif changed & {"triggers", "valid_for", "timezone"}:
            periods = Periods.of(scheduler, list(triggers.values()))
            expiring |= {pk: partial(_expiry, periods, triggers[key], scheduler) for pk, key in kept.items()}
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


def delete(scheduler_ids: Collection[int]) -> None:
    """For schedulers that are being deleted. Django's cascade would make an instance of each condition."""
    ids = list(Trigger.objects.filter(scheduler_id__in=db.numbers(scheduler_ids)).values_list("pk", flat=True))
    if ids:
        HeldCause.objects.filter(trigger_id__in=db.numbers(ids)).delete()
        bulk.delete_rows(Trigger, ids)


def _stored(schedulers: Iterable[Scheduler]) -> dict[int, dict[int, Identity]]:
    """By scheduler and condition."""
    found: dict[int, dict[int, Identity]] = defaultdict(dict)
    chosen = f"{db.table(Trigger)} WHERE scheduler_id IN ({db.listed([0, *(s.pk for s in schedulers)])})"
    for pk, scheduler_id, topic, entry in db.query(f"SELECT id, scheduler_id, topic, entry FROM {chosen}"):
        found[scheduler_id][pk] = identity(topic, json.loads(entry))
    return found


def _expiry(periods: Periods, trigger: Trigger, scheduler: Scheduler, arrived_at: datetime) -> datetime | None:
    return periods.expiry(trigger, arrived_at, scheduler.valid_for)


def out_of_step(schedulers: Sequence[Scheduler]) -> set[int]:
    """Those whose `triggers` plain SQL has changed, so that other conditions are stored than they name."""
    stored = _stored(schedulers)
    return {s.pk for s in schedulers if _named(s.triggers) != sorted(stored[s.pk].values())}


def _named(entries: object) -> list[Identity] | None:
    """The identities of entries that have not been checked, or None if they cannot be read."""
    if not isinstance(entries, list):
        return [] if entries is None else None
    try:
        return sorted(identity(condition.topic(), condition.entry()) for condition in map(types.parse, entries))
    except ValidationError:
        return None
