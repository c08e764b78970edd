import sqlite3
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError
from django.db import connection

from scheduler_project import backup
from schedulers.management import base


class Command(base.Command):
    help = "Copy the home and its SQLite database, even while onbeat runs. To restore, use the copy as ONBEAT_HOME."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("destination", type=Path, help="A folder that is new or empty.")

    def handle(self, *args: Any, destination: Path, **options: Any) -> None:
        home, destination = settings.ONBEAT_HOME, destination.expanduser().resolve()
        if connection.vendor != "sqlite":
            tool = "pg_dump" if connection.vendor == "postgresql" else "mysqldump --single-transaction"
            raise CommandError(f"This copies only SQLite; run {tool}, and then copy {home}.")
        database = Path(connection.settings_dict["NAME"])
        if not database.is_file():
            raise CommandError(f"There is no database at {database}; is ONBEAT_HOME right?")
        if destination.is_relative_to(home):
            raise CommandError(f"The copy must be outside the home, {home}.")
        try:
            if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
                raise CommandError(f"{destination} already exists; name a folder that is new or empty.")
            backup.take(home, database, destination)
        except (OSError, sqlite3.Error) as error:
            raise CommandError(f"Nothing was written to {destination}: {error}.") from error
        self.stdout.write(f"Copied {home} to {destination}")
