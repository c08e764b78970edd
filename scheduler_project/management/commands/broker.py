import os
from typing import Any

from django.conf import settings
from django.core.management import CommandError

from scheduler_project import broker
from schedulers.management import base


class Command(base.Command):
    help = "Run the embedded broker, in the foreground, for roles that are started one by one."

    def handle(self, *args: Any, **options: Any) -> None:
        if not settings.EMBEDDED_BROKER:
            raise CommandError("CELERY_BROKER_URL is set, so the embedded broker is not used.")
        command = broker.prepare(settings.EMBEDDED_BROKER, settings.ONBEAT_HOME)
        os.execv(command[0], command)
