import json
import random
from datetime import timedelta
from typing import get_args

import pytest
from django.core.management import call_command

from schedulers.models import Scheduler
from schedulers.planning import status
from tests.support.admin import SCHEDULERS, Visitor
from tests.support.api import client_for

STATUSES = get_args(status.Status)
EVERY_MINUTE = {"schedule": "* * * * *"}
SOON, LATER = "2030-01-07T08:00:30Z", "2031-01-01T00:00:00Z"
#: The fields of a scheduler, and its status two minutes after it was made.
CASES = {
    "recurring": (EVERY_MINUTE, "active"),
    "by hand": ({}, "active"),
    "not yet started": (EVERY_MINUTE | {"start_at": LATER}, "active"),
    "once, to come": ({"date_time": LATER}, "active"),
    "pause is over": (EVERY_MINUTE | {"paused_until": SOON}, "active"),
    "runs left": (EVERY_MINUTE | {"max_runs": 9}, "active"),
    "switched off": (EVERY_MINUTE | {"status": False}, "paused"),
    "paused until": (EVERY_MINUTE | {"paused_until": LATER}, "paused"),
    "once, switched off in time": ({"date_time": SOON, "status": False}, "paused"),
    "service paused until": ({"stay_alive": True, "paused_until": LATER}, "paused"),
    "once, has run": ({"date_time": SOON}, "finished"),
    "once with jitter, has run": ({"date_time": SOON, "jitter": 20}, "finished"),
    "past max_runs": (EVERY_MINUTE | {"max_runs": 1}, "finished"),
    "past end_at": (EVERY_MINUTE | {"end_at": SOON}, "finished"),
    "triggered, past end_at": ({"triggers": [{"type": "event", "name": "e"}], "end_at": SOON}, "finished"),
    "no slot left": ({"schedule": "0 0 8 7 1 ? 2030"}, "finished"),
    "in development": ({"stage": "development"}, "development"),
    "broken by SQL": (EVERY_MINUTE, "invalid"),
}


@pytest.fixture
def expected(make, sim):
    for name, (fields, _) in CASES.items():
        make(name=name, **fields)
    Scheduler.objects.filter(name="broken by SQL").update(schedule="never")
    sim.advance(120)
    return {name: wanted for name, (_, wanted) in CASES.items()}


def test_every_interface_shows_and_filters_by_the_same_status(expected, capsys):
    api, admin = client_for("viewer"), Visitor("viewer")

    def command(*words):
        capsys.readouterr()
        call_command("schedulers", "--json", *words)
        return {row["name"]: row["state"] for row in json.loads(capsys.readouterr().out)}

    for state in STATUSES:
        wanted = {name: found for name, found in expected.items() if found == state}
        assert {row["name"]: row["state"] for row in api.get(f"/schedulers?state={state}").json()["results"]} == wanted
        assert command("--state", state) == wanted
        rows = admin.get(f"{SCHEDULERS}?state={state}").context["listed"].rows
        assert {row.name for row in rows} == wanted.keys()
        for row in rows:
            assert f">{state.capitalize()}<" in row.state_badge, row
            assert f"{row} {state.capitalize()}" in admin.read(row.page_url), row
    assert command("--paused") == command("--state", "paused")


def test_resuming_a_finished_scheduler_says_that_it_will_not_run(expected, capsys):
    call_command("resume", "past max_runs")
    assert "will not run: it is finished" in capsys.readouterr().out


def test_the_function_and_the_filter_agree_on_any_row(make, sim):
    times = [None, None, *(sim.now + timedelta(seconds=offset) for offset in (-1, 0, 1))]
    columns = dict.fromkeys(["date_time", "paused_until", "planned_after", "next_run_at"], times) | {
        "end_at": [*times, *[None] * 8],
        "problem": [""] * 9 + ["bad"],
        "stage": ["production"] * 9 + ["development"],
        "status": [True, False],
        "stay_alive": [True, False, False],
        "schedule": [None, "", "* * * * *"],
        "max_runs": [None, None, None, 0, 2],
        "run_count": [0, 1, 2, 3],
    }
    chance, worker_id = random.Random(1), make().worker_id
    Scheduler.objects.bulk_create(
        Scheduler(worker_id=worker_id, **{name: chance.choice(values) for name, values in columns.items()})
        for _ in range(600)
    )
    found = {row.pk: status.of(row, sim.now) for row in Scheduler.objects.all()}
    for state in STATUSES:
        matched = set(Scheduler.objects.filter(status.matching(state, sim.now)).values_list("pk", flat=True))
        assert matched == {pk for pk in found if found[pk] == state} != set()


def test_setting_the_state_is_refused_rather_than_ignored(make):
    response = client_for().patch(f"/schedulers/{make().pk}", {"state": "paused"})
    assert (response.status_code, list(response.json())) == (400, ["state"])
