import os
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from schedulers.management import base
from schedulers.process.log import log
from workers.integrations import celery_worker

DEFAULT_CONCURRENCY = max(4, os.cpu_count() or 1)


class Command(base.Command):
    help = "Run jobs, in the foreground. SIGTERM or Ctrl-C lets running jobs finish; a second Ctrl-C stops them."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--concurrency", type=int, default=DEFAULT_CONCURRENCY, help="Jobs to run at once.")
        parser.add_argument("--queues", default="default", help="Comma-separated queue names, or * for all.")

    def handle(self, *args: Any, concurrency: int, queues: str, **options: Any) -> None:
        served = [name.strip() for name in queues.split(",") if name.strip()]
        if concurrency < 1 or not served:
            raise CommandError("A Celery worker needs a concurrency of at least 1, and at least one queue.")
        if os.geteuid() == 0:
            log.warning("Jobs will run as root; start onbeat as a user of its own")
        celery_worker.run_jobs(served, concurrency)
