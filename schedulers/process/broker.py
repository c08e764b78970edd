"""A broker connection for one thread, which never waits long and is replaced after any error."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from celery import current_app
from kombu import Connection

TIMEOUT = 3.0


def is_rabbitmq() -> bool:
    return _is_rabbitmq(current_app.conf.broker_write_url, current_app.conf.broker_transport)


@cache
def _is_rabbitmq(*settings: object) -> bool:
    """Every dead letter asks, and making a connection object is slow."""
    return current_app.connection_for_write().transport_cls in ("amqp", "amqps", "pyamqp")


class Link:
    def __init__(self, *, heartbeat: int = 0, **transport_options: object) -> None:
        # Read now, since `current_app` may be another in the thread that uses this.
        self.app = current_app._get_current_object()
        timeouts = ("socket_timeout", "socket_connect_timeout", "read_timeout", "write_timeout")
        options = dict.fromkeys(timeouts, TIMEOUT) | {"max_retries": 0} | transport_options
        self._options = {"connect_timeout": TIMEOUT, "heartbeat": heartbeat, "transport_options": options}
        self._connection: Connection | None = None

    @property
    def open(self) -> bool:
        return self._connection is not None

    @contextmanager
    def use(self) -> Iterator[Connection]:
        try:
            if self._connection is None:
                self._connection = self.app.connection_for_write(**self._options)
                # One try for each address that the URL lists.
                self._connection.ensure_connection(max_retries=max(len(self._connection.alt) - 1, 0))
            yield self._connection
        except Exception:
            self.drop()
            raise

    def drop(self) -> None:
        """Skips the closing handshake, which a frozen broker would never answer."""
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(Exception):
                connection.collect()
