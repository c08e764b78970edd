import pytest

from tests.support.api import client_for


def test_the_preview_gives_a_sentence_and_the_firings_strictly_after(sim):
    query = {"schedule": "0 0 8 ? * 1", "timezone": "Asia/Tokyo", "after": "2030-01-13T08:00", "count": 2}
    assert client_for("user").get("/cron/preview", query).json() == {
        "description": "At 08:00 on Sunday",
        "next": ["2030-01-19T23:00:00Z", "2030-01-26T23:00:00Z"],
        "timezone": "Asia/Tokyo",
    }


@pytest.mark.parametrize(
    "query",
    [
        {"schedule": ""},
        {"schedule": "0 0 30 2 *"},
        {"schedule": "0 0 0 1 1 ? 2020"},
        {"timezone": "Tokio"},
        {"after": "soon"},
        {"count": 1001},
        {"calendar_id": 999},
    ],
)
def test_a_bad_preview_names_the_field(sim, query):
    response = client_for("viewer").get("/cron/preview", {"schedule": "@daily", **query})
    assert response.status_code == 400
    assert next(iter(query)) in response.text


def test_a_calendar_is_made_used_changed_and_kept_while_in_use(sim, make):
    editor = client_for("editor")
    assert editor.post("/calendars", {"name": "office", "country": "Narnia"}).status_code == 400
    calendar = editor.post("/calendars", {"name": "office", "country": "gb"}).json()
    assert (calendar["country"], "planned" in calendar) == ("GB", False)
    scheduler = make(every={"unit": "day", "time": "9 AM"}, calendar_id=calendar["id"])

    assert editor.put(f"/calendars/{calendar['id']}", {**calendar, "closed_dates": ["01-07"]}).status_code == 200
    shown = editor.get(f"/schedulers/{scheduler.pk}").json()
    assert (shown["next_run_at"], shown["every"]) == ("2030-01-08T09:00:00Z", {"unit": "day", "time": "9 AM"})
    previewed = editor.get(f"/schedulers/{scheduler.pk}/preview?count=1").json()
    assert previewed["description"] == "At 09:00 every day, except on days when office is closed"
    assert previewed["next"] == [shown["next_run_at"]]
    assert editor.delete(f"/calendars/{calendar['id']}").status_code == 409


def test_a_backfill_needs_an_operator(sim, make):
    scheduler = make(schedule="0 8 * * *")
    path, asked = (
        f"/schedulers/{scheduler.pk}/backfill",
        {"start": "2030-01-05T08:00:00Z", "end": "2030-01-06T08:00:00Z"},
    )
    assert client_for("viewer").post(path, asked).status_code == 403
    assert client_for("operator").post(path, asked).json()["slots"] == list(asked.values())
    assert sim.work() == 2
