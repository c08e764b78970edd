"""One `up` runs on a home at a time. One that is stopping hands its port and its broker over to the next.

A stopping `up` keeps both for its running jobs, and listens on a socket. The next `up` connects to ask for them, and
the connection closes once they are free.
"""

import fcntl
import select
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from django.core.management import CommandError

from scheduler_project.home import broker_socket

# An `up` that was told to stop a moment ago may not have released the lock yet.
LOCK_WAIT_SECONDS = 2.0


class Home:
    """The running `up`'s hold on its home. Entering it takes the lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.socket_path = broker_socket(path).with_name("up.sock")

    def __enter__(self) -> "Home":
        self._lock = (self.path / "up.lock").open("w")
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return self
            time.sleep(0.05)
        self._lock.close()
        raise CommandError(f"onbeat is already running on {self.path}; stop that one first.")

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    @property
    def has_predecessor(self) -> bool:
        return self.socket_path.exists()

    def take_over(self) -> None:
        """Returns once the stopping `up`, if there is one, has freed its port and stopped its broker."""
        with socket.socket(socket.AF_UNIX) as link, suppress(FileNotFoundError, ConnectionError):
            link.connect(str(self.socket_path))
            link.recv(1)
        self.socket_path.unlink(missing_ok=True)

    @contextmanager
    def offer(self) -> Iterator[Callable[[], bool]]:
        """Releases the lock, and yields a check for a waiting successor. That `up` waits until the block ends."""
        with socket.create_server(str(self.socket_path), family=socket.AF_UNIX) as server:
            self._lock.close()
            try:
                yield lambda: bool(select.select([server], [], [], 0)[0])
            finally:
                # The next `up` must not see the socket gone while the port is still taken, so this comes last.
                self.socket_path.unlink(missing_ok=True)
