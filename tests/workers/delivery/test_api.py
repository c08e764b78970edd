from tests.support.api import client_for


def test_notifications_are_the_callers_own_and_can_be_marked(send):
    mine, other = client_for("user"), client_for("superuser")
    execution = send(to={"user_id": mine.user.pk}, web_notification=True)
    [item] = mine.get("/notifications").json()["results"]
    assert (item["subject"], item["execution_id"]) == ("Sales: 7 January 2030", execution.pk)
    assert b"North,12" in mine.get(item["files"][0]["url"]).getvalue()
    assert other.get("/notifications").json()["results"] == []
    assert other.patch(f"/notifications/{item['id']}", {"read": True}).status_code == 404
    assert mine.patch(f"/notifications/{item['id']}", {"read": True}).json()["read_at"]
    assert mine.get("/notifications?unread=true").json()["results"] == []


def test_deliveries_are_listed_and_an_operator_resends(sim, send, smtp):
    smtp.refusals = {"director@example.com": ["550 Mailbox disabled"]}
    path, viewer = f"/executions/{send().pk}", client_for("viewer")
    [delivery] = viewer.get(f"{path}/deliveries").json()["results"]
    assert (delivery["state"], delivery["detail"]) == ("failed", "550 Mailbox disabled")
    assert [file["name"] for file in viewer.get(f"{path}/files").json()["results"]] == ["sales-2030-01-07.csv"]
    assert viewer.post(f"{path}/resend").status_code == 403
    assert client_for("operator").post(f"{path}/resend").status_code == 200
    sim.run()
    assert smtp.recipients == ["director@example.com"]
