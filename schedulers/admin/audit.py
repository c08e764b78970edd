"""The audit log."""

from typing import NamedTuple

from django.db.models import F, QuerySet, Value
from django.db.models.functions import Concat
from django.http import HttpRequest

from schedulers.admin.scanning import ScannedPages
from schedulers.admin.sorting import Orders, alphabetical
from schedulers.models import AuditEntry, Scheduler, SchedulerExecution
from schedulers.operations import audit_names
from schedulers.operations.validation import REFERENCES

LINKED = {"scheduler": Scheduler, "execution": SchedulerExecution}
#: The fields that hold an id, each with the kind of thing that it is the id of.
KINDS = {field: str(model._meta.verbose_name) for field, model in REFERENCES.items()} | {
    "scheduler_id": "scheduler",
    "data_source_id": "data source",
    "user_id": "user",
    "user_id_created": "user",
}


class FieldChange(NamedTuple):
    name: str
    before: object
    after: object


class AuditPages(ScannedPages[AuditEntry]):
    row_page = ""
    list_template = "audit_list"
    lead = "Who changed or ran what, from every interface."
    scopes = ("subject",)
    search_help_text = "A name, or who did it"
    orders: Orders = {
        # A subject's name is looked up only for the rows that are shown.
        "what": alphabetical(Concat("action", Value(" "), "subject_type")),
        "who": alphabetical("actor"),
        "when": F("at"),
    }
    indexed_orders = ("when",)
    made_at = "at"

    def scope(self, rows: QuerySet[AuditEntry], name: str, value: str) -> QuerySet[AuditEntry]:
        kind, _, key = value.rpartition(" ")
        return rows.filter(subject_type=kind, subject_id=key)

    def search(self, rows: QuerySet[AuditEntry], text: str) -> QuerySet[AuditEntry]:
        return rows.filter(audit_names.matching(text))

    def describe(self, request: HttpRequest, rows: list[AuditEntry]) -> dict[str, object]:
        changes = {entry: _changes(entry) for entry in rows}
        subjects = [(entry.subject_type, entry.subject_id) for entry in rows]
        references = [change for entry in rows for change in changes[entry] if change.name in KINDS]
        names = audit_names.names(
            [*subjects, *((KINDS[name], str(side)) for name, *sides in references for side in sides)]
        )
        for entry, (kind, key) in zip(rows, subjects, strict=True):
            name, shown = names.get((kind, key)), vars(entry)
            shown["subject"] = f"{kind} {key} of {name}" if name and kind == "execution" else f"{kind} {name or key}"
            shown["changes"] = [
                FieldChange(field, *(names.get((KINDS.get(field, ""), str(side)), side) for side in sides))
                for field, *sides in changes[entry]
            ]
            if kind in LINKED and key.isdecimal() and entry.action != "delete":
                shown["page_url"] = self.url("detail", key, of=LINKED[kind])
        return {}


def _changes(entry: AuditEntry) -> list[FieldChange]:
    """Each field with its value before and after, unless both are empty."""
    before, after = (side if isinstance(side, dict) else {} for side in (entry.before, entry.after))
    changes = [FieldChange(name, before.get(name), after.get(name)) for name in {**before, **after}]
    return [change for change in changes if any(side not in (None, "") for side in (change.before, change.after))]
