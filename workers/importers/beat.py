"""Celery's periodic tasks as schedulers. Each original is disabled in the same transaction."""

import inspect
import json
from contextlib import nullcontext
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from celery import Task, current_app
from celery.utils.time import maybe_timedelta
from django.core.exceptions import ValidationError
from django.db.models import Q
from django_celery_beat.models import PeriodicTask, PeriodicTasks

from schedulers import db
from schedulers.beat import periodic_entries
from schedulers.beat.periodic_entries import CLEANUP, IMPORTER, MIRROR, Entry, SettingsEntry
from schedulers.errors import error_message
from schedulers.models import PeriodicTaskState, Scheduler, Worker
from schedulers.models.audit import PYTHON, Actor
from schedulers.operations import asking, definitions, dry_runs, schedules
from schedulers.planning import params
from schedulers.process import broker
from schedulers.timing import templates
from workers.importers import beat_timing
from workers.importers.results import Importer, ImportResult
from workers.jobs import calls, celery_retries, celery_tasks, celery_time_limits

CARRIED_OVER = {"queue", "priority", "countdown", "expires", "time_limit", "soft_time_limit"}
# These options concern only Celery's message, and a run has no message.
WITHOUT_EFFECT = {"serializer", "compression", "retry", "retry_policy", "ignore_result", "delivery_mode"}
# Without these, a run would do less than the task does now.
INDISPENSABLE = {"link", "link_error", "chain", "chord", "eta"}


class BeatImporter(Importer):
    def __init__(self, by: Actor) -> None:
        super().__init__(IMPORTER, "django_celery_beat")
        self.by = by
        self.app = current_app._get_current_object()
        self.declared = periodic_entries.declared(self.app)

    def take_all(self) -> list[ImportResult]:
        refused = []
        for name, fields in self.declared.items():
            # An entry is disabled through its row, so each needs one.
            try:
                periodic_entries.store(name, fields, self.app)
            except Exception as error:
                refused.append(ImportResult(name, notes=[_unusable(error)]))
        rows = PeriodicTask.objects.filter(Q(name__in=self.declared) | ~Q(description=MIRROR)).order_by("pk")
        rows = rows.exclude(name__in=[CLEANUP, *(result.original for result in refused)])
        return refused + self.in_batches(list(rows.values_list("pk", flat=True)), self._take_batch)

    def _take_batch(self, ids: list[int]) -> list[ImportResult]:
        rows = PeriodicTask.objects.filter(pk__in=ids).order_by("pk").select_for_update()
        found = [self._take(name, enabled) for name, enabled in rows.values_list("name", "enabled")]
        PeriodicTasks.update_changed()
        return found

    def _take(self, name: str, enabled: bool) -> ImportResult:
        try:
            entry = periodic_entries.load(name, self.declared, self.app)
        except Exception as error:
            return ImportResult(name, notes=[_unusable(error)])
        source = entry.fingerprint if isinstance(entry, SettingsEntry) else None
        result = self.bring(name, name, partial(self._create, entry), source)
        if result.outcome == "not imported" and enabled:
            result.notes.append("The original is left as it is, and onbeat's beat goes on sending it.")
        elif result.outcome == "already imported":
            result.notes += self._warnings(entry)
        return result

    def _warnings(self, entry: Entry) -> list[str]:
        """For a task that an earlier import took over."""
        if entry.model.enabled:
            return ["The original has been enabled again since. While both are, the task runs twice."]
        if entry.task not in self.app.tasks:
            return [f"This project has no task {entry.task}. Delete the scheduler, and enable the original again."]
        if not isinstance(entry, SettingsEntry):
            return []
        if not periodic_entries.is_standard(entry.schedule):
            return ["The scheduler does not follow its schedule's own rules. Delete it, and enable the original again."]
        edit = periodic_entries.edit_since_import(entry, self.origins[entry.name])
        return [edit] if edit else []

    def _create(self, entry: Entry, result: ImportResult) -> Scheduler:
        if (task := self.app.tasks.get(entry.task)) is None:
            raise ValidationError(f"This project has no task {entry.task}, so onbeat could not run it.")
        options = _options(entry)
        if entry.task.startswith("celery.") or options.keys() & INDISPENSABLE:
            raise ValidationError("It is a chain, a group or a chord, or has a callback or an eta.")
        if PeriodicTaskState.objects.filter(name=entry.name, resend_at__isnull=False).exists():
            raise ValidationError("Beat has recorded a firing and not yet sent it. Import it again when it has.")
        values, result.old_firings = beat_timing.convert(entry, self.now)
        worker = Worker.objects.filter(task=task.name).order_by("pk").first()
        worker = worker or definitions.save(Worker(name=_free_name(Worker, task.name), task=task.name), by=self.by)
        description = "" if entry.model.description == MIRROR else entry.model.description
        values |= {"name": _free_name(Scheduler, entry.name), "description": description, "status": entry.model.enabled}
        values |= {"worker_id": worker.pk, "params": _params(entry), "overlap": "allow"}
        values |= _routing(entry, task, result.notes) | _timeout(options, task) | _retries(task, result.notes)
        values |= _expiry(options, task)
        scheduler = schedules.create(values, by=self.by)
        if beat_timing.is_overdue(entry, self.now):
            at = self.now + timedelta(seconds=options.get("countdown", 0))
            asking.ask(scheduler, [{"at": at}], by=self.by, literal=True)
            result.notes.append("It is due and beat has not sent it, so it gets one run now.")
        if lost := sorted(options.keys() - CARRIED_OVER - WITHOUT_EFFECT):
            result.notes.append(f"Not carried over: {', '.join(lost)}.")
        if isinstance(entry, SettingsEntry):
            result.notes.append("Remove its entry from beat_schedule: from now on, editing that has no effect.")
        PeriodicTask.objects.filter(pk=entry.model.pk).update(enabled=False)
        return scheduler


