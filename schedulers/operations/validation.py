"""Turning given fields into a scheduler that is fit to be stored."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db import IntegrityError, models

from schedulers import db
from schedulers.errors import Conflict, invalid
from schedulers.lifecycle.creation import NewRun
from schedulers.models import Calendar, ConcurrencyLimit, Reminder, Report, Scheduler, Worker
from schedulers.operations.fields import ATTRIBUTES, SchedulerFields
from schedulers.planning import params, validity
from schedulers.planning.planner import Planner, timing_of
from schedulers.text import parsing
from schedulers.text.parsing import timing_errors
from schedulers.timing import expressions, forms, zones
from schedulers.timing.plans import GRACE

TARGET_FIELDS = ("report_id", "worker_id", "reminder_id")
TIME_FIELDS = ("date_time", "start_at", "end_at", "paused_until")
REFERENCES: dict[str, type[models.Model]] = {
    "report_id": Report,
    "worker_id": Worker,
    "reminder_id": Reminder,
    "calendar_id": Calendar,
    "concurrency_limit_id": ConcurrencyLimit,
}


def parsed(items: Sequence[Mapping[str, object]]) -> list[dict[str, object]]:
    batch = []
    for index, values in enumerate(items):
        with parsing.item(index):
            batch.append(parsing.parse(SchedulerFields, values).given())
    return batch


@contextmanager
def storing() -> Iterator[None]:
    """The transaction, in which the database's constraints make the last checks."""
    try:
        with db.operation():
            yield
    except IntegrityError as error:
        raise Conflict("The name is taken, or something that the scheduler refers to was just deleted.") from error


