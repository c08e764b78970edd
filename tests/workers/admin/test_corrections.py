"""Running and retrying with other params."""

import json

import pytest

from schedulers import db, stats
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.operations import runs, schedules
from tests.support.admin import EXECUTIONS, SCHEDULERS, words
from tests.support.api import client_for


@pytest.fixture
def failing(make, sim):
    """A scheduler with a misspelt key, and a dead letter for each of two days."""

    def create(name):
        params = {"fail": "it broke", "dya": "{{date}}", "file": {"name": "{{date}}.csv", "format": "CVS"}}
        scheduler = make("admin-stages", name=name, params=params)
        runs.run_many(scheduler, [{"at": "2030-01-05"}, {"at": "2030-01-06"}])
        sim.run()
        return scheduler

    return create


def fixed(day):
    return {"day": day, "file": {"name": f"{day}.csv", "format": "CSV"}}


def params_of(scheduler):
    return [run.params for run in scheduler.executions.order_by("pk")]


def test_correcting_a_cause_shows_each_change_first_and_touches_no_other_scheduler(admin, failing):
    sales, stock = failing("sales"), failing("stock")
    untouched, causes = params_of(stock), {cause.scheduler_id: cause for cause in stats.dead_letter_causes()}
    assert [causes[scheduler.pk].count for scheduler in (sales, stock)] == [2, 2]
    assert "several schedulers" in words(admin.send(EXECUTIONS, action="correct", select_across="1"))

    asked = admin.send(f"{EXECUTIONS}?like={causes[sales.pk].example_id}", action="correct", select_across="1")
    assert "This changes 2 executions 2 of sales" in words(asked)
    shown = admin.confirm(asked, params="{}")
    shown = admin.confirm(shown, params=json.dumps(fixed("2030-01-06")), previewed=shown.context["digest"])
    assert "Nothing was retried" in words(shown) and '"day": "2030-01-05"' in words(shown)
    admin.confirm(shown, previewed=shown.context["digest"], on_scheduler="on")
    assert params_of(sales) == [fixed("2030-01-05"), fixed("2030-01-06")]
    assert schedules.get(sales).params == fixed("{{date}}")
    assert params_of(stock) == untouched and stock.executions.filter(state="failed").count() == 2


def test_a_retry_runs_what_the_box_holds_and_changes_the_scheduler_only_if_asked_and_retried(admin, failing):
    sales = failing("sales")
    first, second = (f"{EXECUTIONS}{run.pk}/correct/" for run in sales.executions.order_by("pk"))
    admin.save(first, params='{"day": "{{date}}"}')
    assert "Only a failed execution" in words(admin.submit(first, params="{}", on_scheduler="on"))
    assert schedules.get(sales).params == sales.params
    admin.save(second, params=json.dumps(fixed("2030-01-06")), on_scheduler="on")
    assert params_of(sales) == [{"day": "2030-01-05"}, fixed("2030-01-06")]
    assert schedules.get(sales).params == fixed("{{date}}")


def test_a_retry_is_in_no_wider_transaction_and_none_is_made_if_the_scheduler_refuses(admin, failing, monkeypatch):
    sales, retry, wrapped = failing("sales"), runs.retry_many, []
    monkeypatch.setattr(runs, "retry_many", lambda *a, **k: wrapped.append(db.in_transaction()) or retry(*a, **k))
    form = f"{EXECUTIONS}{sales.executions.first().pk}/correct/"
    Scheduler.objects.update(schedule="junk")
    assert "schedule" in words(admin.submit(form, params="{}", on_scheduler="on")) and not wrapped
    Scheduler.objects.update(schedule=None)
    admin.save(form, params="{}", on_scheduler="on")
    assert wrapped == [False]


def test_a_run_has_what_the_box_holds(admin, make):
    scheduler = make(params={"group": "everybody", "day": "{{date}}"})
    form = f"{SCHEDULERS}{scheduler.pk}/run-with/"
    assert "Must be a JSON object" in words(admin.submit(form, params="[]"))
    admin.save(form, params="")
    admin.save(form, params='{"day": "{{date}}"}', on_scheduler="on")
    assert params_of(scheduler) == [{}, {"day": "2030-01-07"}]
    assert schedules.get(scheduler).params == {"day": "{{date}}"}


def test_saving_a_runs_params_keeps_what_somebody_else_changed_meanwhile(admin, make):
    scheduler = make(params={"dya": 1, "region": "eu"})
    form = f"{SCHEDULERS}{scheduler.pk}/run-with/"
    stale = admin.boxes(form)
    schedules.update(scheduler, {"params": {"dya": 1, "region": "us", "batch": 5}})
    admin.send(form, stale, params='{"day": 1, "region": "eu"}', on_scheduler="on")
    assert params_of(scheduler) == [{"day": 1, "region": "eu"}]
    assert schedules.get(scheduler).params == {"day": 1, "region": "us", "batch": 5}


def test_the_api_merges_unless_an_editor_asks_to_replace(failing):
    sales, editor = failing("sales"), client_for("editor")
    run = f"/schedulers/{sales.pk}/run"
    retries = [f"/executions/{execution.pk}/retry" for execution in sales.executions.all()]
    for merging, replacing in ((run, run), retries):
        assert client_for("operator").post(replacing, {"replace_params": True}).status_code == 403
        assert editor.post(merging, {"params": {"a": 1}}).json()["params"].keys() == {*sales.params, "a"}
        assert editor.post(replacing, {"params": {"a": 1}, "replace_params": True}).json()["params"] == {"a": 1}


def test_a_deleted_schedulers_dead_letters_are_not_offered_for_a_retry(admin, failing):
    gone = failing("gone")
    chosen = list(SchedulerExecution.objects.values_list("pk", flat=True))
    schedules.delete(gone)
    page = admin.read(f"{EXECUTIONS}dead-letters/")
    assert "Dismiss all" in page and "Retry" not in page
    assert "Nothing was changed" in words(admin.send(EXECUTIONS, action="retry", _selected_action=chosen))
    failing("kept")
    for action in ("retry", "correct"):
        assert "changes 2 executions 2 of kept" in words(admin.send(EXECUTIONS, action=action, select_across="1"))
