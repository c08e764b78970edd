"""Pausing queues, and what concurrency limits hold. A limit is stored with `definitions.save`."""

from dataclasses import replace

from django.db.models import Count, OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce

from schedulers import db, stats
from schedulers.errors import NotFound
from schedulers.lifecycle import admission
from schedulers.lifecycle.records import Lines
from schedulers.models import ConcurrencyLimit, PausedQueue, Process, Scheduler, SchedulerExecution
from schedulers.models.audit import PYTHON, Actor
from schedulers.operations import audit
from schedulers.process import clock, doorbell

executions = SchedulerExecution.objects


def get(name: str) -> stats.Queue:
    """A queue exists by being named, so a name that nothing uses is treated as a typo."""
    for queue in stats.queues():
        if queue.name == name:
            return queue
    if "\0" in name or name not in Scheduler.objects.filter(queue=name).values_list("queue", flat=True)[:1]:
        raise NotFound(f"There is no queue {name!r}.")
    workers = stats.processes.serving(name, list(stats.live_processes().filter(role=Process.Role.WORKER)))
    empty = dict.fromkeys(["waiting", "later", "running", "retrying", "suspended", "failed"], 0)
    slots = sum(worker.concurrency for worker in workers)
    return stats.Queue(name, **empty, paused=False, workers=len(workers), slots=slots, waiting_since=None)


def pause(name: str, *, by: Actor = PYTHON) -> stats.Queue:
    """None of its runs start until it is resumed. Those that are running go on. Safe to repeat."""
    queue = get(name)
    with db.short_transaction():
        if PausedQueue.objects.get_or_create(name=name, defaults={"paused_at": clock.now()})[1]:
            audit.record(by, "pause", "queue", [audit.Change(name)])
            admission.give_up_room(name)
    return replace(queue, paused=True)


def resume(name: str, *, by: Actor = PYTHON) -> stats.Queue:
    queue = get(name)
    with db.short_transaction():
        if PausedQueue.objects.filter(name=name).delete()[0]:
            audit.record(by, "resume", "queue", [audit.Change(name)])
            admission.admit_after_commit(Lines(limits=set(ConcurrencyLimit.objects.values_list("pk", flat=True))))
            doorbell.ring(name, doorbell.RINGS_AT_ONCE)
    return replace(queue, paused=False)


def limits() -> QuerySet[ConcurrencyLimit]:
    """The limits, each with `in_use` and `waiting`: the runs that hold room under it, and those in line."""

    def counted(*phases: str) -> Coalesce:
        rows = executions.filter(limit_id=OuterRef("pk"), phase__in=phases).values("limit_id")
        return Coalesce(Subquery(rows.annotate(count=Count("pk")).values("count")), 0)

    return ConcurrencyLimit.objects.annotate(in_use=counted(*admission.HOLDING_ROOM), waiting=counted("limit"))
