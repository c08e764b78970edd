"""The lists, and the buttons that an operator presses."""

import re
from datetime import timedelta
from html import escape

from schedulers.admin import logs
from schedulers.admin.scheduler import many
from schedulers.models import AuditEntry, LogChunk, PausedQueue, Scheduler, SchedulerExecution, Worker
from schedulers.operations import queues, runs, schedules
from tests.support.admin import EXECUTIONS, SCHEDULERS, Visitor, words
from tests.support.triggers import after

DEAD_LETTERS = f"{EXECUTIONS}dead-letters/"


def listed(response):
    return [row.pk for row in response.context["listed"].rows]


def states():
    return list(SchedulerExecution.objects.order_by("pk").values_list("state", flat=True))


def test_the_dashboard_puts_trouble_before_what_runs(admin, made):
    page = admin.read("/admin/")
    order = [
        "No beat is ticking",
        "1 scheduler is failing",
        "1 dead letter",
        "Running now",
        "Failed today 1",
        "Next 24",
    ]
    assert sorted(order, key=page.index) == order


def test_the_pages_of_a_job_that_loses_its_slots_do_not_say_that_all_is_well(admin, make, sim, alive):
    alive.queues = ["default"]
    alive.save()
    scheduler = make(schedule="* * * * *", queue="gpu")
    assert "All is well" in admin.read("/admin/")
    for _ in range(4):
        sim.jump(60)
        sim.tick()
    queues.pause("default")
    runs.run(make())
    dashboard = admin.read("/admin/")
    assert "1 scheduler is losing slots" in dashboard and "is paused" in dashboard and "All is well" not in dashboard
    why = admin.read(f"{SCHEDULERS}{scheduler.pk}/?at=2030-01-07T08:00").split("Why did this not run?")[1]
    assert "no Celery worker served" in why and why.count("✓") == 2


def test_the_list_says_when_and_is_narrowed_by_search_and_filters(admin, make, sim):
    idle = make(name="archive", schedule="0 9 * * 1-5", timezone="Asia/Tokyo", status=False)
    busy = make("fail", name="sync orders", schedule="0 9 * * *", timezone="Asia/Tokyo", app="etl", max_retries=0)
    runs.run(busy)
    sim.run()
    page = admin.get(SCHEDULERS)
    assert "Tue 8 Jan, 09:00 JST" in words(page) and "Monday" in words(page) and 'class="is-failed"' in page.text
    for query in ("q=ORDERS+sync", f"q={busy.pk}", "state=failing", "app=etl", "activity=day"):
        assert listed(admin.get(f"{SCHEDULERS}?{query}")) == [busy.pk], query
    for query in ("activity=idle", "state=paused", f"worker_id={idle.worker_id}"):
        assert listed(admin.get(f"{SCHEDULERS}?{query}")) == [idle.pk], query


def test_a_cause_in_the_address_must_be_an_id(admin):
    refused = admin.get(f"{EXECUTIONS}?like=x")
    assert refused.status_code == 400 and "like must be an id" in words(refused)


def test_paging_reaches_every_row_once_in_both_directions(admin, make):
    scheduler, other = make(), make()
    ids = sorted((run.pk for run in runs.run_many(scheduler, [{}] * 105)), reverse=True)
    runs.run(other)

    def turn(page, direction):
        return admin.get(EXECUTIONS + re.search(f'rel="{direction}" href="(.*?)"', page.text)[1].replace("&amp;", "&"))

    first = admin.get(EXECUTIONS, {"scheduler_id": scheduler.pk})
    second = turn(first, "next")
    third = turn(second, "next")
    assert listed(first) + listed(second) + listed(third) == ids
    assert listed(turn(third, "prev")) == listed(second)
    assert 'rel="next"' not in third.text and 'rel="prev"' not in turn(second, "prev").text


def test_the_list_shows_the_queue_and_priority_and_the_handlers_where_those_apply(admin, make):
    make(queue="reports", priority=7)
    Worker.objects.filter(pk=make("fail").worker_id).update(defaults={"queue": "gpu", "priority": 3})
    page = admin.read(SCHEDULERS)
    assert "reports 7" in page and "gpu handler's 3 handler's" in page


