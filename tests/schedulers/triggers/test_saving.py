import pytest
from django.core.exceptions import ValidationError
from django.db import connection
from django.test.utils import CaptureQueriesContext

from schedulers import db, why
from schedulers.errors import Conflict
from schedulers.models import Scheduler, Trigger, Watcher, Worker
from schedulers.operations import deferred_checks, definitions, schedules, stages
from schedulers.triggers import graph
from tests.support.triggers import after

EVENT = {"type": "event", "name": "go"}


@pytest.fixture
def stepped(db):
    return Worker.objects.create(name="etl", steps=[{"name": name, "handler": "noop"} for name in ("extract", "load")])


def test_triggers_are_read_back_as_they_were_given(make):
    given = [after(make(), on="any"), EVENT, {"type": "time", "schedule": "0 6 * * *"}]
    scheduler = make(triggers=given)
    assert schedules.values_of(schedules.get(scheduler.pk))["triggers"] == given
    schedules.update(scheduler, {"triggers": []})
    assert schedules.get(scheduler.pk).triggers is None
    assert not Trigger.objects.exists()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"triggers": [{"type": "moon"}]}, "Condition 1: type: Must be one of job"),
        ({"triggers": [EVENT, {"type": "job", "scheduler_id": 987654}]}, "Condition 2: scheduler_id: There is no"),
        ({"triggers": [{"type": "job", "scheduler_id": [1]}]}, "scheduler_id: Must be a valid integer"),
        ({"triggers": [{"type": "watcher", "watcher_id": 987654}]}, "There is no watcher"),
        ({"triggers": [{"type": "event", "nam": "x"}]}, "Did you mean name"),
        ({"triggers": [{"type": "process", "step": "load"}]}, "either scheduler_id or app"),
        ({"triggers": [{"type": "time", "schedule": "61 * * * *"}]}, "Condition 1: schedule:"),
        ({"triggers": [EVENT, EVENT]}, "repeats an earlier one"),
        ({"triggers": [{"type": "event", "name": str(n)} for n in range(101)]}, "at most 100"),
        ({"triggers": [EVENT], "schedule": "@daily"}, "add a time condition"),
        ({"triggers": [EVENT], "once_per_period": True}, "Needs a time condition"),
        ({"triggers": [EVENT], "stage": "development"}, "by hand only"),
        ({"schedule": "@daily", "stage": "development"}, "Promote it"),
    ],
)
def test_bad_triggers_are_refused_with_the_cause(make, fields, words):
    with pytest.raises(ValidationError, match=words):
        make(**fields)
    assert not Trigger.objects.exists()


def test_a_mistyped_step_is_refused_with_the_real_ones(make, stepped):
    with pytest.raises(ValidationError, match="Its steps are extract, load"):
        make(triggers=[{"type": "process", "scheduler_id": make(worker_id=stepped.pk).pk, "step": "laod"}])


def test_promoting_is_one_action_that_can_bring_a_schedule(make):
    promoted = stages.promote(make(stage="development"), {"schedule": "0 8 * * *"})
    assert promoted.stage == "production" and promoted.next_run_at


def test_a_cycle_is_refused_with_its_path(make):
    a = make(name="a")
    c = make(name="c", triggers=[after(make(name="b", triggers=[after(a)]), on="failure")])
    with pytest.raises(ValidationError, match="a → b → c → a"):
        schedules.update(a, {"triggers": [after(c)]})
    with pytest.raises(ValidationError, match="a → a"):
        schedules.check({"triggers": [after(a)]}, a)


def test_a_cycle_through_the_steps_of_an_app_is_refused(make, stepped):
    listener = make(name="listener", app="etl", triggers=[{"type": "process", "app": "etl", "step": "load"}])
    with pytest.raises(ValidationError, match="loader → listener → loader"):
        make(name="loader", app="etl", worker_id=stepped.pk, triggers=[after(listener)])
    outsider = make(name="outsider", worker_id=stepped.pk, triggers=[after(listener)])
    with pytest.raises(ValidationError, match="outsider → listener → outsider"):
        schedules.update(outsider, {"app": "etl"})


@pytest.mark.parametrize("by_app", [False, True])
def test_a_step_that_others_follow_cannot_be_renamed(make, stepped, by_app):
    upstream = make(app="etl", worker_id=stepped.pk)
    whose = {"app": "etl"} if by_app else {"scheduler_id": upstream.pk}
    listener = make(name="listener", triggers=[{"type": "process", "step": "load", **whose}])
    stepped.steps[1]["name"] = "store"
    with pytest.raises(ValidationError, match="'load' is still used by listener"):
        definitions.save(stepped)
    with deferred_checks.held() as run_checks:
        definitions.save(stepped)
        schedules.update(listener, {"triggers": [{"type": "process", "step": "store", **whose}]})
        run_checks()


def test_a_scheduler_cannot_stop_running_a_step_that_others_follow(make, stepped):
    upstream = make(name="etl", worker_id=stepped.pk)
    listener = make(name="listener", triggers=[{"type": "process", "step": "load", "scheduler_id": upstream.pk}])
    other = Worker.objects.create(name="other", command=["true"])
    for change in ({"steps": ["extract"]}, {"worker_id": other.pk}):
        with pytest.raises(ValidationError, match="'load' of etl is still used by listener"):
            schedules.update(upstream, change)
    assert schedules.update(upstream, {"steps": ["load"]}).worker_id == stepped.pk

    Scheduler.objects.filter(pk=upstream.pk).update(steps=["extract"])
    assert "etl no longer has that step" in str(why.explain(listener.pk).findings)
    db.query(f"DELETE FROM {db.table(Scheduler)} WHERE id = {upstream.pk}")
    assert "can never happen" in str(why.explain(listener.pk).findings)


def test_what_others_depend_on_cannot_be_deleted(make):
    load, watcher = make(name="load"), Watcher.objects.create(name="inbox", location="/nowhere")
    report = make(name="report", triggers=[after(load), {"type": "watcher", "watcher_id": watcher.pk}])
    with pytest.raises(Conflict, match="load still triggers report"):
        schedules.delete(load)
    with pytest.raises(Conflict, match="inbox is still used by report"):
        definitions.delete(watcher)
    schedules.delete(report)
    schedules.delete(load)
    definitions.delete(watcher)


def test_a_list_of_dependents_is_stored_without_a_query_for_each(make):
    load = make()
    with CaptureQueriesContext(connection) as queries:
        schedules.create_many([{"worker_id": load.worker_id, "triggers": [after(load), EVENT]}] * 200)
    assert len([q for q in queries if "INSERT" not in q["sql"] or "schedulers_" in q["sql"]]) < 16
    assert Trigger.objects.count() == 400


def test_the_graph_shows_both_directions(make, stepped):
    load = make(name="load", app="etl", worker_id=stepped.pk, triggers=[EVENT])
    report = make(name="report", triggers=[{"type": "process", "app": "etl", "step": "load"}])
    make(name="mail", triggers=[after(report)])
    around = graph.around(report)
    assert {node.label: level for node, level in around.levels.items()} == {
        "go": -2,
        "load": -1,
        "report": 0,
        "mail": 1,
    }
    assert ("load", "report", "step load") in [
        (e.source.label, e.target.label, e.label) for e in graph.around(load).edges
    ]
