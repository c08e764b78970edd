"""Lists that are sorted by a column."""

import random
import re
from datetime import timedelta
from html import unescape

import pytest
from django.contrib.admin import site

from schedulers.admin import sorting
from schedulers.models import AuditEntry, ConcurrencyLimit, Event, LogChunk, Scheduler, SchedulerExecution, Worker
from schedulers.models.execution import FINAL_STATES
from schedulers.operations import runs, search
from tests.support.admin import EXECUTIONS, SCHEDULERS, furnish, words
from tests.support.triggers import at
from workers.models import AlertRule, Incident


def following(page):
    link = re.search('rel="next" href="(.*?)"', page.text)
    return link and page.wsgi_request.path + unescape(link[1])


def walk(admin, url):
    """The ids on this page and on all that follow."""
    if not url:
        return []
    page = admin.get(url)
    return [row.pk for row in page.context["listed"].rows] + walk(admin, following(page))


def link(page, text):
    found = re.search(f'href="([^"]*)">{text}', page.text)
    return found and page.wsgi_request.path + unescape(found[1])


def add_run(scheduler, due, state="succeeded", seconds=1, **columns):
    times = {"scheduled_for": due, "due_at": due, "executed_at": due}
    if state in FINAL_STATES:
        times |= {"started_at": due, "finished_at": due + timedelta(seconds=seconds)}
    phase = {"pending": "ready", "running": "running"}.get(state)
    key = SchedulerExecution.objects.count()
    return scheduler.executions.create(execution_key=key, state=state, phase=phase, **times, **columns)


@pytest.fixture
def hurried(settings, monkeypatch):
    """Time runs out after the first window, of three rows."""
    settings.ONBEAT_SEARCH_SECONDS = 0
    monkeypatch.setattr(search, "WINDOW", 3)


@pytest.fixture(autouse=True)
def one_row_a_page(monkeypatch):
    monkeypatch.setattr(sorting, "PAGE_SIZE", 1)


def test_a_list_is_sorted_by_a_column_across_pages_with_empty_values_last(admin, make):
    nine = {"schedule": "0 9 * * *"}
    rows = {"d": {}, "B": nine, "a": nine, "e": {}, "f": {}, "c": {"triggers": [at("30 8 * * *")]}}
    ids = {name: make(name=name, **fields).pk for name, fields in rows.items()}
    for order, names in {"scheduler": "aBcdef", "next-run": "cBadef", "-next-run": "Bacdef"}.items():
        assert walk(admin, f"{SCHEDULERS}?sort={order}") == [ids[name] for name in names], order
    assert 'aria-sort="ascending"><a href="?sort=-next-run"' in admin.get(f"{SCHEDULERS}?sort=next-run").text


def test_every_order_on_offer_lists_each_row_once(admin, sim, made):
    furnish(sim, "é 日報 🙂")
    for model, pages in site._registry.items():
        orders = getattr(pages, "sort_keys", ())
        for order in [*orders, *(f"-{name}" for name in orders if name in pages.indexed_orders)]:
            found = walk(admin, pages.url("changelist", sort=order))
            assert sorted(found) == sorted(model.objects.values_list("pk", flat=True)), (model, order)


@pytest.mark.parametrize("order", ["scheduler", "next-run", "priority", "app"])
@pytest.mark.parametrize("fate", ["changed", "deleted"])
def test_the_next_page_goes_on_whatever_became_of_the_last_row(admin, sim, make, order, fate):
    ids = [make(name=name).pk for name in "abcd"]
    Scheduler.objects.update(next_run_at=sim.now + timedelta(microseconds=123456))
    third = following(admin.get(following(admin.get(SCHEDULERS, {"sort": order}))))
    last = Scheduler.objects.filter(pk=ids[1])
    if fate == "changed":
        last.update(name="z", next_run_at=sim.now + timedelta(days=1), priority=9, app="z")
    else:
        last.delete()
    assert walk(admin, third)[:2] == ids[2:]


