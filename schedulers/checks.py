"""System checks of the project that onbeat is installed in, and of its database server."""

import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from celery import current_app
from django.apps import apps
from django.conf import settings
from django.core import checks
from django.core.checks import CheckMessage, Error, Warning
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connection, router
from django.urls import NoReverseMatch, reverse
from django.utils.module_loading import import_string

from schedulers import conf, db, resources
from schedulers.errors import error_message
from schedulers.process.log import log
from schedulers.timing import zones
from schedulers.timing.errors import TimingError

TAG = "onbeat"
BEAT = "schedulers.beat:BeatScheduler"
SQLITE_OPTIONS = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": "PRAGMA journal_mode=WAL"}

# Older MySQL cannot index a table whose default time is an expression, and older MariaDB has no SKIP LOCKED.
OLDEST = {"MySQL": (8, 0, 25), "MariaDB": (10, 6)}

# A time in winter and one in summer, since a server in London is on UTC for only half the year.
SEASONS = [datetime(2030, month, 1, tzinfo=UTC) for month in (1, 7)]

# Each gives the zone of a new session, such as a user's in psql, and how it reads a time that has no offset.
ZONE_QUERIES = {
    "mysql": "SELECT IF(@@session.time_zone = 'SYSTEM', @@system_time_zone, @@session.time_zone), UNIX_TIMESTAMP(%s)",
    "postgresql": (
        "SELECT reset_val, date_part('epoch', %s::timestamp AT TIME ZONE reset_val)"
        " FROM pg_settings WHERE name = 'TimeZone'"
    ),
}
REMEDIES = {
    "mysql": "Set default_time_zone = '+00:00' on the server, or write UTC_TIMESTAMP() in place of NOW().",
    "postgresql": "Run ALTER DATABASE ... SET timezone = 'UTC', or write every time with its offset.",
}


def set_up(**_: object) -> list[CheckMessage]:
    return [*_celery(), *_broker(), *_database(), *_addresses(), *_settings()]


def log_problems() -> None:
    """For a role that is starting. Celery runs Django's checks, but does not print what they find."""
    for problem in () if os.environ.get("CELERY_SKIP_CHECKS") else checks.run_checks(tags=[TAG]):
        if not problem.is_silenced():
            log.log(problem.level, "%s (%s) %s", problem.msg, problem.id, problem.hint or "")


def _celery() -> Iterator[CheckMessage]:
    # If the project has no app, Celery makes one that is named `default` and has no fixups.
    if current_app.main == "default" and not current_app.fixups:
        hint = "Make one in PROJECT/celery.py, and import it in PROJECT/__init__.py."
        yield Error("No Celery app is loaded when Django starts, so no run would be sent.", hint, id="onbeat.E002")
    elif not _is_our_beat(named := current_app.conf.beat_scheduler):
        text = f"`celery beat` would run {named}, which fires none of onbeat's schedulers."
        yield Warning(text, f'Set CELERY_BEAT_SCHEDULER = "{BEAT}".', id="onbeat.W003")


def _broker() -> Iterator[CheckMessage]:
    url = str(current_app.conf.broker_write_url)
    if url.startswith("rediss://") and not current_app.conf.broker_use_ssl and "ssl_" not in url.partition("?")[2]:
        hint = "End the broker's URL with ?ssl_cert_reqs=required, and add &ssl_ca_certs=FILE for a private authority."
        yield Warning("Celery accepts any certificate from this rediss:// broker.", hint, id="onbeat.W014")


def _is_our_beat(named: Any) -> bool:
    try:
        found = import_string(named.replace(":", ".")) if isinstance(named, str) else named
    except ImportError:
        return False
    return any(base.__module__ == "schedulers.beat.service" for base in getattr(found, "__mro__", ()))


