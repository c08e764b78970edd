"""The sections that a file may have."""

from django.apps import apps
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group

from schedulers.files.people import Additions, Users
from schedulers.files.queues import PausedQueues
from schedulers.files.scheduling import Schedulers
from schedulers.files.sections import DataSources, Section
from schedulers.models import Calendar, ConcurrencyLimit, DataSource, PausedQueue, Reminder, Report, Watcher, Worker
from schedulers.operations import calendars, watchers


def sections() -> dict[str, Section]:
    """Each after those that it refers to. An app's own section replaces one with the same key."""
    known = [
        Additions("groups", Group),
        Users("users", get_user_model()),
        Section("calendars", Calendar, save=calendars.save),
        Section("concurrency_limits", ConcurrencyLimit),
        DataSources("data_sources", DataSource),
        Section("workers", Worker),
        Section("reports", Report, references={"data_source": ("data_source_id", "data_sources")}),
        Section("reminders", Reminder),
        Section("watchers", Watcher, save=watchers.save),
        Schedulers(),
        PausedQueues("paused_queues", PausedQueue),
    ]
    for app in apps.get_app_configs():
        known += getattr(app, "onbeat_file_sections", list)()
    return {section.key: section for section in sorted(known, key=lambda section: section.order)}
