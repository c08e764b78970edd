"""The queue consumer: one event loop that claims runs for a Celery worker's slots, and has their ends recorded.

Only one round trip is under way at a time. All that ends meanwhile goes in the next, and so shares its commit.
"""

import threading
import time
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from schedulers.conf import Setting
from schedulers.lifecycle import admission, claims
from schedulers.lifecycle.finishing import Finish
from schedulers.lifecycle.lease import Lease
from schedulers.lifecycle.records import Claim, ClaimRequest
from schedulers.models import Attempt
from schedulers.models.process import EVERY_QUEUE
from schedulers.process import clock, doorbell, loops
from workers.runtime import recorder, targets
from workers.runtime.bookmarks import Bookmarks
from workers.runtime.errands import Errands
from workers.runtime.event_loop import EventLoop, Lane
from workers.runtime.messages import TargetKey
from workers.runtime.recorder import LOCKED_SECONDS, Recorder, Round
from workers.runtime.runners import ForkServer
from workers.runtime.slots import Slots
from workers.runtime.targets import Loaded, Targets
from workers.runtime.watch import NEVER, News, Run

# How long running jobs get once a Celery worker is told to stop. 0 is as long as they need.
DRAIN = Setting("ONBEAT_DRAIN", 0.0)
# How long after telling its jobs to stop it still tries to record them, if the database or a row is out of reach.
LAST_WRITES_SECONDS = 15.0
# How often running jobs have their logs stored and are checked for cancellation.
CHECK_SECONDS = 0.5
# A Celery worker whose slots are full rings for the others. While it stays full, the pause between rings doubles.
RING_SECONDS, LONGEST_RING_SECONDS = 0.05, 0.8
# How long failures gather between two batches, while they keep coming. A batch takes a dozen statements.
GATHER_FAILURES_SECONDS = 0.1
MOST_AT_ONCE = 1000
# For each slot: how many jobs may be waiting for other runs. Past that, only the awaited runs are claimed.
WAITING_PER_SLOT = 8
FORK_SERVER = "The fork server"


class Answer(NamedTuple):
    """What a round trip brings back."""

    finish: Finish
    #: What somebody else had locked, and must be offered again.
    again: Round
    #: The targets of its claims.
    loaded: dict[TargetKey, Loaded]


