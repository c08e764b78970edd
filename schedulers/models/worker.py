from django.db import models

from schedulers.models.columns import JSONText


class Worker(models.Model):
    """A job definition: exactly one of a command, a handler, a Celery task or a list of steps."""

    kind = "worker"

    name = models.CharField(max_length=200, unique=True)
    command = JSONText(null=True, blank=True, help_text="The program and its arguments, as a list. No shell runs.")
    handler = models.CharField(max_length=200, blank=True, default="", db_default="")
    task = models.CharField(max_length=200, blank=True, default="", db_default="")
    steps = JSONText(null=True, blank=True)

    # The retry and timeout options that the handler declares, copied here for processes that cannot import it.
    defaults = JSONText(default=dict, db_default={}, blank=True, editable=False)

    class Meta:
        db_table = "Worker"

    def __str__(self) -> str:
        return self.name
