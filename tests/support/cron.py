"""Hypothesis strategies for expressions, and for places and times to start them from."""

from datetime import UTC, datetime

from hypothesis import strategies as st

from schedulers.timing import zones
from schedulers.timing.errors import TimingError
from schedulers.timing.expressions import parse

ZONES = ("America/New_York", "Europe/London", "Australia/Lord_Howe", "America/Havana", "Asia/Kathmandu", "UTC")


def _field(low, high, *special):
    number, step = st.integers(low, high), st.integers(1, high)
    span = (
        st.tuples(number, number)
        .map(lambda ends: f"{min(ends)}-{max(ends)}")
        .filter(lambda s: len(set(s.split("-"))) > 1)
    )
    item = number.map(str) | span | st.builds("{}/{}".format, span, step)
    plain = st.just("*") | step.map("*/{}".format) | st.lists(item, min_size=1, max_size=3).map(",".join)
    return plain | st.sampled_from(special) if special else plain


def _joined(*fields):
    return st.tuples(*fields).map(" ".join).filter(_can_fire)


def _can_fire(text):
    try:
        return bool(parse(text))
    except TimingError:
        return False


def _mostly_any(field):
    return st.booleans().flatmap(lambda narrow: field if narrow else st.just("*"))


def unix():
    days = _field(1, 31, "L"), _field(1, 12), _field(0, 7, "1#1", "3#4", "5L")
    # The small hours are when the clocks change.
    return _joined(_field(0, 59), _field(0, 23) | _field(0, 3), *map(_mostly_any, days))


def expressions():
    time, month = (_field(0, 59), _field(0, 59), _field(0, 23, "22-2", "1", "2")), _mostly_any(_field(1, 12))
    by_date = _joined(*time, _field(1, 31, "L-3", "LW", "15W", "31W", "30L"), month, st.just("?"))
    by_weekday = _joined(*time, st.just("?"), month, _field(1, 7, "6L", "2#5", "FRI-MON"))
    return unix() | by_date | by_weekday | st.integers(1, 10**6).map("@every {}s".format)


@st.composite
def starts(draw):
    """A zone and a time, which is usually within hours of a clock change."""
    zone, second = zones.zone(draw(st.sampled_from(ZONES))), draw(st.integers(1_800_000_000, 2_000_000_000))
    edges = [span.end for span in zones.spans(zone, second, second + 200 * 86_400)]
    near = draw(st.sampled_from([*edges, *edges, second])) + draw(st.integers(-30_000, 4000))
    return zone, datetime.fromtimestamp(near, UTC)
