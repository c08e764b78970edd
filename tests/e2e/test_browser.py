"""The admin in Chromium, over a real installation."""

import re
import sys

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, follow, log_in, no_faults, pick, press
from tests.support.phone import dark_phone, walk

MARKUP = "<img src=x onerror=console.error('markup')><b>bold</b>"
SCHEDULERS = "/admin/schedulers/scheduler/"
# Prints its argument, then a second line, over a progress bar and in red, once a file exists, and waits.
TALKER = r"""import os, sys, time
print(sys.argv[1], "1%\r99% and still counting\r\x1b[3", sep="\n", end="", flush=True)
while not os.path.exists(sys.argv[2]): time.sleep(0.05)
print("1msecond\x1b[0m line\x1b[K", flush=True)
time.sleep(600)"""
PICKY = "import sys; sys.exit(0 if 'mode=right' in sys.argv else sys.argv[1])"


@pytest.fixture
def site(stack):
    site = stack()
    site.up()
    return site


@pytest.fixture
def page(site):
    with chromium(site.url) as page, no_faults(page, site.url):
        page.goto("/")
        log_in(page, "admin", password(site))
        expect(page.get_by_role("heading", name="Dashboard")).to_be_visible()
        yield page


def password(site):
    return re.search(r"password: (\w+)", site.log)[1]


def test_an_operators_day(site, page, tmp_path):
    """One installation shows it all, since starting one costs more than any part."""
    expect(page.get_by_text("Here is how to begin")).to_be_visible()
    define_a_worker_with_steps(site, page)
    create_a_scheduler_through_each_tab(site, page)
    watch_a_log_and_cancel(site, page, tmp_path)
    retry_a_dead_letter(site, page)
    search_a_schedulers_logs(page)
    reject_and_then_approve(site, page)
    sort_the_history_and_go_back(page)
    restart_a_service(page)
    fill_in_a_querys_parameters(site, page, tmp_path)
    keep_what_was_typed(site, page)
    use_a_phone_by_keyboard(page)


def fill_in_a_querys_parameters(site, page, tmp_path):
    source = site.api("POST", "/data-sources", {"name": "sales", "url": f"sqlite:///{tmp_path}/sales.db"})["id"]
    site.api("POST", "/reports", {"name": "Orders", "data_source_id": source, "query": "SELECT :since, :regions"})
    page.goto(f"{SCHEDULERS}add/")
    page.get_by_role("radio", name="Report").check()
    expect(page.get_by_text("The query's parameters")).to_be_hidden()
    pick(page, "report", "Orders")
    page.get_by_label(":since").fill("{{yesterday}}")
    page.get_by_label(":regions").fill('["EU"]')
    page.get_by_role("radio", name="By hand").check()
    press(page, "Save")
    expect(page.get_by_text("Saved")).to_be_visible()
    [*_, newest] = sorted(site.api("GET", "/schedulers")["results"], key=lambda scheduler: scheduler["id"])
    assert newest["params"] == {"report_params": {"since": "{{yesterday}}", "regions": ["EU"]}}


def define_a_worker_with_steps(site, page):
    follow(page, "Add a worker")
    page.locator("[name=name]").fill("pipeline")
    page.get_by_role("radio", name="Steps").check()
    for number, name in enumerate(["load", "mistake", "extract"]):
        press(page, "Add a step")
        page.keyboard.type(name)
        page.locator(f"[name=steps-{number}-command]").fill("sh -c 'sleep 600'")
    page.get_by_role("button", name="Remove this step").nth(1).click()
    page.get_by_role("button", name="Move up").last.click()
    expect(page.locator("[data-preview] pre")).to_have_text(["sh -c 'sleep 600' scheduler_id=ID"] * 2)
    press(page, "Save")
    expect(page.get_by_text("extract → load")).to_be_visible()


