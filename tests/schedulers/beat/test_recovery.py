"""Leases and the leader, on a clock that the test moves."""

import pytest

from schedulers.beat.leadership import Leadership
from schedulers.beat.recovery import Reaper, Ringer
from schedulers.lifecycle import claims, finishing, recovery
from schedulers.lifecycle.lease import Lease
from schedulers.lifecycle.records import ClaimRequest, Outcome
from schedulers.models import Process
from schedulers.operations import runs
from schedulers.process import doorbell
from workers.runtime.orphaned_claims import OrphanedClaims

pytestmark = pytest.mark.usefixtures("timed_leases")


def pass_time(sim, seconds, *loops):
    """Tick each loop when it asks to be, as its thread would."""
    due = dict.fromkeys(loops, 0.0)
    for quarter in range(int(seconds * 4) + 1):
        sim.jump(0.25 if quarter else 0)
        for loop in [loop for loop in loops if due[loop] <= quarter / 4]:
            due[loop] = quarter / 4 + (loop.tick(sim.now) or loop.interval)
    sim.commit()


def claimed_under_a_lease(sim, scheduler):
    worker = Lease(Process.Role.WORKER)
    worker.tick(sim.now)
    runs.run(scheduler.pk)
    sim.commit()
    [claim] = claims.claim(ClaimRequest("default", worker.id, worker.name, claims.new_token()), sim.now)
    return worker, claim


def test_the_lead_moves_within_20_seconds_of_a_death_and_is_never_shared(sim):
    dead, living = Leadership(Lease(Process.Role.BEAT)), Leadership(Lease(Process.Role.BEAT))
    pass_time(sim, 30, dead, living)
    for _ in range(20):
        assert not (dead.held(sim.now) and living.held(sim.now))
        pass_time(sim, 1, living)
    assert living.held(sim.now)
    dead.tick(sim.now)
    assert not dead.held(sim.now)


def test_a_dead_workers_job_is_retried_within_30_seconds_and_the_retry_delay(sim, make):
    beat = Lease(Process.Role.BEAT)
    pass_time(sim, 20, beat)
    _, claim = claimed_under_a_lease(sim, make(retry_delay=5))
    pass_time(sim, 19, beat, Reaper(beat))
    assert runs.get(claim.id).state == "running"
    pass_time(sim, 11, beat, Reaper(beat))
    sim.advance(5)
    assert (runs.get(claim.id).state, runs.get(claim.id).attempt) == ("succeeded", 2)


def test_after_an_outage_nothing_is_reaped_for_one_lease(sim, make):
    beat = Lease(Process.Role.BEAT)
    pass_time(sim, 20, beat)
    worker, claim = claimed_under_a_lease(sim, make())
    sim.jump(600)
    pass_time(sim, 15, beat, Reaper(beat))
    pass_time(sim, 30, worker, beat, Reaper(beat))
    finishing.finish([Outcome(claim, sim.now.timestamp(), sim.now.timestamp())], sim.now)
    assert (runs.get(claim.id).state, runs.get(claim.id).attempt) == ("succeeded", 1)


def test_work_whose_ring_was_lost_is_rung_for_again(sim, make):
    runs.run(make(queue="mail").pk)
    sim.commit()
    doorbell.bell.ring.reset_mock()
    pass_time(sim, 0, Ringer())
    doorbell.bell.ring.assert_called_once_with("mail", 0)


def test_a_claim_that_commits_after_its_consumer_gave_up_is_handed_back(sim, make):
    strays, token = OrphanedClaims(), claims.new_token()
    strays.add(token)
    execution = runs.run(make(max_retries=0).pk)
    pass_time(sim, 0, strays)
    claims.claim(ClaimRequest("default", 1, "late", token), sim.now)
    pass_time(sim, 0, strays)
    sim.run()
    assert (runs.get(execution.pk).state, runs.get(execution.pk).attempt) == ("succeeded", 1)


def test_a_run_whose_finish_could_not_be_written_is_lost_without_those_claimed_with_it(sim, make):
    runs.run_many(make(overlap="allow").pk, [{}, {}])
    stranded, healthy = claims.claim(ClaimRequest("default", 1, "shared", claims.new_token(), 2, 2), sim.now)
    strays = OrphanedClaims()
    strays.add(stranded.token, started=stranded.id)
    pass_time(sim, 0, strays)
    assert [runs.get(claim.id).state for claim in (stranded, healthy)] == ["retrying", "running"]


@pytest.mark.parametrize(("age", "outage"), [(0, 20), (100, 120), (6 * 3600, 320)])
def test_a_job_outlives_an_outage_as_long_as_itself_up_to_five_minutes(sim, make, age, outage):
    worker, claim = claimed_under_a_lease(sim, make())
    sim.jump(age)
    worker.tick(sim.now)
    for seconds, state in ((outage - 1, "running"), (2, "retrying")):
        sim.jump(seconds)
        recovery.reap(sim.now)
        assert runs.get(claim.id).state == state
