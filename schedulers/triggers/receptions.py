"""What each file and event started, or why it started nothing. It is recorded at the time, since schedulers change."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from django.db.models import Max

from schedulers import db
from schedulers.db import bulk
from schedulers.models import Event, Reception, Scheduler, SchedulerExecution, WatchedFile
from schedulers.triggers import topics
from schedulers.triggers.inputs import TriggerInput
from schedulers.triggers.listeners import Listener
from schedulers.triggers.types import Cause

RECORDED = ("event", "watcher")
UNHEARD = "No scheduler listened for it."
HELD = "It met one condition, and the others were not met."


@dataclass(frozen=True)
class TriggerOutcome:
    """What one scheduler made of a file or an event: an execution, or the reason for none."""

    scheduler_id: int | None
    #: Its name, unless it has been deleted.
    scheduler: str | None
    execution_id: int | None
    state: str | None
    reason: str

    @property
    def started(self) -> bool:
        return self.state not in (None, "skipped")


class _Entry(NamedTuple):
    cause: Cause
    scheduler_id: int | None
    execution_key: str = ""
    reason: str = ""


def record_unheard(causes: Iterable[Cause]) -> None:
    _record(_Entry(cause, None, reason=UNHEARD) for cause in causes)


def record_waiting(listeners: Sequence[Listener], addressed: Mapping[int, Sequence[TriggerInput]]) -> None:
    """For the inputs that make no run by themselves. If an `and` uses one, the record of that run replaces this."""
    _record(
        _Entry(cause, listener.scheduler.pk, reason=reason)
        for listener in listeners
        for item in addressed[listener.scheduler.pk]
        if item.causes[0]["type"] in RECORDED and (reason := listener.refusal(item) or (listener.needs_all and HELD))
        for cause in item.causes
    )


def record_runs(listeners: Sequence[Listener]) -> None:
    _record(
        _Entry(cause, listener.scheduler.pk, execution_key=run.key)
        for listener in listeners
        if any(trigger.entry["type"] in RECORDED for trigger in listener.triggers)
        for run in listener.runs
        for cause in json.loads(run.inputs or "[]")
    )


def of_events(events: Sequence[Event]) -> list[list[TriggerOutcome]]:
    return _outcomes([topics.digest(event.pk) for event in events])


def of_files(files: Sequence[WatchedFile]) -> list[list[TriggerOutcome]]:
    """The outcomes of each file's latest firing. A file that has changed since, and is waiting, has none."""
    return _outcomes([topics.digest(file.watcher_id, file.name) if file.state == "fired" else "" for file in files])


def _record(found: Iterable[_Entry]) -> None:
    rows = [
        {
            "subject": _subject(entry.cause),
            "arrived_at": datetime.fromisoformat(entry.cause["at"]),
            "scheduler_id": entry.scheduler_id,
            "execution_key": entry.execution_key,
            "reason": entry.reason,
        }
        for entry in found
        if entry.cause["type"] in RECORDED
    ]
    bulk.insert_rows(Reception, rows)


def _subject(cause: Cause) -> str:
    if cause["type"] == "event":
        return topics.digest(cause["event_id"])
    return topics.digest(cause["watcher_id"], db.storable(cause["name"], 4096))


def _outcomes(subjects: Sequence[str]) -> list[list[TriggerOutcome]]:
    """An empty list means that nothing is on record: it has yet to be passed on, or its records have been pruned."""
    stored = Reception.objects.filter(subject__in=subjects)
    # A file may have fired many times.
    last = dict(stored.values_list("subject").annotate(Max("arrived_at")))
    latest = {
        (row.subject, row.scheduler_id): row
        for row in stored.filter(arrived_at__in=set(last.values())).order_by("pk")
        if row.arrived_at == last[row.subject]
    }
    ids = db.numbers({scheduler_id for _, scheduler_id in latest if scheduler_id})
    names = {row.pk: str(row) for row in Scheduler.objects.filter(pk__in=ids).only("name", "description")}
    made = SchedulerExecution.objects.filter(
        scheduler_id__in=ids, execution_key__in={row.execution_key for row in latest.values()}
    )
    runs = {(run.scheduler_id, run.execution_key): run for run in made.defer("params", "inputs", "result")}
    found = defaultdict(list)
    for (subject, scheduler_id), row in latest.items():
        run = runs.get((scheduler_id, row.execution_key))
        reason = (run.skip_reason or "") if run else row.reason or "Its run has been pruned."
        found[subject].append(
            TriggerOutcome(
                scheduler_id, names.get(scheduler_id or 0), run.pk if run else None, run.state if run else None, reason
            )
        )
    return [found[subject] for subject in subjects]
