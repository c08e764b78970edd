import json

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError
from django.db import connection
from django.test.utils import CaptureQueriesContext

from schedulers.models import AuditEntry, DataSource, Origin, Scheduler, SchedulerExecution, Watcher, Worker
from schedulers.operations import schedules
from schedulers.watchers import editing
from workers.models import AlertRule

NOOP = {"name": "noop", "handler": "noop"}


def document(*schedulers, **sections):
    return {"workers": [NOOP], "schedulers": [{"worker": "noop", **s} for s in schedulers], **sections}


def names():
    return sorted(Scheduler.objects.values_list("name", flat=True))


def test_applying_twice_changes_nothing_and_moves_no_next_run(onbeat, write, sim):
    path = write(
        "a.json",
        document(
            {"name": "cron", "schedule": " 0 8 * * * ", "timezone": "utc", "jitter": 5},
            {"name": "form", "every": {"unit": "day", "time": "8:00 AM"}, "timezone": "europe/berlin"},
            {"name": "date", "date_time": "2030-01-07 08:00", "params": None, "triggers": []},
            calendars=[{"name": "us", "country": "us"}],
        ),
    )
    assert onbeat("apply", path).endswith("5 created, 0 updated, 0 deleted, 0 unchanged.\n")
    before = list(Scheduler.objects.values()), AuditEntry.objects.count()
    sim.jump(3600)
    assert onbeat("apply", path) == "0 created, 0 updated, 0 deleted, 5 unchanged.\n"
    assert (list(Scheduler.objects.values()), AuditEntry.objects.count()) == before


def test_unchanged_definitions_cost_no_query_each(onbeat, write):
    User.objects.create(username="owner")

    def queries(count):
        each = {"every": {"unit": "hour"}, "end_at": "2040-01-01", "timezone": "asia/tokyo", "created_by": "owner"}
        rows = [{"name": f"s{n}", "worker": f"w{n}", **each} for n in range(count)]
        rows += [{"name": f"t{n}", "triggers": [{"type": "job", "scheduler": f"s{n}"}]} for n in range(count)]
        rules = [{"event": "failed", "scheduler": f"s{n}"} for n in range(count)]
        workers = [NOOP, *({"name": f"w{n}", "command": ["true"]} for n in range(count))]
        onbeat("apply", path := write("a.json", document(*rows, workers=workers, alert_rules=rules)))
        with CaptureQueriesContext(connection) as seen:
            onbeat("apply", path)
        return len(seen)

    assert queries(2) == queries(20)


def test_changed_schedulers_cost_no_query_each_and_a_bad_one_is_named(onbeat, write):
    def apply(count, **fields):
        rows = [{"name": f"s{n}", "schedule": "0 8 * * *", **fields} for n in range(count)]
        with CaptureQueriesContext(connection) as seen:
            onbeat("apply", write("a.json", document(*rows)))
        return len(seen)

    apply(20)
    assert apply(2, queue="a", timezone="Asia/Tokyo") >= apply(20, queue="b", timezone="Europe/Berlin")
    assert set(Scheduler.objects.values_list("queue", "next_run_at__hour", "unplanned")) == {("b", 7, 0)}
    with pytest.raises(CommandError, match=r"s1.*schedule"):
        onbeat("apply", write("a.json", document({"name": "s0"}, {"name": "s1", "schedule": "61 * * * *"})))
    assert not Scheduler.objects.filter(schedule=None).exists()


def test_a_dry_run_prints_the_difference_and_stores_nothing(onbeat, write):
    path = write("a.json", document({"name": "a", "schedule": "0 8 * * *", "queue": "slow"}, {"name": "gone"}))
    onbeat("apply", path)
    before = list(Scheduler.objects.values()), list(Origin.objects.values())
    write("a.json", document({"name": "a", "schedule": "0 9 * * *"}, {"name": "new"}))
    assert onbeat("apply", path, "--dry-run", "--prune").splitlines() == [
        "~ schedulers[a]",
        '    - schedule: "0 8 * * *"',
        '    + schedule: "0 9 * * *"',
        '    - queue: "slow"',
        "+ schedulers[new]",
        '    + name: "new"',
        '    + worker: "noop"',
        "- schedulers[gone]",
        "1 to create, 1 to update, 1 to delete, 1 unchanged. Nothing was changed.",
    ]
    assert (list(Scheduler.objects.values()), list(Origin.objects.values())) == before


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("schedule: 61 * * * *", r"b.yaml:3: schedulers\[bad\].schedule: In the minute field"),
        ("shedule: x", r"b.yaml:3: .*Did you mean schedule\?"),
        ("calendar: none", r"b.yaml:3: schedulers\[bad\].calendar: There is no calendar named 'none'"),
        ("timezone: Mars", r"b.yaml:3: .*not a time zone"),
        ("triggers: [{type: job, scheduler: bad}]", "b.yaml:3: .*cycle: bad → bad"),
        ("triggers: [7]", "b.yaml:3: .*triggers"),
        ("worker_id: 1", "b.yaml:2: .*not both"),
        ("name: again", "b.yaml:3: name: Already given on line 1"),
        ("x: 1\n---\nname: Good\nworker: noop", r"b.yaml:5: .*Already defined at .*a.json:\d+"),
        ("x: 1\n---\nworker: noop", "b.yaml:5: .*Needs a name"),
        ("x: 1\n---\nshedulers: []", r"b.yaml:5: shedulers: Unknown section. Did you mean schedulers\?"),
    ],
)
def test_an_error_gives_the_file_the_place_and_the_cause_and_nothing_is_stored(onbeat, write, fields, message):
    write("d/a.json", document({"name": "good"}))
    path = write("d/b.yaml", f"name: bad\nworker: noop\n{fields}\n")
    with pytest.raises(CommandError, match=message):
        onbeat("apply", path.parent)
    assert not Worker.objects.exists()
    assert not Scheduler.objects.exists()


