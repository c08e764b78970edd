"""What a file or an event started."""

from schedulers.models import Event
from schedulers.operations import schedules
from tests.support.admin import SCHEDULERS, words
from tests.support.api import client_for
from tests.support.triggers import event, files, put, send

EVENTS = "/admin/schedulers/event/"


def test_a_file_whose_listener_was_paused_says_so_and_is_fired_alone(admin, sim, watch, tmp_path):
    watcher, listener = watch()
    page = f"/admin/schedulers/watcher/{watcher.pk}/"
    schedules.pause(listener)
    put(tmp_path, {"a.csv": b"x", "b.csv": b"x"})
    sim.advance(30)
    schedules.resume(listener)
    shown = admin.read(f"{page}change/")
    assert shown.count("The scheduler was paused.") == shown.count("Started nothing") == 2 and "Fired" not in shown

    file = watcher.files.get(name="a.csv")
    assert "a.csv will fire at the next poll" in words(admin.send(f"{page}fire/", file=file.pk))
    assert "About to fire" in admin.read(f"{page}change/")
    assert "will fire by itself" in words(admin.send(f"{page}fire/", file=file.pk))
    sim.advance(30)
    assert files(listener) == [["a.csv"]]
    shown = admin.read(f"{page}change/?file=A.c")
    assert f"#{listener.executions.get().pk} Succeeded" in shown and "Fired" in shown
    assert "paused" not in shown and "b.csv" not in shown
    schedules.delete(listener.pk)
    assert f"{listener} (deleted) #" in admin.read(f"{page}change/")


def test_the_api_fires_one_file_of_a_batch_unless_it_has_gone(sim, watch, tmp_path):
    (watcher, listener), api = watch(batch=True), client_for("operator")
    put(tmp_path, {"a.csv": b"x", "b.csv": b"x"})
    sim.advance(30)
    (tmp_path / "b.csv").unlink()
    sim.advance(30)
    listed = {file["name"]: file for file in api.get(f"/watchers/{watcher.pk}/files").json()["results"]}
    assert [file["outcomes"][0]["execution_id"] for file in listed.values()] == [listener.executions.get().pk] * 2
    fired = [api.post(f"/watchers/{watcher.pk}/files/{listed[name]['id']}/fire") for name in ("a.csv", "b.csv")]
    assert [response.status_code for response in fired] == [200, 409]
    sim.advance(30)
    assert files(listener) == [["a.csv", "b.csv"], ["a.csv"]]


def test_a_repeated_event_is_not_called_sent(admin, make):
    listener = make(name="ship", triggers=[event("paid")])
    first, second = (words(admin.save(f"{EVENTS}add/", name="paid", idempotency_key="7")) for _ in range(2))
    assert "Sent paid" in first and f"ship #{listener.executions.get().pk} Pending" in first
    assert "Not sent: paid was sent with this key" in second and "Sent paid" not in second
    assert Event.objects.count() == 1


def test_an_event_names_the_scheduler_that_it_started_after_that_is_deleted(admin, make):
    listener = make(name="ship", triggers=[event("paid")])
    send("paid")
    schedules.delete(listener)
    assert "ship (deleted) #" in admin.read(EVENTS)


def test_an_event_says_why_it_started_nothing_until_an_and_uses_it(sim, make):
    def outcomes():
        listed = client_for().get("/events").json()["results"]
        return {row["name"]: [one["state"] or one["reason"] for one in row["outcomes"]] for row in listed}

    make(triggers=[event("paid") | {"match": {"region": "EU"}}])
    make(triggers=[event("paid"), event("packed")])
    send("paid", {"region": "US"})
    send("typo")
    assert outcomes() == {
        "paid": ["It did not match the condition.", "It met one condition, and the others were not met."],
        "typo": ["No scheduler listened for it."],
    }
    sim.jump(1)
    send("packed")
    assert outcomes()["paid"][1:] == outcomes()["packed"] == ["pending"]


def test_a_request_that_was_merged_is_not_called_a_new_run(admin, make, sim):
    run = f"{SCHEDULERS}{make(unique=True).pk}/run/"
    assert "Made a run" in words(admin.send(run))
    sim.jump(1)
    assert "Made no new run" in words(admin.send(run))
