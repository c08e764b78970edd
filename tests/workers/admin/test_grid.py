"""The pipeline page."""

import re
from html import unescape

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from schedulers import client, db
from schedulers.models import Scheduler, SchedulerExecution, Step
from schedulers.operations import backfill, grids, reruns, schedules
from tests.support.admin import EXECUTIONS, MARKUP, SCHEDULERS, Visitor, words
from tests.support.pipelines import children, started
from workers import PermanentError, handler


def address(name):
    return f"{SCHEDULERS}{schedules.get(name).pk}/pipeline/"


def drawn(response):
    """Each row's name, and the marks of its cells."""
    rows = re.findall(r'<th scope="row"><div title="(.*?)">.*?</th>(.*?)<td></td>\s*</tr>', response.text, re.DOTALL)
    return [
        (unescape(name), "".join(re.sub("<.*?>", "", cell) or " " for cell in re.findall("<td>(.*?)</td>", cells)))
        for name, cells in rows
    ]


def link(response, label):
    return unescape(re.search(f'href="([^"#]*)[^"]*"[^>]*{label}', response.text)[1])


@pytest.fixture
def broken_days():
    return {2}


@pytest.fixture
def chain(sim, broken_days):
    """Three days of extract, then transform, then load, which also follows extract itself."""

    @handler("transform")
    def transform(job):
        def check():
            print("Checking day", job.scheduled_for.day)
            if job.scheduled_for.day in broken_days:
                raise PermanentError("No rows")

        job.step(f"read {MARKUP}", lambda: print("Reading"))
        job.step("check", check)

    def after(*names):
        return [{"type": "job", "scheduler_id": schedules.get(name).pk} for name in names]

    client.create_schedule("extract", handler="noop", cron="0 2 * * *")
    client.create_schedule("load", handler="noop")
    client.create_schedule("transform", triggers=after("extract"))
    client.create_schedule("load", triggers=after("extract", "transform"))
    backfill.backfill("extract", {"start": "2030-01-01", "end": "2030-01-03"})
    sim.run()


def test_a_chain_has_a_row_for_each_scheduler_and_step_upstream_first(admin, chain):
    expected = [("extract", "✓✓✓"), ("transform", "✓✕✓"), (f"read {MARKUP}", "✓✓✓"), ("check", "✓✕✓"), ("load", "✓ ✓")]
    for name in ("extract", "load"):
        response = admin.get(address(name))
        assert drawn(response) == expected and MARKUP[:10] not in response.text
        assert address(name) in admin.get(address(name).removesuffix("pipeline/")).text
    why = admin.read(link(response, "load, Wed 2 Jan, 02:00 UTC: no run"))
    assert re.search("It depends on transform. .*No rows", why) and "did not exist" not in why


def test_an_empty_cell_names_the_failure_however_far_up_it_is(admin, make, chain):
    below = make(name="below", triggers=[{"type": "job", "scheduler_id": schedules.get("load").pk}])
    Scheduler.objects.filter(pk=below.pk).update(created_at=schedules.get("load").created_at)
    assert "It depends on transform" in admin.read(link(admin.get(address("below")), "below, Wed 2 Jan"))


def test_a_run_of_another_chain_is_not_shown_as_a_cell(admin, make, chain):
    other = client.trigger(make())
    page = admin.read(f"{address('load')}?run={other.pk}")
    assert f"Open execution {other.pk}" not in page and f"has no execution {other.pk}, so no cell" in page


def test_a_step_that_a_run_does_not_have_is_not_taken_for_the_whole_run(admin, chain):
    url = address("transform")
    page = admin.read(url + link(admin.get(url), "check, Wed 2 Jan").replace("step=check", "step=chekc"))
    assert "Open execution" not in page and "with the step “chekc”, so no cell is picked" in page


def test_a_cell_leads_to_its_log_and_its_rerun_takes_its_place(sim, chain, broken_days):
    operator, url = Visitor("operator"), address("transform")
    cell = url + link(operator.get(url), "check, Wed 2 Jan")
    response = operator.get(cell)
    assert "Checking day 2" in words(response) and "Reading" not in words(response)
    assert "Rerun" not in Visitor("viewer").read(cell)

    broken_days.clear()
    operator.save(link(response, ">Rerun from this step"))
    sim.run()
    response = operator.get(url)
    assert {marks for _, marks in drawn(response)} == {"✓✓✓"}
    newest = url + link(response, "transform, Wed 2 Jan, 02:00 UTC: succeeded, the newest of 2 runs, of which 1 failed")
    assert re.search(r"Other runs for this slot #\d+ failed", operator.read(newest))


