"""The consumer's event loop, and the threads that keep slow work off it."""

import queue
import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from schedulers import db
from schedulers.process import loops, tracing

T = TypeVar("T")
Action = Callable[[], object]

# A thread that has had nothing to do for this long gives up its database connection.
IDLE_SECONDS = 30.0


class Timer(NamedTuple):
    #: On the monotonic clock.
    at: float
    action: Action


class EventLoop:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._posted: deque[Action] = deque()
        self._timers: list[Timer] = []
        self._woken, self.waker = socket.socketpair()
        for end in (self._woken, self.waker):
            end.setblocking(False)
        self._selector.register(self._woken, selectors.EVENT_READ, partial(self._woken.recv, 4096))

    def listen(self, source: socket.socket | int, action: Action, *, writing: bool = False) -> None:
        """Call `action` whenever the source can be read or, with `writing`, written."""
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if writing else 0)
        known = source in self._selector.get_map()
        (self._selector.modify if known else self._selector.register)(source, events, action)

    def ignore(self, source: socket.socket | int) -> None:
        with suppress(KeyError):
            self._selector.unregister(source)

    def post(self, action: Action) -> None:
        """From any thread: have the loop's own thread call this."""
        self._posted.append(action)
        with suppress(BlockingIOError):
            self.waker.send(b".")

    def after(self, seconds: float, action: Action) -> None:
        self._timers.append(Timer(time.monotonic() + seconds, action))

    @property
    def has_timers(self) -> bool:
        return bool(self._timers)

    def turn(self, until: float) -> None:
        """Wait, at most until this time on the monotonic clock, and act on what has happened."""
        until = min([until, *(timer.at for timer in self._timers)])
        for key, _ in self._selector.select(max(until - time.monotonic(), 0.0)):
            # An earlier action of this turn may have stopped listening to it.
            if self._selector.get_map().get(key.fd):
                key.data()
        while self._posted:
            self._posted.popleft()()
        now = time.monotonic()
        if due := [timer for timer in self._timers if timer.at <= now]:
            self._timers = [timer for timer in self._timers if timer.at > now]
            for timer in due:
                timer.action()


class Lane:
    """Threads that do blocking work for the loop. Each starts when it is first needed, and has one connection."""

    def __init__(self, name: str, loop: EventLoop, threads: int = 1) -> None:
        self.name, self.loop, self.threads = name, loop, threads
        #: How much it has been given that the loop has not yet heard back about.
        self.load = 0
        self._started = 0
        self._work: queue.SimpleQueue[Action] = queue.SimpleQueue()

    def submit(
        self, work: Callable[[], T], then: Callable[[T], object] | None = None, otherwise: Action | None = None
    ) -> None:
        """On the loop's thread: call `then` with the result, or `otherwise` after an error, which is logged."""

        def do() -> None:
            following: Action | None
            try:
                with tracing.untraced():
                    result = work()
                loops.note_success(self.name)
                following = then and partial(then, result)
            except Exception as error:
                db.reconnect()
                loops.note_failure(self.name, error)
                following = otherwise
            self.loop.post(partial(self._done, following))

        self.load += 1
        self._work.put(do)
        if self._started < min(self.load, self.threads):
            self._started += 1
            threading.Thread(target=self._serve, name=self.name, daemon=True).start()

    def _done(self, following: Action | None) -> None:
        self.load -= 1
        if following:
            following()

    def _serve(self) -> None:
        while True:
            try:
                action = self._work.get(timeout=IDLE_SECONDS)
            except queue.Empty:
                db.reconnect()
            else:
                action()
