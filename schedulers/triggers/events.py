"""Sending named events."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS
from django.db import IntegrityError
from django.db.models import Count
from pydantic import Field

from schedulers import conf, db
from schedulers.db import bulk
from schedulers.errors import invalid
from schedulers.lifecycle import follow_ups
from schedulers.lifecycle.follow_ups import Kind, New
from schedulers.models import Event, Trigger
from schedulers.models.audit import PYTHON, Actor
from schedulers.models.columns import json_text
from schedulers.planning import params
from schedulers.process import clock, tracing
from schedulers.text import parsing
from schedulers.text.parsing import Fields, Name
from schedulers.triggers import inputs, receptions, topics


class EventFields(Fields):
    name: Name
    payload: Any = Field(None, description="Any JSON. Runs find it among their causes.")
    idempotency_key: Name | None = Field(None, description="A second event with the same name and key is not counted.")


def send(values: Mapping[str, object], *, by: Actor = PYTHON) -> Event:
    """`values` has the fields of `EventFields`."""
    with parsing.only_item():
        return send_many([values], by=by)[0]


def send_many(items: Sequence[Mapping[str, object]], *, by: Actor = PYTHON) -> list[Event]:
    """All or nothing. A repeated key gives the earlier event. What they start is started once they are committed."""
    parsing.check_length(items)
    requests = []
    for index, values in enumerate(items):
        with parsing.item(index):
            requests.append(_parsed(values))
    causes = inputs.running_inputs.get()
    depth = inputs.depth_after(json.loads(causes)) if causes else 0
    keys_left = sum(request.idempotency_key is not None for request in requests)
    while True:
        try:
            return _store(requests, by, depth)
        except IntegrityError:
            # Somebody else stored one of the keys first, and the next try sees it.
            if (keys_left := keys_left - 1) < 0:
                raise


def _parsed(values: Mapping[str, object]) -> EventFields:
    request = parsing.parse(EventFields, values)
    if isinstance(request.payload, dict):
        request.payload = json.loads(params.check_shape(request.payload, "payload"))
    else:
        request.payload = json.loads(params.check_shape({"": request.payload}, "payload"))[""]
    return request


def _store(requests: list[EventFields], by: Actor, depth: int) -> list[Event]:
    now, audience = clock.now(), _audience(requests)
    events = [Event(**request.given(), received_at=now, sent_by=str(by)) for request in requests]
    for event in events:
        event.identity = event.idempotency_key and topics.digest(event.name, event.idempotency_key)
    sender = {"depth": depth, **({"trace": trace} if (trace := tracing.current()) else {})}
    # The savepoint keeps a caller's own transaction usable after a clash.
    with db.operation():
        known = {e.identity: e for e in Event.objects.filter(identity__in={e.identity for e in events if e.identity})}
        for earlier in known.values():
            earlier.sent_before = True
        firsts = [known.setdefault(event.identity, event) if event.identity else event for event in events]
        new = [event for first, event in zip(firsts, events, strict=True) if first is event]
        bulk.create_all(new)
        owed = [New(Kind.EVENT, event.pk, now, sender) for event in new if audience[topics.event(event.name)]]
        receptions.record_unheard(inputs.cause_of(event) for event in new if not audience[topics.event(event.name)])
        follow_ups.add([*owed, *(New(Kind.AWAITED_EVENT, event.pk, now) for event in new)])
    follow_ups.do_after_commit()
    return firsts


def _audience(requests: list[EventFields]) -> Counter[str]:
    """How many conditions listen to each topic. Each may make a run with a copy of the payload, hence the limit."""
    heard = [topics.event(request.name) for request in requests]
    listening = Trigger.objects.filter(topic__in=set(heard)).values_list("topic").annotate(count=Count("*"))
    audience = Counter(dict(listening))
    runs = sum(audience[topic] for topic in heard)
    size = sum(
        audience[topic] and audience[topic] * len(json_text(r.payload))
        for topic, r in zip(heard, requests, strict=True)
    )
    if len(requests) > 1 and (runs > conf.MAX_EVENT_RUNS or size > conf.MAX_EVENT_BYTES):
        raise invalid(
            NON_FIELD_ERRORS,
            f"These events could start {runs:,} runs, with {size >> 20:,} MB of payloads. One request may start"
            f" {conf.MAX_EVENT_RUNS:,}, with {conf.MAX_EVENT_BYTES >> 20} MB. Send fewer at a time.",
        )
    return audience
