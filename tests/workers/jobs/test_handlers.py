import asyncio
import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from itertools import pairwise
from typing import NotRequired, TypedDict

import pydantic
import pytest
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.db import connection

from schedulers import client, signals
from schedulers.errors import error_message
from schedulers.models import Scheduler, Worker
from workers import Job, PermanentError, handler


class Address(TypedDict):
    city: str
    floor: NotRequired[int]


@dataclass
class AsDataclass:
    day: date
    address: Address
    note: str = ""


class AsTypedDict(TypedDict):
    day: date
    address: Address


class AddressModel(pydantic.BaseModel):
    city: str
    floor: int = 0


class AsModel(pydantic.BaseModel):
    day: date
    address: AddressModel


GOOD = {"day": "2030-02-01", "address": {"city": "Oslo"}}


@pytest.fixture(params=[AsDataclass, AsTypedDict, AsModel])
def typed(request, sim):
    @handler("typed")
    def typed(job: Job[request.param]):
        typed.seen = job.payload

    typed.type = request.param
    return typed


def refusal(call, *args, **fields):
    with pytest.raises(ValidationError) as raised:
        call(*args, **fields)
    return error_message(raised.value)


def test_a_payload_arrives_as_its_declared_type(typed):
    payload = typed.type(day=date(2030, 2, 1), address={"city": "Oslo"})
    client.wait(client.trigger(typed, payload))
    assert typed.seen == payload


def test_a_bad_payload_is_refused_with_its_field_named(typed):
    bad = {**GOOD, "address": {"city": "Oslo", "floor": "top"}}
    assert "address.floor: Must be a valid integer" in refusal(client.create_schedule, "x", handler=typed, payload=bad)
    assert "address.floor: Must be a valid integer" in refusal(client.trigger, typed, bad)
    assert refusal(client.trigger, typed, {**GOOD, "dya": 1}) == "params: dya: Unknown field."


def test_only_a_scheduler_that_runs_by_hand_may_leave_fields_to_its_runs(typed):
    part = {"address": {"city": "Oslo"}}
    assert "day: Field required" in refusal(client.create_schedule, "typed", cron="0 8 * * *", payload=part)
    client.create_schedule("typed", payload=part)
    assert "day: Field required" in refusal(client.trigger, "typed")
    client.wait(client.trigger("typed", {"day": "2030-02-01"}))


def test_a_schedule_may_be_made_before_it_has_a_payload(typed, sim):
    scheduler = client.create_schedule("digest", handler=typed, cron="0 8 * * *")
    client.update_schedule("digest", timezone="UTC", payload={})
    client.wait(client.trigger("digest", GOOD))
    sim.advance(60)
    slot = scheduler.executions.get(cause="cron")
    assert (slot.state, slot.retry_count, "day: Field required" in slot.failed_reason) == ("failed", 0, True)

    client.update_schedule("digest", payload=GOOD)
    assert "day: Field required" in refusal(client.update_schedule, "digest", payload={})
    assert "day: Field required" in refusal(client.create_schedule, "x", handler=typed, cron="0 8 * * *", payload={})


def test_a_schedule_is_read_back_under_the_names_that_it_was_given(sim):
    client.create_schedule("digest", cron="0 8 * * *", enabled=False, payload={"a": 1})
    assert [(s.cron, s.enabled, s.payload) for s in client.list_schedules()] == [("0 8 * * *", False, {"a": 1})]


def test_a_template_is_checked_as_what_it_becomes(typed, sim):
    client.create_schedule("typed", cron="0 8 * * *", payload={**GOOD, "day": "{{yesterday}}"})
    sim.advance(60)
    assert dict(getattr(typed.seen, "__dict__", typed.seen))["day"] == date(2030, 1, 6)


def test_a_payload_that_a_new_release_cannot_read_is_a_dead_letter_at_once(sim):
    handler("changing")(lambda job: None)
    waiting = client.trigger("changing", {"day": "soon", "address": {"city": "Oslo"}, "dropped": 1})

    @handler("changing")
    def changed(job: "Job[AsDataclass]"):
        raise AssertionError

    with pytest.raises(client.RunFailed, match="day: Must be a valid date") as raised:
        client.wait(waiting)
    assert raised.value.execution.attempt == 1 and "dropped" not in str(raised.value)


def test_a_payload_type_that_is_broken_flags_only_its_own_rows(sim, make):
    @handler
    def broken(job: "Job[Missing]"):  # noqa: F821
        pass

    assert "name 'Missing' is not defined" in refusal(client.create_schedule, "broken")
    bad = Scheduler.objects.create(worker=Worker.objects.create(name="b", handler="broken"), schedule="* * * * *")
    good = Scheduler.objects.create(worker=make().worker, schedule="* * * * *")
    sim.advance(60)
    assert "Could not be checked" in client.get_schedule(bad).problem and good.executions.get().state == "succeeded"


def test_the_handlers_options_are_defaults_that_a_scheduler_overrides(sim):
    starts = []

    @handler(max_retries=4, retry_delay=1, retry_backoff=3, retry_cap=5, timeout=9)
    def flaky(job):
        starts.append(sim.now.timestamp())
        raise ConnectionError("refused")

    for fields, gaps in (({}, [1, 3, 5, 5]), ({"max_retries": 2, "retry_delay": 2}, [2, 5])):
        starts.clear()
        client.create_schedule("flaky", **fields)
        with pytest.raises(client.RunFailed, match="ConnectionError: refused"):
            client.wait(client.trigger(flaky))
        assert [later - earlier for earlier, later in pairwise(starts)] == gaps
    assert Worker.objects.get().defaults["timeout"] == 9


