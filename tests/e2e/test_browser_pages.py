"""The admin's pages in Chromium, served from the test's own process, with test mode in place of beat and a worker."""

import re
from pprint import pformat
from threading import Barrier

import pytest
from django.contrib.auth.models import Group, User
from django.db import connections
from playwright.sync_api import expect

from schedulers.admin.pages import Pages
from schedulers.lifecycle import finishing
from schedulers.lifecycle.records import Outcome
from schedulers.models import ApiToken, Calendar, ConcurrencyLimit, Event, Scheduler, SchedulerExecution, Worker
from schedulers.operations import queues, runs, schedules, search, tokens
from tests.support.admin import EXECUTIONS, SCHEDULERS, Visitor, asks
from tests.support.api import user_with
from tests.support.browser import TIMEOUT_MS, button, chromium, follow, log_in, no_faults, pick, press
from tests.support.phone import dark_phone, walk
from tests.support.pipelines import started
from tests.support.triggers import event, files, put
from workers.jobs.coroutines import outside_the_loop
from workers.models import AlertRule

ROOT = "/admin/schedulers"
USERS = "/admin/auth/user/"
PASSWORD = "a-long-passphrase"


@pytest.fixture(scope="module")
def tab(django_db_setup, live_server):
    """One for all these tests, since opening a tab costs as much as a short test.

    Until Playwright stops, this thread counts as running an event loop, which in fact runs only during its calls.
    So Django would refuse every query. It also keeps separate connections for a loop, which must be closed inside it.
    """
    with pytest.MonkeyPatch.context() as patch, chromium(live_server.url) as tab:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
        yield tab
        connections.close_all()


@pytest.fixture
def faults(tab, live_server):
    with no_faults(tab, live_server.url) as faults:
        yield faults


@pytest.fixture
def page(tab, live_server, transactional_db, sim, faults):
    """Logged in as the only superuser."""
    User.objects.create_superuser("superuser", password=PASSWORD)
    session = Visitor().cookies["sessionid"]
    tab.context.add_cookies([{"name": session.key, "value": session.value, "url": live_server.url}])
    yield tab
    # Leave no draft of a form for the next test, and no page that polls while the database is emptied.
    tab.wait_for_load_state()
    tab.evaluate("addEventListener('pagehide', () => sessionStorage.clear())")
    tab.goto("about:blank")
    tab.context.clear_cookies()


def shows(page, text):
    expect(page.locator("#main")).to_contain_text(text, use_inner_text=True)


def lacks(page, text):
    expect(page.locator("#main")).not_to_contain_text(text, use_inner_text=True)


def fill(page, boxes):
    for label, text in boxes.items():
        page.get_by_label(label, exact=True).fill(text)


def row(page, text):
    return page.locator("#result_list tbody tr", has_text=text)


def params_of(scheduler):
    return [run.params for run in scheduler.executions.order_by("pk")]


def log_in_elsewhere(page):
    """With the page's cookies, as another tab would. A login replaces the CSRF secret."""
    [old] = (cookie["value"] for cookie in page.context.cookies() if cookie["name"] == "csrftoken")
    typed = {"username": "superuser", "password": PASSWORD, "csrfmiddlewaretoken": old}
    answer = page.request.post("/admin/login/", form=typed, max_redirects=0)
    assert answer.status == 302 and re.search(r"csrftoken=(\w+)", answer.headers["set-cookie"])[1] != old


def waiting_for_approval(sim):
    """A job would take Playwright's event loop for its own, and be expected to await the approval."""
    return outside_the_loop(lambda: started(sim, asks))


def failing_command(make, name):
    """It prints its first param as its last error, and fails."""
    command = ["sh", "-c", 'echo starting; echo "${0#error=}" >&2; exit 1']
    return make(name=name, worker_id=Worker.objects.create(name=name, command=command).pk, max_retries=0)


def test_a_job_that_loses_its_slots_and_a_paused_queue_are_not_called_well(page, make, sim, alive):
    alive.queues = ["default"]
    alive.save()
    scheduler = make(name="train", schedule="* * * * *", queue="gpu")
    page.goto("/admin/")
    shows(page, "All is well")
    for _ in range(4):
        sim.jump(60)
        sim.tick()
    queues.pause("default")
    runs.run(make())
    page.reload()
    shows(page, "1 scheduler is losing slots")
    shows(page, "1 queue is paused")
    lacks(page, "All is well")

    page.goto(f"{SCHEDULERS}{scheduler.pk}/")
    page.locator("#why [name=at]").fill("2030-01-07T08:00")
    press(page, "Explain that time")
    shows(page, "Back to now")
    page.get_by_text("What was checked").click()
    expect(page.locator(".ob-checks .is-bad", has_text="no Celery worker served")).to_be_visible()
    expect(page.locator(".ob-checks .is-good", has_text="queue")).to_have_count(0)


