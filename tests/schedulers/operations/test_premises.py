"""Schedulers are checked before the lock is taken. What others do in between is neither lost nor overlooked."""

from datetime import UTC, datetime

import pytest
from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.db.models.signals import post_delete

from schedulers import db
from schedulers.beat import firing
from schedulers.errors import Conflict, NotFound
from schedulers.models import AuditEntry, Calendar, Reminder, Scheduler, SchedulerExecution, Worker
from schedulers.models.audit import PYTHON
from schedulers.operations import calendars, declarations, definitions, runs, schedules
from schedulers.operations.creating import Creation
from schedulers.operations.deleting import Deletion
from schedulers.operations.editing import Edits
from tests.support.races import together
from workers.models import Channel


def after(scheduler):
    return [{"type": "job", "scheduler_id": scheduler.pk}]


def stored(scheduler):
    return schedules.get(scheduler)


def test_an_edit_in_between_is_kept_and_audited_truly(make):
    one, other = make(schedule="0 9 * * *"), make()
    edits = Edits({one.pk: {"queue": "ours", "timezone": "Asia/Tokyo"}, other.pk: {"queue": "ours"}}, PYTHON)
    schedules.update(one, {"name": "renamed", "queue": "theirs", "schedule": "0 20 * * *"})
    edits.store()
    one = stored(one)
    assert (one.name, one.queue, one.version, stored(other).queue) == ("renamed", "ours", 3, "ours")
    assert (one.next_run_at, one.unplanned) == (datetime(2030, 1, 7, 11, tzinfo=UTC), 0)
    assert AuditEntry.objects.filter(subject_type="scheduler", subject_id=one.pk).last().before["queue"] == "theirs"


def test_an_edit_by_sql_in_between_is_checked_with_ours(make):
    edits = Edits({make().pk: {}, (pk := make().pk): {"stage": "development"}}, PYTHON)
    Scheduler.objects.filter(pk=pk).update(schedule="0 9 * * *")
    with pytest.raises(ValidationError, match=r"\[1\].schedule.*runs by hand only"):
        edits.store()


def test_a_version_is_checked_again(make):
    edits = Edits({(one := make()).pk: {"queue": "ours"}}, PYTHON, version=1)
    schedules.pause(one)
    with pytest.raises(Conflict, match="changed by somebody else"):
        edits.store()


def test_a_deletion_in_between_refuses_the_whole_list(make):
    one, other = make(), make()
    edits = Edits({one.pk: {"queue": "ours"}, other.pk: {"queue": "ours"}}, PYTHON)
    schedules.delete(other)
    with pytest.raises(NotFound):
        edits.store()
    assert stored(one).queue == "default"


@pytest.mark.parametrize(
    ("given", "minute"), [({"queue": "ours"}, 1), ({"schedule": "0,5 * * * *"}, 5), ({"status": False}, None)]
)
def test_a_slot_that_is_fired_in_between_is_counted_and_not_planned_again(sim, make, given, minute):
    one = make(schedule="* * * * *", max_runs=5)
    edits = Edits({one.pk: given}, PYTHON)
    sim.advance(40)
    edits.store()
    one = stored(one)
    assert (one.run_count, one.unplanned, one.next_run_at and one.next_run_at.minute) == (1, 0, minute)
    assert list(SchedulerExecution.objects.values_list("state", flat=True)) == ["succeeded"]


def test_two_edits_cannot_each_make_half_of_a_cycle(make):
    one, other = make(), make()
    edits = Edits({one.pk: {"triggers": after(other)}}, PYTHON)
    third = make(triggers=after(one))
    schedules.update(other, {"triggers": after(third)})
    with pytest.raises(ValidationError, match="cycle"):
        edits.store()


def test_a_cycle_through_a_scheduler_that_was_not_read_is_found(make):
    one, far = make(), make()
    edits = Edits({one.pk: {"triggers": after(make(triggers=after(far)))}}, PYTHON)
    schedules.update(far, {"triggers": after(one)})
    with pytest.raises(ValidationError, match="cycle"):
        edits.store()


@pytest.mark.parametrize("is_new", [True, False])
def test_a_worker_that_is_edited_in_between_decides(make, is_new):
    one, given = make(), {"params": {"n": "text"}}
    write = Creation([{"worker_id": one.worker_id, **given}], PYTHON) if is_new else Edits({one.pk: given}, PYTHON)
    Worker.objects.update(params_schema={"properties": {"n": {"type": "integer"}}})
    with pytest.raises(ValidationError, match="integer"):
        write.store()


def test_waiting_runs_keep_the_queue_that_their_handler_got_in_between(make):
    run = runs.run(one := make())
    edits = Edits({one.pk: {"priority": 5}}, PYTHON)
    declarations.store_defaults(Worker.objects.get(), {"queue": "mail"})
    edits.store()
    run.refresh_from_db()
    assert (run.queue, run.precedence) == ("mail", -5)


