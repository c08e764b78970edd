from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.db import models
from django.db.models import F, Q

from schedulers.conf import TIMEZONE
from schedulers.db import UtcNow
from schedulers.models.columns import JSONText, PartialIndex, one_of
from schedulers.models.tolerance import tolerate
from schedulers.process import clock
from schedulers.text.json_types import JsonObject

if TYPE_CHECKING:
    from schedulers.models import Target

# The plan is made from these columns. Each has a `planned_` twin that holds the value it was made from, so the
# database itself can tell which rows plain SQL has changed.
TIMING_COLUMNS: dict[str, models.Field] = {
    "status": models.BooleanField(),
    "stay_alive": models.BooleanField(),
    "schedule": models.CharField(max_length=1000),
    "date_time": models.DateTimeField(),
    "timezone": models.CharField(max_length=64),
    "stage": models.CharField(max_length=12),
    "start_at": models.DateTimeField(),
    "end_at": models.DateTimeField(),
    "paused_until": models.DateTimeField(),
    "max_runs": models.IntegerField(),
    "jitter": models.FloatField(),
    "calendar_id": models.BigIntegerField(),
    "closed_day": models.CharField(max_length=10),
}
# A change to `params` moves no slot, but has the row checked again.
WATCHED_COLUMNS: dict[str, models.Field] = {**TIMING_COLUMNS, "params": JSONText()}


def _differs(column: str) -> Q:
    twin = f"planned_{column}"
    return (
        Q(**{f"{column}__isnull": True, f"{twin}__isnull": False})
        | Q(**{f"{column}__isnull": False, f"{twin}__isnull": True})
        | Q(**{f"{column}__lt": F(twin)})
        | Q(**{f"{column}__gt": F(twin)})
    )


def _only(target: str) -> Q:
    return Q(**{f"{kind}__isnull": kind != target for kind in ("report", "worker", "reminder")})


def _defaulting(value: Any) -> dict[str, Any]:
    return {"default": value, "db_default": value}