def test_bulk_actions_reach_the_chosen_or_all_that_match_and_report_refusals(make, monkeypatch):
    good, bad, other = make(app="etl"), make(app="etl", name="spoilt"), make()
    operator = Visitor("operator")
    asked = operator.send(f"{SCHEDULERS}?app=etl", action="pause", select_across="1")
    assert f"This changes 2 schedulers spoilt {good}" in words(asked)
    schedules.update(other, {"app": "etl"})
    operator.confirm(asked)
    assert list(Scheduler.objects.filter(status=True)) == [other]
    Scheduler.objects.filter(pk=bad.pk).update(schedule="junk")
    said = words(operator.send(SCHEDULERS, action="resume", _selected_action=[good.pk, bad.pk, "x"]))
    assert "Resumed 1 scheduler." in said and "spoilt: schedule" in said
    operator.send(SCHEDULERS, action="run", _selected_action=[other.pk])
    monkeypatch.setattr(many, "MOST_AT_ONCE", 2)
    assert "the limit is 2" in words(operator.confirm(operator.send(SCHEDULERS, action="run", select_across="1")))
    assert SchedulerExecution.objects.get().scheduler == other


def test_among_many_schedulers_only_those_at_fault_are_refused_and_each_other_is_changed_once(admin, make):
    ids = [make(name=f"s{number}", status=False).pk for number in range(7)]
    Scheduler.objects.filter(name__in=["s2", "s6"]).update(schedule="junk")
    said = words(admin.send(SCHEDULERS, action="resume", _selected_action=ids))
    assert re.search(r"Refused for 2 schedulers\. s2: schedule: .* s6: schedule: .* Resumed 5 schedulers\.", said)
    assert AuditEntry.objects.filter(action="resume").count() == 5
    make(name="follower", triggers=[after(schedules.get("s3"))])
    schedules.update("s5", {"triggers": [after(schedules.get("s0"))]})
    said = words(admin.confirm(admin.send(SCHEDULERS, action="delete", _selected_action=ids), post="yes"))
    assert "s3: s3 still triggers follower. Deleted 6 schedulers." in said


def test_many_schedulers_are_changed_backfilled_and_deleted_after_being_listed(admin, make):
    first, second, other = (make(schedule="0 8 * * *", app="etl") for _ in range(3))
    follower = make(triggers=[after(first)], app="etl")

    def ask(action):
        return admin.send(SCHEDULERS, action=action, _selected_action=[first.pk, second.pk, follower.pk])

    for field, value, cause in (("timezone", "Mars", "Mars"), ("priority", "high", "Must be a valid integer")):
        page = words(admin.confirm(ask("change"), field=field, value=value, post="yes"))
        assert "This changes 3 schedulers" in page and cause in page
    assert "Nothing was changed" in words(ask("resume"))
    for field, value in {"queue": "gpu", "app": "", "priority": "5", "timezone": "Asia/Tokyo"}.items():
        admin.confirm(ask("change"), field=field, value=value, post="yes")
    assert Scheduler.objects.filter(queue="gpu", app="", priority=5, timezone="Asia/Tokyo").count() == 3

    shown = admin.confirm(ask("backfill"), start="2030-01-01T00:00", end="2030-01-01T23:00")
    shown = admin.confirm(shown, end="2030-01-02T23:00", previewed=shown.context["digest"])
    assert "Nothing was run" in words(shown) and "Run 4 slots" in words(shown) and not states()
    admin.confirm(shown, previewed=shown.context["digest"])
    assert len(states()) == 4

    asked = ask("delete")
    assert Scheduler.objects.count() == 4
    admin.confirm(asked, post="yes")
    assert list(Scheduler.objects.all()) == [other]


def test_a_refusal_keeps_no_chain_from_being_deleted_whatever_its_order(admin, make):
    follower, needed, upstream = make(), make(), make()
    schedules.update(follower, {"triggers": [after(upstream)]})
    stays = make(triggers=[after(needed)])
    asked = admin.send(SCHEDULERS, action="delete", _selected_action=[follower.pk, needed.pk, upstream.pk])
    assert "Refused for 1 scheduler" in words(admin.confirm(asked, post="yes"))
    assert set(Scheduler.objects.all()) == {needed, stays}


def test_going_back_from_a_bulk_action_keeps_the_lists_filters_and_order(admin, made):
    listing, cause = f"{SCHEDULERS}?kind=worker&sort=queue", f"{EXECUTIONS}?like={made.schedulerexecution.pk}"
    for url, action, back in ((listing, "delete", listing), (cause, "dismiss", DEAD_LETTERS)):
        assert f'href="{escape(back)}">Go back' in admin.send(url, action=action, select_across="1").text