def _database() -> Iterator[CheckMessage]:
    if connection.vendor not in ("sqlite", "postgresql", "mysql"):
        yield Error(f"onbeat runs on SQLite, PostgreSQL, MySQL and MariaDB, not {connection.vendor}.", id="onbeat.E004")
    if not settings.USE_TZ or connection.settings_dict["TIME_ZONE"] not in (None, "UTC"):
        hint = "Set USE_TZ = True, and leave TIME_ZONE out of DATABASES. The project's own TIME_ZONE may be any."
        yield Error("onbeat stores times in UTC, and this project does not.", hint, id="onbeat.E005")
    models = resources.own_models()
    if {alias for m in models for alias in (router.db_for_read(m), router.db_for_write(m))} != {DEFAULT_DB_ALIAS}:
        hint = "Have the router answer 'default' for the apps schedulers and workers, for reading as well."
        yield Error("A database router sends onbeat's tables elsewhere.", hint, id="onbeat.E006")
    if connection.vendor == "sqlite" and not connection.is_in_memory_db():  # type: ignore[attr-defined]
        options = connection.settings_dict["OPTIONS"]
        if str(options.get("transaction_mode")).upper() != "IMMEDIATE" or "WAL" not in str(options).upper():
            text = "With these options, SQLite answers 'database is locked' when two processes write at once."
            yield Warning(text, f"Set the database's OPTIONS to {SQLITE_OPTIONS}.", id="onbeat.W007")


def _addresses() -> Iterator[CheckMessage]:
    try:
        reverse("onbeat:inbox")
    except (NoReverseMatch, AttributeError):
        text = "onbeat's URLs are not included, so there is no API, and a report cannot be downloaded."
        yield Warning(text, 'Add path("onbeat/", include("workers.urls")) to urlpatterns.', id="onbeat.W008")
    if not conf.BASE_URL().startswith(("http://", "https://")):
        hint = 'Set ONBEAT_BASE_URL to the site\'s address, such as "https://example.com".'
        yield Warning("Links in onbeat's mail would lead nowhere.", hint, id="onbeat.W009")


def unreadable_settings() -> Iterator[str]:
    # Only those that are set, since finding a default may need the database.
    for setting in [setting for setting in conf.declared.values() if hasattr(settings, setting.name)]:
        try:
            setting()
        except ImproperlyConfigured as error:
            yield str(error)
    try:
        zones.zone(str(getattr(settings, conf.TIMEZONE.name, "UTC")))
    except TimingError as error:
        yield f"{conf.TIMEZONE.name}: {error_message(error)}"


def _settings() -> Iterator[CheckMessage]:
    if not apps.is_installed("workers"):
        yield Error("Nothing can be run without the app `workers`.", "Add it to INSTALLED_APPS.", id="onbeat.E010")
    for fault in unreadable_settings():
        yield Error(fault, id="onbeat.E011")


def server_is_recent(databases: Sequence[str] | None = None, **_: object) -> list[CheckMessage]:
    """Django runs this before `migrate` changes anything. Its own minimum for PostgreSQL is also onbeat's."""
    if DEFAULT_DB_ALIAS not in (databases or ()) or connection.vendor != "mysql":
        return []
    name, version = connection.display_name, connection.get_database_version()
    if version >= OLDEST[name]:
        return []
    oldest, found = (".".join(map(str, numbers)) for numbers in (OLDEST[name], version))
    return [Error(f"onbeat needs {name} {oldest} or later, and this server is {found}.", id="onbeat.E012")]


def server_keeps_utc(databases: Sequence[str] | None = None, **_: object) -> list[CheckMessage]:
    """Django runs this in `migrate` and in `check --database default`."""
    if DEFAULT_DB_ALIAS not in (databases or ()) or connection.vendor not in ZONE_QUERIES:
        return []
    for moment in SEASONS:
        [(zone, read_as)] = db.query(ZONE_QUERIES[connection.vendor], [f"{moment:%Y-%m-%d %H:%M:%S}"])
        if read_as != moment.timestamp():
            server = connection.settings_dict["HOST"] or "localhost"
            text = (
                f"NOW() on the {connection.display_name} server {server} is in the zone {zone}, not UTC."
                " onbeat stores UTC, so times in plain SQL will be off by the difference."
            )
            return [Warning(text, hint=REMEDIES[connection.vendor], id="onbeat.W001")]
    return []
