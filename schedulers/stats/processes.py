"""Who is alive, and which queues they serve."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Count, Min, QuerySet

from schedulers.models import PausedQueue, Process, SchedulerExecution, UnservedQueue
from schedulers.models.execution import DEAD_LETTER, UNFINISHED
from schedulers.models.process import EVERY_QUEUE
from schedulers.process import clock


@dataclass(frozen=True)
class Queue:
    name: str
    #: Due, and not started.
    waiting: int
    #: Asked for at a time that has not come.
    later: int
    running: int
    retrying: int
    #: Waiting inside their handlers.
    suspended: int
    #: Dead letters.
    failed: int
    paused: bool
    #: Live Celery workers that serve it, and the jobs that they can run at once.
    workers: int
    slots: int
    #: When the run that has waited longest for a Celery worker was due.
    waiting_since: datetime | None

    @property
    def unserved(self) -> bool:
        return self.waiting_since is not None and not self.workers and not self.paused


def live_processes() -> QuerySet[Process]:
    return Process.objects.filter(expires_at__gte=clock.now()).order_by("role", "name")


def serving(queue: str, workers: list[Process]) -> list[Process]:
    return [worker for worker in workers if worker.serves(queue)]


def queues() -> list[Queue]:
    """`default`, and every queue that holds a run or a dead letter, is paused, or is named by a live Celery worker."""
    executions = SchedulerExecution.objects
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    since: dict[str, datetime] = {}
    paused = set(PausedQueue.objects.values_list("name", flat=True))
    set_aside = {*paused, *UnservedQueue.objects.values_list("name", flat=True)}
    unfinished = executions.filter(UNFINISHED).values_list("queue", "phase", "state")
    for name, phase, state, count, due_at in unfinished.annotate(count=Count("*"), due=Min("due_at")):
        counts[name]["later" if phase == "later" else state] += count
        # Such a queue's runs wait in line for their limit even when it has room.
        if phase == "ready" or (phase == "limit" and name in set_aside):
            since[name] = min(due_at, since.get(name, due_at))
    for name, count in executions.filter(DEAD_LETTER).values_list("queue").annotate(count=Count("*")):
        counts[name]["failed"] = count
    workers = list(live_processes().filter(role=Process.Role.WORKER))
    names = {"default", *counts, *paused, *(name for worker in workers for name in worker.queues)} - {EVERY_QUEUE}
    return [
        Queue(
            name=name,
            waiting=counts[name]["pending"],
            later=counts[name]["later"],
            running=counts[name]["running"],
            retrying=counts[name]["retrying"],
            suspended=counts[name]["suspended"],
            failed=counts[name]["failed"],
            paused=name in paused,
            workers=len(serving(name, workers)),
            slots=sum(worker.concurrency for worker in serving(name, workers)),
            waiting_since=since.get(name),
        )
        for name in sorted(names)
    ]
