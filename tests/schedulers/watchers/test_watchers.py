import os
import threading
import time
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
from django.core.exceptions import ValidationError
from django.db import connection
from django.test.utils import CaptureQueriesContext
from fsspec.implementations.local import LocalFileSystem

from schedulers.models import Watcher, Worker
from schedulers.operations import definitions
from schedulers.triggers import dispatch, state
from schedulers.watchers import editing, polling, surveying
from tests.support.admin import Visitor
from tests.support.api import client_for
from tests.support.triggers import at, files, put, started, until


def test_a_file_fires_once_when_it_has_settled_and_again_when_replaced(sim, watch, tmp_path):
    watcher, scheduler = watch(pattern="*.csv")
    for size in (1, 2, 3):
        put(tmp_path, {"a.csv": b"x" * size, "other.txt": b""})
        sim.advance(5 if size == 1 else 10)
    assert files(scheduler) == []
    assert "a.csv is not complete: its size and time have not settled" in state.of(scheduler)[0].sentence
    sim.advance(100)
    (cause,) = scheduler.executions.get().inputs
    assert (cause["path"], cause["size"], cause["watcher"]) == (str(tmp_path / "a.csv"), 3, watcher.name)
    put(tmp_path, {"a.csv": b"yyy"})
    os.utime(tmp_path / "a.csv", (1e9, 1e9))
    sim.advance(100)
    assert files(scheduler) == [["a.csv"], ["a.csv"]]


def test_a_file_that_is_taken_away_and_put_back_does_not_fire_again(sim, watch, tmp_path):
    watcher, scheduler = watch(pattern="*.csv")
    put(tmp_path, {"a.csv": b"x"})
    sim.advance(30)
    (tmp_path / "a.csv").rename(tmp_path / "away")
    sim.advance(30)
    assert watcher.files.get().gone_at
    (tmp_path / "away").rename(tmp_path / "a.csv")
    sim.advance(30)
    assert files(scheduler) == [["a.csv"]] and not watcher.files.get().gone_at


def test_temporary_names_are_ignored(sim, watch, tmp_path):
    _, scheduler = watch(pattern="**")
    names = [
        ".a.csv.Xy12",
        "a.csv.part",
        "a.TMP",
        "a.csv.filepart",
        "~$a.xlsx",
        "a._COPYING_",
        "_temporary/a",
        ".git/a",
    ]
    put(tmp_path, dict.fromkeys([*names, "deep/er/ä b#?.csv"], b"x"))
    sim.advance(30)
    assert files(scheduler) == [["deep/er/ä b#?.csv"]]


@pytest.mark.parametrize(("marker", "written"), [("*.done", "a.csv.done"), ("*.done", "a.done"), ("_SUCCESS",) * 2])
def test_a_marker_makes_a_file_complete(sim, watch, tmp_path, marker, written):
    _, scheduler = watch(marker=marker, settle=3600)
    put(tmp_path, {"a.csv": b"x"})
    sim.advance(30)
    assert "its marker" in state.of(scheduler)[0].obstacle
    put(tmp_path, {written: b""})
    sim.advance(10)
    assert files(scheduler) == [["a.csv"]]
    os.utime(tmp_path / "a.csv", (4e9, 4e9))
    sim.advance(30)
    assert files(scheduler) == [["a.csv"]], "an old marker does not vouch for a new file"


def test_files_already_there_fire_only_on_request(sim, watch, tmp_path):
    put(tmp_path, {"old.csv": b"x"})
    watcher, scheduler = watch()
    put(tmp_path, {"new.csv": b"x"})
    os.utime(tmp_path / "new.csv", (1e9, 1e9))
    sim.advance(60)
    assert files(scheduler) == [["new.csv"]]
    assert editing.fire_existing(watcher) == 1
    sim.advance(60)
    assert files(scheduler) == [["new.csv"], ["old.csv"]]
    assert editing.fire_existing(watcher) == 0


