"""What a job or a step returned, as it is stored."""

from typing import Any

from pydantic_core import to_json

from schedulers import limits
from workers.jobs.job import Job


def encode(value: Any) -> str | None:
    """The work has succeeded, so a value that cannot be stored is noted, and never a reason to do it again."""
    if value is None:
        return None
    try:
        encoded = to_json(value, fallback=repr, inf_nan_mode="strings")
    except Exception as error:
        Job.log.warning("The result was not stored: %s", error)
        return None
    if len(encoded) > limits.RESULT_BYTES:
        Job.log.warning("The result was not stored: it is past the limit of %d bytes.", limits.RESULT_BYTES)
        return None
    return encoded.decode()
