"""The few types that a cell can have, and how people are shown them."""

import json
import math
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import ROUND_HALF_UP, Context, Decimal
from enum import Enum
from numbers import Integral, Real
from typing import Any

from workers.reports.document import Style

Number = int | float | Decimal
Cell = None | bool | Number | str | date | datetime | time

MOST_DECIMALS = 10
# Rounds as spreadsheets do, and never runs out of digits.
ROUNDING = Context(prec=1000, rounding=ROUND_HALF_UP)


def cell(value: Any, zone: tzinfo) -> Cell:
    """Any value as one of the plain types. A time with an offset is moved to the report's zone."""
    match value:
        case None | bool():
            return value
        case Enum():
            return cell(value.value, zone)
        case str():
            return value.encode(errors="replace").decode()
        case Integral():
            return int(value)
        case Decimal() | Real():
            if value != value:
                return None
            number = value if isinstance(value, Decimal) else float(value)
            return number if math.isfinite(number) else str(number)
        case datetime():
            # pandas marks a missing time with one that differs from itself.
            return None if value != value else value.astimezone(zone) if value.tzinfo else value
        case date() | time():
            return value
        case timedelta():
            return f"-{-value}" if value < timedelta() else str(value)
        case bytes() | bytearray() | memoryview():
            return bytes(value).hex()
        case dict() | list() | tuple():
            return cell(json.dumps(value, default=str, ensure_ascii=False), zone)
    return cell(str(value), zone)


def is_number(value: Cell) -> bool:
    return isinstance(value, Number) and not isinstance(value, bool)


def exact(value: Number) -> Decimal:
    """Without the noise in a float's last digits."""
    return Decimal(f"{value:.15g}") if isinstance(value, float) else Decimal(value)


def decimals_of(value: Number, style: Style) -> int:
    """How many it takes to show the value. One that never ends, such as an average, gets three digits that count."""
    number = exact(value).scaleb(2) if style.percent else exact(value)
    places = max(0, -int(number.as_tuple().exponent))
    if places > 6 or style.percent:
        return min(places, max(1 if style.percent else 2, 2 - number.adjusted()), MOST_DECIMALS)
    # A float has lost the zero of 12.50.
    return 2 if places == 1 and (style.currency or isinstance(value, float)) else places


def shown(value: Cell, style: Style) -> str:
    """Whole numbers with no style get no separators, because they may be ids or years."""
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if not isinstance(value, Number):
        return plain(value)
    if isinstance(value, int) and style.decimals is None and not (style.currency or style.percent):
        return str(value)
    places = decimals_of(value, style) if style.decimals is None else style.decimals
    number = (exact(value) * 100 if style.percent else exact(value)).quantize(
        Decimal(1).scaleb(-places), None, ROUNDING
    )
    return f"{'-' if number < 0 else ''}{style.currency}{number.copy_abs():,f}{'%' if style.percent else ''}"


def plain(value: Cell) -> str:
    """As a spreadsheet reads it back."""
    match value:
        case None:
            return ""
        case bool():
            return "TRUE" if value else "FALSE"
        case Decimal():
            return f"{value:f}"
        case datetime():
            return value.replace(tzinfo=None).isoformat(" ", "seconds")
    return str(value)
