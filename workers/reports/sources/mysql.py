from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime, time, timedelta, timezone, tzinfo
from typing import Any

import pymysql
from pymysql.constants import ER, FIELD_TYPE, FLAG

from schedulers.process import clock
from workers.jobs.errors import JobFailed, log
from workers.reports.sources import base
from workers.reports.sources.base import QueryColumn, Request

# Out of reach, gone away, lost, too many connections, a lock wait and a deadlock.
TEMPORARY = {2003, 2006, 2013, 1040, 1205, 1213}
CLOCK_FUNCTIONS = {"now", "sysdate", "curdate", "curtime", "current_date", "current_time", "current_timestamp"}
EPOCH_FUNCTIONS = {"from_unixtime", "unix_timestamp"}
SCHEMAS = (
    "SELECT schema_name FROM information_schema.schemata WHERE schema_name = database() OR lower(schema_name) IN %s"
)
TIMESTAMP_COLUMNS = """SELECT lower(table_name), lower(column_name) FROM information_schema.columns
WHERE table_schema = %s AND data_type = 'timestamp'"""
LOAD_ZONES = "load them with mariadb-tzinfo-to-sql or mysql_tzinfo_to_sql"


class Source(base.Source):
    Error = pymysql.Error

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        timeout = request.seconds_left + base.CONNECT_SECONDS
        self.connection = pymysql.connect(
            **{"charset": "utf8mb4", "read_timeout": timeout} | request.login(NAME="database")
        )
        self.cursor = self.connection.cursor(pymysql.cursors.SSCursor)

    def quote(self, text: str) -> str:
        return self.connection.escape(text)

    def execute(self, statement: str) -> list[QueryColumn]:
        seconds = max(self.request.seconds_left, 0) + 0.002
        mariadb = "mariadb" in self.connection.get_server_info().lower()
        limit = f"max_statement_time = {seconds:.3f}" if mariadb else f"max_execution_time = {int(seconds * 1000)}"
        self.cursor.execute(f"SET SESSION {limit}")
        self.cursor.execute("SET SESSION TRANSACTION READ ONLY")
        zone = self._set_zone()
        self.connection.decoders |= {
            FIELD_TYPE.TIME: _time,
            FIELD_TYPE.TIMESTAMP: lambda text: _timestamp(text, zone),
        }
        self.cursor.execute(statement)
        # Only the driver's own result has the columns' flags.
        fields = enumerate(self.cursor._result.fields)
        self.bit_flags = {index: field.flags for index, field in fields if field.type_code == FIELD_TYPE.BIT}
        return [QueryColumn(column[0]) for column in self.cursor.description]

    def fetch(self) -> Sequence[Sequence[object]]:
        rows, flags = self.cursor.fetchmany(base.BATCH), self.bit_flags
        if not flags:
            return rows
        return [[_bits(value, flags[n]) if n in flags else value for n, value in enumerate(row)] for row in rows]

    def close(self) -> None:
        # Closing reads what is left of the result, which may end in the error that is already being reported.
        with suppress(pymysql.Error), closing(self.connection):
            self.cursor.close()

    @staticmethod
    def is_temporary(error: Exception) -> bool:
        return bool(error.args) and error.args[0] in TEMPORARY

    def _set_zone(self) -> tzinfo:
        """A server knows zones by name only once its time zone tables are loaded. Any server takes an offset."""
        zone = self.request.zone
        try:
            self.cursor.execute("SET time_zone = %s", [zone.key])
            return zone
        except pymysql.Error as error:
            if error.args[0] != ER.UNKNOWN_TIME_ZONE:
                raise
        now, words = clock.now().astimezone(zone), self.request.words
        moments = [now] if words & CLOCK_FUNCTIONS else []
        if zone.key != "UTC" and (words & EPOCH_FUNCTIONS or self._names_a_timestamp()):
            moments += self._given_times()
            log.warning("The source has no time zone tables, so one offset stands for %s; %s.", zone.key, LOAD_ZONES)
        first = (moments or [now])[0]
        if any(moment.utcoffset() != first.utcoffset() for moment in [*moments, *_days_between(moments or [now])]):
            cause = (
                f"The clocks of {zone.key} change within this report's dates, and the source has no time zone tables"
            )
            raise JobFailed(f"{cause}; {LOAD_ZONES}.", permanent=True)
        offset = f"{first:%z}"
        self.cursor.execute("SET time_zone = %s", [f"{offset[:3]}:{offset[3:5]}"])
        return timezone(first.utcoffset() or timedelta())

    def _names_a_timestamp(self) -> bool:
        """Unlike a DATETIME or a DATE, a TIMESTAMP is compared in the session's zone."""
        words = self.request.words
        schemas = self._all(SCHEMAS, tuple(words))
        return any(words.issuperset(names) for [schema] in schemas for names in self._all(TIMESTAMP_COLUMNS, schema))

    def _all(self, statement: str, value: object) -> Sequence[Sequence[Any]]:
        self.cursor.execute(statement, [value])
        return self.cursor.fetchall()

    def _given_times(self) -> Iterator[datetime]:
        for value in self.request.given.values():
            if isinstance(value, str):
                with suppress(ValueError):
                    yield datetime.fromisoformat(value).replace(tzinfo=self.request.zone)


def _days_between(moments: Sequence[datetime]) -> list[datetime]:
    """Up to a year of days, to look for a clock change in. The ends alone, such as January and December, may agree."""
    start = min(moments)
    return [start + timedelta(days=day) for day in range(min((max(moments) - start).days, 366))]


def _bits(value: bytes | None, flags: int) -> int | None:
    """A BIT column comes as bytes. An expression such as MAX(column) has the BINARY flag, and may come as digits."""
    if value is None:
        return None
    return int(value) if flags & FLAG.BINARY and value.isdigit() else int.from_bytes(value)


def _time(text: str) -> time | str:
    """A TIME may also be a length of time, such as 838:59:59."""
    try:
        return time.fromisoformat(text) if text[2] == ":" and text < "24" else text
    except ValueError:
        return text


def _timestamp(text: str, zone: tzinfo) -> datetime | str:
    try:
        return datetime.fromisoformat(text).replace(tzinfo=zone)
    except ValueError:
        return text  # The zero date.
