"""Names for files, sheets and keys."""

import re
import unicodedata
from collections.abc import Iterable

from django.utils.text import slugify

LONGEST_STEM_BYTES = 120
LONGEST_SUFFIX_BYTES = 60
EXTENSION = re.compile(r"\.(pdf|xlsx?|csv|json)$", re.IGNORECASE)
RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def stem(filename: str) -> str:
    """A name without its extension that is safe in a folder and in a header, on any system."""
    text = unicodedata.normalize("NFC", EXTENSION.sub("", filename.strip()))
    text = "".join(c if c.isprintable() and c not in '/\\:*?"<>|;%' else "_" for c in text)
    text = _cut(re.sub(r"\.{2,}", "_", text).strip("._ -"), LONGEST_STEM_BYTES).rstrip(". ") or "report"
    return f"_{text}" if RESERVED.match(text) else text


def slug(title: str) -> str:
    return _cut(slugify(title, allow_unicode=True), LONGEST_SUFFIX_BYTES)


def distinct(names: Iterable[str], longest: int | None = None) -> list[str]:
    """Repeats, in any letter case, get a number."""
    taken: dict[str, str] = {}
    for name in names:
        candidate, number = name[:longest], 1
        while candidate.casefold() in taken:
            number += 1
            mark = f" ({number})"
            candidate = name[: longest and longest - len(mark)] + mark
        taken[candidate.casefold()] = candidate
    return list(taken.values())


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")