def test_why_ticks_neither_a_paused_queue_nor_a_full_limit_once_they_have_cleared(page, make, sim, alive):
    limit = ConcurrencyLimit.objects.create(name="db", size=1)
    runs.run(make(concurrency_limit_id=limit.pk))
    holder = sim.claim()
    causes = {
        make(schedule="* * * * *", queue="gpu"): "because its queue was paused",
        make(schedule="* * * * *", concurrency_limit_id=limit.pk): "limit",
    }
    queues.pause("gpu")
    for seconds in (30, 60):
        sim.jump(seconds)
        sim.tick()
    queues.resume("gpu")
    finishing.finish([Outcome(holder, *[sim.now.timestamp()] * 2)], sim.now)
    sim.run()
    for scheduler, cause in causes.items():
        page.goto(f"{SCHEDULERS}{scheduler.pk}/?at=2030-01-07T08:00")
        page.get_by_text("What was checked").click()
        assert cause in page.locator(".ob-checks .is-bad").inner_text()
        expect(page.locator(".ob-checks .is-good")).to_have_text([re.compile("by a pause"), re.compile("by its stage")])


def test_a_scheduler_has_an_amber_notice_only_when_it_needs_attention(page, make, alive):
    page.goto(f"{SCHEDULERS}{make(schedule='0 * * * *').pk}/")
    expect(page.locator("#why .ob-notice")).to_be_visible()
    expect(page.locator(".ob-notice.is-warn:visible")).to_have_count(0)
    press(page, "Pause")
    expect(page.locator("#why .ob-notice.is-warn")).to_contain_text("paused")


def test_a_file_that_started_nothing_says_so_and_is_fired_alone(page, sim, watch, tmp_path):
    watcher, listener = watch()
    schedules.pause(listener)
    put(tmp_path, {"a.csv": b"x", "b.csv": b"x"})
    sim.advance(30)
    schedules.resume(listener)
    page.goto(f"{ROOT}/watcher/{watcher.pk}/change/")
    first, second = (page.locator(".ob-items li", has_text=name) for name in ("a.csv", "b.csv"))
    expect(first).to_contain_text(re.compile("The scheduler was paused.*Started nothing", re.DOTALL))
    page.once("dialog", lambda question: question.accept())
    press(page, "Fire a.csv")
    expect(first).to_contain_text("About to fire")
    sim.advance(30)
    page.reload()
    expect(first).to_contain_text(f"#{listener.executions.get().pk} Succeeded")
    expect(second).to_contain_text("Started nothing")
    assert files(listener) == [["a.csv"]]


def test_an_event_shows_what_it_started_and_a_repeat_is_not_called_sent(page, make):
    listener = make(name="ship", triggers=[event("paid")])
    for answer in ("Sent paid", "Not sent: paid was sent with this key"):
        page.goto(f"{ROOT}/event/add/")
        fill(page, {"Name": "paid", "Idempotency key": "7"})
        press(page, "Send")
        expect(page.locator(".messagelist li")).to_contain_text(answer)
        expect(row(page, "paid")).to_contain_text(f"ship #{listener.executions.get().pk} Pending")
    schedules.delete(listener)
    page.reload()
    expect(row(page, "paid")).to_contain_text("ship (deleted)")


def test_a_fired_one_time_scheduler_runs_again_at_a_new_date(page, make, sim):
    scheduler = make(date_time="2030-01-07T08:00")
    sim.advance(60)
    page.goto(f"{SCHEDULERS}{scheduler.pk}/change/")
    fill(page, {"Date and time": "2030-01-07T09:00"})
    press(page, "Save")
    shows(page, "It next runs on Mon 7 Jan, 09:00")
    sim.advance(3600)
    assert scheduler.executions.count() == 2


