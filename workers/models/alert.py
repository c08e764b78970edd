from collections.abc import Callable
from typing import Any

from django.db import models
from django.db.models import Q

from schedulers.models import Scheduler
from schedulers.models.columns import JSONText, PartialIndex
from workers.models.delivery import Addressed


def _scheduler(on_delete: Callable[..., None], **options: Any) -> "models.ForeignKey[Scheduler | None]":
    """With no constraint, so that plain SQL can delete a scheduler."""
    return models.ForeignKey(
        "schedulers.Scheduler", on_delete, db_constraint=False, null=True, related_name="+", **options
    )


class AlertRule(models.Model):
    """Who is told of what."""

    class Event(models.TextChoices):
        FAILED = "failed", "Failed for good"
        FAILURES_IN_A_ROW = "failures_in_a_row", "Several failures in a row"
        RECOVERED = "recovered", "Recovered"
        RUNNING_TOO_LONG = "running_too_long", "Running too long"
        NO_SUCCESS = "no_success", "No success by a set time"
        CRASH_LOOP = "crash_loop", "Crash loop"
        LOSING_SLOTS = "losing_slots", "Losing slots"
        BEAT_SILENT = "beat_silent", "Beat silent"
        FAILING_CHORE = "failing_chore", "Failing chore"

    #: The events that are about onbeat itself, and no scheduler.
    OF_ONBEAT = (Event.BEAT_SILENT, Event.FAILING_CHORE)

    event = models.CharField(max_length=20, choices=Event)
    scheduler = _scheduler(models.CASCADE, blank=True, help_text="Empty for all schedulers.")
    failures = models.PositiveIntegerField(null=True, blank=True, help_text="For failures in a row: how many.")
    seconds = models.FloatField(
        null=True,
        blank=True,
        help_text="For running too long: how long, if not the scheduler's stuck_after. "
        "For no success: how long before the deadline a success still counts, if not since the previous one.",
    )
    deadline = models.CharField(
        max_length=1000,
        blank=True,
        default="",
        db_default="",
        help_text="For no success: a time of day such as 06:00, or a cron expression, in the scheduler's zone.",
    )
    deliver_to = JSONText(
        default=dict,
        db_default={},
        blank=True,
        help_text="Lists under user_id, group_id and email. With nobody named here or in channels, the scheduler's "
        "creator is told or, without one, the superusers.",
    )
    channels = JSONText(default=list, db_default=[], blank=True, help_text="A list of channels' names or ids.")
    email = models.BooleanField("by mail", default=True, db_default=True)
    inbox = models.BooleanField("in the inbox", default=True, db_default=True)
    status = models.BooleanField("enabled", default=True, db_default=True)
    next_deadline_at = models.DateTimeField(null=True, editable=False, db_index=True)

    def __str__(self) -> str:
        whose = f"scheduler {self.scheduler_id}" if self.scheduler_id else "all schedulers"
        return self.get_event_display() + ("" if self.event in self.OF_ONBEAT else f" ({whose})")


class Incident(models.Model):
    """One stretch of trouble. However long it lasts, each recipient hears of it once for each event."""

    class Kind(models.TextChoices):
        FAILING = "failing"
        RUNNING_TOO_LONG = "running_too_long"
        NO_SUCCESS = "no_success"
        CRASH_LOOP = "crash_loop"
        LOSING_SLOTS = "losing_slots"
        BEAT_SILENT = "beat_silent"
        FAILING_CHORE = "failing_chore"

    secret_fields = ("counted",)

    kind = models.CharField(max_length=20, choices=Kind)
    scheduler = _scheduler(models.DO_NOTHING)
    subject = models.CharField(max_length=200, help_text="The scheduler's name at the time.")
    execution_id = models.BigIntegerField(null=True, help_text="The latest run that it concerns.")
    detail = models.TextField(blank=True)
    count = models.BigIntegerField(default=1, help_text="Failures in a row, or deadlines missed.")
    # The newest of the failed runs in `count`, so that one which is retried and fails again is not counted twice.
    counted = JSONText(default=list, db_default=[], editable=False)
    opened_at = models.DateTimeField()
    last_at = models.DateTimeField(help_text="When it last grew worse.")
    closed_at = models.DateTimeField(null=True)
    ending = models.CharField(max_length=300, blank=True, help_text="Why it was closed.")

    class Meta:
        default_permissions = ("view",)
        indexes = [
            # The open ones, and pruning.
            models.Index(fields=["closed_at", "kind", "scheduler"], name="incident_open"),
        ]

    def __str__(self) -> str:
        return f"{self.subject}: {self.get_kind_display().lower()}"


class Alert(Addressed):
    """What one recipient is told of an incident or an approval, by one medium. Those that wait together go as one."""

    #: The `event` of a request for an approval, which has a step and no incident.
    APPROVAL = "approval"

    class State(models.TextChoices):
        PENDING = "pending"
        SENT = "sent"
        SAVED = "saved", "Saved, not sent"
        FAILED = "failed"

    incident = models.ForeignKey(Incident, models.CASCADE, null=True, db_index=False, related_name="alerts")
    step_id = models.BigIntegerField(null=True, db_index=True)
    event = models.CharField(max_length=20, choices=[*AlertRule.Event.choices, (APPROVAL, "Approval")])
    state = models.CharField(max_length=10, choices=State, default=State.PENDING)
    detail = models.TextField(blank=True, default="", help_text="Why it has not been sent, in the server's words.")
    attempts = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField()
    due_at = models.DateTimeField()
    sent_at = models.DateTimeField(null=True)
    # Set by the process that is sending it, which has until `due_at`.
    claim = models.BigIntegerField(null=True)

    class Meta:
        default_permissions = ()
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["incident", "event", "key"], name="alert_once")]
        indexes = [
            # What waits to be sent.
            PartialIndex(fields=["state", "key"], name="alert_pending", where=Q(state="pending")),
            # How many messages a recipient has had lately.
            models.Index(fields=["key", "sent_at"], name="alert_sent"),
        ]


class Failure(models.Model):
    """A dead letter that no incident counts yet. Adding one needs no lock on the incidents."""

    scheduler_id = models.BigIntegerField(null=True)
    execution_id = models.BigIntegerField()
    at = models.DateTimeField()
    reason = models.TextField()

    class Meta:
        default_permissions = ()
