"""A year of outages, pauses and edits, checked against slots that cronsim works out."""

import random
from datetime import UTC, timedelta
from itertools import takewhile
from zoneinfo import ZoneInfo

import holidays
from cronsim import CronSim

from schedulers.models import Calendar, Scheduler
from schedulers.operations import schedules

SCHEDULES = ("30 2 * * *", "30 1,13 * * *", "0 */8 * * *", "0 9 * * 1-5", "0 0 1,15,L * *")
ZONES = ("America/New_York", "Europe/Berlin", "Australia/Sydney", "UTC")
HOLIDAYS = holidays.country_holidays("US")


class Ledger:
    """The slots that a scheduler owes, open and closed apart, since each kind is recorded in stretches."""

    def __init__(self, scheduler):
        self.scheduler = scheduler
        self.slots = {"open": [], "closed": []}

    def pass_time(self, start, end):
        scheduler = self.scheduler
        if not scheduler.status:
            return
        coming = CronSim(scheduler.schedule, start.astimezone(ZoneInfo(scheduler.timezone)))
        for slot in takewhile(lambda slot: slot.astimezone(UTC) <= end, coming):
            if slot.astimezone(UTC) > start and slot.astimezone(UTC) >= (scheduler.paused_until or start):
                closed = scheduler.calendar_id and (slot.weekday() >= 5 or slot.date() in HOLIDAYS)
                self.slots["closed" if closed else "open"].append(slot.astimezone(UTC))

    def check(self):
        for kind, slots in self.slots.items():
            runs = self.scheduler.executions.order_by("scheduled_for")
            position = 0
            for run in (run for run in runs if (run.skip_reason or "").startswith("closed") == (kind == "closed")):
                assert run.scheduled_for == slots[position]
                assert run.state == "succeeded" or run.skip_reason
                position += run.slot_count
            assert position == len(slots)


def test_every_slot_of_a_year_is_accounted_for_exactly_once(sim, make, settings):
    settings.ONBEAT_CATCH_UP_LIMIT = 3
    chance = random.Random(2030)
    calendar = Calendar.objects.create(name="US", country="US")
    ledgers = [
        Ledger(make(schedule=schedule, timezone=zone, missed=missed, overlap=overlap, calendar_id=calendar_id))
        for schedule, zone, missed, overlap, calendar_id in [
            (SCHEDULES[0], ZONES[0], "latest", "skip", None),
            (SCHEDULES[1], ZONES[1], "all", "queue", calendar.pk),
            (SCHEDULES[2], ZONES[2], "skip", "allow", None),
            (SCHEDULES[2], ZONES[0], "latest", "queue", calendar.pk),
        ]
    ]
    end = sim.now + timedelta(days=366)
    while sim.now < end:
        start, event, ledger = sim.now, chance.random(), chance.choice(ledgers)
        if event < 0.3:
            sim.jump(chance.uniform(60, 12 * 86_400))
        elif event < 0.5:
            sim.jump(chance.uniform(60, 2 * 86_400))
            sim.tick()
        else:
            sim.advance(chance.uniform(60, 86_400))
        for each in ledgers:
            each.pass_time(start, sim.now)

        change = chance.choice(
            [
                {"status": chance.random() < 0.6},
                {"status": True, "schedule": chance.choice(SCHEDULES)},
                {"timezone": chance.choice(ZONES)},
                {"paused_until": sim.now + timedelta(days=chance.uniform(0, 5))},
                {"description": str(event)},
            ]
        )
        if event > 0.8:
            Scheduler.objects.filter(pk=ledger.scheduler.pk).update(**change)
            sim.tick()
        else:
            schedules.update(ledger.scheduler, change)
        ledger.scheduler.refresh_from_db()

    sim.run()
    for ledger in ledgers:
        schedules.pause(ledger.scheduler)
        ledger.check()
    words = {
        (run.skip_reason or "ran").partition(":")[0] for each in ledgers for run in each.scheduler.executions.all()
    }
    assert words >= {"ran", "missed", "closed", "changed"}
