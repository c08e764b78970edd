"""Searching the history, through the API, the commands and the admin."""

import io
import json
import random
import re
from datetime import timedelta
from html import unescape
from itertools import count

import pytest
from django.core.management import CommandError, call_command

from schedulers.management.commands.executions import Command
from schedulers.models import LogChunk, SchedulerExecution, Service, ServiceLogChunk
from schedulers.models.execution import FINAL_STATES
from schedulers.operations import log_search, search, selection
from tests.support.admin import EXECUTIONS, MARKUP, SCHEDULERS, Visitor, words
from tests.support.api import client_for

PHASES = {"pending": "ready", "retrying": "backoff", "running": "running", "suspended": "suspended"}


@pytest.fixture
def api(sim):
    return client_for("viewer")


@pytest.fixture
def add(sim, make):
    """Store a run that was due so many hours ago. Its scheduler is `add.load` unless another is given."""
    keys = count()

    def create(state="succeeded", hours=0, log=(), **columns):
        due = sim.now - timedelta(hours=hours)
        columns = {"scheduler": create.load, "queue": "default", "phase": PHASES.get(state)} | columns
        times = {"scheduled_for": due, "due_at": due, "executed_at": due}
        times["finished_at"] = due if state in FINAL_STATES else None
        run = SchedulerExecution.objects.create(execution_key=next(keys), state=state, **times, **columns)
        for number, data in enumerate(log):
            LogChunk.objects.create(execution=run, attempt=1, position=sum(map(len, log[:number])), data=data)
        return run.pk

    create.load = make(name="load", app="billing", timezone="Asia/Tokyo")
    return create


@pytest.fixture
def hurried(settings, monkeypatch):
    """Every search runs out of time after its first window, of three runs."""
    settings.ONBEAT_SEARCH_SECONDS = 0
    monkeypatch.setattr(search, "WINDOW", 3)


def pages(api, query):
    page = api.get("/executions", query).json()
    while True:
        yield page
        if not page["next"]:
            return
        page = api.get(page["next"]).json()


def ids(api, **query):
    return [run["id"] for page in pages(api, query) for run in page["results"]]


def onbeat(*arguments):
    out, err = io.StringIO(), io.StringIO()
    call_command(*map(str, arguments), stdout=out, stderr=err)
    return out.getvalue(), err.getvalue()


def listed(response):
    return [int(pk) for pk in re.findall(r"<small>#(\d+) ", response.text)]


def test_both_ends_of_a_period_count_and_the_order_is_that_of_slots(api, add):
    late, _, early, middle, _ = add(hours=1), add(hours=0), add(hours=3), add("pending", hours=2), add(hours=4)
    assert ids(api, since="2030-01-07T04:59:30Z", until="2030-01-07T06:59:30Z") == [late, middle, early]
    assert ids(api, since="2030-01-07T13:00", until="2030-01-07T14:00", scheduler_id=add.load.pk) == [early]


def test_error_is_plain_text_in_any_reason_but_that_of_a_success(api, add):
    recovered = add(failed_reason="Disk 100% full")
    found = [
        add("failed", failed_reason="Disk 100% full"),
        add("retrying", failed_reason="disk 100% FULL"),
        add("skipped", skip_reason="a disk 100% full"),
        add("cancelled", cancel_reason="disk 100% full"),
    ]
    add("failed", failed_reason="disk 1000 full")
    assert ids(api, error="disk 100% f") == found[::-1]
    assert ids(api, error="disk", state="succeeded") == [recovered]


@pytest.mark.parametrize(
    ("name", "text", "matching", "others"),
    [
        ("tenant", "acme", ["acme"], ["Acme", "acme ", "acme2", ["acme"], {"tenant": "acme"}]),
        ("0", "7", [7, "7"], [70, 7.5, "07"]),
        ("a.b__c", "true", [True, "true"], [1, False]),
        ("é \"'$[", 'ü"%\\😀', ['ü"%\\😀'], ['u"%\\😀', 'ü"x\\😀']),
        ("x", "null", [None, "null"], ["", 0]),
        ("x", "1.5", [1.5], [1]),
    ],
)
def test_a_param_is_matched_exactly_and_at_the_top_level(api, add, name, text, matching, others):
    found = [add(params={name: value}) for value in matching]
    for params in [*({name: value, "other": text} for value in others), {"other": text}, [text], text]:
        add(params=params)
    assert ids(api, **{f"param.{name}": text}) == found[::-1]


