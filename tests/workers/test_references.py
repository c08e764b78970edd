"""For each kind of definition and each place that refers to one: a rename is followed, and a deletion is refused
with the names of those that use it, or handled."""

import json
import sqlite3
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import Group, User
from django.core.management import CommandError, call_command
from django.db import connection
from django.db.models import ForeignKey
from django.test.utils import CaptureQueriesContext

from schedulers import client, resources, why
from schedulers.beat.rechecker import Rechecker
from schedulers.definition_files import exporting
from schedulers.errors import NotFound
from schedulers.models import (
    Calendar,
    ConcurrencyLimit,
    FormerName,
    Origin,
    Report,
    Scheduler,
    SchedulerExecution,
    Worker,
)
from schedulers.operations import declarations, definitions, runs, schedules
from tests.support.admin import SCHEDULERS, Visitor, words
from tests.support.api import client_for
from tests.support.jobs import noop
from tests.support.pruning import prune
from workers import handler
from workers.delivery import channels
from workers.models import Alert, Channel


@pytest.fixture
def site(sim, make, tmp_path, monkeypatch):
    """One of each definition, all named "old", and the means to refer to them."""
    api, posts = client_for(), []
    monkeypatch.setattr(channels, "post", lambda channel, message: posts.append(channel.name))
    sqlite3.connect(tmp_path / "sales.db").execute("CREATE TABLE sales (total)").connection.close()

    def post(path, **fields):
        response = api.post(path, fields)
        assert response.status_code == 201, response.json()
        return response.json()["id"]

    bodies = {
        "workers": {"handler": "noop"},
        "reports": {"controller": "AdminSales"},
        "reminders": {"message": "Hello"},
        "calendars": {},
        "limits": {"size": 1},
        "watchers": {"location": str(tmp_path), "pattern": "*.csv", "settle": 0, "interval": 2},
        "data-sources": {"url": f"sqlite:///{tmp_path}/sales.db"},
        "channels": {"url": "json://127.0.0.1:9/"},
        "schedulers": {"worker_id": post("/workers", name="other", handler="noop")},
    }
    ids = {path: post(f"/{path}", name="old", **body) for path, body in bodies.items()}
    return SimpleNamespace(api=api, sim=sim, make=make, post=post, ids=ids, posts=posts, folder=tmp_path)


def to(**delivery):
    return {"options_interface": {"delivery": delivery}}


# A place makes something refer to a definition. It returns that thing's name, and a function that puts it to work
# and says whether the definition was found.


def succeeds(site, scheduler, start=None):
    def works():
        start() if start else runs.run(scheduler)
        site.sim.advance(5)
        return scheduler.executions.latest("pk").state == "succeeded"

    return works


def column(field):
    def place(site, pk):
        scheduler = site.make(name="user", **{field: pk})
        return "user", succeeds(site, scheduler)

    return place


def waiting_run(field):
    def place(site, pk):
        scheduler = site.make(**{field: pk}, params={"recipients": ["a@example.com"]})
        run = runs.run(scheduler)
        schedules.update(scheduler, {field: None, "worker_id": Worker.objects.get(name="other").pk})
        return str(run), succeeds(site, scheduler, site.sim.run)

    return place


def query(site, pk):
    report = site.post("/reports", name="user", data_source_id=pk, query="SELECT 1 AS one")
    return "user", succeeds(site, site.make(report_id=report, params={"recipients": ["a@example.com"]}))


def watcher_condition(site, pk):
    scheduler = site.make(name="user", triggers=[{"type": "watcher", "watcher_id": pk}])
    return "user", succeeds(site, scheduler, (site.folder / "new.csv").touch)


def job_condition(site, pk):
    scheduler = site.make(name="user", triggers=[{"type": "job", "scheduler_id": pk}])
    return "user", succeeds(site, scheduler, lambda: runs.run(pk))


def posted(site, works):
    return lambda: works() and site.posts == ["new"]


