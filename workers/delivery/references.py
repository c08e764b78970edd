"""Where channels are named: in alert rules, and in the params of schedulers and runs."""

from collections.abc import Iterator
from typing import TypeVar

from django.db.models import F, Model, QuerySet

from schedulers import db
from schedulers.db import bulk
from schedulers.errors import Conflict
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.models.audit import Actor
from schedulers.models.columns import json_text
from schedulers.operations import audit, references
from schedulers.text.json_types import JsonObject
from workers.delivery.options import listed
from workers.models import AlertRule, Channel

Holder = TypeVar("Holder", AlertRule, Scheduler, SchedulerExecution)

IN_PARAMS = "params__options_interface__delivery__channels"


def used_by(channel: Channel) -> Iterator[Model]:
    keys = {channel.name, str(channel.pk)}
    yield from _naming(AlertRule.objects.all(), keys)
    yield from (schedulers := _naming(Scheduler.objects.filter(worker=None), keys))
    if not schedulers:
        yield from _naming(references.unfinished_runs().exclude(kind="worker"), keys)


def follow_rename(before: Channel, channel: Channel, by: Actor) -> None:
    """Write the new name wherever the old one is. Schedulers are locked before runs, as everywhere."""
    old = before.name
    # In params, braces would be read as a template, and spaces at either end are dropped.
    new = channel.name if "{{" not in channel.name and channel.name == channel.name.strip() else channel.pk

    for rule in _locked(AlertRule.objects.all(), old):
        channels = _renamed(rule.channels, old, new)
        AlertRule.objects.filter(pk=rule.pk).update(channels=channels)
        audit.record(
            by,
            "update",
            "alert rule",
            [audit.Change(rule.pk, before={"channels": rule.channels}, after={"channels": channels})],
        )
    schedulers = _locked(Scheduler.objects.filter(worker=None), old)
    audit.record(by, "update", "scheduler", _rewrite_params(schedulers, old, new))
    schedulers.update(version=F("version") + 1)

    # A failed run can be retried.
    runs = SchedulerExecution.objects.exclude(kind="worker")
    _rewrite_params(unfinished := _locked(runs.filter(phase__isnull=False), old), old, new)
    if run := unfinished.filter(phase="running").first():
        # Its process has already read the old name.
        raise Conflict(f"{run} is running, and will send to {old}. Rename the channel when that has ended.")
    _rewrite_params(_locked(runs.filter(state="failed"), old), old, new)


def _rewrite_params(rows: QuerySet[Scheduler | SchedulerExecution], old: str, new: str | int) -> list[audit.Change]:
    before = dict(rows.values_list("pk", "params"))
    after = {pk: _in_params(params, old, new) for pk, params in before.items()}
    bulk.update_rows(rows.model, [{"id": pk, "params": json_text(params)} for pk, params in after.items()])
    return [audit.Change(pk, {"params": before[pk]}, {"params": after[pk]}) for pk in before]


def _naming(rows: QuerySet[Holder], keys: set[str]) -> QuerySet[Holder]:
    """The rows that name a channel by one of these keys."""
    column = "channels" if rows.model is AlertRule else IN_PARAMS
    named = rows.filter(**{f"{column}__isnull": False})
    found = named.values_list("pk", column).iterator()
    ids = [pk for pk, channels in found if any(str(key).strip() in keys for key in listed(channels))]
    return named.filter(pk__in=db.numbers(ids))


def _locked(rows: QuerySet[Holder], name: str) -> QuerySet[Holder]:
    return _naming(rows, {name}).order_by("pk").select_for_update()


def _renamed(channels: object, old: str, new: str | int) -> object:
    if isinstance(channels, list):
        return [_renamed(key, old, new) for key in channels]
    return new if str(channels).strip() == old else channels


def _in_params(params: JsonObject, old: str, new: str | int) -> JsonObject:
    interface = params["options_interface"]
    delivery = interface["delivery"] | {"channels": _renamed(interface["delivery"]["channels"], old, new)}
    return params | {"options_interface": interface | {"delivery": delivery}}
