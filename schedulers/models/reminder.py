from django.db import models


class Reminder(models.Model):
    """A message to send."""

    kind = "reminder"

    name = models.CharField(max_length=200, unique=True)
    subject = models.CharField(max_length=255, blank=True, default="", db_default="")
    message = models.TextField(blank=True, default="", db_default="")

    class Meta:
        db_table = "Reminder"

    def __str__(self) -> str:
        return self.name