def channel_in_params(kind, spell):
    def place(site, pk):
        scheduler = site.make(name="user", **{f"{kind}_id": site.ids[f"{kind}s"]}, params=to(channels=spell(pk)))
        return "user", posted(site, succeeds(site, scheduler))

    return place


def channel_of_a_waiting_run(site, pk):
    scheduler = site.make(reminder_id=site.ids["reminders"])
    return str(runs.run(scheduler, {"params": to(channels=["old"])})), posted(site, succeeds(site, scheduler, list))


def fail(site):
    runs.run(site.make("admin-stages"), {"params": {"fail": "Broken."}})
    site.sim.advance(1)
    site.sim.jump(600)
    site.sim.advance(1)
    return True


def channel_of_a_rule(spell):
    def place(site, pk):
        site.post("/alert-rules", event="failed", channels=spell(pk))
        return "Failed for good (all schedulers)", posted(site, lambda: fail(site))

    return place


def limit_in_code(site, pk):
    limited = handler("user", limit="old")(lambda job: None)
    scheduler = client.create_schedule("user")

    def works():
        declarations.store_all_defaults()  # As a restart does.
        return client.trigger(limited).limit_id == pk and succeeds(site, scheduler)()

    return "user", lambda: works() and ConcurrencyLimit.objects.count() == 1


def worker_of_a_handler(site, pk):
    old = handler("old")(lambda job: None)
    Worker.objects.filter(pk=pk).update(handler="old")
    client.create_schedule("user", handler=old)
    client.delete_schedule("old")
    return "user", lambda: client.trigger(old).target_id == client.create_schedule("next", handler=old).worker_id == pk


def scheduler_of_a_handler(use):
    """`use` is given the handler, and returns the id of the scheduler that it has led to."""

    def place(site, pk):
        old = handler("old")(lambda job: None)
        client.update_schedule(pk, handler=old)
        site.make(name="user", triggers=[{"type": "job", "scheduler_id": pk}])  # Code alone prevents no deletion.
        assert use(old) == pk
        return "user", lambda: use(old) == pk and not Scheduler.objects.filter(name="old").exists()

    return place


def child_of(call):
    def use(target):
        parent = client.trigger(handler("parent")(lambda job: call(job, target)))
        client.wait(parent)
        return SchedulerExecution.objects.get(parent_id=parent.pk).scheduler_id

    return use


USES_OF_A_HANDLER = {
    "trigger": lambda old: client.trigger(old).scheduler_id,
    "trigger, by name": lambda old: client.trigger("old").scheduler_id,
    "trigger_many": lambda old: client.trigger_many(old, [{}])[0].scheduler_id,
    "create_schedule": lambda old: client.create_schedule("old", cron="@daily").pk,
    "update_schedule": lambda old: client.update_schedule(old, priority=1).pk,
    "get_schedule": lambda old: client.get_schedule("old").pk,
    "job.call": child_of(lambda job, old: job.call("one", old)),
    "job.map": child_of(lambda job, old: list(job.map("each", old, [{}]))),
}

PLACES = {
    "a scheduler's worker": ("workers", column("worker_id")),
    "a scheduler's report": ("reports", column("report_id")),
    "a scheduler's reminder": ("reminders", column("reminder_id")),
    "a scheduler's calendar": ("calendars", column("calendar_id")),
    "a scheduler's limit": ("limits", column("concurrency_limit_id")),
    "a handler's limit": ("limits", limit_in_code),
    "a handler's worker": ("workers", worker_of_a_handler),
    **{
        f"a handler's scheduler, in {name}": ("schedulers", scheduler_of_a_handler(use))
        for name, use in USES_OF_A_HANDLER.items()
    },
    "a waiting run's worker": ("workers", waiting_run("worker_id")),
    "a waiting run's report": ("reports", waiting_run("report_id")),
    "a waiting run's reminder": ("reminders", waiting_run("reminder_id")),
    "a report's data source": ("data-sources", query),
    "a condition's watcher": ("watchers", watcher_condition),
    "a condition's scheduler": ("schedulers", job_condition),
    "a report's channel": ("channels", channel_in_params("report", lambda pk: ["old"])),
    "a reminder's channel, without a list": ("channels", channel_in_params("reminder", lambda pk: " old")),
    "a reminder's channel, by id": ("channels", channel_in_params("reminder", lambda pk: [pk])),
    "a waiting run's channel": ("channels", channel_of_a_waiting_run),
    "a rule's channel": ("channels", channel_of_a_rule(lambda pk: ["old"])),
    "a rule's channel, by id": ("channels", channel_of_a_rule(lambda pk: [str(pk)])),
}