def test_history_and_the_audit_log_name_a_deleted_scheduler(page, make, sim):
    sales, _ = make(name="sales", timezone="Asia/Tokyo"), make(name="stock")
    runs.run(sales)
    sim.run()
    page.goto(f"{SCHEDULERS}{sales.pk}/delete/")
    press(page, "Delete")
    shows(page, "Deleted sales")
    page.goto(EXECUTIONS)
    expect(row(page, "sales (deleted)")).to_contain_text("16:59:30 JST")

    page.goto(f"{ROOT}/auditentry/")
    shows(page, "Create scheduler stock")
    page.get_by_role("searchbox").fill("SALES")
    press(page, "Search")
    lacks(page, "stock")
    expect(row(page, "Delete scheduler sales")).to_contain_text("superuser")


def test_a_new_token_is_made_once_and_a_disabled_users_is_not_called_active(page):
    tokens.issue(user_with("viewer"), {"name": "theirs"})
    User.objects.filter(username="viewer").update(is_active=False)
    page.goto(f"{ROOT}/apitoken/add/")
    fill(page, {"Name": "deploys"})
    press(page, "Make the token")
    key = page.get_by_label("The key").input_value()
    page.reload()
    shows(page, "The token deploys was made")
    assert ApiToken.objects.get(name="deploys").user == tokens.verify(key).user and key not in page.content()
    expect(row(page, "deploys")).to_contain_text("Active")
    expect(row(page, "theirs")).to_contain_text("Disabled")


def test_a_double_click_runs_saves_and_sends_once(page, make, monkeypatch):
    def double_click(name):
        """The second click comes after the server has acted, and before it answers. `dblclick` sends only one form."""
        both, done = Barrier(2, timeout=TIMEOUT_MS / 1000), Pages.done

        def answer_late(*args, **options):
            monkeypatch.setattr(Pages, "done", done)
            both.wait()
            both.wait()
            return done(*args, **options)

        monkeypatch.setattr(Pages, "done", answer_late)
        button(page, name).hover()
        for count in (1, 2):
            page.mouse.down(click_count=count)
            page.mouse.up(click_count=count)
            both.wait()

    scheduler = make()
    page.goto(f"{SCHEDULERS}{scheduler.pk}/")
    double_click("Run now")
    shows(page, "Made a run")
    page.goto(f"{SCHEDULERS}add/?worker_id={scheduler.worker_id}")
    page.get_by_role("radio", name="By hand").check()
    double_click("Save")
    shows(page, "Saved")
    page.goto(f"{ROOT}/event/add/")
    fill(page, {"Name": "paid"})
    double_click("Send")
    shows(page, "Sent paid")
    assert [model.objects.count() for model in (SchedulerExecution, Scheduler, Event)] == [1, 2, 1]


def test_a_backfill_runs_only_what_it_showed_and_warns_after_a_change_of_hour(page, make):
    scheduler = make(schedule="0 8 * * *")
    page.goto(f"{SCHEDULERS}{scheduler.pk}/backfill/")
    fill(page, {"From": "2030-01-01T00:00", "To": "2030-01-01T23:00"})
    press(page, "Show what would run")
    shows(page, "1 slot would run")
    fill(page, {"To": "2030-01-03T23:00"})
    press(page, "Run them")
    shows(page, "Nothing was run")
    shows(page, "3 slots would run")
    assert not scheduler.executions.exists()
    press(page, "Run them")
    shows(page, "Queued 3 runs")
    assert scheduler.executions.count() == 3

    schedules.update(scheduler, {"schedule": "0 7 * * *"})
    page.goto(f"{SCHEDULERS}{scheduler.pk}/backfill/")
    fill(page, {"From": "2030-01-01T00:00", "To": "2030-01-03T23:00"})
    press(page, "Show what would run")
    shows(page, "3 slots of this range already ran at another time")
    expect(button(page, "Run them")).to_have_count(0)


def test_failed_commands_are_grouped_by_scheduler_and_last_line_of_errors(page, make, sim):
    sales, stock = (failing_command(make, name) for name in ("sales", "stock"))
    for scheduler, error in [(sales, "disk full"), (sales, "disk full"), (sales, "no access"), (stock, "disk full")]:
        runs.run(scheduler, {"params": {"error": error}})
    sim.run()
    page.goto(f"{EXECUTIONS}dead-letters/")
    causes = [(cause.locator("p a").first, cause.locator("h2")) for cause in page.locator(".ob-cause").all()]
    assert sorted((owner.inner_text(), *heading.inner_text().splitlines()) for owner, heading in causes) == [
        ("sales", "1 run", "The command exited with code 1: no access"),
        ("sales", "2 runs", "The command exited with code 1: disk full"),
        ("stock", "1 run", "The command exited with code 1: disk full"),
    ]
    press(page, "Dismiss all")
    shows(page, "This changes 2 executions")
    expect(page.locator(".ob-items li")).to_contain_text(["disk full"] * 2)
    press(page, "Dismiss")
    expect(page.locator(".ob-cause .ob-badge")).to_have_text(["1 run"] * 2)


