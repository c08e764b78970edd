from typing import Any

from celery import current_app

from schedulers.management import base


class Command(base.Command):
    help = "Fire slots and run the chores, in the foreground. Any number may run at once."

    def handle(self, *args: Any, **options: Any) -> None:
        current_app.Beat(scheduler="schedulers.beat:BeatScheduler", loglevel="INFO", quiet=True).run()
