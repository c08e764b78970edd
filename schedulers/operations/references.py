"""The runs and schedulers that a change to a definition, or its deletion, affects."""

from django.db import models

from schedulers import resources
from schedulers.errors import invalid
from schedulers.lifecycle import admission
from schedulers.lifecycle.records import Lines
from schedulers.models import ConcurrencyLimit, FormerName, Scheduler, SchedulerExecution, Target, Worker
from schedulers.models.audit import Actor
from schedulers.text import wording


def unfinished_runs() -> models.QuerySet[SchedulerExecution]:
    """Leaves out runs whose scheduler was deleted, which will not start again."""
    return SchedulerExecution.objects.filter(phase__isnull=False, scheduler__in=Scheduler.objects.all())


def runs_of(target: Target) -> models.QuerySet[SchedulerExecution]:
    """A run keeps its target when its scheduler is given another."""
    return unfinished_runs().filter(kind=target.kind, target_id=target.pk).only("pk")


def handlers_under(limit: ConcurrencyLimit) -> list[Worker]:
    """The workers whose handlers name the limit in their code, by its present name or a former one."""
    former = FormerName.of(ConcurrencyLimit).filter(object_id=limit.pk).values_list("name", flat=True)
    names = sorted({limit.name, *(name for name in former if ConcurrencyLimit.id_of(name) == limit.pk)})
    return [worker for name in names for worker in _naming(name)]


def keep_former_name(before: ConcurrencyLimit, after: ConcurrencyLimit, by: Actor) -> None:
    FormerName.note(after, before.name)


def check_name_is_free(limit: ConcurrencyLimit) -> None:
    """Taking the name by which code knows a renamed limit would move that code's runs to this one, unnoticed."""
    others = ConcurrencyLimit.objects.exclude(pk=limit.pk).exclude(name=limit.name)
    renamed = others.filter(pk=ConcurrencyLimit.id_of(limit.name) or 0).first()
    if renamed and (workers := _naming(limit.name)):
        raise invalid(
            "name",
            f"The code of {wording.some_of(workers)} still uses this name for the limit {renamed}."
            " Change that code first, or choose another name.",
        )


def _naming(limit: str) -> list[Worker]:
    return list(Worker.objects.filter(defaults__limit=limit))


def release_runs(limit: ConcurrencyLimit) -> None:
    """Admission finds the limit gone, and lets the runs that waited for it start."""
    admission.admit_after_commit(Lines(limits={limit.pk}))


def dependents(definition: models.Model) -> models.QuerySet[Scheduler]:
    """The schedulers that are valid or not according to this definition."""
    resource = resources.table().get(type(definition))
    if resource is None or not resource.validates:
        return Scheduler.objects.none()
    return Scheduler.objects.filter(**{resource.validates: definition.pk})


def broken(definition: models.Model) -> str:
    """A warning for whoever has just edited it, if any of its schedulers is invalid."""
    invalid = dependents(definition).exclude(problem="").only("name", "description")
    if not invalid:
        return ""
    return f"These schedulers of {definition} are invalid, and are skipped: {wording.some_of(invalid)}."
