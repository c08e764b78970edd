"""Noticing that runners cannot start, as when a receiver of `worker_process_init` crashes or hangs.

A run whose runner ends before it is ready is handed back and uses no attempt, so its record does not show the fault.
"""

import time

from schedulers.process import loops
from workers.runtime.runners import Runner

CHORE = "Starting a process for jobs"
# How long nothing is claimed after a failure. Otherwise one run would be claimed and handed back without rest.
PAUSE_SECONDS = 1.0
# A failure is forgotten if no new runner is needed for this long, so that a later one counts as new trouble.
FORGOTTEN_SECONDS = 60.0


class Starts:
    def __init__(self) -> None:
        #: The runners that are not yet ready.
        self._starting: list[Runner] = []
        self._failed_at = float("-inf")
        self.has_succeeded = False

    @property
    def is_paused(self) -> bool:
        return time.monotonic() < self._failed_at + PAUSE_SECONDS

    def add(self, runner: Runner) -> None:
        self._starting.append(runner)

    def fail(self, error: OSError, asked_at: float) -> None:
        loops.note_failure(CHORE, error, anew=asked_at > self._failed_at + FORGOTTEN_SECONDS)
        self._failed_at = time.monotonic()

    def check(self) -> None:
        """Call it when a runner has ended, and now and then."""
        for runner in [one for one in self._starting if one.greeted_at is not None or one.exit]:
            self._starting.remove(runner)
            if runner.greeted_at is not None:
                self.has_succeeded = True
                loops.note_success(CHORE)
            elif runner.hung or not (runner.doomed or runner.lapsed):
                self.fail(ChildProcessError(f"It {runner.why_not_ready}"), runner.asked_at)
