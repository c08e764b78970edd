from django.db import models


class PeriodicTaskState(models.Model):
    """A host project's periodic task that has an unsent firing or a problem. Other tasks have no row."""

    name = models.CharField(max_length=200, primary_key=True)
    unsent_id = models.CharField(max_length=36, null=True, help_text="The task id of a firing that is not sent yet.")
    resend_at = models.DateTimeField(null=True, help_text="Until then, only the beat that recorded it may send it.")
    problem = models.TextField(default="")
    problem_since = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name
