"""DBOS: a workflow without steps for each job, on a queue with no limit that is polled ten times a second."""

import os
import signal

import given
from dbos import DBOS


@DBOS.workflow(name="noop")
def noop(*_: object) -> None:
    pass


def join(queues: list[str]) -> None:
    identity = {"name": "bench", "application_version": "1", "executor_id": str(os.getpid())}
    DBOS(config={**identity, "system_database_url": given.DATABASE, "log_level": "WARNING"})
    DBOS.listen_queues(queues)
    DBOS.launch()


def seed() -> None:
    join([])
    DBOS.register_queue("jobs", polling_interval_sec=0.1)
    if "BENCH_DUE" in os.environ:
        each = {"workflow_fn": noop, "queue_name": "jobs", "schedule": f"{given.due():%-S %-M %-H} * * *"}
        DBOS.apply_schedules([{"schedule_name": str(n), **each} for n in range(given.number("count"))])
    else:
        for _ in range(given.number("count")):
            DBOS.enqueue_workflow("jobs", noop)
    os._exit(0)


def work() -> None:
    join(["jobs"])
    signal.pause()


given.play(seed, work)
