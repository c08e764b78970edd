"""The `onbeat` command, and `manage.py`."""

import atexit
import gc
import logging.config
import os
import sys

import django
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, execute_from_command_line, load_command_class

from scheduler_project import logs
from schedulers import __version__

ROLES = {"web", "beat", "worker", "supervisor"}


def main() -> None:
    if sys.argv[1:] in (["--version"], ["version"]):
        return print("onbeat", __version__)
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "scheduler_project.settings")
    # Celery would run Django's checks at every start of every role; `setup` runs them once.
    os.environ.setdefault("CELERY_SKIP_CHECKS", "1")
    # As under `manage.py`, ONBEAT_MODULES may name modules in the working folder.
    if os.environ.get("ONBEAT_MODULES"):
        sys.path.append(os.getcwd())
    logs.own_process = sys.argv[1:2] != ["shell"]
    if logs.own_process:
        # Garbage-collecting all of Django at exit would take a seventh of a short command's time.
        atexit.register(gc.freeze)
    try:
        if _only_watches(sys.argv[1:]):
            logging.config.dictConfig(settings.LOGGING)
            return load_command_class("scheduler_project", sys.argv[1]).run_from_argv(["onbeat", *sys.argv[1:]])
        django.setup()
        if ROLES.intersection(sys.argv[1:2]) and not {"-h", "--help"}.intersection(sys.argv):
            from scheduler_project import installation

            installation.check_before_serving()
        if sys.argv[1:2] == ["worker"]:
            from scheduler_project import launcher, subtasks
            from workers.runtime import worker

            worker.ready.connect(subtasks.start)
            worker.ready.connect(launcher.report_ready)
    except (ImproperlyConfigured, CommandError) as error:
        sys.exit(str(error))
    if sys.argv[1:] in ([], ["-h"], ["--help"]):
        from scheduler_project import usage

        return print(usage.overview())
    return execute_from_command_line(["onbeat", *sys.argv[1:]])


def _only_watches(arguments: list[str]) -> bool:
    """`up` and its web server's master only watch other processes, so they save memory by not loading the apps."""
    return arguments[:1] == ["up"] or arguments[:2] == ["web", "--fd"]
