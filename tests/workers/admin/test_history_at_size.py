"""What keeps a filter on time quick in a long history. benchmarks/pages.py has the times."""

from datetime import timedelta

import pytest
from django.db import connection

from schedulers.models import SchedulerExecution
from schedulers.operations import search
from tests.support.admin import EXECUTIONS
from tests.support.api import client_for


@pytest.mark.skipif(connection.vendor != "sqlite", reason="Only SQLite can count its own work")
def test_a_filter_on_time_does_no_more_work_when_the_history_grows_tenfold(admin, make, sim, monkeypatch):
    def add(hours_ago):
        shared = {"scheduler": scheduler, "kind": "worker", "params": {}, "state": "succeeded", "queue": "default"}
        slots = (sim.now - timedelta(hours=hours) for hours in hours_ago)
        times = ("scheduled_for", "executed_at", "due_at", "finished_at")
        SchedulerExecution.objects.bulk_create(
            SchedulerExecution(execution_key=str(slot), **shared, **dict.fromkeys(times, slot)) for slot in slots
        )

    def work(client, url):
        """In tens of SQLite's instructions."""
        steps = []
        connection.connection.set_progress_handler(lambda: steps.append(1), 10)
        try:
            assert client.get(url).status_code == 200
        finally:
            connection.connection.set_progress_handler(None, 0)
        return len(steps)

    monkeypatch.setattr(search, "WINDOW", 20)
    scheduler, api = make(), client_for()
    start, end = (f"{sim.now - timedelta(hours=hours):%Y-%m-%dT%H:%M}" for hours in (1005, 1000))
    requests = [
        (client, f"{path}?{period}{other}")
        for client, path in ((api, "/executions"), (admin, EXECUTIONS))
        for period in (f"since={start}&until={end}", f"until={end}", "since=2020-01-01")
        for other in ("", f"&scheduler_id={scheduler.pk}")
    ]
    add(range(1150, 950, -1))
    before = [work(*request) for request in requests]
    add([*range(2000, 1150, -1), *range(950, 0, -1)])
    for request, earlier in zip(requests, before, strict=True):
        assert work(*request) < 1.5 * earlier, request[1]
