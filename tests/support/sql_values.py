"""Values that plain SQL might put in a column, as SQL for the database under test."""

import json

from django.db import DatabaseError, connection, models, transaction

from schedulers import db
from schedulers.models.columns import JSONText

VENDOR = connection.vendor

WORDS = [
    *("", " ", "5m", "null", "NaN", "true", "0", "007", "²", "%s %(x)s", "{0}", "'", '"', "\\", "\r\n", "\t", "../.."),
    *("<b>", "é", "İ", "💥", "\u202e", "\uffff", "\0", "{{", "{{nothing}}", "{{date}}", "{{slot:%}}", "{{previous}}"),
]
#: By column: values that it takes, and near misses.
NEARLY_RIGHT = {
    "schedule": ["* * * * *", "0 0 31 2 *", "*/0 * * * *", "0 0 0 1 1 ? 1999", "@every 0s", "@every 9e9d", "@reboot"],
    "timezone": ["UTC", "Europe/Berlin", "Pacific/Kiritimati", "Europe", "Mars/Base", "+25:00", "tzdata.zi"],
    "stage": ["production", "development"],
    "closed_day": ["skip", "next", "previous"],
    "missed": ["latest", "all", "skip"],
    "overlap": ["skip", "queue", "allow", "replace"],
    "trigger_mode": ["and", "or"],
    "queue": ["default", "mail", "*"],
    "rate": ["10/s", "0/s", "1/0s", "100000/d", "1/9999999s", "10/w"],
    "key": ["tenant", "times", "day"],
    "problem": ["key: ", "triggers: ", "The stored value cannot be used."],
}
#: By column: JSON that it takes, of which one part is then replaced.
SHAPES = {
    "params": [{"tenant": "a", "times": 1, "day": "{{date}}"}, {"recipients": ["a@example.com"]}],
    "steps": [["load"]],
    "unique": [["tenant"], True],
    "every": [{"unit": "minute", "interval": 1}, {"unit": "week", "day": ["monday"], "time": "08:00"}],
    "triggers": [
        [{"type": "event", "name": "go", "match": {"a": 1}}, {"type": "time", "schedule": "* * * * *"}],
        [{"type": "job", "scheduler_id": 999999, "on": "any"}],
        [{"type": "process", "app": "etl", "step": "load"}],
        [{"type": "watcher", "watcher_id": 999999}],
    ],
}
#: JSON that Python would not write, and text that is nearly JSON.
RAW_JSON = ["1e400", "-1e400", "NaN", "Infinity", "9" * 5000, "[1,]", "{'a': 1}", "[{", "\ufeff{}", '"\\x"']


def value_for(field, chance):
    """Mostly one of the column's own type. The database may refuse it."""
    name = field.name.removeprefix("planned_")
    if chance.random() < 0.08:
        return "NULL"
    if chance.random() < (0.25 if VENDOR == "sqlite" else 0.05):
        return chance.choice([_number, _time, _bytes, lambda chance: text(_word(chance))])(chance)
    if isinstance(field, JSONText):
        return text(_json(chance, SHAPES.get(name, [{}])))
    if isinstance(field, models.DateTimeField):
        return _time(chance)
    if isinstance(field, models.CharField | models.TextField):
        return text(_near(chance, NEARLY_RIGHT[name]) if name in NEARLY_RIGHT else _word(chance))
    if isinstance(field, models.BooleanField):
        return chance.choice(["TRUE", "FALSE", "2", "-1", "'false'"])
    if field.is_relation:
        # No row has these ids.
        return str(chance.choice([0, -1, 10**9, 2**63 - 1, -(2**63)]))
    return _number(chance)


def store(row, column, value):
    """Unless the database itself refuses it."""
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute(f"UPDATE {db.table(type(row))} SET {db.quoted(column)} = {value} WHERE id = {row.pk}")
            if VENDOR == "postgresql":
                connection.check_constraints()
    except DatabaseError:
        return False
    return True


def text(value):
    if VENDOR == "sqlite" and "\0" in value:
        return f"CAST(x'{value.encode().hex()}' AS TEXT)"
    value = value.replace("\\", "\\\\").replace("\0", "\\0") if VENDOR == "mysql" else value.replace("\0", "")
    return "'" + value.replace("'", "''") + "'"


def _number(chance):
    edge = chance.choice([0, 1, 1000, 10**6, 366 * 86400, 2**31, 2**32, 2**63]) + chance.choice([-1, 0, 1])
    scaled = f"{chance.uniform(-9, 9):.3f}e{chance.choice([-320, -10, -7, -1, 0, 2, 7, 12, 18, 307])}"
    endless = {"sqlite": ["1e400", "-1e400"], "postgresql": ["'Infinity'", "'-Infinity'", "'NaN'"], "mysql": ["1e308"]}
    return str(chance.choice([edge, edge, -edge, scaled, scaled, chance.choice(endless[VENDOR])]))


def _time(chance):
    year = chance.choice([1, 999, 1000, 1582, 1900, 1969, 1970, 2029, 2030, 2038, 2500, 8999, 9000, 9999])
    day = chance.choice(["01-01 00:00:00", "01-02 00:00:00", "01-07 08:00:00", "12-31 23:59:59.999999"])
    own = {
        "sqlite": ["infinity", "2030-13-45", "2030-02-30 08:00", "2030-01-07T08:00Z", "2030-01-07 24:00", "2030-01-07"],
        "postgresql": ["infinity", "-infinity", "0001-01-01 BC", "4713-01-01 BC", "10000-01-01", "294276-12-31"],
        "mysql": ["0000-00-00", "2030-00-00", "2030-01-00 08:00", "0000-01-01"],
    }
    offset = chance.choice(["", "", "+14:00", "-12:00"]) if VENDOR != "mysql" else ""
    return text(chance.choice([f"{year:04}-{day}{offset}", f"{year:04}-{day}", chance.choice(own[VENDOR])]))


def _bytes(chance):
    data = chance.choice([b"\xe9", b"\xed\xa0\x80", b'{"a": "\xff"}', b"{}", b"skip", b"", chance.randbytes(6)])
    return chance.choice(["x'{}'", "CAST(x'{}' AS TEXT)"]).format(data.hex())


def _word(chance):
    return "".join(chance.choices(WORDS, k=chance.choice([1, 1, 2, 3]))) * chance.choice([1, 1, 1, 1, 60, 20_000])


def _near(chance, right):
    value, word = chance.choice(right), _word(chance)
    cut = chance.randrange(len(value) + 1)
    return chance.choice([value, value, value.upper(), value + chance.choice(" \n"), value[:cut] + word, word])


def _json(chance, shapes):
    depth = chance.choice([40, 150, 600, chance.randrange(800, 1000), 20_000])
    deep = chance.choice(["[" * depth + "]" * depth, '{"a":' * depth + "1" + "}" * depth])
    plain = [None, True, 0, -1, 1.5, 2**64, [], {}, [[]], [None], {"": {}}, "\ud800", {"\ud800": "\0"}]
    written = [json.dumps(value) for value in (chance.choice(plain), chance.choice(plain), _word(chance))]
    part = chance.choice([deep, chance.choice(RAW_JSON), *written])
    return json.dumps(_with_a_hole(chance, chance.choice(shapes))).replace('"HOLE"', part)


def _with_a_hole(chance, value):
    if not isinstance(value, dict | list) or not value or chance.random() < 0.2:
        return "HOLE"
    copy, place = value.copy(), chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy[place] = _with_a_hole(chance, value[place])
    return copy
