"""Times and states as HTML."""

from datetime import UTC, datetime

from django.utils.html import format_html

from schedulers.process import clock
from schedulers.text.wording import distance, stamp


def when(moment: datetime | None, zone_name: str | None = None) -> str:
    if moment is None:
        return ""
    return format_html('<time datetime="{0}" title="{0}">{1}</time>', moment.isoformat(), stamp(moment, zone_name))


def ago(moment: datetime | None, zone_name: str | None = None) -> str:
    if moment is None:
        return ""
    words = distance(moment, datetime.fromtimestamp(clock.timestamp(), UTC))
    return format_html('<time datetime="{}" title="{}">{}</time>', moment.isoformat(), stamp(moment, zone_name), words)


def badge(text: str, tone: str = "") -> str:
    """`tone` picks the colour: good, bad, warn, busy or idle. An execution's state needs none."""
    return format_html('<span class="ob-badge is-{}">{}</span>', tone or text, text[:1].upper() + text[1:])
