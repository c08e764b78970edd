from contextlib import suppress
from typing import Any

from django.db import models

from schedulers.errors import invalid
from schedulers.models.former_name import FormerName
from schedulers.timing import rates


class PausedQueue(models.Model):
    """A queue exists by being named. While it has a row here, none of its runs start."""

    name = models.CharField(max_length=100, unique=True)
    paused_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name


class UnservedQueue(models.Model):
    """A queue that no Celery worker serves. While it has a row here, its runs take no room under a shared limit."""

    name = models.CharField(max_length=100, unique=True)

    class Meta:
        default_permissions = ()


class ConcurrencyLimit(models.Model):
    """At most `size` runs at once and `rate` starts, across all the schedulers that name it and all machines."""

    secret_fields = ("rate_count", "rate_period")

    name = models.CharField(max_length=100, unique=True)
    size = models.PositiveIntegerField(null=True, blank=True, help_text="At most this many runs at once.")
    rate = models.CharField(
        max_length=20, null=True, blank=True, help_text="At most this many starts, such as 10/s. Units: s, m, h or d."
    )
    # `rate` as numbers, which is what admission reads.
    rate_count = models.IntegerField(null=True, editable=False)
    rate_period = models.IntegerField(null=True, editable=False)

    def __str__(self) -> str:
        return self.name

    def save(self, *args: Any, **options: Any) -> None:
        self.rate_count, self.rate_period = rates.parse(self.rate) if self.rate else (None, None)
        super().save(*args, **options)

    @classmethod
    def id_of(cls, name: str) -> int | None:
        """Of the limit that code means by this name: the one that has it, or else the one that last had it."""
        if pk := cls.objects.filter(name=name).values_list("pk", flat=True).first():
            return pk
        renamed = FormerName.last_holder(cls.objects.only("pk"), str(name))
        return renamed.pk if renamed else None

    def follow_rate(self) -> None:
        """After plain SQL has changed `rate`. One that cannot be read leaves the last in force."""
        with suppress(ValueError, TypeError):
            count, period = rates.parse(self.rate) if self.rate else (None, None)
            if (count, period) != (self.rate_count, self.rate_period):
                ConcurrencyLimit.objects.filter(pk=self.pk, rate=self.rate).update(rate_count=count, rate_period=period)

    def clean(self) -> None:
        if self.size is None and not self.rate:
            raise invalid("size", "Give a size, a rate or both.")
        try:
            self.rate = str(rates.parse(self.rate)) if self.rate else None
        except ValueError as error:
            raise invalid("rate", f"{error}.") from None


class RateCharge(models.Model):
    """One start, which takes up room under a rate until it is older than the rate's period."""

    # The rate is a shared limit's, or else that of one key of a scheduler.
    limit_id = models.BigIntegerField(null=True)
    scheduler_id = models.BigIntegerField(null=True)
    key_hash = models.BigIntegerField(null=True)
    execution_id = models.BigIntegerField()
    ends = models.FloatField(db_index=True, help_text="In seconds since 1970, which every database can add to.")

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["scheduler_id", "key_hash", "ends"], name="charge_of_key"),
            models.Index(fields=["limit_id", "ends"], name="charge_of_limit"),
        ]


class AdmissionLock(models.Model):
    """On MySQL, one of a few rows that admission locks. Users may hold a scheduler's or a limit's own row for long."""

    class Meta:
        default_permissions = ()
