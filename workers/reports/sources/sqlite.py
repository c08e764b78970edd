import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from workers.reports.sources import base
from workers.reports.sources.base import QueryColumn, Request

# A SELECT reaches only the pragmas that read, such as pragma_table_info and the one that full-text search uses.
READS = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
    sqlite3.SQLITE_PRAGMA,
}
# The first time that a connection uses a table-valued function such as json_each, SQLite asks to update this table.
CATALOGUE = "sqlite_master"
TIME_FUNCTIONS = ("date", "time", "datetime", "julianday", "unixepoch", "strftime")
ZONE_MODIFIER = re.compile("'(localtime|utc)'", re.IGNORECASE)


class Source(base.Source):
    Error = sqlite3.Error
    PROBE = f"SELECT count(*) FROM {CATALOGUE}"

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        location = Path(request.address["NAME"]).as_uri() + "?mode=ro"
        self.connection = sqlite3.connect(location, uri=True, timeout=min(request.seconds_left, base.CONNECT_SECONDS))
        self.connection.set_authorizer(_authorise)
        self.connection.set_progress_handler(lambda: request.seconds_left <= 0, 10_000)
        # `_in_zone` replaces the date functions of the query's connection. This one still has SQLite's own.
        self.plain = sqlite3.connect(":memory:")

    def quote(self, text: str) -> str:
        return self.plain.execute("SELECT quote(?)", [text]).fetchone()[0]

    def execute(self, statement: str) -> list[QueryColumn]:
        if ZONE_MODIFIER.search(statement):
            for name in TIME_FUNCTIONS:
                self.connection.create_function(name, -1, partial(self._in_zone, name), deterministic=True)
        self.cursor = self.connection.execute(statement)
        return [QueryColumn(column[0], text_dates=True) for column in self.cursor.description]

    def fetch(self) -> Sequence[Sequence[object]]:
        rows: list[Sequence[object]] = []
        try:
            rows.extend(islice(self.cursor, base.BATCH))
        except sqlite3.OperationalError as error:
            if not str(error).startswith("Could not decode"):
                raise
            # The cursor stays on the row whose text is not UTF-8. Reading leniently is slower, so it starts only now.
            self.connection.text_factory = lambda stored: stored.decode(errors="replace")
            rows.extend(islice(self.cursor, 1))
        return rows

    def close(self) -> None:
        with closing(self.plain):
            self.connection.close()

    @staticmethod
    def is_temporary(error: Exception) -> bool:
        return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_CANTOPEN"))

    def _in_zone(self, name: str, *given: Any) -> Any:
        """A date function whose 'localtime' and 'utc' mean the report's zone. SQLite's own use the machine's."""
        first = 1 if name == "strftime" else 0
        arguments, zone = list(given), self.request.zone
        for index in range(first + 1, len(arguments)):
            modifier = str(arguments[index]).lower()
            if modifier in ("localtime", "utc") and (text := self._call("datetime", arguments[first:index])):
                moment = datetime.fromisoformat(text)
                if modifier == "localtime":
                    moment = moment.replace(tzinfo=UTC).astimezone(zone)
                seconds = (moment.replace(tzinfo=zone).utcoffset() or timedelta()).total_seconds()
                arguments[index] = f"{seconds if modifier == 'localtime' else -seconds:+} seconds"
        return self._call(name, arguments)

    def _call(self, name: str, arguments: list[Any]) -> Any:
        return self.plain.execute(f"SELECT {name}({', '.join('?' * len(arguments))})", arguments).fetchone()[0]


def _authorise(action: int, subject: str | None, *details: object) -> int:
    return sqlite3.SQLITE_OK if action in READS or subject == CATALOGUE else sqlite3.SQLITE_DENY
