"""On SQLite, `apply` takes the write lock only to write."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError
from django.db import connection
from django.db.models.deletion import Collector
from django.db.models.signals import m2m_changed, post_save, pre_delete
from django.test.utils import CaptureQueriesContext

from schedulers.db import write_lock
from schedulers.db.recordings import Recording
from schedulers.definition_files.rehearsals import Writes
from schedulers.models import AuditEntry, Origin, Scheduler, SchedulerExecution, Trigger, Watcher, Worker
from schedulers.models.audit import PYTHON
from schedulers.operations import audit, definitions, dry_runs, runs, schedules
from schedulers.operations.validation import Validator
from schedulers.timing import plans
from schedulers.triggers import conditions
from schedulers.watchers import editing
from tests.schedulers.definition_files.test_applying import document, names
from workers.models import AlertRule

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.skipif(connection.vendor != "sqlite", reason="Other databases lock only the rows that change."),
]
FOLLOWER = {"name": "follower", "triggers": [{"type": "job", "scheduler": "first"}]}


@pytest.fixture
def apply(onbeat, write):
    return lambda *rows, **sections: onbeat("apply", write("a.json", document(*rows, **sections)), "--prune")


@pytest.fixture
def meanwhile(monkeypatch):
    """Do one of these after each rehearsal, before the lock is taken."""
    waiting, repeat = [], Writes.repeat

    def overtaken(*args):
        with suppress(IndexError):
            waiting.pop(0)()
        repeat(*args)

    monkeypatch.setattr(Writes, "repeat", overtaken)
    yield lambda *actions: waiting.extend(actions)
    assert not waiting


def test_nothing_is_checked_under_the_lock_and_without_a_change_it_is_not_taken(apply, make, monkeypatch):
    schedules.delete(make())
    checked, check = [], Validator.apply
    monkeypatch.setattr(Validator, "apply", lambda self, *rest: checked.append(rest) or check(self, *rest))
    rows = [{"name": "first", "schedule": "0 9 * * *", "jitter": 600}, {"name": "second"}, FOLLOWER]
    apply(*rows, alert_rules=[{"event": "failed", "scheduler": "first"}])
    first = schedules.get("first")
    assert (first.next_run_at - plans.offset(first.pk, 600)).strftime("%T.%f") == "09:00:00.000000"
    assert Trigger.objects.get().upstream == AlertRule.objects.get(scheduler__isnull=False).scheduler == first
    apply(*(rows := [row | {"queue": "other"} for row in rows]))
    assert len(checked) == 6
    assert AuditEntry.objects.filter(subject_type="scheduler", action="update").count() == 3
    with CaptureQueriesContext(connection) as queries:
        assert apply(*rows).endswith("4 unchanged.\n")
    assert "BEGIN IMMEDIATE" not in [query["sql"] for query in queries]


@pytest.mark.parametrize("times", [1, 2, 3])
def test_ids_that_others_take_meanwhile_are_not_referred_to(apply, make, meanwhile, times):
    meanwhile(*[lambda: make("fail")] * times)
    apply({"name": "first"}, FOLLOWER)
    assert (Trigger.objects.get().upstream.name, schedules.get("first").worker.name) == ("first", "noop")
    owned = Origin.objects.filter(kind="schedulers").values("object_id")
    assert sorted(Scheduler.objects.filter(pk__in=owned).values_list("name", flat=True)) == ["first", "follower"]


def test_other_requests_wait_for_the_third_rehearsal_and_only_until_it_has_the_lock(
    apply, make, meanwhile, monkeypatch
):
    line, held, repeated, replay = write_lock._thread_line(os.getpid()), [], [], Recording.replay
    meanwhile(*[lambda: (held.append(line.locked()), make("fail"))] * 2, lambda: held.append(line.locked()))
    monkeypatch.setattr(Recording, "replay", lambda self: repeated.append(line.locked()) or replay(self))
    apply({"name": "first"})
    assert (held, set(repeated), line.locked()) == ([False, False, True], {False}, False)


def test_a_definition_is_written_under_the_lock_without_its_checks(apply, meanwhile, monkeypatch):
    checked, check = [], definitions.check
    monkeypatch.setattr(definitions, "check", lambda row: checked.append(row) or check(row))
    monkeypatch.setattr(Collector, "collect", lambda *a, own=Collector.collect, **k: checked.append(a) or own(*a, **k))
    for words in (["a", "b"], ["c", "d"], []):
        # Somebody else's entry takes the id that the rehearsal gave to one of its own.
        meanwhile(lambda: (audit.record(PYTHON, "pause", "queue", [audit.Change(1)]), checked.clear()))
        apply(workers=[{"name": f"w{n}", "command": ["echo", word]} for n, word in enumerate(words)])
        assert checked == []
        assert [worker.command[1] for worker in Worker.objects.order_by("name")] == words
    actions = AuditEntry.objects.filter(subject_type="worker").order_by("pk").values_list("action", flat=True)
    times = list(AuditEntry.objects.order_by("pk").values_list("at", flat=True))
    assert times == sorted(times)
    assert list(actions) == ["create"] * 2 + ["update"] * 2 + ["delete"] * 2


def test_a_definition_that_is_edited_meanwhile_is_checked_and_audited_as_it_then_is(apply, meanwhile):
    apply(workers=[{"name": "w", "command": ["first"]}])
    meanwhile(lambda: Worker.objects.filter(name="w").update(command=["second"]))
    apply(workers=[{"name": "w", "command": ["third"]}])
    [entry] = AuditEntry.objects.filter(action="update")
    assert (entry.before, Worker.objects.get(name="w").command) == ({"command": ["second"]}, ["third"])


def test_a_name_that_is_taken_meanwhile_is_an_update(apply, meanwhile):
    meanwhile(lambda: Worker.objects.create(name="w", command=["theirs"]))
    assert "0 created, 1 updated" in apply(workers=[{"name": "w", "command": ["ours"]}])
    assert Worker.objects.get(name="w").command == ["ours"]


def test_a_step_that_gets_a_follower_meanwhile_cannot_be_dropped(apply, meanwhile):
    def workers(step):
        return [{"name": "noop", "steps": [{"name": step, "handler": "noop"}]}]

    apply({"name": "first"}, workers=workers("load"))
    first = schedules.get("first")
    condition = {"type": "process", "scheduler_id": first.pk, "step": "load"}
    meanwhile(lambda: schedules.create({"worker_id": first.worker_id, "triggers": [condition]}))
    with pytest.raises(CommandError, match="load"):
        apply({"name": "first"}, workers=workers("other"))
    assert Worker.objects.get().step_names == ["load"]


def test_no_condition_is_worked_out_under_the_lock(apply, meanwhile, monkeypatch):
    worked_out, row = [], conditions.row
    monkeypatch.setattr(conditions, "row", lambda entry: worked_out.append(entry) or row(entry))
    for on in ("success", "any"):
        meanwhile(worked_out.clear)
        apply({"name": "first"}, {"name": "second", "triggers": [{"type": "job", "scheduler": "first", "on": on}]})
        assert (worked_out, Trigger.objects.get().entry["on"]) == ([], on)


def test_a_chain_is_changed_in_as_many_queries_however_long_it_is(apply):
    def queries(length):
        for on in ("success", "any"):
            links = [[{"type": "job", "scheduler": f"s{n}", "on": on}] for n in range(length)]
            with CaptureQueriesContext(connection) as captured:
                apply({"name": "s0"}, *({"name": f"s{n}", "triggers": its} for n, its in enumerate(links, 1)))
        assert [trigger.entry["on"] for trigger in Trigger.objects.all()] == ["any"] * length
        return len(captured)

    assert queries(3) == queries(9)


def test_a_receiver_that_hears_nothing_costs_no_rehearsal(apply, meanwhile):
    apply()
    post_save.connect(receiver := lambda **_: pytest.fail("It was called."), sender=Scheduler)
    try:
        meanwhile(lambda: None)
        apply({"name": "a"}, {"name": "b"})
    finally:
        post_save.disconnect(receiver, sender=Scheduler)
    assert names() == ["a", "b"]


def test_a_pause_a_rename_and_a_deletion_meanwhile_count_as_earlier(apply, meanwhile):
    rows = [{"name": name, "schedule": "0 9 * * *"} for name in "abc"]
    apply(*rows)
    meanwhile(lambda: (schedules.pause("a"), schedules.update("b", {"name": "x"})), lambda: schedules.delete("c"))
    assert apply(*(row | {"queue": "new"} for row in rows)).endswith("1 created, 2 updated, 0 deleted, 1 unchanged.\n")
    found = Scheduler.objects.order_by("name").values_list("name", "queue", "status")
    assert list(found) == [("a", "new", False), ("b", "new", True), ("c", "new", True)]


def test_a_watcher_that_is_paused_meanwhile_stays_paused(apply, meanwhile, tmp_path):
    watcher = {"name": "in", "location": str(tmp_path)}
    apply(watchers=[watcher])
    meanwhile(lambda: editing.switch(Watcher.objects.get(), False))
    apply(watchers=[watcher | {"interval": 5}])
    assert list(Watcher.objects.values_list("interval", "status")) == [(5, False)]


def test_what_another_source_takes_over_meanwhile_is_not_pruned(apply, onbeat, write, meanwhile):
    apply({"name": "moved"})
    meanwhile(lambda: onbeat("apply", write("b.json", {"schedulers": [{"name": "moved", "worker": "noop"}]})))
    apply()
    assert names() == ["moved"]


def test_runs_follow_though_the_rehearsal_saw_none(apply, sim, meanwhile):
    apply({"name": "kept", "schedule": "* * * * *"}, {"name": "gone"})
    runs.run("gone")
    meanwhile(lambda: (sim.jump(40), sim.tick()))
    apply({"name": "kept", "schedule": "0,5 * * * *", "queue": "new"})
    found = SchedulerExecution.objects.order_by("pk").values_list("state", "queue")
    assert list(found) == [("cancelled", "default"), ("pending", "new")]
    assert schedules.get("kept").next_run_at.minute == 5


def test_a_new_date_switches_on_one_that_has_fired(apply, sim):
    apply({"name": "once", "date_time": "2030-01-07 08:00"})
    sim.advance(60)
    assert "- status: false" in apply({"name": "once", "date_time": "2030-01-08 08:00"})
    assert schedules.get("once").next_run_at.day == 8


def test_a_refusal_that_only_the_real_one_meets_stores_nothing(apply, onbeat, write):
    apply({"name": "a"})
    runs.run("a")
    other = {"workers": [{"name": "w", "handler": "fail"}], "schedulers": [{"name": "a", "worker": "w"}]}
    with pytest.raises(CommandError, match="pruning is not possible: noop is still used"):
        onbeat("apply", write("a.json", other), "--prune")
    assert Worker.objects.get().name == "noop"


@pytest.mark.parametrize(
    ("signal", "sender", "times"),
    [(post_save, User, 1), (m2m_changed, User.groups.through, 2), (pre_delete, Scheduler, 1)],
)
def test_a_host_projects_receiver_hears_of_a_change_once(apply, signal, sender, times):
    apply({"name": "gone"})
    heard, people = [], {"groups": [{"name": "ops"}], "users": [{"name": "ana", "groups": ["ops"]}]}
    signal.connect(receiver := lambda instance, **_: heard.append(instance), sender=sender)
    try:
        apply(**people)
        with CaptureQueriesContext(connection) as queries:
            apply(**people)
    finally:
        signal.disconnect(receiver, sender=sender)
    assert len(heard) == times
    assert "BEGIN IMMEDIATE" not in [query["sql"] for query in queries]


def test_only_the_tables_that_change_are_copied(apply):
    apply({"name": "a"})
    with CaptureQueriesContext(connection) as queries:
        apply({"name": "a"}, groups=[{"name": "ops"}])
    copied = {query["sql"].split('"')[1] for query in queries if query["sql"].startswith("CREATE TEMP")}
    assert copied & {"auth_group", "auth_user", "Scheduler"} == {"auth_group"}


@pytest.mark.parametrize("is_dead_letter", [False, True])
def test_a_queue_that_only_runs_name_can_be_paused(apply, make, onbeat, write, meanwhile, is_dead_letter):
    run = runs.run(make(), {"queue": "mail"})
    if is_dead_letter:
        SchedulerExecution.objects.update(state="failed", phase=None, finished_at=run.due_at)
    file = write("b.json", document(paused_queues=[{"name": "mail"}]))
    assert "+ paused_queues[mail]" in onbeat("apply", file, "--dry-run")
    # The fixture fails the test unless a rehearsal comes to its end.
    meanwhile(lambda: None)
    assert "+ paused_queues[mail]" in apply(paused_queues=[{"name": "mail"}])
    with pytest.raises(CommandError, match="no queue 'typo'"):
        apply(paused_queues=[{"name": "typo"}])


def test_a_queue_that_only_runs_name_is_found_though_one_of_them_ends_meanwhile(apply, make, monkeypatch):
    scheduler, choose = make(overlap="allow"), dry_runs._runs_naming_queues
    first, _ = (runs.run(scheduler, {"queue": "mail"}) for _ in range(2))

    def end_the_first():
        SchedulerExecution.objects.filter(pk=first.pk).update(state="succeeded", phase=None, finished_at=first.due_at)
        connection.close()

    def overtaken():
        chosen = choose()
        with ThreadPoolExecutor(1) as other:
            other.submit(end_the_first).result()
        return chosen

    monkeypatch.setattr(dry_runs, "_runs_naming_queues", overtaken)
    assert "+ paused_queues[mail]" in apply(paused_queues=[{"name": "mail"}])
