"""No success by a set time."""

from datetime import datetime, timedelta
from functools import partial
from operator import eq

from django.db.models import Q

from schedulers import db
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.process.log import log
from schedulers.text import wording
from schedulers.timing.errors import TimingError
from workers.alerts import incidents, rules
from workers.alerts.audience import Notice
from workers.models import AlertRule, Incident

BATCH = 100
RECHECK_INVALID = timedelta(hours=1)
Skip = SchedulerExecution.SkipKind
# Skips that mean no run was expected.
NOT_EXPECTED = Q(state="skipped", skip_kind__in=[Skip.CLOSED, Skip.COVERED, Skip.PERIOD])

executions = SchedulerExecution.objects


def watch(now: datetime) -> bool:
    """Judge the deadlines that have come. After an outage only the latest counts. Returns whether more are due."""
    due = Q(next_deadline_at__lte=now) | Q(next_deadline_at__isnull=True)
    chosen = AlertRule.objects.filter(due, event=AlertRule.Event.NO_SUCCESS, status=True)
    found = list(chosen.prefetch_related("scheduler")[:BATCH])
    for rule in found:
        try:
            _judge(rule, now)
        except (TimingError, Scheduler.DoesNotExist) as error:
            log.error("The deadline of alert rule %s cannot be judged: %s", rule.pk, error)
            AlertRule.objects.filter(pk=rule.pk).update(next_deadline_at=now + RECHECK_INVALID)
    return len(found) == BATCH


def _judge(rule: AlertRule, now: datetime) -> None:
    expression, zone = rules.deadlines(rule), rules.zone_of(rule)
    deadline = expression.last_before(now + timedelta(microseconds=1), zone) if rule.next_deadline_at else None
    missing = set()
    if deadline and rule.next_deadline_at and deadline >= rule.next_deadline_at:
        start = deadline - timedelta(seconds=rule.seconds) if rule.seconds else expression.last_before(deadline, zone)
        missing = _without_success(rule, start or deadline - timedelta(days=1), deadline)
    following = expression.next_after(now, zone)
    with incidents.exclusively():
        unchanged = AlertRule.objects.filter(pk=rule.pk, next_deadline_at=rule.next_deadline_at)
        if unchanged.update(next_deadline_at=following, status=following is not None) and deadline and missing:
            _report(rule, missing, deadline.astimezone(zone), now)


def _without_success(rule: AlertRule, start: datetime, deadline: datetime) -> set[int]:
    """A run belongs to the period for which it was scheduled, so a late run of yesterday's does not count today."""
    active = Scheduler.objects.filter(
        Q(paused_until__isnull=True) | Q(paused_until__lte=start),
        Q(start_at__isnull=True) | Q(start_at__lte=deadline),
        Q(end_at__isnull=True) | Q(end_at__gt=start),
        status=True,
        stay_alive=False,
        stage=Scheduler.Stage.PRODUCTION,
    )
    belongs = Q(scheduled_for__gt=start, scheduled_for__lte=deadline)
    if rule.seconds:
        # A triggered run carries the slot that began its chain, which may be before the period. So also go by when it
        # was made.
        belongs |= Q(cause=SchedulerExecution.Cause.TRIGGER, executed_at__gt=start, executed_at__lte=deadline)
    period = executions.filter(Q(finished_at__gt=start) | Q(phase__isnull=False), belongs)
    if rule.scheduler_id:
        active, period = active.filter(pk=rule.scheduler_id), period.filter(scheduler_id=rule.scheduler_id)
    owners = period.values_list("scheduler_id", flat=True).distinct()
    expected = set(owners.exclude(NOT_EXPECTED))
    if not rule.scheduler_id:
        # A rule for all schedulers passes over those that had no slot in the period.
        expected.update(active.filter(next_run_at__lte=deadline).values_list("pk", flat=True))
    elif not owners.filter(skip_kind=Skip.CLOSED).exists():
        expected.add(rule.scheduler_id)
    missing = expected - set(owners.filter(state="succeeded")) - {None}
    return set(active.filter(pk__in=db.numbers(pk for pk in missing if pk)).values_list("pk", flat=True))


def _report(rule: AlertRule, missing: set[int], deadline: datetime, now: datetime) -> None:
    unclosed = incidents.unclosed(Incident.Kind.NO_SUCCESS).filter(scheduler_id__in=db.numbers(missing))
    known = {incident.scheduler_id: incident for incident in unclosed}
    notices = []
    for pk in sorted(missing):
        incident = known.get(pk) or Incident(
            kind=Incident.Kind.NO_SUCCESS, scheduler_id=pk, count=0, opened_at=deadline
        )
        incident.count += 1
        incident.last_at = deadline
        incident.detail = f"The deadline was {wording.full_time(deadline, str(deadline.tzinfo))}."
        notices.append(Notice(incident, AlertRule.Event.NO_SUCCESS, partial(eq, rule)))
    incidents.record([notice.incident for notice in notices], notices, now)
