"""What reports and reminders share as kinds of target."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError

from schedulers.errors import error_message
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.planning import params as scheduler_params
from schedulers.text.parsing import timing_errors
from schedulers.timing.templates import Context
from workers.delivery import options
from workers.delivery.recipients import Audience
from workers.jobs.errors import JobFailed
from workers.jobs.job import Job


class Delivered:
    def check_references(self, params: Mapping[str, object], scheduler: Scheduler, *, saving: bool = False) -> None:
        owner = scheduler.created_by_id if saving else None
        owners = () if owner is None else get_user_model()._default_manager.filter(pk=owner)
        audience, before = Audience(options.read(options.Options, params), owners), _stored_audience(scheduler)
        audience.check_known(before)
        if saving and (audience.names_somebody or (runs_by_itself(scheduler) and self.always_sends(scheduler))):
            audience.check_reach(before)

    def always_sends(self, scheduler: Scheduler) -> bool:
        return True


def runs_by_itself(scheduler: Scheduler) -> bool:
    """Whether it has a time or triggers. If not, somebody starts each run, and may give it params."""
    return bool(scheduler.schedule or scheduler.date_time or scheduler.triggers)


def context_of(job: Job[object]) -> Context:
    """The run's slot and zone, and what else its templates are filled in from."""
    scheduler = Scheduler.objects.filter(pk=job.scheduler_id).first() or Scheduler(pk=job.scheduler_id)
    inherited = SchedulerExecution.objects.filter(pk=job.id).values_list("timezone", flat=True).first()
    with failing_for_good(), timing_errors():
        return scheduler_params.context_of(scheduler, job.scheduled_for, zone_name=inherited)


def _stored_audience(scheduler: Scheduler) -> Audience | None:
    stored = scheduler.pk and Scheduler.objects.filter(pk=scheduler.pk).values_list("params", flat=True).first()
    try:
        return Audience(options.read(options.Options, stored))
    except ValidationError:
        return None


@contextmanager
def failing_for_good() -> Iterator[None]:
    """Turn a ValidationError into a permanent failure. Jobs validate again, since plain SQL may store anything."""
    try:
        yield
    except ValidationError as error:
        raise JobFailed(error_message(error), permanent=True) from None
