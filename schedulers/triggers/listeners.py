"""A scheduler with triggers whose row is locked, and the runs that it is about to get."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta

from django.core.exceptions import ValidationError

from schedulers import db
from schedulers.db import bulk
from schedulers.errors import error_message
from schedulers.lifecycle import creation
from schedulers.lifecycle.creation import NewRun, Skip, SkipKind
from schedulers.models import Period, Scheduler, Trigger
from schedulers.planning import params
from schedulers.planning.planner import is_active, run_count_after, runs_left
from schedulers.process.clock import NEGLIGIBLE_SKEW
from schedulers.timing import zones
from schedulers.timing.errors import TimingError
from schedulers.triggers.inputs import Slot, TriggerInput
from schedulers.triggers.periods import Periods

# Two hosts' clocks may differ by this much.
NEGLIGIBLE = timedelta(seconds=2 * NEGLIGIBLE_SKEW)
# More causes than this are shared among several runs, so that no row outgrows what a database takes.
RUN_CAUSES = 1000
RUN_BYTES = 4 * 1024 * 1024


class Listener:
    def __init__(self, scheduler: Scheduler, triggers: list[Trigger]) -> None:
        self.scheduler = scheduler
        self.triggers = triggers
        self.runs: list[NewRun] = []
        self.problem = scheduler.problem
        try:
            self.zone = zones.zone(scheduler.zone_name)
        except TimingError as error:
            # Its slots go on, in UTC, so that each is recorded as skipped.
            self.zone, self.problem = zones.zone("UTC"), f"{error.field}: {error}"
        self.periods = Periods(tuple(t.schedule for t in triggers if t.schedule), self.zone.key)

    @property
    def needs_all(self) -> bool:
        return self.scheduler.trigger_mode == Scheduler.TriggerMode.AND and len(self.triggers) > 1

    @property
    def has_deadlines(self) -> bool:
        return not self.needs_all and 0 < len(self.periods.schedules) < len(self.triggers)

    @property
    def active(self) -> bool:
        return is_active(self.scheduler) and runs_left(self.scheduler) != 0

    @property
    def opens(self) -> datetime | None:
        return max(filter(None, [self.scheduler.start_at, self.scheduler.paused_until]), default=None)

    def listens(self, at: datetime) -> bool:
        return self.active and max(self.opens or at, self.scheduler.created_at - NEGLIGIBLE) <= at <= (
            self.scheduler.end_at or at
        )

    def refusal(self, item: TriggerInput) -> str:
        """Why it does not take the input, if so."""
        scheduler = self.scheduler
        if self.listens(item.at):
            return "" if any(map(item.meets, self.triggers)) else "It did not match the condition."
        if scheduler.stage == Scheduler.Stage.DEVELOPMENT:
            return "The scheduler was in development."
        if not scheduler.status or item.at < (scheduler.paused_until or item.at):
            return "The scheduler was paused."
        if runs_left(scheduler) == 0:
            return "The scheduler had reached max_runs."
        return "It came before the scheduler's start or after its end."

    def start(self, key: str, at: datetime, causes: Sequence[str], slot: Slot | None = None) -> None:
        """`causes` are JSON. They stay apart from the params, so nothing in them is read as a template.

        The run has the chain's `slot` if there is one, and is due `at` the time of the trigger.
        """
        slot = slot or Slot(at)
        zone = None if self.scheduler.timezone else slot.zone
        try:
            text = params.render(
                params.check_shape(self.scheduler.params or {}), self.scheduler, slot.at, zone_name=zone
            )
            problem = self.problem
        except (ValidationError, TimingError) as error:
            text, problem = "{}", self.problem or error_message(error)
        for number, share in enumerate(_shares(causes)):
            if runs_left(self.scheduler) == 0:
                return
            run = self._run(f"{key}-{number}" if number else key, slot.at, text, share)
            run.due_at, run.timezone, run.skip = at, zone, Skip(SkipKind.INVALID, problem) if problem else None
            self.scheduler.run_count = run_count_after(self.scheduler, not problem)

    def skip(self, key: str, at: datetime, causes: Sequence[str], skip: Skip, slot_count: int = 1) -> None:
        run = self._run(key, at, "{}", next(_shares(causes), []))
        run.skip, run.slot_count = skip, slot_count

    def _run(self, key: str, at: datetime, text: str, causes: Sequence[str]) -> NewRun:
        self.runs.append(NewRun(self.scheduler, key, creation.Cause.TRIGGER, at, text, f"[{', '.join(causes)}]"))
        return self.runs[-1]


def lock(scheduler_ids: Collection[int]) -> tuple[list[Listener], set[int]]:
    """Those that could be locked, and the ids of those that somebody else holds."""
    rows = Scheduler.objects.filter(pk__in=db.numbers(scheduler_ids))
    free = of(list(rows.select_for_update(skip_locked=True, no_key=db.has_no_key_locks())))
    others = set(scheduler_ids) - {listener.scheduler.pk for listener in free}
    return free, others - forget_deleted(others)


def of(locked: Sequence[Scheduler]) -> list[Listener]:
    triggers = defaultdict(list)
    for trigger in Trigger.objects.filter(scheduler_id__in=db.numbers(s.pk for s in locked)).order_by("pk"):
        triggers[trigger.scheduler_id].append(trigger)
    return [Listener(scheduler, triggers[scheduler.pk]) for scheduler in locked]


def forget_deleted(scheduler_ids: set[int]) -> set[int]:
    """Plain SQL can delete a scheduler and leave its conditions. Returns the ids of such schedulers."""
    if not scheduler_ids:
        return set()
    if gone := scheduler_ids - set(
        Scheduler.objects.filter(pk__in=db.numbers(scheduler_ids)).values_list("pk", flat=True)
    ):
        Trigger.objects.filter(scheduler_id__in=gone).delete()
        Period.objects.filter(scheduler_id__in=gone).delete()
    return gone


def write(listeners: Sequence[Listener], now: datetime) -> None:
    creation.create([run for listener in listeners for run in listener.runs], now)
    counted = [listener.scheduler for listener in listeners if listener.runs and listener.scheduler.max_runs]
    bulk.update_rows(Scheduler, [{"id": scheduler.pk, "run_count": scheduler.run_count} for scheduler in counted])


def _shares(causes: Sequence[str]) -> Iterator[list[str]]:
    share: list[str] = []
    size = 0
    for cause in causes:
        if share and (len(share) == RUN_CAUSES or size + len(cause) > RUN_BYTES):
            yield share
            share, size = [], 0
        share.append(cause)
        size += len(cause)
    if share:
        yield share
