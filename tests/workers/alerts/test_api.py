import pytest

from tests.support.api import client_for


def test_an_editor_makes_a_rule_and_an_operator_closes_its_incident(make, ends, told):
    scheduler = make("fail", name="load")
    asked = {"event": "failed", "scheduler_id": scheduler.pk, "deliver_to": {"email": ["team@example.com"]}}
    assert client_for("operator").post("/alert-rules", asked).status_code == 403
    assert client_for("editor").post("/alert-rules", asked).status_code == 201
    ends(scheduler, "FF")
    assert told() == ["load has failed 2 times in a row"]

    viewer, operator = client_for("viewer"), client_for("operator")
    [listed] = viewer.get(f"/incidents?open=true&kind=failing&scheduler_id={scheduler.pk}").json()["results"]
    path = f"/incidents/{listed['id']}"
    [alert] = viewer.get(path).json()["alerts"]
    assert (listed["count"], alert["recipient"], alert["state"]) == (2, "team@example.com", "sent")
    assert [client.post(f"{path}/close").status_code for client in (viewer, operator, operator)] == [403, 200, 409]
    assert viewer.get("/incidents?open=true").json()["results"] == []


@pytest.mark.parametrize(
    ("asked", "field"),
    [
        ({}, "event"),
        ({"event": "exploded"}, "event"),
        ({"event": "failures_in_a_row"}, "failures"),
        ({"event": "failed", "failures": 3}, "failures"),
        ({"event": "running_too_long", "seconds": 0}, "seconds"),
        ({"event": "no_success"}, "deadline"),
        ({"event": "no_success", "deadline": "25:00"}, "deadline"),
        ({"event": "failed", "scheduler_id": 999_999}, "scheduler"),
        ({"event": "beat_silent", "scheduler_id": ...}, "scheduler"),
        ({"event": "crash_loop", "scheduler_id": ...}, "event"),
        ({"event": "failed", "deliver_to": {"email": ["nobody"]}}, "deliver_to"),
        ({"event": "failed", "deliver_to": {"user_id": [999_999]}}, "deliver_to"),
        ({"event": "failed", "deliver_to": ["team@example.com"]}, "deliver_to"),
        ({"event": "failed", "channels": ["missing"]}, "channels"),
        ({"event": "failed", "email": False, "inbox": False}, "email"),
    ],
)
def test_a_bad_rule_is_refused_with_its_field_named(make, asked, field):
    asked = {name: make().pk if value is ... else value for name, value in asked.items()}
    response = client_for("editor").post("/alert-rules", asked)
    assert response.status_code == 400 and f'"{field}' in response.content.decode()
