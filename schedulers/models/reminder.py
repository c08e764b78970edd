from django.db import models


class Reminder(models.Model):
    """A message to send."""

    kind = "reminder"

    name = models.CharField(max_length=200, unique=True)
    subject = models.CharField(max_length=255, blank=True, default="", db_default="", help_text="The name, if empty.")
    message = models.TextField(
        blank=True, default="", db_default="", help_text="Plain text. A scheduler may give its own in params."
    )

    class Meta:
        db_table = "Reminder"

    def __str__(self) -> str:
        return self.name