@pytest.mark.parametrize(("path", "place"), PLACES.values(), ids=PLACES)
def test_a_deletion_is_refused_with_the_users_name_and_a_rename_is_followed(site, path, place):
    site.make = lambda *args, make=site.make, **fields: make(*args, user_id_created=site.api.user.pk, **fields)
    address = f"/{path}/{site.ids[path]}"
    user, works = place(site, site.ids[path])
    refusal = site.api.delete(address)
    assert refusal.status_code == 409 and refusal.json()["detail"].endswith(f" {user}.")
    assert site.api.patch(address, {"name": "new"}).status_code == 200
    assert works()
    assert not Scheduler.objects.exclude(problem="").exists()


def test_the_table_covers_every_definition_that_can_be_referred_to():
    paths = {row.path or row.key.replace("_", "-") for row in resources.table().values()}
    assert paths - {path for path, _ in PLACES.values()} == {"alert-rules"}
    keys = {f.related_model for f in Scheduler._meta.fields if isinstance(f, ForeignKey)}
    assert keys - resources.table().keys() == {User}


def test_the_name_by_which_code_knows_a_limit_stays_its_own_until_the_code_changes(site):
    address = f"/limits/{site.ids['limits']}"
    client.trigger(handler("user", limit="old")(lambda job: None))
    for name in ("new", "old", "new", "newer"):
        assert site.api.patch(address, {"name": name}).status_code == 200
    assert client.trigger("user").limit_id == site.ids["limits"]
    assert site.api.delete(address).json()["detail"] == "newer is still used by user."
    other = site.post("/limits", name="new", size=1)
    for refusal in (
        site.api.post("/limits", {"name": "old", "size": 1}),
        site.api.patch(f"/limits/{other}", {"name": "old"}),
    ):
        assert "The code of user still uses this name for the limit newer." in refusal.json()["name"][0]
    with pytest.raises(CommandError, match="still uses this name"):
        apply(site.folder, concurrency_limits=[{"name": "old", "size": 1}])
    assert client.trigger(handler("user", limit="new")(lambda job: None)).limit_id == other
    assert site.post("/limits", name="old", size=1) and site.api.delete(address).status_code == 204


def test_a_handler_keeps_its_scheduler_when_another_takes_the_name_and_until_it_is_deleted(sim, make):
    own = client.trigger(noop).scheduler_id
    Scheduler.objects.filter(pk=own).update(name="by SQL")
    other = client.create_schedule("noop", handler="echo").pk
    assert (client.trigger(noop).scheduler_id, client.get_schedule(noop).pk) == (own, own)
    assert client.trigger("noop").scheduler_id == other != own
    client.update_schedule("noop", name="other")
    assert client.trigger("noop").scheduler_id == own
    client.delete_schedule(noop)
    prune(sim.now)
    assert [name.object_id for name in FormerName.objects.all()] == [other]
    assert client.trigger(noop).scheduler_id not in (own, other)


@pytest.mark.parametrize("is_renamed_too", [False, True])
def test_deleting_by_a_handlers_name_twice_spares_an_earlier_holder_of_the_name(sim, is_renamed_too):
    earlier = client.create_schedule("noop")
    client.update_schedule("noop", name="old")
    schedules.create({"name": "noop", "worker_id": earlier.worker_id})
    if is_renamed_too:
        client.update_schedule("noop", name="newer")
    client.delete_schedule("noop")
    with pytest.raises(NotFound):
        client.delete_schedule("noop")
    assert Scheduler.objects.get() == earlier


