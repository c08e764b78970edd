"""Claims that their keeper has lost track of. The lease they are held under is alive, so nobody would reap them."""

import time
from datetime import datetime

from schedulers.lifecycle import claims, finishing
from schedulers.loops import Loop
from schedulers.models import SchedulerExecution

# A statement whose sender gave up can still be on its way, or waiting in a pooler, and commit long afterwards.
WATCH_SECONDS = 900.0


class Strays(Loop):
    interval = 2.0

    def __init__(self) -> None:
        #: By token: until when it is looked for, and whether its jobs may have started.
        self._tokens: dict[int, tuple[float, bool]] = {}

    def add(self, token: int, *, started: bool) -> None:
        self._tokens[token] = time.monotonic() + WATCH_SECONDS, started

    def tick(self, now: datetime) -> None:
        if not (tokens := self._tokens.copy()):
            return
        running = SchedulerExecution.objects.filter(phase="running")
        for token in tokens.keys() & set(running.values_list("claim", flat=True).distinct()):
            if tokens[token][1]:
                finishing.lose(running.filter(claim=token), "could not record how the job ended", now)
            else:
                claims.hand_back(token, now)
        for token, (until, _) in tokens.items():
            if until < time.monotonic():
                del self._tokens[token]
