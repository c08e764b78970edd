"""Whatever plain SQL puts in any column of a scheduler, the row is flagged, and can be shown, corrected and deleted.

No loop fails, and no other scheduler is touched. Many rows are damaged at once, to share the cost of the loops.
"""

import json
import random
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field

import pytest
from django.db import connection, transaction

from schedulers import client, db, models
from schedulers.beat.rabbitmq import messages
from schedulers.beat.sweep import Sweep
from schedulers.definition_files import exporting
from schedulers.models import Scheduler
from schedulers.operations import json_columns, records, schedules
from schedulers.operations.validation import Validator
from schedulers.process import clock
from schedulers.watchers import editing
from tests.support.admin import EXECUTIONS, SCHEDULERS, Visitor, words
from tests.support.api import client_for
from tests.support.every_loop import EveryLoop
from tests.support.sql_values import store, value_for
from tests.support.triggers import after, at, event
from workers.models import AlertRule

FIELDS = {f.column: f for f in Scheduler._meta.concrete_fields if not f.primary_key and not f.generated}
EVERY_MINUTE = "* * * * *"
#: The seconds that pass before each tick, in each part of the story.
PARTS = [(0,), (31, 31, 1), (60,), (1,), (59,)]
API_LISTS = ["schedulers?limit=1000", "executions", "dead-letters", "services", "stats", "metrics", "queues", "keys"]
ADMIN_LISTS = ["/admin/", SCHEDULERS, EXECUTIONS]
API_PAGES = ["why", "stats", "preview"]
ADMIN_PAGES = ["change", "pipeline", "duplicate", "run-with", "backfill", "delete"]


@dataclass
class BadRow:
    kind: str
    scheduler: Scheduler
    #: By column, the SQL that was stored.
    damage: dict = field(default_factory=dict)
    #: The boxes of its form before that, if it is to be corrected in the admin.
    boxes: dict | None = None

    def spoil(self, column, value):
        if stored := store(self.scheduler, column, value):
            self.damage[column] = value
        return stored

    def __str__(self):
        values = ", ".join(f"{column} = {value[:200]}" for column, value in self.damage.items())
        return f"Scheduler {self.scheduler.pk} ({self.kind}): {values}"


@contextmanager
def blaming(*rows):
    try:
        yield
    except Exception as error:
        error.add_note("\n".join(map(str, rows)))
        raise


class Installation:
    """One healthy scheduler of each kind, and bad rows that share their targets, triggers, calendar and limit."""

    def __init__(self, sim, make, folder, caplog):
        self.sim, self.make, self.folder, self.caplog = sim, make, folder, caplog
        self.api, self.load = client_for(), make()
        watcher = editing.save(models.Watcher(name="inbox", location=str(folder), interval=10))
        causes = [event("go"), after(self.load), {"type": "watcher", "watcher_id": watcher.pk}]
        closed = models.Calendar.objects.create(name="closed today", closed_dates=["01-07"])
        limit = models.ConcurrencyLimit.objects.create(name="roomy", size=1000)
        reminder = models.Reminder.objects.create(name="pay", subject="Pay", message="Today")
        timed = {"schedule": EVERY_MINUTE}
        flow = {"key": "tenant", "concurrency": 1, "rate": "10/s", "concurrency_limit_id": limit.pk, "max_runs": 99}
        self.kinds = {
            "cron": timed | {"handler": "fail", "params": {"times": 1, "day": "{{date}}"}},
            "limited": timed | flow | {"params": {"tenant": "a"}, "overlap": "queue"},
            "closed": timed | {"calendar_id": closed.pk, "timezone": "Europe/Berlin"},
            "once": {"date_time": "2030-01-07T08:01:30Z"},
            "any of": {"handler": "fail", "params": {"permanent": True}, "triggers": causes, "trigger_mode": "or"},
            "all of": {"triggers": [event("go"), at(EVERY_MINUTE)]},
            "reminder": timed | {"reminder_id": reminder.pk, "params": {"recipients": ["a@example.com"]}},
            "service": {"stay_alive": True},
        }
        AlertRule.objects.create(event="failed")
        AlertRule.objects.create(event="no_success", deadline=EVERY_MINUTE)
        self.healthy = [self.add(kind).scheduler for kind in self.kinds]

    def add(self, kind):
        """Unless it is a service, it has a run that was claimed by a process which has since died."""
        scheduler = self.make(**self.kinds[kind])
        AlertRule.objects.create(event="no_success", deadline=EVERY_MINUTE, scheduler=scheduler)
        if kind != "service":
            client.trigger(scheduler)
            assert self.sim.claim()
        return BadRow(kind, scheduler)

    def live(self, chance, *pauses):
        """After each pause, send what the schedulers listen for and tick every loop."""
        for seconds in pauses:
            self.sim.jump(seconds)
            client.send_event("go")
            client.trigger(self.load)
            self.loops.tick(chance)
        # A follower or a supervisor logs an error that it survives. On SQLite a bad key would fail a whole commit.
        for record in self.caplog.records:
            if record.exc_info:
                raise record.exc_info[1]
        assert not models.FollowUp.objects.exclude(error=None).values_list("error")
        if connection.vendor == "sqlite":
            assert {table for table, *_ in db.query("PRAGMA foreign_key_check")} <= {"Scheduler", "Report"}

    def neighbours(self):
        """All that is stored of the healthy schedulers and their runs."""
        ids = [scheduler.pk for scheduler in self.healthy]
        runs = models.SchedulerExecution.objects.filter(scheduler__in=ids).order_by("scheduler", "pk")
        history = runs.values_list("scheduler", "cause", "state", "skip_kind", "retry_count", "due_at", "finished_at")
        served = [self.loops.serves(scheduler) for scheduler in self.healthy]
        return [*Scheduler.objects.filter(pk__in=ids).order_by("pk").values(), *history, served]

    def life(self, seed, before_each):
        """Three minutes, and how the neighbours stand after each part. The seed decides the order of the loops."""
        self.loops, chance, seen = EveryLoop(self.sim), random.Random(seed), []
        for before, pauses in zip(before_each, PARTS, strict=True):
            # The pruner ends a login, since the simulated clock is years ahead.
            self.admin = Visitor()
            before()
            self.live(chance, *pauses)
            seen.append(self.neighbours())
        return seen

    def life_without_bad_rows(self, seed):
        start = self.sim.now
        with transaction.atomic():
            seen = self.life(seed, [lambda: None] * len(PARTS))
            transaction.set_rollback(True)
        self.sim.clock.at = start
        return seen


