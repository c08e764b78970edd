"""The scheduler and the worker that a handler or a Django task has under its own name. Both may be renamed."""

from dataclasses import dataclass
from typing import Literal, Self

from schedulers.errors import Conflict
from schedulers.models import FormerName, Scheduler, Worker
from schedulers.operations import definitions, schedules


@dataclass(frozen=True)
class Code:
    """A handler or a task, whose worker has `value` in `field`."""

    name: str
    field: Literal["handler", "task"]
    value: str

    @classmethod
    def handler(cls, name: str) -> Self:
        return cls(name, "handler", name)

    def is_run_by(self, scheduler: Scheduler) -> bool:
        return getattr(scheduler.worker, self.field, None) == self.value

    def renamed(self) -> Scheduler | None:
        """The scheduler that had its name, and still runs it."""
        running_it = Scheduler.objects.select_related("worker").filter(**{f"worker__{self.field}": self.value})
        return FormerName.last_holder(running_it, self.name)

    def own(self, named: Scheduler | None) -> Scheduler | None:
        """Given the scheduler that has its name now: that one if it runs this code, and otherwise the renamed one."""
        return named if named and self.is_run_by(named) else self.renamed()

    def find(self) -> Scheduler | None:
        """Raises a Conflict if there is only a scheduler of its name that runs something else."""
        named = Scheduler.objects.select_related("worker").filter(name=self.name).first()
        if found := self.own(named):
            return found
        if named:
            raise Conflict(f"The scheduler {self.name!r} does not run the {self.field} of that name.")
        return None

    def find_or_make(self) -> Scheduler:
        if not (scheduler := self.find()):
            scheduler = schedules.create({"name": self.name, "worker_id": self.worker().pk, "overlap": "allow"})
            self.note_name(scheduler)
        return scheduler

    def note_name(self, scheduler: Scheduler) -> None:
        """Note a new scheduler's name at once, so that even a rename by plain SQL is followed."""
        if self.is_run_by(scheduler):
            FormerName.note(scheduler, self.name)

    def worker(self) -> Worker:
        """One row, however many schedulers run it. It is found by what it runs, and not by its name."""
        action = {self.field: self.value}
        if worker := Worker.objects.filter(**action).order_by("pk").first():
            return worker
        taken = Worker.objects.filter(name=self.name).exists()
        return definitions.save(Worker(name=f"{self.name} ({self.field})" if taken else self.name, **action))
