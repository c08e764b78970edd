"""kombu's connection, corrected for amqps://, Redis Sentinel and RabbitMQ's quorum queues."""

from typing import Any

import kombu
from amqp.exceptions import PreconditionFailed

#: In the process that runs Celery tasks: the queues that it takes them from.
consumed: list[kombu.Queue] = []


class Connection(kombu.Connection):
    ssl: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # A clone arrives with the name already filled in.
        if isinstance(self.ssl, dict) and not self.ssl.get("server_hostname"):
            self._expect_own_host()

    def get_transport_cls(self) -> type:
        if self.transport_cls != "sentinel":
            return super().get_transport_cls()
        from scheduler_project import sentinel

        return sentinel.Transport

    def switch(self, conn_str: str) -> None:
        super().switch(conn_str)
        self._expect_own_host()

    def _expect_own_host(self) -> None:
        """kombu would expect the first host's name in every host's certificate, and 127.0.0.1 in localhost's."""
        if isinstance(self.ssl, dict) and "server_hostname" in self.ssl:
            self.ssl = self.ssl | {"server_hostname": self.hostname}

    @property
    def qos_semantics_matches_spec(self) -> bool:
        """When this is false, Celery limits prefetching for the whole channel, which a quorum queue refuses.

        Celery knows only of quorum queues that it declared as such, not of those that RabbitMQ's default made so.
        """
        return super().qos_semantics_matches_spec or any(map(self._is_quorum, consumed))

    def _is_quorum(self, queue: kombu.Queue) -> bool:
        """AMQP cannot ask for a queue's type, but RabbitMQ refuses to declare a queue again as another type."""
        with self.channel() as channel:
            queue(channel).queue_declare()
            try:
                channel.queue_declare(queue.name, durable=True, auto_delete=False, arguments={"x-queue-type": "quorum"})
            except PreconditionFailed:
                return False
        return True
