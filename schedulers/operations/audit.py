"""Who asked for an operation, and the record of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from schedulers import bulk, clock
from schedulers.models import AuditEntry
from schedulers.models.columns import json_text


@dataclass(frozen=True)
class Actor:
    #: "admin", "api", "command", "python" or "queue".
    interface: str
    #: Nobody, for code that runs on the server.
    user: Any = None

    def __str__(self) -> str:
        return self.user.get_username() if self.user else self.interface


PYTHON = Actor("python")

#: A subject's id, and its values before and after.
Change = tuple[object, dict[str, Any] | None, dict[str, Any] | None]


def record(by: Actor, action: str, subject_type: str, changes: Iterable[Change]) -> None:
    shared = {"at": clock.now(), "actor": str(by), "interface": by.interface, "action": action}
    rows = [
        {
            **shared,
            "subject_type": subject_type,
            "subject_id": str(subject_id),
            "before": None if before is None else json_text(before),
            "after": None if after is None else json_text(after),
        }
        for subject_id, before, after in changes
    ]
    bulk.insert_rows(AuditEntry, rows)


def difference(subject_id: object, before: dict[str, Any], after: dict[str, Any]) -> Change:
    changed = [name for name in after if after[name] != before.get(name)]
    return subject_id, {name: before.get(name) for name in changed}, {name: after[name] for name in changed}