def test_a_correction_lists_its_changes_and_touches_no_other_schedulers_dead_letters(page, make, sim):
    broken = {"fail": "it broke"}
    sales, stock = (make("admin-stages", name=name, params=broken) for name in ("sales", "stock"))
    for scheduler in (sales, stock):
        runs.run_many(scheduler, [{}, {}])
    sim.run()
    page.goto(f"{EXECUTIONS}dead-letters/")
    expect(page.locator(".ob-cause h2")).to_contain_text(["2 runs", "2 runs"])
    press(page.locator(".ob-cause", has_text="sales"), "Retry with corrected params")
    fill(page, {"Params": '{"day": 1}'})
    press(page, "Show what would change")
    expect(page.locator(".ob-change")).to_have_text(['{"fail": "it broke"} → {"day": 1}'] * 2)
    press(page, "Retry")
    shows(page, "Retrying 2 failed runs")
    assert (params_of(sales), params_of(stock)) == ([{"day": 1}] * 2, [broken] * 2)


def test_a_run_and_a_retry_have_what_the_box_holds_and_the_fix_can_be_saved(page, make, sim):
    scheduler = make("admin-stages", params={"group": "everybody", "fail": "it broke"})
    page.goto(f"{SCHEDULERS}{scheduler.pk}/run-with/")
    fill(page, {"Params": '{"fail": "it broke"}'})
    press(page, "Run")
    shows(page, "Made a run")
    assert params_of(scheduler) == [{"fail": "it broke"}] and schedules.get(scheduler).params == scheduler.params
    sim.run()
    page.reload()
    follow(page, "Retry with corrected params")
    fill(page, {"Params": '{"day": 1}'})
    page.get_by_label("Make the same change to the scheduler").check()
    press(page, "Retry")
    expect(page.locator("h1")).to_contain_text("Pending")
    assert params_of(scheduler) == [{"day": 1}]
    assert schedules.get(scheduler).params == {"group": "everybody", "day": 1}


def test_a_script_is_offered_a_shell(page):
    script = "echo a; echo b >out\necho c"
    page.goto(f"{ROOT}/worker/add/")
    page.locator("[name=name]").fill("script")
    page.locator("[name=command]").fill(script)
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Tick “Run it in a shell”")
    assert not Worker.objects.exists()
    page.get_by_role("checkbox", name="Run it in a shell").check()
    expect(page.locator("[data-preview] pre")).to_have_text(f"sh -e -c '{script}' sh scheduler_id=ID")
    press(page, "Save and stay")
    shows(page, "Saved")
    expect(page.locator("[name=command]")).to_have_value(script)
    assert Worker.objects.get().command == ["sh", "-e", "-c", script, "sh"]


def test_the_schedulers_form_shows_the_exact_command_line_as_it_is_typed(page):
    Worker.objects.create(name="nap", command=["sleep", "2"])
    page.goto(f"{SCHEDULERS}add/")
    pick(page, "worker", "nap")
    expect(page.locator("[data-preview] pre")).to_have_text("sleep 2 scheduler_id=ID")
    page.locator("[name=params]").fill('{"to": "a b"}')
    expect(page.locator("[data-preview] pre")).to_have_text("sleep 2 'to=a b' scheduler_id=ID")


def test_the_only_superuser_can_neither_step_down_nor_be_deleted(page):
    user = user_with("superuser")
    page.goto(f"{USERS}{user.pk}/change/")
    page.get_by_label("Superuser status").uncheck()
    press(page, "Save")
    expect(page.locator(".errorlist")).to_contain_text("No superuser but superuser can log in")
    follow(page, "Delete")
    expect(page.locator(".messagelist")).to_contain_text("No superuser but superuser can log in")
    assert User.objects.get().is_superuser


