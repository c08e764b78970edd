from datetime import date

import pytest
from django.core.exceptions import ValidationError

from schedulers.beat.replanner import Replanner
from schedulers.models import Calendar
from schedulers.operations import calendars, definitions, preview, schedules
from tests.support.slots import at, record

DAY = 86_400


@pytest.fixture
def calendar(sim):
    return lambda **fields: calendars.save(Calendar(name="office", **fields))


@pytest.mark.parametrize(
    ("rules", "day", "closed_for"),
    [
        ({}, "2030-01-12", "Saturday"),
        ({"weekend": []}, "2030-01-12", None),
        ({"weekend": ["Fri", "saturday"]}, "2030-01-13", None),
        ({"country": "us"}, "2030-07-04", "Independence Day"),
        ({"country": "US"}, "2027-12-31", "New Year's Day (observed)"),
        ({"country": "US"}, "2030-04-19", None),
        ({"market": "nyse"}, "2030-04-19", "Good Friday"),
        ({"country": "DE", "subdivision": "by"}, "2031-01-06", "Epiphany"),
        ({"country": "DE"}, "2031-01-06", None),
        ({"country": "SA"}, "2030-01-11", "Friday"),
        ({"country": "US", "open_dates": ["07-04"]}, "2030-07-04", None),
        ({"closed_dates": ["12-24"]}, "2031-12-24", "a closed date"),
        ({"closed_dates": ["12-24"], "open_dates": ["2031-12-24"]}, "2031-12-24", None),
        ({"closed_dates": ["2030-12-30/2031-01-02"]}, "2031-01-02", "a closed date"),
    ],
)
def test_which_days_are_closed(calendar, rules, day, closed_for):
    assert calendar(**rules).days.closed_for(date.fromisoformat(day)) == closed_for


@pytest.mark.parametrize(
    "rules",
    [
        {"country": "Germany"},
        {"subdivision": "BY"},
        {"country": "DE", "subdivision": "Texas"},
        {"market": "Bazaar"},
        {"weekend": "saturday"},
        {"weekend": list(range(7))},
        {"closed_dates": ["01/02/2030"]},
        {"closed_dates": ["2030-02-30"]},
        {"closed_dates": ["2030-01-01/2030-12-31"] * 30},
        {"open_dates": "2030-01-01"},
    ],
)
def test_a_bad_calendar_is_refused_by_field(calendar, rules):
    with pytest.raises(ValidationError) as refusal:
        calendar(**rules)
    assert list(refusal.value.message_dict) == [list(rules)[-1]]


@pytest.mark.parametrize(
    ("schedule", "closed_day", "days"),
    [
        ("0 9 L * *", "previous", "01-31 02-28 03-29 04-30 05-31 06-28"),
        ("0 9 1 * *", "next", "02-01 03-01 04-01 05-01 06-03 07-01 08-01 09-03"),
        ("0 9 1 6,9 *", "previous", "05-31 08-30"),
        ("0 9 L 3,8 *", "next", "04-01 09-03"),
        ("0 9 18-23 * *", "next", "01-18 01-22 01-23 02-19"),
        ("0 9 * * MON", "skip", "01-07 01-14 01-28"),
        ("@every 1d", "skip", "01-08 01-09 01-10 01-11 01-14"),
    ],
)
def test_a_slot_on_a_closed_day_is_skipped_or_moved(make, calendar, schedule, closed_day, days):
    scheduler = make(schedule=schedule, calendar_id=calendar(country="US").pk, closed_day=closed_day)
    assert [f"{slot:%m-%d}" for slot in preview.upcoming(scheduler, len(days.split()))] == days.split()


def test_each_closed_day_is_recorded_as_it_passes_in_the_schedulers_own_days(sim, make, calendar):
    fields = {"timezone": "Asia/Tokyo", "start_at": "2030-01-11", "calendar_id": calendar(country="JP").pk}
    scheduler = make(schedule="0 7 * * *", **fields)
    sim.advance(5 * DAY)
    assert schedules.get(scheduler).next_run_at == at("01-14 22:00")
    assert record(scheduler, "%d") == ["10 succeeded", "11 closed"]
    sim.advance(3 * DAY)
    assert record(scheduler, "%d") == ["10 succeeded", "11 closed", "12 closed", "13 closed", "14 succeeded"]
    assert "office was closed (Saturday)" in scheduler.executions.filter(state="skipped").first().skip_reason


def test_closed_slots_just_before_the_end_are_recorded(sim, make, calendar):
    scheduler = make(schedule="0 9 * * *", start_at="2030-01-11", end_at="2030-01-14", calendar_id=calendar().pk)
    sim.advance(9 * DAY)
    assert record(scheduler, "%d") == ["11 succeeded", "12 closed", "13 closed"]


def test_saving_a_calendar_replans_and_keeps_the_record_by_the_old_rules(sim, make, calendar):
    office = calendar(closed_dates=["2030-01-07/2030-01-11"])
    scheduler = make(schedule="0 9 * * *", calendar_id=office.pk)
    sim.advance(2 * DAY)
    office.closed_dates = []
    calendars.save(office)
    sim.advance(DAY)
    assert record(scheduler, "%d") == ["07 closed", "08 closed", "09 succeeded"]


def test_a_day_closed_by_sql_does_not_run_even_before_beat_replans(sim, make, calendar):
    scheduler = make(schedule="0 9 * * *", calendar_id=calendar().pk)
    Calendar.objects.update(closed_dates=["2030-01-07"])
    sim.advance(DAY)
    assert record(scheduler, "%d") == ["07 closed"]


def test_beat_flags_what_a_calendar_rules_out_if_whoever_saved_it_died_after_the_commit(sim, make, calendar):
    scheduler = make(schedule="0 9 24 12 *", calendar_id=(office := calendar()).pk)
    office.closed_dates = ["12-24"]
    definitions.store(office)
    Replanner().tick(sim.now)
    assert "closed on every day" in schedules.get(scheduler).problem


def test_a_calendar_broken_by_sql_flags_its_schedulers_until_it_is_mended(sim, make, calendar):
    scheduler, replanner = make(schedule="0 9 * * *", calendar_id=calendar().pk), Replanner()
    Calendar.objects.update(country="XX")
    replanner.tick(sim.now)
    assert "The calendar office cannot be used" in schedules.get(scheduler).problem
    Calendar.objects.update(country="", closed_dates=["01-07"])
    replanner.tick(sim.now)
    scheduler.refresh_from_db()
    assert (scheduler.problem, scheduler.next_run_at) == ("", at("01-08 09:00"))


@pytest.mark.parametrize(
    ("fields", "field"),
    [({"schedule": "0 9 * * SAT"}, "calendar_id"), ({"schedule": "@every 1h", "closed_day": "next"}, "closed_day")],
)
def test_a_schedule_that_cannot_work_with_its_calendar_is_refused(make, calendar, fields, field):
    with pytest.raises(ValidationError) as refusal:
        make(calendar_id=calendar().pk, **fields)
    assert list(refusal.value.message_dict) == [field]
