"""Choosing schedulers and executions to list."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Literal, NamedTuple, get_args

from django.db.models import ExpressionWrapper, F, Q, QuerySet, TextField
from django.db.models.lookups import Contains
from pydantic import AfterValidator, Field, model_validator

from schedulers import db
from schedulers.db.json_lookups import MemberIs
from schedulers.errors import invalid
from schedulers.lifecycle.options import FlowLookup, FlowOptions
from schedulers.models import Scheduler, SchedulerExecution, Worker
from schedulers.models.execution import DEAD_LETTER, UNFINISHED
from schedulers.operations import deleted
from schedulers.planning import status as statuses
from schedulers.process import clock
from schedulers.text import wording
from schedulers.text.parsing import Fields, Id, Name, Text, Time
from schedulers.timing import zones

Executions = QuerySet[SchedulerExecution]

State = Literal["pending", "running", "suspended", "retrying", "succeeded", "failed", "cancelled", "skipped"]
STATES: tuple[str, ...] = get_args(State)
#: A filter on a param is named by this and the param's name.
PARAM = "param."
MOST_PARAMS = 10

# The phases of the states that have no index of their own.
PHASES = {
    "running": ["running"],
    "suspended": ["suspended"],
    "pending": ["later", "held", "backoff", "turn", "limit", "ready"],
}


class SchedulerFilter(Fields):
    name: Text | None = None
    app: Text | None = None
    queue: Text | None = Field(None, description="The queue that its runs go to: its own, or else its handler's.")
    stage: Literal["production", "development"] | None = None
    status: bool | None = Field(None, description="Whether it is switched on. See also `state`.")
    state: statuses.Status | None = None
    stay_alive: bool | None = None
    report_id: Id | None = None
    worker_id: Id | None = None
    reminder_id: Id | None = None
    invalid: bool | None = Field(None, description="Whether it has a `problem`.")
    search: Name | None = Field(None, description="A part of the name or the description.")


class DeadLetterFilter(Fields):
    scheduler_id: Id | None = None


def _known_states(text: str) -> str:
    states = [state.strip() for state in text.split(",")]
    if not set(states) <= set(STATES):
        raise ValueError(f"Must be one or more of {', '.join(STATES)}, comma-separated")
    return ",".join(dict.fromkeys(states))


class ExecutionFilter(DeadLetterFilter):
    state: Annotated[str, AfterValidator(_known_states)] | None = Field(
        default=None, description=f"One or more of {', '.join(STATES)}, comma-separated."
    )
    parent_id: Id | None = Field(default=None, description="Only the children of this execution.")
    since: Time | None = Field(default=None, description="The earliest `scheduled_for`.")
    until: Time | None = Field(default=None, description="The latest `scheduled_for`.")
    error: Name | None = Field(default=None, description="Text in the reason why it failed, was skipped or cancelled.")
    app: Name | None = None
    queue: Name | None = None
    log: Name | None = Field(default=None, description="Text in its log. Needs `scheduler_id`.")
    params: dict[Name, Name] = Field(
        default={}, max_length=MOST_PARAMS, description="The value of a top-level param. Put its name for NAME."
    )

    @model_validator(mode="before")
    @classmethod
    def _gather_params(cls, values: Mapping[str, object]) -> Mapping[str, object]:
        params = {name.removeprefix(PARAM): value for name, value in values.items() if name.startswith(PARAM)}
        return {"params": params} | {name: value for name, value in values.items() if not name.startswith(PARAM)}

    @property
    def states(self) -> tuple[str, ...]:
        """A run that succeeded in the end is not found by an earlier error, unless `state` asks for it."""
        if self.state:
            return tuple(self.state.split(","))
        return tuple(state for state in STATES if not (self.error and state == "succeeded"))

    @property
    def by_slot(self) -> bool:
        return bool(self.since or self.until)


class Period(NamedTuple):
    since: datetime | None
    until: datetime | None

    @property
    def lower(self) -> Q:
        return Q(scheduled_for__gte=self.since) if self.since else Q()

    @property
    def upper(self) -> Q:
        return Q(scheduled_for__lte=self.until) if self.until else Q()


def param_filter(pair: str) -> tuple[str, str]:
    """NAME=VALUE, as people type it, as the name and value of a filter."""
    name, equals, value = pair.partition("=")
    if not (name and equals and value):
        raise invalid("param", "Must be NAME=VALUE, such as tenant=acme.")
    return PARAM + name, value


def schedulers(wanted: SchedulerFilter) -> QuerySet[Scheduler]:
    exact = SchedulerFilter.model_fields.keys() - {"queue", "state", "invalid", "search"}
    rows = Scheduler.objects.filter(**wanted.model_dump(include=exact, exclude_none=True))
    if wanted.queue is not None:
        rows = rows.filter(on_queue(wanted.queue))
    if wanted.state:
        rows = rows.filter(statuses.matching(wanted.state, clock.now()))
    if wanted.invalid is not None:
        invalid = statuses.matching("invalid", clock.now())
        rows = rows.filter(invalid if wanted.invalid else ~invalid)
    if wanted.search:
        rows = rows.filter(Q(name__icontains=wanted.search) | Q(description__icontains=wanted.search))
    return rows


def of_handlers(option: str) -> dict[int, object]:
    """By worker id: the flow option that its handler gives a scheduler which sets none."""
    # The dummy limit saves looking up the handler's.
    workers = Worker.objects.filter(Q(defaults__has_key=option)).only("defaults")
    blanks = {worker.pk: Scheduler(worker=worker, concurrency_limit_id=0) for worker in workers}
    flows = FlowLookup(blanks.values())
    return {pk: getattr(flows.of(blank), option) for pk, blank in blanks.items()}


def on_queue(name: str) -> Q:
    """The schedulers whose runs go to this queue."""
    queues = of_handlers("queue")
    here = Q(worker_id__in=db.numbers([pk for pk, queue in queues.items() if queue == name]))
    elsewhere = Q(worker_id__in=db.numbers([pk for pk, queue in queues.items() if queue != name]))
    unset = Q(queue=FlowOptions.queue)
    return unset & ~elsewhere if name == FlowOptions.queue else Q(queue=name) | (unset & here)


def executions(wanted: ExecutionFilter) -> Executions:
    """By every filter but `log`, in one query that may read the whole history. `search.find` lists them."""
    states = Q(*map(_in_state, wanted.states), _connector=Q.OR) if wanted.states != STATES else Q()
    when = period(wanted)
    return family(wanted).filter(states, when.lower, when.upper, unindexed(wanted))


def family(wanted: ExecutionFilter) -> Executions:
    rows = _history(wanted.scheduler_id)
    return rows.filter(parent_id=wanted.parent_id) if wanted.parent_id else rows


def indexed(wanted: ExecutionFilter) -> dict[str | None, Executions]:
    """Apply the filters that have an index. Each state has its own, and so its own query; None means all states."""
    if wanted.log and not wanted.scheduler_id:
        raise invalid("log", "Logs are searched within one scheduler; name it too.")
    if wanted.app and not Scheduler.objects.filter(app=wanted.app).exists():
        return {}
    rows = family(wanted)
    return (
        {None: rows} if wanted.states == STATES else {state: rows.filter(_in_state(state)) for state in wanted.states}
    )


def period(wanted: ExecutionFilter) -> Period:
    """A time without an offset is read in the scheduler's zone, if there is one."""
    if not wanted.by_slot:
        return Period(None, None)
    scheduler = deleted.by_id(wanted.scheduler_id) if wanted.scheduler_id else None
    zone = wording.zone_of(scheduler.zone_name if scheduler else None)
    since, until = (zones.moment(time, zone) if time else None for time in (wanted.since, wanted.until))
    if since and until and until < since:
        raise invalid("until", "May not be before since.")
    return Period(since, until)


