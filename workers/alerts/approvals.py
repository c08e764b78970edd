"""Asking people for the approvals that runs wait for. A request is stored, gathered and retried as an alert is."""

import hashlib
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache

from django.contrib.auth import get_user_model
from django.db.models import QuerySet

from schedulers import db, permissions
from schedulers.beat import pruning
from schedulers.lifecycle import retention
from schedulers.models import FollowUp, Step
from schedulers.pipelines import approvals
from schedulers.process.log import one_line
from schedulers.text.wording import full_time
from workers.alerts import audience
from workers.delivery.links import to_page
from workers.delivery.message import Link, Message
from workers.delivery.recipients import Recipient
from workers.models import Alert

LISTED = 20
FOOTER = "A request from onbeat. Following the link decides nothing."


def ask(owed: Sequence[FollowUp], now: datetime) -> None:
    """The follower of a step that has begun to wait for a decision."""
    deciders = cache(_deciders)
    requests = [
        Alert(step_id=step.pk, event=Alert.APPROVAL, created_at=now, due_at=now, **recipient.columns)
        for step in approvals.waiting().filter(pk__in=db.numbers(follow_up.subject_id for follow_up in owed))
        for recipient in deciders(step.wait["group"])
    ]
    for request in requests:
        # With a key of their own, requests are never part of a digest of alerts.
        request.key = hashlib.sha256(f"{Alert.APPROVAL} {request.key}".encode()).hexdigest()
    Alert.objects.bulk_create(requests, batch_size=500)


def _deciders(group: str | None) -> list[Recipient]:
    """If none of the group can be reached, the superusers, who may decide any."""
    users = get_user_model()._default_manager.filter(groups__name=group) if group else permissions.OPERATE.holders()
    return audience.of_users(users) or audience.of_users(permissions.SUPERUSER.holders())


def drop_decided(unsent: QuerySet[Alert]) -> None:
    if ids := set(unsent.filter(step_id__isnull=False).values_list("step_id", flat=True)):
        waiting = approvals.waiting().filter(pk__in=db.numbers(filter(None, ids))).values_list("pk", flat=True)
        unsent.filter(step_id__in=db.numbers(filter(None, ids - set(waiting)))).delete()


def message(requests: QuerySet[Alert]) -> Message:
    count = requests.count()
    steps = Step.objects.filter(pk__in=[request.step_id or 0 for request in requests[:LISTED]])
    asked = approvals.described(list(steps.order_by("pk")))
    if count == len(asked) == 1:
        [approval] = asked
        title = f"{one_line(approval.scheduler)} needs an approval"
        url = to_page("onbeat:approval", approval.execution_id)
        lines = [approval.question, *([f"Decide by {full_time(approval.until)}."] if approval.until else [])]
    else:
        title, url = f"{count:,} runs need an approval", to_page("onbeat:approvals-page")
        lines = ["\n".join(f"- {one_line(each.scheduler)}: {one_line(each.question, 200)}" for each in asked)]
        lines += [f"… and {count - LISTED:,} more."] if count > LISTED else []
    links = [Link(label="Review and decide", url=url)] if url else []
    return Message(f"[onbeat] {title}", "\n\n".join(lines), title=title, links=links, footer=FOOTER)


def expired(now: datetime) -> Iterator[None]:
    """The pruner's rule. Other alerts go with their incident."""
    if cutoff := retention.cutoff(now, retention.HISTORY):
        yield from pruning.in_batches(Alert.objects.filter(step_id__isnull=False, created_at__lt=cutoff))