def test_where_saving_could_not_list_the_first_poll_goes_by_the_files_times(sim, watch, tmp_path):
    _, scheduler = watch(location=str(tmp_path / "later"))
    put(tmp_path, {"later/old.csv": b"x", "later/new.csv": b"x"})
    Watcher.objects.update(watching_since=datetime.now(UTC) + timedelta(hours=1))
    os.utime(tmp_path / "later/new.csv", (time.time() + 7200,) * 2)
    sim.advance(60)
    assert files(scheduler) == [["new.csv"]]


def test_a_wider_pattern_fires_neither_old_files_nor_handled_ones(sim, watch, tmp_path):
    watcher, scheduler = watch(pattern="*.csv")
    put(tmp_path, {"a.csv": b"x", "old.json": b"x"})
    sim.advance(30)
    put(tmp_path, {"b.csv": b"x"})
    watcher.pattern = "*"
    editing.save(watcher)
    sim.advance(30)
    assert files(scheduler) == [["a.csv"], ["b.csv"]]


def test_a_dated_pattern_follows_the_day_through_midnight_and_outages(sim, watch, tmp_path):
    _, scheduler = watch(pattern="{{date:%Y/%m/%d}}/*.csv", timezone="Europe/Berlin", interval=3600, settle=7000)
    put(tmp_path, {"2030/01/06/early.csv": b"x", "2030/01/09/a.csv": b"x"})
    until(sim, "07 22:30")
    put(tmp_path, {"2030/01/07/last.csv": b"x"})
    until(sim, "08 12:00")
    assert files(scheduler) == [["2030/01/07/last.csv"]]
    sim.jump(3 * 86400)
    sim.advance(3 * 3600)
    assert files(scheduler)[1:] == [["2030/01/09/a.csv"]]
    put(tmp_path, {"2030/01/20/b.csv": b"x"})
    sim.jump(400 * 86400)
    sim.advance(3 * 3600)
    assert files(scheduler)[2:] == [["2030/01/20/b.csv"]]


def test_a_batch_waits_for_its_stragglers_and_makes_one_run(sim, watch, tmp_path):
    _, scheduler = watch(batch=True)
    put(tmp_path, {"a": b"x", "b": b"x"})
    sim.advance(5)
    put(tmp_path, {"c": b"x"})
    sim.advance(30)
    assert files(scheduler) == [["a", "b", "c"]]


def test_files_wait_for_the_time_beside_them(sim, watch, make, tmp_path):
    watcher, _ = watch(interval=600)
    scheduler = make(triggers=[{"type": "watcher", "watcher_id": watcher.pk}, at("0 9 * * *")])
    put(tmp_path, {"a": b"x", "b": b"x"})
    until(sim, "07 09:30")
    assert [[cause["type"] for cause in e.inputs] for e in started(scheduler)] == [["watcher", "watcher", "time"]]


def test_what_arrives_while_it_is_off_fires_once_it_is_on(sim, watch, tmp_path):
    watcher, scheduler = watch()
    editing.switch(watcher, False)
    put(tmp_path, {"a": b"x"})
    sim.advance(60)
    assert files(scheduler) == []
    editing.switch(watcher, True)
    sim.advance(60)
    assert files(scheduler) == [["a"]]


def test_an_unreachable_location_is_an_error_and_never_empty(sim, watch, tmp_path):
    put(tmp_path, {"in/sub/a": b"x"})
    watcher, scheduler = watch(location=str(tmp_path / "in"), pattern="*/*")
    (tmp_path / "in").rename(tmp_path / "unmounted")
    sim.advance(30)
    watcher.refresh_from_db()
    assert watcher.error == f"{tmp_path}/in does not exist." and watcher.failing_since < sim.now
    assert "is failing" in state.of(scheduler)[0].sentence
    (tmp_path / "unmounted").rename(tmp_path / "in")
    with mock.patch.object(os, "scandir", side_effect=[os.scandir(tmp_path / "in"), PermissionError("denied")]):
        sim.advance(10)
    assert "PermissionError: denied" in Watcher.objects.get().error
    sim.advance(30)
    watcher.refresh_from_db()
    assert (watcher.error, watcher.failing_since, watcher.files.get().gone_at, files(scheduler)) == ("", None, None, [])


