"""Business calendars: which days are closed, and what becomes of a schedule's days that are."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache
from itertools import takewhile
from typing import Any, TypedDict

from schedulers.timing import fields
from schedulers.timing.days import WEEKDAYS, Days, date_of, whole
from schedulers.timing.errors import TimingError, quote

MAX_DATES = 10_000
# The longest range of dates, and the furthest that a slot is moved.
MAX_DAYS = 366
DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"


@dataclass(frozen=True, eq=False)
class BusinessCalendar:
    name: str
    country: str
    subdivision: str
    market: str
    #: Sunday is 0. Not given, it is the country's or market's own.
    weekend: frozenset[int] | None
    #: `2030-12-24`, or `12-24` for every year.
    closed_dates: frozenset[str]
    open_dates: frozenset[str]

    def closed_for(self, day: date) -> str | None:
        """Why the day is closed: a holiday's name, the weekend's day or "a closed date". Nothing, if it is open."""
        text = day.isoformat()
        for spelling in (text, text[5:]):
            if spelling in self.open_dates:
                return None
            if spelling in self.closed_dates:
                return "a closed date"
        sources = _holidays(self.country, self.subdivision, self.market, day.year)
        if holiday := next((source[day] for source in sources if day in source), None):
            return str(holiday)
        weekday = day.isoweekday() % 7
        if self.weekend is None and sources:
            # This knows of weekends that have moved, and of Saturdays worked in exchange for a holiday.
            resting = not all(source.is_working_day(day) for source in sources)
        else:
            resting = weekday in ((0, 6) if self.weekend is None else self.weekend)
        return WEEKDAYS[weekday] if resting else None


@lru_cache(maxsize=512)
def _holidays(country: str, subdivision: str, market: str, year: int) -> list[Any]:
    if not (country or market):
        return []
    import holidays

    options: dict[str, Any] = {"years": year, "expand": False, "language": "en_US"}
    found = [holidays.country_holidays(country, subdivision or None, **options)] if country else []
    return found + ([holidays.financial_holidays(market, **options)] if market else [])


class Rules(TypedDict):
    """The columns of a calendar that `build` takes. It checks the lists, since plain SQL can store anything."""

    name: str
    country: str
    subdivision: str
    market: str
    weekend: object
    closed_dates: object
    open_dates: object


def build(
    name: str, country: str, subdivision: str, market: str, weekend: object, closed_dates: object, open_dates: object
) -> BusinessCalendar:
    """Raises TimingError for the calendar's field at fault."""
    if subdivision and not country:
        raise TimingError("subdivision", "Give the country that it is part of.")
    if country or market:
        import holidays

        # `list_supported_countries` would load every country, which takes 25 MB.
        from holidays.registry import EntityLoader

        country = _code("country", country, EntityLoader.get_country_codes(), "an ISO code such as US or DE")
        market = _code("market", market, EntityLoader.get_financial_codes(), "a code such as NYSE, ECB or XETR")
        parts = holidays.country_holidays(country).subdivisions if subdivision else ()
        subdivision = _code("subdivision", subdivision, parts, f"one of: {', '.join(parts)}" if parts else "none")
    return BusinessCalendar(
        name=name,
        country=country,
        subdivision=subdivision,
        market=market,
        closed_dates=_dates("closed_dates", closed_dates),
        open_dates=_dates("open_dates", open_dates),
        weekend=_weekend(weekend),
    )


def _code(field: str, typed: str, known: Iterable[str], wanted: str) -> str:
    codes = {code.upper(): code for code in known}
    if not typed or typed.strip().upper() in codes:
        return typed and codes[typed.strip().upper()]
    raise TimingError(field, f"No holidays are known for {quote(typed)}. Use {wanted}.")


def _weekend(names: object) -> frozenset[int] | None:
    if names is None:
        return None
    refusal = TimingError("weekend", 'Must be a list of up to six days of the week, such as ["friday", "saturday"].')
    if not isinstance(names, list):
        raise refusal
    try:
        days = frozenset(fields.UNIX_WEEKDAY.value(str(name).strip().lower()[:20]) % 7 for name in names)
    except TimingError:
        raise refusal from None
    if len(days) == 7:
        raise refusal
    return days


def _dates(field: str, entries: object) -> frozenset[str]:
    if not isinstance(entries, list):
        raise TimingError(field, 'Must be a list of dates, such as ["2030-12-24"].')
    found: list[str] = []
    for entry in entries:
        try:
            found += _spelled_out(str(entry).strip())
        except ValueError:
            raise TimingError(
                field,
                f"{quote(entry)} is not a date (2030-12-24), a day of every year (12-24) "
                "or a range of up to a year (2030-12-24/2031-01-01).",
            ) from None
        if len(found) > MAX_DATES:
            raise TimingError(field, f"More than the limit of {MAX_DATES:,} dates.")
    return frozenset(found)


def _spelled_out(entry: str) -> list[str]:
    if re.fullmatch("[0-9]{2}-[0-9]{2}", entry):
        return [date.fromisoformat(f"2000-{entry}").isoformat()[5:]]
    if not (found := re.fullmatch(f"({DATE})(?:/({DATE}))?", entry)):
        raise ValueError(entry)
    first, last = date.fromisoformat(found[1]), date.fromisoformat(found[2] or found[1])
    if not 0 <= (last - first).days < MAX_DAYS:
        raise ValueError(entry)
    return [(first + timedelta(days=n)).isoformat() for n in range((last - first).days + 1)]


@dataclass(frozen=True)
class Closed(Days):
    calendar: BusinessCalendar

    def pick(self, month: int) -> tuple[int, ...]:
        return tuple(day for day in whole(month) if self.calendar.closed_for(date_of(day)))


@dataclass(frozen=True)
class Filtered(Days):
    """Those of a schedule's days that are open, or those that are closed."""

    days: Days
    closed: Closed
    keep_closed: bool

    def pick(self, month: int) -> tuple[int, ...]:
        days = whole(month)
        return tuple(day for day in self.days.between(days[0], days[-1]) if (day in self.closed) == self.keep_closed)


@dataclass(frozen=True)
class Moved(Days):
    """A schedule's days, with each closed one moved to the nearest open day in one direction."""

    days: Days
    closed: Closed
    #: 1 for the next open day, and -1 for the previous one.
    direction: int

    def pick(self, month: int) -> tuple[int, ...]:
        return tuple(day for day in whole(month) if day not in self.closed and self._receives(day))

    def _receives(self, day: int) -> bool:
        behind = range(day - self.direction, day - self.direction * (MAX_DAYS + 8), -self.direction)
        return day in self.days or any(other in self.days for other in takewhile(self.closed.__contains__, behind))