@pytest.mark.parametrize("window", [3, 1000])
def test_any_filters_give_every_match_once_however_often_the_search_stops(api, add, make, hurried, monkeypatch, window):
    monkeypatch.setattr(search, "WINDOW", window)
    chance, other = random.Random(1), make()
    for _ in range(40):
        add(
            chance.choice([*selection.STATES, *FINAL_STATES]),
            hours=chance.randrange(8),
            scheduler=chance.choice([add.load, other]),
            queue=chance.choice(["default", "gpu"]),
            params={"n": chance.randrange(2)},
            parent_id=chance.choice([None, 1]),
        )
    filters = [
        ({"state": "failed,running,succeeded"}, lambda run: run.state in ("failed", "running", "succeeded")),
        ({"queue": "gpu"}, lambda run: run.queue == "gpu"),
        ({"app": "billing"}, lambda run: run.scheduler_id == add.load.pk),
        ({"scheduler_id": other.pk}, lambda run: run.scheduler_id == other.pk),
        ({"parent_id": 1}, lambda run: run.parent_id == 1),
        ({"param.n": 1}, lambda run: run.params["n"] == 1),
        ({"until": "2030-01-07T06:00Z"}, lambda run: run.scheduled_for.hour < 6),
    ]
    for first, (one, fits) in enumerate(filters):
        for two, also_fits in filters[first:]:
            rows = SchedulerExecution.objects.order_by(*["-scheduled_for"] * ("until" in two), "-pk")
            expected = [run.pk for run in rows if fits(run) and also_fits(run)]
            assert ids(api, **one | two, limit=4) == expected, one | two


def test_a_search_that_runs_out_of_time_says_how_far_back_it_looked(api, add, hurried):
    wanted = add(hours=5, queue="gpu")
    for hours in (4, 3, 2, 1):
        add(hours=hours)
    first, last = pages(api, {"queue": "gpu"})
    assert (first["results"], first["searched_back_to"]) == ([], "2030-01-07T04:59:30Z")
    assert last.keys() == {"results", "next"} and last["results"][0]["id"] == wanted

    out, note = onbeat("executions", "--queue", "gpu")
    assert "No executions" not in out and note.startswith("Searched back to 2030-01-07T04:59:30Z.")
    out, note = onbeat("executions", "--queue", "gpu", "--json", *note.split()[-2:])
    assert [run["id"] for run in json.loads(out)] == [wanted] and not note

    admin = Visitor()
    page = admin.get(EXECUTIONS, {"queue": "gpu"})
    assert "Searched back to" in words(page) and "Nothing matches so far" in words(page)
    [further] = re.findall(r'rel="next" href="(.*?)"', page.text)
    assert listed(admin.get(EXECUTIONS + unescape(further))) == [wanted]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"state": "failed,broken"}, "one or more of pending"),
        ({"since": "yesterday"}, "ISO 8601"),
        ({"since": "2030-01-02", "until": "2030-01-01"}, "before since"),
        ({"param.": "x"}, "empty"),
        ({"error": "x" * 201}, "limit of 200"),
        ({"log": "x"}, "within one scheduler"),
        ({"cursor": "x"}, "an earlier page"),
        ({"cursor": f"5-{'9' * 18}", "since": "2030-01-01"}, "an earlier page"),
        ({"cursor": "5", "since": "2030-01-01"}, "other filters"),
    ],
)
def test_bad_filters_are_refused_with_their_cause(api, add, query, cause):
    add()
    response = api.get("/executions", query)
    assert response.status_code == 400 and cause in response.content.decode()
    page = Visitor().get(
        EXECUTIONS, {"queue": "default"} | {k.replace("cursor", "before"): v for k, v in query.items()}
    )
    assert cause in words(page) and not listed(page)


def test_the_command_has_the_same_filters(add, capsys, monkeypatch):
    monkeypatch.setattr("django.db.connections.close_all", lambda: None)
    wanted = add("failed", hours=2, failed_reason="no disk", params={"tenant": "a=b"}, queue="gpu")
    add("failed", hours=2, failed_reason="no disk", params={"tenant": "c"}, queue="gpu")
    filters = "--state failed,skipped --error disk --app billing --queue gpu --since 2030-01-07 --until 2030-01-08"
    for param in ("--param tenant=a=b", "--param.tenant a=b", "--param.tenant=a=b"):
        Command().run_from_argv(["onbeat", "executions", *f"{filters} {param} --json".split()])
        assert [run["id"] for run in json.loads(capsys.readouterr().out)] == [wanted]
    with pytest.raises(CommandError, match="NAME=VALUE"):
        onbeat("executions", "--param", "tenant")


