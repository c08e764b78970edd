"""Claims that their consumer has lost track of. The lease they are held under is alive, so nobody would reap them."""

import time
from datetime import datetime

from schedulers.lifecycle import claims, recovery
from schedulers.models import SchedulerExecution
from schedulers.process.loops import Loop

# A statement whose sender gave up can still be on its way, or waiting in a pooler, and commit long afterwards.
WATCH_SECONDS = 900.0


class OrphanedClaims(Loop):
    def __init__(self) -> None:
        #: Until when each is looked for.
        self._watched: dict[tuple[int, int | None], float] = {}

    def add(self, token: int, *, started: int | None = None) -> None:
        """Watch a claim whose runs never reached a runner, to hand them back.

        With `started`, watch only that execution. It may have run, so its attempt is counted as lost instead.
        """
        self._watched[token, started] = time.monotonic() + WATCH_SECONDS

    def __bool__(self) -> bool:
        return bool(self._watched)

    def tick(self, now: datetime) -> None:
        if not (watched := self._watched.copy()):
            return
        running = SchedulerExecution.objects.filter(phase="running")
        for token, pk in running.values_list("claim", "pk"):
            if (token, pk) in watched:
                recovery.lose(running.filter(claim=token, pk=pk), "could not record how the job ended", now)
            elif token and (token, None) in watched:
                claims.hand_back(token, now, [pk])
        for key, until in watched.items():
            if until < time.monotonic():
                del self._watched[key]