def run(*, dry_run: bool, by: Actor = PYTHON) -> list[ImportResult]:
    # This loads the tasks, and whatever they add to `beat_schedule`.
    celery_tasks.load()
    current_app.finalize()
    with dry_runs.rolled_back() if dry_run else nullcontext():
        return BeatImporter(by).take_all()


def _unusable(error: Exception) -> str:
    if db.is_transient(error):
        raise error
    return f"Celery cannot use it: {error_message(error)}"


def _options(entry: Entry) -> dict[str, Any]:
    """The options that the project has set. An `expires` that is a date is part of the timing."""
    options = entry.options | {"headers": entry.options["headers"].keys() - {"periodic_task_name"}}
    # django-celery-beat has already turned `expire_seconds` into `expires`.
    handled = {"expire_seconds", *(["expires"] if isinstance(options.get("expires"), datetime) else [])}
    return {name: value for name, value in options.items() if value and name not in handled}


def _free_name(model: type[Worker | Scheduler], name: str) -> str:
    taken = name.isdecimal() or model.objects.filter(name=name).exists()
    return f"{name[:190]} (beat)" if taken else name


def _params(entry: Entry) -> object:
    try:
        args, kwargs = json.loads(json.dumps([entry.args or [], entry.kwargs or {}], allow_nan=False))
    except (TypeError, ValueError):
        raise ValidationError("An argument is not plain JSON, such as a date, a UUID or a function.") from None
    values = calls.as_params(args, kwargs)
    params.check_shape(values)
    return _literal(values)


def _literal(value: object) -> object:
    """With braces escaped, so that nothing in it is read as a template."""
    if isinstance(value, dict):
        return {_literal(key): _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return templates.escape(value) if isinstance(value, str) else value


def _routing(entry: Entry, task: Task, notes: list[str]) -> dict[str, object]:
    name = celery_tasks.queue_of(task, entry.options.get("queue"), entry.args, entry.kwargs)
    if (priority := entry.options.get("priority", task.priority) or 0) and not broker.is_rabbitmq():
        priority = -priority
        notes.append(f"Its priority is now {priority}: on Redis a lower one goes first, and in onbeat a higher one.")
    return {"queue": name, "priority": priority}


def _timeout(options: dict[str, Any], task: Task) -> dict[str, object]:
    """The task's own time limits apply without being copied. If the entry sets others, the shorter is the timeout."""
    own = [celery_time_limits.soft(task), celery_time_limits.hard(task)]
    limits = [options.get("soft_time_limit", own[0]), options.get("time_limit", own[1])]
    return {} if limits == own else {"timeout": min(filter(None, limits))}


def _expiry(options: dict[str, Any], task: Task) -> dict[str, object]:
    """Celery counts `expires` from sending, and onbeat from the slot, which the countdown has moved.

    An expiry that the task itself declares applies without being copied.
    """
    seconds = options.get("expires") or task.expires
    if not seconds or isinstance(seconds, datetime):
        return {}
    if (left := maybe_timedelta(seconds).total_seconds() - round(options.get("countdown", 0))) <= 0:
        raise ValidationError("It expires before its countdown is over, so it never runs.")
    return {} if left == celery_retries.expires(task) else {"expires": left}


def _retries(task: Task, notes: list[str]) -> dict[str, object]:
    """Celery retries only a task that asks for it. Such a task's own rules apply while the scheduler sets none."""
    if celery_retries.has_own_rules(task):
        return {}
    if inspect.ismethod(task.run):
        notes.append("max_retries is 0, because the task does not call retry. If it does so indirectly, clear that.")
    return {"max_retries": 0}
