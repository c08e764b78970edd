"""Keys, rates and limits on the pages and in the forms."""

import io
import json

import pytest
from django.core.management import call_command

from schedulers import client
from schedulers.admin import executions
from schedulers.admin.scheduler.form import SchedulerForm
from schedulers.models import ConcurrencyLimit, Reminder, Scheduler, Worker
from schedulers.operations import queues, runs, schedules
from schedulers.operations.fields import SchedulerFields
from tests.support.admin import EXECUTIONS, MARKUP, SCHEDULERS, words
from tests.support.api import client_for
from tests.support.pipelines import started
from workers import Snooze, handler

QUEUES, LIMITS = "/admin/schedulers/process/", "/admin/schedulers/concurrencylimit/"
FLOW = {"key": "tenant", "concurrency": 2, "rate": "10/s", "debounce": 30, "expires": 600}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"key": "tenant", "concurrency": 1}, f"waits because the key {MARKUP} has 1 run going, and may have 1."),
        ({"key": "tenant", "rate": "1/h"}, f"waits because the key {MARKUP} has used its rate of 1/h until"),
        ({"rate": "1/h"}, "waits because the same scheduler has used its rate of 1/h until"),
        ({"limit": "sized"}, "waits for room under the limit sized, of which 1 of 1 are taken."),
        ({"limit": "paced"}, "waits because the limit paced has used its rate of 1/h until"),
    ],
)
def test_the_runs_page_and_the_queues_page_say_what_holds_a_run_back(admin, sim, options, said):
    ConcurrencyLimit.objects.create(name="sized", size=1)
    ConcurrencyLimit.objects.create(name="paced", rate="1/h")
    runs = client.trigger_many(handler("held", **options)(lambda job: None), [{"tenant": MARKUP}] * 3)
    sim.claim()
    for url, subject in ((f"{EXECUTIONS}{runs[1].pk}/", "This run"), (QUEUES, f"held 2 #{runs[1].pk}")):
        response = admin.get(url)
        assert f"{subject} {said}" in words(response) and MARKUP[:10] not in response.text
    assert "paced at most 1/h," in admin.read(QUEUES)


def test_the_queues_page_lists_the_keys_with_the_most_waiting_first(admin, sim):
    sync = handler("sync", key="tenant", concurrency=1)(lambda job: None)
    client.trigger_many(sync, [{"tenant": "small"}] * 2 + [{"tenant": "large"}] * 4)
    list(iter(sim.claim, None))
    due = "the next was due now sync default"
    assert f"large {due} 3 1 of 1 small {due} 1 1 of 1" in admin.read(QUEUES)
    assert admin.read(EXECUTIONS).count("Waiting under the key large.") == 3


def test_a_snooze_shows_in_the_history_as_no_failure(admin, sim, monkeypatch):
    @handler("poll")
    def poll(job):
        if job.attempt == 1:
            raise Snooze(30)

    page = f"{EXECUTIONS}{started(sim, poll).pk}/"
    assert "This run has snoozed until" in admin.read(page)
    assert "Snoozed." in admin.read(EXECUTIONS) and "retried" not in admin.read(EXECUTIONS)
    sim.advance(31)
    text = admin.read(page)
    assert "Snoozed for 30 s. Snoozed" in text and "Retries 0" in text and "Traceback" not in text
    monkeypatch.setattr(executions, "ATTEMPTS_SHOWN", 1)
    assert "Only the last 1 are shown. 2." in admin.read(page)


def test_every_field_of_a_scheduler_has_a_box():
    """Saving the form would reset one that had none."""
    unboxed = {
        name for name in SchedulerFields.model_fields if name.removesuffix("_id") not in SchedulerForm.base_fields
    }
    assert unboxed == {"every", "stay_alive", "triggers"}


