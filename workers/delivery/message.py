"""A message, whatever the medium, and the ways in which sending one fails."""

from dataclasses import dataclass, field
from typing import TypedDict

from schedulers.db import storable

LONGEST_SUBJECT = 255


# A message is stored as JSON between attempts, so its parts are dicts.
class ShownFigure(TypedDict):
    label: str
    value: str
    note: str


class Excerpt(TypedDict):
    """The start of a table."""

    title: str
    #: The header comes first. Each cell is its text and its alignment.
    rows: list[list[tuple[str, str]]]
    #: A sentence that says how many of the rows are shown.
    more: str


class Link(TypedDict):
    label: str
    url: str


@dataclass(frozen=True)
class Message:
    """Every part is plain text, and each medium shows it as such."""

    subject: str
    text: str = ""
    #: The subject, if empty.
    title: str = ""
    subtitle: str = ""
    figures: list[ShownFigure] = field(default_factory=list)
    excerpt: Excerpt | None = None
    links: list[Link] = field(default_factory=list)
    #: Small print, below the links.
    note: str = ""
    footer: str = ""
    #: For mail to a user who also has the message in their inbox.
    inbox_url: str = ""

    @property
    def subject_line(self) -> str:
        return storable(" ".join(self.subject.split()), LONGEST_SUBJECT)

    def as_text(self) -> str:
        """All but the title and the footer."""
        figures = [f"{f['label']}: {f['value']}" + (f" ({f['note']})" if f.get("note") else "") for f in self.figures]
        links = [f"{link['label']}: {link['url']}" for link in self.links]
        return "\n\n".join(filter(None, [self.subtitle, self.text, "\n".join(figures), "\n".join(links), self.note]))


class Refused(Exception):
    """The message was not taken. The words are the server's, and hold no secret."""

    def __init__(self, words: str, *, permanent: bool = False) -> None:
        super().__init__(storable(" ".join(words.split()), 1000))
        self.permanent = permanent


class TooLarge(Refused):
    """The mail server would take a smaller message."""


class Unavailable(Refused):
    """The mail server takes nothing from us for now, whoever it is for: it is down, or it refuses our login."""


class Throttled(Unavailable):
    """The mail server asks us to slow down."""


class Unanswered(Refused):
    """The whole message went out, and no answer came. It has probably arrived, so only a person sends it again."""

    def __init__(self, seconds: float) -> None:
        words = f"No answer came within {seconds:g} s. The message may have arrived, so it is not sent again."
        super().__init__(words, permanent=True)
