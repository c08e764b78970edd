"""The demo's pipeline: a feed arrives; it is extracted, loaded and published; a report follows the load, or a deadline.

This module is imported before Django's models are ready.
"""

import gzip
import hashlib
import json
import random
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

from scheduler_project.demo import sales
from schedulers.text import wording
from workers import Column, Job, ReportController, Table, handler

APP = "demo-web"
PAGES = {"/": 40, "/scanners": 22, "/printers": 18, "/support": 12, "/checkout": 8}


def inbox() -> Path:
    return sales.folder() / "feed"


@handler("demo-send-feed")
def send_feed(job: Job) -> None:
    _deliver(job.scheduled_for)


def _deliver(now: datetime) -> None:
    """Stands in for Adobe: yesterday's made-up hits, and then their manifest."""
    day = now.date() - timedelta(days=1)
    chance = random.Random(day.toordinal())
    hits = chance.choices(list(PAGES), list(PAGES.values()), k=chance.randint(800, 1200))
    name, data = f"01-demo_{day}.tsv.gz", gzip.compress("".join(f"{day}\t{page}\n" for page in hits).encode(), mtime=0)
    (inbox() / name).write_bytes(data)
    (inbox() / f"demo_{day}.txt").write_text(
        f"Datafeed-Manifest-Version: 1.0\nLookup-Files: 0\nData-Files: 1\nTotal-Records: {len(hits)}\n\n"
        f"Data-File: {name}\nMD5-Digest: {hashlib.md5(data, usedforsecurity=False).hexdigest()}\n"
        f"File-Size: {len(data)}\nRecord-Count: {len(hits)}\n"
    )


@handler("demo-extract")
def extract(job: Job) -> list[tuple[str, str, int]]:
    paths = [file["path"] for cause in job.causes for file in cause.get("files", ()) if file["kind"] == "data"]
    views: Counter[str] = Counter()
    for path in paths:
        with gzip.open(path, "rt") as hits:
            views.update(hits)
    job.log.info("Read %s hits from %s.", views.total(), wording.counted(len(paths), "file"))
    return [(day, page, count) for hit, count in views.items() for day, page in [hit.split()]]


@handler("demo-load")
def load(job: Job) -> int:
    with closing(_warehouse()) as warehouse, warehouse:
        return warehouse.executemany("REPLACE INTO views VALUES (?, ?, ?)", job.results["extract"]).rowcount


@handler("demo-publish")
def publish(job: Job) -> str:
    published = sales.folder() / "traffic.json"
    published.write_text(json.dumps(_newest_views()))
    return str(published)


class DemoTraffic(ReportController):
    def build(self, job: Job) -> Table:
        late = any(cause.get("deadline") for cause in job.causes)
        title = "Page views (today's feed is late)" if late else "Page views"
        return Table(["Day", "Page", Column("Views", total=True)], _newest_views(), title)


def seed(creator_id: int | None) -> None:
    """Safe to repeat. The first time, it also delivers a feed, so that the whole pipeline runs."""
    from schedulers.models import Report, Scheduler, Watcher, Worker
    from schedulers.operations import schedules
    from schedulers.process import clock
    from schedulers.watchers import editing

    def create(name: str, description: str, **fields: object) -> Scheduler:
        shared = {"name": name, "description": description, "app": APP, "user_id_created": creator_id}
        return Scheduler.objects.filter(name=name).first() or schedules.create(shared | fields)

    inbox().mkdir(exist_ok=True)
    if Scheduler.objects.filter(app=APP).exists():
        return
    watcher = Watcher.objects.filter(name="Demo feed").first() or editing.save(
        Watcher(name="Demo feed", kind="adobe_feed", location=str(inbox()), interval=10)
    )
    steps = [{"name": step, "handler": f"demo-{step}"} for step in ("extract", "load", "publish")]
    pipeline = create(
        "demo-pipeline",
        "Extract, load and publish each feed",
        worker_id=Worker.objects.get_or_create(name="Web pipeline", defaults={"steps": steps})[0].pk,
        triggers=[{"type": "watcher", "watcher_id": watcher.pk}],
    )
    create(
        "demo-traffic",
        "Page views, after the load or by 06:00",
        report_id=Report.objects.get_or_create(name="Web traffic", defaults={"controller": "DemoTraffic"})[0].pk,
        params={"options_interface": {"delivery": {"web_notification": True}, "output": {"file": {"format": ["PDF"]}}}},
        trigger_mode="or",
        triggers=[
            {"type": "process", "scheduler_id": pipeline.pk, "step": "load"},
            {"type": "time", "schedule": "0 6 * * *"},
        ],
    )
    sender = Worker.objects.get_or_create(name="Feed sender", defaults={"handler": send_feed.name})[0]
    create("demo-feed", "Deliver yesterday's feed", worker_id=sender.pk, schedule="0 4 * * *")
    _deliver(clock.now())


def _warehouse() -> sqlite3.Connection:
    warehouse = sqlite3.connect(sales.folder() / "traffic.sqlite3")
    warehouse.execute("CREATE TABLE IF NOT EXISTS views (day TEXT, page TEXT, views INTEGER, PRIMARY KEY (day, page))")
    return warehouse


def _newest_views() -> list[tuple[object, ...]]:
    with closing(_warehouse()) as warehouse:
        newest = "SELECT * FROM views WHERE day = (SELECT MAX(day) FROM views) ORDER BY views DESC"
        return warehouse.execute(newest).fetchall()
