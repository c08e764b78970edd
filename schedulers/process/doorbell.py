"""The broker is a doorbell: a message only tells a Celery worker to look at a queue's rows."""

import atexit
import os
import threading
import time
from collections import Counter
from collections.abc import Callable

from kombu import Exchange, Producer, Queue

from schedulers import db
from schedulers.conf import Setting
from schedulers.errors import error_message
from schedulers.process import tracing
from schedulers.process.broker import Link
from schedulers.process.log import log

PREFIX = Setting("ONBEAT_QUEUE_PREFIX", "onbeat")

# Rings that come within this long of the last go out together.
REST_SECONDS = 0.005
# The same, while the broker holds many unanswered rings. One more would then start nothing sooner.
FULL_REST_SECONDS = 0.04
# A Celery worker that fills its slots rings again, so a few rings are enough to wake any number of them.
RINGS_AT_ONCE = 4
MOST_UNANSWERED = 16
# For work that still waits though no ring does. A full Celery worker may take one, and leave it unread.
RINGS_AGAIN = 2


def broker_queue(queue: str) -> Queue:
    name = f"{PREFIX()}.{queue}"
    return Queue(name, Exchange(""), routing_key=name)


def new_link() -> Link:
    """Rings have no priority. kombu would keep four Redis lists for each queue, and name them all in every wait."""
    return Link(priority_steps=[0])


class Doorbell:
    """Publishes from a thread of its own, so a slow or dead broker holds up nobody."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(self.flush)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._wanted: Counter[str] = Counter()
        self._busy = self._is_full = False
        self._thread: threading.Thread | None = None
        self._trouble = ""

    def ring(self, queue: str, times: int = 1) -> None:
        with self._changed:
            self._wanted[queue] += times
            if self._thread is None:
                self._thread = threading.Thread(
                    target=self._publish_forever, args=[new_link()], name="Doorbell", daemon=True
                )
                self._thread.start()
            self._changed.notify_all()

    def ring_again(self, queue: str) -> None:
        """Ring unless the broker still holds a ring for this queue. Each would cost a claim, long after the work."""
        self.ring(queue, 0)

    def flush(self, seconds: float = 1.0) -> None:
        """Give a short-lived process's rings a moment to leave. Beat makes up for any that do not."""
        with self._changed:
            self._changed.wait_for(lambda: not self._wanted and not self._busy, seconds)

    def _publish_forever(self, link: Link) -> None:
        while True:
            with self._changed:
                self._busy = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._wanted)
                wanted, self._wanted, self._busy = self._wanted, Counter(), True
            # A kept connection may have gone stale, so one failure earns a second try on a new one.
            if not link.open or not self._try(link, wanted, quiet=True):
                self._try(link, wanted, quiet=False)
            time.sleep(FULL_REST_SECONDS if self._is_full else REST_SECONDS)

    def _try(self, link: Link, wanted: Counter[str], *, quiet: bool) -> bool:
        try:
            with tracing.untraced(), link.use() as connection:
                producer = Producer(connection.default_channel, auto_declare=False)
                sent = sum(_publish(producer, queue, times) for queue, times in wanted.items())
                self._is_full = wanted.total() > 0 and not sent
        except Exception as error:
            if not quiet and error_message(error) != self._trouble:
                self._trouble = error_message(error)
                log.warning("The broker is out of reach, so runs may start late: %s", self._trouble)
            return False
        self._trouble = ""
        return True


def _publish(producer: Producer, queue: str, times: int) -> int:
    """Returns how many rings it sent. `times` is 0 where only `ring_again` has asked."""
    target = broker_queue(queue)
    unanswered = target(producer.channel).queue_declare().message_count
    times = times if unanswered else times or RINGS_AGAIN
    count = max(min(times, RINGS_AT_ONCE, MOST_UNANSWERED - unanswered), 0)
    for _ in range(count):
        producer.publish("ring", routing_key=target.name, content_type="text/plain", delivery_mode="transient")
    return count


bell = Doorbell()
_local: list[Callable[[str], int]] = []


def ring(queue: str, times: int = 1) -> None:
    """Ring once the open transaction, if any, has committed."""
    db.after_commit(lambda: _ring_now(queue, times))


def answer_locally(wake: Callable[[str], int]) -> None:
    """Let a Celery worker answer its own rings without the broker. `wake` returns how many runs it can start."""
    _local[:] = [wake]


def _ring_now(queue: str, times: int) -> None:
    if (left := times - sum(wake(queue) for wake in _local)) > 0:
        bell.ring(queue, left)
