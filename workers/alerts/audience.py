"""Who is told of what has happened to an incident."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from django.contrib.auth import get_user_model
from django.contrib.auth.base_user import AbstractBaseUser
from django.core.exceptions import ValidationError
from django.db.models import Q

from schedulers import db, permissions
from schedulers.errors import error_message
from schedulers.models import Scheduler
from schedulers.process.log import log
from workers.alerts import rules
from workers.delivery.recipients import Audience, Recipient
from workers.models import Alert, AlertRule, Incident

Event = AlertRule.Event


class Notice(NamedTuple):
    incident: Incident
    event: str
    #: Picks, among the rules for the event, those that apply.
    fits: Callable[[AlertRule], bool] = lambda rule: True


def tell(notices: Sequence[Notice], schedulers: Mapping[int, Scheduler], now: datetime) -> None:
    """Write an alert for each recipient. The unique key drops it for one who has been told already."""
    if not notices:
        return
    concerned = Q(scheduler__isnull=True) | Q(scheduler_id__in=db.numbers(schedulers))
    stored = AlertRule.objects.filter(concerned, event__in={notice.event for notice in notices}, status=True)
    applying: dict[tuple[str, int | None], list[AlertRule]] = defaultdict(list)
    for rule in (*rules.defaults(), *stored):
        applying[rule.event, rule.scheduler_id].append(rule)

    directory = Directory({scheduler.created_by_id for scheduler in schedulers.values()})
    alerts = {}
    for notice in notices:
        incident, event = notice.incident, notice.event
        scheduler = schedulers.get(incident.scheduler_id) if incident.scheduler_id is not None else None
        for rule in filter(notice.fits, applying[event, None] + (applying[event, scheduler.pk] if scheduler else [])):
            for recipient in directory.recipients(rule, scheduler and scheduler.created_by_id):
                alert = Alert(incident=incident, event=event, created_at=now, due_at=now, **recipient.columns)
                alerts[incident.pk, event, recipient.key] = alert
    Alert.objects.bulk_create(_without_stray_recoveries(alerts.values()), batch_size=500, ignore_conflicts=True)


def _without_stray_recoveries(alerts: Collection[Alert]) -> list[Alert]:
    """A recovery is news only to those who were told of the trouble."""
    ended = {alert.incident_id for alert in alerts if alert.event == Event.RECOVERED and alert.incident_id}
    earlier = Alert.objects.filter(incident__in=db.numbers(ended)).exclude(state=Alert.State.FAILED) if ended else ()
    told = {_who(alert) for alert in (*earlier, *alerts) if alert.event != Event.RECOVERED}
    return [alert for alert in alerts if _who(alert) in told]


def _who(alert: Alert) -> tuple[object, ...]:
    """A user is one person, by whichever medium."""
    return alert.incident_id, alert.user_id, alert.user_id is None and alert.key


class Directory:
    """Looks each set of recipients up once, however many incidents there are."""

    def __init__(self, creator_ids: set[object]) -> None:
        self.creators = get_user_model()._default_manager.in_bulk(creator_ids - {None})
        self._found: dict[str, list[Recipient]] = {}

    def recipients(self, rule: AlertRule, creator_id: object) -> list[Recipient]:
        key = repr((rule.deliver_to, rule.channels, rule.email, rule.inbox, creator_id))
        if key not in self._found:
            self._found[key] = self._look_up(rule, creator_id)
        return self._found[key]

    def _look_up(self, rule: AlertRule, creator_id: object) -> list[Recipient]:
        """Those whom the rule names, or else the creator. If none of them can be reached, the superusers."""
        creator = self.creators.get(creator_id)
        # An alert quotes errors and links to the admin, which somebody with no role may not see.
        owners = [creator] if creator and permissions.VIEW.held_by(creator) else []
        try:
            found = _reachable(rules.audience(rule, owners))
        except ValidationError as error:
            log.error("Alert rule %s cannot be read: %s", rule.pk, error_message(error))
            found = []
        wanted: dict[str, bool] = {Alert.Medium.EMAIL: rule.email, Alert.Medium.INBOX: rule.inbox}
        return found or [recipient for recipient in self.superusers if wanted[recipient.medium]] or self.superusers

    @cached_property
    def superusers(self) -> list[Recipient]:
        return of_users(permissions.SUPERUSER.holders())


def of_users(users: Iterable[AbstractBaseUser]) -> list[Recipient]:
    """By mail and in the inbox."""
    return _reachable(rules.audience(AlertRule(), users))


def _reachable(audience: Audience) -> list[Recipient]:
    return [recipient for recipient in audience.recipients() if not recipient.obstacle]
