"""What all of onbeat's commands share."""

import json
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import Any

from django.core.exceptions import ImproperlyConfigured, ObjectDoesNotExist, ValidationError
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import Error as DatabaseError
from django.db import connection

from schedulers.errors import Conflict, error_message
from schedulers.models.audit import Actor
from schedulers.process.log import log, one_line
from schedulers.timing.errors import TimingError

ACTOR = Actor("command")


class Command(BaseCommand):
    """A failure exits non-zero with one plain sentence."""

    # Django's checks load every URL and template, which would double a command's start-up.
    requires_system_checks = []

    def execute(self, *args: Any, **options: Any) -> str | None:
        try:
            return super().execute(*args, **options)
        except (ValidationError, ObjectDoesNotExist, Conflict, ImproperlyConfigured, TimingError) as error:
            raise CommandError(error_message(error)) from error
        except UnicodeEncodeError as error:
            raise CommandError(f"{error.object[:200]!a} cannot be written as {error.encoding}.") from error
        except BrokenPipeError:
            # The reader has closed the pipe, as `head` does. Python would fail again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return None
        except DatabaseError as error:
            cause = str(error).strip().split("\n")[0]
            # Name the database, because the usual cause is a shell whose environment is not the service's.
            problem = f"The database {connection.settings_dict['NAME']} cannot be used ({cause})"
            raise CommandError(f"{problem}; is it the right one, running and migrated?") from error


class DataCommand(Command):
    """A command that prints data: for people, or with `--json` for programs."""

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        parser = super().create_parser(prog_name, subcommand, **kwargs)
        parser.add_argument("--json", action="store_true", dest="as_json", help="Print JSON.")
        return parser

    def execute(self, *args: Any, **options: Any) -> str | None:
        self.as_json = options["as_json"]
        try:
            with _log_set_aside(logging.INFO if options.get("verbosity", 1) > 1 else logging.WARNING):
                return super().execute(*args, **options)
        except KeyboardInterrupt:
            raise CommandError("Interrupted; any run that was started goes on.", returncode=130) from None

    def show(self, data: object, text: str | Callable[[], str]) -> None:
        """Print `data` under `--json`, and otherwise `text`."""
        from schedulers.operations import records

        self.stdout.write(records.as_json(data, indent=2) if self.as_json else text() if callable(text) else text)

    def note(self, text: str) -> None:
        """Progress and remarks go to standard error, so that standard output holds only the data."""
        self.stderr.write(text, style_func=str)


@contextmanager
def _log_set_aside(level: int) -> Iterator[None]:
    """The service logs to standard output, where a line would spoil a command's data."""
    with ExitStack() as undo:
        for handler in (*logging.root.handlers, *log.handlers):
            if isinstance(handler, logging.StreamHandler) and handler.stream is sys.stdout:
                undo.callback(handler.setStream, handler.setStream(sys.stderr))
                undo.callback(handler.setLevel, handler.level)
                handler.setLevel(level)
        yield


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "None.") -> str:
    """Aligned columns, one line a row, so that grep and awk work on it."""
    from rich.cells import cell_len

    lines = [[heading.upper() for heading in headings], *([cell(value) for value in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    padded = ("  ".join(c + " " * (w - cell_len(c)) for c, w in zip(line, widths, strict=True)) for line in lines)
    return "\n".join(line.rstrip() for line in padded) if len(lines) > 1 else empty


def listing(record: Mapping[str, object]) -> str:
    """One thing's fields, a line each, less those that are empty."""
    width = max(map(len, record))
    shown = {name: value for name, value in record.items() if value not in (None, "", [], {})}
    return "\n".join(f"{name:{width}}  {cell(value, 10_000)}" for name, value in shown.items())


def cell(value: object, limit: int = 120) -> str:
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds").replace("+00:00", "Z")
    if isinstance(value, dict | list | bool):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return "-" if value is None or value == "" else one_line(str(value), limit)
