import fcntl
import http.client
import os
import signal
import socket
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError

from scheduler_project import address, broker
from scheduler_project.launcher import Child, Launcher

ONBEAT = [sys.executable, "-P", "-m", "scheduler_project"]


class Command(BaseCommand):
    help = "Set up, then run every role. Ctrl-C lets running jobs finish; a second one stops them."
    requires_system_checks: Any = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        address.add_arguments(parser)
        parser.add_argument("--concurrency", type=int, help="Jobs to run at once; at least four by default.")
        parser.add_argument("--queues", default="*", help="Comma-separated queues to serve; all by default.")
        parser.add_argument("--demo", action="store_true", help="Add sample data, reports, workers and schedulers.")

    def handle(self, *args: Any, host: str, port: int, concurrency: int | None, queues: str, **options: Any) -> None:
        if concurrency is not None and concurrency < 1:
            raise CommandError("--concurrency must be at least 1.")
        with sole_use_of_home(), address.listen(host, port) as listener:
            url = os.environ.get("ONBEAT_BASE_URL") or address.url(listener)
            environment = {
                **os.environ,
                "ONBEAT_BASE_URL": url,
                "ONBEAT_HOME": str(settings.ONBEAT_HOME),
                "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path),
            }
            set_up(environment, demo=options["demo"])
            launcher = Launcher(roles(listener, concurrency, queues), environment)
            try:
                while not launcher.interrupts and not healthy(listener):
                    launcher.tend(0.05)
                if not launcher.interrupts:
                    self.say(f"onbeat is running at {url} (Ctrl-C stops it)")
                while not launcher.interrupts:
                    launcher.tend(60)
                self.say("Stopping once the running jobs have finished; Ctrl-C again stops them now.")
            finally:
                launcher.stop()

    def say(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()


def set_up(environment: dict[str, str], *, demo: bool) -> None:
    """If it fails, it has said why."""
    try:
        if code := subprocess.call([*ONBEAT, "setup", "--verbosity", "0", *["--demo"] * demo], env=environment):
            sys.exit(code)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def roles(listener: socket.socket, concurrency: int | None, queues: str) -> list[Child]:
    worker = ["worker", "--queues", queues, *(["--concurrency", str(concurrency)] if concurrency else [])]
    children = [
        Child("web server", [*ONBEAT, "web", "--fd", str(listener.fileno())], 1, pass_fds=[listener.fileno()]),
        Child("beat", [*ONBEAT, "beat"]),
        Child("Celery worker", [*ONBEAT, *worker], abort_signal=signal.SIGQUIT),
        Child("supervisor", [*ONBEAT, "supervisor"]),
    ]
    if settings.EMBEDDED_BROKER:
        children.insert(0, Child("broker", broker.command(settings.EMBEDDED_BROKER), stop_order=2))
    return children


def healthy(listener: socket.socket) -> bool:
    """Whether the web server answers, and has seen a beat tick."""
    host, port, *_ = listener.getsockname()
    with closing(http.client.HTTPConnection({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port, 1)) as web:
        try:
            web.request("GET", "/healthz", headers={"Host": settings.ALLOWED_HOSTS[0].lstrip(".*") or "localhost"})
            return web.getresponse().status != http.HTTPStatus.SERVICE_UNAVAILABLE
        except (OSError, http.client.HTTPException):
            return False


@contextmanager
def sole_use_of_home() -> Iterator[None]:
    with open(settings.ONBEAT_HOME / "up.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CommandError(f"onbeat is already running on {settings.ONBEAT_HOME}; stop that one first.") from None
        yield
