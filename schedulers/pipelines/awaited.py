"""Events that runs wait for.

A waiting step's topic is three digests in a row: of the event's name, of the keys that it matches on, and of their
values. So an event finds its waiters with one look in an index for each set of keys in use, however many runs wait.
"""

import json
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice

from django.db.models import ExpressionWrapper, F, Min, Q, QuerySet, TextField

from schedulers import db
from schedulers.lifecycle.records import WaitDetail
from schedulers.models import Event, SchedulerExecution, Step
from schedulers.models.columns import json_text
from schedulers.models.execution import DEAD_LETTER
from schedulers.triggers import matching, topics

PART = 16
# How many of a scheduler's runs are read to learn which events it waits for.
SAMPLE = 100
# How much of a match is searched for in SQL. SQLite limits the depth of a condition and the length of a pattern.
MOST_FRAGMENTS, LONGEST_FRAGMENT = 16, 1000


def topic(detail: WaitDetail) -> str:
    return _topic(detail["event"], sorted(detail["match"]), detail["match"])


def _topic(name: str, keys: Sequence[str], values: Mapping[str, object]) -> str:
    parts = name, keys, [matching.spelled(values[key]) for key in keys]
    return "".join(topics.digest(part)[:PART] for part in parts)


def waiters(events: Collection[Event]) -> Iterator[tuple[int, Event]]:
    """Each run's id, with an event that one of its steps may be waiting for."""
    shapes = {name: _key_sets(name) for name in {event.name for event in events}}
    heard: dict[str, list[Event]] = {}
    for event in events:
        payload = event.payload if isinstance(event.payload, dict) else {}
        for keys in shapes[event.name]:
            if all(key in payload for key in keys):
                heard.setdefault(_topic(event.name, keys, payload), []).append(event)
    for some in db.batches(heard):
        for execution_id, found in Step.objects.filter(topic__in=some).order_by().values_list("execution_id", "topic"):
            yield from ((execution_id, event) for event in heard[found or ""])


def _key_sets(name: str) -> list[list[str]]:
    """The sets of keys on which steps that wait for this event match."""
    after = prefix = topics.digest(name)[:PART]
    found = []
    # Digests are hexadecimal, so `prefix + "g"` sorts after every topic that starts with the prefix.
    while (
        step := Step.objects.filter(topic__gt=after, topic__lt=prefix + "g")
        .order_by("topic")
        .only("topic", "wait")
        .first()
    ):
        found.append(sorted(step.wait["match"]))
        after = (step.topic or "")[: 2 * PART] + "g"
    return found


def oldest_for(step: Step, since: datetime, among: Collection[int] | None) -> Event | None:
    """The oldest matching event that no other step of the run has had. `among` narrows the search to those ids."""
    sent = Event.objects.filter(name=step.wait["event"], received_at__gte=since).order_by("received_at", "pk")
    sent = sent.filter(received_at__lte=step.until) if step.until else sent
    sent = _narrowed(sent if among is None else sent.filter(pk__in=among), step.wait["match"])
    matches = matching.matcher(step.wait["match"])
    used: set[int] | None = None
    for event in sent.iterator(chunk_size=200):
        if matches(event.payload):
            if used is None:
                had = Step.objects.filter(
                    execution_id=step.execution_id, kind=Step.Kind.EVENT, state=Step.State.SUCCEEDED
                )
                used = {detail.get("event_id") for detail in had.values_list("wait", flat=True)}
            if event.pk not in used:
                return event
    return None


def _narrowed(events: QuerySet[Event], match: Mapping[str, object]) -> QuerySet[Event]:
    """Leaves out most events that do not match, and none that does.

    It searches the text that `json_text` stored. The databases' JSON functions each have their own idea of equality.
    """
    events = events.alias(text=ExpressionWrapper(F("payload"), TextField()))
    for choices in islice(_fragments(json.loads(matching.spelled(match))), MOST_FRAGMENTS):
        events = events.filter(Q(*(("text__contains", text[:LONGEST_FRAGMENT]) for text in choices), _connector=Q.OR))
    return events


def _fragments(value: object, before: str = "", ends: str = "") -> Iterator[list[str]]:
    """For each scalar in `value`: some texts, one of which is in the JSON of any equal value."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _fragments(member, f"{json_text(key)}: ", ",}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _fragments(item, ", " if index else "[", ",]")
    else:
        equals = [value]
        if type(value) is int and abs(value) <= sys.float_info.max:
            equals += [float(value)] if value else [0.0, -0.0]
        yield [before + json_text(equal) + end for equal in equals for end in ends]


def wanted_later(made_before: datetime) -> dict[str, datetime]:
    """By name: since when events may be wanted by a dead letter that is retried, or a run that was asked for far ahead.

    Code does not say which events it will wait for, so this goes by what its scheduler's runs have waited for.
    """
    runs, wanted = SchedulerExecution.objects, dict[str, datetime]()
    for dormant in (runs.filter(which, executed_at__lt=made_before) for which in (DEAD_LETTER, Q(phase="later"))):
        for scheduler_id, since in dormant.order_by().values_list("scheduler_id").annotate(Min("executed_at")):
            telling = runs.filter(attempt__gt=0), dormant
            samples = (some.filter(scheduler_id=scheduler_id).order_by("-pk")[:SAMPLE] for some in telling)
            ids = [pk for sample in samples for pk in sample.values_list("pk", flat=True)]
            waits = Step.objects.filter(execution_id__in=ids, kind=Step.Kind.EVENT, wait__isnull=False)
            for name in {wait["event"] for wait in waits.values_list("wait", flat=True)}:
                wanted[name] = min(since, wanted.get(name, since))
    return wanted
