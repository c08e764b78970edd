from datetime import timedelta

import pytest
from django.db import OperationalError, connection
from django.test.utils import CaptureQueriesContext
from prometheus_client.parser import text_string_to_metric_families

from schedulers import stats
from schedulers.errors import NotFound
from schedulers.lifecycle.lease import Lease
from schedulers.models import Calendar, Process, Scheduler, SchedulerExecution, Service, Watcher
from schedulers.operations import queues, runs, schedules
from schedulers.process import loops
from schedulers.stats import metrics, rollup
from tests.support.triggers import at, event, send


def process(sim, role, **columns):
    lease = {"started_at": sim.now, "seen_at": sim.now, "expires_at": sim.now + timedelta(seconds=20)}
    return Process.objects.create(role=role, **lease, **columns)


def counts():
    return {trouble.code: trouble.count for trouble in stats.trouble()}


def samples():
    families = text_string_to_metric_families(stats.prometheus().decode())
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


def test_health_goes_by_the_last_tick_and_not_by_the_lease(sim):
    assert not stats.health().ok
    beat = process(sim, "beat", ticked_at=sim.now)
    sim.jump(30)
    assert stats.health().ok and counts() == {}
    sim.jump(1)
    process(sim, "beat", ticked_at=None)
    assert stats.health() == stats.Health(False, "No beat is ticking.", beat.ticked_at)
    assert counts() == {"beat_silent": 1}


def test_the_first_tick_after_a_freeze_is_stored_at_once(sim):
    lease = Lease(Process.Role.BEAT)
    lease.tick(sim.now)
    lease.ticked(sim.now)
    sim.jump(40)
    # The lease's thread wakes first, and stores the tick from before the freeze.
    lease.tick(sim.now)
    assert not stats.health().ok
    lease.ticked(sim.now)
    assert stats.health().ok


def test_health_names_a_database_that_is_out_of_reach(sim):
    def refuse(*_):
        raise OperationalError

    with connection.execute_wrapper(refuse):
        assert stats.health().status == "The database is out of reach."


def test_queues_count_their_runs_and_their_live_workers(sim, make):
    process(sim, "worker", queues=["mail"])
    runs.run(make("fail", queue="mail", max_retries=0))
    runs.run(make("fail", queue="mail"))
    sim.work()
    sim.jump(21)
    scheduler = make(queue="mail")
    runs.run_many(scheduler, [{}, {}, {"at": "2031-01-01"}])
    sim.commit()
    default, mail = stats.queues()
    assert (mail.waiting, mail.later, mail.retrying, mail.failed, mail.workers) == (2, 1, 1, 1, 0)
    assert mail.unserved and not default.unserved
    queues.pause("mail")
    assert "unserved_queue" not in counts()
    process(sim, "worker", queues=["*"], concurrency=4)
    assert [(q.name, q.workers, q.slots, q.paused) for q in stats.queues()] == [
        ("default", 1, 4, False),
        ("mail", 1, 4, True),
    ]


@pytest.mark.parametrize("rolled", [False, True])
def test_a_scheduler_is_failing_until_it_succeeds_or_is_paused(sim, make, rolled):
    mended, paused, broken = (make("fail", max_retries=0) for _ in range(3))
    for scheduler in (mended, paused, broken):
        runs.run(scheduler)
    sim.work()
    sim.jump(20)
    if rolled:
        rollup.catch_up(sim.now)
    runs.run(mended, {"params": {"times": 0}})
    sim.work()
    schedules.pause(paused)
    assert list(stats.in_trouble("failing")) == [broken]


def cause_every_trouble(sim, make, name):
    runs.run(make("fail", max_retries=0))
    sim.work()
    runs.run(make(stuck_after=60))
    sim.claim()
    runs.run(make(queue=name))
    make(schedule="* * * * *")
    Scheduler.objects.filter(pk=make().pk).update(timezone="Mars/Olympus")
    Service.objects.create(scheduler=make(stay_alive=True), crash_loop_since=sim.now, last_exit="Exit code 3.")
    Watcher.objects.create(name=name, location="/missing", error="No such folder.")
    sim.chores[0].tick(sim.now)
    sim.commit()
    queues.pause(name)


def test_every_trouble_is_listed_in_a_fixed_number_of_queries(sim, make):
    asked = []
    for rounds in (1, 2):
        cause_every_trouble(sim, make, f"queue{rounds}")
        sim.jump(125)
        with CaptureQueriesContext(connection) as queries:
            found = {trouble.code: trouble for trouble in stats.trouble()}
            stats.overall(), stats.series(), stats.prometheus(), stats.dead_letter_causes()
        asked.append(len(queries))
        for code in ("failing", "stuck", "invalid", "crash_loop", "failing_watcher", "dead_letters"):
            assert found[code].count == rounds
        assert found["late"].count == 2 * rounds
        in_queues = {f"Waiting in the queue queue{number}." for number in range(1, rounds + 1)}
        assert {item.detail for item in found["late"].items} == {"Waiting for beat.", *in_queues}
        assert "it broke" in found["failing"].items[0].detail and found["stuck"].items[0].execution_id
    assert asked[0] == asked[1]


