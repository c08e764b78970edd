"""A Celery worker's slots: which runner each run goes to, and what the worker therefore has room for."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from schedulers import db
from schedulers.lifecycle.records import Claim
from schedulers.process import clock, lease
from workers.jobs.job import Preparation
from workers.runtime.event_loop import EventLoop
from workers.runtime.messages import Reply, TargetKey
from workers.runtime.runners import ForkServer, Runner
from workers.runtime.starts import Starts
from workers.runtime.targets import Loaded
from workers.runtime.watch import NEVER, News, Run, Waking, Watch

# A handler this quick may be claimed in batches, and a runner is given about BATCH_SECONDS of its runs at once.
QUICK_SECONDS = 0.002
BATCH_SECONDS = 0.005
LARGEST_BATCH = 250
# How long the last runner to be used is kept while idle, and how long the others are.
IDLE_SECONDS = 300.0
SPARE_SECONDS = 5.0


@dataclass(eq=False)
class Slot:
    """A runner at work."""

    watch: Watch
    queue: str
    key: TargetKey
    needs: Preparation
    #: False while its jobs only wait for other runs, and once it is replaced.
    is_taken: bool = True
    #: It is a worn-out shared runner, which has made way for a new one and needs no slot again.
    is_replaced: bool = False
    #: When its oldest run started, as the fork server was last told.
    protected_since: float = NEVER

    @property
    def room(self) -> int:
        return (
            0 if self.watch.retiring or self.watch.runner.exit else (self.needs.per_process or 0) - len(self.watch.runs)
        )


class Slots:
    def __init__(self, size: int, loop: EventLoop, fork_server: ForkServer) -> None:
        self.size, self.loop, self.fork_server = size, loop, fork_server
        self.busy: dict[Runner, Slot] = {}
        self.news, self.starts = News(), Starts()
        #: The queues whose runs have just left a slot.
        self.vacated: set[str] = set()
        #: By worker id: how long a run of each quick handler takes.
        self.quick: dict[int, float] = {}
        self._idle: list[Runner] = []
        self._waking: deque[tuple[Slot, Waking]] = deque()

    @property
    def free(self) -> int:
        return self.size - sum(slot.is_taken for slot in self.busy.values())

    @property
    def waiting(self) -> int:
        """How many runners have given their slots back to wait."""
        return sum(not (slot.is_taken or slot.is_replaced) for slot in self.busy.values())

    def shared_room(self) -> dict[int, int]:
        """By worker id: how many more runs its shared runners can take."""
        room: dict[int, int] = defaultdict(int)
        # A shared runner that is always given more would never leave its slot to a job that has done waiting.
        for slot in self.busy.values() if self.wanted_back <= max(self.free, 0) else ():
            if slot.is_taken and slot.room > 0:
                room[slot.key[1]] += slot.room
        return room

    def about_to_end(self) -> float:
        """Until when to wait for the quick jobs that have just started alone, so that one commit records them all."""
        alone = (runs for slot in self.busy.values() if not slot.watch.sharing and len(runs := slot.watch.runs) == 1)
        started = (run.since for runs in alone for run in runs.values() if run.claim.target_id in self.quick)
        return max(started, default=-NEVER) + QUICK_SECONDS

    def batch_size(self) -> int:
        return max(1, min(LARGEST_BATCH, int(BATCH_SECONDS / max([1e-6, *self.quick.values()]))))

    def start(
        self, queue: str, claims: Sequence[Claim], targets: Mapping[TargetKey, Loaded], claimed_at: float
    ) -> None:
        """Give claims to runners. Any that find no room, as after an edit of their target, are reported unstarted."""
        now, batch, shared = time.monotonic(), [], defaultdict(list)
        for claim in claims:
            key = claim.kind, claim.target_id
            needs = targets[key].needs
            run = Run(claim, now, claim.timeout or needs.timeout, claimed_at)
            if needs.per_process:
                shared[key].append(run)
            elif claim.batchable and needs.batchable and claim.target_id in self.quick:
                batch.append(run)
            else:
                self._start_runner(queue, [run], targets)
        for key, runs in shared.items():
            self._share(queue, key, runs, targets)
        if batch:
            runners = max(1, min(self.free, math.ceil(len(batch) / self.batch_size())))
            for some in db.batches(batch, math.ceil(len(batch) / runners)):
                self._start_runner(queue, some, targets)

    def _share(self, queue: str, key: TargetKey, runs: list[Run], targets: Mapping[TargetKey, Loaded]) -> None:
        for slot in self.busy.values():
            if runs and slot.key == key and slot.is_taken and (room := slot.room) > 0:
                self._assign(slot, runs[:room], targets)
                runs = runs[room:]
        for some in db.batches(runs, targets[key].needs.per_process or 1):
            self._start_runner(queue, some, targets)

    def _start_runner(self, queue: str, runs: Sequence[Run], targets: Mapping[TargetKey, Loaded]) -> None:
        key = runs[0].claim.kind, runs[0].claim.target_id
        needs = targets[key].needs
        if self.free <= 0 or (runner := self._borrow(pristine=needs.isolated or needs.only_programs)) is None:
            self.news.unstarted += [run.claim for run in runs]
            return
        runner.pristine &= needs.only_programs
        sharing = ("async" if needs.is_async else "threads") if needs.per_process else ""
        watch = Watch(runner, sharing=sharing, isolated=needs.isolated, only_programs=needs.only_programs)
        slot = self.busy[runner] = Slot(watch, queue, key, needs)
        if sharing:
            self._listen_to_output(runner)
        self._assign(slot, runs, targets)

    def _assign(self, slot: Slot, runs: Sequence[Run], targets: Mapping[TargetKey, Loaded]) -> None:
        keys = {(run.claim.kind, run.claim.target_id) for run in runs}
        slot.watch.start(runs, {key: target for key in keys if (target := targets[key].target)})
        self._mind_unsent(slot.watch.runner)

    def _borrow(self, *, pristine: bool) -> Runner | None:
        """An idle runner, or else a new one. The most recently used comes first, so that spare ones time out."""
        for runner in reversed(self._idle):
            if runner.pristine or not pristine:
                self._idle.remove(runner)
                return runner
        return self._fork()

    def keep_one_idle(self) -> None:
        """Have a runner before there is a job for it, which shows whether one can start."""
        if not (self._idle or self.busy) and (runner := self._fork()):
            self._idle.append(runner)

    def _fork(self) -> Runner | None:
        try:
            runner = self.fork_server.fork()
        except OSError as error:
            self.starts.fail(error, time.monotonic())
            return None
        self.starts.add(runner)
        self.loop.listen(runner.control, partial(self._hear, runner))
        return runner

    def reply(self, runner: Runner, reply: Reply) -> None:
        if runner.exit is None:
            runner.send(reply)
            self._mind_unsent(runner)

    def _mind_unsent(self, runner: Runner) -> None:
        if runner.unsent:
            self.loop.listen(runner.control, partial(self._go_on_sending, runner), writing=True)

    def _go_on_sending(self, runner: Runner) -> None:
        runner.flush()
        if not runner.unsent:
            self.loop.listen(runner.control, partial(self._hear, runner))
        self._hear(runner)

    def _listen_to_output(self, runner: Runner) -> None:
        """A quick job's output is read when it is done, which saves waking for each line."""
        self.loop.listen(runner.pipe, partial(self._hear, runner))

    def _hear(self, runner: Runner) -> None:
        runner.read_socket()
        if slot := self.busy.get(runner):
            self._learn(slot, slot.watch.collect)
        elif runner.exit:
            self._forget(runner)
        else:
            self.starts.check()

    def enforce(self) -> float:
        """Act on deadlines. Returns the next one."""
        now = time.monotonic()
        for slot in [slot for slot in self.busy.values() if slot.watch.next_deadline <= now]:
            self._listen_to_output(slot.watch.runner)
            self._mind_unsent(slot.watch.runner)
            if not slot.watch.sharing and slot.watch.runs and slot.watch.cutoff <= now:
                self.quick.pop(next(iter(slot.watch.runs.values())).claim.target_id, None)
            self._learn(slot, slot.watch.enforce)
        return min((slot.watch.next_deadline for slot in self.busy.values()), default=NEVER)

    def _learn(self, slot: Slot, look: Callable[[News], None]) -> None:
        news, known = self.news, len(self.news.ended)
        look(news)
        if ended := news.ended[known:]:
            self.vacated.add(slot.queue)
            self._note_speed(slot, ended)
        self._waking += [(slot, waking) for waking in news.waking]
        news.waking.clear()
        if slot.watch.is_over:
            self._release(slot)
        elif slot.is_taken and slot.watch.is_waiting:
            slot.is_taken = False
            self.vacated.add(slot.queue)
        if slot.watch.sharing and slot.watch.runner.worn_out:
            self._replace_worn_out()

    def _replace_worn_out(self) -> None:
        """A worn-out shared runner may have runs of hours left. As many as there are slots go on without one."""
        worn_out = [slot for runner, slot in self.busy.items() if slot.watch.sharing and runner.worn_out]
        allowed = self.size - sum(slot.is_replaced for slot in worn_out)
        for slot in [slot for slot in worn_out if not slot.is_replaced][:allowed]:
            slot.is_taken, slot.is_replaced = False, True
            self.vacated.add(slot.queue)

    def _note_speed(self, slot: Slot, ended: Sequence[Run]) -> None:
        if slot.needs.batchable:
            outcomes = [run.outcome for run in ended if run.outcome]
            seconds = sum(outcome.finished - outcome.started for outcome in outcomes) / len(outcomes)
            # A suspension takes a transaction of its own, so a batch of them would only pile up.
            suspends = any(outcome.waits for outcome in outcomes)
            is_quick = seconds <= QUICK_SECONDS and not suspends and not any(run.stopped for run in ended)
            for target_id in {run.claim.target_id for run in ended}:
                self.quick.update({target_id: seconds}) if is_quick else self.quick.pop(target_id, None)
        elif slot.key[0] == "worker":
            self.quick.pop(slot.key[1], None)

    def grant_slots(self, reserved: int) -> None:
        """Jobs that have done waiting get slots before any new run does."""
        for slot, waking in list(self._waking):
            needs_none = slot.is_taken or slot.is_replaced or waking.run.stopped or waking.runner not in self.busy
            if needs_none or self.free > reserved:
                self._waking.remove((slot, waking))
                slot.is_taken = not slot.is_replaced
                waking.run.waiting -= 1
                self.reply(waking.runner, Reply(waking.call_id))

    @property
    def wanted_back(self) -> int:
        return len(self._waking)

    def _release(self, slot: Slot) -> None:
        runner = slot.watch.runner
        del self.busy[runner]
        self.vacated.add(slot.queue)
        self.loop.ignore(runner.pipe)
        if runner.exit:
            self._forget(runner)
        elif slot.watch.sharing or slot.watch.retiring or runner.worn_out:
            runner.kill()
        else:
            if slot.protected_since != NEVER:
                self.fork_server.protect(runner)
            runner.idle_since = time.monotonic()
            self._idle.append(runner)

    def _forget(self, runner: Runner) -> None:
        self._idle = [other for other in self._idle if other is not runner]
        self.loop.ignore(runner.control)
        self.starts.check()
        runner.close()

    def tend(self) -> dict[int, float]:
        """Every half second. Returns, by worker id, when the oldest run of its shared runners started."""
        now, last = time.monotonic(), self._idle[-1:]
        self.retire_idle([r for r in self._idle if now - r.idle_since > (IDLE_SECONDS if r in last else SPARE_SECONDS)])
        for runner in [*self.busy, *self._idle]:
            runner.check()
            if runner.exit:
                self._hear(runner)
        self.starts.check()
        shared_since: dict[int, float] = {}
        for runner, slot in self.busy.items():
            since = next((run.since for run in slot.watch.runs.values()), NEVER)
            if since != slot.protected_since and runner.process and slot.watch.cutoff == NEVER:
                slot.protected_since = since
                self.fork_server.protect(runner, since - now + lease.steady())
            if slot.watch.sharing and since != NEVER:
                shared_since[slot.key[1]] = min(since + clock.current.offset, shared_since.get(slot.key[1], NEVER))
        return shared_since

    def retire_idle(self, runners: Sequence[Runner] | None = None) -> None:
        for runner in list(self._idle if runners is None else runners):
            self._idle.remove(runner)
            runner.kill()
