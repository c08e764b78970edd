from django.db import models
from django.db.models import Q

from schedulers.models.columns import JSONText, PartialIndex

FINAL_STATES = ["succeeded", "failed", "cancelled", "skipped"]
DEAD_LETTER = Q(state="failed", dismissed_at__isnull=True)


class SchedulerExecution(models.Model):
    """The record of one slot or event. Only `schedulers.lifecycle` writes its state."""

    class State(models.TextChoices):
        PENDING = "pending"
        RUNNING = "running"
        RETRYING = "retrying"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        CANCELLED = "cancelled"
        SKIPPED = "skipped"

    class Phase(models.TextChoices):
        """Where an unfinished execution stands. Claims read only the ready ones, so the others cost them nothing."""

        LATER = "later", "Waiting for its time"
        TURN = "turn", "Waiting for an earlier run of its scheduler"
        LIMIT = "limit", "Waiting for room under its concurrency limit"
        READY = "ready", "Waiting for a Celery worker"
        RUNNING = "running", "Running"
        BACKOFF = "backoff", "Waiting to be retried"

    class Cause(models.TextChoices):
        CRON = "cron"
        DATE = "date"
        CATCH_UP = "catch-up"
        BACKFILL = "backfill"
        MANUAL = "manual"
        TRIGGER = "trigger"

    # History outlives its scheduler, so there is no constraint, and what ran is copied here.
    scheduler = models.ForeignKey(
        "Scheduler", models.DO_NOTHING, db_constraint=False, db_index=False, null=True, related_name="executions"
    )
    execution_key = models.CharField(max_length=120)
    cause = models.CharField(max_length=10, choices=Cause)
    kind = models.CharField(max_length=10)
    target_id = models.BigIntegerField(null=True)
    params = JSONText(default=dict)
    inputs = JSONText(null=True, help_text="The upstream runs, files and events that caused it.")
    scheduled_for = models.DateTimeField()
    executed_at = models.DateTimeField()
    container_id = models.CharField(max_length=255)

    state = models.CharField(max_length=10, choices=State)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    attempt = models.IntegerField(default=0, db_default=0, help_text="How many attempts have started.")
    retry_count = models.IntegerField(default=0, db_default=0)
    claimed_by = models.CharField(max_length=255, null=True)
    result = JSONText(null=True)
    failed_reason = models.TextField(null=True)
    skip_reason = models.TextField(null=True)
    slot_count = models.BigIntegerField(default=1, db_default=1, help_text="More than one for a run of missed slots.")
    progress = JSONText(null=True)
    stuck_at = models.DateTimeField(null=True)
    dismissed_at = models.DateTimeField(null=True)

    phase = models.CharField(max_length=10, choices=Phase, null=True)
    queue = models.CharField(max_length=100)
    # The priority, negated: not every database can index in descending order.
    precedence = models.IntegerField(default=0, db_default=0)
    due_at = models.DateTimeField()
    exclusive = models.BooleanField(default=True, db_default=True)
    limit_id = models.BigIntegerField(null=True)
    max_retries = models.IntegerField(null=True)
    timeout = models.FloatField(null=True)
    # Another run waits for this one to end.
    awaited = models.BooleanField(default=False, db_default=False)
    cancel_reason = models.TextField(null=True, help_text="Set when a cancellation is asked for.")
    # While it runs: the holder's lease, and the token without which no finish is written.
    lease_id = models.BigIntegerField(null=True)
    claim = models.BigIntegerField(null=True)

    class Meta:
        db_table = "SchedulerExecution"
        verbose_name = "execution"
        default_permissions = ("view",)
        indexes = [
            # A scheduler's history.
            models.Index(fields=["scheduler", "id"], name="execution_history"),
            # Claims.
            PartialIndex(
                fields=["phase", "queue", "precedence", "due_at", "id"], name="execution_ready", where=Q(phase="ready")
            ),
            # Runs whose time has come, and running ones.
            PartialIndex(
                fields=["phase", "due_at"],
                name="execution_timed",
                where=Q(phase="later") | Q(phase="backoff") | Q(phase="running"),
            ),
            # Overlap: a scheduler's unfinished runs.
            PartialIndex(
                fields=["scheduler", "phase", "due_at", "id"], name="execution_open", where=Q(phase__isnull=False)
            ),
            # A concurrency limit's holders and its line.
            PartialIndex(
                fields=["limit_id", "phase", "precedence", "due_at", "id"],
                name="execution_limited",
                where=Q(limit_id__isnull=False, phase__isnull=False),
            ),
            # Lists by state, and dead letters. Successes are nearly all rows, so the primary key serves them.
            PartialIndex(
                fields=["state", "id"],
                name="execution_trouble",
                where=Q(state="failed") | Q(state="cancelled") | Q(state="skipped") | Q(state="retrying"),
            ),
            # Dead letters, counted by queue without reading the rows.
            PartialIndex(fields=["state", "dismissed_at", "queue"], name="execution_dead", where=DEAD_LETTER),
            # Figures for a period, and pruning.
            PartialIndex(fields=["finished_at"], name="execution_finished", where=Q(finished_at__isnull=False)),
        ]
        constraints = [
            models.UniqueConstraint(fields=["scheduler", "execution_key"], name="execution_once"),
            models.CheckConstraint(
                name="execution_final_has_end",
                condition=Q(state__in=FINAL_STATES, finished_at__isnull=False, phase__isnull=True)
                | Q(finished_at__isnull=True, phase__isnull=False) & ~Q(state__in=FINAL_STATES),
            ),
        ]

    def __str__(self) -> str:
        return f"Execution {self.pk}"

    @property
    def finished(self) -> bool:
        return self.finished_at is not None

    @property
    def duration(self) -> float | None:
        """Seconds that the last attempt took."""
        if self.started_at is None or self.finished_at is None:
            return None
        return (self.finished_at - self.started_at).total_seconds()

    @property
    def payload(self) -> dict[str, object]:
        """What was asked for, as a dead letter shows it."""
        return {"type": self.kind, "id": self.target_id, "scheduler_id": self.scheduler_id, "params": self.params}
