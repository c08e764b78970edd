"""Business calendars."""

from datetime import timedelta
from typing import Any

from django import forms
from django.http import HttpRequest

from schedulers.admin.definitions import DefinitionForm, DefinitionPages
from schedulers.admin.fields import Lines
from schedulers.admin.sorting import Cell, Orders
from schedulers.models import Calendar
from schedulers.process import clock
from schedulers.timing.days import WEEKDAYS
from schedulers.timing.errors import TimingError


class CalendarForm(DefinitionForm[Calendar]):
    weekend = forms.MultipleChoiceField(
        choices=[*((day.lower(), day) for day in (*WEEKDAYS[1:], WEEKDAYS[0])), ("none", "No weekend")],
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="With nothing ticked: the country's, or Saturday and Sunday.",
    )
    closed_dates = Lines(
        rows=4,
        example="2030-05-02\n12-24\n2030-08-01/2030-08-14",
        help_text="A date, a day of every year or a range on each line.",
    )
    open_dates = Lines(help_text="Open on these, even at a weekend or on a holiday.")

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if isinstance(stored := self.instance.weekend, list):
            typed = [str(day).lower()[:3] for day in stored]
            self.initial["weekend"] = [day.lower() for day in WEEKDAYS if day.lower()[:3] in typed] or ["none"]

    def clean_weekend(self) -> list[str] | None:
        ticked = self.cleaned_data["weekend"]
        return [day for day in ticked if day != "none"] if ticked else None


class CalendarPages(DefinitionPages[Calendar]):
    form = CalendarForm
    form_template = "calendar"
    list_display = ("name", "holidays", "own_dates")
    orders: Orders = {"own dates": Cell(lambda calendar: _count(calendar.closed_dates) + _count(calendar.open_dates))}

    def holidays(self, calendar: Calendar) -> str:
        return ", ".join(filter(None, [calendar.country, calendar.subdivision, calendar.market]))

    def own_dates(self, calendar: Calendar) -> str:
        return f"{_count(calendar.closed_dates)} closed, {_count(calendar.open_dates)} open"

    def about(self, request: HttpRequest, row: Calendar) -> dict[str, object]:
        today = clock.now().date()
        try:
            closed = [(day, row.days.closed_for(day)) for day in (today + timedelta(days=n) for n in range(366))]
        except TimingError as error:
            return {"problem": str(error)}
        return {"closed": [(day, reason) for day, reason in closed if reason and reason not in WEEKDAYS]}


def _count(dates: object) -> int:
    """Plain SQL may have stored any JSON."""
    return len(dates) if isinstance(dates, list) else 0
