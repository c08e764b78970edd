"""Running a finished run again, as a new execution for the same slot."""

import secrets
from copy import copy
from datetime import datetime

from schedulers import db
from schedulers.errors import Conflict, invalid
from schedulers.lifecycle import control, creation
from schedulers.lifecycle.creation import NewRun
from schedulers.lifecycle.rows import Overrides
from schedulers.models import Scheduler, SchedulerExecution, Step
from schedulers.models.audit import PYTHON, Actor
from schedulers.models.columns import json_text
from schedulers.operations import asking, audit, runs
from schedulers.process import clock
from schedulers.text import parsing, wording


def rerun(execution_id: int | str, from_step: str | None = None, *, by: Actor = PYTHON) -> SchedulerExecution:
    """It has the params and the causes of the first, whose record stays. What follows it runs again too."""
    first, now = runs.get(execution_id), clock.now()
    if reason := refusal(first):
        raise Conflict(reason)
    if (scheduler := Scheduler.objects.filter(pk=first.scheduler_id or 0).first()) is None:
        raise Conflict(f"{first} cannot be rerun: it has no scheduler any more.")
    runs.check_new_target(scheduler, [first.pk], by)
    kept = _steps_before(first, from_step) if from_step is not None else []
    with db.operation():
        [again] = creation.create_and_read([_again(scheduler, first, now)], now)
        for number, step in enumerate(kept, 1):
            step.pk, step.execution, step.number, step.attempt = None, again, number, 0
        # The new run takes its place, so retrying every dead letter does not run the slot once more.
        control.dismiss(SchedulerExecution.objects.filter(pk=first.pk), now)
        Step.objects.bulk_create(kept, batch_size=200)
        audit.record(
            by, "rerun", "execution", [audit.Change(first.pk, after={"execution_id": again.pk, "from_step": from_step})]
        )
    return again


def refusal(run: SchedulerExecution) -> str:
    """Why the run cannot be rerun, if so."""
    if not run.finished:
        return f"{run} is still {run.state}. Only a run that has ended can be rerun."
    if run.parent_id:
        return f"{run} is a child of execution {run.parent_id}. Retry it, or rerun its parent from that step."
    if run.slot_count > 1:
        return f"{run} stands for {wording.counted(run.slot_count, 'slot')}. Backfill them instead."
    return ""


def first_id(run: SchedulerExecution) -> int | None:
    """The execution that this one is a rerun of."""
    return int(run.execution_key.split("-")[1]) if run.cause == creation.Cause.RERUN else None


def _again(scheduler: Scheduler, first: SchedulerExecution, now: datetime) -> NewRun:
    options = asking.runnable(scheduler)
    # A slot that was skipped as it came was given no params.
    has_params = first.state != "skipped" or first.params
    merger = asking.Params(scheduler, {} if has_params else scheduler.params, literal=True, zone_name=first.timezone)
    with parsing.timing_errors():
        text = merger.merged(first.params, first.scheduled_for)
    asking.check_key(options, text)
    key, inputs = f"rerun-{first.pk}-{secrets.token_hex(8)}", json_text(first.inputs) if first.inputs else None
    route: Overrides = copy(first.overrides) if first.overrides else {}
    route.pop("expires", None)
    return NewRun(
        scheduler,
        key,
        creation.Cause.RERUN,
        first.scheduled_for,
        text,
        inputs,
        now,
        timezone=first.timezone,
        overrides=route,
    )


def _steps_before(first: SchedulerExecution, name: str) -> list[Step]:
    """Those that succeeded, and the failures that the run went on from."""
    steps = list(first.steps.all())
    if name not in (names := list(dict.fromkeys(step.name for step in steps))):
        known = f"Its steps are {', '.join(names[:20])}." if names else "It has no steps."
        raise invalid("from_step", f"{first} has no step {name!r}. {known}")
    earlier = set(names[: names.index(name)])
    return [
        step
        for step in steps
        if step.name in earlier and (step.state == "succeeded" or (step.error and not step.cleared))
    ]
