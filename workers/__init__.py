"""How things run."""

from workers.jobs.handlers import handler
from workers.jobs.job import Job, PermanentError

__all__ = ["Job", "PermanentError", "handler"]
