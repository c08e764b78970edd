"""What became of a slot further up a chain."""

from datetime import datetime

from django.db.models import Q

from schedulers.models import Scheduler, SchedulerExecution, Trigger
from schedulers.operations import selection
from schedulers.why import runs
from schedulers.why.findings import Finding

MOST_ASKED = 20


def runs_for(scheduler: Scheduler, start: datetime, end: datetime) -> list[SchedulerExecution]:
    """Each upstream's newest run in that range. For an upstream with none, its own upstreams are searched."""
    found, asked, lacking = [], {scheduler.pk}, [scheduler.pk]
    while lacking and len(asked) <= MOST_ASKED:
        followed = Trigger.objects.filter(scheduler_id=lacking.pop(0), upstream__isnull=False).order_by("pk")
        for pk in followed.values_list("upstream_id", flat=True)[:MOST_ASKED]:
            if pk and pk not in asked:
                asked.add(pk)
                own = selection.for_slots(pk, Q(scheduled_for__range=(start, end), parent=None))
                newest = [run for rows in own for run in rows.order_by("-executed_at", "-pk")[:1]]
                found.append(max(newest, key=lambda run: run.pk)) if newest else lacking.append(pk)
    return found


def unsuccessful(above: list[SchedulerExecution], now: datetime) -> list[Finding]:
    owners = Scheduler.objects.in_bulk({run.scheduler_id for run in above if run.state != "succeeded"})
    found = [(owner, runs.of(run, owner, now)) for run in above if (owner := owners.get(run.scheduler_id))]
    return [Finding("awaiting", f"It depends on {owner}. {f.cause}", f.remedy, f.execution_id) for owner, f in found]