def test_a_cause_is_retried_or_dismissed_whole_but_not_what_came_after_the_page(admin, make, sim):
    scheduler = make("admin-stages", overlap="allow")
    runs.run_many(scheduler, [{"params": {"fail": text}} for text in ("order 17 lost", "order 2345 lost", "disk full")])
    sim.run()
    page = admin.get(DEAD_LETTERS)
    assert "2 runs" in words(page) and "1 run " in words(page)
    orders, disk = re.findall(r'action="(\S*like=\d+)"', page.text)
    runs.run(scheduler, {"params": {"fail": "order 9 lost"}})
    sim.run()

    admin.confirm(admin.send(disk, action="dismiss", select_across="1"))
    asked = admin.confirm(admin.send(orders, action="correct", select_across="1"), params="")
    assert "order 2345 lost" in words(asked)
    assert "Retrying 2 failed runs" in words(admin.confirm(asked, previewed=asked.context["digest"]))
    sim.run()
    assert states() == ["succeeded", "succeeded", "failed", "failed"]
    assert "order 9 lost" in admin.read(DEAD_LETTERS) and "disk full" not in admin.read(DEAD_LETTERS)


def test_an_execution_shows_its_course_and_is_retried_with_corrected_params(admin, make, sim):
    failed = runs.run(make("admin-stages"), {"params": {"fail": "it broke", "kept": "{{braces}}"}}, literal=True)
    sim.run()
    page = f"{EXECUTIONS}{failed.pk}/"
    for shown in ("Dead letter.", "extract Succeeded", "extract is under way", "PermanentError", "by hand"):
        assert shown in admin.read(page)
    assert admin.get(f"{page}log.txt?step=extract").text.strip().endswith("extract is under way")
    admin.save(f"{page}correct/", params='{"fail": "", "kept": "{{braces}}"}')
    sim.run()
    assert states() == ["succeeded"]
    assert "Only a failed execution" in words(admin.send(f"{page}retry/"))


def test_a_long_log_shows_its_end_and_then_only_what_is_new(admin, make, sim, monkeypatch):
    execution = runs.run(make())
    sim.claim()
    monkeypatch.setattr(logs, "SHOWN_BYTES", 12)

    def write(position, text):
        LogChunk.objects.create(execution=execution, attempt=1, position=position, data=text.encode())

    for index, text in enumerate(["alpha\n", "bravo\n", "delta\n"]):
        write(6 * index, text)
    log = admin.get(f"{EXECUTIONS}{execution.pk}/").context["log"]
    assert (log.text, log.cut) == ("bravo\ndelta\n", True)
    write(18, "é\n")
    more = admin.get(f"{EXECUTIONS}{execution.pk}/log/", {"after": log.after}).json()
    assert (more["text"], more["more"]) == ("é\n", True)
    assert admin.get(f"{EXECUTIONS}{execution.pk}/log/", {"after": more["after"]}).json()["text"] == ""


def test_history_outlives_a_scheduler_that_is_deleted_unless_others_depend_on_it(admin, made):
    assert "still triggers" in words(admin.submit(f"{SCHEDULERS}{made.scheduler.pk}/delete/"))
    schedules.update(made.mailer, {"name": "sales", "timezone": "Asia/Tokyo"})
    admin.save(f"{SCHEDULERS}{made.mailer.pk}/delete/")
    for url in (EXECUTIONS, f"{EXECUTIONS}{made.mailing.pk}/"):
        assert re.search(r"sales \(deleted\).* 16:59:30 JST", admin.read(url))
    for query in ("q=sales", "q=sales (deleted)", f"scheduler_id={made.mailer.pk}"):
        found = admin.get(f"{EXECUTIONS}?{query}&since=2030-01-07 16:59")
        assert found.context["listed"].rows == [made.mailing] and "In Asia/Tokyo" in words(found)
    AuditEntry.objects.all().delete()
    assert f"Scheduler {made.mailer.pk} (deleted)" in admin.read(EXECUTIONS)


def test_only_a_scheduler_that_needs_attention_has_an_amber_notice(admin, make, sim, alive):
    def amber(scheduler):
        panel = admin.get(f"{SCHEDULERS}{scheduler.pk}/").text.split('data-live="why"')[1]
        assert ("✕" in panel) == ("ob-notice is-warn" in panel)
        return "✕" in panel

    hourly, paused = make(schedule="0 * * * *"), make(schedule="0 * * * *", status=False)
    healthy = [hourly, make(), make(date_time="2030-01-07T08:00"), make(triggers=[after(hourly)])]
    troubled = [paused, make(triggers=[after(paused)]), make("fail", schedule="0 * * * *", max_retries=0)]
    sim.advance(60)
    assert [amber(scheduler) for scheduler in healthy + troubled] == [False] * 4 + [True] * 3


