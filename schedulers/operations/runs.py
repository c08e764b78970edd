"""Running by hand, cancelling, retrying and dismissing."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from django.db.models import QuerySet

from schedulers import conf, db
from schedulers.db import bulk
from schedulers.errors import Conflict, NotFound
from schedulers.lifecycle import admission, control, follow_ups, rerouting, steps, suspension
from schedulers.lifecycle.rows import Related, read
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.models.audit import PYTHON, Actor
from schedulers.models.execution import DEAD_LETTER
from schedulers.operations import asking, audit, param_edits, param_rights, schedules
from schedulers.operations.param_edits import Edit
from schedulers.planning import params, targets
from schedulers.process import clock
from schedulers.text import parsing
from schedulers.text.json_types import JsonObject

Executions = QuerySet[SchedulerExecution]
#: Top-level keys that replace a run's own, or an edit, which can also remove keys.
Corrections = JsonObject | Edit
#: How many runs one transaction retries. Each may be of another scheduler, which takes several queries.
RETRY_BATCH = 250

executions = SchedulerExecution.objects


def get(execution_id: int | str) -> SchedulerExecution:
    key = str(execution_id)
    if not key.isdecimal() or (found := SchedulerExecution.objects.filter(pk=key).first()) is None:
        raise NotFound(f"There is no execution {key!r}.")
    return found


def run(
    reference: schedules.Reference,
    request: Mapping[str, object] | None = None,
    *,
    by: Actor = PYTHON,
    literal: bool = False,
) -> SchedulerExecution:
    """Run a scheduler, enabled or not. `request` has the fields of `RunFields`."""
    with parsing.only_item():
        return run_many(reference, [{} if request is None else request], by=by, literal=literal)[0]


def run_many(
    reference: schedules.Reference,
    requests: Sequence[Mapping[str, object]],
    *,
    by: Actor = PYTHON,
    literal: bool = False,
) -> list[SchedulerExecution]:
    """One execution for each request, all or nothing. With `literal`, the requests' params hold no templates."""
    return asking.ask(schedules.get(reference), requests, by=by, literal=literal)


def merged_params(scheduler: Scheduler, own: object, extra: JsonObject | None, slot: datetime, literal: bool) -> str:
    return asking.Params(scheduler, own, literal=literal).merged(extra, slot)


def cancel(execution_id: int | str, *, by: Actor = PYTHON) -> SchedulerExecution:
    execution = get(execution_id)
    if not cancel_many(SchedulerExecution.objects.filter(pk=execution.pk), by=by):
        raise Conflict(f"{execution} has already ended: it is {get(execution_id).state}.")
    return get(execution_id)


def cancel_many(chosen: Executions, *, by: Actor = PYTHON) -> int:
    count = 0
    for batch in _batches(chosen.filter(phase__isnull=False)):
        with db.operation():
            count += _recorded(by, "cancel", control.cancel(batch, f"Cancelled by {by}.", clock.now()))
    follow_ups.do_after_commit()
    return count


def retry(execution_id: int | str, corrections: Corrections | None = None, *, by: Actor = PYTHON) -> SchedulerExecution:
    execution = get(execution_id)
    if execution.state != SchedulerExecution.State.FAILED:
        raise Conflict(f"Only a failed execution can be retried, and {execution} is {execution.state}.")
    if not retry_many(SchedulerExecution.objects.filter(pk=execution.pk), corrections, by=by):
        if execution.parent_id and get(execution_id).state == SchedulerExecution.State.FAILED:
            cause = f"its parent, execution {execution.parent_id}, has gone on without it. Rerun that from this step"
            raise Conflict(f"{execution} cannot be retried: {cause}.")
        raise Conflict(f"{execution} cannot be retried: its scheduler is gone, or it has just been retried.")
    return get(execution_id)


def retry_many(chosen: Executions, corrections: Corrections | None = None, *, by: Actor = PYTHON) -> int:
    """Retry the failed ones with their own params, as `corrections` change them.

    They take their scheduler's present target, queue, priority and limits. A child's failed parent is retried with it.
    """
    failed = {run["id"]: run for run in read(Related, chosen.filter(state="failed"))}
    # Children go together with their parents, or a parent could go on between two batches.
    related = {pk for run in failed.values() if run["parent_id"] for pk in (run["id"], run["parent_id"])}
    batches = [related & failed.keys(), *map(set, db.batches((pk for pk in failed if pk not in related), RETRY_BATCH))]
    if len(failed) <= RETRY_BATCH:
        batches = [set(failed)]
    else:
        # A refusal must come before the first batch is committed.
        for scheduler, ids in _by_scheduler(set(failed)):
            check_new_target(scheduler, ids, by)
            if corrections:
                _corrected(scheduler, executions.filter(pk__in=db.numbers(ids)), corrections, by)
    retried: set[int] = set()
    for batch in batches:
        retried.update(_retry(executions.filter(pk__in=db.numbers(batch - retried)), corrections, by))
    return len(failed.keys() & retried)


