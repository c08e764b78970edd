from typing import Any

from django.db import models
from django.db.models import Q

from schedulers.models.columns import JSONText, PartialIndex


class Step(models.Model):
    """One try at a named step. Its log is the attempt's chunks that carry its name."""

    class Kind(models.TextChoices):
        CODE = "code"
        CALL = "call"
        MAP = "map"
        SLEEP = "sleep"
        EVENT = "event"
        APPROVAL = "approval"

    class State(models.TextChoices):
        RUNNING = "running"
        WAITING = "waiting"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        CANCELLED = "cancelled"

    secret_fields = ("number", "error", "cleared", "topic")

    # With a constraint, MySQL would make the insert wait for whoever holds the execution's row.
    execution = models.ForeignKey(
        "SchedulerExecution", models.CASCADE, db_constraint=False, db_index=False, related_name="steps"
    )
    # Counts the run's steps as they begin, so that writing one twice changes one row.
    number = models.IntegerField(null=True)
    attempt = models.PositiveIntegerField()
    name = models.CharField(max_length=200)
    kind = models.CharField(max_length=10, choices=Kind, default="code", db_default="code")
    state = models.CharField(max_length=10, choices=State)
    started_at = models.DateTimeField()
    finished_at = models.DateTimeField(null=True)
    reason = models.TextField(blank=True)
    result = JSONText(null=True)
    # What a failed step raised, so that a resume can raise it again, unless a retry has `cleared` it.
    error = JSONText(null=True)
    cleared = models.BooleanField(default=False, db_default=False)

    wait: Any = JSONText(
        null=True, help_text="What it waits for: the target, the event and its match, or the question."
    )
    until = models.DateTimeField(null=True, help_text="When its sleep ends, or its wait times out.")
    # Set while the step waits for an event or an approval. Waiting steps are looked up by it.
    topic = models.CharField(max_length=48, null=True)

    class Meta:
        default_permissions = ()
        ordering = [models.F("number").asc(nulls_first=True), "id"]
        constraints = [models.UniqueConstraint(fields=["execution", "number"], name="step_once")]
        indexes = [PartialIndex(fields=["topic"], name="step_waiting", where=Q(topic__isnull=False))]

    def __str__(self) -> str:
        return self.name

    @property
    def duration(self) -> float | None:
        return (self.finished_at - self.started_at).total_seconds() if self.finished_at else None
