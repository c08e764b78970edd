"""Running `migrate`. MySQL cannot roll a change of a table back, so an interruption there leaves half a migration."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.core.management import CommandError, call_command
from django.db import DatabaseError, connection
from django.db.migrations import CreateModel
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader

from schedulers import db
from schedulers.models import Installation
from schedulers.process.log import log

#: This table exists from the start of a first set-up on MySQL until its migrations have all run.
MARKER = "onbeat_setup_in_progress"
# MySQL's errors for a table, column, index or constraint that is already there, or already gone.
ALREADY_DONE = {1050, 1051, 1054, 1060, 1061, 1091, 1146, 1826, 3821, 3822}
LOCK_SECONDS = 86400


def is_pending() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def migrate() -> None:
    """Call it inside `with alone()`."""
    if connection.vendor != "mysql":
        _migrate()
        return
    found = {name.lower(): name for name in connection.introspection.table_names()}
    ours = [found[name] for name in _tables_of_any_release() & found.keys()]
    if not ours:
        db.query(f"CREATE TABLE IF NOT EXISTS {MARKER} (id integer PRIMARY KEY)")
    elif MARKER in found and is_pending() and not _was_ever_set_up(found):
        log.warning("The first set-up was interrupted, so it starts again with new tables.")
        with connection.constraint_checks_disabled():
            db.query(f"DROP TABLE {', '.join(map(db.quoted, ours))}")
    try:
        _migrate()
    except DatabaseError as error:
        if ALREADY_DONE.isdisjoint(error.args[:1]):
            raise
        raise CommandError(
            f"The database {connection.settings_dict['NAME']} holds half a migration ({error.args[1]}), probably"
            f" from an interrupted set-up, which {connection.display_name} cannot roll back. Drop the database and"
            " create it again, restore your backup into it unless it was new, and run `onbeat setup`."
        ) from error
    if not ours or MARKER in found:
        db.query(f"DROP TABLE {MARKER}")


def _migrate() -> None:
    call_command("migrate", verbosity=0, interactive=False, skip_checks=False)


@contextmanager
def alone() -> Iterator[None]:
    """On MySQL, a second set-up waits here. Otherwise it would mistake the running one for an interrupted one."""
    if connection.vendor != "mysql":
        yield
        return
    name = f"onbeat setup {db.digest(connection.settings_dict['NAME'])}"
    if db.query("SELECT GET_LOCK(%s, %s)", [name, LOCK_SECONDS]) != [(1,)]:
        raise CommandError("Another `onbeat setup` is still changing this database.")
    try:
        yield
    finally:
        with db.tolerating_outage():
            db.query("SELECT RELEASE_LOCK(%s)", [name])


def _tables_of_any_release() -> set[str]:
    """In lower case, as some servers keep them. Other tables in the database are never touched."""
    created = [
        operation.options.get("db_table") or f"{app}_{operation.name}"
        for (app, _), migration in MigrationLoader(None).disk_migrations.items()
        for operation in migration.operations
        if isinstance(operation, CreateModel)
    ]
    return {name.lower() for name in (*created, *connection.introspection.django_table_names(), "django_migrations")}


def _was_ever_set_up(tables: dict[str, str]) -> bool:
    """True if somebody has restored a backup since the interruption."""
    return Installation._meta.db_table in tables and Installation.objects.exists()
