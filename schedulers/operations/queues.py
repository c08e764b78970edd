"""Queues and concurrency limits: what they hold, and pausing. A limit is stored with `definitions.save`."""

from dataclasses import dataclass, field
from datetime import datetime

from django.db.models import Count, Min, OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce

from schedulers import clock, database, doorbell
from schedulers.errors import NotFound
from schedulers.lifecycle import admission
from schedulers.models import ConcurrencyLimit, PausedQueue, Process, Scheduler, SchedulerExecution
from schedulers.operations import audit
from schedulers.operations.audit import PYTHON, Actor

executions = SchedulerExecution.objects


@dataclass
class Queue:
    name: str
    paused_at: datetime | None = None
    #: Runs that wait only for a Celery worker, and when the oldest of them fell due.
    ready: int = 0
    ready_since: datetime | None = None
    running: int = 0
    #: The live Celery workers that serve it.
    workers: list[str] = field(default_factory=list)

    @property
    def paused(self) -> bool:
        return self.paused_at is not None


def overview() -> list[Queue]:
    """Every queue that a scheduler, a run, a pause or a Celery worker names."""
    paused = dict(PausedQueue.objects.values_list("name", "paused_at"))
    waiting = executions.filter(phase="ready").values_list("queue").annotate(Count("pk"), Min("due_at"))
    ready = {name: (count, since) for name, count, since in waiting}
    running = dict(executions.filter(phase="running").values_list("queue").annotate(Count("pk")))
    live = Process.objects.filter(role=Process.Role.WORKER, expires_at__gte=clock.now()).order_by("name")
    served = dict(live.values_list("name", "queues"))
    names = {"default", *paused, *ready, *running, *Scheduler.objects.values_list("queue", flat=True).distinct()}
    return [
        Queue(
            name,
            paused.get(name),
            *ready.get(name, (0, None)),
            running.get(name, 0),
            [worker for worker, queues in served.items() if name in queues or "*" in queues],
        )
        for name in sorted(names.union(*served.values()) - {"*"})
    ]


def get(name: str) -> Queue:
    for queue in overview():
        if queue.name == name:
            return queue
    raise NotFound(f"There is no queue {name!r}.")


def pause(name: str, *, by: Actor = PYTHON) -> Queue:
    """None of its runs start until it is resumed. Those that are running go on. Safe to repeat."""
    get(name)
    with database.short_transaction():
        if PausedQueue.objects.get_or_create(name=name, defaults={"paused_at": clock.now()})[1]:
            audit.record(by, "pause", "queue", [(name, None, None)])
            admission.give_up_room(name)
    return get(name)


def resume(name: str, *, by: Actor = PYTHON) -> Queue:
    queue = get(name)
    with database.short_transaction():
        if PausedQueue.objects.filter(name=name).delete()[0]:
            audit.record(by, "resume", "queue", [(name, None, None)])
            admission.admit_after_commit(limits=list(ConcurrencyLimit.objects.values_list("pk", flat=True)))
            doorbell.ring(name, doorbell.RINGS_AT_ONCE)
    queue.paused_at = None
    return queue


def limits() -> QuerySet[ConcurrencyLimit]:
    """The limits, each with `in_use` and `waiting`: the runs that hold room under it, and those in line."""

    def counted(*phases: str) -> Coalesce:
        rows = executions.filter(limit_id=OuterRef("pk"), phase__in=phases).values("limit_id")
        return Coalesce(Subquery(rows.annotate(count=Count("pk")).values("count")), 0)

    return ConcurrencyLimit.objects.annotate(in_use=counted(*admission.HOLDING_ROOM), waiting=counted("limit"))
