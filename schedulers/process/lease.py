"""How long a process may go on with a job after it last renewed its lease, and how others know that it is over."""

import fcntl
import os
import secrets
import time
from pathlib import Path

from django.db import connection

#: The owner treats its lease as over this much sooner than others do, which is the time it has to stop its jobs.
SAFE_SHARE = 0.9
LONGEST_EXTENSION = 300.0
# Linux's ordinary steady clock stands still while the machine sleeps, and a lease does not.
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def steady() -> float:
    """Seconds on the clock by which an owner times its lease."""
    return time.clock_gettime(_STEADY)


def extension(started: float, renewed: float) -> float:
    """The seconds that a renewal adds to one attempt's lease: the attempt's age, so a long job outlives a failover."""
    return min(max(renewed - started, 0.0), LONGEST_EXTENSION)


class LifeLock:
    """On SQLite, a lock on a file beside the database. The system holds it for exactly as long as its holders live.

    It stands in for renewals there, so no job's life depends on getting the database's one write lock.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.path = folder / secrets.token_hex(16)
        self.descriptor = os.open(self.path, os.O_CREAT | os.O_RDONLY, 0o644)
        fcntl.flock(self.descriptor, fcntl.LOCK_EX)

    def release(self) -> None:
        self.path.unlink(missing_ok=True)
        os.close(self.descriptor)


def lock_folder() -> Path | None:
    if connection.vendor != "sqlite" or connection.is_in_memory_db():  # type: ignore[attr-defined]
        return None
    return Path(f"{Path(connection.settings_dict['NAME']).resolve()}-leases")


def is_held(path: Path) -> bool:
    """Whether a `LifeLock`'s holders live. The file of one that is free is removed."""
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False
    path.unlink(missing_ok=True)
    return False
