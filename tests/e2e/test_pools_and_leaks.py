"""Transactions in a pool that is no `ThreadPoolExecutor`, and leaks in a shared runner, in real Celery workers."""

import json

import pytest


@pytest.fixture
def check(stack):
    site = stack("postgres", "redis", ONBEAT_MODULES="tests.support.pooled_jobs")
    site.command("setup")
    site.start("worker", "--concurrency", 2)
    return lambda name: json.loads(site.python(f"from tests.support import pooled_jobs; pooled_jobs.report({name!r})"))


def test_a_run_is_green_only_if_its_writes_in_such_a_pool_were_committed(check):
    assert check("shared") == [[["failed", "failed"]] * 2, []]
    assert check("unshared") == [["failed", "succeeded", "succeeded"], ["alone commits late", "alone writes"]]


def test_a_shared_runner_is_retired_for_a_leak_and_not_for_a_long_transaction(check):
    assert check("shared_and_healthy") == [["succeeded"] * 2, ["threads commits", "threads joins"]]
    replaced = {what: [False, "succeeded"] for what in ("files", "threads", "memory")}
    assert check("leaks") == {"nothing": [True, "succeeded"], **replaced}