def test_pruning_touches_only_what_came_from_that_source(onbeat, write, make, tmp_path):
    make(name="by hand")
    onbeat("apply", write("jobs-2/x.json", {"name": "other", "worker": "noop"}))
    write("jobs/up.json", {"workers": [{"name": "w", "command": ["true"]}], "schedulers": [{"worker": "w"}]})
    write("jobs/down.json", {"worker": "w", "triggers": [{"type": "job", "scheduler": "up"}]})
    kept = write("jobs/deep/kept.json", {"worker": "noop"})
    onbeat("apply", tmp_path / "jobs")
    for name in ("up", "down"):
        (tmp_path / f"jobs/{name}.json").unlink()
    assert "0 deleted" in onbeat("apply", kept, "--prune")
    assert "up is no longer in the files" in onbeat("apply", tmp_path / "jobs")
    assert "3 deleted" in onbeat("apply", tmp_path / "jobs", "--prune")
    assert names() == ["by hand", "kept", "other"]


def test_a_named_source_is_the_same_from_any_folder(onbeat, write):
    onbeat("apply", write("build1/a.json", document({"name": "a"}, {"name": "b"})), "--source", "shop")
    onbeat("apply", write("build2/a.json", document({"name": "a"})), "--source", "shop", "--prune")
    assert names() == ["a"]


def test_what_is_still_used_is_not_pruned_and_nothing_is_applied(onbeat, write, make):
    onbeat("apply", path := write("a.json", document({"name": "a"})))
    make(name="by hand")
    with pytest.raises(CommandError, match="still used by by hand"):
        onbeat("apply", write(path.name, {"schedulers": []}), "--prune")
    assert names() == ["a", "by hand"]


def test_a_pause_is_undone_only_if_the_file_says_so(onbeat, write, tmp_path):
    def status_after(**fields):
        watcher = {"name": "w", "location": str(tmp_path), **fields}
        onbeat("apply", write("a.json", document({"name": "a", "schedule": "@daily", **fields}, watchers=[watcher])))
        return {Scheduler.objects.get().status, Watcher.objects.get().status}

    status_after(status=True)
    schedules.update("a", {"status": False, "paused_until": "2031-01-01"})
    editing.switch(Watcher.objects.get(), False)
    assert status_after(timezone="Asia/Tokyo") == {False}
    assert status_after(status=True) == {True}
    assert Scheduler.objects.get().paused_until.year == 2031
    assert status_after(status=False) == {False}
    assert status_after() == {True}


def test_a_file_without_a_name_is_named_after_itself_and_makes_no_duplicate(onbeat, write):
    text = '// daily.json\n{"worker_id": %d, "schedule": "0 %d * * *", "status": true, "params": { /* ... */ }%s}'
    worker = Worker.objects.create(**NOOP)
    onbeat("apply", write("daily.json", text % (worker.pk, 8, "")))
    onbeat("apply", write("daily.json", text % (worker.pk, 9, "")))
    assert list(Scheduler.objects.values_list("name", "schedule")) == [("daily", "0 9 * * *")]
    onbeat("apply", write("daily.json", text % (worker.pk, 9, ', "name": "sales"')))
    assert names() == ["sales"]


def test_what_has_run_its_course_is_stored_and_never_fires(onbeat, write, sim):
    old = [{"name": "date", "date_time": "2025-12-15T15:00:00.000Z"}]
    old.append({"name": "ended", "schedule": "* * * * *", "end_at": "2029-01-01"})
    assert onbeat("apply", write("a.json", document(*old))).count("will never fire") == 2
    schedules.pause("date")
    schedules.resume("date")
    sim.advance(120)
    assert not SchedulerExecution.objects.exists()


