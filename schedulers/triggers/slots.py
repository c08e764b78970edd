"""The slots of time conditions that have come."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from schedulers.conf import CATCH_UP_LIMIT
from schedulers.db import bulk
from schedulers.lifecycle.creation import Skip, SkipKind
from schedulers.models import Trigger
from schedulers.text import wording
from schedulers.timing import plans
from schedulers.timing.series import INSTANT
from schedulers.timing.slots import key
from schedulers.triggers.inputs import ChainStart, TriggerInput
from schedulers.triggers.listeners import Listener


def take(listeners: Sequence[Listener], now: datetime) -> dict[Listener, list[TriggerInput]]:
    """Move the cursors on. Returns the slots that count, oldest first; those that `missed` passes over are recorded."""
    line: dict[Listener, list[TriggerInput]] = defaultdict(list)
    cursors = []
    for listener in listeners:
        for trigger in listener.triggers:
            if trigger.next_at and trigger.next_at <= now:
                line[listener] += _due(listener, trigger, trigger.next_at, now) if listener.active else []
                trigger.next_at = plans.build(trigger.schedule, listener.zone).next_after(now)
                cursors.append({"id": trigger.pk, "next_at": trigger.next_at})
        if not listener.needs_all:
            # Two deadlines at one time are one.
            line[listener] = list({slot.at: slot for slot in line[listener]}.values())
        line[listener].sort(key=lambda slot: slot.at)
    bulk.update_rows(Trigger, cursors)
    return line


def _due(listener: Listener, trigger: Trigger, cursor: datetime, now: datetime) -> list[TriggerInput]:
    scheduler = listener.scheduler
    plan = plans.build(trigger.schedule, listener.zone, end_at=scheduler.end_at, paused_until=listener.opens)
    # The zone, or its rules, may have changed since the cursor was set.
    first = plan.next_after(cursor - INSTANT)
    if first is None or first > now:
        return []
    due = plan.due(first, first - INSTANT, now, scheduler.missed, CATCH_UP_LIMIT())
    for gap in due.passed:
        last = gap.last.isoformat()
        skip = Skip(
            SkipKind.MISSED,
            f"{wording.counted(gap.size, 'slot')} of {trigger.schedule} up to {last} passed while no beat ran.",
        )
        listener.skip(f"{key('missed', gap.first)}-{trigger.pk}", gap.first, [], skip, gap.size)
    cause = {"type": "time", "schedule": trigger.schedule, "deadline": listener.has_deadlines}
    return [
        TriggerInput(
            key("time", at), [trigger.topic], [cause | {"at": at.isoformat()}], at, ChainStart(at, scheduled=True)
        )
        for at, _ in due.run
    ]
