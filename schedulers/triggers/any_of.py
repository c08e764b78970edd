"""`or`: each arrival starts a run, and a time condition is a deadline for the others."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from schedulers import bulk, database
from schedulers.models import Period
from schedulers.triggers.arrivals import Arrival, Origin, summary
from schedulers.triggers.listeners import Listener


def apply(arrivals: Mapping[Listener, Sequence[Arrival]]) -> None:
    ledger = Ledger(arrivals)
    for listener, its_arrivals in arrivals.items():
        for arrival in its_arrivals:
            if not listener.has_deadlines or arrival.origin is None:
                listener.start(arrival.key, arrival.at, arrival.texts)
            elif arrival.causes[0]["type"] == "time":
                _deadline(listener, arrival, ledger)
            else:
                _cause(listener, arrival, arrival.origin, ledger)
    ledger.write()


class Ledger:
    """The periods that these arrivals may belong to, read in one query and written in two."""

    def __init__(self, arrivals: Mapping[Listener, Sequence[Arrival]]) -> None:
        timed = [listener for listener in arrivals if listener.has_deadlines]
        ends = {
            end
            for listener in timed
            for at in {arrival.origin.at for arrival in arrivals[listener] if arrival.origin}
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


def _deadline(listener: Listener, slot: Arrival, ledger: Ledger) -> None:
    if period := ledger.get(listener, slot.at):
        listener.skip(slot.key, slot.at, slot.texts, f"covered: the deadline was not needed, as {period.covered_by}.")
    else:
        ledger.change(listener, slot.at).awaits_latecomer = True
        listener.start(slot.key, slot.at, slot.texts)


def _cause(listener: Listener, arrival: Arrival, origin: Origin, ledger: Ledger) -> None:
    missed_deadline = None if origin.scheduled else _just_missed(listener, origin.at, ledger)
    if deadline := missed_deadline or listener.periods.after(origin.at):
        had_a_run = ledger.get(listener, deadline) is not None
        period = ledger.change(listener, deadline)
        period.covered_by = period.covered_by or database.storable(summary(arrival.causes[0]), 1000)
        period.awaits_latecomer &= not missed_deadline
        if had_a_run and listener.scheduler.once_per_period:
            end = deadline.astimezone(listener.zone).isoformat()
            listener.skip(arrival.key, arrival.at, arrival.texts, f"period: the period up to {end} has had its run.")
            return
    listener.start(arrival.key, arrival.at, arrival.texts)


def _just_missed(listener: Listener, at: datetime, ledger: Ledger) -> datetime | None:
    """The deadline whose latecomer a file or event is, if any."""
    deadline = listener.periods.latest(at)
    if deadline is None or at >= (listener.periods.halfway(deadline) or at):
        return None
    if period := ledger.get(listener, deadline):
        return deadline if period.awaits_latecomer else None
    # No beat has reached that deadline yet, and now it need not fire.
    return deadline if any(t.next_at and t.next_at <= deadline for t in listener.triggers) else None