class Validator:
    """Looks up each thing that schedulers refer to once, however many schedulers it checks."""

    def __init__(self, now: datetime, batch: Sequence[Mapping[str, object]], may_be_over: bool = False) -> None:
        self.now = now
        self.may_be_over = may_be_over
        self.planner = Planner()
        self.found: dict[str, dict[object, models.Model]] = {}
        for field, model in REFERENCES.items():
            self.found[field] = model._default_manager.in_bulk({given[field] for given in batch if given.get(field)})
        self.users: dict[int | str, Any] = {}
        names = [given["name"] for given in batch if given.get("name")]
        self.names = {
            name.casefold(): pk
            for batch in db.batches(names)
            for name, pk in Scheduler.objects.filter(name__in=batch).values_list("name", "pk")
            if name
        }

    def apply(self, scheduler: Scheduler, given: Mapping[str, object]) -> list[NewRun]:
        """Set the fields on `scheduler`, check the result and plan it. Nothing is stored.

        Returns the records of the slots that its old plan still owed.
        """
        date_before, schedule_before, form_before = scheduler.date_time, scheduler.schedule, scheduler.every
        payload_to_come = _payload_to_come(scheduler, given)
        self._assign(scheduler, given)
        if "name" in given and scheduler.name:
            self._check_name(scheduler, scheduler.name)
        targets = [field for field in TARGET_FIELDS if getattr(scheduler, field)]
        if len(targets) != 1:
            cause = "Give exactly one of report_id, worker_id and reminder_id."
            raise ValidationError({field: [cause] for field in targets or TARGET_FIELDS})

        with timing_errors():
            _reconcile(scheduler, given, schedule_before, form_before)
            zone = zones.zone(scheduler.zone_name)
            scheduler.timezone = scheduler.timezone and zone.key
            for field in TIME_FIELDS:
                if given.get(field):
                    setattr(scheduler, field, zones.moment(getattr(scheduler, field), zone))
            timed = bool(scheduler.schedule or scheduler.date_time)
            if scheduler.stay_alive and (timed or not scheduler.worker_id):
                raise invalid("stay_alive", "An always-on scheduler runs a worker, and has no schedule or date.")
            if self.may_be_over and scheduler.date_time and scheduler.date_time < self.now - GRACE:
                # A date that is not new is neither refused nor caught up on.
                date_before = scheduler.planned_date_time = scheduler.date_time  # type: ignore[attr-defined]
            if scheduler.steps is not None and not scheduler.worker_id:
                raise invalid("steps", "Only a worker has steps.")
            self._check_times(scheduler, scheduler.date_time != date_before, scheduler.schedule != schedule_before)
            validity.check_target(scheduler)
            validity.check_calendar_exists(scheduler, self.planner)
            complete = validity.needs_all_params(scheduler, has_payload=not payload_to_come)
            params.check(scheduler, complete=complete, just_given="params" in given or scheduler.pk is None)
            if lack := validity.lacking_key(scheduler):
                raise invalid("params", lack)
            owed = self.planner.replan(scheduler, self.now)
        scheduler.problem = ""
        return owed

    def _check_times(self, scheduler: Scheduler, new_date: bool, new_schedule: bool) -> None:
        """Refuse new times that can never fire. A scheduler whose old times have passed can still be edited."""
        plan = self.planner.of(timing_of(scheduler))
        if scheduler.start_at and scheduler.end_at and scheduler.end_at < scheduler.start_at:
            raise invalid("end_at", "Must not be before start_at.")
        if new_date and (date := scheduler.date_time):
            if date < self.now - GRACE:
                raise invalid("date_time", f"{date.astimezone(plan.zone).isoformat()} is in the past.")
            if not plan.date:
                raise invalid("date_time", "It would never fire: start_at, end_at or paused_until rules it out.")
        if not scheduler.schedule or not plan.expression:
            return
        if (
            new_schedule
            and not self.may_be_over
            and not expressions.parse(scheduler.schedule).next_after(self.now, plan.zone)
        ):
            raise invalid("schedule", "It will never fire from now on.")
        validity.check_calendar(plan, self.now)
        if scheduler.pk is None and scheduler.end_at and not (self.may_be_over or plan.next_after(self.now - GRACE)):
            raise invalid("end_at", "It would never fire: no slot comes before this.")

    def _assign(self, scheduler: Scheduler, given: Mapping[str, object]) -> None:
        for field, value in given.items():
            if field in REFERENCES and value is not None:
                if value not in self.found[field]:
                    raise invalid(field, f"There is no {REFERENCES[field]._meta.verbose_name} with the id {value}.")
                setattr(scheduler, field.removesuffix("_id"), self.found[field][value])
            elif field == "user_id_created":
                scheduler.created_by_id = self._user(value) if isinstance(value, int | str) else None
            elif field in ATTRIBUTES:
                setattr(scheduler, field, value)
        scheduler.params = {} if scheduler.params is None else scheduler.params
        scheduler.timezone = scheduler.timezone or ""
        scheduler.schedule = (scheduler.schedule or "").strip() or None

    def _user(self, key: int | str) -> Any:
        if key not in self.users:
            try:
                self.users[key] = get_user_model()._default_manager.values_list("pk", flat=True).get(pk=key)
            except (models.ObjectDoesNotExist, ValidationError, ValueError):
                raise invalid("user_id_created", f"There is no user with the id {key}.") from None
        return self.users[key]

    def _check_name(self, scheduler: Scheduler, name: str) -> None:
        if name.isdecimal():
            raise invalid("name", "May not be only digits, which would be read as an id.")
        # A scheduler that is not stored yet stands for itself.
        identity = scheduler.pk or -id(scheduler)
        if self.names.setdefault(name.casefold(), identity) != identity:
            raise invalid("name", f"A scheduler named {name!r} already exists.")


def _payload_to_come(before: Scheduler, given: Mapping[str, object]) -> bool:
    """Whether the payload is left for later: the scheduler has no params, and none are being given.

    Empty `params` count as not given only on a stored scheduler, as when it is saved again whole.
    """
    return not before.params and not given.get("params") and ("params" not in given or before.pk is not None)


def _reconcile(
    scheduler: Scheduler, given: Mapping[str, object], schedule_before: str | None, form_before: object
) -> None:
    """`schedule` and `every` say one thing. Whichever was just set decides, and the other follows."""
    typed = scheduler.schedule if "schedule" in given else None
    if given.get("every") is not None:
        expression = forms.read(given["every"]).expression
        if typed in (None, expression, schedule_before):
            scheduler.schedule = expression
        elif given["every"] != form_before:
            raise invalid("every", "Give either schedule or every, not both.")
    elif "every" in given and "schedule" not in given and forms.holding(form_before, schedule_before):
        scheduler.schedule = None
    if not forms.holding(scheduler.every, scheduler.schedule):
        scheduler.every = None
