"""The Celery task. It carries no job, only the name of a queue to look at."""

from celery import shared_task

from schedulers import database, doorbell
from workers.runtime import wiring
from workers.runtime.keeper import Keeper

# Jobs have timeouts of their own, so the host's limit for its tasks must not apply.
NO_LIMIT = 10 * 366 * 86400


@shared_task(
    name=doorbell.TASK,
    ignore_result=True,
    acks_late=False,
    time_limit=NO_LIMIT,
    soft_time_limit=NO_LIMIT,
    autoretry_for=database.TRANSIENT,
    retry_backoff=True,
    max_retries=3,
)
def wake(queue: str) -> None:
    Keeper(wiring.own_station(), queue).drain()