def test_a_calendar_that_is_edited_in_between_decides(make):
    calendar = calendars.save(Calendar(name="office"))
    new = Creation([{"worker_id": make().worker_id, "schedule": "0 9 * * *", "calendar_id": calendar.pk}], PYTHON)
    calendar.closed_dates = ["01-07"]
    calendars.save(calendar)
    assert stored(new.store()[0]).next_run_at.day == 8


def test_an_upstream_that_is_deleted_in_between_is_missed(make):
    upstream = make()
    new = Creation([{"worker_id": upstream.worker_id, "triggers": after(upstream)}], PYTHON)
    schedules.delete(upstream)
    with pytest.raises(ValidationError, match="There is no scheduler"):
        new.store()


def test_a_channel_that_is_renamed_in_between_is_missed(sim):
    channel = definitions.save(Channel(name="ops", url="json://localhost/hook"))
    params = {"options_interface": {"delivery": {"channels": ["ops"]}}}
    new = Creation([{"reminder_id": Reminder.objects.create(name="r", message="m").pk, "params": params}], PYTHON)
    channel.name = "operations"
    definitions.save(channel)
    with pytest.raises(ValidationError, match="ops"):
        new.store()


def test_a_deletion_records_the_last_name_and_spares_what_has_come_to_be_followed(make):
    one = make(name="old")
    deletion = Deletion([one.pk, make(triggers=after(one)).pk], PYTHON)
    schedules.update(one, {"name": "new"})
    late = make(name="late", triggers=after(one))
    with pytest.raises(Conflict, match=r"new still triggers late\.$"):
        deletion.store()
    schedules.delete(late)
    deletion.store()
    assert AuditEntry.objects.get(action="delete", subject_id=one.pk).before["name"] == "new"
    assert not Scheduler.objects.exists()


def test_a_slot_that_comes_in_between_and_that_no_beat_fires_is_recorded_by_the_pause(sim, make):
    edits = Edits({make(schedule="* * * * *").pk: {"status": False}}, PYTHON)
    sim.jump(40)
    edits.store()
    assert list(SchedulerExecution.objects.values_list("skip_kind", "slot_count")) == [("changed", 1)]


def test_a_deletion_records_the_slots_that_no_beat_has_fired(sim, make):
    deletion = Deletion([make(schedule="* * * * *").pk], PYTHON)
    sim.advance(40)
    sim.jump(120)
    deletion.store()
    found = SchedulerExecution.objects.order_by("pk").values_list("scheduled_for", "skip_kind", "slot_count")
    assert [(at.minute, kind, count or 1) for at, kind, count in found] == [(0, None, 1), (1, "changed", 2)]


@pytest.mark.parametrize("end", [schedules.pause, schedules.delete])
def test_a_deletion_records_a_closed_days_slots_so_far_as_a_pause_does(sim, make, end):
    calendar = Calendar.objects.create(name="office", closed_dates=[f"{sim.now:%Y-%m-%d}"])
    scheduler = make(schedule="* * * * *", calendar_id=calendar.pk)
    sim.advance(220)
    end(scheduler.pk)
    assert sum(SchedulerExecution.objects.filter(skip_kind="closed").values_list("slot_count", flat=True)) == 4


def test_a_cycle_through_one_of_the_list_that_is_edited_in_between_is_found(make):
    edited, one = make(triggers=after(make())), make()
    edits = Edits({edited.pk: {"app": "etl"}, one.pk: {"triggers": after(make(triggers=after(edited)))}}, PYTHON)
    schedules.update(edited, {"triggers": after(one)})
    with pytest.raises(ValidationError, match="cycle"):
        edits.store()


@pytest.mark.skipif(connection.vendor != "mysql", reason="PostgreSQL refuses to lock a row that is newer.")
@pytest.mark.django_db(transaction=True)
def test_a_hosts_old_snapshot_undoes_neither_a_resume_nor_a_firing(sim, make):
    resumed, fired = make(schedule="0 9 * * *", status=False), make(schedule="* * * * *", max_runs=5)
    db.query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    with transaction.atomic():
        assert Scheduler.objects.count() == 2
        sim.jump(40)
        together([lambda: schedules.resume(resumed), lambda: firing.fire_batch(sim.now)])
        schedules.update_many({resumed.pk: {"app": "etl"}, fired.pk: {"app": "etl"}})
    assert (stored(resumed).next_run_at, stored(resumed).version) == (datetime(2030, 1, 7, 9, tzinfo=UTC), 3)
    assert (stored(fired).next_run_at.minute, stored(fired).run_count) == (1, 1)


def test_a_host_projects_receiver_can_read_a_deleted_scheduler(make):
    heard = []
    post_delete.connect(receiver := lambda instance, **_: heard.append((instance.name, instance.status)), Scheduler)
    try:
        schedules.delete(make(name="old"))
    finally:
        post_delete.disconnect(receiver, sender=Scheduler)
    assert heard == [("old", True)]
