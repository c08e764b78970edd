"""Reading a crontab as Debian's cron and cronie do."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from schedulers.timing import fields

FIELD = r"(?:[*0-9~?]|[A-Za-z]{3})\S*"
VARIABLE = re.compile(r"""("[^"=]*"|'[^'=]*'|[^\s=]+)\s*=(.*)""")
# Kubernetes and some libraries take a zone before the expression. No cron does.
ZONE_AND_JOB = re.compile(r"(CRON_)?TZ=\S+\s+[*0-9@]")
# cronie takes a leading dash to mean "do not log".
JOB = re.compile(rf"-?(@\w+|[*0-9~]\S*(?:\s+{FIELD}){{4}})\s+(\S.*)")
# The heading that `crontab -e` leaves above the first job, and the diagram in /etc/crontab.
LEGEND = re.compile(r"m\s+h\s+dom\b|min(ute)?\s+hour\s|[|│]|\.-{3}|[┌└]", re.IGNORECASE)
SWITCHED_OFF = re.compile(r"(@\w+|[*0-9][*0-9,/-]*\s+[*0-9][*0-9,/-]*\s+[*0-9]\S*\s+\S+\s+\S+)\s")
ORDER = (fields.MINUTE, fields.HOUR, fields.DAY, fields.MONTH, fields.UNIX_WEEKDAY)


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    comment: str
    #: The variables that the lines above it have set.
    variables: dict[str, str]
    #: Both are empty for a line that cannot be read.
    schedule: str
    rest: str


def read(text: str) -> Iterator[Line]:
    """Every line that is not blank, a comment or a variable."""
    variables: dict[str, str] = {}
    comments: list[str] = []
    for number, raw in enumerate(text.split("\n"), 1):
        line = raw.lstrip()
        if line.startswith("#"):
            comment = " ".join(re.sub(r"[\0-\x1f]", " ", line).split()).strip("#-=~ ")
            comments = [] if LEGEND.match(comment) or SWITCHED_OFF.match(line.lstrip("# \t")) else [*comments, comment]
            continue
        if (setting := VARIABLE.fullmatch(line)) and not ZONE_AND_JOB.match(line):
            variables = variables | {_unquoted(setting[1]): _unquoted(setting[2].strip())}
            continue
        if job := JOB.fullmatch(line):
            # Blanks at the end matter only to standard input, or after a backslash.
            rest = job[2] if split_input(job[2])[1] or job[2].rstrip().endswith("\\") else job[2].rstrip()
            comment, schedule = " ".join(filter(None, comments)), " ".join(job[1].split())
            yield Line(number, line, comment=comment, variables=variables, schedule=schedule, rest=rest)
        elif line:
            yield Line(number, line, comment="", variables=variables, schedule="", rest="")
        comments = []


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def split_input(text: str) -> tuple[str, str]:
    """The command and its standard input. The first `%` ends the command, and later ones are line ends."""
    marked = re.sub(r"\\.|%", lambda found: {"%": "\n", "\\%": "%"}.get(found[0], found[0]), text)
    command, _, given = marked.partition("\n")
    return command, given if not given or given.endswith("\n") else given + "\n"


def is_cut(text: str) -> bool:
    """Whether an unescaped `%` ends the command."""
    return "%" in re.sub(r"\\.", "", text)


def settled(schedule: str, seed: str) -> str:
    """The schedule with one fixed value for each `a~b`, where cronie picks one at random. Raises TimingError."""
    if "~" not in schedule:
        return schedule

    def pick(field: fields.Field, item: str) -> str:
        low, mark, high = item.partition("~")
        if not mark:
            return item
        choices = fields.values(field, f"{low or field.low}-{high or field.high}")
        return str(choices[zlib.crc32(seed.encode()) % len(choices)])

    parts = zip(ORDER, schedule.lower().split(), strict=True)
    return " ".join(",".join(pick(field, item) for item in part.split(",")) for field, part in parts)
