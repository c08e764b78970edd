"""The chore that polls watchers. Each poll has a thread of its own, so a location that hangs delays no other."""

import threading
from datetime import datetime

from schedulers import db
from schedulers.conf import LEASE
from schedulers.errors import error_message
from schedulers.models import tolerance
from schedulers.process import clock, tracing
from schedulers.process.log import log
from schedulers.process.loops import Loop
from schedulers.watchers import polling
from schedulers.watchers.polling import Poll

SILENT_SECONDS = 60
RESET_SECONDS = 10


class WatcherPoller(Loop):
    def __init__(self) -> None:
        self.polls: dict[threading.Thread, Poll] = {}
        self._reset_at = 0.0

    def tick(self, now: datetime) -> float:
        self.polls = {thread: poll for thread, poll in self.polls.items() if thread.is_alive()}
        for poll in self.polls.values():
            if (now - poll.renewed_at).total_seconds() >= LEASE() / 4:
                poll.renew(now)
                if (silent := (now - poll.heard_at).total_seconds()) >= SILENT_SECONDS:
                    poll.report(f"{poll.watcher.location} has not answered for {silent:.0f} s.", now)

        first = polling.earliest()
        if first == tolerance.STAND_IN_TIME or clock.timestamp() >= self._reset_at:
            self._reset_at = clock.timestamp() + RESET_SECONDS
            polling.reset_bad_times(now)
        if first and first <= now:
            for poll in polling.claim_due(now):
                thread = threading.Thread(target=_run, args=[poll], name=f"Watcher {poll.watcher.pk}", daemon=True)
                self.polls[thread] = poll
                thread.start()
            return 0.0
        waits = [self.interval, *(poll.watcher.interval / 2 for poll in self.polls.values())]
        return min([*waits, (first - now).total_seconds()] if first else waits)


def _run(poll: Poll) -> None:
    try:
        with tracing.untraced():
            poll.run()
    except Exception as error:
        # The watcher is polled again once this poll's claim has run out.
        unexpected = not isinstance(error, db.TRANSIENT)
        log.error("[watcher_id=%s] The poll failed: %s", poll.watcher.pk, error_message(error), exc_info=unexpected)
