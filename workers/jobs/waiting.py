"""`client.wait` inside a job. The job gives its slot back meanwhile, or the awaited run might never get one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from schedulers.errors import Conflict
from schedulers.lifecycle import claims, waiting
from schedulers.lifecycle.records import NO_EXECUTION, Claim
from schedulers.models import ConcurrencyLimit, SchedulerExecution
from workers.jobs.host import Host
from workers.jobs.job import Job


class JobWaiter(waiting.Waiter):
    def __init__(self, job: Job[object]) -> None:
        self.job = job
        self.host = cast(Host, job.output)

    @contextmanager
    def waiting_for(self, execution_id: int) -> Iterator[None]:
        self.host.call(_prepare, execution_id)
        with self.host.without_slot():
            yield

    def read(self, execution_id: int) -> SchedulerExecution:
        return self.host.call(_read, execution_id)

    def pause(self, seconds: float, most: float) -> None:
        self.job.cancelled.wait(seconds)
        self.job.cancelled.check()


def waiter_for(job: Job[object]) -> waiting.Waiter:
    return waiting.Waiter() if job.id == NO_EXECUTION else JobWaiter(job)


def _prepare(claim: Claim, execution_id: int) -> None:
    own, awaited = waiting.read(claim.id), waiting.read(execution_id)
    same_group = (own.scheduler_id, own.key_hash) == (awaited.scheduler_id, awaited.key_hash)
    holds_its_room = (same_group and (awaited.exclusive or awaited.concurrency == 1)) or (
        own.limit_id
        and own.limit_id == awaited.limit_id
        and ConcurrencyLimit.objects.filter(pk=own.limit_id, size=1).exists()
    )
    if not awaited.finished and (own == awaited or holds_its_room):
        raise Conflict(f"{awaited} cannot start until this run has ended. Use job.call, which hands the turn on.")
    claims.put_first(execution_id)


def _read(claim: Claim, execution_id: int) -> SchedulerExecution:
    return waiting.read(execution_id)
