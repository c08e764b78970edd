"""Programs as workers."""

import json
import os
import subprocess
from typing import Any

from schedulers.models import Worker
from workers.jobs.job import Job, JobFailed

OWN_SECRETS = {"SECRET_KEY", "DATABASE_URL", "CELERY_BROKER_URL", "EMAIL_URL"}


def arguments(params: dict[str, Any], scheduler_id: int) -> list[str]:
    pairs = [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in params.items()]
    return [*pairs, f"scheduler_id={scheduler_id}"]


def run(worker: Worker, job: Job[Any]) -> None:
    assert worker.command
    try:
        process = subprocess.Popen(
            [*worker.command, *arguments(job.params, job.scheduler_id)],
            env={name: value for name, value in os.environ.items() if name not in OWN_SECRETS},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        raise JobFailed(f"The command {worker.command[0]!r} could not be started: {error.strerror}.") from None
    with process:
        assert process.stdout
        while data := os.read(process.stdout.fileno(), 65536):
            job.output.write(data)
    if process.returncode:
        raise JobFailed(f"The command exited with code {process.returncode}.")