def create_a_scheduler_through_each_tab(site, page):
    tabs = {
        "Cron": ({"Cron expression": "0 9 29 2 *"}, {"schedule": "0 9 29 2 *"}),
        "Hourly": ({"At minute": "5"}, {"schedule": "5 * * * *"}),
        "Daily": ({"At": "00:15"}, {"schedule": "15 0 * * *"}),
        "Weekly": ({"At": "12:00"}, {"schedule": "0 12 * * MON"}),
        "Monthly": ({"On day": "31"}, {"schedule": "0 8 L * *"}),
        "Once": ({"Date and time": "2099-01-02T09:00"}, {"date_time": "2099-01-02T00:00:00"}),
        "Triggers": ({}, {"triggers": "[{'type': 'job', 'scheduler_id': 1}]"}),
        "Always on": ({}, {"stay_alive": "True"}),
    }
    for tab, (boxes, stored) in tabs.items():
        page.goto(f"{SCHEDULERS}add/" + ("" if tab == "Cron" else "?worker_id=1"))
        page.locator("[name=name]").fill(tab)
        page.get_by_label("Description").fill(MARKUP)
        if tab == "Cron":
            pick(page, "worker", "pipe")
        page.get_by_role("radio", name=tab).check()
        page.get_by_label("Time zone").fill("Asia/Tokyo")
        for label, text in boxes.items():
            page.get_by_label(label, exact=True).fill(text)
        if boxes:
            expect(page.locator(".ob-firings li", has_text="JST")).to_have_count(1 if tab == "Once" else 6)
        if tab == "Triggers":
            expect(page.get_by_label("Cron expression")).to_be_hidden()
            press(page, "Add a condition")
            pick(page, "triggers-0-scheduler_id", "Cron")
        page.get_by_label("Enabled").uncheck()
        press(page, "Save")
        expect(page.locator(".ob-head")).to_contain_text(MARKUP)
        scheduler = site.api("GET", f"/schedulers/{page.url.split('/')[-2]}")
        assert all(str(scheduler[field]).startswith(value) for field, value in stored.items()), scheduler
        page.get_by_role("link", name="Edit").click()
        expect(page.get_by_role("radio", name=tab)).to_be_checked()


def command_scheduler(site, name, *arguments):
    worker = site.api("POST", "/workers", {"name": name, "command": [sys.executable, "-c", *map(str, arguments)]})
    return site.api("POST", "/schedulers", {"name": name, "worker_id": worker["id"], "max_retries": 0})["id"]


def watch_a_log_and_cancel(site, page, tmp_path):
    page.goto(f"{SCHEDULERS}{command_scheduler(site, 'talker', TALKER, MARKUP, tmp_path / 'go')}/")
    press(page, "Run now")
    expect(page.get_by_role("log")).to_contain_text(MARKUP)
    page.reload()
    expect(page.get_by_role("log")).to_have_text(f"{MARKUP}\n99% and still counting")
    (tmp_path / "go").touch()
    expect(page.get_by_role("log")).to_have_text(f"{MARKUP}\nsecond line\n")
    expect(page.get_by_text("second", exact=True)).to_have_css("color", "rgb(255, 123, 114)")
    press(page, "Cancel")
    expect(page.locator("h1")).to_contain_text("Cancelled")


def retry_a_dead_letter(site, page):
    scheduler = command_scheduler(site, "picky", PICKY, MARKUP)
    page.goto("/admin/")
    site.api("POST", f"/schedulers/{scheduler}/run", {})
    # The dashboard shows it with no reload.
    page.get_by_role("link", name="1 dead letter").click()
    press(page, "Retry")
    expect(page.get_by_text("Retrying 1 failed run")).to_be_visible()
    assert site.wait_for(scheduler, "failed")[0]["attempt"] == 2
    page.reload()
    press(page, "Retry with corrected params")
    page.get_by_label("Params").fill('{"mode": "right"}')
    press(page, "Show what would change")
    press(page, "Retry")
    expect(page.get_by_text("No dead letters")).to_be_visible()
    [execution] = site.wait_for(scheduler, "succeeded")
    page.goto(f"/admin/schedulers/schedulerexecution/{execution['id']}/")
    expect(page.get_by_role("log")).to_contain_text(MARKUP)
    expect(page.locator("#attempts tr")).to_have_count(3)


def search_a_schedulers_logs(page):
    page.goto("/admin/schedulers/schedulerexecution/?q=picky")
    page.get_by_text("More filters").press("Enter")
    page.get_by_label("Param", exact=True).fill("mode=right")
    page.get_by_label("Log contains").fill("BOLD")
    page.keyboard.press("Enter")
    expect(page.locator("pre.ob-found")).to_contain_text(MARKUP)