@pytest.mark.parametrize("target", [{}, {"handler": noop}])
def test_a_rename_is_followed_whichever_of_its_handlers_workers_the_scheduler_has(sim, target):
    own = client.create_schedule("noop", cron="@daily")
    second = Worker.objects.create(name="second", handler="noop")
    client.update_schedule("noop", name="renamed", worker_id=second.pk)
    assert client.create_schedule("noop", cron="@daily", **target) == own


def test_a_name_that_is_no_handlers_is_free_after_a_rename(sim):
    first = client.create_schedule("nightly", handler=noop)
    client.update_schedule("nightly", name="archive")
    with pytest.raises(NotFound):
        client.delete_schedule("nightly")
    assert client.create_schedule("nightly", handler=noop) != first


def test_what_nothing_uses_is_deleted(site):
    site.make(params=to(channels=["old"]))
    site.make(reminder_id=site.post("/reminders", name="other", message="old"))
    for path, pk in site.ids.items():
        assert site.api.delete(f"/{path}/{pk}").status_code == 204, path


#: An app is a label, and no definition, so its last job may leave. The edit of that job, or None to delete it, and
#: what a condition on the app then says.
DEPARTURES = [
    (None, "The app etl has no scheduler"),
    ({"app": "other"}, "The app etl has no scheduler"),
    ({"steps": ["extract"]}, "No job of etl has that step"),
    ({"status": False}, "Each job of etl that may run that step is paused"),
    ({"stage": "development"}, "is paused or in development"),
]


@pytest.mark.parametrize(("edit", "obstacle"), DEPARTURES)
def test_a_condition_says_when_no_job_of_its_app_can_meet_it_and_is_met_by_the_next_that_joins(site, edit, obstacle):
    worker = site.post("/workers", name="etl", steps=[{"name": n, "handler": "noop"} for n in ("extract", "load")])
    address = f"/schedulers/{site.make(app='etl', worker_id=worker).pk}"
    user = site.make(triggers=[{"type": "process", "app": "etl", "step": "load"}])

    def is_blocked():
        answer = why.explain(user)
        assert any("It waits until" in fault for fault in answer.faults) == (obstacle in str(answer.findings))
        return obstacle in str(answer.findings)

    assert not is_blocked()
    assert (site.api.patch(address, edit) if edit else site.api.delete(address)).status_code in (200, 204)
    assert is_blocked() and obstacle in Visitor().read(f"{SCHEDULERS}{user.pk}/")
    successor = site.make(app="etl", worker_id=worker)
    assert not is_blocked() and succeeds(site, user, lambda: runs.run(successor))()


def test_responses_and_exports_give_a_renamed_channel_by_name(site):
    scheduler = site.make(
        name="user", reminder_id=site.ids["reminders"], params={"subject": "old", **to(channels=["old"])}
    )
    rule = site.post("/alert-rules", event="failed", channels=["old"])
    site.api.patch(f"/channels/{site.ids['channels']}", {"name": "new"})
    wanted, exported = {"subject": "old", **to(channels=["new"])}, exporting.export()
    assert site.api.get(f"/schedulers/{scheduler.pk}").json()["params"] == exported["schedulers"][1]["params"] == wanted
    assert site.api.get(f"/alert-rules/{rule}").json()["channels"] == exported["alert_rules"][0]["channels"] == ["new"]


def test_a_channels_rename_takes_no_more_queries_for_more_schedulers_and_runs(site):
    counts = []
    for old, new, more in (("old", "new", 2), ("new", "newer", 3)):
        for number in range(more):
            runs.run(
                site.make(reminder_id=site.ids["reminders"], params={"subject": f"{number}", **to(channels=[old])})
            )
        channel = Channel.objects.get(name=old)
        channel.name = new
        with CaptureQueriesContext(connection) as queries:
            definitions.save(channel)
        counts.append(len(queries))
    assert counts[0] == counts[1]
    wanted = [{"subject": subject, **to(channels=["newer"])} for subject in "01012"]
    assert [run.params for run in SchedulerExecution.objects.order_by("pk")] == wanted
    found = Scheduler.objects.filter(worker=None).order_by("pk").values_list("params", "version")
    assert list(found) == list(zip(wanted, [3, 3, 2, 2, 2], strict=True))


