"""A parent that waits in its process for a quick child. That saves a suspension, a claim and another pass.

Only a child's success is passed on here. In every other case the parent suspends on the same step, as if it had not
waited, so nothing depends on a short wait.
"""

import time
from dataclasses import dataclass
from functools import partial

from schedulers import db
from schedulers.lifecycle import fencing
from schedulers.pipelines import suspending, waking
from schedulers.pipelines.children import Ended
from workers.runtime import recorder
from workers.runtime.event_loop import EventLoop, Lane
from workers.runtime.messages import Reply
from workers.runtime.slots import Slots
from workers.runtime.watch import ChildCall

LONGEST_SECONDS = 0.02
# How often to look for a child that another Celery worker may have run, and to try a parent that was locked.
LOOK_SECONDS, LOCKED_SECONDS = 0.005, 0.001
# The parent keeps its slot, so there must be one for the child, and one for whatever else comes.
FREE_SLOTS = 2


@dataclass(eq=False)
class _Waiter:
    call: ChildCall
    #: On the monotonic clock.
    since: float
    step_id: int = 0
    is_looking: bool = False
    #: A child has ended since the look that is under way began.
    has_news: bool = False

    @property
    def is_late(self) -> bool:
        return time.monotonic() - self.since >= LONGEST_SECONDS


class ShortWaits:
    def __init__(self, loop: EventLoop, slots: Slots, lane: Lane) -> None:
        self.loop, self.slots, self.lane = loop, slots, lane
        #: Those whose children have been made.
        self.waiters: set[_Waiter] = set()

    def begin(self, call: ChildCall, *, is_allowed: bool) -> None:
        """The job is told of its child's success, or is told nothing and suspends."""
        if not is_allowed or self.slots.free < FREE_SLOTS:
            self.slots.reply(call.runner, Reply(call.call_id))
            return
        call.run.waiting_since = time.monotonic()
        self._make_child(_Waiter(call, call.run.waiting_since))

    def look(self) -> None:
        """Call it when a child may have ended."""
        for waiter in list(self.waiters):
            self._look(waiter)

    def _make_child(self, waiter: _Waiter) -> None:
        def make() -> int | fencing.RunLocked | None:
            try:
                with db.tolerating_outage():
                    recorder.store_trace(waiter.call.run)
                    return suspending.begin_call(waiter.call.run.claim, waiter.call.wait)
            except fencing.RunLocked as error:
                return error
            return None

        def made(step_id: int | fencing.RunLocked | None) -> None:
            if isinstance(step_id, int):
                waiter.step_id = step_id
                self.waiters.add(waiter)
                self.loop.after(LOOK_SECONDS, partial(self._keep_looking, waiter))
            elif step_id and not waiter.is_late:
                self.loop.after(LOCKED_SECONDS, partial(self._make_child, waiter))
            else:
                self._end(waiter)

        self.lane.submit(make, made, partial(self._end, waiter))

    def _keep_looking(self, waiter: _Waiter) -> None:
        if waiter in self.waiters:
            self._look(waiter)
            self.loop.after(LOOK_SECONDS, partial(self._keep_looking, waiter))

    def _look(self, waiter: _Waiter) -> None:
        def look() -> Ended | None:
            with db.tolerating_outage():
                return waking.end_call(waiter.call.run.claim, waiter.call.wait, waiter.step_id)
            return None

        def looked(child: Ended | None) -> None:
            waiter.is_looking = False
            if child or waiter.is_late:
                self._end(waiter, child if child and child.state == "succeeded" else None)
            elif waiter.has_news:
                self._look(waiter)

        waiter.has_news = waiter.is_looking
        if not waiter.is_looking:
            waiter.is_looking = True
            self.lane.submit(look, looked, partial(self._end, waiter))

    def _end(self, waiter: _Waiter, succeeded: Ended | None = None) -> None:
        self.waiters.discard(waiter)
        waiter.call.run.stop_waiting()
        self.slots.reply(waiter.call.runner, Reply(waiter.call.call_id, succeeded))
