from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedulers.timing import templates, zones
from schedulers.timing.errors import TimingError

# It is already 1 January 2030, a Tuesday, in Tokyo.
CONTEXT = templates.Context(datetime(2029, 12, 31, 23, 5, tzinfo=UTC), zones.zone("Asia/Tokyo"))


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("report_{{date}}.pdf", "report_2030-01-01.pdf"),
        ("{{ yesterday }}..{{today}}", "2029-12-31..2030-01-01"),
        ("{{last_month_start}} {{last_month_end}}", "2029-12-01 2029-12-31"),
        ("{{last_week_start}} {{last_week_end}}", "2029-12-24 2029-12-30"),
        ("{{slot:%A %-d %B, %H:%M %z, 100%%}}", "Tuesday 1 January, 08:05 +0900, 100%"),
        ("{{slot:%s}}", "1893452700"),
        ("[{{user_id}}]", "[]"),
        ("{{{date}}}", "{2030-01-01}"),
        ("{{{{.Names}}}}", "{{.Names}}"),
        ('{"a": {"b": {"c": {"d": 1}}}}', '{"a": {"b": {"c": {"d": 1}}}}'),
        ("C:\\out\\{{date}}", "C:\\out\\2030-01-01"),
    ],
)
def test_filling_in(text, filled):
    assert templates.render(text, CONTEXT) == filled


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{{yesterdy}}", "Did you mean {{yesterday}}"),
        ("{{.Names}}", "literal braces"),
        ("{{date:YYYY-MM}}", "strftime"),
        ("{{date:%99999999Y}}", "strftime"),
        ("{{user_id:%Y}}", "no format"),
        ("{{previous_slot}}", "needs a schedule"),
    ],
)
def test_a_refusal_names_the_cause(text, cause):
    with pytest.raises(TimingError, match=cause) as refusal:
        templates.check(text, "pattern")
    assert refusal.value.field == "pattern"


PIECES = st.sampled_from(["{", "}", "{{", "}}", "date", "slot", "{{slot:%", ":", "%", "%Y", "-", "\0", "\ud800"])
TEXT = st.lists(PIECES | st.characters(), max_size=12).map("".join)


@settings(max_examples=400)
@given(TEXT)
def test_any_text_is_filled_in_or_cleanly_refused_and_can_be_written_literally(text):
    with suppress(TimingError):
        templates.render(text, CONTEXT)
    assert templates.render(templates.escape(text), CONTEXT) == text