def reject_and_then_approve(site, page):
    worker = site.api("POST", "/workers", {"name": "sign-off", "handler": "sign-off"})["id"]
    scheduler = site.api("POST", "/schedulers", {"worker_id": worker})["id"]
    site.api("POST", f"/schedulers/{scheduler}/run", {})
    page.goto("/admin/")
    page.get_by_role("link", name="Decide").click()
    press(page, "Reject")
    press(page, "Retry")
    page.get_by_label("Comment").fill("Checked twice")
    # A change to the box, such as a spelling checker makes, would have its region redrawn.
    page.get_by_label("Comment").evaluate("box => { box.dataset.checked = 1; box.blur() }")
    page.locator("#steps").evaluate("tree => tree.dataset.old = 1")
    expect(page.locator("#steps[data-old]")).to_have_count(0)
    press(page, "Approve")
    expect(page.locator("h1")).to_contain_text("Succeeded")
    expect(page.locator("#steps")).to_contain_text("Approved by admin. Checked twice")


def sort_the_history_and_go_back(page):
    page.goto("/admin/schedulers/schedulerexecution/")
    page.get_by_role("link", name="Scheduler", exact=True).press("Enter")
    expect(page.locator("#result_list tbody th > a").first).to_have_text("picky")
    page.get_by_label("Select this page").check()
    # After a click, a choice sends the form by itself.
    page.get_by_label("Order").select_option("-scheduler")
    expect(page.locator("#result_list tbody th > a").first).to_have_text("talker")
    page.go_back()
    # Back restores neither ticks, which could land on other rows, nor an order that this page does not have.
    expect(page.get_by_label("Order")).to_have_value("scheduler")
    expect(page.locator("#result_list :checked")).to_have_count(0)


def restart_a_service(page):
    page.goto(SCHEDULERS)
    page.get_by_role("link", name="Always on").click()
    press(page, "Resume")
    expect(page.locator("h1")).to_contain_text("Running")
    press(page, "Restart")
    expect(page.get_by_role("log")).to_contain_text(re.compile("Started at.*Started at", re.DOTALL))


def keep_what_was_typed(site, page):
    def still_there():
        expect(page.get_by_text("What you typed has been put back")).to_be_visible()
        expect(page.get_by_label(":since")).to_have_value("{{date}}")
        expect(page.get_by_label("Event name")).to_have_value("paid")

    page.goto(f"{SCHEDULERS}add/")
    page.get_by_role("radio", name="Report").check()
    pick(page, "report", "Orders")
    page.get_by_label(":since").fill("{{date}}")
    page.get_by_label(":regions").fill("EU")
    page.get_by_label("Addresses").fill("finance@example.com")
    page.get_by_role("radio", name="Triggers").check()
    press(page, "Add a condition")
    page.locator("[name=triggers-0-type]").select_option("event")
    page.get_by_label("Event name").fill("paid")
    page.goto("/admin/")
    page.go_back()
    still_there()

    page.context.clear_cookies(name="sessionid")
    press(page, "Save")
    log_in(page, "admin", password(site))
    still_there()

    other = page.context.new_page()
    page.context.clear_cookies(name="sessionid")
    other.goto("/admin/")
    log_in(other, "admin", password(site))
    expect(other.get_by_role("heading", name="Dashboard")).to_be_visible()
    other.close()
    press(page, "Save")
    expect(page.locator(".messagelist, .ob [role=alert]")).to_contain_text("Saved")

    page.goto("/admin/schedulers/apitoken/add/")
    page.get_by_role("button", name="Make the token").dblclick()
    expect(page.get_by_label("The key")).to_be_visible()


def use_a_phone_by_keyboard(page):
    """test_browser_pages.py walks the other pages, whose states are quicker to reach in test mode."""
    with dark_phone(page):
        for path in (f"{SCHEDULERS}1/", f"{SCHEDULERS}add/", SCHEDULERS):
            page.goto(path)
            assert walk(page) == [], path
        page.get_by_label("Select Cron").press("Space")
        page.get_by_role("button", name="Resume").press("Enter")
        expect(page.get_by_text("Resumed 1 scheduler.")).to_be_visible()
        page.get_by_role("button", name="Menu").press("Enter")
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Dashboard")).to_be_visible()