class Scheduler(models.Model):
    """What runs, and when. Every column but the target has a database default, so plain SQL can make one."""

    class Overlap(models.TextChoices):
        SKIP = "skip"
        QUEUE = "queue"
        ALLOW = "allow"
        REPLACE = "replace"

    class Missed(models.TextChoices):
        LATEST = "latest"
        ALL = "all"
        SKIP = "skip"

    class ClosedDay(models.TextChoices):
        SKIP = "skip"
        NEXT = "next"
        PREVIOUS = "previous"

    class Stage(models.TextChoices):
        PRODUCTION = "production"
        DEVELOPMENT = "development"

    class TriggerMode(models.TextChoices):
        AND = "and"
        OR = "or"

    name = models.CharField(max_length=200, unique=True, null=True, blank=True)
    description = models.TextField(blank=True, **_defaulting(""))
    app = models.CharField(max_length=100, blank=True, **_defaulting(""))
    stage = models.CharField(max_length=12, choices=Stage, **_defaulting("production"))
    status = models.BooleanField("enabled", **_defaulting(True))

    # What.
    report = models.ForeignKey("Report", models.PROTECT, null=True, blank=True, related_name="schedulers")
    worker = models.ForeignKey("Worker", models.PROTECT, null=True, blank=True, related_name="schedulers")
    reminder = models.ForeignKey("Reminder", models.PROTECT, null=True, blank=True, related_name="schedulers")
    params = JSONText(null=True, blank=True, default=dict, db_default={})
    steps = JSONText(null=True, blank=True, help_text="Run only these of the worker's steps.")

    # When.
    schedule = models.CharField(max_length=1000, null=True, blank=True)
    every = JSONText(null=True, blank=True, help_text="The simple form that `schedule` was made from.")
    date_time = models.DateTimeField(null=True, blank=True)
    timezone = models.CharField(max_length=64, blank=True, **_defaulting(""))
    stay_alive = models.BooleanField(**_defaulting(False))
    start_at = models.DateTimeField(null=True, blank=True)
    end_at = models.DateTimeField(null=True, blank=True)
    paused_until = models.DateTimeField(null=True, blank=True)
    max_runs = models.PositiveIntegerField(null=True, blank=True)
    jitter = models.FloatField(**_defaulting(0.0))
    calendar = models.ForeignKey("Calendar", models.PROTECT, null=True, blank=True, related_name="schedulers")
    closed_day = models.CharField(max_length=10, choices=ClosedDay, **_defaulting("skip"))
    missed = models.CharField(max_length=10, choices=Missed, **_defaulting("latest"))
    triggers = JSONText(null=True, blank=True, help_text="Each of these is also a `Trigger` row.")
    trigger_mode = models.CharField(max_length=3, choices=TriggerMode, **_defaulting("and"))
    valid_for = models.FloatField(null=True, blank=True)
    once_per_period = models.BooleanField(**_defaulting(False))

    # How. An option that is empty, like the queue `default` and the priority 0, takes
    # the handler's, and then onbeat's, default.
    overlap = models.CharField(max_length=10, choices=Overlap, **_defaulting("skip"))
    queue = models.CharField(max_length=100, **_defaulting("default"))
    priority = models.IntegerField(help_text="Higher runs first.", **_defaulting(0))
    concurrency_limit = models.ForeignKey(
        "ConcurrencyLimit", models.PROTECT, null=True, blank=True, related_name="schedulers"
    )
    key = models.CharField(max_length=200, null=True, blank=True)
    concurrency = models.PositiveIntegerField(null=True, blank=True)
    rate = models.CharField(max_length=20, null=True, blank=True)
    unique = JSONText(null=True, blank=True)
    debounce = models.FloatField(null=True, blank=True)
    expires = models.FloatField(null=True, blank=True)
    max_retries = models.PositiveIntegerField(null=True, blank=True)
    retry_delay = models.FloatField(null=True, blank=True)
    retry_backoff = models.FloatField(null=True, blank=True)
    retry_cap = models.FloatField(null=True, blank=True)
    retry_jitter = models.FloatField(null=True, blank=True)
    timeout = models.FloatField(null=True, blank=True)
    stuck_after = models.FloatField(null=True, blank=True)

    created_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, db_column="user_id_created", null=True, blank=True, related_name="+"
    )
    created_at = models.DateTimeField(default=clock.now, db_default=UtcNow(), editable=False)
    version = models.PositiveIntegerField(editable=False, **_defaulting(1))

    # Kept by beat.
    next_run_at = models.DateTimeField(null=True, editable=False)
    closed_at = models.DateTimeField(
        null=True, editable=False, help_text="When slots of a closed day are next recorded."
    )
    planned_after = models.DateTimeField(null=True, editable=False, help_text="Slots up to here are accounted for.")
    run_count = models.BigIntegerField(editable=False, **_defaulting(0))
    problem = models.TextField(blank=True, editable=False, **_defaulting(""))
    unplanned = models.GeneratedField(
        expression=models.Case(models.When(reduce(or_, map(_differs, WATCHED_COLUMNS)), then=1), default=0),
        output_field=models.SmallIntegerField(),
        db_persist=True,
    )

    class Meta:
        db_table = "Scheduler"
        permissions = [("operate_scheduler", "Can run, pause, cancel and retry")]
        indexes = [
            # Beat: the rows that are due, and the earliest one.
            PartialIndex(fields=["next_run_at"], name="scheduler_due", where=Q(next_run_at__isnull=False)),
            PartialIndex(fields=["closed_at"], name="scheduler_closed", where=Q(closed_at__isnull=False)),
            # The sweep: the rows that plain SQL has changed.
            PartialIndex(fields=["unplanned"], name="scheduler_unplanned", where=Q(unplanned=1)),
            # The supervisor: the always-on rows.
            PartialIndex(fields=["stay_alive"], name="scheduler_stay_alive", where=Q(stay_alive=True)),
            # The dashboard: the invalid rows.
            PartialIndex(fields=["status"], name="scheduler_invalid", where=~Q(problem="")),
        ]
        constraints = [
            models.CheckConstraint(
                name="scheduler_one_target", condition=_only("report") | _only("worker") | _only("reminder")
            ),
            one_of("scheduler_overlap", "overlap", ["skip", "queue", "allow", "replace"]),
            one_of("scheduler_missed", "missed", ["latest", "all", "skip"]),
            one_of("scheduler_trigger_mode", "trigger_mode", ["and", "or"]),
        ]

    def __str__(self) -> str:
        return self.name or self.description[:80] or f"Scheduler {self.pk}"

    @property
    def target(self) -> "Target":
        if self.worker and self.steps is not None:
            return self.worker.limited_to(self.steps)
        target = self.report or self.worker or self.reminder
        assert target is not None
        return target

    @property
    def zone_name(self) -> str:
        return self.timezone or TIMEZONE()

    # The client's names for three fields.
    @property
    def cron(self) -> str | None:
        return self.schedule

    @property
    def enabled(self) -> bool:
        return self.status

    @property
    def payload(self) -> JsonObject | None:
        return self.params


for _column, _twin in WATCHED_COLUMNS.items():
    _twin.null, _twin.blank, _twin.editable = True, True, False
    Scheduler.add_to_class(f"planned_{_column}", _twin)


_YEAR, _MOST = 366 * 86400, 2**31 - 1
tolerate(
    Scheduler,
    {
        **dict.fromkeys(["jitter", "planned_jitter", "retry_delay", "retry_cap"], (0, _YEAR)),
        **dict.fromkeys(["timeout", "stuck_after", "valid_for", "debounce", "expires"], (1e-9, _YEAR)),
        **dict.fromkeys(["max_runs", "max_retries", "version"], (0, _MOST)),
        "concurrency": (1, _MOST),
        "retry_backoff": (1, 1000),
        "retry_jitter": (0, 1),
        "priority": (-1_000_000, 1_000_000),
        "stage": ("^(production|development)$", "Write production or development."),
        "queue": ("^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$", "Write a name of letters, digits and _ . or -."),
        "rate": ("^([1-9][0-9]{0,4}|100000)/([smhd]|[1-9][0-9]{0,6}s)$", "Write a rate such as 10/s."),
    },
)
