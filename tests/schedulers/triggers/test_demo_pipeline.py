import json

from scheduler_project.demo import pipeline, sales
from schedulers.models import Scheduler, Step, Watcher
from schedulers.operations import schedules
from tests.support.api import user_with
from tests.support.triggers import started, story, until


def test_a_feed_is_loaded_and_the_report_follows_it_or_its_deadline(sim, settings, tmp_path):
    settings.ONBEAT_HOME = tmp_path
    sales.folder().mkdir()
    for _ in range(2):
        pipeline.seed(user_with("superuser").pk)
    Watcher.objects.update(interval=3600)
    sim.run()
    steps = Step.objects.order_by("pk").values_list("name", "state")
    assert list(steps) == [("extract", "succeeded"), ("load", "succeeded"), ("publish", "succeeded")]
    (cause,) = Scheduler.objects.get(name="demo-pipeline").executions.get().inputs
    assert sum(views for *_, views in json.loads((sales.folder() / "traffic.json").read_text())) == cause["records"]

    until(sim, "08 12:00")
    schedules.pause("demo-feed")
    until(sim, "09 12:00")
    report = Scheduler.objects.get(name="demo-traffic")
    assert story(report) == [
        ("07 07:59", ["process"]),
        ("08 04:59", ["process"]),
        ("08 06:00", "covered"),
        ("09 06:00", ["time"]),
    ]
    assert [execution.state for execution in started(report)] == ["succeeded"] * 3
