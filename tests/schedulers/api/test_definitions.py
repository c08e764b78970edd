import pytest

from schedulers.models import AuditEntry, Worker
from workers.models import Channel


def test_a_definition_is_created_changed_sent_back_and_deleted(api):
    made = api.post("/workers", {"name": "greet", "command": ["echo", "hi"], "cwd": "/"}).json()
    path = f"/workers/{made['id']}"
    assert api.put(path, made).json() == made
    assert api.patch(path, {"command": ["echo", "ho"]}).json() == made | {"command": ["echo", "ho"]}
    assert api.put(path, {"name": "greet", "handler": "noop"}).json()["cwd"] == ""
    assert [row["id"] for row in api.get("/workers?name=greet").json()["results"]] == [made["id"]]
    assert api.get("/workers?name=other").json() == {"results": [], "next": None}
    assert api.delete(path).status_code == 204
    assert api.get(path).status_code == 404


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"handler": "noop"}, "name"),
        ({"name": "taken", "handler": "noop"}, "name"),
        ({"name": "x" * 201, "handler": "noop"}, "name"),
        ({"name": "a\0", "handler": "noop"}, "name"),
        ({"name": "a", "command": "echo hi"}, "command"),
        ({"name": "a", "comand": ["echo"]}, "comand"),
        ({"name": "a", "handler": None}, "handler"),
        ([], "non_field_errors"),
    ],
)
def test_a_bad_definition_names_its_field(api, body, field):
    Worker.objects.create(name="taken", handler="noop")
    response = api.post("/workers", body)
    assert (response.status_code, list(response.json())) == (400, [field])


def test_a_relation_is_refused_under_the_name_that_was_sent(api):
    assert list(api.post("/reports", {"name": "a", "query": "SELECT 1", "data_source_id": 7}).json()) == [
        "data_source_id"
    ]


def test_a_definition_in_use_is_not_deleted(api, make):
    response = api.delete(f"/workers/{make(name='nightly').worker_id}")
    assert (response.status_code, response.json()) == (409, {"detail": "noop is still used by nightly."})


def test_a_secret_is_taken_and_kept_but_never_shown(api):
    url = "jsons://hooks.example.com/s3cr3t"
    made = api.post("/channels", {"name": "ops", "url": url})
    path = f"/channels/{made.json()['id']}"
    responses = [made, api.put(path, made.json()), api.get(path), api.get("/channels"), api.get("/audit")]
    responses.append(api.patch(path, {"url": "nonsense://s3cr3t"}))
    assert [response.status_code for response in responses] == [201, 200, 200, 200, 200, 400]
    assert Channel.objects.get().url == url
    assert not any(b"s3cr3t" in response.content for response in responses)
    api.patch(path, {"url": url + "2"})
    assert AuditEntry.objects.latest("pk").after == {"url": "(new secret)"}