class QueueConsumer:
    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self.loop = EventLoop()
        self.fork_server = ForkServer(lease)
        lease.on_renewal = self._renewed
        self.slots = Slots(lease.concurrency, self.loop, self.fork_server)
        self.recorder = Recorder(give_up=self._gives_up)
        self.targets = Targets()
        self.exchanges = Lane("Claiming and finishing", self.loop)
        self.checks = Lane("Checking on jobs", self.loop)
        self.errands = Errands(self.loop, self.slots, self.recorder, is_closing=lambda: self.closing)
        #: Set while it could start a run, for the thread that listens to the broker.
        self.has_room = threading.Event()
        self.is_ready = self.closing = False
        self._abort = NEVER, ""
        self._next = Round()
        #: The queues that may have a run, in the order in which they get a turn.
        self._awake: dict[str, None] = {}
        #: Those whose next run needed a slot when none was free.
        self._blocked: set[str] = set()
        self._bookmarks = Bookmarks()
        self._reserved = 0
        #: How many runs the next claim may look at. It locks them all, so this tracks how many recent claims took.
        self._window = 1
        self._term = lease.term
        self._check_at = self._rang_at = self._failed_at = 0.0
        self._ring_pause = RING_SECONDS

    # These may be called from any thread.

    def serves(self, queue: str) -> bool:
        return queue in self.lease.queues or EVERY_QUEUE in self.lease.queues

    def wake(self, queue: str) -> int:
        """Have a queue looked at. Returns how many of its runs could be started at once."""
        if self.closing or not self.serves(queue):
            return 0
        self.loop.post(partial(self._awake.setdefault, queue))
        return int(self.has_room.is_set())

    def _renewed(self, at: float) -> None:
        self.fork_server.renewed(at)
        if not self.lease.valid:
            # The loop claims nothing without a lease, and has to learn that it has one again.
            self.loop.post(partial(self.loop.after, 0.005, lambda: None))

    def drain(self) -> None:
        """Claim nothing more, and return from `run` once the running jobs have ended."""
        if not self.closing and (seconds := DRAIN()):
            self.abort(f"The Celery worker was told to stop, and the job did not finish within {seconds:g} s.", seconds)
        self._stop_claiming()
        self.loop.post(lambda: None)

    def abort(self, reason: str, after: float = 0.0) -> None:
        self._abort = min(self._abort, (time.monotonic() + after, reason))
        self._stop_claiming()

    def _stop_claiming(self) -> None:
        # A drain may take hours. From the next renewal on, others see that these queues need another Celery worker.
        self.closing, self.lease.queues = True, []

    @property
    def aborted(self) -> str | None:
        """The reason to stop the running jobs, or None until it is time to."""
        at, reason = self._abort
        return reason if time.monotonic() >= at else None

    def _gives_up(self) -> bool:
        return time.monotonic() >= self._abort[0] + LAST_WRITES_SECONDS

    # The rest runs on the loop's own thread.

    def run(self) -> None:
        try:
            while not (self.closing and self._is_idle()):
                self.turn()
        finally:
            self.fork_server.close()

    def _is_idle(self) -> bool:
        # A write to a row that somebody else had locked is tried again by a timer.
        has_retries = self.loop.has_timers and not self._gives_up()
        return not (self.slots.busy or self._next or self.exchanges.load or has_retries) and self.errands.is_idle

    def turn(self) -> None:
        now = time.monotonic()
        if now >= self._check_at:
            self._check()
        deadline = self.slots.enforce()
        self._take_news()
        self.slots.grant_slots(self._reserved)
        if not self.exchanges.load:
            if (soon := self.slots.about_to_end()) > now:
                deadline = min(deadline, soon)
            else:
                self._exchange()
        if not (self.closing and self._is_idle()):
            self.loop.turn(until=min(deadline, self._check_at))
            self._take_news()

    def _take_news(self) -> None:
        news, self.slots.news = self.slots.news, News()
        for run in news.ended:
            if run.outcome and run.outcome.waits:
                self.errands.suspend(run)
            else:
                self._next.ended.append(run)
        self._next.unstarted += news.unstarted
        for call in news.calls:
            self.errands.call(call)
        for child_call in news.child_calls:
            self.errands.wait_briefly(child_call)
        self.errands.note_starts(news.started)
        if self.slots.vacated:
            self._awake |= dict.fromkeys([*self._blocked, *self.slots.vacated])
            self._blocked.clear()
            self.slots.vacated.clear()

    # Claiming and finishing.

    def _exchange(self) -> None:
        self._next.request = self._request()
        if not self._next:
            return
        work, self._next = self._next, Round(self._next.ended[MOST_AT_ONCE:])
        del work.ended[MOST_AT_ONCE:]
        if failures := [run for run in work.ended if run.has_failed]:
            # Failures are held back to be written together, but only while there is work to claim.
            if work.request and time.monotonic() - self._failed_at < GATHER_FAILURES_SECONDS:
                work.ended = [run for run in work.ended if not run.has_failed]
                self._next.ended += failures
            else:
                self._failed_at = time.monotonic()
        self._reserved = work.request.free_runners if work.request else 0
        self.exchanges.submit(
            partial(self._round_trip, work), partial(self._exchanged, work, self.lease.term), self._unreserve
        )

    def _request(self) -> ClaimRequest | None:
        free, shared = max(self.slots.free - self.slots.wanted_back, 0), self.slots.shared_room()
        if is_behind := self.errands.is_behind_with_suspensions:
            # Other schedules keep going, with one run for each free slot and no batches.
            shared = {}
        may_claim = self.is_ready and not self.closing and self.lease.valid and self.errands.allows_claims
        has_room = may_claim and not self.slots.starts.is_paused and bool(free or shared)
        if has_room != self.has_room.is_set():
            self.has_room.set() if has_room else self.has_room.clear()
        if not (has_room and self._awake and self.lease.id):
            return None
        del self._awake[queue := next(iter(self._awake))]
        quick = set(self.slots.quick) if free and not is_behind else set()
        capacity = min(
            [*(room + free for room in shared.values()), *([free * self.slots.batch_size()] if quick else [])],
            default=free,
        )
        return ClaimRequest(
            queue,
            self.lease.id,
            self.lease.name,
            claims.new_token(),
            most=max(free, min(capacity, self._window, MOST_AT_ONCE)),
            free_runners=free,
            quick=quick,
            shared=set(shared),
            awaited_only=self.slots.waiting >= WAITING_PER_SLOT * self.slots.size,
            after=self._bookmarks.start_of(queue, time.monotonic()),
        )

    def _round_trip(self, work: Round) -> Answer:
        done, again = self.recorder.record(work)
        try:
            return Answer(done, again, self.recorder.persist(partial(self.targets.of, done.exchange.claims)))
        except Exception:
            self.recorder.orphans.add(done.exchange.claims[0].token)
            raise

    def _unreserve(self) -> None:
        self._reserved = 0

    def _exchanged(self, work: Round, term: int, answer: Answer) -> None:
        done, self._reserved = answer.finish.exchange, 0
        if work.request:
            self._start(work, done.claims, answer.loaded, term)
            done.ready[work.request.queue] -= len(done.claims)
            if (seconds := self._bookmarks.note(work.request, done, time.monotonic())) is not None:
                self.loop.after(seconds, partial(self._awake.setdefault, work.request.queue))
        admission.ring(+done.ready)
        if done.lines and not (done.ready or done.claims or done.recorded):
            self.loop.after(LOCKED_SECONDS, partial(self._offer_again, Round(lines=done.lines)))
        else:
            self._next.lines.add(done.lines)
        if answer.again:
            self.loop.after(LOCKED_SECONDS, partial(self._offer_again, answer.again))
        self.errands.after_finish(answer.finish)

    def _offer_again(self, work: Round) -> None:
        self._next.ended += work.ended
        self._next.unstarted += work.unstarted
        self._next.lines.add(work.lines)

    def _start(self, work: Round, claimed: list[Claim], loaded: dict[TargetKey, Loaded], term: int) -> None:
        request = work.request
        assert request
        self._window = 4 * request.most if len(claimed) == request.most else max(2 * len(claimed), self._window // 2, 1)
        if not request.free_runners or request.awaited_only:
            self._blocked.add(request.queue)
        if not claimed:
            return
        self.errands.note_claims(len(claimed))
        if len(claimed) >= request.free_runners or claimed[0].key_hash is not None:
            self._awake[request.queue] = None
            self._ring_for_others(request.queue)
        if self.closing or not self.lease.valid or term != self.lease.term:
            self._next.unstarted += claimed
            return
        if self._term != term:
            # The lease has lapsed, so the fork server has killed the idle runners, or is about to.
            self._term = term
            self.slots.retire_idle()
        runnable = []
        for claim in claimed:
            if refused := targets.refusal(claim, loaded[claim.kind, claim.target_id].target):
                self._next.ended.append(Run(claim, time.monotonic(), outcome=refused))
                self._awake[request.queue] = None
            else:
                runnable.append(claim)
        self.slots.start(request.queue, runnable, loaded, work.asked_at)

    def _ring_for_others(self, queue: str) -> None:
        if (waited := time.monotonic() - self._rang_at) > self._ring_pause:
            stayed_full = waited < 2 * self._ring_pause
            self._ring_pause = min(2 * self._ring_pause, LONGEST_RING_SECONDS) if stayed_full else RING_SECONDS
            self._rang_at = time.monotonic()
            doorbell.bell.ring(queue)

    # Every half second.

    def _check(self) -> None:
        try:
            self.is_ready = self.fork_server.is_ready()
            loops.note_success(FORK_SERVER) if self.is_ready else None
        except ChildProcessError as error:
            self.is_ready = False
            loops.note_failure(FORK_SERVER, error)
        self._check_at = time.monotonic() + (CHECK_SECONDS if self.is_ready else 0.05)
        self.lease.shared_since = self.slots.tend()
        runs = {
            run: slot.watch
            for slot in self.slots.busy.values()
            if slot.watch.cutoff == NEVER
            for run in slot.watch.runs.values()
        }
        if reason := self.aborted:
            for run, watch in runs.items():
                watch.stop(run, Attempt.Ending.LOST, reason)

        def stop(reasons: dict[int, str]) -> None:
            for run, watch in runs.items():
                if reason := reasons.get(run.claim.id):
                    watch.stop(run, Attempt.Ending.CANCELLED, reason)

        if not self.checks.load and (runs or self.recorder.orphans):
            self.checks.submit(partial(self._check_on, runs), stop)

    def _check_on(self, runs: Collection[Run]) -> dict[int, str]:
        reasons = claims.reasons_to_stop([run.claim for run in runs])
        self.recorder.orphans.tick(clock.now())
        # On SQLite, storing output may wait for the write lock. Skip it if a job has to be stopped now.
        if not any(reasons.get(run.claim.id) and not run.stopped for run in runs):
            recorder.store_output([run for run in runs if run.has_unstored])
        return reasons
