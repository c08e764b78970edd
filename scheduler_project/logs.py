"""How the standalone service writes its log."""

import logging
from datetime import UTC, datetime

LEVELS = {"WARNING": "WARN"}


class LineFormatter(logging.Formatter):
    """Every line of a record gets the time and the level, so that each can be found on its own."""

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        prefix = f"{at} [{LEVELS.get(record.levelname, record.levelname)}] "
        return prefix + super().format(record).replace("\n", "\n" + prefix)


class NotHealthProbe(logging.Filter):
    """A 503 from /healthz is its answer, not a fault of the request."""

    def filter(self, record: logging.LogRecord) -> bool:
        return not getattr(getattr(record, "request", None), "path", "").startswith("/healthz")