@pytest.fixture
def installation(sim, make, tmp_path, caplog):
    return Installation(sim, make, tmp_path, caplog)


def without_idle_values(scheduler):
    """A form refuses these combinations as mistakes. In a row, one of the values merely has no effect."""
    copy = deepcopy(scheduler)
    if copy.stay_alive:
        copy.schedule = copy.date_time = None
    if copy.start_at and copy.end_at:
        copy.start_at = None
    if not copy.worker_id:
        copy.steps = None
    return copy


def check_flagged(row):
    """Unless it is read as it was written, and each of its values could be saved."""
    found = schedules.get(row.scheduler.pk)
    if found.problem:
        return
    Validator(clock.now(), []).apply(without_idle_values(found), {})
    assert found.calendar_id is None or found.calendar
    assert not json_columns.need_adopting([found])
    for column in row.damage:
        value = getattr(found, FIELDS[column].attname)
        if FIELDS[column].editable and not isinstance(FIELDS[column], models.columns.JSONText):
            is_number = isinstance(value, int | float)
            test = "IS NULL" if value is None else f"= {value!r}" if is_number else "IS NOT NULL"
            assert db.query(f"SELECT 1 FROM {db.table(Scheduler)} WHERE id = {found.pk} AND {db.quoted(column)} {test}")


def check_shown(site, row, chance):
    pk = row.scheduler.pk
    problem, shown = schedules.get(pk).problem, site.api.get(f"/schedulers/{pk}")
    assert shown.status_code == 200, shown.content
    assert (shown.json()["state"] == "invalid", shown.json()["problem"] or "") == (bool(problem), problem)
    assert " ".join(problem.split()) in site.admin.read(f"{SCHEDULERS}{pk}/")
    # Some of these do not apply to every kind of scheduler, and say so.
    if (page := chance.choice(API_PAGES + ADMIN_PAGES)) in API_PAGES:
        assert site.api.get(f"/schedulers/{pk}/{page}").status_code in (200, 400, 409), page
    else:
        assert site.admin.get(f"{SCHEDULERS}{pk}/{page}/").status_code in (200, 302), page


def check_listed(site):
    for path in API_LISTS:
        assert (answer := site.api.get(f"/{path}")).status_code == 200, (path, answer.content)
    for path in ADMIN_LISTS:
        assert site.admin.get(path).status_code == 200, path
    assert exporting.export()


def check_operated(site, row, chance):
    """It can be paused. A request to run it may be refused, and the inbox's chore keeps that as a dead letter."""
    scheduler, action = row.scheduler, chance.choice(["pause", "run", "message"])
    if action == "message":
        fields = {"type": scheduler.target.kind, "id": scheduler.target.pk, "scheduler_id": scheduler.pk}
        messages.accept(json.dumps(fields).encode())
    else:
        answer = site.api.post(f"/schedulers/{scheduler.pk}/{action}")
        assert answer.status_code in ([200] if action == "pause" else [201, 400, 409]), answer.content


