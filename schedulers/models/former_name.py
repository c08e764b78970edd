from typing import TypeVar

from django.db import models

from schedulers import db

M = TypeVar("M", bound=models.Model)


class FormerName(models.Model):
    """A name that a scheduler or a limit has had. A rename cannot edit users' code, which may still use it."""

    kind = models.CharField(max_length=30, help_text="The name of the model.")
    name = models.CharField(max_length=200, db_index=True)
    object_id = models.BigIntegerField()

    class Meta:
        default_permissions = ()

    @classmethod
    def of(cls, model: type[models.Model]) -> "models.QuerySet[FormerName]":
        return cls.objects.filter(kind=model.__name__)

    @classmethod
    def note(cls, definition: models.Model, name: str) -> None:
        cls.of(type(definition)).filter(name=name, object_id=definition.pk).delete()
        cls.objects.create(kind=type(definition).__name__, name=name, object_id=definition.pk)

    @classmethod
    def release(cls, schedulers: "models.QuerySet[M]") -> None:
        """Before these are renamed or deleted: where one is named after its handler, forget who else had the name.

        Otherwise the name would go back to an earlier holder, and deleting by it twice would delete that one too.
        """
        own = schedulers.filter(worker__handler=models.F("name"))
        cls.of(schedulers.model).filter(name__in=list(own.values_list("name", flat=True))).delete()

    @classmethod
    def last_holder(cls, rows: "models.QuerySet[M]", name: str) -> M | None:
        """Of these rows, the one that most recently had the name."""
        if name != db.storable(name, 200):
            return None
        ids = list(cls.of(rows.model).filter(name=name).order_by("-pk").values_list("object_id", flat=True))
        found = rows.in_bulk(ids)
        return next((found[pk] for pk in ids if pk in found), None)
