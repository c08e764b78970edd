"""How long large operations hold SQLite's write lock. The longest transaction of each is the figure."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from django.db import connection, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.signals import post_save

from benchmarks import seeds
from schedulers import db
from schedulers.beat import firing
from schedulers.definition_files import applying
from schedulers.models import Calendar, SchedulerExecution, Worker
from schedulers.models.audit import PYTHON
from schedulers.operations import backfill, calendars, definitions, runs, schedules
from schedulers.operations.editing import Edits
from schedulers.process import clock
from schedulers.triggers import events
from workers.importers import crontab

YEARLY = "0 12 29 2 *"
STOPS = ("files", "triggered", "conditions", "chains", "workers", "received", "lists", "fired", "runs", "imports")

Entries = Sequence[dict[str, Any]]


class Stopwatch:
    """Runs inside the installation. CPU time is given too, since other load on the machine does not stretch it."""

    def __init__(self, size: int) -> None:
        self.size, self.figures = size, dict[str, float]()
        self.held: list[tuple[float, float]] = []
        self.began: tuple[float, float] | None = None
        self.worker = definitions.save(Worker(name="shared", handler="noop"))

    def _statement(self, execute: Callable[..., Any], sql: str, *rest: Any) -> Any:
        result = execute(sql, *rest)
        if sql == "BEGIN IMMEDIATE":
            self.began = time.monotonic(), time.process_time()
        return result

    def _commit(self) -> None:
        BaseDatabaseWrapper.commit(connections["default"])
        if self.began:
            self.held.append((time.monotonic() - self.began[0], time.process_time() - self.began[1]))
        self.began = None

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        self.held, began = [(0, 0)], time.process_time()
        connection.commit = self._commit  # type: ignore[method-assign]
        with connection.execute_wrapper(self._statement):
            yield
        del connection.commit
        self.figures[f"{name}: lock"], self.figures[f"{name}: CPU under the lock"] = max(self.held)
        self.figures[f"{name}: all CPU"] = time.process_time() - began

    def apply(self, name: str, schedulers: Entries, more_workers: Entries = (), **worker: Any) -> None:
        document = {"workers": [{"name": "noop", "handler": "noop", **worker}, *more_workers], "schedulers": schedulers}
        Path("many.json").write_text(json.dumps(document))
        with self.timed(f"apply, {name}"):
            applying.apply(["many.json"], prune=True)

    def files(self) -> None:
        timed = [{"name": f"s{n}", "worker": "noop", "schedule": f"{n % 60} {n % 23} * * *"} for n in range(self.size)]
        self.apply("new", timed)
        self.apply("unchanged", timed)
        self.apply("their worker changed", timed, params_schema={"type": "object"})
        self.apply(
            "changed", timed := [one | {"timezone": "Asia/Tokyo", "params": {"n": one["name"]}} for one in timed]
        )
        self.apply("paused", [one | {"status": False} for one in timed])
        self.apply("pruned", [])

    def triggered(self) -> None:
        def listening(event: str, **more: Any) -> list[dict[str, Any]]:
            each = {"worker": "noop", "triggers": [{"type": "event", "name": event}], **more}
            return [{"name": f"t{n}", **each} for n in range(self.size)]

        self.apply("new, with triggers", listening("paid"))
        self.apply("changed, with triggers", listening("paid", queue="other"))
        self.apply("their triggers changed", listening("sent"))
        self.apply("pruned, with triggers", [])

    def conditions(self) -> None:
        def listening(event: str) -> Entries:
            triggers = [{"type": "event", "name": f"{event} {n}"} for n in range(40)]
            return [{"name": f"c{n}", "worker": "noop", "triggers": triggers} for n in range(self.size // 10)]

        self.apply("a tenth, new, with 40 conditions each", listening("paid"))
        self.apply("a tenth, their 40 conditions changed", listening("sent"))
        self.apply("a tenth, pruned, with 40 conditions each", [])

    def chains(self) -> None:
        def chained(count: int, length: int, on: str) -> Entries:
            links = [[{"type": "job", "scheduler": f"l{n - 1}", "on": on}] if n % length else [] for n in range(count)]
            return [{"name": f"l{n}", "worker": "noop", "app": "etl", "triggers": its} for n, its in enumerate(links)]

        for name, count, length in (
            ("chains of 100", self.size, 100),
            ("a tenth in one chain", *[self.size // 10] * 2),
        ):
            self.apply(f"{name}, new", chained(count, length, "success"))
            self.apply(f"{name}, their triggers changed", chained(count, length, "any"))
            self.apply(f"{name}, pruned", [])

    def workers(self) -> None:
        for name, word in (("new", "hello"), ("changed", "goodbye")):
            commands = [{"name": f"w{n}", "command": ["echo", word]} for n in range(self.size // 10)]
            self.apply(f"a tenth as many workers, {name}", [], commands)
        self.apply("a tenth as many workers, pruned", [])

    def received(self) -> None:
        timed = [{"name": f"r{n}", "worker": "noop", "schedule": f"{n % 60} * * * *"} for n in range(self.size // 10)]
        post_save.connect(receiver := lambda **_: None, sender=Worker)
        self.apply("a tenth, new, with a receiver for their changed worker", timed, params_schema={"title": "new"})
        post_save.disconnect(receiver, sender=Worker)
        self.apply("a tenth, pruned", [])

    def lists(self) -> None:
        calendar = calendars.save(Calendar(name="office"))
        each = {"worker_id": self.worker.pk, "calendar_id": calendar.pk, "schedule": "0 8 * * *", "jitter": 30}
        with self.timed("create"):
            made = schedules.create_many([each] * self.size)
        with self.timed("change"):
            schedules.update_many({scheduler.pk: {"queue": "other"} for scheduler in made})
        with self.timed("rename their worker"):
            self.worker.name = "renamed"
            definitions.save(self.worker)
        with self.timed("change their calendar"):
            calendar.closed_dates = ["12-24"]
            calendars.save(calendar)
        for scheduler in made[: self.size // 10]:
            seeds.queued(scheduler.pk, 1)
        with self.timed("change the queue of a tenth, each with a waiting run"):
            schedules.update_many({scheduler.pk: {"queue": "third"} for scheduler in made[: self.size // 10]})

    def fired(self) -> None:
        made = schedules.create_many([{"worker_id": self.worker.pk, "schedule": "* * * * * *"}] * self.size)
        edits = Edits({scheduler.pk: {"timezone": "Asia/Tokyo"} for scheduler in made}, PYTHON)
        now = clock.now()
        while firing.fire_batch(now):
            pass
        with self.timed("change, when beat has just fired them all"):
            edits.store()
        its = SchedulerExecution.objects.filter(scheduler__in=db.numbers(scheduler.pk for scheduler in made))
        runs.cancel_many(its)
        its.filter(state="cancelled").update(state="failed")
        with self.timed("retry a run of each"):
            runs.retry_many(its)
        with self.timed("delete"):
            schedules.delete_many([scheduler.pk for scheduler in made])

    def runs(self) -> None:
        scheduler = schedules.create({"worker_id": self.worker.pk, "schedule": "* * * * *", "overlap": "allow"})
        its, now = SchedulerExecution.objects.filter(scheduler=scheduler), clock.now()
        with self.timed("trigger_many"):
            runs.run_many(scheduler, [{}] * self.size)
        with self.timed("move its waiting runs to another queue"):
            schedules.update(scheduler, {"queue": "other"})
        with self.timed("cancel"):
            runs.cancel_many(its)
        its.update(state="failed")
        with self.timed("dismiss"):
            runs.dismiss_many(its)
        with self.timed("retry"):
            runs.retry_many(its)
        runs.cancel_many(its)
        its.update(state="failed")
        with self.timed("retry with corrections"):
            runs.retry_many(its, {"n": 1})
        with self.timed("backfill"):
            start, end = (now - timedelta(days=1, minutes=minutes) for minutes in (self.size, 1))
            backfill.backfill(scheduler, {"start": start.isoformat(), "end": end.isoformat()})
        with self.timed("delete a scheduler with all those runs waiting"):
            schedules.delete(scheduler)
        schedules.create({"worker_id": self.worker.pk, "triggers": [{"type": "event", "name": "shipped"}]})
        with self.timed("send events"):
            events.send_many([{"name": "shipped", "idempotency_key": str(n)} for n in range(self.size)])
        with self.timed("prune history"):
            seeds.prune_everything()

    def imports(self) -> None:
        text = "".join(f"{YEARLY} echo {n}\n" for n in range(self.size // 10))
        with self.timed("import_crontab, a tenth"):
            crontab.run("crontab", text, system=False, timezone="UTC", dry_run=False)


def measure(size: int, *stops: str) -> dict[str, float]:
    watch = Stopwatch(size)
    for stop in stops or STOPS:
        getattr(watch, stop)()
    return watch.figures
