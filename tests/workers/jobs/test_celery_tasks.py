"""A Celery task's own rules, and where its scheduler overrules them. e2e/test_celery_tasks.py compares with Celery."""

import functools
import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from celery import Task, current_app, shared_task
from celery.exceptions import SoftTimeLimitExceeded
from django.core.exceptions import ValidationError

from scheduler_project import routing
from schedulers import client
from schedulers.models import Worker
from schedulers.operations import records
from workers import PermanentError, Snooze
from workers.integrations.task_defaults import TaskDefaults
from workers.jobs import celery_retries, celery_tasks

DAY = 86400


@shared_task(name="rules.retrying", bind=True)
def retrying(self, **options):
    if "eta" in options:
        options["eta"] = datetime.now(UTC) + timedelta(seconds=options["eta"])
    raise self.retry(**options)


@shared_task(name="rules.raising", autoretry_for=[OSError], retry_backoff=10, retry_backoff_max=25, retry_jitter=False)
def raising(what="OSError"):
    raise {"OSError": OSError, "ValueError": ValueError, "Snooze": Snooze}[what](5)


@shared_task(name="rules.fresh", bind=True, expires=100)
def fresh(self):
    raise self.retry(countdown=60)


@shared_task(name="rules.unstorable", bind=True)
def unstorable(self, value=None):
    raise self.retry(args=[object() if value is None else "x" * value])


@shared_task(name="rules.odd")
def odd():
    return {"made": object()}


@shared_task(name="rules.plain")
def plain(number=1):
    print("plain ran with", number)
    return 1 / number


@shared_task(name="rules.sender", bind=True)
def sender(self):
    plain.delay(2)
    return self.replace(plain.s(4))


@shared_task(name="rules.partial", soft_time_limit=0.2, autoretry_for=[OSError])
def partial(seconds=600, catch=True):
    try:
        time.sleep(seconds)
    except SoftTimeLimitExceeded:
        if not catch:
            raise
        return "some"
    return "all"


def delays(run):
    starts = [attempt.started_at for attempt in run.past_attempts.order_by("number")]
    return [round((later - earlier).total_seconds()) for earlier, later in pairwise(starts)]


@pytest.fixture
def ended(sim, worker):
    def run(task, scheduler=None, **params):
        execution = client.trigger(worker(scheduler, task=f"rules.{task}"), params)
        sim.advance(2 * DAY)
        return client.get_execution(execution)

    return run


@pytest.mark.parametrize(
    ("task", "params", "scheduler", "expected"),
    [
        ("retrying", {}, {}, [180] * 3),
        ("retrying", {"countdown": 3600, "max_retries": 24}, {}, [3600] * 24),
        ("retrying", {"eta": 7200.4, "max_retries": 1}, {}, [7200]),
        ("retrying", {"countdown": 3600, "max_retries": 24}, {"max_retries": 2}, [3600] * 2),
        ("retrying", {"countdown": 3600, "max_retries": 1}, {"max_retries": 5, "retry_delay": 7}, [7] * 5),
        ("retrying", {"countdown": 10}, {"retry_backoff": 3, "retry_cap": 50}, [10, 30, 50]),
        ("retrying", {}, {"max_retries": 0}, []),
        ("raising", {}, {}, [10, 20, 25]),
        ("raising", {}, {"max_retries": 4}, [10, 20, 25, 25]),
        ("raising", {"what": "ValueError"}, {}, []),
        ("raising", {"what": "ValueError"}, {"max_retries": 5}, []),
        ("plain", {"number": 0}, {}, [30, 60, 120]),
    ],
)
def test_the_task_decides_its_retries_unless_its_scheduler_does(ended, task, params, scheduler, expected):
    run = ended(task, scheduler, **params)
    assert (run.state, delays(run)) == ("failed", expected)


def test_a_result_that_is_not_json_does_not_fail_a_task(ended):
    run = ended("odd")
    assert run.state == "succeeded" and run.result["made"].startswith("<object")


def test_one_schedulers_limit_does_not_reach_the_next_run_of_the_task(ended):
    assert [ended("raising", scheduler).attempt for scheduler in ({"max_retries": 1}, {})] == [2, 4]


def test_every_failed_attempt_keeps_the_tasks_own_error(ended):
    attempts = ended("raising").past_attempts.all()
    assert all(attempt.reason == "OSError: 5" and "in raising" in attempt.traceback for attempt in attempts)


