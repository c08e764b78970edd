from argparse import ArgumentParser
from typing import Any

from schedulers.management import arguments, base
from schedulers.models import SchedulerExecution
from schedulers.operations import records, runs
from schedulers.text import wording


class Command(base.DataCommand):
    help = "Cancel an execution, or all the unfinished ones of a scheduler."

    def add_arguments(self, parser: ArgumentParser) -> None:
        arguments.add_execution(parser, "all its unfinished executions")

    def handle(self, *args: Any, **options: Any) -> None:
        if scheduler_id := arguments.named_scheduler(options["execution"], options["scheduler"]):
            count = runs.cancel_many(SchedulerExecution.objects.filter(scheduler_id=scheduler_id), by=base.ACTOR)
            self.show({"count": count}, f"Cancelled {wording.counted(count, 'execution')}.")
            return
        execution = runs.cancel(options["execution"], by=base.ACTOR)
        state = "cancelled" if execution.finished else "being stopped"
        self.show(records.execution_in_full(execution), f"{execution} is {state}.")
