"""onbeat inside the example project, which has its own Celery app, periodic tasks, users and DRF defaults."""

import json
import re
import shutil
import signal
from contextlib import closing

import psutil
import pytest
import requests

from tests.support import private
from tests.support.servers import eventually
from tests.support.shop import EXAMPLE, Shop

SOON = "2001-01-01 00:00:00"
PREPARE = """
from datetime import timedelta
from django.utils import timezone
from django_celery_beat.models import IntervalSchedule, PeriodicTask
from orders.models import Customer

Customer.objects.create_superuser("admin", "admin@example.com", "password")
hourly, overdue = IntervalSchedule.objects.create(every=1, period="hours"), timezone.now() - timedelta(hours=2)
task = {"task": "orders.tasks.restock", "args": '["jam"]'}
PeriodicTask.objects.create(name="jam", interval=hourly, last_run_at=overdue, **task)
"""


@pytest.fixture(scope="module")
def migrated(tmp_path_factory):
    site = Shop(tmp_path_factory.mktemp("shop"), "memory://")
    assert "WARNINGS" not in site.command("migrate").stderr
    site.python(PREPARE)
    site.command("apply", EXAMPLE / "schedules.yaml")
    return site.home


@pytest.fixture
def shop(migrated, tmp_path):
    with private.Redis() as broker, closing(Shop(tmp_path, broker.url)) as site:
        shutil.copytree(migrated, site.home)
        yield site
    print(site.log[-4000:])
    assert "Traceback" not in site.log


def run_once(site, worker):
    [row] = site.sql('SELECT id FROM "Worker" WHERE name = %s', worker)
    params = {"item": "flour"} if worker == "restock" else {}
    return site.wait_for(site.insert("Scheduler", worker_id=row["id"], date_time=SOON, params=params), "succeeded")[0]


def test_the_hosts_periodic_tasks_fire_once_with_two_beats_and_a_change_of_leader(shop):
    worker = shop.start("celery", "worker", "--pool", "threads", "--concurrency", 1)
    beats = {beat.pid: beat for beat in (shop.start("celery", "beat"), shop.start("beat"))}
    eventually(lambda: shop.restocked("jam") and shop.restocked("coffee"))
    assert eventually(shop.serving) == [worker.pid]

    beats.pop(shop.leader()).send_signal(signal.SIGKILL)
    eventually(lambda: shop.leader() in beats)
    before = shop.restocked("coffee")
    eventually(lambda: shop.restocked("coffee") > before + 1)
    assert shop.restocked("jam") == 1

    # With one slot and a backlog that would take many minutes, the host's tasks still get their turn.
    backlog = shop.insert("Scheduler", worker_id=shop.insert("Worker", name="b", handler="backlog"), overlap="allow")
    many = [{"params": {"until": "enough"}}]
    shop.python(f"from schedulers.operations import runs; runs.run_many({backlog}, {many} * 2000)")
    shop.wait_for(backlog, "succeeded")
    before = shop.restocked("coffee"), len(shop.executions(backlog, "succeeded"))
    eventually(lambda: shop.restocked("coffee") > before[0])
    assert shop.wait_for(backlog, "succeeded", before[1] + 1) and shop.executions(backlog, "pending")

    (shop.folder / "enough").touch()

    # Once it is imported, the entry of `beat_schedule` is fired by onbeat, and no longer sent.
    assert "2 imported" in shop.command("import_beat").stdout
    counting = "SELECT total_run_count FROM django_celery_beat_periodictask WHERE name = 'restock coffee'"
    [sent], [imported] = shop.sql(counting), shop.sql("SELECT id FROM Scheduler WHERE name = 'restock coffee'")
    shop.wait_for(imported["id"], "succeeded", 2)

    for process in (*beats.values(), worker):
        process.terminate()
        process.wait(60)
    assert shop.sql(counting) == [sent]
    assert shop.restocked("coffee") <= sent["total_run_count"] + len(shop.executions(imported["id"], "succeeded"))
    assert not shop.serving()


