"""The pool of `onbeat worker`. Keepers only wait on their runners, so a thread each is enough."""

import socket
from contextlib import suppress
from typing import Any

from celery.concurrency.thread import TaskPool

from schedulers.loops import LoopThread
from workers.runtime.lookout import Lookout


class KeeperPool(TaskPool):
    """Celery's thread pool, which also wakes the event loop when a slot comes free. Left alone, it sleeps a second."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._woken, self._waker = socket.socketpair()
        self._woken.setblocking(False)
        self._waker.setblocking(False)
        self._lookout = Lookout(self.executor, self.limit)

    def on_start(self) -> None:
        LoopThread(self._lookout).start()

    def register_with_event_loop(self, loop: Any) -> None:
        loop.add_reader(self._woken, self._on_woken)

    def on_apply(self, *args: Any, **kwargs: Any) -> Any:
        result = super().on_apply(*args, **kwargs)
        self._lookout.heard(result.f)
        result.f.add_done_callback(self._wake)
        return result

    def _wake(self, future: object) -> None:
        with suppress(BlockingIOError):
            self._waker.send(b".")

    def _on_woken(self) -> None:
        with suppress(BlockingIOError):
            self._woken.recv(4096)
