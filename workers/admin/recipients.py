"""Ordinary form fields for the parts of a JSON value that say who is told, and how."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Model, Q

from schedulers.admin.addresses import number
from schedulers.admin.fields import Words
from schedulers.text.json_types import JsonObject
from workers.delivery import addresses
from workers.delivery.options import listed
from workers.models import Channel

Path = Sequence[str]


class Addresses(Words):
    def to_python(self, value: str | None) -> Any:
        return addresses.split(value or "")

    def prepare_value(self, value: object) -> object:
        return "; ".join(map(str, value)) if isinstance(value, list) else value


def read(value: object, path: Path) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def written(value: object, path: Path, new: object) -> JsonObject:
    """A copy with `new` at the path. None takes the key out, and any object that is left empty."""
    key, *rest = path
    result = dict(value) if isinstance(value, Mapping) else {}
    inner = (written(result.get(key), rest, new) or None) if rest else new
    if inner is None:
        result.pop(key, None)
    else:
        result[key] = inner
    return result


def keys(rows: Iterable[Model]) -> list[int | str]:
    """Their ids as JSON holds them. A host project's users may have keys of any type."""
    return [row.pk if isinstance(row.pk, int) else str(row.pk) for row in rows]


def existing(model: type[Model], ids: object) -> list[object]:
    """Of the ids, those that a picker can show."""
    try:
        return list(model._default_manager.filter(pk__in=listed(ids)).values_list("pk", flat=True))
    except (TypeError, ValueError, ValidationError):
        return []


def channel_ids(references: object) -> list[int]:
    texts = [str(reference) for reference in listed(references)]
    named = Q(name__in=texts) | Q(pk__in=list(filter(None, map(number, texts))))
    return list(Channel.objects.filter(named).values_list("pk", flat=True))
