"""Reading an expression: Unix cron, Quartz, `@daily` and its kin, or `@every`."""

import re
import unicodedata
from fractions import Fraction
from functools import lru_cache

from schedulers.timing import fields
from schedulers.timing.days import CronDays
from schedulers.timing.errors import TimingError, quote
from schedulers.timing.series import DAY, Cron, Interval

MAX_LENGTH = 1000
ALIASES = {
    "@minutely": "* * * * *",
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
UNITS = {"week": 7 * DAY, "day": DAY, "hour": 3600, "minute": 60, "second": 1}
SPELLINGS = {
    **{spelling: size for unit, size in UNITS.items() for spelling in (unit, f"{unit}s", unit[0])},
    "hr": 3600,
    "hrs": 3600,
    "min": 60,
    "mins": 60,
    "sec": 1,
    "secs": 1,
}
AMOUNT = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([a-z]+) ?")
# What word processors and web pages put in text: marks with no width, and dashes for hyphens.
PASTED = str.maketrans({**dict.fromkeys("\u200b\u200e\u200f\u2060\ufeff"), **dict.fromkeys("‐‑–—−", "-")})


def tidy(text: str) -> str:
    """Without surrounding quotes, and with one plain space between fields."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(PASTED).split()).strip("\"'`“”„‘’ ")


@lru_cache(maxsize=20_000)
def parse(text: str) -> Cron | Interval:
    if len(text) > MAX_LENGTH:
        raise _refusal(f"Longer than the limit of {MAX_LENGTH:,} characters.")
    typed = tidy(text)
    plain = ALIASES.get(typed.lower(), typed.lower())
    if plain.startswith("@every"):
        return _interval(plain.removeprefix("@every").strip())
    if plain == "@reboot":
        raise _refusal("@reboot names no time. To keep a command running, set stay_alive.")
    if plain.startswith("@"):
        raise _refusal(f"{quote(typed)} is none of {', '.join(ALIASES)} and @every.")
    if zoned := re.fullmatch(r"(?:CRON_)?TZ ?= ?(\S+) (.+)", typed, re.IGNORECASE):
        raise _refusal(f"The zone goes in timezone: write {quote(zoned[2])} here, and {quote(zoned[1])} there.")
    _refuse_aws(typed)
    return _cron(plain.split())


def _refusal(cause: str) -> TimingError:
    return TimingError("schedule", cause)


def _refuse_aws(typed: str) -> None:
    if rate := re.fullmatch(r"rate\((.*)\)", typed):
        raise _refusal(f"This is the AWS form. Write it as '@every {rate[1]}'.")
    wrapped = re.fullmatch(r"cron\((.*)\)", typed)
    parts = (wrapped[1] if wrapped else typed).split()
    if len(parts) != 6 or "?" in (parts[3], parts[5]):
        return
    if "?" in (parts[2], parts[4]) or re.match("(19|20)[0-9]{2}", parts[5]):
        raise _refusal(
            "This is the AWS form, with minutes first and a year. Seconds come first here: "
            f"write '{_as_quartz(['0', *parts])}'."
        )


def _as_quartz(parts: list[str]) -> str:
    if "?" not in parts:
        parts[5 if parts[5] == "*" else 3] = "?"
    return " ".join(parts)


def _cron(parts: list[str]) -> Cron:
    if not 5 <= len(parts) <= 7:
        raise _refusal(
            "A cron expression has five fields (minute, hour, day of month, month, day of week), such as '0 8 * * *', "
            f"or six or seven with seconds first. This has {len(parts)}."
        )
    quartz = len(parts) > 5 and "?" in parts
    if len(parts) == 7 and not quartz:
        raise _refusal(
            "Seven fields are Quartz, which needs a ? as the day of month or the day of week, "
            f"as in '{_as_quartz(parts)}'."
        )
    second, minute, hour, day, month, weekday, year = [*(["0"] if len(parts) == 5 else []), *parts, "*"][:7]
    return Cron(
        seconds=fields.values(fields.SECOND, second),
        minutes=fields.values(fields.MINUTE, minute),
        hours=fields.values(fields.HOUR, hour),
        days=_days(day, month, weekday, year, quartz),
        follows_clock=_starred(minute) or _starred(hour),
    )


def _starred(field: str) -> bool:
    return field.startswith(("*", "/"))


@lru_cache(maxsize=4096)
def _days(day: str, month: str, weekday: str, year: str, quartz: bool) -> CronDays:
    if quartz and day == weekday == "?":
        raise _refusal("Only one of the day of month and the day of week may be ?.")
    both = weekday.startswith("+")
    day, weekday = ("*" if field == "?" else field for field in (day, weekday.removeprefix("+")))
    days = CronDays(
        *fields.month_days(day),
        *fields.weekdays(fields.QUARTZ_WEEKDAY if quartz else fields.UNIX_WEEKDAY, weekday),
        # Debian's cron goes by the first character, so `*/2` with a weekday needs both to match.
        either=not (both or _starred(day) or _starred(weekday)),
        months=fields.values(fields.MONTH, month),
        years=None if year == "*" else fields.values(fields.YEAR, year),
    )
    # The calendar repeats every 28 years, so those years cover every case.
    if not any(days.pick(year * 12 + month - 1) for year in days.years or range(2028, 2056) for month in days.months):
        raise _refusal("It can never fire: no date has that day of month and day of week in that month and year.")
    return days


def _interval(text: str) -> Interval:
    amounts = AMOUNT.findall(text)
    if not amounts or AMOUNT.sub("", text) or any(unit not in SPELLINGS for _, unit in amounts):
        raise _refusal("@every takes a length of time in s, m, h, d or w, such as '@every 90s' or '@every 1h30m'.")
    step = sum(Fraction(number) * SPELLINGS[unit] for number, unit in amounts)
    if step % 1 or not 1 <= step <= 3660 * DAY:
        raise _refusal("@every takes a whole number of seconds, from one second to ten years.")
    return Interval(int(step))
