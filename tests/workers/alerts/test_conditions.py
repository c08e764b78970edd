from datetime import timedelta

import pytest

from schedulers.lifecycle import finishing
from schedulers.lifecycle.records import Outcome
from schedulers.models import FollowUp, Process, Service
from schedulers.operations import runs, schedules
from tests.support.api import user_with
from workers.alerts import chores
from workers.alerts.beat_monitor import BeatMonitor
from workers.models import AlertRule, Incident


def test_a_stuck_run_is_flagged_and_reported_once_but_goes_on(sim, make, owner, told):
    execution = runs.run(make(name="load", user_id_created=owner.pk))
    claim = sim.claim()
    sim.jump(3590)
    assert told() == []
    sim.jump(10)
    assert told() == ["load is running too long"]
    sim.jump(7200)
    assert told() == []
    execution.refresh_from_db()
    assert (execution.state, execution.cancel_reason) == ("running", None)
    assert execution.stuck_at == execution.started_at + timedelta(seconds=3607)
    finishing.finish([Outcome(claim, sim.now.timestamp(), sim.now.timestamp())], sim.now)
    assert told() == [] and Incident.objects.get().closed_at


def test_each_rule_hears_of_a_long_run_at_its_own_time(sim, make, rule, owner, told, mailoutbox):
    scheduler = make(stuck_after=600, user_id_created=owner.pk)
    rule("running_too_long", scheduler, seconds=60)
    rule("running_too_long", seconds=900, deliver_to={"email": ["manager@example.com"]})
    execution = runs.run(scheduler)
    sim.claim()
    for seconds, address, stuck in ((61, "on-call", False), (540, "owner", True), (300, "manager", True)):
        sim.jump(seconds)
        assert len(told()) == 1 and mailoutbox[-1].to == [f"{address}@example.com"]
        assert bool(runs.get(execution.pk).stuck_at) == stuck
    assert Incident.objects.count() == 1


def test_a_retry_is_timed_afresh(sim, make, told):
    execution = runs.run(make(stuck_after=60, retry_delay=0))
    for attempt in (1, 2):
        claim = sim.claim()
        told()
        assert Incident.objects.count() == attempt - 1
        sim.jump(60)
        told()
        flagged = runs.get(execution.pk)
        assert flagged.stuck_at > flagged.started_at and Incident.objects.count() == attempt
        finishing.finish([Outcome(claim, 0, sim.now.timestamp(), None, "lost")], sim.now)


def test_a_crash_loop_is_one_alert_and_recovers(sim, make, rule, owner, told, mailoutbox):
    scheduler = make(name="listener", stay_alive=True, user_id_created=owner.pk)
    rule("recovered", scheduler, deliver_to={})
    Service.objects.create(scheduler=scheduler, crash_loop_since=sim.now, last_exit="It exited with 3.")
    assert (told(), told()) == (["listener is in a crash loop"], [])
    assert f"/admin/schedulers/scheduler/{scheduler.pk}/" in mailoutbox[0].body
    Service.objects.update(crash_loop_since=None)
    assert told() == ["listener has recovered"]


def test_pausing_a_crash_loop_is_no_recovery(sim, make, rule, told):
    scheduler = make(stay_alive=True)
    rule("recovered")
    Service.objects.create(scheduler=scheduler, crash_loop_since=sim.now)
    told()
    schedules.pause(scheduler)
    assert told() == [] and Incident.objects.get().closed_at


def test_no_success_by_the_deadline_is_judged_in_the_schedulers_zone(sim, make, rule, ends, told):
    scheduler = make("fail", name="load", timezone="Europe/Berlin")
    ends(scheduler, "S")
    rule("no_success", scheduler, deadline="10:00")
    rule("recovered")
    sim.jump(3700)
    assert told() == []
    sim.jump(86400 - 200)
    assert told() == []
    sim.jump(200)
    assert told() == ["load has not succeeded in time"]
    sim.jump(86400)
    assert told() == [] and Incident.objects.get().count == 2
    ends(scheduler, "S")
    assert told() == ["load has recovered"]


def test_yesterdays_latecomer_does_not_excuse_today(sim, make, rule, told):
    scheduler = make(schedule="0 8 * * *")
    rule("no_success", scheduler, deadline="0 9 * * *")
    sim.jump(30)
    sim.tick()
    for _ in range(2):
        sim.clock.at = sim.now.replace(hour=9, minute=1)
        assert len(told()) == 1
        sim.work()
        assert told() == []
        sim.jump(23 * 3600)
        sim.tick()


