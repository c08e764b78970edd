"""Reports written in Python. This module is imported before Django's models are ready."""

from difflib import get_close_matches
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from workers.jobs.job import Job
from workers.reports.document import Document, Table

registered: dict[str, type["ReportController"]] = {}


class ReportController:
    """A subclass is registered under its class name, unless it is declared with `abstract=True`."""

    def __init_subclass__(cls, *, abstract: bool = False, **options: Any) -> None:
        super().__init_subclass__(**options)
        if abstract:
            return
        other = registered.get(cls.__name__, cls)
        if other.__module__ != cls.__module__:
            raise ImproperlyConfigured(
                f"{other.__module__} and {cls.__module__} both define a report controller named {cls.__name__}."
            )
        registered[cls.__name__] = cls

    #: True while a preview is built. A controller that changes anything should then hold back.
    previewing = False

    def build(self, job: Job[Any]) -> Table | Document | None:
        """Return None when there is nothing to deliver."""
        raise NotImplementedError(f"{type(self).__name__} has no build method.")


def unknown(name: str) -> str:
    """Why this name picks no controller."""
    close = get_close_matches(name, registered, n=1)
    advice = f"Did you mean {close[0]}?" if close else "Is its module in ONBEAT_MODULES?"
    return f"There is no report controller named {name!r}. {advice}"
