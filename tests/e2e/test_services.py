"""Real supervisors: one copy, whatever happens to them."""

import os
import signal

from tests.support.servers import eventually


def guarded(folder):
    """A service whose processes all hold one lock, so that a copy which starts beside any of them leaves a mark."""
    script = (
        f"exec 9> {folder}/lock; flock -n 9 || touch {folder}/second-copy; trap '' TERM;"
        f' setsid --fork sleep 9100; echo "$@" | tee -a {folder}/starts; exec sleep 9100'
    )
    return ["sh", "-c", script, "sh"]


def starts(folder):
    return (folder / "starts").read_text().splitlines() if (folder / "starts").exists() else []


def test_a_service_survives_its_supervisors_with_never_a_second_copy(stack, tmp_path):
    site = stack("postgres", "redis", ONBEAT_LEASE="8", ONBEAT_GRACE="0.3")
    site.command("setup")
    supervisors = {child.pid: child for child in (site.start("supervisor") for _ in range(3))}
    worker = site.insert("Worker", name="monitor", command=guarded(tmp_path))
    site.insert("Scheduler", worker_id=worker, stay_alive=True)

    def holder_after(count):
        eventually(lambda: len(starts(tmp_path)) >= count, 120, f"start {count}")
        return supervisors[int(site.sql("SELECT supervisor FROM schedulers_service")[0]["supervisor"].split("-")[-1])]

    frozen = holder_after(1)
    frozen.send_signal(signal.SIGSTOP)
    killed = holder_after(2)
    frozen.send_signal(signal.SIGCONT)
    killed.kill()
    leaving = holder_after(3)
    leaving.terminate()
    assert leaving.wait(60) == 0
    last = holder_after(4)
    assert len({frozen, killed, leaving, last}) == 3
    eventually(lambda: [process.name() for process in site.processes("sleep 9100")] == ["sleep"] * 2)

    last.terminate()
    assert last.wait(60) == 0
    assert not site.processes() and not (tmp_path / "second-copy").exists()
    assert site.sql("SELECT state, lease_id FROM schedulers_service") == [{"state": "stopped", "lease_id": None}]


def test_up_restarts_a_crash_follows_edits_and_reports_a_crash_loop(stack, tmp_path):
    site = stack(ONBEAT_GRACE="0.3", ONBEAT_SERVICE_STEADY="10")
    up = site.up()

    def service(scheduler):
        return site.api("GET", f"/services/{scheduler}")

    def always_on(worker, **fields):
        made = site.api("POST", "/workers", worker)
        return site.api("POST", "/schedulers", {"worker_id": made["id"], "stay_alive": True, **fields})["id"]

    monitor = always_on({"name": "monitor", "command": guarded(tmp_path)}, params={"v": 1})
    looping = always_on({"name": "looping", "steps": [{"name": "a", "handler": "fail"}]}, retry_delay=0.05)
    eventually(lambda: starts(tmp_path) == [f"v=1 scheduler_id={monitor}"])
    eventually(lambda: len(site.processes("sleep 9100")) == 2)
    [command] = [p for p in site.processes("sleep 9100") if os.getsid(p.pid) != p.pid]
    command.kill()
    eventually(lambda: len(starts(tmp_path)) == 2)
    assert "killed by signal 9" in service(monitor)["last_exit"]

    site.api("PATCH", f"/schedulers/{monitor}", {"params": {"v": 2}})
    eventually(lambda: starts(tmp_path)[-1].startswith("v=2"))
    eventually(lambda: "v=2" in site.api("GET", f"/services/{monitor}/logs")["text"])
    assert (service(monitor)["state"], service(monitor)["restarts"]) == ("running", 1)
    site.api("PATCH", f"/schedulers/{monitor}", {"status": False})
    eventually(lambda: service(monitor)["state"] == "stopped")
    assert not site.processes("sleep 9100") and not (tmp_path / "second-copy").exists()

    eventually(lambda: service(looping)["crash_loop_since"])
    assert service(looping)["last_exit"] == "RuntimeError: it broke"
    mended = site.api("POST", "/workers", {"name": "mended", "handler": "hold"})["id"]
    site.api("PATCH", f"/schedulers/{looping}", {"worker_id": mended, "params": {"until": str(tmp_path / "never")}})
    eventually(lambda: not service(looping)["crash_loop_since"])
    assert site.log.count("CRASH LOOP") == 1 and not site.executions(looping)

    up.send_signal(signal.SIGINT)
    assert up.wait(60) == 0 and not site.processes()
