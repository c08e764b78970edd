"""Running one attempt in this process, and saying how it ended."""

import logging
import traceback
from typing import Any

from pydantic_core import to_json

from schedulers import clock, limits, signals
from workers.jobs.job import Job, JobFailed, PermanentError
from workers.kinds import KINDS

# An Outcome without its claim: started, finished, result, and for a failure also ending, reason, traceback, permanent.
Ending = tuple[Any, ...]


def run(target: Any, job: Job[Any]) -> Ending:
    signals.send(signals.job_started, job=job)
    started = clock.timestamp()
    try:
        value = KINDS[job.claim.kind].run(target, job)
    except JobFailed as error:
        job.log.error("%s", error)
        return started, clock.timestamp(), None, "failed", str(error), "", error.permanent
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            return started, clock.timestamp(), None
        trace = "".join(traceback.format_exception(error))
        job.output.write(trace.encode(errors="replace"))
        permanent = isinstance(error, PermanentError)
        reason = (permanent and str(error)) or traceback.format_exception_only(error)[-1].strip()
        return started, clock.timestamp(), None, "failed", reason, trace, permanent
    return started, clock.timestamp(), None if value is None else _result(value, job)


def _result(value: Any, job: Job[Any]) -> str | None:
    """The job has succeeded, so a value that cannot be stored is noted, and never a reason to run it again."""
    try:
        encoded = to_json(value, fallback=repr, inf_nan_mode="strings")
    except Exception as error:
        job.log.warning("The result was not stored: %s", error)
        return None
    if len(encoded) > limits.RESULT_BYTES:
        job.log.warning("The result was not stored: it is past the limit of %d bytes.", limits.RESULT_BYTES)
        return None
    return encoded.decode()


class OutputHandler(logging.Handler):
    """Writes log records to an attempt's log."""

    def __init__(self, output: Any) -> None:
        super().__init__()
        self.output = output
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.output.write(f"{self.format(record)}\n".encode(errors="replace"))
        except Exception:
            self.handleError(record)
