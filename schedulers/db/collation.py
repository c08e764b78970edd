"""MySQL and MariaDB compare text without regard to case, accents or trailing spaces. onbeat's names must not be."""

import re
from collections.abc import Iterable
from typing import Any

from django.db import connections, models
from django.db.models import lookups

TEXT_COLUMNS = """SELECT lower(table_name), column_name, collation_name FROM information_schema.columns
WHERE table_schema = DATABASE() AND data_type = 'varchar' AND collation_name <> %s"""
# A column's line in SHOW CREATE TABLE: its name and type, its name alone, and what follows its collation.
DEFINITION = re.compile(r"^  ([`\"](\w+)[`\"] varchar\(\d+\))(?: CHARACTER SET \w+)?(?: COLLATE \w+)?(.*?),?$", re.M)


def make_exact(tables: Iterable[type[models.Model]], using: str) -> None:
    """Give names a binary collation.

    Safe to repeat. It is not a migration, because any later AlterField would undo it.
    """
    connection: Any = connections[using]
    if connection.vendor != "mysql":
        return
    collation = "utf8mb4_nopad_bin" if connection.mysql_is_mariadb else "utf8mb4_0900_bin"
    with connection.cursor() as cursor:
        cursor.execute(TEXT_COLUMNS, [collation])
        inexact = {(table, column): current for table, column, current in cursor.fetchall()}
        for model in tables:
            table, quoted = model._meta.db_table, connection.ops.quote_name(model._meta.db_table)
            columns = {
                field.column
                for field in _text_fields(model)
                if (current := inexact.get((table.lower(), field.column))) and _may_change(field, current)
            }
            if columns:
                cursor.execute(f"SHOW CREATE TABLE {quoted}")
                changes = [
                    f"MODIFY {head} CHARACTER SET utf8mb4 COLLATE {collation}{tail}"
                    for head, column, tail in DEFINITION.findall(cursor.fetchone()[1])
                    if column in columns
                ]
                cursor.execute(f"ALTER TABLE {quoted} {', '.join(changes)}")


def keep_searches_caseless(tables: Iterable[type[models.Model]]) -> None:
    """On MySQL, Django leaves the `i` of `icontains` and its like to the column's collation."""
    for model in tables:
        for field in _text_fields(model):
            for lookup in CASELESS:
                field.register_lookup(lookup)


def _text_fields(model: type[models.Model]) -> list[models.CharField]:
    return [field for field in model._meta.concrete_fields if isinstance(field, models.CharField)]


def _may_change(field: models.CharField, current: str) -> bool:
    """A column with fixed choices is left caseless, since plain SQL may have stored 'SKIP' for 'skip'.

    If it is binary already it must change too, because two binary collations cannot be compared with each other.
    """
    return not field.choices or current.endswith("_bin")


class Caseless(lookups.BuiltinLookup):
    def process_lhs(self, compiler: Any, connection: Any, lhs: Any = None) -> Any:
        sql, params = super().process_lhs(compiler, connection, lhs)
        return (
            f"CONVERT({sql} USING utf8mb4) COLLATE utf8mb4_general_ci" if connection.vendor == "mysql" else sql,
            params,
        )


CASELESS = [
    type(lookup.__name__, (Caseless, lookup), {})
    for lookup in (lookups.IExact, lookups.IContains, lookups.IStartsWith, lookups.IEndsWith)
]