def check_corrected(site, row):
    """Put back the old values, and those that beat or a pause has changed because of the new ones."""
    pk, old = row.scheduler.pk, schedules.values_of(row.scheduler)
    if not all(FIELDS[column].editable for column in row.damage):
        # Beat's own columns cannot be written, but are worked out again for a scheduler that is resumed.
        assert site.api.post(f"/schedulers/{pk}/pause").status_code == 200
    if "run_count" in row.damage:
        # Without a limit, the count goes back to zero.
        row.spoil("max_runs", "NULL")
        Sweep().tick(site.sim.now)
    if row.boxes:
        form = f"{SCHEDULERS}{pk}/change/"
        answer = site.admin.send(form, row.boxes, seen=site.admin.boxes(form)["seen"])
        assert answer.redirect_chain, words(answer)
    else:
        given = {name: old[name] for name in old if name in row.damage or name == "status"}
        answer = site.api.patch(f"/schedulers/{pk}", json.loads(records.as_json(given)))
        assert answer.status_code == 200, answer.content


def check_healthy(site, row, since):
    found = schedules.get(row.scheduler.pk)
    assert not found.problem
    spent = {"status": False} if row.kind == "once" else {}
    assert schedules.values_of(found) == schedules.values_of(row.scheduler) | spent
    if row.kind == "service":
        assert site.loops.serves(found)
    elif row.kind == "closed":
        assert found.next_run_at
    else:
        assert found.executions.filter(executed_at__gt=since).exclude(skip_kind="invalid")


def check_deleted(site, row, chance):
    pk = row.scheduler.pk
    if chance.random() < 0.1:
        site.admin.submit(f"{SCHEDULERS}{pk}/delete/")
    else:
        assert (answer := site.api.delete(f"/schedulers/{pk}")).status_code == 204, answer.content
    assert not Scheduler.objects.filter(pk=pk).exists()


def check_all_claims(site, seed, kinds, spoil):
    """Make a row of each of `kinds`, and have `spoil` damage them."""
    chance, expected = random.Random(seed), site.life_without_bad_rows(seed)
    rows, joins, corrected_at = [], [], []

    def create():
        rows.extend(site.add(kind) for kind in kinds)
        upstream = [after(row.scheduler, on="any") for row in rows if row.kind != "service"]
        joins.extend(site.make(triggers=some) for some in db.batches(upstream, 16))

    def damage():
        for row in chance.sample(rows, len(rows) // 10 + 1):
            row.boxes = site.admin.boxes(f"{SCHEDULERS}{row.scheduler.pk}/change/")
        spoil(rows)

    def show_and_correct():
        check_listed(site)
        for join in joins:
            assert not schedules.get(join).problem
            assert site.admin.get(f"{SCHEDULERS}{join.pk}/").status_code == 200
        for row in rows:
            with blaming(row):
                check_flagged(row)
                check_shown(site, row, chance)
                check_operated(site, row, chance)
                check_corrected(site, row)
        corrected_at.append(site.sim.now)

    def damage_again_and_delete():
        for row in rows:
            with blaming(row):
                check_healthy(site, row, *corrected_at)
            for column, value in row.damage.items():
                store(row.scheduler, column, value)
        # No loop has seen the damage this time.
        check_listed(site)
        schedules.delete_many([join.pk for join in joins])
        delete(rows[::2])

    def delete(some):
        for row in some:
            with blaming(row):
                check_deleted(site, row, chance)

    story = [create, damage, show_and_correct, damage_again_and_delete, lambda: delete(rows[1::2])]
    for seen, alone in zip(site.life(seed, story), expected, strict=True):
        with blaming(*rows):
            assert seen == alone


def check_generated(site, seed, columns):
    """A row of some kind for each of the columns. Some have other bad columns too."""
    chance = random.Random(seed)

    def spoil(rows):
        for row, first in zip(rows, columns, strict=True):
            for column in [first, *chance.sample(list(FIELDS), chance.choice([0, 0, 0, 1, 3]))]:
                any(row.spoil(column, value_for(FIELDS[column], chance)) for _ in range(10))

    check_all_claims(site, seed, chance.choices(list(site.kinds), k=len(columns)), spoil)


def test_any_value_in_any_column_stays_in_its_row(installation):
    check_generated(installation, 1, list(FIELDS))


def test_an_endless_time_and_a_delay_with_a_unit_stay_in_their_rows(installation):
    """MySQL takes neither, and PostgreSQL only the first. They are given the nearest that they do take."""
    cases = [("end_at", "'infinity'", "'9999-12-31'"), ("retry_delay", "'5m'", "-5")]

    def spoil(rows):
        for row, (column, *values) in zip(rows, cases * 2, strict=True):
            assert any(row.spoil(column, value) for value in values)

    check_all_claims(installation, 0, ["cron", "cron", "any of", "any of"], spoil)
