"""Pruning the records of where a definition came from and what it was called, once the definition is gone."""

from collections.abc import Iterator
from datetime import datetime

from django.db.models import Exists, OuterRef

from schedulers import resources
from schedulers.beat import pruning
from schedulers.models import ConcurrencyLimit, FormerName, Origin, Scheduler


def forget_deleted(now: datetime) -> Iterator[None]:
    models = {row.key: model for model, row in resources.table().items()}
    for kind in list(Origin.objects.values_list("kind", flat=True).distinct()):
        # Any other kind is the section of schedulers, or an importer.
        rows = models.get(kind, Scheduler)._default_manager.filter(pk=OuterRef("object_id"))
        yield from pruning.in_batches(Origin.objects.filter(~Exists(rows), kind=kind))
    for model in (Scheduler, ConcurrencyLimit):
        rows = model._default_manager.filter(pk=OuterRef("object_id"))
        yield from pruning.in_batches(FormerName.of(model).filter(~Exists(rows)))
