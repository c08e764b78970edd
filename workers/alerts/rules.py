"""What makes an alert rule valid, and the default rules."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from zoneinfo import ZoneInfo

from django.contrib.auth.base_user import AbstractBaseUser
from django.core.exceptions import ObjectDoesNotExist, ValidationError

from schedulers.conf import TIMEZONE, Setting
from schedulers.errors import invalid
from schedulers.process import clock
from schedulers.text import parsing
from schedulers.timing import expressions, zones
from schedulers.timing.errors import TimingError
from schedulers.timing.series import Expression
from workers.delivery.options import DeliveryOptions, Interface, Options
from workers.delivery.recipients import Audience
from workers.models import AlertRule

Event = AlertRule.Event

DEFAULT_ALERTS = Setting("ONBEAT_DEFAULT_ALERTS", True)

#: The events to which each option applies.
OPTIONS = {
    "failures": [Event.FAILURES_IN_A_ROW],
    "seconds": [Event.RUNNING_TOO_LONG, Event.NO_SUCCESS],
    "deadline": [Event.NO_SUCCESS],
}
TIME_OF_DAY = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])")


def defaults() -> list[AlertRule]:
    events = (Event.FAILED, Event.RUNNING_TOO_LONG, Event.CRASH_LOOP, Event.LOSING_SLOTS, *AlertRule.OF_ONBEAT)
    return [AlertRule(event=event) for event in events] if DEFAULT_ALERTS() else []


def check(rule: AlertRule) -> None:
    """Also plans the rule's next deadline."""
    if rule.event not in Event.values:
        return
    for name, events in OPTIONS.items():
        if getattr(rule, name) not in (None, "") and rule.event not in events:
            raise invalid(name, f"Applies only to {' and '.join(events)}.")
    if rule.event == Event.FAILURES_IN_A_ROW and not rule.failures:
        raise invalid("failures", "Say after how many failures in a row, 1 or more.")
    if rule.seconds is not None and not 0 < rule.seconds <= parsing.YEAR:
        raise invalid("seconds", "Must be more than 0, and at most a year.")
    _check_scheduler(rule)
    _check_recipients(rule)
    rule.next_deadline_at = _first_deadline(rule) if rule.event == Event.NO_SUCCESS else None


def audience(rule: AlertRule, owners: Iterable[AbstractBaseUser] = ()) -> Audience:
    """Whom the rule names, less those who have been deleted. Raises ValidationError.

    If that leaves nobody, the rule is like one that names nobody, and so tells the scheduler's owner.
    """
    found = _named(rule, owners)
    found.users = {key: user for key, user in found.users.items() if user}
    found.groups = {key: group for key, group in found.groups.items() if group}
    found.channels = {key: channel for key, channel in found.channels.items() if channel}
    return found


def _named(rule: AlertRule, owners: Iterable[AbstractBaseUser] = ()) -> Audience:
    named = {"deliver_to": rule.deliver_to or {}, "channels": rule.channels}
    delivery = parsing.parse(DeliveryOptions, {**named, "email": rule.email, "web_notification": rule.inbox})
    return Audience(Options(options_interface=Interface(delivery=delivery)), owners)


def deadlines(rule: AlertRule) -> Expression:
    time = TIME_OF_DAY.fullmatch(rule.deadline.strip())
    return expressions.parse(f"{int(time[2])} {int(time[1])} * * *" if time else rule.deadline)


def zone_of(rule: AlertRule) -> ZoneInfo:
    return zones.zone(rule.scheduler.zone_name if rule.scheduler else TIMEZONE())


def _check_scheduler(rule: AlertRule) -> None:
    try:
        scheduler = rule.scheduler
    except ObjectDoesNotExist:
        raise invalid("scheduler", f"There is no scheduler with the id {rule.scheduler_id}.") from None
    if scheduler and rule.event in AlertRule.OF_ONBEAT:
        raise invalid("scheduler", "This event concerns all schedulers, so leave this empty.")
    if scheduler and rule.event != Event.RECOVERED and scheduler.stay_alive != (rule.event == Event.CRASH_LOOP):
        cause = "An always-on scheduler makes no runs" if scheduler.stay_alive else f"{scheduler} is not always-on"
        raise invalid("event", f"{cause}, so this could never happen.")


def _check_recipients(rule: AlertRule) -> None:
    named, before = _named(rule), None
    with suppress(ValidationError, AlertRule.DoesNotExist):
        before = _named(AlertRule.objects.get(pk=rule.pk))
    if not rule.email and (named.addresses or not (rule.inbox or named.channels)):
        raise invalid("email", "With mail turned off, this could not reach whom it names.")
    try:
        named.check_known(before)
        if named.names_somebody:
            named.check_reach(before)
    except ValidationError as error:
        unknown_channel = None in named.channels.values() and "channel" in error.messages[0]
        raise invalid("channels" if unknown_channel else "deliver_to", error.messages[0]) from None


def _first_deadline(rule: AlertRule) -> datetime:
    try:
        first = deadlines(rule).next_after(clock.now(), zone_of(rule))
    except TimingError as error:
        raise invalid("deadline", f"Give a time of day such as 06:00, or a cron expression. {error}") from None
    if first is None:
        raise invalid("deadline", "It will never come.")
    return first