def test_a_beat_that_lost_its_claim_records_nothing(sim, watch, tmp_path):
    _, scheduler = watch(settle=0)
    put(tmp_path, {"a": b"x"})
    (frozen,) = polling.claim_due(sim.now)
    assert not list(polling.claim_due(sim.now))
    found, _ = frozen._look()
    sim.advance(30)
    assert files(scheduler) == [["a"]]
    with pytest.raises(polling.ClaimLost):
        frozen.record(found)


def test_a_poll_of_handled_files_is_one_listing_and_a_few_queries(sim, watch, tmp_path):
    put(tmp_path, {f"{n}.csv": b"" for n in range(1500)})
    _, scheduler = watch(settle=0)
    sim.run()
    for new, most in (({}, 4), ({"new.csv": b"x"}, 20)):
        put(tmp_path, new)
        sim.jump(10)
        listing = mock.patch.object(LocalFileSystem, "ls", autospec=True, side_effect=LocalFileSystem.ls)
        with listing as ls, CaptureQueriesContext(connection) as queries:
            next(polling.claim_due(sim.now)).run()
        assert ls.call_count == 1 and len(queries) <= most
    assert files(scheduler) == [["new.csv"]]


def test_saving_does_not_wait_for_a_location_that_hangs(sim, watch, monkeypatch):
    monkeypatch.setattr(surveying, "SECONDS", 0.01)
    answer = threading.Event()
    monkeypatch.setattr(LocalFileSystem, "ls", lambda *args, **kwargs: answer.wait() and [])
    assert not watch()[0].surveyed
    answer.set()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"location": "in"}, "absolute path"),
        ({"location": "http://127.0.0.1/in"}, "Must start with"),
        ({"location": "zip::file:///in.zip"}, "Must start with"),
        ({"location": "sftp://etl:hunter2@127.0.0.1/in"}, "Put them in the credentials"),
        ({"location": "s3://"}, "Must name a bucket"),
        ({"location": "/in/{{date}}"}, "belong in the pattern"),
        ({"pattern": "../*"}, "below the location"),
        ({"pattern": "a**b"}, "whole folders"),
        ({"pattern": "{{dat}}.csv"}, "Did you mean"),
        ({"credentials": '{"password": "hunter2"}'}, "belongs in the setting"),
        ({"timezone": "Europe/Berlim"}, "Did you mean Europe/Berlin"),
        ({"marker": "a/b"}, "own folder"),
        ({"interval": 0}, "0.1"),
    ],
)
def test_a_bad_watcher_is_refused_with_the_cause(db, tmp_path, fields, words):
    with pytest.raises(ValidationError, match=words) as refusal:
        definitions.check(Watcher(**{"name": "inbox", "location": str(tmp_path), **fields}))
    assert list(refusal.value.message_dict) == list(fields) and "hunter2" not in str(refusal.value)


def test_files_whose_names_are_shown_alike_each_fire(sim, watch, tmp_path):
    _, scheduler = watch(settle=0)
    put(tmp_path, {os.fsdecode(name): b"x" for name in (b"caf\xe8.csv", b"caf\xe9.csv")})
    sim.advance(10)
    assert files(scheduler) == [["caf?.csv"], ["caf?.csv"]]


def test_a_file_whose_name_is_not_utf8_reaches_its_command_and_the_pages(sim, watch, make, tmp_path):
    watcher, _ = watch(settle=0)
    worker = Worker.objects.create(name="cat", command=["sh", "-c", 'cat "$ONBEAT_FILE"'])
    scheduler = make(worker_id=worker.pk, triggers=[{"type": "watcher", "watcher_id": watcher.pk}])
    put(tmp_path, {os.fsdecode(b"caf\xe9.csv"): b"x"})
    # With its listeners locked, a cause is stored to be given later.
    with mock.patch.object(dispatch, "_give_or_leave", side_effect=lambda addressed, now: set(addressed)):
        next(polling.claim_due(sim.now)).run()
    sim.advance(10)
    execution = scheduler.executions.get()
    assert (execution.state, files(scheduler)) == ("succeeded", [["caf?.csv"]])
    assert client_for().get(f"/executions/{execution.pk}").status_code == 200
    assert "caf?.csv" in Visitor().read(f"/admin/schedulers/schedulerexecution/{execution.pk}/")
