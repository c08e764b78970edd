"""Handlers for the tests of the example project."""

import time
from pathlib import Path

from workers import handler


@handler("backlog")
def backlog(job):
    """Slow, until the file `until` exists."""
    if not Path(job.params["until"]).exists():
        time.sleep(0.3)
