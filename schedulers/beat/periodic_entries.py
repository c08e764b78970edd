"""The host's periodic tasks as Celery's schedule entries, whether they come from a row or from `beat_schedule`.

A `PeriodicTask` row cannot hold every entry of `beat_schedule`: it has no place for a schedule class of the project's
own, a fraction of a second, or most options. So the entry itself is served, and its row only keeps the time of its last
run, shows it in the admin and switches it off.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from celery import Celery, schedules
from celery.beat import ScheduleEntry
from celery.utils.time import maybe_make_aware
from django.db import transaction
from django.utils.timezone import make_naive
from django_celery_beat.clockedschedule import clocked
from django_celery_beat.models import PeriodicTask
from django_celery_beat.schedulers import ModelEntry
from django_celery_beat.tzcrontab import TzAwareCrontab

from schedulers.models import Origin, Scheduler

#: An entry of `beat_schedule`, as the project wrote it.
Fields = Mapping[str, Any]

#: The `kind` of the origins that `import_beat` records.
IMPORTER = "import_beat"
CLEANUP = "celery.backend_cleanup"
#: The description of a row that only mirrors an entry.
MIRROR = (
    "From beat_schedule, which sets its schedule, arguments and options: editing those here has no effect."
    " The row is deleted with its entry."
)
# Shown in the row of an entry whose schedule a row cannot hold.
STAND_IN = timedelta(days=50 * 365)
LONGEST_NAME = 200
SCHEDULE_PARTS = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week", "tz", "run_every", "clocked_time")


class SettingsEntry(ScheduleEntry):
    """Celery's own entry, going on from the last run that its row records."""

    def __init__(self, row: PeriodicTask, fields: Fields, app: Celery) -> None:
        # The row's `enabled`, `start_time`, `expires` and `one_off` apply too. With a schedule that is always due,
        # django-celery-beat's entry checks only those.
        self.gate = ModelEntry(row, app)
        self.gate.schedule = clocked(datetime.fromtimestamp(0, UTC), app=app)
        self.model = row
        given = {key: fields[key] for key in ("task", "schedule", "args", "kwargs", "relative") if key in fields}
        own = fields.get("options") or {}
        headers = {**self.gate.options["headers"], **(own.get("headers") or {})}
        super().__init__(name=row.name, options={**self.gate.options, **own, "headers": headers}, app=app, **given)
        # A schedule expects its last run in the form of its own clock, which may be naive or in any zone.
        zone = self.default_now().tzinfo
        self.last_run_at = row.last_run_at.astimezone(zone) if zone else make_naive(row.last_run_at, UTC)

    def is_due(self) -> schedules.schedstate:
        allowed = self.gate.is_due()
        return super().is_due() if allowed.is_due else allowed

    @property
    def fingerprint(self) -> str:
        """Changes when the entry is edited."""
        timing = [type(self.schedule).__name__, *(getattr(self.schedule, part, None) for part in SCHEDULE_PARTS)]
        text = json.dumps(
            [self.task, timing, self.args or [], self.kwargs, self.options],
            sort_keys=True,
            default=lambda value: sorted(value) if isinstance(value, set) else str(value),
        )
        return f"beat_schedule {hashlib.sha256(text.encode()).hexdigest()[:16]}"


Entry: TypeAlias = ModelEntry | SettingsEntry


def declared(app: Celery) -> dict[str, Fields]:
    """The entries of `beat_schedule`, by the names of their rows."""
    cleanup = {"task": CLEANUP, "schedule": schedules.crontab("0", "4"), "options": {"expire_seconds": 12 * 3600}}
    entries = ({CLEANUP: cleanup} if app.conf.result_expires else {}) | dict(app.conf.beat_schedule)
    return {_row_name(str(name)): dict(fields) for name, fields in entries.items()}


def _row_name(name: str) -> str:
    """`add_periodic_task` names an entry by its whole call, which may be longer than a row allows."""
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 9]} {digest}"


