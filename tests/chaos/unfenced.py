"""Sabotage, for a process that imports it: a finish is written whoever holds the run by now."""

from schedulers.lifecycle import finishing
from schedulers.models import SchedulerExecution

fenced = finishing._finish_in_full


def unfenced(outcomes, now):
    tokens = dict(SchedulerExecution.objects.filter(pk__in=[o.claim.id for o in outcomes]).values_list("pk", "claim"))
    fenced([o._replace(claim=o.claim._replace(token=tokens[o.claim.id])) for o in outcomes], now)


finishing._finish_in_full = unfenced
