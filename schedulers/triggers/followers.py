"""The followers that turn finished runs, steps and events into inputs."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from schedulers.lifecycle import follow_ups
from schedulers.models import Event, FollowUp, Scheduler, SchedulerExecution, Step
from schedulers.triggers import dispatch, inputs, topics
from schedulers.triggers.inputs import ChainStart, TriggerInput

ON = {"succeeded": "success", "failed": "failure"}


def runs_ended(owed: Sequence[FollowUp], now: datetime) -> dict[int, float]:
    ended, found = follow_ups.ended_runs(owed), {}
    schedulers = _in_production({execution.scheduler_id for execution in ended.values()})
    for follow_up in owed:
        if (execution := ended.get(follow_up.pk)) and (scheduler := schedulers.get(execution.scheduler_id)):
            heard = [topics.job(scheduler.pk, ON[execution.state]), topics.job(scheduler.pk, "any")]
            details = {"type": "job"} | {f: getattr(execution, f) for f in ("state", "result", "failed_reason")}
            key = f"job-{execution.pk}-{execution.state}"
            found[follow_up.pk] = inputs.of_run(execution, scheduler, key, heard, details, min(follow_up.at, now))
    return _deliver(found, now)


def steps_succeeded(owed: Sequence[FollowUp], now: datetime) -> dict[int, float]:
    """Turn finished steps into inputs. A child run sets off no trigger, by its steps or by its end."""
    executions = SchedulerExecution.objects.filter(parent=None).in_bulk({follow_up.subject_id for follow_up in owed})
    schedulers, found = _in_production({execution.scheduler_id for execution in executions.values()}), {}
    numbers = {follow_up.detail["number"] for follow_up in owed}
    steps = {(s.execution_id, s.number): s for s in Step.objects.filter(execution__in=executions, number__in=numbers)}
    for follow_up in owed:
        step = steps.get((follow_up.subject_id, follow_up.detail["number"]))
        if step and (scheduler := schedulers.get((execution := executions[step.execution_id]).scheduler_id)):
            heard = [topics.step(scheduler.pk, step.name), topics.step(scheduler.app, step.name)]
            key = f"step-{execution.pk}-{topics.digest(step.name)}"
            details = {"type": "process", "step": step.name, "result": step.result}
            found[follow_up.pk] = inputs.of_run(execution, scheduler, key, heard, details, follow_up.at)
    return _deliver(found, now)


def events_sent(owed: Sequence[FollowUp], now: datetime) -> dict[int, float]:
    events = Event.objects.in_bulk({follow_up.subject_id for follow_up in owed})
    return _deliver({f.pk: _of_event(events[f.subject_id], f.detail) for f in owed if f.subject_id in events}, now)


def inputs_left(owed: Sequence[FollowUp], now: datetime) -> dict[int, float]:
    """Inputs that could not be given to their scheduler at the time."""
    addressed: dict[int, list[TriggerInput]] = {}
    for follow_up in owed:
        addressed.setdefault(follow_up.subject_id, []).append(TriggerInput.from_json(follow_up.detail))
    locked = dispatch.give(addressed, now)
    return {follow_up.pk: follow_ups.SHORTLY for follow_up in owed if follow_up.subject_id in locked}


def _deliver(by_follow_up: Mapping[int, TriggerInput], now: datetime) -> dict[int, float]:
    delivered = dispatch.deliver(list(by_follow_up.values()), now, bounded=True)
    return dict.fromkeys(list(by_follow_up)[delivered:], follow_ups.AT_ONCE)


def _of_event(event: Event, sender: dict[str, Any]) -> TriggerInput:
    """`sender` has the `depth` of the code that sent it, and its `trace` if it had one."""
    at, depth = event.received_at, sender["depth"]
    cause, origin = inputs.cause_of(event), ChainStart(at, scheduled=False)
    return TriggerInput(f"event-{event.pk}", [topics.event(event.name)], [cause | sender], at, origin, depth)


def _in_production(ids: Collection[int | None]) -> dict[int | None, Scheduler]:
    """A development job sets off nothing."""
    found = Scheduler.objects.filter(pk__in=[pk for pk in ids if pk], stage=Scheduler.Stage.PRODUCTION)
    return {scheduler.pk: scheduler for scheduler in found.only("name", "description", "app", "timezone")}
