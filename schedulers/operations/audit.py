"""Writing the audit log."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from schedulers.db import bulk
from schedulers.models import AuditEntry
from schedulers.models.audit import Actor
from schedulers.models.columns import json_text
from schedulers.process import clock

Values = Mapping[str, object]


class Change(NamedTuple):
    subject_id: object
    before: Values | None = None
    after: Values | None = None


class Encoded(NamedTuple):
    """A change whose values are JSON already, for a caller that does all it can before it takes a lock."""

    subject_id: object
    before: str | None = None
    after: str | None = None


def encoded(change: Change) -> Encoded:
    return Encoded(change.subject_id, *(None if values is None else json_text(values) for values in change[1:]))


def record(by: Actor, action: str, subject_type: str, changes: Iterable[Change]) -> None:
    record_encoded(by, action, subject_type, map(encoded, changes))


def record_encoded(by: Actor, action: str, subject_type: str, changes: Iterable[Encoded]) -> None:
    shared = {"at": clock.now(), "actor": str(by), "interface": by.interface, "action": action}
    rows = [
        {**shared, "subject_type": subject_type, "subject_id": str(subject_id), "before": before, "after": after}
        for subject_id, before, after in changes
    ]
    bulk.insert_rows(AuditEntry, rows)


def difference(subject_id: object, before: Values, after: Values) -> Change:
    changed = [name for name in after if after[name] != before.get(name)]
    return Change(subject_id, {name: before.get(name) for name in changed}, {name: after[name] for name in changed})