def test_a_schedulers_page_explains_and_draws_its_neighbours(admin, made):
    schedules.pause(made.scheduler)
    page = admin.get(f"{SCHEDULERS}{made.scheduler.pk}/")
    assert "paused" in page.context["why"].cause and page.context["why"].remedy.split("`")[0] in words(page)
    assert "50% 1 of 2 runs" in words(page)
    boxes = admin.get(f"{SCHEDULERS}{made.follower.pk}/").context["graph"]["boxes"]
    assert [box["state"] for box in boxes] == ["running", "paused", "event", "watcher, off"]
    assert boxes[1]["x"] < boxes[0]["x"]
    asked = admin.get(f"{SCHEDULERS}{made.scheduler.pk}/?at=2029-01-01T00:00").context["why"]
    assert asked.code == "not_created"


def test_running_with_other_params_promoting_and_backfilling(admin, make, sim):
    scheduler = make("echo", stage="development", params={"a": 1, "b": 2}, timezone="Asia/Tokyo")
    page = f"{SCHEDULERS}{scheduler.pk}/"
    admin.save(f"{page}run-with/", params='{"b": 3}', at="2030-01-07T18:00")
    run = SchedulerExecution.objects.get()
    assert (run.params, run.due_at - sim.now) == ({"b": 3}, timedelta(hours=1, seconds=30))

    admin.send(f"{page}promote/")
    schedules.update(scheduler, {"schedule": "0 8 * * *"})
    days = {"start": "2030-01-01T00:00", "end": "2030-01-03T08:00"}
    shown = admin.submit(f"{page}backfill/", **days | {"end": "2030-01-01T08:00"})
    assert "1 slot would run" in words(shown)
    shown = admin.submit(f"{page}backfill/", **days, previewed=shown.context["plan"].digest)
    assert "Nothing was run" in words(shown) and "3 slots would run" in words(shown) and len(states()) == 1
    admin.save(f"{page}backfill/", **days, previewed=shown.context["plan"].digest)
    assert len(states()) == 4
    schedules.update(scheduler, {"schedule": "0 7 * * *"})
    assert "3 slots of this range already ran at another time" in words(admin.submit(f"{page}backfill/", **days))


def test_a_queue_is_paused_and_resumed(admin, make):
    runs.run(make(queue="mail"))
    page = "/admin/schedulers/process/"
    assert "mail No worker 1" in admin.read(page)
    assert re.search("Queues.* mail.* Paused", words(admin.send(f"{page}pause-queue/", queue="mail")))
    admin.send(f"{page}resume-queue/", queue="mail")
    assert not PausedQueue.objects.exists()
    assert "There is no queue" in words(admin.send(f"{page}pause-queue/", queue="nowhere"))
    assert "Pause queue mail superuser" in admin.read("/admin/schedulers/auditentry/?subject=queue+mail")
    assert AuditEntry.objects.filter(interface="admin").count() == 2


def test_a_queue_that_has_no_runs_is_paused_by_its_name(admin, make):
    make(queue="mail")
    page = "/admin/schedulers/process/"
    assert "Pause another queue" in admin.read(page) and "mail" not in admin.read(page)
    assert re.search("Queues.* mail.* Paused", words(admin.send(f"{page}pause-queue/", queue="mail")))


def test_a_page_that_cannot_refresh_allows_that_its_scheduler_was_deleted(admin, make):
    page = f"{SCHEDULERS}{(scheduler := make()).pk}/"
    assert "or what it shows was deleted" in admin.read(page)
    schedules.delete(scheduler)
    assert admin.get(page, headers={"X-Onbeat-Refresh": "1"}).status_code == 404


def test_a_refresh_leaves_messages_for_the_page_that_they_are_meant_for(admin, make):
    page = admin.post(f"{SCHEDULERS}{make().pk}/pause/").url
    assert "Paused." not in admin.get("/admin/", headers={"X-Onbeat-Refresh": "1"}).text
    assert "Paused." in admin.read(page)


def test_the_audit_log_shows_names_and_is_searched_by_them(admin, make):
    log = "/admin/schedulers/auditentry/"
    sales, gone = make(name="Daily sales"), make("echo", name="Old stock")
    schedules.update(sales, {"worker_id": gone.worker_id})
    run = runs.cancel(runs.run(sales).pk)
    schedules.delete(gone)
    page = admin.read(log)
    assert f"Cancel execution {run.pk} of Daily sales" in page and 'worker_id: "noop" → "echo"' in page
    for text, found, other in (
        ("SALES", "Update scheduler Daily sales", "stock"),
        ("stock", "Create scheduler Old", "sales"),
    ):
        page = admin.read(f"{log}?q={text}")
        assert found in page and other not in page


def test_a_search_of_the_history_says_when_no_scheduler_has_that_name(admin, make):
    make(name="hist")
    assert "No scheduler has the name “his”" in admin.read(f"{EXECUTIONS}?q=his")
    for known in ("hist", "12345"):
        assert "Nothing matches" in admin.read(f"{EXECUTIONS}?q={known}")
