"""The firing loop: due rows become executions, and their cursors move on, in one transaction for each batch."""

from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any

from django.db.models import F, TextField
from django.db.models.functions import Cast

from schedulers import clock, database, params, planning, signals
from schedulers.conf import TIMEZONE
from schedulers.lifecycle import admission, creation
from schedulers.lifecycle.creation import NewRun
from schedulers.loops import Loop
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.presence import Presence
from schedulers.timing import expressions, slots, zones

BATCH = 1000
INSTANT = timedelta(microseconds=1)
COLUMNS = (
    *creation.SCHEDULER_COLUMNS,
    *("schedule", "date_time", "timezone", "next_run_at", "planned_after", "problem", "unplanned", "params_text"),
)


class Firing(Loop):
    def __init__(self, presence: Presence | None = None) -> None:
        self.presence = presence

    def tick(self, now: datetime) -> float:
        slot, waiting = earliest()
        if waiting and waiting <= now:
            admission.release_due(now)
        fired = fire_batch(now) if slot and slot <= now else 0
        if self.presence:
            self.presence.ticked(now)
        if fired or (waiting and waiting <= now):
            return 0.0 if fired else 0.005
        # Cron slots fall on whole seconds, so waking on them finds even a scheduler saved a moment ago on time.
        wake = min(filter(None, [slot, waiting, now.replace(microsecond=0) + timedelta(seconds=1)]))
        # A due row that another transaction holds is looked at again shortly.
        return max(0.0, wake.timestamp() - clock.timestamp()) if wake > now else 0.02


def earliest() -> tuple[datetime | None, datetime | None]:
    """When the next slot is due, and when the next waiting execution is."""
    first_due = f"SELECT due_at, 1 FROM {database.table(SchedulerExecution)} WHERE phase = '{{}}' ORDER BY 1 LIMIT 1"
    parts = [
        f"SELECT next_run_at, 0 FROM {database.table(Scheduler)} WHERE next_run_at IS NOT NULL ORDER BY 1 LIMIT 1",
        first_due.format("later"),
        first_due.format("backoff"),
    ]
    rows = database.query(" UNION ALL ".join(f"SELECT * FROM ({part}) p{n}" for n, part in enumerate(parts)))
    slot, waiting = ([database.aware(at) for at, kind in rows if kind == wanted] for wanted in (0, 1))
    return min(slot, default=None), min(waiting, default=None)


def fire_batch(now: datetime) -> int:
    """Returns how many due rows it dealt with."""
    due = Scheduler.objects.filter(next_run_at__lte=now).annotate(params_text=Cast(F("params"), TextField()))
    slots_due = cache(partial(_due, now=now))
    with database.short_transaction():
        locked = due.order_by("next_run_at").select_for_update(skip_locked=True)
        rows = list(locked.values_list(*COLUMNS, named=True)[:BATCH])
        if changed := [row.id for row in rows if row.unplanned]:
            planning.adopt(list(Scheduler.objects.filter(pk__in=changed)), now - timedelta(seconds=1))

        runs: list[NewRun] = []
        cursors, spent = [], []
        for row in rows:
            if row.unplanned:
                continue
            date_pending = row.date_time is not None and row.date_time >= row.next_run_at
            following = [row.date_time] if date_pending and row.date_time > now else []
            fired: tuple[datetime, ...] = ()
            if row.schedule:
                # When the cursor stands at the date, it is not itself a cron slot.
                floor = max(row.planned_after, row.next_run_at - INSTANT) if row.next_run_at == row.date_time else None
                found = slots_due(row.schedule, row.timezone, row.next_run_at, floor)
                runs += _cron_runs(row, found)
                following.append(found.next)
                fired = found.run
            if date_pending and row.date_time <= now:
                if row.date_time not in fired:
                    runs.append(_run(row, "date", row.date_time))
                if not row.schedule:
                    spent.append(row.id)
            cursors.append(
                {"id": row.id, "next_run_at": min(filter(None, following), default=None), "planned_after": now}
            )

        creation.create_slots(runs, now)
        database.update_rows(Scheduler, cursors)
        _disable(spent)
    return len(rows)


def _due(schedule: str, timezone: str, cursor: datetime, floor: datetime | None, now: datetime) -> slots.Due:
    expression, zone = expressions.parse(schedule), zones.zone(timezone or TIMEZONE())
    first = expression.next_after(floor, zone) if floor else cursor
    return slots.due(expression, zone, first, now) if first and first <= now else slots.Due((), None, first)


def _cron_runs(row: Any, found: slots.Due) -> list[NewRun]:
    runs = []
    if gap := found.missed:
        missed = _run(row, "cron", gap.first)
        missed.skip_reason = f"missed: {gap.count} slot(s) up to {gap.last.isoformat()} passed while no beat ran."
        missed.slot_count = gap.count
        runs.append(missed)
    return runs + [_run(row, "cron", slot) for slot in found.run]


def _run(row: Any, cause: str, slot: datetime) -> NewRun:
    if row.problem:
        return NewRun(row, slots.key(cause, slot), cause, slot, "{}", skip_reason=f"invalid: {row.problem}")
    return NewRun(row, slots.key(cause, slot), cause, slot, params.render(row.params_text, row, slot))


def _disable(ids: list[int]) -> None:
    """One-time schedulers switch themselves off."""
    if not ids:
        return
    spent = Scheduler.objects.filter(pk__in=ids)
    spent.update(status=False, planned_status=False, version=F("version") + 1)
    for scheduler in spent if signals.schedule_disabled.receivers else ():
        database.after_commit(partial(signals.send, signals.schedule_disabled, scheduler=scheduler))
