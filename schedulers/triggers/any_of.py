"""`or`: each input starts a run, and a time condition is a deadline for the others."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from schedulers import db
from schedulers.db import bulk
from schedulers.lifecycle.creation import Skip, SkipKind
from schedulers.models import Period
from schedulers.triggers.inputs import ChainStart, TriggerInput
from schedulers.triggers.listeners import Listener
from schedulers.triggers.types import summary


def apply(inputs: Mapping[Listener, Sequence[TriggerInput]]) -> None:
    records = PeriodRecords(inputs)
    for listener, its_inputs in inputs.items():
        for item in its_inputs:
            if not listener.has_deadlines or item.origin is None:
                listener.start(item.key, item.at, item.texts, item.slot)
            elif item.causes[0]["type"] == "time":
                _deadline(listener, item, records)
            else:
                _cause(listener, item, item.origin, records)
    records.write()


class PeriodRecords:
    """The periods that these inputs may belong to, read in one query and written in two."""

    def __init__(self, inputs: Mapping[Listener, Sequence[TriggerInput]]) -> None:
        timed = [listener for listener in inputs if listener.has_deadlines]
        ends = {
            end
            for listener in timed
            for at in {item.origin.at for item in inputs[listener] if item.origin}
            for end in (listener.periods.latest(at), listener.periods.after(at))
            if end
        }
        stored = Period.objects.filter(scheduler__in=[listener.scheduler for listener in timed], deadline__in=ends)
        self._periods = {(period.scheduler_id, period.deadline): period for period in stored}
        self._changed: dict[tuple[int, datetime], Period] = {}

    def get(self, listener: Listener, deadline: datetime) -> Period | None:
        return self._periods.get((listener.scheduler.pk, deadline))

    def change(self, listener: Listener, deadline: datetime) -> Period:
        key = (listener.scheduler.pk, deadline)
        self._changed[key] = self._periods.setdefault(key, Period(scheduler_id=key[0], deadline=deadline))
        return self._changed[key]

    def write(self) -> None:
        new, known = [], []
        for period in self._changed.values():
            values = {"covered_by": period.covered_by, "awaits_latecomer": period.awaits_latecomer}
            if period.pk:
                known.append({"id": period.pk, **values})
            else:
                new.append({"scheduler_id": period.scheduler_id, "deadline": period.deadline, **values})
        bulk.insert_rows(Period, new)
        bulk.update_rows(Period, known)


def _deadline(listener: Listener, slot: TriggerInput, records: PeriodRecords) -> None:
    if period := records.get(listener, slot.at):
        listener.skip(
            slot.key,
            slot.at,
            slot.texts,
            Skip(SkipKind.COVERED, f"the deadline was not needed, as {period.covered_by}."),
        )
    else:
        records.change(listener, slot.at).awaits_latecomer = True
        listener.start(slot.key, slot.at, slot.texts)


def _cause(listener: Listener, item: TriggerInput, origin: ChainStart, records: PeriodRecords) -> None:
    missed_deadline = None if origin.scheduled else _just_missed(listener, origin.at, records)
    if deadline := missed_deadline or listener.periods.after(origin.at):
        had_a_run = records.get(listener, deadline) is not None
        period = records.change(listener, deadline)
        period.covered_by = period.covered_by or db.storable(summary(item.causes[0]), 1000)
        period.awaits_latecomer &= not missed_deadline
        if had_a_run and listener.scheduler.once_per_period:
            end = deadline.astimezone(listener.zone).isoformat()
            listener.skip(
                item.key, item.at, item.texts, Skip(SkipKind.PERIOD, f"the period up to {end} has had its run.")
            )
            return
    listener.start(item.key, item.at, item.texts, item.slot)


def _just_missed(listener: Listener, at: datetime, records: PeriodRecords) -> datetime | None:
    """The deadline that a file or event has just missed, if any. It then counts for that period, not the next."""
    deadline = listener.periods.latest(at)
    if deadline is None or at >= (listener.periods.halfway(deadline) or at):
        return None
    if period := records.get(listener, deadline):
        return deadline if period.awaits_latecomer else None
    # No beat has reached that deadline yet, and now it need not fire.
    return deadline if any(t.next_at and t.next_at <= deadline for t in listener.triggers) else None