def test_a_deadline_for_all_asks_only_those_that_were_due(sim, make, rule, told):
    make(schedule="0 8 * * *"), make(schedule="0 8 1 * *"), make()
    make("fail", name="broken", schedule="0 8 * * *", max_retries=0)
    paused = make("fail", schedule="0 8 * * *", max_retries=0)
    rule("no_success", deadline="09:00")
    rule("no_success", paused, deadline="09:00")
    sim.advance(60)
    schedules.pause(paused)
    sim.jump(3600)
    assert told() == ["broken has not succeeded in time"]


def test_a_rule_that_sql_has_spoiled_stops_no_other(sim, make, rule, ends, told):
    scheduler = make("fail", name="load")
    AlertRule.objects.create(event="no_success", deadline="soon")
    AlertRule.objects.create(event="failed", deliver_to="not an object")
    rule("failed")
    ends(scheduler, "F")
    assert told() == ["load has failed"]


class TestSilentBeat:
    @pytest.fixture(autouse=True)
    def _rules(self, rule):
        rule("beat_silent")
        rule("recovered")

    def watch(self, sim, lookouts, seconds, *, ticking=False):
        for _ in range(seconds // 5):
            sim.jump(5)
            if ticking:
                times = dict.fromkeys(["started_at", "seen_at", "expires_at", "ticked_at"], sim.now)
                Process.objects.update_or_create(role="beat", defaults=times)
            for lookout in lookouts:
                lookout.tick(sim.now)

    def test_several_roles_send_one_alert_and_the_next_leader_says_it_is_over(self, sim, told, mailoutbox):
        lookouts = [BeatMonitor(), BeatMonitor()]
        self.watch(sim, lookouts, 60, ticking=True)
        self.watch(sim, lookouts, 30)
        assert not mailoutbox
        self.watch(sim, lookouts, 60)
        assert [mail.subject for mail in mailoutbox] == ["[onbeat] Beat is silent"]
        self.watch(sim, lookouts, 5, ticking=True)
        assert told() == ["Beat is ticking again"]

    def test_a_start_a_restart_or_waking_from_sleep_is_no_incident(self, sim):
        lookout = BeatMonitor()
        self.watch(sim, [lookout], 25)
        self.watch(sim, [lookout], 40, ticking=True)
        Process.objects.all().delete()
        self.watch(sim, [lookout], 25)
        self.watch(sim, [lookout], 5, ticking=True)
        for survivor in (lookout, BeatMonitor()):
            sim.jump(3600)
            self.watch(sim, [survivor], 25)
        assert not Incident.objects.exists()

    def test_dead_letters_are_reported_while_no_beat_ticks(self, sim, make, rule, ends, mailoutbox):
        rule("failed")
        lookout = BeatMonitor()
        self.watch(sim, [lookout], 40)
        ends(make("fail", name="load"), "F")
        self.watch(sim, [lookout], 15)
        assert mailoutbox[-1].subject == "[onbeat] load has failed"


def test_an_idle_round_takes_few_queries_and_writes_nothing(sim, make, django_assert_max_num_queries):
    make()
    detector = chores.Detector()
    detector.tick(sim.now)
    with django_assert_max_num_queries(6) as asked:
        detector.tick(sim.now)
        chores.Sender().tick(sim.now)
    assert all(query["sql"].startswith("SELECT") for query in asked.captured_queries)


def test_the_creator_hears_once_of_a_job_that_loses_its_slots(sim, make, rule, owner, told, mailoutbox):
    make(name="train", schedule="* * * * *", queue="gpu", user_id_created=owner.pk)
    rule("recovered", deliver_to={})
    heard = []
    for _ in range(4):
        sim.jump(60)
        sim.tick()
        heard += told()
    assert heard == ["train is losing slots"] and "no Celery worker served its queue" in mailoutbox[0].body
    sim.claim("gpu")
    assert told() == ["train has recovered"]


def test_the_superusers_hear_of_a_chore_that_keeps_failing(sim, told, mailoutbox):
    boss = user_with("superuser")
    FollowUp.objects.create(kind="wake", subject_id=1, at=sim.now, due_at=sim.now, failures=3, error="KeyError: x")
    assert told() == []
    sim.jump(30)
    assert told() == ["Waking a suspended run keeps failing"]
    assert mailoutbox[0].to == [boss.email] and "KeyError: x" in mailoutbox[0].body
    FollowUp.objects.all().delete()
    told()
    assert Incident.objects.get().ending == "Recovered."


def test_a_triggered_run_meets_a_short_deadline_though_its_slot_is_older(sim, make, rule, told):
    upstream = make(schedule="0 8 * * *", queue="slow")
    follower = make(triggers=[{"type": "job", "scheduler_id": upstream.pk}])
    rule("no_success", follower, deadline="10:00", seconds=1800)
    sim.jump(60)
    sim.tick()
    sim.jump(6300)
    upstream.executions.update(queue="default")
    sim.advance(1200)
    assert follower.executions.get().state == "succeeded"
    told()
    assert not Incident.objects.filter(kind="no_success").exists()
