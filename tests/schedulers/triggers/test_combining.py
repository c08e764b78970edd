"""The simulation starts on Monday the 7th at 07:59:30."""

import pytest

from schedulers import why
from schedulers.lifecycle import creation
from schedulers.models import HeldCause
from schedulers.operations import runs, schedules
from schedulers.triggers import all_of, events, listeners, state
from tests.support.triggers import after, at, event, send, started, story, until

SIX = at("0 6 * * *")


def finish_at(sim, load, moment):
    until(sim, moment)
    runs.run(load)
    sim.run()


def test_and_fires_when_all_are_met_and_uses_them_up(sim, make):
    both = make(triggers=[event("a"), event("b")])
    send("a", 1), send("a", 2)
    sim.advance(400 * 86400)
    send("b", 3), send("b", 4)
    assert [[cause["payload"] for cause in e.inputs] for e in started(both)] == [[1, 2, 3]]
    events.send_many([{"name": name, "payload": n} for n, name in enumerate("abab", 5)])
    assert [[cause["payload"] for cause in e.inputs] for e in started(both)][1:] == [[4, 5], [6, 7]]


def test_a_stale_input_has_expired_and_waits_for_a_fresh_one(sim, make):
    both = make(triggers=[event("a"), event("b")], valid_for=60)
    send("a", "stale")
    sim.advance(60)
    send("b")
    assert not started(both)
    assert "expired at 2030-01-07 08:00:30 UTC" in state.of(both)[0].sentence
    send("a", "fresh")
    assert [cause["payload"] for cause in started(both)[0].inputs] == [None, "fresh"]


def test_an_edit_keeps_the_inputs_of_the_conditions_that_stay(sim, make):
    both = make(triggers=[event("a"), event("b")], valid_for=60)
    send("a")
    schedules.update(both, {"triggers": [event("c"), event("a")], "valid_for": 600})
    sim.advance(300)
    send("b")
    assert not started(both)
    send("c")
    assert [cause["name"] for cause in started(both)[0].inputs] == ["a", "c"]


def test_many_held_inputs_are_shared_among_runs(sim, make, monkeypatch):
    monkeypatch.setattr(listeners, "RUN_CAUSES", 3)
    both = make(triggers=[event("a"), event("b")])
    events.send_many([{"name": name} for name in "aaaab"])
    assert [len(e.inputs) for e in started(both)] == [3, 2]


@pytest.mark.parametrize(
    ("load_ends", "report_runs"),
    [("08 05:00", "08 06:00"), ("08 07:10", "08 07:10"), ("08 17:59", "08 17:59"), ("08 22:00", "09 06:00")],
)
def test_after_the_load_but_not_before_six(sim, make, load_ends, report_runs):
    load = make()
    report = make(triggers=[after(load), SIX])
    finish_at(sim, load, load_ends)
    until(sim, "11 12:00")
    assert [(when, sorted(causes)) for when, causes in story(report) if causes != "unmet"] == [
        (report_runs, ["job", "time"])
    ]
    assert HeldCause.objects.count() == 1


def test_beside_a_time_an_input_lasts_one_whole_gap(sim, make):
    all_three = make(triggers=[event("a"), event("b"), SIX])
    until(sim, "08 07:00")
    send("a")
    until(sim, "09 07:00")
    send("b")
    assert not started(all_three)
    weekdays = make(triggers=[event("sunday"), at("0 6 * * 1-5")])
    until(sim, "13 01:00")
    send("sunday")
    until(sim, "15 12:00")
    assert story(weekdays) == [("10 06:00", "unmet"), ("11 06:00", "unmet"), ("14 06:00", ["event", "time"])]


def test_a_slot_that_beat_finds_late_is_judged_as_of_its_time(sim, make):
    report = make(triggers=[event("loaded"), SIX])
    until(sim, "08 05:00")
    send("loaded", "morning")
    sim.jump(17 * 3600)
    send("loaded", "evening")
    until(sim, "09 12:00")
    assert [(f"{e.scheduled_for:%d %H}", e.inputs[0]["payload"]) for e in started(report)] == [
        ("08 06", "morning"),
        ("09 06", "evening"),
    ]


def test_after_the_load_or_by_six_runs_once_on_a_normal_day(sim, make):
    load = make(name="load", schedule="0 4 * * *")
    report = make(triggers=[after(load), SIX], trigger_mode="or")
    until(sim, "08 05:00")
    assert "will be skipped: load succeeded" in state.of(report)[1].sentence
    until(sim, "09 12:00")
    assert story(report) == [
        ("08 04:00", ["job"]),
        ("08 06:00", "covered"),
        ("09 04:00", ["job"]),
        ("09 06:00", "covered"),
    ]
    assert "load succeeded" in report.executions.filter(state="skipped")[0].skip_reason


@pytest.mark.parametrize(("once", "late_success"), [(False, ["job"]), (True, "period")])
@pytest.mark.parametrize("through_a_chain", [False, True])
def test_a_late_load_does_not_cancel_the_next_deadline(sim, make, once, late_success, through_a_chain):
    first = make("fail", date_time="2030-01-08T04:00:00Z", params={"times": 1}, retry_delay=3 * 3600)
    load = make(triggers=[after(first)]) if through_a_chain else first
    report = make(triggers=[after(load), SIX], trigger_mode="or", once_per_period=once)
    until(sim, "09 12:00")
    assert story(report) == [("08 06:00", ["time"]), ("08 07:00", late_success), ("09 06:00", ["time"])]
    assert started(report)[0].inputs[0]["deadline"] is True


