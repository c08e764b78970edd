"""Programs as workers."""

import errno
import json
import os
import selectors
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from tempfile import TemporaryFile

import psutil

from schedulers.models import Worker
from workers.jobs import arguments, environment, processes
from workers.jobs.errors import Cancellation, JobFailed
from workers.jobs.job import Job
from workers.jobs.last_error import LastError
from workers.jobs.masking import Masker

# After a command has ended, what it left in the background has this long to finish writing.
LINGER_SECONDS = 0.5


def check_params(worker: Worker, command: list[str], params: str, *, complete: bool) -> None:
    if worker.pass_params:
        arguments.pairs(json.loads(params))


def run(worker: Worker, command: list[str], job: Job[object]) -> None:
    if worker.pass_params:
        command = [*command, *arguments.added(job.params, job.scheduler_id)]
    secrets = environment.secrets(worker)
    masker, last_error = Masker(secrets.values()), LastError()
    with environment.of_run(job) as facts:
        # Python holds back what it prints to a pipe, which would keep it from the live log.
        variables = {"PYTHONUNBUFFERED": "1", **environment.inherited(worker.withheld)}
        process = _start(worker, command, variables | (worker.env or {}) | secrets | facts)
        # The command must die even if all of onbeat's processes are killed at once, and none is left to kill it.
        with processes.tied_to_this_process(process.pid), process:
            if job.cancelled:
                process.terminate()
            for data in _output(process, job.cancelled):
                job.output.write(last_error.feed(masker.feed(data)))
    job.output.write(last_error.feed(masker.flush()))
    while job.cancelled and _anything_left():
        # The grace period is for the command's children too. At its end they are killed, with this process.
        time.sleep(0.1)
    if code := process.returncode:
        permanent = code in (worker.no_retry_exit_codes or ())
        # What a command printed before a signal killed it is not the cause.
        ending = f": {line}" if code > 0 and (line := last_error.line()) else "."
        raise JobFailed(f"The command {processes.describe_exit(code)}{ending}", permanent=permanent)


def _start(worker: Worker, command: list[str], variables: dict[str, str]) -> subprocess.Popen[bytes]:
    # A file, unlike a pipe, cannot block on a command that never reads it.
    with TemporaryFile() if worker.stdin else open(os.devnull, "rb") as given:
        if worker.stdin:
            os.pwrite(given.fileno(), worker.stdin.encode(), 0)
        try:
            return subprocess.Popen(
                command,
                cwd=worker.cwd or None,
                env=variables | ({"PWD": worker.cwd} if worker.cwd else {}),
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        except OSError as error:
            if worker.cwd and error.filename == worker.cwd:
                raise JobFailed(f"The working folder {worker.cwd!r} cannot be used: {error.strerror}.") from None
            hint = _hint(error, command[0], worker.cwd, variables.get("PATH"))
            raise JobFailed(f"The command {command[0]!r} could not be started: {error.strerror}.{hint}") from None


def _hint(error: OSError, program: str, cwd: str, path: str | None) -> str:
    """The system's error names the script even when the fault is in its #! line."""
    found = shutil.which(os.path.join(cwd, program) if "/" in program else program, path=path)
    if found and error.errno == errno.ENOENT:
        return " The file is there, so its #! line names a missing program or has a Windows line ending."
    if error.errno == errno.ENOEXEC:
        return " A script must start with a #! line, in UTF-8 with no byte-order mark."
    return " Give the program and each argument as an item of its own." if " " in program and not found else ""


def _anything_left() -> bool:
    with suppress(psutil.NoSuchProcess):
        return any(process.status() != psutil.STATUS_ZOMBIE for process in processes.descendants(psutil.Process()))
    return True


def _output(process: subprocess.Popen[bytes], cancelled: Cancellation) -> Iterator[bytes]:
    """Until the command has ended, even if something that it started keeps the pipe open."""
    assert process.stdout
    until = float("inf")
    with selectors.PollSelector() as pipe:
        pipe.register(process.stdout, selectors.EVENT_READ)
        while True:
            last = time.monotonic() >= until
            if pipe.select(0 if last else LINGER_SECONDS):
                if not (data := os.read(process.stdout.fileno(), 1 << 20)):
                    return
                yield data
            if last:
                return
            if process.poll() is not None and not cancelled:
                until = min(until, time.monotonic() + LINGER_SECONDS)