def test_what_was_typed_outlives_back_and_a_login_in_another_tab(page, make, sim):
    def typed_text():
        return page.evaluate("[...new FormData(document.querySelector('form:has(textarea, select)'))].slice(1)")

    def add_a_step():
        page.get_by_role("radio", name="Steps").check()
        press(page, "Add a step")
        page.locator("[name=steps-0-name]").fill("load")

    def join_a_group():
        page.locator("#id_groups_from").select_option(label="finance")
        page.locator("#id_groups_add").click()

    scheduler, bob = make(), user_with("viewer")
    Group.objects.create(name="finance")
    first, second = (waiting_for_approval(sim) for _ in range(2))
    forms = [
        (f"{ROOT}/worker/{scheduler.worker_id}/change/", add_a_step, "steps-0-command", "echo typed", "Save"),
        (f"{ROOT}/calendar/add/", page.get_by_label("Friday").check, "name", "Typed", "Save"),
        ("/admin/workers/alertrule/add/", lambda: pick(page, "to_groups", "fin"), "to_addresses", "a@b.org", "Save"),
        (f"{SCHEDULERS}{make('admin-stages').pk}/run-with/", None, "params", '{"typed": 1}', "Run"),
        (f"{USERS}{bob.pk}/change/", join_a_group, "first_name", "Bob", "Save"),
        (f"{EXECUTIONS}{first.pk}/", None, "comment", "In the admin", "Approve"),
        (f"/inbox/approvals/{second.pk}", None, "comment", "In the inbox", "Approve"),
    ]
    for url, choose, box, text, action in forms:
        page.goto(url)
        if choose:
            choose()
        page.locator(f"[name={box}]").fill(text)
        before = typed_text()
        page.goto("about:blank")
        page.go_back()
        expect(page.locator(f"[name={box}]")).to_have_value(text)
        assert typed_text() == before, url
        # A preview that was still due would be sent with the token from before the login.
        for preview in page.locator("[data-preview]").all():
            expect(preview).to_contain_text(text)
        log_in_elsewhere(page)
        with page.expect_navigation():
            press(page, action)
    assert Worker.objects.get(name="noop").steps == [{"name": "load", "command": ["echo", "typed"]}]
    assert Calendar.objects.get(name="Typed").weekend == ["friday"]
    finance = bob.groups.get(name="finance", user__first_name="Bob")
    assert AlertRule.objects.latest("pk").deliver_to == {"group_id": [finance.pk], "email": ["a@b.org"]}
    assert SchedulerExecution.objects.latest("pk").params == {"typed": 1}
    assert [run.steps.get().result["comment"] for run in (first, second)] == ["In the admin", "In the inbox"]


def test_what_was_typed_for_a_bulk_action_is_put_back_for_the_same_rows_until_it_is_done(page, make):
    def ask(name):
        page.get_by_label(f"Select {name}").check()
        with page.expect_navigation():
            press(page, "Change")
        return page.get_by_label("To", exact=True)

    sales, _ = make(name="sales"), make(name="stock")
    page.goto(SCHEDULERS)
    ask("sales").fill("gpu")
    page.go_back()
    assert ask("stock").input_value() == ""
    page.go_back()
    assert ask("sales").input_value() == "gpu"
    log_in_elsewhere(page)
    with page.expect_navigation():
        press(page, "Change")
    assert schedules.get(sales).queue == "gpu"
    assert ask("sales").input_value() == ""


def test_a_button_that_is_redrawn_after_a_login_in_another_tab_still_works(page, make):
    scheduler = make()
    page.goto(f"{SCHEDULERS}{scheduler.pk}/")
    log_in_elsewhere(page)
    page.locator("#why [name=at]").fill("2030-01-07T08:00")
    schedules.pause(scheduler)
    press(page, "Resume")
    expect(page.locator(".messagelist")).to_contain_text("Enabled")


def test_what_was_typed_outlives_an_edit_conflict(page):
    limit, user = ConcurrencyLimit.objects.create(name="db", size=2), user_with("viewer")
    for edited, theirs, mine, typed in (
        (limit, {"size": 5}, "name", "warehouse"),
        (user, {"is_active": False}, "first_name", "Bob"),
    ):
        stored = type(edited).objects.filter(pk=edited.pk)
        page.goto(f"/admin/{edited._meta.app_label}/{edited._meta.model_name}/{edited.pk}/change/")
        page.locator(f"[name={mine}]").fill(typed)
        stored.update(**theirs)
        press(page, "Save")
        shows(page, "Somebody else changed this")
        expect(page.locator(f"[name={mine}]")).to_have_value(typed)
        assert stored.filter(**theirs).exclude(**{mine: typed}).exists()
        press(page, "Save")
        expect(page.locator(".messagelist .success")).to_be_visible()
        assert stored.filter(**{mine: typed}).exists()


