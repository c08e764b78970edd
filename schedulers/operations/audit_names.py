"""The names behind the audit log's ids. They are looked up when it is read, so its entries follow a rename."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.db.models import Model, Q, QuerySet

from schedulers import resources
from schedulers.models import ApiToken, AuditEntry, Scheduler, SchedulerExecution

#: The most subjects of each kind that one search matches.
MOST_FOUND = 1000
#: An entry's `subject_type` and `subject_id`.
Subject = tuple[str, str]


def kinds() -> dict[str, tuple[type[Model], list[str]]]:
    """By `subject_type`: its model, and the fields that name a row."""
    user = get_user_model()
    named: list[type[Model]] = [Group, ApiToken, *(model for model in resources.table() if hasattr(model, "name"))]
    return {str(model._meta.verbose_name): (model, ["name"]) for model in named} | {
        "scheduler": (Scheduler, ["name", "description"]),
        "user": (user, [user.USERNAME_FIELD]),
    }


def names(subjects: Iterable[Subject]) -> dict[Subject, str]:
    """The name of each subject that has one. An execution takes its scheduler's, and a deleted row its last name."""
    wanted = defaultdict(set)
    for kind, key in subjects:
        if key.isascii() and key.isdecimal() and len(key) < 19:
            wanted[kind].add(key)
    runs = dict(SchedulerExecution.objects.filter(pk__in=wanted["execution"]).values_list("pk", "scheduler_id"))
    wanted["scheduler"].update(str(pk) for pk in runs.values() if pk)
    found = {}
    for kind, (model, fields) in kinds().items():
        stored = {
            str(row["pk"]): row for row in model._default_manager.filter(pk__in=wanted[kind]).values("pk", *fields)
        }
        gone = _deletions(kind).filter(subject_id__in=wanted[kind] - stored.keys())
        for key, values in [*gone.values_list("subject_id", "before"), *stored.items()]:
            if name := _name(values, fields):
                found[kind, key] = name
    owners = {("execution", str(pk)): found.get(("scheduler", str(owner))) for pk, owner in runs.items()}
    return found | {subject: name for subject, name in owners.items() if name}


def matching(text: str) -> Q:
    """Entries by this user, or about something whose name holds the text."""
    found = Q(actor=text) | Q(subject_type="queue", subject_id=text)
    for kind, (model, fields) in kinds().items():
        stored = model._default_manager.filter(_holding(text, fields)).values_list("pk", flat=True)
        gone = _deletions(kind).filter(_holding(text, fields, "before__")).values_list("subject_id", flat=True)
        found |= Q(subject_type=kind, subject_id__in=[*map(str, stored[:MOST_FOUND]), *gone[:MOST_FOUND]])
    return found


def _deletions(kind: str) -> QuerySet[AuditEntry]:
    return AuditEntry.objects.filter(subject_type=kind, action="delete")


def _holding(text: str, fields: list[str], prefix: str = "") -> Q:
    return Q(*((f"{prefix}{field}__icontains", text) for field in fields), _connector=Q.OR)


def _name(values: Mapping[str, object] | None, fields: list[str]) -> str:
    return next((str(values[field])[:80] for field in fields if values and values.get(field)), "")
