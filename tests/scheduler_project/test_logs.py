import json
import logging
import sys

import pytest
from django.core.exceptions import ImproperlyConfigured

from scheduler_project import logs


def written(message, exc_info=None):
    record = logging.LogRecord("onbeat", logging.INFO, "", 0, message, None, exc_info)
    return [json.loads(line) for line in logs.formatter("json")().format(record).splitlines()]


def test_a_batch_is_an_object_a_line_with_its_ids_as_fields():
    first, second = written('Claimed scheduler_id=1 execution_id=8\nFailed scheduler_id=2: "scheduler_id=3"')
    assert (first["scheduler_id"], first["execution_id"], first["level"]) == (1, 8, "INFO")
    assert (second["scheduler_id"], second["message"]) == (2, 'Failed scheduler_id=2: "scheduler_id=3"')


def test_a_traceback_stays_in_its_record():
    try:
        raise ValueError("no")
    except ValueError:
        [record] = written("A chore failed", sys.exc_info())
    assert record["exception"].startswith("Traceback")


def test_an_unknown_format_is_named():
    with pytest.raises(ImproperlyConfigured, match="text or json, not 'xml'"):
        logs.formatter("xml")
