"""In an edit of many schedulers, each one's runs and conditions follow its own values."""

from datetime import timedelta

from schedulers.lifecycle import admission
from schedulers.models import ConcurrencyLimit, HeldCause, SchedulerExecution, Trigger
from schedulers.operations import runs, schedules
from tests.support.slots import at as moment
from tests.support.triggers import at, event, send


def test_waiting_runs_follow_their_own_scheduler_and_share_a_limit(make):
    limit = ConcurrencyLimit.objects.create(name="one", size=1)
    first, second, third, _ = made = [make(overlap="allow") for _ in range(4)]
    for scheduler in made:
        runs.run(scheduler)
    limited = {"concurrency_limit_id": limit.pk}
    schedules.update_many({first.pk: {"queue": "a", **limited}, second.pk: limited, third.pk: {"priority": 5}})
    admission.admit_waiting()
    found = list(SchedulerExecution.objects.order_by("pk").values_list("queue", "precedence", "limit_id", "phase"))
    assert found[2:] == [("default", -5, None, "ready"), ("default", 0, None, "ready")]
    assert [run[:3] for run in found[:2]] == [("a", 0, limit.pk), ("default", 0, limit.pk)]
    assert sorted(run[3] for run in found[:2]) == ["limit", "ready"]


def test_each_keeps_moves_or_drops_its_own_conditions_and_causes(sim, make):
    both = [event("a"), event("b")]
    shorter, longer, replaced, either, untouched = (make(triggers=both, valid_for=600) for _ in range(5))
    moved = make(triggers=[at("0 9 * * *"), event("c")])
    send("a")
    sim.run()
    edits = {
        shorter: {"valid_for": 60},
        longer: {"valid_for": 6000, "triggers": [event("a"), event("d")]},
        replaced: {"triggers": [event("b"), event("d")]},
        either: {"trigger_mode": "or"},
        moved: {"timezone": "Asia/Tokyo"},
    }
    schedules.update_many({scheduler.pk: values for scheduler, values in edits.items()})
    held = {cause.trigger.scheduler: cause.expires_at - cause.arrived_at for cause in HeldCause.objects.all()}
    assert held == {shorter: timedelta(minutes=1), longer: timedelta(minutes=100), untouched: timedelta(minutes=10)}
    for scheduler in (*edits, untouched):
        assert [row.entry for row in scheduler.conditions.order_by("pk")] == schedules.get(scheduler).triggers
    assert Trigger.objects.exclude(next_at=None).get().next_at == moment("01-08 00:00")
