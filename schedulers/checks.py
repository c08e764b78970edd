"""System checks. Django runs those that need the database in `migrate` and in `check --database default`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from django.core import checks
from django.db import DEFAULT_DB_ALIAS, connection

from schedulers import database

# Both seasons, since London is on UTC for only half the year.
SEASONS = [datetime(2030, month, 1, tzinfo=UTC) for month in (1, 7)]

# The zone that somebody's own session starts in, and what it makes of a time that is written without one.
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


@checks.register(checks.Tags.database)
def server_keeps_utc(databases: Sequence[str] | None = None, **_: Any) -> list[checks.CheckMessage]:
    if DEFAULT_DB_ALIAS not in (databases or ()) or connection.vendor not in ZONE_QUERIES:
        return []
    for moment in SEASONS:
        [(zone, read_as)] = database.query(ZONE_QUERIES[connection.vendor], [f"{moment:%Y-%m-%d %H:%M:%S}"])
        if read_as != moment.timestamp():
            server = connection.settings_dict["HOST"] or "localhost"
            text = (
                f"NOW() on the {connection.display_name} server {server} is in the zone {zone}, not UTC."
                " onbeat stores UTC, so times in plain SQL will be off by the difference."
            )
            return [checks.Warning(text, hint=REMEDIES[connection.vendor], id="onbeat.W001")]
    return []
