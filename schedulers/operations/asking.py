"""Asking for runs: by hand, from code, or from a message."""

import hashlib
import json
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import cast

from django.core.exceptions import ValidationError

from schedulers import db
from schedulers.errors import Conflict, invalid
from schedulers.lifecycle import creation, uniqueness
from schedulers.lifecycle.creation import NewRun
from schedulers.lifecycle.options import FlowOptions, flow_of
from schedulers.lifecycle.rows import Overrides
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.models.audit import PYTHON, Actor
from schedulers.operations import audit, param_rights, recent
from schedulers.operations.fields import RunFields
from schedulers.planning import params, targets, validity
from schedulers.process import clock
from schedulers.text import parsing
from schedulers.timing import zones
from schedulers.timing.errors import TimingError

OVERRIDES = list(Overrides.__annotations__)


class Params:
    """A run's params: its scheduler's with their templates filled in, and then the top-level keys of the request's."""

    def __init__(self, scheduler: Scheduler, own: object, *, literal: bool, zone_name: str | None = None) -> None:
        """With `literal`, a request's params are data, and hold no templates."""
        self.scheduler, self.literal, self.zone_name = scheduler, literal, zone_name
        self.own = params.check_shape({} if own is None else own)
        self.target = scheduler.target
        self.kind = targets.of(self.target)

    def merged(self, extra: Mapping[str, object] | None, slot: datetime) -> str:
        """As JSON. Raises what the target's own checks do."""
        merged = json.loads(self._filled(self.own, slot))
        if extra:
            text = params.check_shape(extra)
            given = json.loads(text if self.literal else self._filled(text, slot))
            self.kind.check_references(given, self.scheduler)
            merged |= given
        self.kind.check_params(self.target, merged, complete=True)
        return text if extra and self.literal and self.own == "{}" else params.check_shape(merged)

    def _filled(self, text: str, slot: datetime) -> str:
        return params.render(text, self.scheduler, slot, zone_name=self.zone_name)


def ask(
    scheduler: Scheduler, requests: Sequence[Mapping[str, object]], *, by: Actor, literal: bool
) -> list[SchedulerExecution]:
    """One execution for each request, all or nothing. A request has the fields of `RunFields`."""
    parsing.check_length(requests)
    validity.check_target(scheduler)
    options, now = runnable(scheduler), clock.now()
    merger = cache(lambda alone: Params(scheduler, {} if alone else scheduler.params, literal=literal))
    runs = []
    for index, request in enumerate(requests):
        with parsing.item(index), parsing.timing_errors():
            fields = parsing.parse(RunFields, request)
            runs.append(_run(scheduler, options, fields, merger(fields.replace_params), now))
            param_rights.check(by, scheduler, request.get("params"), scheduler.params)
    if by is PYTHON and len(runs) == 1 and not (options.unique or options.debounce):
        return [creation.create_one(runs[0], now) or creation.by_key(runs)[runs[0].key]]
    with db.operation():
        if options.unique or options.debounce:
            made = uniqueness.create(runs, options, now)
        elif any(run.key.startswith(uniqueness.IDEMPOTENT) for run in runs):
            made = creation.create_and_read(runs, now)
        else:
            made = creation.create_new(runs, now)
        # A run that Python code asks for is not audited: its execution is the record. For the others, only the names of
        # the params are logged, since the audit log outlives the history.
        if by is not PYTHON and made:
            named = {
                name: sorted(value) if name == "params" and isinstance(value, Mapping) and value else value
                for name, value in requests[0].items()
            }
            asked = {"execution_id": made[0].pk, **named} if len(runs) == 1 else {"count": len(runs)}
            audit.record(by, "run", "scheduler", [audit.Change(scheduler.pk, after=asked)])
    return made


def ask_again(known: recent.Known, request: Mapping[str, object]) -> SchedulerExecution | None:
    """A fast path for `ask`: one request from code, in one statement, using the scheduler as it was last read.

    Returns None if the scheduler has changed, the request is refused or the case is otherwise unusual. Then call `ask`.
    """
    scheduler, now = known.scheduler, clock.now()
    try:
        if (options := runnable(scheduler)).unique or options.debounce:
            return None
        merger = Params(scheduler, scheduler.params, literal=True)
        run = _run(scheduler, options, parsing.parse(RunFields, request), merger, now)
    except (ValidationError, Conflict, TimingError):
        return None
    return creation.create_one(run, now, known.versions)


def runnable(scheduler: Scheduler) -> FlowOptions:
    """The scheduler's flow options. Raises a Conflict if it cannot be run."""
    if scheduler.stay_alive:
        raise Conflict(f"{scheduler} is always on: the supervisor keeps it running while it is enabled.")
    if (options := flow_of(scheduler)).problem:
        raise Conflict(f"{scheduler} cannot be run. {options.problem}")
    return options


def check_key(options: FlowOptions, text: str) -> None:
    if options.key and (problem := creation.problem_with(options, creation.key_in(text, options))):
        raise invalid("params", problem)


def _run(scheduler: Scheduler, options: FlowOptions, request: RunFields, merger: Params, now: datetime) -> NewRun:
    at = zones.moment(request.at, zones.zone(scheduler.zone_name)) if request.at else now
    if request.idempotency_key:
        # Hashed, so that keys which differ only in case stay distinct under every collation.
        key = uniqueness.IDEMPOTENT + hashlib.sha256(request.idempotency_key.encode()).hexdigest()[:40]
    else:
        key = f"manual-{now:%Y%m%d%H%M%S}-{secrets.token_hex(8)}"
    text = merger.merged(request.params, at)
    check_key(options, text)
    if problem := uniqueness.lacking(options, text):
        raise invalid("params", problem)
    overrides = cast(Overrides, {name: value for name in OVERRIDES if (value := getattr(request, name)) is not None})
    due_at = max(at, now + timedelta(seconds=options.debounce) if options.debounce else now)
    return NewRun(scheduler, key, creation.Cause.MANUAL, at, text, due_at=due_at, overrides=overrides)
