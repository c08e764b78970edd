from django.db import models

from schedulers.models.columns import JSONText


class Calendar(models.Model):
    """The days on which a business is closed."""

    name = models.CharField(max_length=200, unique=True)
    closed_dates = JSONText(default=list, db_default=[], blank=True)

    def __str__(self) -> str:
        return self.name