def test_jitter_spreads_retries_within_their_delay(sim):
    handler("spread", retry_delay=100, retry_jitter=0.5)(lambda job: 1 / 0)
    client.trigger_many("spread", [{}] * 10)
    sim.run()
    delays = {(run.due_at - sim.now).total_seconds() for run in client.get_schedule("spread").executions.all()}
    assert len(delays) > 1 and all(50 <= delay <= 100 for delay in delays)


def _generator(job):
    yield


@pytest.mark.parametrize(
    ("options", "function", "cause"),
    [
        ({"max_retries": -1}, lambda job: None, "max_retries: Must be greater than or equal to 0"),
        ({"retries": 1}, lambda job: None, "no option retries"),
        ({}, lambda: None, "must take one argument"),
        ({}, _generator, "is a generator"),
    ],
)
def test_a_handler_that_could_not_work_is_refused_where_it_is_defined(options, function, cause):
    with pytest.raises(ImproperlyConfigured, match=cause):
        handler("bad", **options)(function)


def test_two_modules_cannot_take_one_name():
    with pytest.raises(ImproperlyConfigured, match=r"taken by tests\.support\.jobs\.noop"):
        handler("noop")(rival)


def rival(job):
    pass


def test_an_async_handler_is_awaited_and_may_use_the_database(sim):
    @handler
    async def count(job):
        await asyncio.sleep(0)
        return await Scheduler.objects.acount()

    assert client.wait(client.trigger(count)) == 1


def test_an_async_handler_is_cancelled_where_it_waits(sim, ran, worker):
    @handler
    async def patient(job):
        job.cancelled.set()
        try:
            await asyncio.sleep(1000)
        finally:
            print("cleaned up")

    run = ran(worker(handler="patient"))
    assert run.failed_reason == "The job was told to stop." and "cleaned up" in run.text


def test_the_result_the_log_and_the_progress_are_kept(ran, worker):
    @handler
    def busy(job):
        job.log.info("attempt %d for %s", job.attempt, job.scheduled_for.date())
        logging.getLogger("library").warning("from a library")
        for done in range(1, 4):
            job.progress(done, Decimal(3), f"row {done}")
        return {"total": Decimal("1.50"), "day": date(2030, 1, 1), "causes": job.causes}

    run = ran(worker(handler="busy"))
    assert run.result == {"total": "1.50", "day": "2030-01-01", "causes": []}
    assert run.progress == {"done": 3, "total": 3, "message": "row 3"}
    assert "attempt 1 for 2030-01-07" in run.text and "from a library" in run.text


def test_a_result_too_large_to_keep_fails_the_run_at_once(ran, worker):
    handler("large")(lambda job: "x" * 2_000_000)
    run = ran(worker(handler="large"))
    assert (run.state, run.attempt) == ("failed", 1) and "more than the limit" in run.failed_reason


def test_the_reason_names_the_error_and_a_permanent_one_is_not_retried(ran, worker):
    @handler
    def broken(job):
        error = PermanentError("No such account.") if job.params else KeyError("k")
        error.add_note("a note")
        raise error

    scheduler = worker(handler="broken", scheduler={"overlap": "allow"})
    passing, final = ran(scheduler), ran(scheduler, final=True)
    assert (passing.state, passing.failed_reason) == ("retrying", "KeyError: 'k'")
    assert (final.state, final.failed_reason) == ("failed", "No such account.")


def test_a_failed_query_fails_only_the_run(ran, worker):
    handler("query")(lambda job: connection.cursor().execute("SELECT 1 FROM nowhere"))
    assert "nowhere" in ran(worker(handler="query")).failed_reason


def test_an_unknown_handler_is_retried_until_a_deploy_brings_it(sim, ran, worker):
    run = ran(worker(handler="new"))
    assert run.state == "retrying" and "no handler named 'new'" in run.failed_reason
    handler("new")(lambda job: "here")
    assert client.wait(run) == "here"


def test_signals_are_sent_and_a_receiver_that_raises_harms_nothing(sim):
    heard = []

    def receive(signal, **arguments):
        heard.append((names[signal], arguments.get("will_retry"), arguments.get("result")))
        raise RuntimeError("a broken receiver")

    wanted = ["job_started", "job_completed", "job_failed", "schedule_enabled", "schedule_disabled"]
    names = {getattr(signals, name): name for name in wanted}
    for signal in names:
        signal.connect(receive)
    try:
        handler("second-time")(lambda job: 1 / (job.attempt - 1))
        assert client.wait(client.trigger("second-time")) == 1
        client.update_schedule("second-time", enabled=False)
        client.update_schedule("second-time", enabled=True)
        sim.commit()
    finally:
        for signal in names:
            signal.disconnect(receive)
    assert heard == [
        ("job_started", None, None),
        ("job_failed", True, None),
        ("job_started", None, None),
        ("job_completed", None, 1),
        ("schedule_disabled", None, None),
        ("schedule_enabled", None, None),
    ]


@pytest.mark.parametrize("in_a_step", [False, True])
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (Worker.objects.all, "QuerySet"),
        (object, "object"),
        (lambda: {"a": float("nan")}, "NaN"),
        (lambda: [{1: "a", "1": "b"}], "two of its keys are both written as '1'"),
    ],
)
def test_a_result_with_no_faithful_json_form_is_a_permanent_error_that_names_it(ran, worker, value, cause, in_a_step):
    handler("odd")(lambda job: job.step("make", value) if in_a_step else value())
    run = ran(worker(handler="odd"))
    assert (run.state, run.attempt) == ("failed", 1) and cause in run.failed_reason


def test_a_handler_with_options_can_be_declared_before_django_is_set_up():
    code = "from workers import handler; handler('early', queue='mail', max_retries=1)(lambda job: None)"
    environment = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
    assert subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True).stderr == b""