def test_a_dead_letter_that_is_retried_gets_the_tasks_retries_again(sim, ended):
    client.retry(run := ended("raising"))
    sim.advance(DAY)
    assert client.get_execution(run).attempt == 8


def test_a_snooze_is_no_error_of_the_task(ran, worker):
    assert ran(worker(task="rules.raising"), what="Snooze").state == "pending"


@pytest.mark.parametrize(
    ("task", "params", "attempts", "cause"),
    [
        ("retrying", {"queue": "slow"}, 1, "cannot set queue"),
        ("unstorable", {}, 1, "cannot be stored as JSON"),
        ("unstorable", {"value": 300_000}, 1, "limit of 256 KB"),
        ("fresh", {}, 2, "expires 100 s after it was due"),
    ],
)
def test_a_retry_that_cannot_be_made_fails_with_the_cause(ended, task, params, attempts, cause):
    run = ended(task, **params)
    assert (run.state, run.attempt) == ("failed", attempts) and cause in run.failed_reason


def test_a_step_may_retry_but_not_change_the_params_that_all_steps_share(sim, worker):
    scheduler = worker({"overlap": "allow"}, steps=[{"name": "only", "task": "rules.retrying"}])
    same, other = (client.trigger(scheduler, params) for params in ({"countdown": 5}, {"kwargs": {}, "countdown": 5}))
    sim.advance(DAY)
    assert delays(same) == [5] * 3
    assert "A step cannot change its arguments" in client.get_execution(other).failed_reason


def test_the_api_shows_no_retry_options_that_the_task_decides(worker):
    shown = records.schedulers([worker({"retry_delay": 7}, task=f"rules.{name}") for name in ("raising", "plain")])
    assert [(row["max_retries"], row["retry_delay"]) for row in shown] == [(None, 7), (3, 7)]


def passing_on(function):
    def wrapper(*args):
        return function(*args)

    return wrapper


def try_again(task):
    raise task.retry()


class Patient(Task):
    def __call__(self):
        self.later()

    def later(self):
        self.retry()


@pytest.mark.parametrize(
    ("function", "options", "expected"),
    [
        (lambda self: self.request.retries, {}, False),
        (lambda self: None, {"autoretry_for": [OSError]}, True),
        (lambda self: [lambda: self.retry()], {}, True),
        (lambda self: try_again(self), {}, True),
        (passing_on(try_again), {}, True),
        (functools.wraps(try_again)(lambda self: None), {}, True),
        (lambda self: None, {"base": Patient}, True),
    ],
)
def test_a_task_has_rules_of_its_own_wherever_it_calls_retry(function, options, expected):
    members = {"run": function, "__module__": __name__, **options}
    assert celery_retries.has_own_rules(type("task", (options.get("base", Task),), members)()) is expected


@pytest.mark.parametrize(
    ("limit", "rate"),
    [("10/m", "1/6s"), ("60/m", "1/s"), (20, "20/s"), ("0.5/s", "1/2s"), ("1/h", "1/h"), ("40/m", "2/3s"), (0, None)],
)
def test_a_rate_limit_spaces_starts_as_celery_does(monkeypatch, limit, rate):
    monkeypatch.setattr(current_app.tasks["rules.plain"], "rate_limit", limit)
    assert celery_tasks.defaults("rules.plain").get("rate") == rate


@pytest.mark.parametrize(("scheduler", "gap"), [({}, 6), ({"rate": "1/m"}, 60)])
def test_beat_brings_a_new_rate_limit_to_runs_that_wait(sim, worker, monkeypatch, scheduler, gap):
    runs = client.trigger_many(worker({"overlap": "allow", **scheduler}, task="rules.plain"), [{}] * 3)
    monkeypatch.setattr(current_app.tasks["rules.plain"], "rate_limit", "10/m")
    TaskDefaults().tick(sim.now)
    sim.advance(DAY)
    starts = [client.get_execution(run).started_at for run in runs]
    assert [round((later - earlier).total_seconds()) for earlier, later in pairwise(starts)] == [gap] * 2


def test_a_process_that_lacks_the_task_keeps_its_stored_options(sim, worker, monkeypatch):
    worker(task="rules.fresh")
    monkeypatch.delitem(current_app.tasks, "rules.fresh")
    TaskDefaults().tick(sim.now)
    assert Worker.objects.get().defaults["expires"] == 100