def test_a_prefork_worker_has_one_fork_server_for_its_pool_and_leaves_nothing_behind(shop):
    worker = shop.start("celery", "worker", "--concurrency", 2, "--max-tasks-per-child", 1)
    assert eventually(shop.serving) == [worker.pid]
    # A runner has the command line of the fork server that it was forked from.
    forked = shop.processes("fork_server")
    assert len([process for process in forked if process.parent() not in forked]) == 1
    shop.command("alive", "worker")
    assert "No beat is at work" in shop.command("alive", "beat", check=False).stderr

    shop.start("celery", "beat")
    # The job has the host's models, and reaches the host's broker.
    assert run_once(shop, "count customers")["result"] == "1"
    eventually(lambda: shop.restocked("receipt paper"))
    shop.processes("integrations.celery_worker")[0].kill()
    run_once(shop, "restock")
    assert shop.restocked("flour") == 1
    parent = psutil.Process(worker.pid)
    assert not [file.path for file in parent.open_files() if "sqlite" in file.path]

    worker.terminate()
    assert worker.wait(60) == 0
    assert not shop.serving()
    assert not shop.processes("fork_server")


def test_a_worker_with_beat_inside_runs_a_crontabs_job_as_cron_would(shop):
    (shop.folder / "tab").write_text(f"HOME={shop.folder}\nX=1\n* * * * * (cat; echo $# $X 5\\%) > out%a%b\n")
    [arrival] = json.loads(shop.command("import_crontab", "tab", "--json").stdout)
    worker = shop.start("celery", "worker", "--pool", "solo", "--beat")
    run_once(shop, arrival["name"])
    assert (shop.folder / "out").read_text() == "a\nb\n0 1 5%\n"
    eventually(lambda: shop.restocked("jam"))
    assert shop.serving() == [worker.pid]
    assert shop.sql("PRAGMA integrity_check") == [{"integrity_check": "ok"}]
    worker.terminate()
    worker.wait(60)


def test_the_api_the_admin_and_mail_use_the_hosts_users(shop):
    shop.start("runserver", shop.port, "--noreload")
    shop.start("worker", "--concurrency", 1)
    eventually(lambda: any(c.status == "LISTEN" for c in psutil.Process(shop.children[0].pid).net_connections()))
    assert requests.get(shop.url + "/schedulers", auth=("admin", "password"), timeout=60).status_code == 401
    assert [row["timezone"] for row in shop.api("GET", "/schedulers")["results"]] == ["Europe/Berlin"] * 2

    reminder = shop.api("POST", "/reminders", {"name": "Stocktake", "message": "Count the tea."})
    made = shop.api("POST", "/schedulers", {"name": "stocktake", "reminder_id": reminder["id"]})
    user = made["user_id_created"]
    assert len(user) == 36
    shop.api("PATCH", f"/schedulers/{made['id']}", {"params": {"recipients": [user]}})
    shop.api("POST", f"/schedulers/{made['id']}/run")
    [run] = shop.wait_for(made["id"], "succeeded")
    [mail] = (shop.home / "mail").iterdir()
    assert "To: admin@example.com" in mail.read_text()

    exported = shop.command("export").stdout
    assert json.loads(exported)["schedulers"][-1]["params"] == {"recipients": [{"user": "admin"}]}
    (shop.folder / "all.json").write_text(exported)
    assert "0 created, 0 updated" in shop.command("apply", "all.json").stdout

    site, browser = shop.url.removesuffix("/onbeat"), requests.Session()
    browser.get(site + "/admin/login/")
    login = {"username": "admin", "password": "password", "csrfmiddlewaretoken": browser.cookies["csrftoken"]}
    index = browser.post(site + "/admin/login/?next=/admin/", login).text
    pages = set(re.findall(r'href="(/admin/(?:schedulers|workers)/\w+/(?:add/)?)"', index))
    assert len(pages) > 10
    pages |= {f"/admin/schedulers/scheduler/{end}/" for end in ("dashboard", f"{made['id']}/change")}
    pages |= {f"/admin/schedulers/schedulerexecution/{run['id']}/change/", "/onbeat/inbox", "/onbeat/docs"}
    assert {page: code for page in pages if (code := browser.get(site + page).status_code) != 200} == {}