def unindexed(wanted: ExecutionFilter) -> Q:
    """The filters for which each run has to be read."""
    found = Q(*(_has_param(name, value) for name, value in wanted.params.items()))
    if wanted.error:
        reasons = ("failed_reason", "skip_reason", "cancel_reason")
        found &= Q(*((f"{reason}__icontains", wanted.error) for reason in reasons), _connector=Q.OR)
    if wanted.app:
        found &= Q(scheduler_id__in=Scheduler.objects.filter(app=wanted.app).values("pk"))
    return found & Q(queue=wanted.queue) if wanted.queue else found


def dead_letters(wanted: DeadLetterFilter) -> Executions:
    return _history(wanted.scheduler_id).filter(DEAD_LETTER)


def for_slots(scheduler_id: int, when: Q) -> list[Executions]:
    """A scheduler's finished and its unfinished runs whose `scheduled_for` meets `when`. Each has its own index."""
    return [
        finished(scheduler_id).filter(when),
        SchedulerExecution.objects.filter(UNFINISHED, when, scheduler=scheduler_id),
    ]


def finished(scheduler_id: int | None) -> Executions:
    """One scheduler's finished runs, or everybody's, spelled so that they are read from an index of slots."""
    rows = SchedulerExecution.objects
    return rows.filter(scheduler=scheduler_id, phase=None) if scheduler_id else rows.filter(finished_at__isnull=False)


def newest(rows: Executions) -> Executions:
    return rows.order_by(*rows.query.order_by, "-pk")


def _in_state(state: str) -> Q:
    return Q(state=state, phase__in=PHASES[state], scheduler__isnull=False) if state in PHASES else Q(state=state)


def _has_param(name: str, value: str) -> Q:
    # Parsing JSON is slow, so the stored text is first searched for the value, with and without JSON's escapes.
    stored = ExpressionWrapper(F("params"), TextField())
    spellings = {json.dumps(value, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}
    return Q(*(Contains(stored, text) for text in spellings), _connector=Q.OR) & Q(MemberIs("params", name, value))


def _history(scheduler_id: int | None) -> Executions:
    rows = SchedulerExecution.objects.all()
    # Given an equality, PostgreSQL may walk the whole table backwards in search of the scheduler's newest runs.
    return rows.filter(scheduler__id__range=[scheduler_id] * 2).order_by("-scheduler_id") if scheduler_id else rows
