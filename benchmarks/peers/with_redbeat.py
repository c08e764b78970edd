"""RedBeat. Only its dispatching is timed, so no Celery worker competes with it for the machine."""

import os

import given
from celery import Celery
from celery.schedules import crontab
from redbeat import RedBeatSchedulerEntry

PREFIX = os.environ["ONBEAT_QUEUE_PREFIX"]
app = Celery(broker=os.environ["CELERY_BROKER_URL"])
app.conf.update(task_default_queue=f"{PREFIX}.default", redbeat_key_prefix=f"{PREFIX}:", beat_max_loop_interval=5)


def seed() -> None:
    daily = crontab(minute=given.due().minute, hour=given.due().hour, app=app)
    for number in range(given.number("count")):
        RedBeatSchedulerEntry(str(number), "noop", daily, app=app, last_run_at=app.now()).save()


def work() -> None:
    app.Beat(scheduler="redbeat.RedBeatScheduler", loglevel="WARNING").run()


given.play(seed, work)