@pytest.mark.parametrize("date", [datetime(2001, 1, 1), "2001-01-01T00:00:00Z"])
def test_a_task_whose_date_of_expiry_has_passed_does_not_run(ran, worker, monkeypatch, date):
    monkeypatch.setattr(current_app.tasks["rules.plain"], "expires", date)
    run = ran(worker(task="rules.plain"))
    assert run.state == "failed" and "expired at 2001" in run.failed_reason and "plain ran" not in run.text


def test_in_test_mode_subtasks_run_at_once(ran, worker):
    run = ran(worker(task="rules.sender"))
    assert run.state == "succeeded" and "plain ran with 2" in run.text and "plain ran with 4" in run.text
    assert not current_app.conf.task_always_eager


def test_the_standalone_service_keeps_its_own_tasks_apart(monkeypatch):
    def queue(name, **options):
        return current_app.amqp.router.route(options, name)["queue"].name

    monkeypatch.setattr(current_app.tasks["rules.fresh"], "queue", "mail", raising=False)
    assert queue("rules.plain") == queue("rules.plain", queue="unheard-of") == "onbeat-tasks.default"
    assert queue("rules.plain", queue="mail") == queue("rules.plain", queue="onbeat-tasks.mail") == "onbeat-tasks.mail"
    assert (queue("unknown"), queue("unknown", queue="mail")) == ("celery", "mail")
    assert {"default", "mail"} <= routing.declared_queues(current_app)
    for name in [name for name in current_app.tasks if not name.startswith("celery.")]:
        monkeypatch.delitem(current_app.tasks, name)
    assert not routing.declared_queues(current_app)


def test_a_task_that_no_worker_loaded_at_its_start_is_not_sent_to_nobody(monkeypatch, settings):
    monkeypatch.setattr(routing, "modules_at_start", {"celery"})
    assert current_app.amqp.router.route({}, "rules.plain")["queue"].name == "celery"
    settings.EMBEDDED_BROKER = "broker.sock"
    with pytest.raises(PermanentError, match="is not in ONBEAT_MODULES"):
        plain.delay()


def test_a_rate_limit_that_celery_cannot_read_is_refused_and_fails_only_its_own_runs(sim, worker, make, monkeypatch):
    runs = [client.trigger(scheduler) for scheduler in (worker(task="rules.plain"), make())]
    monkeypatch.setattr(current_app.tasks["rules.plain"], "rate_limit", "10/d")
    TaskDefaults().tick(sim.now)
    sim.run()
    broken, other = map(client.get_execution, runs)
    assert "cannot read the rate_limit" in broken.failed_reason and other.state == "succeeded"
    with pytest.raises(ValidationError, match="10/d"):
        worker(task="rules.plain")


def test_a_django_task_is_refused_as_a_step_and_before_django_6(worker, monkeypatch):
    with pytest.raises(ValidationError, match="cannot be a step"):
        worker(steps=[{"name": "only", "task": "django:shop.tasks.welcome"}])
    monkeypatch.setattr("django.VERSION", (5, 2))
    with pytest.raises(ValidationError, match="needs Django 6"):
        worker(task="django:shop.tasks.welcome")


def test_a_soft_time_limit_is_an_error_that_the_task_may_catch(ended):
    run = ended("partial")
    assert (run.state, run.attempt, run.result) == ("succeeded", 1, "some")


def test_a_soft_time_limit_that_is_not_caught_fails_the_run(ended):
    run = ended("partial", catch=False)
    assert (run.state, run.attempt, run.failed_reason) == ("failed", 1, "Timed out after 0.2 s.")


def test_a_schedulers_timeout_replaces_the_soft_time_limit(ended):
    assert ended("partial", {"timeout": 600}, seconds=0.3).result == "all"


def test_the_hard_time_limit_is_the_timeout_even_under_a_longer_soft_one_of_the_app(monkeypatch):
    monkeypatch.setitem(current_app.conf, "task_soft_time_limit", 60)
    assert celery_tasks.defaults("rules.plain") == {"timeout": 70}
    monkeypatch.setattr(current_app.tasks["rules.plain"], "time_limit", 2)
    assert celery_tasks.defaults("rules.plain") == {"timeout": 2}
