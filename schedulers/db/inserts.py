"""Inserting one row if a condition holds, in one statement. On PostgreSQL that is a stored function."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from django.db import DEFAULT_DB_ALIAS, connections, models

from schedulers.db import bulk, sql
from schedulers.db.functions import StoredFunction


class ConditionalInsert:
    def __init__(
        self,
        label: str,
        model: type[models.Model],
        columns: Sequence[str],
        condition: Callable[[], str],
        also: Mapping[str, str],
        *,
        key: Sequence[str] = (),
        changed: Sequence[str] = (),
    ) -> None:
        """The condition's placeholders name columns, or the values in `also`, which has their types on PostgreSQL.

        A row that has the same unique `key` already gets the `changed` columns instead.
        """
        self.model, self.columns, self.condition, self.also = model, columns, condition, also
        self.key, self.changed = key, changed
        self.function = StoredFunction(label, {"arguments": "json"}, "bigint", self._body, without=("seqscan",))

    def run(self, values: bulk.Row) -> int | None:
        """Returns nothing if it wrote nothing. Otherwise, for a new row, its id.

        MySQL cannot tell a row that was left as it was from one that was changed, and gives 0 for both.
        """
        if (vendor := sql.vendor()) == "postgresql":
            given = {name: value for name, value in values.items() if value is not None}
            return sql.query(self.function.call, [bulk.as_json(given)])[0][0]
        with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
            cursor.execute(self._statement, dict(zip(values, bulk.all_stored(values.values(), vendor), strict=True)))
            return (cursor.lastrowid or 0) if cursor.rowcount > 0 else None

    @cached_property
    def _statement(self) -> str:
        values = ", ".join(f"%({column})s" for column in self.columns)
        insert = f"INSERT INTO {sql.table(self.model)} ({', '.join(map(sql.quoted, self.columns))}) SELECT {values}"
        changes = ", ".join(f"{sql.quoted(column)} = %({column})s" for column in self.changed)
        if sql.vendor() == "mysql":
            return f"{insert} FROM DUAL WHERE {self.condition()} ON DUPLICATE KEY UPDATE {changes or 'id = id'}"
        on_conflict = f"({', '.join(self.key)}) DO UPDATE SET {changes}" if changes else "DO NOTHING"
        return f"{insert} WHERE {self.condition()} ON CONFLICT {on_conflict}"

    def _body(self) -> str:
        # All the values come in one JSON parameter: the server unpacks that faster than the driver binds thirty.
        types = {column: bulk.postgresql_types(self.model)[column] for column in self.columns} | dict(self.also)
        fields = ", ".join(f"{sql.quoted(name)} {kind}" for name, kind in types.items())
        statement = self._statement % {name: f"given.{sql.quoted(name)}" for name in types}
        return f"""DECLARE given record; written bigint; BEGIN
            SELECT * INTO given FROM json_to_record(arguments) AS fields({fields});
            {statement} RETURNING id INTO written;
            RETURN written;
        END"""
