from tests.support.api import client_for


def test_a_scheduler_made_over_http_runs_and_shows_its_history(api, sim):
    worker = api.post("/workers", {"name": "echo", "handler": "echo"}).json()
    made = api.post("/schedulers/", {"worker_id": worker["id"], "schedule": "0 8 * * *", "params": {"a": 1}})
    assert made.status_code == 201
    assert made.json()["next_run_at"] == "2030-01-07T08:00:00Z"
    sim.advance(60)
    [run] = client_for("viewer").get(f"/executions?scheduler_id={made.json()['id']}&state=").json()["results"]
    assert (run["state"], run["result"], run["execution_key"]) == ("succeeded", {"a": 1}, "cron-2030-1-7-8-0")
    assert [attempt["ending"] for attempt in api.get(f"/executions/{run['id']}").json()["attempts"]] == ["succeeded"]
    assert "logged" in api.get(f"/executions/{run['id']}/logs").json()["text"]