def test_the_slots_are_paged_both_ways(admin, chain, monkeypatch):
    def days(response):
        return re.findall(r">(\d) Jan<br>", response.text), re.findall('rel="(prev|next)"', response.text)

    monkeypatch.setattr(grids, "SLOTS", 2)
    url = address("transform")
    assert days(first := admin.get(url)) == (["3", "2"], ["next"])
    assert days(second := admin.get(url + link(first, ">Older"))) == (["1"], ["prev"])
    assert days(admin.get(url + link(second, ">&larr; Newer"))) == (["3", "2"], ["next"])
    assert "no more slots" in admin.read(f"{url}?before=1")
    for value in ("\0'%", "9" * 18, "9" * 30):
        assert [admin.get(url, {name: value}).status_code for name in ("before", "after", "step")] == [400] * 3
        assert admin.get(url, {"run": value, "step": value}).status_code in (200, 400)


def test_more_slots_and_runs_take_no_more_queries(admin, sim, chain):
    def queries():
        with CaptureQueriesContext(connection) as made:
            admin.get(url)
        return len(made)

    url = address("transform")
    before = queries()
    backfill.backfill("extract", {"start": "2030-01-04", "end": "2030-01-06"})
    reruns.rerun(schedules.get("extract").executions.earliest("pk").pk)
    sim.run()
    assert queries() == before


def test_the_slots_that_a_join_pairs_share_a_column_and_a_page(admin, sim, make, monkeypatch):
    upstream = [make(name="late", schedule="0 23 * * *"), make(name="early", schedule="0 1 * * *")]
    make(name="join", triggers=[{"type": "job", "scheduler_id": scheduler.pk} for scheduler in upstream])
    backfill.backfill("late", {"start": "2030-01-01", "end": "2030-01-03"})
    backfill.backfill("early", {"start": "2030-01-03", "end": "2030-01-04"})
    sim.run()
    url = address("join")
    assert drawn(admin.get(url)) == [("late", "✓✓✓"), ("early", "✓✓ "), ("join", "✓✓ ")]
    assert "at=2030-01-02T01" in link(admin.get(url), "early, Wed 2 Jan, 01:00 UTC: no run")

    monkeypatch.setattr(grids, "SLOTS", 3)
    assert drawn(first := admin.get(url)) == [("late", "✓"), ("early", "✓"), ("join", "✓")]
    assert drawn(admin.get(url + link(first, ">Older"))) == [("late", "✓✓"), ("early", "✓ "), ("join", "✓ ")]


def test_a_maps_cell_shows_the_log_of_a_child_that_failed(admin, sim, monkeypatch):
    @handler("part")
    def part(job):
        print("Part", job.params["n"])
        if job.params["n"] == 1:
            raise PermanentError("Bad part")

    @handler("whole")
    def whole(job):
        job.step("list", lambda: None)
        job.map("parts", part, [{"n": n} for n in range(3)])

    started(sim, whole)
    url = address("whole")
    text = admin.read(url + link(admin.get(url), "parts, Mon 7 Jan"))
    assert "1 failed 2 succeeded" in text and "Part 1" in text and "Part 0" not in text
    assert drawn(admin.get(address("part"))) == []

    monkeypatch.setattr(grids, "MOST_STEPS", 1)
    response = admin.get(url)
    assert drawn(response) == [("whole", "✕"), ("list", "✓")] and "are left out" in words(response)


@pytest.fixture
def mapped(sim):
    """A finished run with one step, a map of two children."""

    @handler("part")
    def part(job):
        print("Part", job.params["n"])

    @handler("whole")
    def whole(job):
        job.map("parts", part, [{"n": 0}, {"n": 1}])

    return started(sim, whole)


def test_a_maps_cell_passes_over_a_cancelled_child_for_one_that_ran(admin, mapped):
    SchedulerExecution.objects.filter(pk=children(mapped)[0].pk).update(state="cancelled")
    assert "Part 1" in admin.read(f"{address('whole')}?run={mapped.pk}&step=parts")


def test_children_whose_scheduler_was_deleted_say_so(admin, mapped):
    child = children(mapped)[0]
    schedules.delete(schedules.get("part"))
    assert f"(deleted) #{child.pk}" in admin.read(f"{EXECUTIONS}{mapped.pk}/")


def test_a_slot_of_another_year_is_headed_with_it(admin, sim):
    client.create_schedule("monthly", handler="noop", cron="0 6 1 * *")
    backfill.backfill("monthly", {"start": "2029-12-01", "end": "2030-01-02"})
    assert "1 Jan 06:00 2029 1 Dec 06:00" in admin.read(address("monthly"))


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (SchedulerExecution, "params = '[1]' WHERE parent_id IS NOT NULL"),
        (SchedulerExecution, "scheduled_for = 'infinity'"),
        (Step, "wait = '[1]'"),
        (Step, "state = 'odd'"),
    ],
)
def test_a_bad_value_in_a_run_breaks_neither_its_tree_nor_the_grid(admin, mapped, model, change):
    if "infinity" in change and connection.vendor != "sqlite":
        pytest.skip("Only SQLite reads such a time as None.")
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE {db.table(model)} SET {change}")
    assert "parts map" in admin.read(f"{EXECUTIONS}{mapped.pk}/")
    assert f"Open execution {mapped.pk}" in admin.read(f"{address('whole')}?run={mapped.pk}&step=parts")