def test_a_page_whose_rows_were_deleted_leads_to_the_first_with_the_same_order_and_filters(admin, make):
    make(name="a", app="etl"), (last := make(name="b", app="etl"))
    second = following(admin.get(first := f"{SCHEDULERS}?sort=scheduler&app=etl"))
    last.delete()
    assert link(admin.get(second), "First page") == first


def test_a_cursor_that_this_list_and_order_did_not_give_is_refused(admin, make):
    make(name="a"), make(name="b")
    cursor = admin.get(SCHEDULERS, {"sort": "scheduler"}).context["listed"].older
    wrong = [("scheduler", text) for text in ("1", "x:y", "é\0:", f"A{cursor}")]
    for order, after in [*wrong, ("next-run", cursor), ("-scheduler", cursor), ("", cursor)]:
        page = admin.get(SCHEDULERS, {"sort": order, "after": after})
        assert page.status_code == 400 and "Show the whole list" in words(page), (order, after)


def test_a_stored_column_sorts_its_list_and_a_rate_sorts_by_its_speed(admin):
    limits = {"a": (10, "2/s"), "B": (None, "100/h"), "c": (9, "7/m"), "d": (9, None)}
    ids = {name: ConcurrencyLimit.objects.create(name=name, size=n, rate=rate).pk for name, (n, rate) in limits.items()}
    for order, names in {"name": "aBcd", "size": "cdaB", "rate": "Bcad", "-rate": "acBd"}.items():
        found = walk(admin, f"/admin/schedulers/concurrencylimit/?sort={order}")
        assert found == [ids[name] for name in names], order


def test_schedulers_and_their_alert_rules_sort_by_the_name_that_is_shown(admin, make):
    ids = [make(description="Backup").pk, make(name="daily").pk, make().pk, make(name="Tidy").pk]
    assert walk(admin, f"{SCHEDULERS}?sort=scheduler") == ids
    AlertRule.objects.all().delete()
    rules = [AlertRule.objects.create(event="failed", scheduler_id=pk).pk for pk in [*ids[::-1], None, ids[-1] + 1]]
    assert walk(admin, "/admin/workers/alertrule/?sort=for") == rules[::-1]


def test_the_headings_of_the_columns_that_sort_are_links(admin, made):
    columns = {
        "scheduler": "scheduler state next-run queue priority recent-runs",
        "schedulerexecution": "scheduler state due duration",
        "event": "name sent sent-by",
        "auditentry": "what who when",
        "worker": "name type runs",
        "watcher": "name state watches last-poll last-fired",
        "concurrencylimit": "name size rate in-use waiting",
        "reminder": "name subject message",
        "datasource": "name database time-limit",
        "apitoken": "token user state expires last-used",
    }
    for model, orders in columns.items():
        assert re.findall(r'href="\?sort=(.*?)"', admin.get(f"/admin/schedulers/{model}/").text) == orders.split()


def test_schedulers_sort_by_their_badge_and_by_their_last_run(admin, sim, make):
    paused, running, active, failing = make(status=False), make(), make(), make()
    invalid, waiting = make(), make(stay_alive=True)
    Scheduler.objects.filter(pk=invalid.pk).update(problem="It is wrong.")
    for scheduler, states in {paused: ["failed"], active: ["failed", "succeeded"], failing: ["failed"]}.items():
        for seconds, state in enumerate(states):
            add_run(scheduler, sim.now, state, seconds)
    runs.run(running)
    sim.claim()
    orders = {
        "state": [active, failing, invalid, paused, running, waiting],
        "-recent-runs": [active, running, paused, failing, invalid, waiting],
    }
    for order, rows in orders.items():
        assert walk(admin, f"{SCHEDULERS}?sort={order}") == [row.pk for row in rows], order