@db.operation()
def _retry(chosen: Executions, corrections: Corrections | None, by: Actor) -> list[int]:
    failed = {run["id"]: run for run in read(Related, chosen.filter(state="failed"))}
    changes: dict[int, Mapping[str, object]] = {}
    for scheduler, ids in _by_scheduler(suspension.with_their_parents(failed)):
        check_new_target(scheduler, ids, by)
        if corrections:
            own = executions.filter(pk__in=db.numbers(pk for pk in ids if pk in failed), state="failed")
            corrected = _corrected(scheduler, admission.locked_in_order(own), corrections, by)
            bulk.update_rows(SchedulerExecution, [{"id": pk, "params": text} for pk, text in corrected.items()])
            steps.void_approvals(corrected)
        changes |= rerouting.present_routing(scheduler, ids)
    retried = control.requeue(changes, clock.now())
    named = corrections.after if isinstance(corrections, Edit) else corrections
    _recorded(by, "retry", retried, {"params": sorted(named or ())} if corrections else None)
    return retried


def _by_scheduler(ids: set[int]) -> list[tuple[Scheduler, list[int]]]:
    """Runs whose scheduler is gone are left out."""
    found = defaultdict(list)
    for pk, scheduler_id in executions.filter(pk__in=db.numbers(ids)).values_list("pk", "scheduler_id"):
        found[scheduler_id].append(pk)
    return [(s, found[s.pk]) for s in Scheduler.objects.filter(pk__in=db.numbers(filter(None, found)))]


def check_new_target(scheduler: Scheduler, ids: list[int], by: Actor) -> None:
    """For running these again. Their params were accepted for the target that their scheduler had then."""
    target = scheduler.target
    moved = SchedulerExecution.objects.filter(pk__in=db.numbers(ids)).exclude(kind=target.kind, target_id=target.pk)
    for own, slot in moved.values_list("params", "scheduled_for"):
        param_rights.check_new_target(by, scheduler, own, slot)


def _corrected(scheduler: Scheduler, failed: Executions, corrections: Corrections, by: Actor) -> dict[int, str]:
    """By id: the params of these failed runs with the corrections, as JSON."""
    kind, found = targets.of(scheduler.target), {}
    for run in failed:
        kept, typed = run.params, corrections
        if isinstance(corrections, Edit):
            params.check_shape(wanted := corrections.onto(run.params))
            # The run's own values are already filled in, and are not templates a second time.
            typed = param_edits.changed(run.params, wanted)
            kept = {key: run.params[key] for key in wanted if key in run.params}
        with parsing.timing_errors():
            text = params.render(params.check_shape(typed), scheduler, run.scheduled_for, zone_name=run.timezone)
        param_rights.check(by, scheduler, given := json.loads(text), run.params)
        kind.check_references(given, scheduler)
        kind.check_params(scheduler.target, kept | given, complete=True)
        found[run.pk] = params.check_shape(kept | given)
    return found


def dismiss(execution_id: int | str, *, by: Actor = PYTHON) -> SchedulerExecution:
    execution = get(execution_id)
    if not dismiss_many(SchedulerExecution.objects.filter(pk=execution.pk), by=by):
        raise Conflict(f"{execution} is not a dead letter.")
    return get(execution_id)


def dismiss_many(chosen: Executions, *, by: Actor = PYTHON) -> int:
    count = 0
    for batch in _batches(chosen.filter(DEAD_LETTER)):
        with db.operation():
            count += _recorded(by, "dismiss", control.dismiss(batch, clock.now()))
    return count


def _batches(chosen: Executions) -> Iterator[Executions]:
    """A command may choose any number of runs. What the admin may choose at once is one batch."""
    for ids in db.batches(sorted(chosen.order_by().values_list("pk", flat=True)), conf.MAX_LIST_ITEMS):
        yield executions.filter(pk__in=db.numbers(ids))


def _recorded(by: Actor, action: str, ids: list[int], after: JsonObject | None = None) -> int:
    audit.record(by, action, "execution", [audit.Change(pk, after=after or None) for pk in ids])
    return len(ids)
