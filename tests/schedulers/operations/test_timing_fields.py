import pytest
from django.core.exceptions import ValidationError

from schedulers.operations import preview, runs, schedules
from schedulers.timing.forms import Form
from tests.support.api import user_with
from tests.support.slots import at

DAILY = {"unit": "day", "time": "12:30 AM"}
HOURLY = {"unit": "hour", "minute": 5}


@pytest.mark.parametrize(
    ("change", "schedule", "every"),
    [
        ({"description": "other"}, "30 0 * * *", DAILY),
        ({"schedule": "30 0 * * *", "every": DAILY}, "30 0 * * *", DAILY),
        ({"every": HOURLY}, "5 * * * *", HOURLY),
        ({"schedule": None, "every": HOURLY}, "5 * * * *", HOURLY),
        ({"schedule": "30 0 * * *", "every": HOURLY}, "5 * * * *", HOURLY),
        ({"schedule": "0 9 * * *"}, "0 9 * * *", None),
        ({"schedule": "0 9 * * *", "every": DAILY}, "0 9 * * *", None),
        ({"schedule": "30 0 * * *", "every": None}, "30 0 * * *", None),
        ({"schedule": None}, None, None),
        ({"every": None}, None, None),
    ],
)
def test_schedule_and_every_follow_each_other(make, change, schedule, every):
    stored = schedules.get(schedules.update(make(every=DAILY), change))
    assert (stored.schedule, stored.every, bool(stored.next_run_at)) == (schedule, every, bool(schedule))


def test_a_form_is_reopened_as_it_was_made(make):
    scheduler = schedules.get(make(every={"unit": "month", "day": 31, "time": "12:00 PM"}))
    assert preview.form_of(scheduler) == Form("month", minute=0, hour=12, day=31)
    assert preview.form_of(make(schedule=scheduler.schedule)) is None


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"schedule": "0 9 * * *", "every": DAILY}, "every"),
        ({"every": {"unit": "fortnight"}}, "every"),
        ({"schedule": "0 0 0 1 1 ? 2029"}, "schedule"),
        ({"schedule": "* 2 8-14 3 */7", "timezone": "America/New_York"}, "schedule"),
        ({"schedule": "61 * * * *", "status": False}, "schedule"),
        ({"timezone": "Europe/Berln"}, "timezone"),
        ({"start_at": "2030-02-02", "end_at": "2030-02-01"}, "end_at"),
        ({"schedule": "@monthly", "end_at": "2030-01-20"}, "end_at"),
        ({"date_time": "2030-03-01", "end_at": "2030-02-01"}, "date_time"),
        ({"params": {"a": [{"b": "{{dat}}"}]}}, "params"),
        ({"params": {"a": "{{previous_slot}}"}}, "params"),
    ],
)
def test_a_refusal_names_the_field(make, fields, field):
    with pytest.raises(ValidationError) as refusal:
        make(**fields)
    assert list(refusal.value.message_dict) == [field]


def test_a_schedule_that_has_run_its_course_can_still_be_edited(sim, make):
    scheduler = make(schedule="0 0 0 1 2 ? 2030")
    sim.advance(60 * 86_400)
    assert schedules.update(scheduler, {"schedule": scheduler.schedule, "description": "done"}).next_run_at is None


def test_templates_are_filled_in_anywhere_and_a_retry_gets_the_same_values(sim, make):
    user = user_with("editor")
    params = {
        "times": 1,
        "{{date}}": ['"{{yesterday}}"', {"by": "{{user_id}}"}],
        "since": "{{previous_slot}}",
        "n": 1.5,
    }
    fields = {"timezone": "Pacific/Honolulu", "retry_delay": 4 * 3600, "user_id_created": user.pk}
    scheduler = make("fail", schedule="0 22 * * *", params=params, **fields)
    sim.advance(5 * 3600)
    run = scheduler.executions.get()
    assert (run.state, run.attempt) == ("succeeded", 2)
    assert run.params == {
        "times": 1,
        "n": 1.5,
        "since": "2030-01-05T22:00:00-10:00",
        "2030-01-06": ['"2030-01-05"', {"by": str(user.pk)}],
    }


def test_literal_values_are_never_expanded(make):
    run = runs.run(make(params={"own": "{{date}}"}), {"params": {"sent": "{{date}} {{nope}}"}}, literal=True)
    assert run.params == {"own": "2030-01-07", "sent": "{{date}} {{nope}}"}


@pytest.mark.parametrize(
    ("schedule", "start"), [("30 2 * * *", "03-08"), ("*/40 1 * * *", "11-02"), ("0 0 9 LW * ?", "01-07")]
)
def test_what_fires_is_what_was_previewed(sim, make, schedule, start):
    sim.jump((at(f"{start} 08:00") - sim.now).total_seconds())
    fields = {"schedule": schedule, "timezone": "America/New_York"}
    shown = preview.of_expression(fields).next
    scheduler = make(**fields)
    sim.advance(shown[-1] - sim.now)
    assert list(scheduler.executions.order_by("pk").values_list("started_at", flat=True)) == shown


def test_an_unsaved_scheduler_is_previewed_whole(make):
    fields = {"every": DAILY, "date_time": "2030-02-01T12:00", "start_at": "2030-02-01", "max_runs": 3, "status": False}
    found = preview.of_scheduler(schedules.check({"worker_id": make().worker_id, **fields}))
    assert found.next == [at("02-01 00:30"), at("02-01 12:00"), at("02-02 00:30")]
    assert found.description == (
        "At 00:30 every day, and once at 2030-02-01 12:00, from 2030-02-01 00:00, at most 3 times"
    )
