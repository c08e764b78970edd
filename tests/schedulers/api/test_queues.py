from schedulers import client, stats, why
from schedulers.beat.recovery import Admitter
from schedulers.lifecycle.lease import Lease
from schedulers.models import AuditEntry, Process
from schedulers.operations import queues
from tests.support.api import client_for


def test_a_paused_queue_starts_nothing_until_it_is_resumed(sim, make):
    operator, slow = client_for("operator"), make(queue="slow")
    assert client_for("viewer").post("/queues/slow/pause").status_code == 403
    assert operator.post("/queues/slwo/pause").status_code == 404
    assert [operator.post("/queues/slow/pause").json()["paused"] for _ in range(2)] == [True, True]
    held, other = client.trigger(slow), client.trigger(make())
    sim.run()
    assert (client.get_execution(held).state, client.get_execution(other).state) == ("pending", "succeeded")

    first = operator.get("/queues?limit=1").json()
    [listed] = operator.get(first["next"]).json()["results"]
    assert (first["results"][0]["name"], listed["name"], listed["waiting"]) == ("default", "slow", 1)
    assert operator.get("/queues/slow").json() == listed

    assert operator.post("/queues/slow/resume").json()["paused"] is False
    assert sim.work() == 1
    actions = AuditEntry.objects.filter(subject_type="queue").order_by("pk").values_list("action", flat=True)
    assert list(actions) == ["pause", "resume"]


def test_a_limit_holds_across_schedulers_and_admits_by_priority(sim, make):
    editor = client_for("editor")
    limit = editor.post("/limits", {"name": "warehouse", "size": 2}).json()["id"]
    queues.pause("default")
    runs = [client.trigger(make(concurrency_limit_id=limit, priority=p)) for p in (0, 0, 0, 5)]
    sim.commit()
    queues.resume("default")
    claims = [sim.claim() for _ in range(3)]
    assert [claim and claim.id for claim in claims] == [runs[3].pk, runs[0].pk, None]
    shown = editor.get(f"/limits/{limit}").json()
    assert (shown["in_use"], shown["waiting"]) == (2, 2)
    assert editor.delete(f"/limits/{limit}").status_code == 409

    editor.patch(f"/limits/{limit}", {"size": 3})
    sim.tick()
    assert (sim.claim().id, sim.claim()) == (runs[1].pk, None)


def test_an_unserved_queue_keeps_no_other_from_a_limit_and_is_still_named_as_the_cause(sim, make):
    def phases():
        Admitter().tick(sim.now)
        sim.commit()
        return [client.get_execution(run).phase for run in (*stranded, other)]

    limit = client_for().post("/limits", {"name": "warehouse", "size": 1}).json()["id"]
    on_gpu = make(concurrency_limit_id=limit, queue="gpu", overlap="allow")
    stranded = client.trigger_many(on_gpu, [{}] * 2)
    sim.jump(1)
    other = client.trigger(make(concurrency_limit_id=limit))
    assert phases() == ["ready", "limit", "limit"]

    stopping = Lease(Process.Role.WORKER, queues=[])
    stopping.tick(sim.now)
    assert phases() == ["ready", "limit", "limit"]

    Lease(Process.Role.WORKER, queues=["default"]).tick(sim.now)
    assert phases() == phases() == ["limit", "limit", "ready"]
    assert [queue.name for queue in stats.queues() if queue.unserved] == ["gpu"]
    assert "no_worker" in [finding.code for finding in why.explain(on_gpu).findings]
    assert "limit" not in [finding.code for finding in why.explain(on_gpu).findings]
    client.wait(other)
    assert phases() == ["limit", "limit", None]

    Lease(Process.Role.WORKER, queues=["gpu"]).tick(sim.now)
    assert phases() == ["ready", "limit", None]


def test_a_paused_queue_keeps_no_other_from_a_limit(sim, make):
    admin = client_for()
    limit = admin.post("/limits", {"name": "warehouse", "size": 1}).json()["id"]
    held = client.trigger(make(concurrency_limit_id=limit, queue="slow"))
    sim.commit()
    other = client.trigger(make(concurrency_limit_id=limit))
    admin.post("/queues/slow/pause")
    client.wait(other)
    admin.post("/queues/slow/resume")
    client.wait(held)