@pytest.mark.parametrize("name", ["{{date}}", " padded "])
def test_a_channel_is_followed_to_a_name_that_params_cannot_hold(site, name):
    scheduler = site.make(reminder_id=site.ids["reminders"], params=to(channels=["old"]))
    site.api.patch(f"/channels/{site.ids['channels']}", {"name": name})
    assert succeeds(site, scheduler)() and site.posts == [name]


def test_a_channels_rename_waits_for_a_running_run_and_reaches_a_dead_letter(site):
    scheduler = site.make(reminder_id=site.ids["reminders"], params=to(channels=["old"]))
    run, address = runs.run(scheduler), f"/channels/{site.ids['channels']}"
    site.sim.claim()
    assert f"{run} is running" in site.api.patch(address, {"name": "new"}).json()["detail"]
    assert schedules.get(scheduler).params == to(channels=["old"])
    SchedulerExecution.objects.update(state="failed", phase=None, finished_at=site.sim.now)
    site.api.patch(address, {"name": "new"})
    assert posted(site, succeeds(site, scheduler, lambda: runs.retry(run.pk)))()


def test_deleting_a_limit_lets_the_runs_that_waited_for_it_start(site):
    holder, waiter = (site.make(concurrency_limit_id=site.ids["limits"]) for _ in range(2))
    runs.run(holder)
    site.sim.claim()
    waiting = [runs.run(waiter), runs.run(waiter), runs.run(waiter, {"at": "2030-01-07T07:59:33Z"})]
    site.sim.run()
    assert runs.get(waiting[0].pk).phase == "limit"
    for scheduler in (holder, waiter):
        schedules.update(scheduler, {"concurrency_limit_id": None})
    assert site.api.delete(f"/limits/{site.ids['limits']}").status_code == 204
    site.sim.advance(5)
    assert [runs.get(run.pk).state for run in waiting] == ["succeeded"] * 3


@pytest.mark.parametrize(("key", "model", "field"), [("user_id", User, "username"), ("group_id", Group, "name")])
def test_a_rule_follows_a_renamed_recipient_and_tells_the_owner_once_that_is_deleted(site, settings, key, model, field):
    settings.ONBEAT_DEFAULT_ALERTS = False
    clerk = User.objects.create(username="clerk", email="clerk@example.com")
    named = clerk if model is User else clerk.groups.create(name="clerks")
    rule = site.post("/alert-rules", event="failed", deliver_to={key: [named.pk]}, inbox=False)
    model.objects.filter(pk=named.pk).update(**{field: "new"})
    fail(site)
    named.delete()
    assert site.api.patch(f"/alert-rules/{rule}", {"status": True}).status_code == 200
    fail(site)
    assert list(Alert.objects.values_list("recipient", flat=True)) == ["clerk@example.com", "superuser@example.com"]


@pytest.mark.parametrize(("key", "model"), [("user_id", User), ("group_id", Group)])
def test_a_deleted_recipient_of_a_scheduler_is_on_record_and_the_others_are_served(site, mailoutbox, key, model):
    named = model.objects.create()
    people = {key: [named.pk], "email": ["a@example.com"]}
    scheduler = site.make(reminder_id=site.ids["reminders"], params=to(deliver_to=people))
    named.delete()
    run = runs.run(scheduler)
    site.sim.run()
    assert [mail.to for mail in mailoutbox] == [["a@example.com"]]
    assert run.deliveries.filter(detail__contains="no longer exists").count() == 1


def test_a_scheduler_outlives_its_owner_and_takes_its_rules_with_it(site):
    owner = User.objects.create(username="owner")
    scheduler = site.make(user_id_created=owner.pk)
    rule = site.post("/alert-rules", event="failed", scheduler_id=scheduler.pk)
    owner.delete()
    assert succeeds(site, scheduler)() and schedules.get(scheduler).created_by is None
    schedules.delete(scheduler)
    assert site.api.get(f"/alert-rules/{rule}").status_code == 404


