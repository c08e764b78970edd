"""Checking and planning rows that were written without validation. A bad one is flagged and logged."""

from collections.abc import Callable, Hashable, Sequence
from datetime import datetime

from django.core.exceptions import ObjectDoesNotExist, ValidationError

from schedulers.db import bulk
from schedulers.lifecycle import creation
from schedulers.models import Reminder, Report, Scheduler, Worker
from schedulers.planning import isolation, params, validity
from schedulers.planning.planner import FURTHEST_AHEAD, PLAN_COLUMNS, Planner, mark_planned, note_planned, timing_of
from schedulers.process import clock
from schedulers.timing import forms
from schedulers.timing.errors import TimingError

ABOUT_THE_KEY = "key:"

#: Adopts columns that a higher layer understands. It is given the locked rows, and returns their problems by id.
Adopter = Callable[[Sequence[Scheduler], datetime], dict[int, str]]
_adopters: list[Adopter] = []


def register(adopter: Adopter) -> None:
    _adopters.append(adopter)


def adopt_rows(locked: isolation.Schedulers, since: datetime) -> int:
    schedulers = list(locked)
    load_targets(schedulers)
    adopt(schedulers, since)
    return len(schedulers)


def adopt(locked: Sequence[Scheduler], since: datetime) -> None:
    """The rows were written at some time after `since`."""
    planner, now = Planner(), clock.now()
    verdicts: dict[Hashable, str] = {}
    owed, unusable = [], isolation.unusable_values([scheduler.pk for scheduler in locked])
    found = {pk: problem for adopter in _adopters for pk, problem in adopter(locked, now).items()} | unusable
    for scheduler in locked:
        after = since if scheduler.planned_after else min(now, scheduler.created_at)
        owed += planner.owed(scheduler, after)
        try:
            planner.move_cursor(scheduler, after)
            validity.check_calendar_exists(scheduler, planner)
            validity.check_calendar(planner.of(timing_of(scheduler)), now)
            problem = _check_params(scheduler, verdicts) or key_problem(scheduler)
        except TimingError as error:
            problem = isolation.problem_of(error)
        problem = found.get(scheduler.pk, problem)
        if problem and problem != scheduler.problem:
            isolation.report(scheduler.pk, problem)
        scheduler.problem = problem
        note_planned(scheduler)
    creation.create(owed, now)
    bulk.update_rows(Scheduler, [{name: getattr(s, name) for name in ("id", *PLAN_COLUMNS)} for s in locked])
    mark_planned([scheduler.pk for scheduler in locked])
    if stale := [s.pk for s in locked if s.every is not None and not forms.holding(s.every, s.schedule)]:
        Scheduler.objects.filter(pk__in=stale).update(every=None)
    # A scheduler ignores triggers from before it was made, and no edit can correct that time.
    if ahead := [s.pk for s in locked if s.created_at > since + FURTHEST_AHEAD]:
        Scheduler.objects.filter(pk__in=ahead).update(created_at=since)


def key_problem(scheduler: Scheduler) -> str:
    return f"{ABOUT_THE_KEY} {lack}" if (lack := validity.lacking_key(scheduler)) else ""


def _check_params(scheduler: Scheduler, verdicts: dict[Hashable, str]) -> str:
    target = scheduler.report_id, scheduler.worker_id, scheduler.reminder_id
    timing = bool(scheduler.schedule), bool(scheduler.date_time), scheduler.stay_alive
    key = target, repr(scheduler.params), repr(scheduler.steps), timing, scheduler.created_by_id
    if key not in verdicts:
        try:
            validity.check_target(scheduler)
            params.check(scheduler, complete=validity.needs_all_params(scheduler, has_payload=bool(scheduler.params)))
            verdicts[key] = ""
        except (TimingError, ValidationError, ObjectDoesNotExist) as error:
            verdicts[key] = isolation.problem_of(error)
    return verdicts[key]


def load_targets(schedulers: list[Scheduler]) -> None:
    """`prefetch_related` would take longer than all the rest of the work."""
    for name, model in (("report", Report), ("worker", Worker), ("reminder", Reminder)):
        ids = [getattr(scheduler, f"{name}_id") for scheduler in schedulers]
        found = model.objects.in_bulk(set(ids) - {None})
        for scheduler, pk in zip(schedulers, ids, strict=True):
            if pk in found:
                setattr(scheduler, name, found[pk])