@pytest.mark.parametrize("unique", [None, False, True, ["document", "tenant"]])
def test_saving_the_form_untouched_keeps_flow_control(admin, make, unique):
    scheduler = make(**FLOW, unique=unique)
    admin.save(f"{SCHEDULERS}{scheduler.pk}/change/")
    assert schedules.values_of(schedules.get(scheduler)) == schedules.values_of(scheduler)


def test_flow_control_is_set_on_the_form_and_shown_on_the_page(admin, make):
    page = f"{SCHEDULERS}{make().pk}/"
    assert "Rate: " in words(admin.submit(f"{page}change/", rate="fast"))
    assert "Unique by: Name at least one param" in words(admin.submit(f"{page}change/", duplicates="some"))
    admin.save(f"{page}change/", **FLOW, duplicates="some", unique="document, tenant")
    assert (
        "Key tenant Concurrency 2 at once for each key Rate 10/s for each key Unique by document, tenant "
        "Debounce 30 s Expires after 10 min"
    ) in admin.read(page)


def test_a_limit_with_only_a_rate_is_made_and_shown_for_the_handler_that_names_it(admin):
    assert "Rate: " in words(admin.submit(f"{LIMITS}add/", name="vendor", rate="fast"))
    assert "vendor 10/s 0 0" in words(admin.save(f"{LIMITS}add/", name="vendor", rate="10/s"))
    run = client.trigger(handler("enrich", limit="vendor", queue="slow")(lambda job: None))
    assert "Queue slow Limit vendor, 10/s Overlap" in admin.read(f"{SCHEDULERS}{run.scheduler_id}/")


def test_a_conditions_match_is_kept_edited_and_removed(admin, make):
    conditions = [
        {"type": "event", "name": "paid", "match": {"region": "eu", "late": False}},
        {"type": "job", "scheduler_id": make().pk, "match": {"rows": 0}},
    ]
    scheduler = make(triggers=conditions)
    form = f"{SCHEDULERS}{scheduler.pk}/change/"
    admin.save(form)
    assert schedules.get(scheduler).triggers == conditions
    assert "Must be" in words(admin.submit(form, **{"triggers-0-match": "[1]"}))
    admin.save(form, **{"triggers-0-match": '{"region": "us"}', "triggers-1-match": ""})
    assert [row.get("match") for row in schedules.get(scheduler).triggers] == [{"region": "us"}, None]


def test_schedulers_are_filtered_by_the_queue_that_their_runs_go_to(admin, make):
    gpu = Worker.objects.create(name="gpu", command=["true"])
    broken = Worker.objects.create(name="broken", command=["true"])
    reminder = Reminder.objects.create(name="note", subject="Note", message="Note")
    note = make()
    queues = {
        "gpu": [make(worker_id=gpu.pk), make(queue="gpu")],
        "mail": [make(worker_id=gpu.pk, queue="mail")],
        "default": [note, make(worker_id=broken.pk)],
        "other": [],
    }
    Scheduler.objects.filter(pk=note.pk).update(worker=None, reminder=reminder)
    Worker.objects.filter(pk=gpu.pk).update(defaults={"queue": "gpu"})
    Worker.objects.filter(pk=broken.pk).update(defaults=["queue"])
    api = client_for("viewer")
    for queue, schedulers in queues.items():
        ids, printed = {scheduler.pk for scheduler in schedulers}, io.StringIO()
        call_command("schedulers", "--queue", queue, "--json", stdout=printed)
        assert {row["id"] for row in json.loads(printed.getvalue())} == ids
        assert {row["id"] for row in api.get(f"/schedulers?queue={queue}").json()["results"]} == ids
        assert {row.pk for row in admin.get(SCHEDULERS, {"queue": queue}).context["listed"].rows} == ids


def test_a_run_in_a_paused_queue_is_not_said_to_lack_a_celery_worker(admin, make, sim, alive):
    runs.run(make(queue="gpu"))
    sim.tick()
    queues.pause("gpu")
    assert "Waiting in the queue gpu." in admin.read(EXECUTIONS)
