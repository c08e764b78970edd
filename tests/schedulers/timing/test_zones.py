from datetime import UTC, datetime, timedelta
from importlib.resources import files
from itertools import pairwise

import pytest

from schedulers.timing import zones
from schedulers.timing.errors import TimingError


def test_a_name_may_be_in_any_case():
    assert zones.zone(" america/new_york ").key == "America/New_York"


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("Europe/Berln", "Europe/Berlin"),
        ("America/New York", "America/New_York"),
        ("Tokyo", "Asia/Tokyo"),
        ("Asia/Sydney", "Australia/Sydney"),
        ("GMT+2", "Use an IANA name"),
        ("localtime", "Use an IANA name"),
        ("../../etc/passwd", "Use an IANA name"),
    ],
)
def test_a_mistyped_zone_gets_a_suggestion(typed, hint):
    with pytest.raises(TimingError, match=hint):
        zones.zone(typed)


@pytest.mark.parametrize(
    ("local", "utc"), [("2030-03-31T02:30", "01:00"), ("2030-10-27T02:30", "00:30"), ("2030-07-01T02:30", "00:30")]
)
def test_a_local_time_is_read_by_the_rule_for_fixed_times(local, utc):
    assert f"{zones.moment(datetime.fromisoformat(local), zones.zone('Europe/Berlin')):%H:%M}" == utc


@pytest.mark.parametrize("name", ["Africa/Casablanca", "America/Boa_Vista", "Asia/Gaza", "Antarctica/Troll"])
def test_spans_cover_time_and_hold_the_zones_offset(name):
    zone = zones.zone(name)
    found = list(zones.spans(zone, 900_000_000, 2_000_000_000))
    assert all(earlier.end == later.start for earlier, later in pairwise(found))
    for span in found:
        for second in (*range(span.start, span.end, 5 * 86_400), span.end - 1):
            assert datetime.fromtimestamp(second, UTC).astimezone(zone).utcoffset() == timedelta(seconds=span.offset)


def test_the_database_version_follows_the_files(tmp_path, monkeypatch):
    monkeypatch.setattr("zoneinfo.TZPATH", (str(tmp_path),))
    before = zones.database_version()
    assert zones.database_version() == before
    (tmp_path / "Japan").write_bytes((files("tzdata.zoneinfo") / "Iran").read_bytes())
    assert zones.database_version() != before