@pytest.mark.parametrize("small", [0, 1000])
def test_logs_are_searched_across_chunks_and_within_one_scheduler(api, add, make, hurried, monkeypatch, small):
    monkeypatch.setattr(log_search, "SMALL_LOG_BYTES", small)
    split = add(log=[b"start\nlost \x1b[31mOrd\xc3", b"\xa9r\x1b[0m 7\nend"])
    add(log=[b"order 8\xff\0"])
    add(log=["ordér 7".encode()], scheduler=make())
    long = add(log=[("x" * 200 + "ordér 7").encode()])
    found = [run for page in pages(api, {"scheduler_id": add.load.pk, "log": "ORDÉR 7"}) for run in page["results"]]
    lines = [(long, [f"…{'x' * 150}ordér 7"]), (split, ["lost Ordér 7"])]
    assert [(run["id"], run["log_lines"]) for run in found] == lines


def test_logs_searches_a_scheduler_a_run_or_a_service(add, make):
    old, _ = add(hours=2, log=[b"a\nlost \x07 7\n"]), add(log=[b"lost 8"])
    out, _ = onbeat("logs", "load", "--search", "lost", "--until", "2030-01-07T07:00Z")
    assert out == f"{old}  2030-01-07T05:59:30Z  lost   7\n"
    assert onbeat("logs", old, "--search", "lost")[0] == "lost   7\n"
    assert onbeat("logs", "load", "--search", "found")[0] == "No line holds that text.\n"
    service, _ = Service.objects.get_or_create(scheduler=make(name="daemon", stay_alive=True))
    ServiceLogChunk.objects.create(service=service, position=0, data=b"up\ndown\n")
    assert onbeat("logs", "daemon", "--search", "DOWN")[0] == "down\n"
    with pytest.raises(CommandError, match="need --search"):
        onbeat("logs", "load", "--since", "2030-01-01")


def test_the_admin_takes_the_apis_filters_and_shows_what_matched_as_text(add):
    wanted = add("failed", failed_reason="no disk", params={"tenant": "acme"}, log=[MARKUP.encode()])
    add("skipped", hours=1, skip_reason="closed")
    admin = Visitor("viewer")
    assert len(listed(admin.get(EXECUTIONS, {"state": "failed,skipped", "app": "billing"}))) == 2
    for query in (
        {"error": "DISK", "state": "dead"},
        {"param": "tenant=acme"},
        {"param.tenant": "acme"},
        {"q": "load", "since": "2030-01-07 16:30"},
        {"scheduler_id": add.load.pk, "log": "onerror"},
    ):
        page = admin.get(EXECUTIONS, query)
        assert listed(page) == [wanted], query
        assert all(f'value="{value}"' in page.text for value in query.values())
    assert MARKUP in words(page) and MARKUP not in page.text


def test_a_bulk_action_on_all_that_match_keeps_to_the_filters(add):
    wanted = add("failed", params={"tenant": "acme"}, log=[b"oops"])
    add("failed", params={"tenant": "other"})
    admin = Visitor()
    for query in ("q=load&log=oops", "tenant=acme", "since=never", "state=nope", "param.tenant=acme"):
        asked = admin.post(f"{EXECUTIONS}?{query}", {"action": "dismiss", "select_across": "1"})
    admin.confirm(asked)
    assert [run.pk for run in SchedulerExecution.objects.exclude(dismissed_at=None)] == [wanted]


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        (f"{EXECUTIONS}?state__exact=failed", "no filter named 'state__exact'"),
        (f"{EXECUTIONS}?state=failed&state=skipped", "only once"),
        (f"{SCHEDULERS}?colour=red", "no filter named 'colour'"),
        (f"{SCHEDULERS}?kind=cake", "kind must be one of"),
        (f"{SCHEDULERS}?before=x", "must be an id"),
        (f"{SCHEDULERS}?worker_id=x", "worker_id must be an id"),
        (f"{EXECUTIONS}?scheduler_id=abc", "scheduler_id must be an id"),
    ],
)
def test_no_list_ignores_a_filter_in_its_address(sim, address, cause):
    response = Visitor().get(address)
    assert response.status_code == 400 and cause in words(response)
