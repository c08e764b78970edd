"""Paused queues. A file can pause one; only an operator resumes it."""

from collections.abc import Iterable

from django.db.models import Model

from schedulers.definition_files.names import Names
from schedulers.definition_files.people import Additions, Named
from schedulers.definition_files.sections import Context
from schedulers.errors import NotFound, invalid
from schedulers.models import Scheduler
from schedulers.operations import queues


class PausedQueues(Additions):
    def exported(self, names: Names) -> Iterable[Model]:
        return self.rows.filter(name__in=Scheduler.objects.values("queue"))

    def add(self, given: Named, context: Context) -> Model:
        try:
            return self.rows.get(name=queues.pause(given.name, by=context.by).name)
        except NotFound as error:
            raise invalid("name", str(error)) from None
