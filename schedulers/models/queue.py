from django.db import models


class PausedQueue(models.Model):
    """A queue exists by being named. While it has a row here, none of its runs start."""

    name = models.CharField(max_length=100, unique=True)
    paused_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name


class ConcurrencyLimit(models.Model):
    """At most `size` runs at once, across all the schedulers that name it and all machines."""

    name = models.CharField(max_length=100, unique=True)
    size = models.PositiveIntegerField()

    def __str__(self) -> str:
        return self.name