def test_a_dependency_can_be_reversed_and_a_step_renamed_in_one_go(onbeat, write):
    def files(first, second, step):
        after = {"name": second, "triggers": [{"type": "job", "scheduler": first}]}
        worker = {"name": "noop", "steps": [{"name": step, "command": ["true"]}]}
        return write("a.json", document(after, {"name": first}, {"name": "c", "steps": [step]}, workers=[worker]))

    onbeat("apply", files("a", "b", "load"))
    onbeat("apply", files("b", "a", "import"))
    assert schedules.get("a").triggers == [{"type": "job", "scheduler_id": schedules.get("b").pk}]
    assert (schedules.get("b").triggers, schedules.get("c").steps) == (None, ["import"])


def test_a_step_can_be_followed_as_its_scheduler_is_given_the_worker_that_has_it(onbeat, write):
    workers = [{"name": step, "steps": [{"name": step, "command": ["true"]}]} for step in ("old", "new")]
    for step in ("old", "new"):
        follower = {"name": "b", "worker": "old", "triggers": [{"type": "process", "scheduler": "a", "step": step}]}
        onbeat("apply", write("a.json", document({"name": "a", "worker": step}, follower, workers=workers)))
        assert schedules.get("b").conditions.get().step == step


def test_a_form_and_an_expression_can_replace_each_other(onbeat, write):
    for fields in ({"schedule": "0 8 * * *"}, {"every": {"unit": "day", "time": "8:00"}}, {"schedule": "0 8 * * *"}):
        onbeat("apply", write("a.json", document({"name": "a", **fields})))
        assert (schedules.get("a").schedule, schedules.get("a").every) == ("0 8 * * *", fields.get("every"))


def test_an_edited_alert_rule_is_updated_and_one_made_by_hand_is_left(onbeat, write):
    AlertRule.objects.create(event="failed", deliver_to={"email": ["hand@example.com"]})
    for address in ("a@example.com", "b@example.com"):
        onbeat("apply", write("a.json", {"alert_rules": [{"event": "failed", "deliver_to": {"email": [address]}}]}))
    found = [rule.deliver_to["email"] for rule in AlertRule.objects.order_by("pk")]
    assert found == [["hand@example.com"], ["b@example.com"]]


def test_a_secret_comes_from_the_environment_and_is_never_printed(onbeat, write, monkeypatch):
    path = write("a.json", {"data_sources": [{"name": "dw", "url": {"env": "DW_URL"}}]})
    with pytest.raises(CommandError, match="Set the environment variable DW_URL"):
        onbeat("apply", path)
    printed = ""
    for password in ("hunter1", "hunter2"):
        monkeypatch.setenv("DW_URL", f"postgres://u:{password}@db.example.com/dw")
        printed += onbeat("apply", path, "--dry-run") + onbeat("apply", path, "--json") + onbeat("export")
    monkeypatch.delenv("DW_URL")
    assert json.loads(onbeat("apply", path, "--json"))["changes"] == []
    assert "hunter2" in DataSource.objects.get().url
    assert "hunter" not in printed + str(list(AuditEntry.objects.values()))


@pytest.mark.parametrize(
    ("kept", "chosen", "message"),
    [
        (["dump"], None, r"a\.json:5: workers\[noop\]\.steps: In noop, the step 'load' is still used by after"),
        (["dump", "load"], ["dump"], r"a\.json:\d\d: schedulers\[etl\]\.steps: The step 'load' of etl is still used"),
    ],
)
def test_a_removed_step_that_others_follow_is_an_error_with_its_place(onbeat, write, kept, chosen, message):
    def files(steps, chosen, other):
        worker = {"name": "noop", "steps": [{"name": step, "command": ["true"]} for step in steps]}
        after = {"name": "after", "triggers": [{"type": "process", "scheduler": "etl", "step": "load"}]}
        rows = {"name": "other", "steps": other}, {"name": "etl", "steps": chosen}, after
        return write("a.json", document(*rows, workers=[worker]))

    onbeat("apply", files(["dump", "load"], None, None))
    with pytest.raises(CommandError, match=message):
        onbeat("apply", files(kept, chosen, ["dump"]))


def test_an_edited_calendar_moves_its_schedulers(onbeat, write):
    daily = {"name": "daily", "schedule": "0 9 * * *", "calendar": "office"}
    for closed, day in ([], 7), (["01-07"], 8):
        onbeat("apply", write("a.json", document(daily, calendars=[{"name": "office", "closed_dates": closed}])))
        assert schedules.get("daily").next_run_at.day == day


def test_the_later_of_two_applies_at_once_says_why_it_is_refused(onbeat, write, sim, monkeypatch):
    onbeat("apply", write("a.json", document({"name": "a"})))
    # As if the other had replaced the origins after this one read them.
    monkeypatch.setattr("schedulers.definition_files.applying._forget", lambda ids, context: None)
    with pytest.raises(CommandError, match="another apply has just changed"):
        onbeat("apply", write("b.json", document({"name": "a", "queue": "other"})))
    assert Scheduler.objects.get().queue == "default"
