"""How a Celery worker learns that a queue has a run: from the doorbell and, since a ring may be lost, by looking."""

from contextlib import suppress
from datetime import datetime
from typing import Any

from kombu import Consumer

from schedulers.lifecycle import admission
from schedulers.models.process import EVERY_QUEUE
from schedulers.process import broker, doorbell
from schedulers.process.loops import Loop
from workers.runtime.consumer import QueueConsumer


class DoorbellListener(Loop):
    def __init__(self, consumer: QueueConsumer) -> None:
        self.consumer = consumer
        #: Other threads may add to it.
        self.queues = {"default" if name == EVERY_QUEUE else name for name in consumer.lease.queues}
        self._link = doorbell.new_link()
        self._subscribed: set[str] = set()

    def tick(self, now: datetime) -> float:
        # A full Celery worker takes no ring, which leaves the ring to one that has room.
        if self.consumer.has_room.wait(self.interval):
            self._subscribed = self._subscribed if self._link.open else set()
            with self._link.use() as connection:
                for queue in self.queues.copy() - self._subscribed:
                    self._subscribe(connection, queue)
                with suppress(TimeoutError):
                    connection.drain_events(timeout=self.interval)
        return 0.0

    def _subscribe(self, connection: Any, queue: str) -> None:
        def rung(message: Any) -> None:
            message.ack()
            if not self.consumer.wake(queue):
                doorbell.bell.ring(queue)

        # RabbitMQ would send every ring at once to a consumer that does not acknowledge them. Redis is asked for each.
        acknowledges = broker.is_rabbitmq()
        listening = Consumer(
            connection.default_channel, [doorbell.broker_queue(queue)], not acknowledges, on_message=rung
        )
        if acknowledges:
            listening.qos(prefetch_count=1)
        listening.consume()
        self._subscribed.add(queue)


class FallbackPoller(Loop):
    """Finds ready runs by itself, so a broker that is down or frozen stops no job. It also finds new queues."""

    def __init__(self, listener: DoorbellListener) -> None:
        self.listener = listener
        self.consumer = listener.consumer
        self.interval = 1.0 if EVERY_QUEUE in self.consumer.lease.queues else 3.0

    def tick(self, now: datetime) -> None:
        for queue in filter(self.consumer.serves, admission.waiting_queues()):
            self.listener.queues.add(queue)
            self.consumer.wake(queue)
