from django.db import models
from django.db.models import Q

from schedulers.models.columns import JSONText, PartialIndex


class Stat(models.Model):
    """Sums over finished executions, so that the stats need not read the history. They outlive what is pruned."""

    class Scope(models.TextChoices):
        """What `key` is: a scheduler's id, a quarter of an hour since 1970, or a histogram's bucket."""

        SCHEDULER = "scheduler"
        #: Also by scheduler: the failures that a retry by hand took out of its sums.
        RETRIED = "retried"
        PERIOD = "period"
        DURATION = "duration"
        LATENESS = "lateness"

    scope = models.CharField(max_length=10, choices=Scope)
    key = models.BigIntegerField()

    succeeded = models.BigIntegerField()
    failed = models.BigIntegerField()
    cancelled = models.BigIntegerField()
    skipped = models.BigIntegerField()
    # Whole numbers, because a sum of floats depends on its order, and Prometheus reads any fall as a restart.
    timed = models.BigIntegerField()
    duration_us = models.BigIntegerField()
    waited = models.BigIntegerField()
    lateness_ms = models.BigIntegerField()
    worst_lateness_ms = models.BigIntegerField()
    last_success_us = models.BigIntegerField()
    last_failure_us = models.BigIntegerField()
    newest_success_id = models.BigIntegerField(default=0)
    newest_failure_id = models.BigIntegerField(default=0)
    last_loss_us = models.BigIntegerField(default=0)
    last_made_us = models.BigIntegerField(default=0)
    failing = models.BooleanField()
    losing = models.BooleanField(default=False)

    class Meta:
        db_table = "schedulers_tally"
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["scope", "key"], name="tally_once")]
        indexes = [
            # The schedulers whose latest run failed, and those whose latest slot was lost.
            PartialIndex(fields=["failing", "scope", "key"], name="tally_failing", where=Q(failing=True)),
            PartialIndex(fields=["losing", "scope", "key"], name="tally_losing", where=Q(losing=True)),
        ]


class RollupMark(models.Model):
    """One row: which executions the stats hold. The others are the tail, which readers add themselves."""

    version = models.BigIntegerField(default=0)
    revivals = models.BigIntegerField(default=0, help_text="How often failed executions have been taken back.")
    last_id = models.BigIntegerField(default=0)
    finished_before = models.DateTimeField(null=True)
    # The ids of runs that were running at `finished_before`. They stay in the tail, because a finish that is written
    # late may carry an earlier `finished_at`.
    stragglers = JSONText(default=list)

    class Meta:
        db_table = "schedulers_tallymark"
        default_permissions = ()

    @property
    def counted(self) -> Q:
        if self.finished_before is None:
            return Q(pk__in=[])
        return Q(pk__lte=self.last_id, finished_at__lt=self.finished_before) & ~Q(pk__in=self.stragglers)

    @property
    def tail(self) -> Q:
        """Spelled out, not negated, so that each part has an index."""
        finished = Q(finished_at__isnull=False)
        if self.finished_before is None:
            return finished
        return Q(finished_at__gte=self.finished_before) | finished & (
            Q(pk__gt=self.last_id) | Q(pk__in=self.stragglers)
        )
