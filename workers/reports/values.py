"""How people are shown values, in a PDF, a chart or a message."""

import re
from collections.abc import Sequence
from decimal import MAX_PREC, ROUND_HALF_UP, Context, Decimal

from workers.reports import cells
from workers.reports.cells import Cells, Kind
from workers.reports.document import Chart, Figure, Style

Number = int | float | Decimal

#: The other numbers of a column are padded with zeros to match a number with up to this many decimals.
MOST_DECIMALS = 10
#: A float keeps this many digits. A number that uses them all is usually the result of arithmetic.
FLOAT_DIGITS = 15
# What adding floats leaves behind, as in 0.30000000000000004 or 1234567.8899999857.
NOISE = re.compile(r"-?\d+\.(\d*?)(?:0{4,}|9{4,})\d{0,4}")
# Names of numbers that identify something. They take no separators, and mean nothing when added up.
IDENTIFIER = re.compile(r"(^|[\W_])(id|no|number|code|zip|year|month|week|invoice)\.?$|#$", re.IGNORECASE)
# Never runs out of digits, and rounds as spreadsheets do.
EXACT = Context(prec=MAX_PREC, rounding=ROUND_HALF_UP, traps=[])


def exact(value: Number) -> Decimal:
    """Without a float's noise, or the zeros that a database pads a quotient with."""
    number = Decimal(text := repr(value)) if isinstance(value, float) else Decimal(value)
    if isinstance(value, float):
        if len(number.as_tuple().digits) >= FLOAT_DIGITS and (noisy := NOISE.fullmatch(text)):
            number = _rounded(number, len(noisy[1]))
        return number.normalize(EXACT)
    if _places(number) > MOST_DECIMALS:
        return _rounded(number, max(2, _places(number.normalize(EXACT))))
    return number


def decimals_of(value: Number, style: Style) -> int:
    """How many it takes to show the value. Only a headline, money or a percentage is cut short if it never ends."""
    number = _scaled(value, style)
    places = _places(number)
    may_round = style.currency or style.percent or isinstance(style, Figure | Chart)
    if may_round and places > 6 and len(number.as_tuple().digits) >= FLOAT_DIGITS:
        # At least three significant digits.
        wanted = max(1 if style.percent else 2, 2 - number.adjusted())
        return wanted if wanted <= MOST_DECIMALS else 2 if style.currency or style.percent else places
    # A float cannot tell 12.5 from 12.50, so one decimal is shown as two.
    return 2 if places == 1 and not style.percent and (style.currency or isinstance(value, float)) else places


def needs_exponent(value: Number) -> bool:
    return isinstance(value, float) and bool(value) and not 10.0**-MOST_DECIMALS <= abs(value) < 1e21


def shown(value: Number, style: Style, padding: int | None = None) -> str:
    """With at least `padding` decimals. A plain whole number gets no separators, since it may be an id or a year."""
    plain = style.decimals is None and not (style.currency or style.percent)
    if plain and needs_exponent(value):
        return repr(value)
    places = max(decimals_of(value, style), padding or 0) if style.decimals is None else style.decimals
    number = _rounded(_scaled(value, style), places)
    digits = format(number.copy_abs(), "f" if plain and not places and padding is None else ",f")
    return f"{'-' if number < 0 else ''}{style.currency}{digits}{'%' if style.percent else ''}"


def show(batch: Cells, style: Style, padding: int | None = None) -> Sequence[str]:
    def convert(kind: Kind, texts: Sequence[str]) -> Sequence[str]:
        if kind in cells.NUMBERS:
            found = {text: shown(cells.NUMBERS[kind](text), style, padding) for text in set(texts)}
            return [found[text] for text in texts]
        return (
            ["Yes" if text == "TRUE" else "No" for text in texts] if kind == Kind.BOOLEAN else cells.plain(kind, texts)
        )

    return batch.convert(convert)


def _scaled(value: Number, style: Style) -> Decimal:
    return exact(value).scaleb(2, EXACT) if style.percent else exact(value)


def _places(number: Decimal) -> int:
    return max(0, -int(number.as_tuple().exponent))


def _rounded(number: Decimal, places: int) -> Decimal:
    return number.quantize(Decimal(1).scaleb(-places), context=EXACT)
