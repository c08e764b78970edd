import json
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

from workers.reports import names
from workers.reports.content import Content
from workers.reports.document import Figure, Text
from workers.reports.sheets import Sheet

_encode = json.JSONEncoder(ensure_ascii=False, default=lambda moment: moment.isoformat()).encode


def write(content: Content, folder: Path) -> Iterator[tuple[str, Path]]:
    path = folder / "report.json"
    with path.open("w", encoding="utf-8", errors="replace") as file:
        head = {"title": content.title, "period": content.period, "scheduled_for": content.at}
        figures = ", ".join(_object({"label": f.label, "value": f.value, "note": f.note}) for f in content.all(Figure))
        texts = _encode([{"title": text.title, "text": text.text} for text in content.all(Text)])
        file.write(f'{_object(head)[:-1]},\n"figures": [{figures}],\n"text": {texts},\n"tables": [')
        for number, sheet in enumerate(content.all(Sheet)):
            file.write(",\n" if number else "\n")
            _table(file, sheet)
        file.write("]}\n")
    yield "", path


def _table(file: IO[str], sheet: Sheet) -> None:
    keys = names.distinct(sheet.names)
    file.write(f'{{"title": {_encode(sheet.title)}, "columns": {_encode(keys)}, "rows": [')
    for number, row in enumerate(sheet):
        file.write((",\n" if number else "\n") + _object(dict(zip(keys, row, strict=True))))
    file.write("]}")


def _object(members: dict[str, Any]) -> str:
    """Decimals are written as numbers with every digit, which the json module cannot do."""
    pairs = (f"{_encode(k)}: {f'{v:f}' if isinstance(v, Decimal) else _encode(v)}" for k, v in members.items())
    return "{" + ", ".join(pairs) + "}"
