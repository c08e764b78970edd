"""`unique`, `debounce`, `expires`, snoozing, and what a request may choose."""

from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from schedulers import client, why
from schedulers.models import AuditEntry, SchedulerExecution
from schedulers.operations import queues
from schedulers.timing import rates
from tests.support.api import client_for
from tests.support.pipelines import now, started
from tests.support.races import at_once
from workers import Snooze, handler


def test_a_unique_request_returns_the_run_that_has_not_started(sim, make):
    whole, partly = make(unique=True), make(unique=["document"])
    first = client.trigger(whole, {"a": 1, "b": 2})
    assert [run == first for run in client.trigger_many(whole, [{"b": 2, "a": 1}, {"a": 1}])] == [True, False]
    one, same, other = client.trigger_many(partly, [{"document": d, "n": n} for n, d in enumerate((1, 1, 2))])
    assert (one == same != other, now(one).params["n"]) == (True, 0)
    assert sim.claim().id == first.pk != client.trigger(whole, {"a": 1, "b": 2}).pk


@pytest.mark.parametrize("option", [{}, {"debounce": 5}])
def test_a_request_that_was_merged_into_another_counts_once(sim, make, option):
    scheduler = make("echo", unique=["d"], **option)
    runs = {client.trigger(scheduler, {"d": 1, "n": n}, idempotency_key=str(n)) for n in (1, 2, 3, 2)}
    assert client.wait(*runs)["n"] == (3 if option else 1)
    assert {client.trigger(scheduler, {"d": 1, "n": 2}, idempotency_key="2")} == runs


def test_requests_are_merged_only_if_they_are_known_to_be_the_same_work(sim, make):
    with pytest.raises(ValidationError, match="'documnet'"):
        client.trigger(make(unique=["documnet"]), {"document": 1})
    keyed = make(unique=["d"], key="tenant")
    assert len(set(client.trigger_many(keyed, [{"d": 1, "tenant": tenant} for tenant in "aba"]))) == 2


def test_a_bad_unique_is_refused_in_plain_words(make):
    with pytest.raises(ValidationError) as raised:
        make(unique="document")
    assert raised.value.message_dict == {"unique": ["Must be a valid boolean.", "Must be a valid list."]}


def test_a_unique_request_for_now_brings_a_later_run_forward(sim, make):
    scheduler = make("echo", unique=["d"])
    later = client.trigger(scheduler, {"d": 1, "n": 1}, at=timedelta(days=30))
    assert started(sim, scheduler, {"d": 1, "n": 2}) == later and now(later).result == {"d": 1, "n": 1}


def test_a_cancelled_run_is_not_returned(sim, make):
    scheduler = make(unique=True)
    assert client.cancel(client.trigger(scheduler)) != client.trigger(scheduler)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("option", [{"unique": True}, {"debounce": 30}])
def test_requests_at_the_same_moment_make_one_run(sim, make, option):
    scheduler, made = make(**option), []
    for n in range(5):
        at_once(*[lambda n=n: made.append(client.trigger(scheduler, {"n": n}).pk)] * 4)
    assert len(set(made)) == SchedulerExecution.objects.count() == 5


def test_a_steady_stream_puts_a_run_off_by_ten_times_its_debounce_at_most(sim, make):
    scheduler, began = make("echo", unique=["document"], debounce=30), sim.now
    for version in range(20):
        client.trigger(scheduler, {"document": 1, "version": version})
        sim.advance(20)
    first, second = scheduler.executions.order_by("pk")
    assert ((first.started_at - began).total_seconds(), first.result["version"]) == (300, 14)
    assert (second.state, second.params["version"]) == ("pending", 19)


def test_a_run_expires_with_no_worker_and_says_what_it_waited_for(sim, make):
    scheduler = make(expires=600, overlap="allow")
    usual, sooner = client.trigger(scheduler), client.trigger(scheduler, expires=10)
    sim.jump(10)
    sim.tick()
    assert (now(usual).state, now(sooner).skip_kind, now(sooner).obstacle) == ("pending", "expired", "no_worker")
    sim.jump(600)
    assert sim.claim() is None


def test_a_run_that_has_started_does_not_expire_before_its_retry(sim, make):
    assert client.wait(client.trigger(make("fail", expires=5), {"times": 1})) is None


def test_a_snooze_is_no_failure_and_is_in_the_history(sim):
    @handler(max_retries=0)
    def polling(job):
        if job.attempt < 3:
            raise Snooze(30)

    run = started(sim, polling)
    assert (run.state, run.failed_reason) == ("pending", None)
    assert "snoozed" in [finding.code for finding in why.explain("polling").findings]
    sim.advance(60)
    shown = client_for().get(f"/executions/{run.pk}").json()
    assert [attempt["ending"] for attempt in shown["attempts"]] == ["snoozed", "snoozed", "succeeded"]
    assert shown["retry_count"] == 0


def test_a_requests_own_queue_and_priority_outlast_an_edit_and_a_retry(sim, make):
    scheduler = make("fail", max_retries=0)
    answer = client_for("operator").post(f"/schedulers/{scheduler.pk}/run", {"queue": "slow", "priority": 5}).json()
    client.update_schedule(scheduler, queue="other")
    sim.run()
    queues.pause("slow")
    run = client.retry(answer["id"])
    assert (run.queue, run.precedence) == ("slow", -5)


def test_a_request_is_part_of_the_callers_transaction_and_its_payload_stays_out_of_the_audit_log(sim, make):
    scheduler = make()
    with transaction.atomic():
        client.trigger(scheduler)
        transaction.set_rollback(True)
    client.trigger(scheduler, {"card": "4111"})
    client_for().post(f"/schedulers/{scheduler.pk}/run", {"params": {"card": "4111"}})
    assert scheduler.executions.count() == 2 and "4111" not in str(list(AuditEntry.objects.values()))


@pytest.mark.parametrize("rate", ["1/30s", "10 / minute", "100000/d"])
def test_every_rate_that_is_accepted_is_read_back_and_applied(make, rate):
    scheduler = client.update_schedule(make(), rate=rate)
    assert not scheduler.problem and client.trigger(scheduler).rate == str(rates.parse(rate))


def test_putting_many_runs_off_takes_no_more_queries_than_a_few(make):
    def queries(count):
        client.trigger_many(scheduler := make(debounce=30), payloads := [{"n": n} for n in range(count)])
        with CaptureQueriesContext(connection) as made:
            client.trigger_many(scheduler, payloads)
        return len(made)

    assert queries(2) == queries(20)


def test_the_runs_that_a_request_returns_are_as_they_were_stored(sim, make):
    def columns(run):
        return {field.attname: getattr(run, field.attname) for field in SchedulerExecution._meta.concrete_fields}

    scheduler, payloads = make(name="sync", key="tenant", expires=60), [{"tenant": "é"}, {"tenant": 2, "n": [1.5]}]
    made = [*client.trigger_many(scheduler, payloads, priority=3), *(client.trigger("sync", own) for own in payloads)]
    assert [run.params for run in made] == payloads * 2
    assert list(map(columns, made)) == [columns(client.get_execution(run)) for run in made]