def test_queue_and_priority_sort_by_the_handlers_where_those_apply(admin, make):
    handlers, plain, own, spoilt = make("fail"), make(), make("fail", queue="Bulk", priority=-1), make("sleep")
    Worker.objects.filter(pk=own.worker_id).update(defaults={"queue": "gpu", "priority": 3})
    Worker.objects.filter(pk=spoilt.worker_id).update(defaults={"queue": [], "priority": "high"})
    for order in ("queue", "priority"):
        assert walk(admin, f"{SCHEDULERS}?sort={order}") == [own.pk, plain.pk, spoilt.pk, handlers.pk]


def test_a_worked_out_column_of_a_short_list_sorts_by_what_it_shows(admin):
    actions = [{}, {"handler": "Mail"}, {"command": ["zip", "-r"]}, {"steps": [{"name": "load"}]}, {"task": "mail"}]
    ids = [Worker.objects.create(name=f"w{n}", **action).pk for n, action in enumerate(actions)]
    for order, places in {"runs": [3, 1, 4, 2, 0], "-runs": [2, 1, 4, 3, 0], "type": [4, 2, 1, 0, 3]}.items():
        assert walk(admin, f"/admin/schedulers/worker/?sort={order}") == [ids[n] for n in places], order


def test_incidents_of_one_state_are_newest_first(admin, sim):
    times = {"opened_at": sim.now, "last_at": sim.now}
    ids = [Incident.objects.create(kind="failing", closed_at=at, **times).pk for at in (None, sim.now, None)]
    assert walk(admin, "/admin/workers/incident/?sort=-state") == [ids[2], ids[0], ids[1]]


@pytest.mark.parametrize("filters", ["", "state=failed,running", "q=B&queue=gpu", "since=2030-01-07T04:00Z"])
def test_the_history_is_sorted_with_its_filters_across_windows_and_pages(admin, sim, make, monkeypatch, filters):
    monkeypatch.setattr(search, "WINDOW", 3)
    monkeypatch.setattr(sorting, "PAGE_SIZE", 5)
    chance, schedulers = random.Random(2), [make(name=name) for name in "aBc"]
    for _ in range(20):
        due, state = sim.now - timedelta(hours=chance.randrange(6)), chance.choice(["failed", "succeeded", "running"])
        add_run(chance.choice(schedulers), due, state, chance.randrange(4) / 4, queue=chance.choice(["gpu", "cpu"]))
    matching = sorted(admin.get(f"{EXECUTIONS}?{filters}").context["listed"].rows, key=lambda run: -run.pk)
    keys = {
        "due": lambda run: (run.scheduled_for, run.pk),
        "-due": lambda run: sim.now - run.scheduled_for,
        "-duration": lambda run: (run.duration is None, -(run.duration or 0)),
        "scheduler": lambda run: run.scheduler.name.lower(),
    }
    assert len(matching) > 1
    for order, key in keys.items():
        url = f"{EXECUTIONS}?{filters}&sort={order}"
        assert walk(admin, url) == [run.pk for run in sorted(matching, key=key)], order
    assert "Sorted only" not in admin.read(url)


@pytest.mark.parametrize("filters", ["", "&until=2031-01-01"])
def test_a_sort_that_runs_out_of_time_says_so_and_keeps_to_its_rows(admin, sim, make, hurried, settings, filters):
    scheduler = make()
    ids = [add_run(scheduler, sim.now + timedelta(hours=n), seconds=s).pk for n, s in enumerate([8, 9, 2, 3, 1])]
    first = admin.get(f"{EXECUTIONS}?sort=-duration{filters}")
    assert "Sorted only among the newest rows, back to Mon 7 Jan, 09:59:30 UTC" in words(first).replace(" .", "")
    older = link(first, "Sort the older ones")
    assert "among older rows, from Mon 7 Jan, 09:59:30 UTC back to the oldest" in admin.read(older)
    assert walk(admin, older) == [ids[1], ids[0]]

    # Neither more time nor a new run moves the place where the first page stopped.
    settings.ONBEAT_SEARCH_SECONDS = 60
    add_run(scheduler, sim.now + timedelta(hours=9), seconds=60)
    assert [first.context["listed"].rows[0].pk, *walk(admin, following(first))] == [ids[3], ids[2], ids[4]]
    assert "Sorted only" in admin.read(following(first))


