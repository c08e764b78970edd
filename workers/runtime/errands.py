"""A Celery worker's work beside claiming and finishing: what its jobs ask for, and what follows their ends.

All of it is called on the consumer's loop, and done in lanes.
"""

import pickle
from collections.abc import Callable, Mapping
from functools import partial

from schedulers.lifecycle import claims, fencing, finishing, follow_ups, steps
from schedulers.lifecycle.exchange.statements import RATE_MARGIN
from schedulers.lifecycle.finishing import Finish
from schedulers.process import clock
from workers.runtime import recorder
from workers.runtime.event_loop import EventLoop, Lane
from workers.runtime.messages import Reply, Request
from workers.runtime.recorder import LOCKED_SECONDS, Recorder
from workers.runtime.short_waits import ShortWaits
from workers.runtime.slots import Slots
from workers.runtime.watch import Call, ChildCall, Run

# How long follow-ups and signals gather between two batches, while they keep coming. A hundred of either cost little
# more than two.
GATHER_SECONDS = 0.025
# Nothing is claimed while slow receivers of signals are this many round trips behind.
MOST_UNSIGNALLED = 100
# Claiming a run is quicker than recording its suspension. While more than this many are unrecorded, claims slow down.
MOST_SUSPENDING = 16


class Errands:
    def __init__(self, loop: EventLoop, slots: Slots, recorder: Recorder, is_closing: Callable[[], bool]) -> None:
        self.loop, self.slots, self.recorder, self.is_closing = loop, slots, recorder, is_closing
        self._writes = Lane("Recording steps and follow-ups", loop, threads=2)
        self._signals = Lane("Sending signals", loop)
        self._short_waits = ShortWaits(loop, slots, self._writes)
        self._unsignalled: list[Finish] = []
        #: How many suspensions are unrecorded and, if that is too many, how many to record before the next claim.
        self._suspending = self._suspensions_owed = 0
        self._follow_ups_owed = self._following = self._signalling = False

    @property
    def is_idle(self) -> bool:
        return not (self._unsignalled or self._writes.load or self._signals.load)

    @property
    def is_behind_with_suspensions(self) -> bool:
        return self._suspending > MOST_SUSPENDING

    @property
    def allows_claims(self) -> bool:
        owes_suspensions = self.is_behind_with_suspensions and self._suspensions_owed
        return not owes_suspensions and len(self._unsignalled) < MOST_UNSIGNALLED

    def note_claims(self, count: int) -> None:
        """During a backlog, two suspensions must be recorded for each run claimed, since that run may suspend too."""
        self._suspensions_owed = 2 * min(count, self.slots.size)

    def note_starts(self, delays: Mapping[int, float]) -> None:
        """By execution id: how long after its claim a run that counts towards a rate really started."""
        if late := {pk: delay for pk, delay in delays.items() if delay > RATE_MARGIN}:
            self._writes.submit(lambda: claims.started_late(late, clock.now()))

    def after_finish(self, finish: Finish) -> None:
        if finish.exchange.followed:
            self._short_waits.look()
            self._follow_up()
        if finishing.has_receivers(finish):
            self._unsignalled.append(finish)
            self._signal()

    def call(self, call: Call) -> None:
        request: Request = pickle.loads(call.request)
        function, args, named = request.function, request.args, request.named
        if call.run.begun and function is steps.record and isinstance(ended := args[0], steps.Try):
            # Its start need not be written any more.
            call.run.begun = {number: step for number, step in call.run.begun.items() if number != ended.number}

        def answer() -> Reply:
            try:
                self.recorder.persist(partial(recorder.store_trace, call.run))
                return Reply(call.call_id, self.recorder.persist(partial(function, call.run.claim, *args, **named)))
            except Exception as error:
                return Reply(call.call_id, error=error)

        def answered(reply: Reply) -> None:
            if isinstance(reply.error, fencing.RunLocked):
                self.loop.after(LOCKED_SECONDS, partial(self.call, call))
                return
            self.slots.reply(call.runner, reply)
            if function is steps.abandon_waits or (function is steps.record and reply.value):
                self._follow_up()

        self._writes.submit(answer, answered)

    def wait_briefly(self, call: ChildCall) -> None:
        # While suspensions are waiting to be recorded, a short wait would usually only add a transaction to them.
        # A job that has been told to stop must make no more children.
        self._short_waits.begin(call, is_allowed=not (self._suspending or self.is_closing() or call.run.stopped))

    def suspend(self, run: Run) -> None:
        def suspended(is_done: bool = True) -> None:
            self._suspending, self._suspensions_owed = self._suspending - 1, max(self._suspensions_owed - 1, 0)
            self._follow_up(more=follow_ups.left_here.is_set())
            if not is_done:
                self.loop.after(LOCKED_SECONDS, partial(self.suspend, run))

        self._suspending += 1
        self._writes.submit(partial(self.recorder.suspend, run), suspended, suspended)

    def _follow_up(self, *, more: object = True) -> None:
        """Do the follow-ups now. Beat would do them too, but later."""
        self._follow_ups_owed |= bool(more)
        if self._follow_ups_owed and not self._following:
            self._following = True
            # A parent in a short wait does not need its children's follow-ups, so let them gather into a batch.
            self.loop.after(GATHER_SECONDS, self._do_follow_ups) if self._short_waits.waiters else self._do_follow_ups()

    def _do_follow_ups(self) -> None:
        self._follow_ups_owed = False
        follow_ups.left_here.clear()
        self._writes.submit(lambda: follow_ups.do_batch(clock.now()), self._followed_up, self._followed_up)

    def _followed_up(self, count: int = 0) -> None:
        def go_on() -> None:
            self._following = False
            self._follow_up(more=(count > 1 or follow_ups.left_here.is_set()) and not self.is_closing())

        self.loop.after(GATHER_SECONDS, go_on) if 1 < count < follow_ups.BATCH else go_on()

    def _signal(self) -> None:
        def go_on() -> None:
            self._signalling = False
            self._signal()

        def sent(_: None = None) -> None:
            go_on() if self.is_closing() else self.loop.after(GATHER_SECONDS, go_on)

        if self._unsignalled and not self._signalling:
            finishes, self._unsignalled, self._signalling = self._unsignalled, [], True
            self._signals.submit(partial(finishing.send_signals, *finishes), sent, sent)
