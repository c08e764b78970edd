"""Finding the event that a step waits for, among those that were sent before it began to wait."""

import json
import random
from unittest import mock

import pytest

from schedulers import client
from schedulers.models import Event, Step
from schedulers.pipelines import awaited
from schedulers.triggers import matching

TEXTS = [
    "",
    "a",
    "A",
    "a ",
    "1",
    "true",
    "é",
    "e\u0301",
    "É",
    "日本",
    "😀",
    "%",
    "_",
    "\\",
    '"',
    "'",
    "\n",
    "/",
    '": 1,',
]
NUMBERS = [0, 1, -1, 10, 0.5, 1e-7, 2**53, 2**53 + 1, 10**16, 10**22, 10**23, int(1e23), 10**400]
SCALARS = [None, True, False, *NUMBERS, *TEXTS, "\0", "\ud800"]


def oldest(sim, match):
    return awaited.oldest_for(Step(execution_id=1, wait={"event": "paid", "match": match}), sim.now, None)


def any_value(chance, depth):
    kind = chance.randrange(6) if depth else None
    if kind == 0:
        return [any_value(chance, depth - 1) for _ in range(chance.randrange(3))]
    return any_object(chance, depth - 1) if kind == 1 else chance.choice(SCALARS)


def any_object(chance, depth=2):
    return {key: any_value(chance, depth) for key in chance.sample(TEXTS, chance.randrange(4))}


def respelled(chance, value):
    """With its keys in another order, and some whole numbers as the nearest floats."""
    if isinstance(value, dict):
        return {key: respelled(chance, value[key]) for key in chance.sample(list(value), len(value))}
    if isinstance(value, list):
        return [respelled(chance, item) for item in value]
    if type(value) is int and value < 10**300:
        return chance.choice([value, float(value), float(value) or -0.0])
    return value


@pytest.mark.parametrize("seed", range(3))
def test_the_search_finds_the_event_that_reading_them_all_would(sim, seed):
    chance = random.Random(seed)
    originals = [any_object(chance) for _ in range(150)]
    payloads = [respelled(chance, any_object(chance) | one) for one in originals] + originals + [[1], *SCALARS]
    Event.objects.bulk_create(Event(name="paid", payload=payload, received_at=sim.now) for payload in payloads)
    events = list(Event.objects.order_by("pk"))
    for match in (respelled(chance, one) for one in originals):
        expected = next((event for event in events if matching.matches(match, event.payload)), None)
        assert oldest(sim, match) == expected, json.dumps(match)


@pytest.mark.parametrize("match", [{"text": "é" * 20_000}, {"ids": list(range(2000))}], ids=["long", "many"])
def test_a_large_match_finds_its_event(sim, match):
    event = client.send_event("paid", match)
    assert oldest(sim, match) == event


@pytest.mark.parametrize("value", [int, float, "é{}".format, lambda n: {"ids": [n]}])
def test_events_for_other_runs_are_not_read(sim, value):
    payloads = [{"order": value(n), "items": 1} for n in (*range(10, 20), *range(100, 200), 1)]
    Event.objects.bulk_create(Event(name="paid", payload=payload, received_at=sim.now) for payload in payloads)
    with mock.patch.object(Event, "from_db", wraps=Event.from_db) as read:
        assert oldest(sim, {"order": value(1)}).payload == payloads[-1]
    assert read.call_count == 1


def test_a_match_is_spelled_once_for_any_number_of_subjects():
    with mock.patch.object(matching, "spelled", wraps=matching.spelled) as spelled:
        assert list(filter(matching.matcher({"id": 7}), ({"id": n} for n in range(20)))) == [{"id": 7}]
    assert spelled.call_count == 1 + 20
