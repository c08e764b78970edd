"""Schedules that modules create as they are imported. The database may not exist yet, so beat stores them later."""

import atexit
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from django.apps import apps

from schedulers.operations.handlers import Named
from schedulers.process.log import log

#: Their fields, by name.
waiting: dict[str, Mapping[str, Any]] = {}
#: Set by test mode, whose database exists only inside a simulation.
held_back = False


@dataclass(frozen=True)
class Declared(Named[object]):
    """Stands for such a schedule, also as the `scheduler_id` of a later one's trigger."""

    name: str

    @property
    def id(self) -> Self:
        return self

    pk = id


def too_early() -> bool:
    return held_back or not apps.ready


def add(name: str, fields: Mapping[str, object]) -> Declared:
    waiting[name] = fields
    return Declared(name)


@atexit.register
def _warn_if_django_never_started() -> None:
    if waiting and not apps.ready:
        log.warning("No schedule was created, since Django was never set up. Call django.setup() first.")