def test_dead_letters_that_differ_only_in_numbers_share_a_cause(sim, make):
    scheduler = make("fail", max_retries=0)
    made = runs.run_many(scheduler, [{}] * 4)
    sim.run()
    for execution, reason in zip(made, ["No order 7.", "Disk full.", "No order 1234.", "No order 9."], strict=True):
        SchedulerExecution.objects.filter(pk=execution.pk).update(failed_reason=reason)
    runs.dismiss(made[3].pk)
    orders, disk = stats.dead_letter_causes()
    assert (orders.reason, orders.count, orders.scheduler_id, disk.count) == ("No order 1234.", 2, scheduler.pk, 1)
    assert runs.retry_many(stats.dead_letters_like(orders.example_id)) == 2
    assert stats.dead_letter_causes() == [disk]
    with pytest.raises(NotFound):
        stats.dead_letters_like(orders.example_id)


def test_metrics_are_right_and_do_not_grow_with_schedulers_or_their_queues(sim, make, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_QUEUES", 2)
    runs.run(make())
    sim.jump(3)
    sim.work()
    sizes = []
    for batch in "ab":
        for number in range(3):
            runs.run(make(queue=f"{batch}{number}"))
        sim.commit()
        sizes.append(len(found := samples()))
    assert sizes[0] == sizes[1]
    assert sum(value for key, value in found.items() if "waiting" in key) == 6
    assert found["onbeat_executions_total", "succeeded"] == 1
    assert [found["onbeat_lateness_seconds_bucket", bound] for bound in ("1.0", "5.0", "+Inf")] == [0, 1, 1]
    assert (found[("onbeat_lateness_seconds_sum",)], found[("onbeat_beat_up",)]) == (3, 0)


def test_a_chore_that_keeps_failing_is_trouble_and_one_that_failed_once_is_not(sim, client):
    beat = Lease(Process.Role.BEAT)

    def pass_time(seconds, *failing):
        sim.jump(seconds)
        for name in failing:
            loops.note_failure(name, RuntimeError("It broke."))
        beat.ticked_at = sim.now
        beat.tick(sim.now)

    pass_time(0, "Sweep", "Once")
    pass_time(29, "Sweep")
    assert client.get("/healthz").status_code == 200
    pass_time(1, "Sweep")
    answer = client.get("/healthz")
    assert (answer.status_code, answer.json()["status"]) == (503, "Sweep keeps failing.")
    [trouble] = stats.trouble()
    assert [(item.name, "It broke." in item.detail) for item in trouble.items] == [("Sweep", True)]
    loops.note_success("Sweep")
    pass_time(1)
    assert client.get("/healthz").status_code == 200


def losing():
    return {str(scheduler) for scheduler in stats.in_trouble("losing_slots")}


@pytest.mark.parametrize("rolled_up", [False, True])
def test_a_job_that_loses_every_slot_for_a_minute_is_trouble_until_it_runs_or_is_paused(sim, make, rolled_up):
    _, paused = (make(name=name, schedule="*/10 * * * * *", queue="gpu") for name in ("unserved", "paused"))
    for seconds in range(0, 80, 10):
        assert seconds >= 70 or losing() == set()
        sim.jump(10)
        sim.tick()
    if rolled_up:
        rollup.catch_up(sim.now + rollup.SETTLING * 2)
    assert losing() == {"unserved", "paused"}
    [trouble] = [trouble for trouble in stats.trouble() if trouble.code == "losing_slots"]
    assert "no Celery worker served its queue" in trouble.items[0].detail
    schedules.pause(paused)
    assert losing() == {"unserved"}
    sim.claim("gpu")
    assert losing() == set()


def test_an_outage_is_trouble_for_an_hourly_job_that_lost_a_slot_and_not_for_a_frequent_one(sim, make):
    for name, schedule in (("hourly", "0 * * * *"), ("frequent", "* * * * *"), ("daily", "0 8 * * *")):
        make(name=name, schedule=schedule)
    sim.jump(3700)
    sim.tick()
    assert losing() == {"hourly"}
    sim.advance(3000)
    assert losing() == {"hourly"}
    sim.advance(600)
    assert losing() == set()


def test_slots_that_are_skipped_beside_a_running_job_or_on_a_closed_day_are_not_lost(sim, make):
    calendar = Calendar.objects.create(name="shut", closed_dates=["2030-01-07"])
    make(schedule="0 8 * * *", calendar_id=calendar.pk)
    make(schedule="* * * * *")
    sim.jump(30)
    sim.tick()
    sim.claim()
    sim.advance(300)
    assert SchedulerExecution.objects.filter(state="skipped").count() == 6 and losing() == set()


def test_a_deadline_that_was_met_is_no_lost_slot(sim, make):
    report = make(triggers=[event("paid"), at("0 8 * * *")], trigger_mode="or")
    send("paid")
    sim.advance(120)
    assert report.executions.latest("pk").skip_kind == "covered" and losing() == set()


def test_a_paused_queue_shows_as_such_while_runs_wait_in_it(sim, make):
    queues.pause("default")
    assert "paused_queue" not in counts()
    runs.run(make())
    assert counts()["paused_queue"] == 1


def test_the_success_of_an_older_run_is_no_recovery(sim, make):
    scheduler = make("fail", max_retries=0)
    older, latest = runs.run_many(scheduler, [{"params": {"times": 1}}] * 2)
    for run, failing in ((older, 1), (latest, 0)):
        sim.advance(60)
        runs.retry(run.pk)
        sim.advance(60)
        assert stats.in_trouble("failing").count() == failing