def apply(folder, **sections):
    (folder / "all.json").write_text(json.dumps(sections))
    call_command("apply", str(folder / "all.json"))


def test_a_file_keeps_its_rows_through_a_rename_and_forgets_those_that_are_deleted(sim, tmp_path):
    api = client_for()
    file = {"workers": [{"name": "w", "handler": "noop"}], "schedulers": [{"name": "s", "worker": "w"}]}
    apply(tmp_path, **file)
    addresses = [f"/schedulers/{Scheduler.objects.get().pk}", f"/workers/{Worker.objects.get().pk}"]
    for address in addresses:
        api.patch(address, {"name": "renamed"})
    apply(tmp_path, **file)
    prune(sim.now)
    assert (Scheduler.objects.get().name, Worker.objects.get().name, Origin.objects.count()) == ("s", "w", 2)
    assert [api.delete(address).status_code for address in addresses] == [204, 204]
    prune(sim.now)
    assert not Origin.objects.exists()


#: By path: an edit that breaks a scheduler of the definition, and a part of the problem.
EDITS = [
    ("workers", {"params_schema": {"properties": {"day": {"type": "integer"}}}}, "day: 'x' is not of type"),
    ("workers", {"params_schema": {"required": ["region"]}}, "'region' is a required property"),
    ("reports", {"controller": ""}, "has no controller or query"),
    ("calendars", {"closed_dates": ["02-29"]}, "closed on every day"),
]


@pytest.mark.parametrize(("path", "edit", "problem"), EDITS)
def test_an_edit_that_breaks_a_scheduler_flags_it_and_the_correction_clears_that(site, path, edit, problem):
    address, schedule = f"/{path}/{site.ids[path]}", "0 8 29 2 *"
    scheduler = site.make(**{f"{path[:-1]}_id": site.ids[path]}, schedule=schedule, params={"day": "x"})
    before = site.api.get(address).json()
    assert site.api.patch(address, edit).status_code == 200
    assert problem in schedules.get(scheduler).problem
    site.api.put(address, before)
    assert (schedules.get(scheduler).problem, schedules.get(scheduler).next_run_at) == ("", scheduler.next_run_at)


def test_the_admin_and_apply_name_the_schedulers_that_an_edit_has_broken(site, capsys):
    scheduler = site.make(name="user", worker_id=site.ids["workers"], schedule="@daily")
    form = f"/admin/schedulers/worker/{site.ids['workers']}/change/"
    assert "are invalid, and are skipped: user." in words(Visitor().save(form, params_schema='{"required": ["a"]}'))
    worker = {"name": "old", "handler": "noop", "params_schema": {"required": ["b"]}}
    apply(site.folder, workers=[worker])
    assert "are invalid, and are skipped: user." in capsys.readouterr().out
    entry = {"name": "user", "worker": "old", "schedule": "@daily", "params": {"c": 1}}
    apply(site.folder, workers=[worker | {"params_schema": {"required": ["c"]}}], schedulers=[entry])
    assert "invalid" not in capsys.readouterr().out and not schedules.get(scheduler).problem


@pytest.mark.parametrize(
    ("model", "bad", "good"),
    [
        (Worker, {"handler": ""}, {"handler": "noop"}),
        (Report, {"controller": "Nobody"}, {"controller": "AdminSales"}),
        (Calendar, {"country": "XX"}, {"country": ""}),
    ],
)
def test_beat_notices_a_correction_by_plain_sql(site, model, bad, good):
    rows, chore = model.objects.filter(name="old"), Rechecker()
    scheduler = site.make(**{f"{model._meta.model_name}_id": rows.get().pk}, schedule="@hourly")
    rows.update(**bad)
    Scheduler.objects.filter(pk=scheduler.pk).update(schedule="@daily")
    site.sim.tick()
    chore.tick(site.sim.now)
    assert schedules.get(scheduler).problem
    rows.update(**good)
    chore.tick(site.sim.now)
    assert not schedules.get(scheduler).problem and schedules.get(scheduler).next_run_at
