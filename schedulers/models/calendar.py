import json
from functools import lru_cache
from typing import Any, cast

from django.db import models

from schedulers.errors import invalid
from schedulers.models.columns import JSONText, json_text
from schedulers.timing import calendars
from schedulers.timing.errors import TimingError


def _code(help_text: str) -> Any:
    return models.CharField(max_length=30, blank=True, default="", db_default="", help_text=help_text)


def _dates(help_text: str) -> Any:
    return JSONText(default=list, db_default=[], blank=True, help_text=help_text)


class Calendar(models.Model):
    """The days on which a business is closed."""

    name = models.CharField(max_length=200, unique=True)
    country = _code("Closed on this country's public holidays: an ISO code such as US or DE.")
    subdivision = _code("And on those of this state or region of it, such as CA or BY.")
    market = _code("Closed on this market's holidays, such as NYSE or ECB.")
    weekend = JSONText(
        null=True,
        blank=True,
        help_text='Such as ["friday", "saturday"], or [] for none. Left empty: the country\'s, or Saturday and Sunday.',
    )
    closed_dates = _dates('A date, a day of every year or a range: ["2030-05-02", "12-24", "2030-08-01/2030-08-14"].')
    open_dates = _dates("Open on these, even at a weekend or on a holiday.")
    planned = JSONText(null=True, editable=False, help_text="The rules that its schedulers were last planned by.")

    # Beat's own notes, which are no part of the definition.
    secret_fields = ("planned",)

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        self.closed_dates, self.open_dates = self.closed_dates or [], self.open_dates or []
        try:
            days = calendars.build(**self.rules)
        except TimingError as error:
            raise invalid(error.field, str(error)) from None
        self.country, self.subdivision, self.market = days.country, days.subdivision, days.market

    @property
    def rules(self) -> calendars.Rules:
        return cast("calendars.Rules", {name: getattr(self, name) for name in calendars.Rules.__annotations__})

    @property
    def days(self) -> calendars.BusinessCalendar:
        """Equal rules give the same object, and so share what has been worked out. Raises TimingError."""
        try:
            return _built(json_text(self.rules))
        except TimingError as error:
            raise TimingError("calendar_id", f"The calendar {self} cannot be used. {error.field}: {error}") from None


@lru_cache(maxsize=256)
def _built(rules: str) -> calendars.BusinessCalendar:
    return calendars.build(**json.loads(rules))