def test_weekdays_a_quarter_of_an_hour_and_a_deadline_need_no_cron(page, make):
    scheduler = make()

    def edit(tab):
        follow(page, "Edit")
        page.get_by_role("radio", name=tab).check()

    def save(next_run):
        press(page, "Save")
        expect(page.locator(".ob-figures")).to_contain_text(next_run)
        return schedules.get(scheduler)

    page.goto(f"{SCHEDULERS}{scheduler.pk}/")
    edit("Weekly")
    for day in ("Mon", "Tue", "Wed", "Thu", "Fri"):
        page.get_by_label(day, exact=True).check()
    fill(page, {"At": "08:00"})
    expect(page.locator(".ob-firings li")).to_contain_text(["Mon 7", "Tue 8", "Wed 9", "Thu 10", "Fri 11", "Mon 14"])
    assert save("Mon 7 Jan, 08:00").schedule == "0 8 * * MON,TUE,WED,THU,FRI"

    edit("Minutes")
    page.get_by_label("Every", exact=True).select_option(label="15 minutes")
    assert save("Mon 7 Jan, 08:00").schedule == "*/15 * * * *"

    edit("Triggers")
    for number, (kind, box, text) in enumerate([("event", "name", "paid"), ("time", "schedule", "6:30 pm")]):
        press(page, "Add a condition")
        page.locator(f"[name=triggers-{number}-type]").select_option(kind)
        page.locator(f"[name=triggers-{number}-{box}]").fill(text)
    page.get_by_label("Run when").select_option(label="Any one is met")
    assert save("Mon 7 Jan, 18:30 UTC at the latest").triggers[1]["schedule"] == "30 18 * * *"


def test_many_schedulers_are_changed_backfilled_and_deleted(page, make):
    *_, other = (make(name=name, schedule="0 8 * * *") for name in ("sales", "stock", "other"))

    def ask(action):
        page.wait_for_load_state()
        for name in ("sales", "stock"):
            page.get_by_label(f"Select {name}").check()
        press(page, action)
        expect(page.locator(".ob-items li > :first-child")).to_have_text(["stock", "sales"])

    page.goto(SCHEDULERS)
    changes = {"Queue": "gpu", "App": "shop", "Priority": "7", "Time zone": "Asia/Tokyo"}
    for column, value in changes.items():
        ask("Change")
        page.get_by_label("Change their").select_option(label=column)
        fill(page, {"To": value})
        press(page, "Change")
        shows(page, "Changed 2 schedulers")
    for shown in ("gpu", "shop", "08:00 JST"):
        expect(row(page, shown)).to_contain_text(["stock", "sales"])
    stored = Scheduler.objects.order_by("pk").values_list("queue", "app", "priority", "timezone")
    untouched = other.queue, other.app, other.priority, other.timezone
    assert list(stored) == [("gpu", "shop", 7, "Asia/Tokyo")] * 2 + [untouched]

    ask("Backfill")
    fill(page, {"From": "2030-01-01T00:00", "To": "2030-01-02T23:00"})
    press(page, "Show what would run")
    press(page, "Run 4 slots")
    shows(page, "Backfilled 2 schedulers")
    assert list(SchedulerExecution.objects.values_list("queue", flat=True)) == ["gpu"] * 4

    ask("Delete")
    press(page, "Delete")
    shows(page, "Deleted 2 schedulers")
    assert Scheduler.objects.get() == other


def test_a_colleague_is_added_with_a_role_and_logs_in(page):
    page.goto(f"{USERS}add/")
    fill(page, {"Username:": "bob", "Password:": PASSWORD, "Password confirmation:": PASSWORD})
    page.get_by_label("Role").select_option(label="Operator")
    press(page, "Save")
    shows(page, "was added successfully")
    page.goto(USERS)
    expect(row(page, "bob")).to_contain_text("operator")
    press(page, "Log out")
    page.wait_for_url(lambda url: USERS not in url)
    page.goto("/admin/")
    log_in(page, "bob", PASSWORD)
    expect(page.get_by_role("heading", name="Dashboard")).to_be_visible()
    assert User.objects.get(username="bob").groups.get().name == "operator"


