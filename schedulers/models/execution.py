from django.db import models
from django.db.models import Q

from schedulers.models.columns import JSONText, PartialIndex, PartialUniqueIndex
from schedulers.timing import rates

FINAL_STATES = ["succeeded", "failed", "cancelled", "skipped"]
DEAD_LETTER = Q(state="failed", dismissed_at__isnull=True)
#: A slot that is skipped for one of these reasons is lost: it was meant to run. Runs in `ASKED_FOR` are not slots.
LOST_KINDS = ("missed", "overlap", "expired", "invalid", "unmet")
ASKED_FOR = ("manual", "backfill", "child", "rerun")
LOST_SLOT = Q(state="skipped", skip_kind__in=LOST_KINDS) & ~Q(cause__in=ASKED_FOR)
WAITING_PHASES = ["later", "held", "turn", "limit", "ready", "backoff", "suspended"]
#: Spelled so that it is answered from the index `execution_open`.
UNFINISHED = Q(phase__in=[*WAITING_PHASES, "running"], scheduler__isnull=False)


class SchedulerExecution(models.Model):
    """The record of one slot or event. Only `schedulers.lifecycle` writes its state."""

    class State(models.TextChoices):
        PENDING = "pending"
        RUNNING = "running"
        RETRYING = "retrying"
        SUSPENDED = "suspended"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        CANCELLED = "cancelled"
        SKIPPED = "skipped"

    class Phase(models.TextChoices):
        """Where an unfinished execution stands. Claims read only the ready ones, so the others cost them nothing."""

        LATER = "later", "Waiting for its time"
        HELD = "held", "Waiting for its turn in its parent's map"
        TURN = "turn", "Waiting for an earlier run of its scheduler"
        LIMIT = "limit", "Waiting for room under its concurrency limit"
        READY = "ready", "Waiting for a Celery worker"
        RUNNING = "running", "Running"
        BACKOFF = "backoff", "Waiting to be retried"
        SUSPENDED = "suspended", "Waiting inside its handler"

    class Cause(models.TextChoices):
        CRON = "cron"
        DATE = "date"
        CATCH_UP = "catch-up"
        BACKFILL = "backfill"
        MANUAL = "manual"
        TRIGGER = "trigger"
        CHILD = "child"
        RERUN = "rerun"

    class SkipKind(models.TextChoices):
        MISSED = "missed"
        OVERLAP = "overlap"
        CLOSED = "closed"
        CHANGED = "changed"
        INVALID = "invalid"
        EXPIRED = "expired"
        COVERED = "covered"
        PERIOD = "period"
        DEPTH = "depth"
        UNMET = "unmet"
        DROPPED = "dropped"

    class Obstacle(models.TextChoices):
        """What a run was waiting for when it was skipped."""

        NO_WORKER = "no_worker", "no Celery worker served its queue"
        QUEUE_PAUSED = "queue_paused", "its queue was paused"
        QUEUED = "queued", "every Celery worker of its queue was busy"
        LIMIT = "limit", "its concurrency limit had no room"
        OVERLAP = "overlap", "earlier runs of its scheduler were ahead of it"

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
    timezone = models.CharField(
        max_length=64, null=True, help_text="The zone of the chain or parent that it took its slot from."
    )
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
    skip_kind = models.CharField(max_length=10, choices=SkipKind, null=True)
    obstacle = models.CharField(
        max_length=12, choices=Obstacle, null=True, help_text="What kept a skipped run from starting."
    )
    slot_count = models.BigIntegerField(default=1, db_default=1, help_text="More than one for a run of missed slots.")
    progress = JSONText(null=True)
    stuck_at = models.DateTimeField(null=True)
    dismissed_at = models.DateTimeField(null=True)

    parent = models.ForeignKey(
        "self", models.DO_NOTHING, db_constraint=False, db_index=False, null=True, related_name="children"
    )
    parent_step_id = models.BigIntegerField(null=True, help_text="The parent's step that made it.")
    waiting_for = models.TextField(null=True, help_text="What a suspended run waits for, in words.")
    wake_at = models.DateTimeField(null=True, help_text="When a suspended run's sleep or timeout ends.")
    resumed_at = models.DateTimeField(null=True, help_text="When this attempt last went on after a suspension.")
    ran_for = models.FloatField(null=True, help_text="Seconds that this attempt had run when it last suspended.")

    phase = models.CharField(max_length=10, choices=Phase, null=True)
    queue = models.CharField(max_length=100)
    # The priority, negated: not every database can index in descending order.
    precedence = models.IntegerField(default=0, db_default=0)
    due_at = models.DateTimeField()
    # Orders the runs of one priority. It is `due_at` in microseconds, unless the run was given another place in line.
    place = models.BigIntegerField(default=0, db_default=0)
    expires_at = models.DateTimeField(null=True, help_text="It is skipped if it has not started by then.")
    # The queue and priority that the request itself gave, which its scheduler's do not replace.
    overrides = JSONText(null=True)
    # For OpenTelemetry: the span that asked for it, and then that of its latest attempt.
    trace = JSONText(null=True)

    # What admission goes by. An exclusive run takes its scheduler's turn; the others apply within its key's group.
    exclusive = models.BooleanField(default=True, db_default=True)
    key_value = models.CharField(max_length=200, null=True, help_text="The value of the param that groups runs.")
    key_hash = models.BigIntegerField(default=0, db_default=0)
    concurrency = models.IntegerField(null=True)
    rate_count = models.IntegerField(null=True)
    rate_period = models.IntegerField(null=True)
    limit_id = models.BigIntegerField(null=True)
    # For `unique` and `debounce`: a request with the same hash returns this run. Cleared when the run starts.
    unique_hash = models.BigIntegerField(null=True)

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
                fields=["phase", "queue", "precedence", "place", "id"], name="execution_ready", where=Q(phase="ready")
            ),
            # Runs whose time has come, and running ones.
            PartialIndex(
                fields=["phase", "due_at"],
                name="execution_timed",
                where=Q(phase="later") | Q(phase="backoff") | Q(phase="running"),
            ),
            # A scheduler's unfinished runs, and each key's holders and line. Naming the scheduler in the condition
            # keeps PostgreSQL from choosing this index for a query that is about something else.
            PartialIndex(
                fields=["phase", "scheduler", "key_hash", "precedence", "place", "id"],
                name="execution_open",
                where=Q(phase__isnull=False, scheduler__isnull=False),
            ),
            # A concurrency limit's holders and its line.
            PartialIndex(
                fields=["limit_id", "phase", "precedence", "place", "id"],
                name="execution_limited",
                where=Q(limit_id__isnull=False, phase__isnull=False),
            ),
            # Runs that expire, and suspended ones whose time comes.
            PartialIndex(
                fields=["state", "expires_at"],
                name="execution_expiring",
                where=Q(state="pending", expires_at__isnull=False),
            ),
            PartialIndex(fields=["wake_at"], name="execution_waking", where=Q(wake_at__isnull=False)),
            # A run's children, and those of one step by phase.
            PartialIndex(fields=["parent", "id"], name="execution_children", where=Q(parent__isnull=False)),
            PartialIndex(
                fields=["parent_step_id", "phase", "id"],
                name="execution_of_step",
                where=Q(parent_step_id__isnull=False),
            ),
            PartialUniqueIndex(fields=["unique_hash"], name="execution_unique", where=Q(unique_hash__isnull=False)),
            # Lists by state, and dead letters. Successes are nearly all rows, so the primary key serves them.
            PartialIndex(
                fields=["state", "id"],
                name="execution_trouble",
                where=Q(state="failed") | Q(state="cancelled") | Q(state="skipped") | Q(state="retrying"),
            ),
            # Dead letters, counted by queue without reading the rows.
            PartialIndex(fields=["state", "dismissed_at", "queue"], name="execution_dead", where=DEAD_LETTER),
            # History by slot, everybody's and one scheduler's. A run enters these only when it finishes, so its earlier
            # changes do not update them. Both conditions mean "finished", spelled differently so that a query can pick
            # one.
            PartialIndex(fields=["scheduled_for"], name="execution_slot", where=Q(finished_at__isnull=False)),
            PartialIndex(fields=["scheduler", "scheduled_for"], name="execution_own_slot", where=Q(phase__isnull=True)),
            # Stats for a period, and pruning.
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

    @classmethod
    def describe_wait(cls, phase: str | None, queue: str) -> str:
        """The phase alone does not say whether a ready run lacks a Celery worker, or its queue is paused."""
        return f"Waiting in the queue {queue}" if phase == "ready" else str(cls.Phase(str(phase)).label)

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
    def rate(self) -> str | None:
        """The rate of its key, such as "10/s"."""
        return str(rates.Rate(self.rate_count, self.rate_period)) if self.rate_count and self.rate_period else None

    @property
    def payload(self) -> dict[str, object]:
        """What was asked for, as a dead letter shows it."""
        return {"type": self.kind, "id": self.target_id, "scheduler_id": self.scheduler_id, "params": self.params}
