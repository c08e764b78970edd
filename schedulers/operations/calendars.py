"""Storing business calendars."""

from schedulers import clock, replanning
from schedulers.models import Calendar
from schedulers.operations import definitions
from schedulers.operations.audit import PYTHON, Actor


def save(calendar: Calendar, *, by: Actor = PYTHON) -> Calendar:
    """Its schedulers are planned again at once. After a change by other means, beat does that within seconds."""
    replanning.follow_calendar(definitions.save(calendar, by=by), clock.now())
    return calendar
