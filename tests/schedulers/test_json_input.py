"""Every interface reads JSON alike."""

import json

import pytest
from django.core.exceptions import ValidationError
from django.core.management import CommandError, call_command
from hypothesis import given, settings
from hypothesis import strategies as st

from schedulers.beat.rabbitmq import messages
from schedulers.models import Scheduler, SchedulerExecution
from schedulers.text import json_input
from schedulers.watchers import access
from schedulers.watchers.stores.base import LocationError
from tests.support.admin import SCHEDULERS, Visitor, words
from tests.support.api import client_for

ACCEPTED = {
    '{"a": [1, 2,], "b": {"c": "x,]",},}': {"a": [1, 2], "b": {"c": "x,]"}},
    '{/* one */ "a": "http://x" // two\n}': {"a": "http://x"},
    '{"a": 1, /* last */}': {"a": 1},
    '{"a": {"a": 1}, "b": {"a": 1e300}, "c": "\\ud83d\\ude00"}': {"a": {"a": 1}, "b": {"a": 1e300}, "c": "😀"},
}
REFUSED = {
    '{"a": 1, "\\u0061": 2}': "a: Already given on line 1",
    '{"a": NaN}': "NaN is not a finite number",
    '{"a": -Infinity}': "-Infinity is not a finite number",
    '{"a": [1e400]}': "1e400 is not a finite number",
    '{"a": ' + "9" * 5000 + "}": "limit of 4,000 digits",
    '{"a": "\\ud800"}': "half of a surrogate pair",
    '{"a": [,]}': "Not JSON",
    '{"a": [1,,]}': "Not JSON",
    '{"a": ' + "[" * 300 + "]" * 300 + "}": "Nested deeper",
}


def by_api(scheduler, text, folder):
    return client_for().generic("POST", f"/schedulers/{scheduler.pk}/run", f'{{"params": {text}}}').text


def by_admin(scheduler, text, folder):
    return words(Visitor().submit(f"{SCHEDULERS}{scheduler.pk}/run-with/", params=text))


def by_command(scheduler, text, folder):
    call_command("run", str(scheduler.pk), params=text)


def by_message(scheduler, text, folder):
    head = f'"type": "worker", "id": {scheduler.worker_id}, "scheduler_id": {scheduler.pk}'
    messages.accept(f'{{{head}, "params_scheduler": {text}}}'.encode())
    return SchedulerExecution.objects.get().failed_reason


def by_text_in_a_message(scheduler, text, folder):
    return by_message(scheduler, json.dumps(text), folder)


def by_file(scheduler, text, folder):
    (folder / "a.json").write_text(f'{{"name": "a", "worker": "noop", "params": {text}}}')
    call_command("apply", str(folder / "a.json"))
    call_command("run", "a")


@pytest.fixture(params=[by_api, by_admin, by_command, by_message, by_text_in_a_message, by_file])
def give(request, make, tmp_path):
    """Make a run with these params. Returns what the interface said."""
    scheduler = make()

    def through(text):
        SchedulerExecution.objects.all().delete()
        try:
            return request.param(scheduler, text, tmp_path)
        except CommandError as error:
            return str(error)

    return through


def test_what_is_accepted(give):
    for text, params in ACCEPTED.items():
        give(text)
        assert SchedulerExecution.objects.get(state="pending").params == params


def test_what_is_refused(give):
    for text, cause in REFUSED.items():
        assert cause in give(text), text[:40]
        assert not SchedulerExecution.objects.filter(state="pending").exists()
    assert Scheduler.objects.count() == 1


def test_a_watchers_credentials_are_read_alike_and_a_refusal_quotes_nothing(settings):
    for text, options in ACCEPTED.items():
        settings.ONBEAT_CREDENTIALS_VENDOR = text
        assert access.credentials("vendor") == options
    for text in (*REFUSED, "[]"):
        settings.ONBEAT_CREDENTIALS_VENDOR = text
        with pytest.raises(LocationError, match=r"^\w+VENDOR must be a JSON object, with no repeated key\.$"):
            access.credentials("vendor")


def test_yaml_refuses_the_same_numbers(db, tmp_path):
    (tmp_path / "a.yaml").write_text("worker: noop\nparams: {a: 1e+400}")
    with pytest.raises(CommandError, match=r"a.yaml:2: .*1e\+400 is not a finite number"):
        call_command("apply", str(tmp_path / "a.yaml"))


def test_a_refusal_names_its_line():
    with pytest.raises(ValidationError, match=r"a: Already given on line 2. See line 4"):
        json_input.read('{\n"a": 1, /* "a": \n */ "b": {"a": 1},\n"a"\n: 2}', "params")


PIECES = [*'{}[],:"\\ \n1-', '"a"', '"a":', "//", "/*", "*/", "NaN", "1e999", "true", "\\ud800", "\ufeff"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_read_as_storable_json_or_refused(text):
    try:
        value = json_input.read(text, "params")
    except ValidationError:
        return
    assert json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode()) == value
