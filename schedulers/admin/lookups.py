"""What the pickers in forms search."""

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.db import models

from schedulers import resources
from schedulers.admin.listing import searched
from schedulers.errors import NotFound
from schedulers.models import Scheduler

SHOWN = 20


def find(subject: str, text: str) -> dict[str, list[dict[str, str]]]:
    """Only ids and names, in the form that the admin's search box reads."""
    rows: models.QuerySet[models.Model]
    user = get_user_model()
    known: list[type[models.Model]] = [Group, *resources.table()]
    named = {model._meta.label_lower: model for model in known if hasattr(model, "name")}
    if is_user := subject == user._meta.label_lower:
        rows, fields = user._default_manager.order_by(user.USERNAME_FIELD), [user.USERNAME_FIELD]
    elif subject == Scheduler._meta.label_lower:
        rows, fields = Scheduler.objects.order_by("-pk"), ["name", "description"]
    elif subject in named:
        rows, fields = named[subject]._default_manager.order_by("name"), ["name"]
    else:
        raise NotFound(f"There is nothing called {subject!r} to search.")
    found = searched(rows, fields, text.replace("\0", "").strip(), by_id=not is_user)
    return {"results": [{"id": str(row.pk), "text": str(row)} for row in found[:SHOWN]]}
