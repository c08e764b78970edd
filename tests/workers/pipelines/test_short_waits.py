"""What a short wait stores. A Celery worker's timing is played here by `meanwhile`."""

from collections import Counter

import pytest

from schedulers import client
from schedulers.lifecycle import finishing
from schedulers.lifecycle.records import Outcome
from schedulers.models import ConcurrencyLimit, SchedulerExecution, Step
from schedulers.pipelines import suspending, waking
from tests.support.pipelines import children, now, started
from tests.support.triggers import after
from workers import ChildFailed, PermanentError, handler
from workers.testing import simulation


@pytest.fixture
def passes():
    return Counter()


@pytest.fixture
def parent(sim, passes):
    @handler
    def double(job):
        if job.params["n"] < 0:
            raise PermanentError("below zero")
        return 2 * job.params["n"] or None

    @handler
    def parent(job):
        passes[job.id] += 1
        try:
            return [job.call(f"double {n}", double, {"n": n}) for n in job.params["numbers"]], job.results
        except ChildFailed as error:
            return str(error)

    return parent


@pytest.fixture
def meanwhile(sim, monkeypatch):
    """Give it what happens during each short wait."""

    def play(happening):
        def wait_briefly(host, call):
            if (step_id := suspending.begin_call(host.run.claim, call)) is None:
                return None
            happening(host.run.claim)
            child = waking.end_call(host.run.claim, call, step_id)
            return child if child and child.state == "succeeded" else None

        monkeypatch.setattr(simulation._Host, "wait_briefly", wait_briefly)

    return play


def steps_of(run):
    return list(Step.objects.filter(execution=run).order_by("number").values_list("name", "kind", "state", "result"))


def test_quick_children_take_one_pass_and_leave_what_suspensions_would(sim, parent, passes, meanwhile):
    suspended = started(sim, parent, {"numbers": [0, 1, 2]})
    meanwhile(lambda claim: sim.work())
    run = started(sim, parent, {"numbers": [0, 1, 2]})

    assert (passes[suspended.pk], passes[run.pk]) == (4, 1)
    assert run.result == suspended.result == [[None, 2, 4], {"double 0": None, "double 1": 2, "double 2": 4}]
    assert steps_of(run) == steps_of(suspended)


def test_a_slow_child_is_made_once_and_its_parent_suspends(sim, parent, passes, meanwhile):
    meanwhile(lambda claim: None)
    run = started(sim, parent, {"numbers": [1, 2]})
    assert (run.result[0], passes[run.pk], len(children(run))) == ([2, 4], 3, 2)


def test_a_child_that_ends_just_after_the_last_look_still_wakes_its_parent(sim, parent, monkeypatch):
    def too_late(host, call):
        suspending.begin_call(host.run.claim, call)
        sim.work()

    monkeypatch.setattr(simulation._Host, "wait_briefly", too_late)
    run = started(sim, parent, {"numbers": [1]})
    assert (run.result[0], len(children(run))) == ([2], 1)


def test_a_success_that_is_recorded_but_never_heard_of_runs_no_child_again(sim, parent, monkeypatch):
    def unheard(host, call):
        step_id = suspending.begin_call(host.run.claim, call)
        sim.work()
        waking.end_call(host.run.claim, call, step_id)

    monkeypatch.setattr(simulation._Host, "wait_briefly", unheard)
    run = started(sim, parent, {"numbers": [1]})
    assert (run.result[0], [child.attempt for child in children(run)]) == ([2], [1])


def test_a_quick_failure_is_raised_as_ever(sim, parent, meanwhile):
    meanwhile(lambda claim: sim.work())
    run = started(sim, parent, {"numbers": [1, -1]})
    assert run.result.endswith("failed: below zero")
    assert [child.attempt for child in children(run)] == [1, 1]


def test_an_attempt_that_is_lost_meanwhile_records_nothing_and_its_retry_has_the_same_child(sim, parent, meanwhile):
    def lose(claim):
        sim.work()
        at = sim.now.timestamp()
        finishing.finish([Outcome(claim, at, at, ending="lost", reason="It was killed.")], sim.now)

    meanwhile(lose)
    run = started(sim, parent, {"numbers": [1]})
    assert (run.state, steps_of(run)) == ("retrying", [("double 1", "call", "waiting", None)])
    sim.advance(600)
    assert (now(run).result[0], now(run).attempt, len(children(run))) == ([2], 2, 1)


def test_a_parent_that_is_cancelled_meanwhile_makes_no_more_children(sim, parent, meanwhile):
    meanwhile(lambda claim: (sim.work(), client.cancel(claim.id)))
    run = started(sim, parent, {"numbers": [1, 2]})
    assert (run.state, len(children(run))) == ("cancelled", 1)


@pytest.mark.parametrize("bound", ["limit", "concurrency"])
def test_a_parent_that_holds_room_suspends_at_once(sim, parent, meanwhile, bound):
    limit = ConcurrencyLimit.objects.create(name="one", size=1)
    client.create_schedule("parent", **({"concurrency_limit_id": limit.pk} if bound == "limit" else {"concurrency": 1}))
    waited = []
    meanwhile(waited.append)
    assert (started(sim, parent, {"numbers": [1]}).result[0], waited) == ([2], [])


def test_a_step_that_ends_in_a_short_wait_sets_off_its_follower(sim, make, parent, meanwhile):
    upstream = client.create_schedule("parent")
    follower = make(triggers=[after(upstream, type="process", step="double 1")])
    meanwhile(lambda claim: sim.work())
    started(sim, parent, {"numbers": [1]})
    assert SchedulerExecution.objects.filter(scheduler=follower, state="succeeded").count() == 1
