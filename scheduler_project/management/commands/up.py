import http.client
import os
import signal
import socket
import subprocess
import sys
from argparse import ArgumentParser
from contextlib import closing
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError

from scheduler_project import address, broker
from scheduler_project.handover import Home
from scheduler_project.launcher import Child, Launcher

if TYPE_CHECKING:
    from scheduler_project.reloading import CodeWatcher

ONBEAT = [sys.executable, "-P", "-m", "scheduler_project"]


class Command(BaseCommand):
    help = "Set up, then run every role. Ctrl-C lets running jobs finish; a second one stops them."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        address.add_arguments(parser)
        parser.add_argument("--concurrency", type=int, help="Jobs to run at once; at least four by default.")
        parser.add_argument("--queues", default="*", help="Comma-separated queues to serve; all by default.")
        parser.add_argument("--demo", action="store_true", help="Add sample data, reports, workers and schedulers.")
        parser.add_argument("--reload", action="store_true", help="Restart when your code changes. For development.")

    def handle(self, *args: Any, host: str, port: int, concurrency: int | None, queues: str, **options: Any) -> None:
        if concurrency is not None and concurrency < 1:
            raise CommandError("--concurrency must be at least 1.")
        code = None
        if options["reload"]:
            from scheduler_project.reloading import CodeWatcher

            code = CodeWatcher()
        with Home(settings.ONBEAT_HOME) as home:
            try:
                if not home.has_predecessor:
                    # A port that is taken is reported before anything is set up.
                    address.listen(host, port).close()
                # Set-up comes first, so that if it fails, a predecessor keeps the port and the broker for its jobs.
                if status := set_up(demo=options["demo"]):
                    sys.exit(status)
                home.take_over()
            except KeyboardInterrupt:
                sys.exit(128 + signal.SIGINT)
            self.roles = Roles(address.listen(host, port), concurrency, queues)
            try:
                self.run(code)
            finally:
                self.roles.stop(home)

    def run(self, code: "CodeWatcher | None") -> None:
        launcher = self.roles.launcher
        if self.roles.start():
            self.say(f"onbeat is running at {self.roles.url} (Ctrl-C stops it)")
        reloading = False
        while not launcher.interrupts:
            launcher.restart_ended(0 if code else 60)
            if code and (files := code.changed()):
                reloading = self.reload(files) or reloading
            elif reloading and launcher.worker_ready:
                reloading = False
                self.say("The new code is running.")
        self.say("Stopping once the running jobs have finished; Ctrl-C again stops them now.")

    def reload(self, files: set[str]) -> bool:
        self.say(f"Reloading, because of a change to {', '.join(sorted(files))}.")
        # Set-up imports the user's modules, and so tells whether the roles could start with them.
        if set_up() or self.roles.launcher.interrupts:
            self.say("The new code cannot be loaded, so the old code keeps running.")
            return False
        self.roles.launcher.replace([self.roles.web, *self.roles.working])
        return True

    def say(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()


class Roles:
    def __init__(self, listener: socket.socket, concurrency: int | None, queues: str) -> None:
        self.listener = listener
        self.url = os.environ.get("ONBEAT_BASE_URL") or address.url(listener)
        worker = ["worker", "--queues", queues, *(["--concurrency", str(concurrency)] if concurrency else [])]
        self.web = Child("web server", [*ONBEAT, "web", "--fd", str(listener.fileno())], pass_fds=[listener.fileno()])
        self.working = [
            Child("beat", [*ONBEAT, "beat"]),
            Child("Celery worker", [*ONBEAT, *worker], abort_signal=signal.SIGQUIT),
            Child("supervisor", [*ONBEAT, "supervisor"]),
        ]
        self.brokers: list[Child] = []
        if settings.EMBEDDED_BROKER:
            self.brokers.append(Child("broker", broker.prepare(settings.EMBEDDED_BROKER, settings.ONBEAT_HOME)))
        self.launcher = Launcher([*self.brokers, self.web, *self.working], environment(ONBEAT_BASE_URL=self.url))

    def start(self) -> bool:
        """Returns True once every role is at work, and False on an interrupt."""
        launcher = self.launcher
        launcher.start_all()
        while not launcher.interrupts:
            for child in launcher.children:
                if child.ending:
                    # Every role but the broker shares this process's output, and has just printed the cause.
                    cause = broker.why_it_ended(settings.ONBEAT_HOME) if child in self.brokers else ""
                    raise CommandError(f"The {child.name} could not start: it {child.ending}.{cause}")
            if launcher.worker_ready and healthy(self.listener):
                return True
            launcher.sleep(0.05)
        return False

    def stop(self, home: Home) -> None:
        """Running jobs may use the API and the broker, so those two stay until the jobs end or a successor asks."""
        working = [*self.working, *self.launcher.replaced]
        with home.offer() as successor_waits, self.listener:
            self.launcher.stop(working, until=successor_waits)
            self.launcher.stop([self.web])
            self.launcher.stop(self.brokers)
        self.launcher.stop(working)


def environment(**more: str) -> dict[str, str]:
    python_path = os.pathsep.join(os.path.abspath(path) for path in sys.path)
    return {**os.environ, "ONBEAT_HOME": str(settings.ONBEAT_HOME), "PYTHONPATH": python_path, **more}


def set_up(*, demo: bool = False) -> int:
    """Runs `onbeat setup`, which prints the cause if it fails, and returns its exit status."""
    return subprocess.call([*ONBEAT, "setup", "--verbosity", "0", *["--demo"] * demo], env=environment())


def healthy(listener: socket.socket) -> bool:
    """Whether the web server answers, and has seen a beat tick."""
    host, port, *_ = listener.getsockname()
    with closing(http.client.HTTPConnection({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port, 1)) as web:
        try:
            web.request("GET", "/healthz")
            return web.getresponse().status != http.HTTPStatus.SERVICE_UNAVAILABLE
        except (OSError, http.client.HTTPException):
            return False
