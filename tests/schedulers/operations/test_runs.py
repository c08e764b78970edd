"""Many runs are cancelled, retried or dismissed in several transactions."""

import pytest
from django.core.exceptions import ValidationError

from schedulers import conf
from schedulers.models import SchedulerExecution, Worker
from schedulers.operations import runs

executions = SchedulerExecution.objects


@pytest.fixture
def failed(sim, make, monkeypatch):
    for scheduler in (make("fail", overlap="allow", max_retries=0), make("noop")):
        runs.run_many(scheduler, [{}] * 3)
    runs.cancel_many(executions.all())
    executions.update(state="failed")
    monkeypatch.setattr(runs, "RETRY_BATCH", 2)
    monkeypatch.setattr(conf, "MAX_LIST_ITEMS", 4)


def test_every_batch_is_done_and_counted(failed):
    assert runs.dismiss_many(executions.all()) == runs.retry_many(executions.all(), {"n": 1}) == 6
    assert runs.cancel_many(executions.all()) == 6
    assert list(executions.values_list("state", "params")) == [("cancelled", {"n": 1})] * 6


def test_a_correction_that_one_refuses_retries_none(failed):
    Worker.objects.filter(name="noop").update(params_schema={"properties": {"n": {"type": "string"}}})
    with pytest.raises(ValidationError, match="string"):
        runs.retry_many(executions.order_by("pk"), {"n": 1})
    assert not executions.exclude(state="failed").exists()
