"""One process of a service. Its thread makes no query, so a slow database never blocks its output or its stop."""

import threading
import time
from collections.abc import Callable

from schedulers.lifecycle.records import Claim
from schedulers.models import Attempt, Worker
from workers.runtime.log_buffer import LogBuffer
from workers.runtime.runners import ForkServer, Runner
from workers.runtime.watch import GRACE, NEVER, News, Run, Watch

CHECK_SECONDS = 0.25


class ServiceProcess(threading.Thread):
    """This thread lives until all of the service's processes have ended."""

    def __init__(
        self, fork_server: ForkServer, target: Worker, claim: Claim, log: LogBuffer, leased: Callable[[], bool]
    ) -> None:
        super().__init__(name=f"Service {claim.scheduler_id}", daemon=True)
        self.fork_server = fork_server
        self.target = target
        self.job = Run(claim, time.monotonic(), log=log)
        self.leased = leased
        self.reason = "It was stopped before it had started."
        #: It ended because the lease had run out, which is no fault of its own.
        self.lapsed = False
        self._kill_at = NEVER

    def stop(self, grace: float | None = None) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + (GRACE() if grace is None else grace))

    @property
    def stopping(self) -> bool:
        return self._kill_at != NEVER

    def run(self) -> None:
        try:
            while not self.fork_server.is_ready() and not self.stopping:
                time.sleep(0.05)
            runner = None if self.stopping else self.fork_server.fork()
        except OSError as error:
            self.reason, runner = f"Its process could not be started: {error}", None
        if runner:
            try:
                # Check the lease after the fork. If it lapses from here on, the fork server kills the runner.
                if self.leased():
                    self._follow(runner)
            finally:
                runner.close()
        self.lapsed = not self.leased() or bool(runner and runner.lapsed)
        if self.lapsed:
            self.reason = "It was stopped because its supervisor's lease could not be renewed."

    def _follow(self, runner: Runner) -> None:
        watch, news = Watch(runner, isolated=True), News()
        watch.start([self.job], {(self.job.claim.kind, self.job.claim.target_id): self.target})
        while not watch.is_over:
            runner.wait(CHECK_SECONDS)
            if self.stopping:
                watch.stop(self.job, Attempt.Ending.CANCELLED, "It was told to stop.", self._kill_at - time.monotonic())
            watch.enforce(news)
        if outcome := self.job.outcome:
            self.reason = outcome.reason or "It ended with no error."
        else:
            self.reason = f"Its process {runner.why_not_ready}"
