import io
import json
import shlex
from unittest import mock

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from schedulers.models import AuditEntry, Scheduler, SchedulerExecution, Service, ServiceLogChunk, Worker
from schedulers.operations import runs, schedules, tokens
from tests.support.api import client_for, user_with
from tests.support.docs import blocks


def onbeat(*words, stderr=None):
    printed = io.StringIO()
    call_command(*map(str, words), stdout=printed, stderr=stderr or io.StringIO())
    return printed.getvalue()


def data(*words):
    return json.loads(onbeat(*words, "--json"))


def failure(*words):
    with pytest.raises(CommandError) as raised:
        onbeat(*words)
    return raised.value.returncode, str(raised.value)


def test_token_prints_only_a_key_that_works_until_it_is_revoked(sim):
    user_with("viewer")
    [key] = onbeat("token", "viewer", "--name", "grafana", "--expires-in", 3600).splitlines()
    api = client_for("stranger")
    api.credentials(HTTP_AUTHORIZATION=f"Token {key}")
    assert api.get("/stats").status_code == 200
    [listed] = data("token", "--list")
    assert (listed["name"], listed["expires_at"]) == ("grafana", "2030-01-07T08:59:30Z")
    onbeat("token", "--revoke", listed["id"])
    assert api.get("/stats").status_code == 401
    assert "revoked" in onbeat("token", "viewer", "--list")
    onbeat("token", "viewer")
    assert data("token", "viewer", "--revoke-all") == {"count": 1}


def test_schedulers_prints_a_table_or_what_the_api_returns(make):
    make(name="日報", schedule="0 8 * * *")
    make(description="two\nlines \x1b[31m", status=False)
    heading, daily, paused = onbeat("schedulers").splitlines()
    assert daily.split()[-2:] == ["2030-01-07T08:00:00Z", "active"]
    assert daily.index("active") + len("日報") == heading.index("STATE") == paused.index("paused")
    assert "\x1b" not in paused
    assert data("schedulers") == client_for("viewer").get("/schedulers").json()["results"]
    assert [row["status"] for row in data("schedulers", "--paused")] == [False]
    assert "0 8 * * *" in onbeat("schedulers", "日報")
    assert onbeat("schedulers", "--app", "none") == "No schedulers.\n"


def test_pause_and_resume_take_names_and_ids_and_change_all_or_none(make):
    one, two = make(name="one", schedule="0 8 * * *"), make()
    assert failure("pause", "one", "missing") == (1, "There is no scheduler 'missing'.")
    assert Scheduler.objects.filter(status=True).count() == 2
    assert [row["status"] for row in data("pause", "one", two.pk)] == [False, False]
    assert onbeat("resume", one.pk) == "one is enabled, and runs next at 2030-01-07T08:00:00Z.\n"
    assert data("pause", "one", "--until", "2030-01-09T00:00")[0]["next_run_at"] == "2030-01-09T08:00:00Z"
    assert AuditEntry.objects.filter(action="pause", interface="command").count() == 2


@pytest.mark.parametrize("command", ["pause", "resume"])
def test_many_schedulers_are_paused_or_resumed_in_one_write(make, command):
    ids = [make(status=command == "pause").pk for _ in range(3)]
    with CaptureQueriesContext(connection) as queries:
        assert len(onbeat(command, *ids).splitlines()) == 3
    assert sum("INSERT INTO" in query["sql"] for query in queries) == 1


def test_run_waits_and_prints_the_result(make, tmp_path):
    make("echo", name="echo", params={"a": 1})
    (tmp_path / "params.json").write_text('{"b": "é"}', "utf-16")
    assert data("run", "echo", "--params", f"@{tmp_path}/params.json", "--wait")["result"] == {"a": 1, "b": "é"}
    assert "succeeded" in onbeat("run", "echo", "--wait")
    assert data("run", "echo")["state"] == "pending"


def test_run_waits_through_retries_and_exits_with_the_outcome(make):
    make("fail", name="flaky", max_retries=1)
    progress = io.StringIO()
    assert "succeeded" in onbeat("run", "flaky", "--wait", "--params", '{"times": 1}', stderr=progress)
    *_, retrying = progress.getvalue().splitlines()
    assert "retried" in retrying and "it broke" in retrying
    code, message = failure("run", "flaky", "--wait")
    assert (code, "it broke" in message) == (1, True)
    assert failure("run", "flaky", "--at", "2031-01-01T00:00", "--timeout", 20)[0] == 124


def test_waiting_ends_with_its_own_code_when_the_run_is_cancelled_or_the_wait_interrupted(sim, make):
    make(name="job")
    with mock.patch.object(sim, "_skip_ahead", lambda _: onbeat("cancel", "job")):
        assert failure("run", "job", "--wait")[0] == 3
    with mock.patch.object(sim, "_skip_ahead", side_effect=KeyboardInterrupt):
        assert failure("run", "job", "--wait")[0] == 130
    waiting = SchedulerExecution.objects.get(state="pending")
    assert onbeat("cancel", waiting.pk) == f"Execution {waiting.pk} is cancelled.\n"


def test_logs_follow_prints_each_attempt_once_and_exits_with_the_outcome(make):
    run = runs.run(make("fail", name="flaky", max_retries=2))
    printed = io.StringIO()
    with pytest.raises(CommandError, match="it broke"):
        call_command("logs", "flaky", "--follow", stdout=printed)
    assert printed.getvalue().count("RuntimeError: it broke") == 3
    assert onbeat("logs", run.pk) == "--- attempt 1 ---\n" + printed.getvalue()
    assert data("logs", "--scheduler", run.scheduler_id) == {"text": onbeat("logs", run.pk)}