def test_oldest_first_is_exact_and_a_slow_filter_says_how_far_it_got(admin, sim, make, hurried):
    scheduler = make()
    ids = [add_run(scheduler, sim.now - timedelta(hours=n), queue="cpu" if n else "gpu").pk for n in range(5)]
    assert walk(admin, f"{EXECUTIONS}?sort=due") == ids[::-1]
    assert "Searched" not in admin.read(f"{EXECUTIONS}?sort=due&q=%23{ids[0]}")
    page = admin.get(f"{EXECUTIONS}?sort=due&queue=gpu")
    assert "Searched from the oldest up to Mon 7 Jan, 05:59" in words(page) and "so far" in words(page)
    assert walk(admin, following(page)) == [ids[0]]


def test_the_history_is_paged_past_slots_of_any_year(admin, sim, make):
    scheduler = make()
    ids = [add_run(scheduler, sim.now.replace(year=year)).pk for year in (1960, 2030, 8999)]
    assert walk(admin, f"{EXECUTIONS}?sort=due") == ids and walk(admin, f"{EXECUTIONS}?sort=-due") == ids[::-1]


def test_a_search_of_logs_is_sorted_and_keeps_its_lines(admin, sim, make, monkeypatch):
    monkeypatch.setattr(sorting, "PAGE_SIZE", 2)
    scheduler = make(name="load")
    found = [add_run(scheduler, sim.now, seconds=seconds) for seconds in (1, 2, 3, 4)]
    for run in found[:3]:
        LogChunk.objects.create(execution=run, attempt=1, position=0, data=b"lost an order")
    page = admin.get(f"{EXECUTIONS}?q=load&log=lost&sort=duration")
    assert page.context["listed"].rows == found[1:3] and "lost an order" in words(page)
    assert walk(admin, link(page, "Sort the older ones")) == [found[0].pk]


def test_events_and_the_audit_log_sort_exactly_by_time_and_otherwise_by_windows(admin, sim, hurried):
    AuditEntry.objects.all().delete()
    named = [(name, sim.now + timedelta(hours=n // 2)) for n, name in enumerate("adCbe")]
    lists = {
        ("event", "name", "sent"): [Event.objects.create(name=name, received_at=at).pk for name, at in named],
        ("auditentry", "who", "when"): [AuditEntry.objects.create(actor=name, at=at).pk for name, at in named],
    }
    for (model, by_name, by_time), ids in lists.items():
        url = f"/admin/schedulers/{model}/?sort="
        assert walk(admin, url + by_time) == ids and walk(admin, f"{url}-{by_time}") == ids[::-1]
        assert walk(admin, url + by_name) == [ids[3], ids[2], ids[4]]
        assert walk(admin, link(admin.get(url + by_name), "Sort the older ones")) == ids[:2]


def test_a_cursor_is_neither_ignored_nor_used_with_other_filters(admin, sim, make):
    scheduler = make()
    add_run(scheduler, sim.now), add_run(scheduler, sim.now)
    second = following(admin.get(f"{EXECUTIONS}?sort=state&scheduler_id={scheduler.pk}"))
    for url in (
        second.replace(f"scheduler_id={scheduler.pk}", ""),
        f"{EXECUTIONS}?sort=due&before=1",
        f"{EXECUTIONS}?sort=details",
        f"{SCHEDULERS}?sort=app&before=1",
        "/admin/schedulers/event/?sort=name&before=x",
    ):
        assert admin.get(url).status_code == 400, url
