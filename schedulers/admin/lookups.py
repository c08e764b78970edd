"""What the pickers in forms search."""

from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.db import models

from schedulers.admin.listing import searched
from schedulers.errors import NotFound

SHOWN = 20
#: Only their names and ids are given out.
SUBJECTS = {
    f"{label}.{name}"
    for label, names in (
        ("schedulers", "scheduler report worker reminder watcher calendar concurrencylimit datasource"),
        ("workers", "channel"),
    )
    for name in names.split()
}


def find(subject: str, text: str) -> dict[str, Any]:
    """In the form that the admin's search box reads."""
    rows: models.QuerySet[Any]
    user = get_user_model()
    if is_user := subject == user._meta.label_lower:
        rows, fields = user._default_manager.order_by(user.USERNAME_FIELD), [user.USERNAME_FIELD]
    elif subject == "auth.group":
        rows, fields = Group.objects.order_by("name"), ["name"]
    elif subject == "schedulers.scheduler":
        rows, fields = apps.get_model(subject).objects.order_by("-pk"), ["name", "description"]
    elif subject in SUBJECTS:
        rows, fields = apps.get_model(subject).objects.order_by("name"), ["name"]
    else:
        raise NotFound(f"There is nothing called {subject!r} to search.")
    found = searched(rows, fields, text.replace("\0", "").strip(), by_id=not is_user)
    return {"results": [{"id": str(row.pk), "text": str(row)} for row in found[:SHOWN]]}
