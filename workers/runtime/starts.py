"""Noticing that runners cannot start, as when a receiver of `worker_process_init` crashes or hangs.

A run whose runner ends before it is ready is handed back and uses no attempt, so its record does not show the fault.
"""

import time

from schedulers.process import loops
from workers.runtime.runners import Runner

CHORE = "Starting a process for jobs"
# How long nothing is claimed after a failure. Otherwise one run would be claimed and handed back without rest.
PAUSE_SECONDS = 1.0
SLOW_SECONDS = 60.0


class Starts:
    def __init__(self) -> None:
        #: When each runner that is not yet ready was asked for, oldest first.
        self._since: dict[Runner, float] = {}
        self._paused_until = 0.0

    @property
    def is_paused(self) -> bool:
        return time.monotonic() < self._paused_until

    def add(self, runner: Runner) -> None:
        self._since[runner] = time.monotonic()

    def fail(self, error: OSError) -> None:
        self._paused_until = time.monotonic() + PAUSE_SECONDS
        loops.note_failure(CHORE, error)

    def check(self) -> None:
        """Call it when a runner has ended, and now and then."""
        has_started = False
        for runner in [one for one in self._since if one.greeted_at is not None or one.exit]:
            del self._since[runner]
            if runner.greeted_at is not None:
                has_started = True
            elif not (runner.doomed or runner.lapsed):
                self.fail(ChildProcessError(f"It {runner.exit} before it was ready."))
        if any(time.monotonic() - since > SLOW_SECONDS for since in self._since.values()):
            cause = f"It is not ready after {SLOW_SECONDS:g} s. A receiver of worker_process_init may be stuck."
            loops.note_failure(CHORE, ChildProcessError(cause))
        elif has_started:
            loops.note_success(CHORE)