def test_a_manual_or_backfill_run_covers_no_deadline(sim, make):
    load = make()
    report = make(triggers=[after(load), SIX], trigger_mode="or")
    finish_at(sim, load, "08 05:00")
    creation.create([creation.NewRun(load, "backfill-1", "backfill", sim.now, "{}")], sim.now)
    until(sim, "08 12:00")
    assert story(report) == [("08 05:00", ["job"]), ("08 05:00", ["job"]), ("08 06:00", ["time"])]


@pytest.mark.parametrize(
    ("arrivals", "next_deadline"),
    [
        (["08 07:00"], ["time"]),
        (["08 07:00", "08 08:00"], "covered"),
        (["08 18:00"], "covered"),
        (["08 05:00", "08 07:00"], "covered"),
    ],
)
def test_only_the_first_event_soon_after_a_fired_deadline_is_its_latecomer(sim, make, arrivals, next_deadline):
    report = make(triggers=[event("loaded"), SIX], trigger_mode="or")
    for moment in arrivals:
        until(sim, moment)
        send("loaded")
    until(sim, "09 12:00")
    assert [when for when, causes in story(report) if causes == ["event"]] == arrivals
    assert story(report)[-1] == ("09 06:00", next_deadline)


def test_one_run_a_period_skips_the_second_cause(sim, make):
    report = make(triggers=[event("loaded"), SIX], trigger_mode="or", once_per_period=True)
    send("loaded"), send("loaded")
    assert [causes for _, causes in story(report)] == [["event"], "period"]


def test_an_event_during_an_outage_makes_the_overdue_deadline_needless(sim, make):
    report = make(triggers=[event("loaded"), SIX], trigger_mode="or")
    sim.jump(23 * 3600)
    send("loaded")
    until(sim, "09 12:00")
    assert story(report) == [("08 06:00", "covered"), ("08 06:59", ["event"]), ("09 06:00", ["time"])]


def test_several_deadlines_share_their_periods(sim, make):
    report = make(triggers=[event("loaded"), SIX, at("0 6,18 * * *")], trigger_mode="or")
    send("loaded")
    until(sim, "08 12:00")
    assert story(report) == [("07 07:59", ["event"]), ("07 18:00", "covered"), ("08 06:00", ["time"])]


@pytest.mark.parametrize(("missed", "runs_made"), [("latest", 1), ("all", 5), ("skip", 0)])
def test_missed_deadlines_follow_the_policy_and_are_accounted_for(sim, make, missed, runs_made):
    report = make(triggers=[event("loaded"), SIX], trigger_mode="or", missed=missed)
    sim.jump(5 * 86400)
    sim.run()
    assert len(started(report)) == runs_made
    assert sum(e.slot_count for e in report.executions.all()) == 5


def test_a_time_condition_follows_the_schedulers_zone(sim, make):
    report = make(triggers=[SIX], timezone="Asia/Tokyo")
    until(sim, "07 22:00")
    schedules.update(report, {"timezone": "America/New_York"})
    until(sim, "08 23:00")
    assert story(report) == [("07 21:00", ["time"]), ("08 11:00", ["time"])]


def test_the_state_tells_what_is_met_since_when_and_what_is_awaited(sim, make, django_assert_max_num_queries):
    load = make(name="load", stage="development")
    report = make(triggers=[event("go"), after(load), SIX])
    send("go")
    with django_assert_max_num_queries(4):
        met, job, time = state.of(report)
    assert (met.met, met.met_since, job.met, time.met) == (True, sim.now, False, False)
    assert met.sentence == "Met since 2030-01-07 07:59:30 UTC, until 2030-01-08 07:59:30 UTC: the event go is sent."
    assert job.sentence.startswith("Awaited: load succeeds. load is in development")
    assert "next at 2030-01-08 06:00 UTC" in time.sentence


def test_a_triggered_scheduler_counts_its_runs_and_starts_again_when_its_limit_is_set_again(sim, make):
    scheduler = make(triggers=[event("go")], max_runs=2)
    for _ in range(3):
        send("go")
    sim.run()
    assert (schedules.get(scheduler).run_count, why.explain(scheduler).code) == (2, "ended")
    for limit in (None, 2):
        schedules.update(scheduler, {"max_runs": limit})
    send("go")
    assert (len(started(scheduler)), schedules.get(scheduler).run_count) == (3, 1)


def test_a_time_that_expires_unmet_is_recorded_then_with_what_was_awaited(sim, make):
    report = make(triggers=[after(make(name="load")), SIX])
    until(sim, "08 17:59")
    assert story(report) == []
    until(sim, "08 18:00")
    assert story(report) == [("08 06:00", "unmet")] and "load succeeds" in report.executions.get().skip_reason


def test_inputs_past_the_limit_are_dropped_oldest_first_each_with_a_record(sim, make, monkeypatch):
    assert all_of.MOST_HELD >= 10_000
    monkeypatch.setattr(all_of, "MOST_HELD", 3)
    both = make(triggers=[event("many"), event("go")])
    for number in range(5):
        send("many", number)
    send("go")
    payloads = [[cause["payload"] for cause in run.inputs] for run in both.executions.order_by("pk")]
    assert payloads == [[0], [1], [2, 3, 4, None]] and both.executions.filter(skip_kind="dropped").count() == 2