def test_a_search_that_runs_out_of_time_says_how_far_it_looked_and_goes_on(page, make, sim, settings, monkeypatch):
    settings.ONBEAT_SEARCH_SECONDS = 0
    monkeypatch.setattr(search, "WINDOW", 3)
    runs.run(make(name="train", queue="gpu"))
    sim.jump(60)
    runs.run_many(make(), [{}] * 4)
    page.goto(EXECUTIONS)
    page.get_by_text("More filters").click()
    fill(page, {"Queue": "gpu"})
    page.keyboard.press("Enter")
    shows(page, "Nothing matches so far")
    shows(page, re.compile("Searched back to .*08:00:30"))
    page.get_by_role("link", name="Search further back").click()
    expect(page.locator("#result_list tbody tr")).to_contain_text(["train"])


def test_an_unknown_filter_in_the_address_is_refused(page, make, faults):
    runs.run(make())
    page.goto(f"{EXECUTIONS}?state__exact=failed")
    shows(page, "no filter named 'state__exact'")
    expect(page.locator("#result_list")).to_have_count(0)
    assert "status of 400" in faults.pop()


def test_a_picker_takes_the_keys_that_come_straight_after_it_opens(page):
    page.goto(f"{SCHEDULERS}add/")
    # A busy browser handles waiting keys before it runs a timer.
    page.evaluate("() => { window.setTimeout = () => 0 }")
    picker, typed = page.locator("[name=worker] + .select2"), page.locator(".select2-search--dropdown input")
    for open_it in (picker.click, lambda: picker.get_by_role("combobox").press("Enter")):
        open_it()
        page.keyboard.type("noop")
        assert typed.input_value() == "noop"
        page.keyboard.press("Escape")


def test_each_page_can_be_read_and_walked_by_keyboard_on_a_dark_phone(page, make, sim, alive, watch, tmp_path):
    def visit(url, *keys):
        """Each of `keys` is a box's label with its text, or a button to press with the keyboard."""
        if url:
            page.goto(url)
        for key in keys:
            if isinstance(key, dict):
                fill(page, key)
            else:
                with page.expect_navigation():
                    button(page, key).first.press("Enter")
        if found := walk(page):
            wrong[page.url, page.title()] = found

    wrong, sales = {}, failing_command(make, "sales")
    runs.run_many(sales, [{"params": {"error": "\x1b[31mThe disk is full\x1b[0m"}}] * 2)
    watcher, _ = watch()
    put(tmp_path, {"orders-of-the-northern-region-2030-01-07.csv": b"x"})
    asked = waiting_for_approval(sim)
    sim.advance(30)
    starved = make(name="train", schedule="* * * * *", queue="gpu")
    queues.pause("gpu")
    make(name="ship", triggers=[event("paid")])
    for _ in range(3):
        sim.jump(60)
        sim.tick()

    with dark_phone(page):
        for url in (
            "/admin/",
            f"{ROOT}/process/",
            f"{SCHEDULERS}{starved.pk}/?at=2030-01-07T08:01",
            f"{SCHEDULERS}{sales.pk}/run-with/",
            f"{EXECUTIONS}?q=sales&log=disk",
            f"{EXECUTIONS}{sales.executions.first().pk}/",
            f"{ROOT}/worker/{sales.worker_id}/change/",
            f"{ROOT}/watcher/{watcher.pk}/change/",
            f"{ROOT}/auditentry/?q=sales",
            f"{USERS}add/",
            USERS,
            f"/inbox/approvals/{asked.pk}",
            f"{EXECUTIONS}dead-letters/",
        ):
            visit(url)
        visit(None, "Retry with corrected params", {"Params": "{}"}, "Show what would change")
        period = {"From": "2030-01-01T00:00", "To": "2030-01-01T00:02"}
        visit(f"{SCHEDULERS}{starved.pk}/backfill/", period, "Show what would run")
        visit(f"{ROOT}/event/add/", {"Name": "paid"}, "Send")
        visit(f"{ROOT}/apitoken/add/", "Make the token")
        page.goto(f"{SCHEDULERS}{starved.pk}/change/")
        page.get_by_role("radio", name="Weekly").press("Space")
        visit(None, {"At": ""}, "Save")
        page.goto(SCHEDULERS)
        page.get_by_label("Select train").press("Space")
        visit(None)
        visit(None, "Change")
    assert not wrong, pformat(wrong, width=160)