def test_logs_of_a_scheduler_are_those_of_its_last_run_that_started(sim, make):
    ran = runs.run(make("echo", name="echo"))
    sim.run()
    runs.run("echo", {"at": "2031-01-01T00:00"})
    assert f"printed {ran.pk}" in onbeat("logs", "echo")


def test_logs_of_an_always_on_scheduler_are_its_output(make):
    worker = Worker.objects.create(name="serve", command=["sleep", "1"])
    service = Service.objects.create(scheduler=make(name="serve", worker_id=worker.pk, stay_alive=True))
    ServiceLogChunk.objects.create(service=service, position=0, data=b"listening\n")
    assert onbeat("logs", "serve") == "listening\n"


def test_executions_are_listed_and_one_is_shown_in_full(sim, make):
    good, bad = runs.run(make(name="good")), runs.run(make("fail", name="bad", max_retries=0))
    sim.run()
    assert [row["id"] for row in data("executions")] == [bad.pk, good.pk]
    assert data("executions", "bad") == data("executions", "--state", "failed") == data("executions", "--limit", 1)
    assert "it broke" in onbeat("executions", "--scheduler", "bad").splitlines()[1]
    assert "Traceback" in onbeat("executions", "--id", bad.pk)
    Scheduler.objects.filter(name="good").delete()
    assert [row["id"] for row in data("executions", good.scheduler_id)] == [good.pk]


def test_dead_letters_are_listed_retried_and_dismissed(sim, make):
    first, *_ = runs.run_many(make("fail", name="a", max_retries=0), [{}] * 3)
    other = runs.run(make("fail", max_retries=0))
    sim.run()
    assert len(onbeat("dead_letters").splitlines()) == 5
    assert "no execution" in failure("dead_letters", "dismiss", first.pk, 999_999_999)[1]
    assert data("dead_letters", "dismiss", first.pk) == {"count": 1}
    assert data("dead_letters", "retry", "--scheduler", "a", "--params", '{"times": 0}') == {"count": 2}
    sim.run()
    assert [row["id"] for row in data("dead_letters")] == [other.pk]
    assert onbeat("dead_letters", "dismiss", "--all") == "Dismissed 1 dead letter.\n"


def test_queues_counts_under_three_names_and_pauses(sim, make):
    for scheduler in (make("fail", max_retries=0), make("fail"), make("fail")):
        runs.run(scheduler)
    sim.run()
    runs.run_many(make(queue="mail"), [{}] * 3)
    onbeat("queues", "pause", "mail")
    sim.run()
    lines = onbeat("queues").splitlines()
    counts = [["cron_scheduler", "3"], ["cron_scheduler_retry", "2"], ["cron_scheduler_failed", "1"]]
    assert [line.split()[:2] for line in lines[1:4]] == counts
    assert lines[-1].split()[::7] == ["mail", "paused"]
    onbeat("queues", "resume", "mail")
    sim.run()
    assert data("queues")["cron_scheduler"] == 0


def test_why_gives_the_cause_and_the_remedy(make):
    make(name="daily", schedule="0 8 * * *", status=False)
    answer = data("why", "daily")
    assert answer["code"] == "paused"
    assert onbeat("why", "daily").splitlines()[:2] == [answer["cause"], answer["remedy"]]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["token", "nobody"], "no user 'nobody'"),
        (["token", "--revoke", "7"], "no token 7"),
        (["run", "job", "--params", "{a: 1}"], "params: Not JSON"),
        (["run", "job", "--params", "[1]"], "params: Must be"),
        (["run", "job", "--params", "@missing.json"], "Cannot read missing.json"),
        (["run", "job", "--at", "noon"], "at: Must be an ISO 8601 time"),
        (["run", "caf\udce9"], "no scheduler"),
        (["executions", "9" * 30], "no scheduler"),
        (["executions", "--limit", "0"], "--limit"),
        (["logs", "job"], "has not run yet"),
        (["cancel"], "execution's id or a scheduler"),
        (["dead_letters", "retry"], "Say which"),
        (["queues", "pause", "typo"], "no queue 'typo'"),
    ],
)
def test_a_mistake_is_one_sentence(make, words, cause):
    make(name="job")
    code, message = failure(*words)
    assert (code, cause in message, "\n" in message) == (1, True, False), message


def test_the_manuals_examples_run(sim, make):
    user_with("superuser")
    make("echo", name="greeting", schedule="0 8 * * *")
    sim.advance(60)
    # The manual's ids are those of a new installation.
    ids = {"token": tokens.issue(user_with("viewer"))[0].pk, "other": SchedulerExecution.objects.get().pk}
    for line in "".join(blocks("docs/commands.md", "sh")).splitlines():
        _, name, *words = shlex.split(line, comments=True)
        actual = {"1": ids.get(name, ids["other"]), "admin": "superuser"}
        assert onbeat(name, *(actual.get(word, word) for word in words)).strip(), line
    cancelled = SchedulerExecution.objects.filter(state="cancelled")
    assert sorted(cancelled.values_list("cause", flat=True)) == ["manual", "rerun"]


def test_a_deleted_schedulers_history_is_found_by_its_name(make):
    run = runs.run(make(name="gone"))
    runs.run(make(name="kept"))
    schedules.delete("gone")
    assert onbeat("executions", "gone") == onbeat("executions", run.scheduler_id)
    for unknown in ("never", "a\0b", "\udcff"):
        assert "There is no scheduler" in failure("executions", unknown)[1]