def load(name: str, entries: Mapping[str, Fields], app: Celery) -> Entry:
    """Raises whatever is wrong with the task."""
    row = PeriodicTask.objects.select_related("interval", "crontab", "solar", "clocked").get(name=name)
    return SettingsEntry(row, entries[name], app) if name in entries else _from_row(row, app)


def _from_row(row: PeriodicTask, app: Celery) -> ModelEntry:
    if row.scheduler is None:
        raise ValueError("It has no schedule.")
    # django-celery-beat would disable such a row, with only a line in its log.
    for column, kind, empty in (("args", list, "[]"), ("kwargs", dict, "{}"), ("headers", dict, "{}")):
        with suppress(ValueError):
            if isinstance(json.loads(getattr(row, column) or empty) or kind(), kind):
                continue
        raise ValueError(f"Its {column} are not JSON of the form {empty}.")
    return ModelEntry(row, app)


def is_standard(schedule: schedules.BaseSchedule) -> bool:
    """Whether it is one of Celery's or django-celery-beat's own schedules, on the usual clock and with no rounding."""
    if type(schedule) is TzAwareCrontab:
        return True
    stock = type(schedule) in (schedules.crontab, schedules.schedule, schedules.solar, clocked)
    return stock and not schedule.nowfun and not getattr(schedule, "relative", False)


def store(name: str, fields: Fields, app: Celery) -> None:
    """Create or update the row of an entry."""
    schedule = schedules.maybe_schedule(fields.get("schedule"), fields.get("relative", False), app)
    if not (fields.get("task") and schedule):
        raise ValueError("An entry of beat_schedule needs a task and a schedule.")
    fits = is_standard(schedule) and getattr(schedule, "seconds", 0) % 1 == 0
    # Other keys, such as `one_off`, are columns of the row, as under django-celery-beat.
    values = {key: fields[key] for key in fields.keys() - {"name", "app", "last_run_at", "total_run_count"}}
    rows = PeriodicTask.objects.filter(name=name)
    if name in imported():
        # An imported task stays disabled unless a person enables it, or it would run beside its scheduler.
        values["enabled"] = rows.filter(enabled=True).exists()
    with transaction.atomic():
        before = rows.values("date_changed", "description").first()
        try:
            _save(name, values | {"schedule": schedule if fits else STAND_IN}, app)
        except Exception:
            # An argument that is not JSON, say. The entry is served all the same.
            _save(name, values | {"schedule": STAND_IN, "args": None, "kwargs": None, "options": None}, app)
        rows.filter(description="").update(description=MIRROR)
        if before:
            # A task that has never run is timed from `date_changed`, so saving it again must not move that.
            rows.update(date_changed=before["date_changed"])
        elif first := fields.get("last_run_at") or (not is_standard(schedule) and schedule.now()):
            rows.update(last_run_at=maybe_make_aware(first))


def _save(name: str, values: Fields, app: Celery) -> None:
    with transaction.atomic():
        ModelEntry.from_entry(name, app=app, **values)
        # Some schedules can be saved and not read back.
        ModelEntry(PeriodicTask.objects.get(name=name), app)


def imported() -> dict[str, Origin]:
    """By name, the periodic tasks that `import_beat` has turned into schedulers which still exist."""
    origins = Origin.objects.filter(kind=IMPORTER, object_id__in=Scheduler.objects.values("pk"))
    return {origin.key: origin for origin in origins.order_by("pk")}


def edit_since_import(entry: SettingsEntry, origin: Origin) -> str:
    """A warning, if the entry is no longer what was imported."""
    if not origin.source.startswith("beat_schedule "):
        # Release 0.1.0 recorded no fingerprint, so edits count from now.
        origin.source = entry.fingerprint
        origin.save(update_fields=["source"])
    if entry.model.enabled or origin.source == entry.fingerprint:
        return ""
    return (
        "Its entry in beat_schedule was edited after the import, which has no effect."
        f" Make the change in the scheduler {Scheduler.objects.get(pk=origin.object_id)}, and remove the entry."
    )
