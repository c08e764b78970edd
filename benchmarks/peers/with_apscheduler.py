"""APScheduler with its jobs in PostgreSQL. It keeps no history, so each job adds a byte to a file."""

import os
import signal

import given
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler

LEDGER = os.open("ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def noop() -> None:
    os.write(LEDGER, b".")


def scheduler() -> BackgroundScheduler:
    store = SQLAlchemyJobStore(given.DATABASE.replace("postgresql:", "postgresql+psycopg:"))
    # By default, a job that is more than a second late is dropped.
    return BackgroundScheduler(jobstores={"default": store}, job_defaults={"misfire_grace_time": None}, timezone="UTC")


def seed() -> None:
    paused, due = scheduler(), given.due()
    paused.start(paused=True)
    for _ in range(given.number("count")):
        paused.add_job("__main__:noop", "cron", hour=due.hour, minute=due.minute, second=due.second)


def work() -> None:
    scheduler().start()
    signal.pause()


given.play(seed, work)
