"""On SQLite, a long write delays the others, and harms none of them."""

import time
from datetime import datetime

from tests.support.servers import eventually

LEASE = 1


def test_a_write_that_outlasts_the_lease_kills_no_job_and_loses_no_finish_or_slot(stack, tmp_path):
    site = stack("sqlite", "redis", ONBEAT_LEASE=str(LEASE), ONBEAT_GRACE="0.1")
    site.command("setup")
    site.start("beat")
    site.start("worker")
    hold, noop = (site.insert("Worker", name=name, handler=name) for name in ("hold", "noop"))
    (started := tmp_path / "started").touch()
    ends_during, ends_after = (
        site.insert(
            "Scheduler",
            worker_id=hold,
            date_time="2000-01-01 00:00:00",
            max_retries=0,
            params={"until": str(tmp_path / name), "started": str(started)},
        )
        for name in ("during", "after")
    )
    ticking = site.insert("Scheduler", worker_id=noop, schedule="* * * * * *")
    eventually(lambda: len(started.read_text().split()) == 2 and site.executions(ticking))

    with site.session() as execute:
        execute("BEGIN IMMEDIATE")
        (tmp_path / "during").touch()
        time.sleep(4 * LEASE)
        before = len(site.executions(ticking))
    eventually(lambda: len(site.executions(ticking)) > before + 2)
    (tmp_path / "after").touch()

    for scheduler in (ends_during, ends_after):
        site.wait_for(scheduler, "succeeded")
    assert len(started.read_text().split()) == 2
    records = sorted(site.executions(ticking), key=lambda row: row["scheduled_for"])
    first, last = (datetime.fromisoformat(records[end]["scheduled_for"]) for end in (0, -1))
    assert sum(row["slot_count"] for row in records[:-1]) == (last - first).total_seconds()
