"""Which slots of several upstream schedules belong together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from functools import lru_cache

from schedulers.models import Scheduler, Trigger
from schedulers.planning.planner import Planner
from schedulers.timing import plans, zones
from schedulers.timing.calendars import BusinessCalendar
from schedulers.timing.errors import TimingError
from schedulers.timing.plans import Plan
from schedulers.timing.series import INSTANT

# Frequencies are compared over this long, in which even a yearly schedule has a few slots.
SAMPLE = timedelta(days=4 * 365)


@dataclass(frozen=True)
class Schedule:
    """The schedule that a chain of jobs traces back to, ignoring its pauses and bounds."""

    scheduler_id: int
    plan: Plan
    #: How many slots it has in the sample.
    frequency: int

    def nearest(self, moment: datetime) -> datetime:
        """Ties go earlier."""
        around = filter(None, [self.plan.last_before(moment + INSTANT), self.plan.next_after(moment)])
        return min(around, key=lambda slot: abs(slot - moment), default=moment)

    def stretch(self, slot: datetime) -> tuple[datetime, datetime]:
        """The first and the last time for which this slot is the nearest."""
        before, after = self.plan.last_before(slot), self.plan.next_after(slot)
        return before + (slot - before) / 2 + INSTANT if before else slot, slot + (after - slot) / 2 if after else slot


@dataclass(frozen=True)
class Pairing:
    """Each slot of the least frequent upstream, the lead, pairs with the nearest slot of each other one."""

    #: By trigger id.
    schedules: Mapping[int, Schedule]
    lead_id: int

    @property
    def lead(self) -> Schedule:
        return self.schedules[self.lead_id]

    def is_more_frequent(self, trigger_id: int) -> bool:
        return not _is_as_rare(self.schedules[trigger_id], self.lead)

    def partners(self, lead_slot: datetime) -> dict[int, datetime]:
        """By trigger id."""
        return {pk: schedule.nearest(lead_slot) for pk, schedule in self.schedules.items()}

    def join_slot(self, lead_slot: datetime) -> datetime:
        """The slot of the join's run: the latest among the upstreams that run as seldom as the lead."""
        return max(slot for pk, slot in self.partners(lead_slot).items() if not self.is_more_frequent(pk))

    def lead_slots(self, trigger_id: int, slot: datetime) -> list[datetime]:
        """Those that this slot of one upstream pairs with. A more frequent upstream has many that pair with none."""
        around = {self.lead.plan.last_before(slot + INSTANT), self.lead.plan.next_after(slot)}
        return sorted(lead for lead in around if lead and self.schedules[trigger_id].nearest(lead) == slot)


def pairings(conditions: Mapping[int, Sequence[Trigger]], now: datetime) -> dict[int, Pairing]:
    """By scheduler id, for each `and` whose every condition is a job or a step that traces back to a schedule."""
    tracer = _Tracer(now)
    return {pk: pairing for pk, triggers in conditions.items() if (pairing := tracer.pairing(triggers))}


class _Tracer:
    def __init__(self, now: datetime) -> None:
        self.now = now
        self.planner = Planner()
        self._known: dict[int, Schedule | None] = {}

    def pairing(self, triggers: Sequence[Trigger]) -> Pairing | None:
        if not triggers or not all(trigger.upstream_id for trigger in triggers):
            return None
        schedules = {t.pk: schedule for t in triggers if t.upstream_id and (schedule := self._trace(t.upstream_id))}
        if len(schedules) < len(triggers):
            return None
        rarest = min(schedules.values(), key=lambda schedule: schedule.frequency)

        def time_of_day(pk: int) -> time:
            """Of equally rare upstreams, the latest in the day is the lead, so 02:00 and 14:00 pair on the same day."""
            plan = schedules[pk].plan
            return (plan.next_after(_sample_start(self.now)) or self.now).astimezone(rarest.plan.zone).time()

        return Pairing(schedules, max((pk for pk in schedules if _is_as_rare(schedules[pk], rarest)), key=time_of_day))

    def _trace(self, scheduler_id: int) -> Schedule | None:
        if scheduler_id not in self._known:
            # Set first, which ends the search in a cycle that plain SQL has made.
            self._known[scheduler_id] = None
            self._known[scheduler_id] = self._schedule_of(Scheduler.objects.filter(pk=scheduler_id).first())
        return self._known[scheduler_id]

    def _schedule_of(self, scheduler: Scheduler | None) -> Schedule | None:
        if scheduler is None:
            return None
        if not scheduler.schedule:
            if (pairing := self.pairing(list(scheduler.conditions.order_by("pk")))) is None:
                return None
            has_one_root = len({schedule.scheduler_id for schedule in pairing.schedules.values()}) == 1
            return pairing.lead if has_one_root or scheduler.trigger_mode == Scheduler.TriggerMode.AND else None
        try:
            days = self.planner.calendar(scheduler.calendar_id) if scheduler.calendar_id else None
            plan, frequency = _measured(
                schedule=scheduler.schedule,
                zone=scheduler.zone_name,
                start_at=scheduler.start_at,
                days=days,
                closed_day=scheduler.closed_day,
                since=_sample_start(self.now),
            )
            return Schedule(scheduler.pk, plan, frequency)
        except TimingError:
            return None


def _sample_start(now: datetime) -> datetime:
    return datetime(now.year, 1, 1, tzinfo=UTC)


@lru_cache(maxsize=1024)
def _measured(
    schedule: str, zone: str, start_at: datetime | None, days: BusinessCalendar | None, closed_day: str, since: datetime
) -> tuple[Plan, int]:
    plan = plans.build(schedule, zones.zone(zone), start_at=start_at, calendar=days, closed_day=closed_day)
    since = max(since, plan.opens)
    return plan, plan.count(since, since + SAMPLE)


def _is_as_rare(schedule: Schedule, rarest: Schedule) -> bool:
    """The sample's ends, and changes of the clocks, make counts differ a little."""
    return schedule.frequency <= rarest.frequency * 1.002 + 1
