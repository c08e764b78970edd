"""When a periodic task runs: according to Celery's own schedule object, and as a scheduler's fields."""

from collections.abc import Collection
from copy import copy
from datetime import UTC, datetime, timedelta
from itertools import groupby, product

from celery import schedules
from celery.utils.time import maybe_make_aware
from django.core.exceptions import ValidationError
from django_celery_beat.clockedschedule import clocked

from schedulers.beat import periodic_entries
from schedulers.beat.periodic_entries import Entry
from schedulers.timing import zones
from workers.importers import results

SECOND = timedelta(seconds=1)
MICROSECOND = timedelta(microseconds=1)
DAY = 86400


def convert(entry: Entry, now: datetime) -> tuple[dict[str, object], list[datetime]]:
    """The scheduler's fields, and the next times at which the task would start under Celery."""
    row, schedule = entry.model, entry.schedule
    if isinstance(schedule, schedules.solar):
        raise ValidationError("A solar schedule has no equivalent.")
    # Only an entry of `beat_schedule` can have a schedule class or a clock of its own.
    if isinstance(entry, periodic_entries.SettingsEntry) and not periodic_entries.is_standard(schedule):
        raise ValidationError("Its schedule is relative, or has a class or a clock of its own, and has no equivalent.")
    expires = row.expires or entry.options.get("expires")
    end = maybe_make_aware(expires) if isinstance(expires, datetime) else None
    if end and end <= now:
        raise ValidationError("It has expired.")
    if row.one_off and row.total_run_count:
        raise ValidationError("It runs once, and has run.")
    zone = zones.zone(str(schedule.tz))
    countdown = round(entry.options.get("countdown") or 0) * SECOND
    start = max(now, row.start_time or now)
    fields: dict[str, object] = {"timezone": zone.key, "end_at": end and end - MICROSECOND}

    if isinstance(schedule, schedules.crontab):
        sent = _sending_times(entry, max(now, start - SECOND), last_run=max(now, start - SECOND))
        fields |= {"schedule": expression(schedule, countdown // SECOND)}
        # What Celery has already sent with a countdown will still run, so the scheduler must not run that slot too.
        fields |= {"start_at": start + countdown if start + countdown > now else None}
    elif isinstance(schedule, clocked):
        if (at := max(schedule.clocked_time, row.start_time or schedule.clocked_time)) <= now:
            raise ValidationError("Its time has passed.")
        sent = _sending_times(entry, start, last_run=now)[:1]
        fields |= {"date_time": at + countdown}
    else:
        # Its rhythm is kept: the first slot is when Celery would next have started it, on a whole second.
        fields |= {"schedule": _every(schedule.run_every)}
        sent = _sending_times(entry, max(start, now + SECOND), last_run=entry.last_run_at)
        fields |= {"start_at": sent[0] + countdown + -timedelta(microseconds=sent[0].microsecond) % SECOND}
    if row.one_off and not isinstance(schedule, clocked):
        fields["max_runs"] = 1
    old = [(at + countdown).astimezone(zone) for at in sent if not end or at + countdown < end]
    return fields, old[:1] if "max_runs" in fields else old


def is_overdue(entry: Entry, now: datetime) -> bool:
    """Whether a crontab's time has come since its last run, as when beat is stopped for a deploy.

    An overdue interval needs no such care, since its first slot is at once.
    """
    row = entry.model
    running = row.enabled and row.total_run_count and (row.start_time or now) <= now
    if not (running and isinstance(entry.schedule, schedules.crontab)):
        return False
    return _sending_times(entry, now, last_run=entry.last_run_at)[0] <= now


def _sending_times(entry: Entry, start: datetime, last_run: datetime) -> list[datetime]:
    """Asks the schedule as beat does, on a clock that jumps from `start` to each time that the schedule names."""
    at, found = start.astimezone(UTC), list[datetime]()
    schedule = copy(entry.schedule)
    schedule.app, schedule.nowfun = entry.app, lambda: at.astimezone(entry.schedule.tz)
    while len(found) < results.FIRINGS:
        try:
            due, seconds = schedule.is_due(last_run.astimezone(entry.schedule.tz))
        except RuntimeError as error:
            # Celery 5.6 accepts a date such as 30 February, and raises only when asked whether it is due.
            raise ValidationError(f"Celery cannot use its schedule: {error}.") from None
        if due:
            found.append(last_run := at)
        if due and isinstance(schedule, clocked):
            break
        at += max(timedelta(seconds=seconds), MICROSECOND)
    return found


def _every(step: timedelta) -> str:
    if step % SECOND or step < SECOND:
        raise ValidationError("Its interval is not a whole number of seconds.")
    seconds = step // SECOND
    size, unit = next(pair for pair in ((DAY, "d"), (3600, "h"), (60, "m"), (1, "s")) if not seconds % pair[0])
    return f"@every {seconds // size}{unit}"


def expression(crontab: schedules.crontab, countdown: int = 0) -> str:
    """Built from the values that Celery has parsed, because cron would read the same text differently."""
    day, month = _field(crontab.day_of_month, range(1, 32)), _field(crontab.month_of_year, range(1, 13))
    weekday = _field(crontab.day_of_week, range(7))
    times = [3600 * hour + 60 * minute + countdown for hour, minute in product(crontab.hour, crontab.minute)]
    hours, minutes = {time % DAY // 3600 for time in times}, {time % 3600 // 60 for time in times}
    if len(hours) * len(minutes) != len(times) or (max(times) >= DAY and {day, month, weekday} != {"*"}):
        raise ValidationError("With its countdown added, no cron expression gives its times.")
    second = f"{countdown % 60} " if countdown % 60 else ""
    # Celery needs both day fields to match.
    both = "" if "*" in (day, weekday) else "+"
    return f"{second}{_field(minutes, range(60))} {_field(hours, range(24))} {day} {month} {both}{weekday}"


def _field(values: Collection[int], whole: range) -> str:
    ordered = sorted(values)
    if len(ordered) > 2 and ordered == list(whole[:: (step := ordered[1] - ordered[0])]):
        return "*" if step == 1 else f"*/{step}"
    runs = ([value for _, value in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(map(str, run)) for run in runs)
