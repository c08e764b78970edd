"""Reading a report's SQL just enough to fill in its :name placeholders and to see that it is one query."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from schedulers.errors import invalid

STANDARD_QUOTES = r"""'[^']*'|"[^"]*\""""
ESCAPED = r"'(?:[^'\\]|\\.|'')*'"
DOLLAR_QUOTED = r"\$(?P<tag>[^\W\d]\w*|)\$.*?\$(?P=tag)\$"
QUOTES = {
    "sqlite": rf"{STANDARD_QUOTES}|`[^`]*`|\[[^\]]*\]",
    # An E'' string goes on, with its escapes, in a string on the next line.
    "postgresql": rf"[eE]{ESCAPED}(?:[ \t]*[\r\n]\s*{ESCAPED})*|{STANDARD_QUOTES}|{DOLLAR_QUOTED}",
    "mysql": rf"""{ESCAPED}|"(?:[^"\\]|\\.)*"|`[^`]*`""",
}
COMMENTS = {
    "sqlite": r"--[^\n]*|/\*.*?(?:\*/|\Z)",
    # Block comments nest here, so `_tokens` finds their end.
    "postgresql": r"--[^\r\n]*|/\*",
    # MySQL runs what is inside /*! */, so that is no comment.
    "mysql": r"(?:--(?=\s)|#)[^\n]*|/\*(?!M?!).*?(?:\*/|\Z)",
}
COMMENT_MARK = re.compile(r"/\*|\*/")
QUERY_STARTS = {"select", "with", "values", "table", "("}
#: What stands for `IN ()` and `NOT IN ()`, which only SQLite takes.
EMPTY_LISTS = {
    "sqlite": {"in": "IN ()", "not": "NOT IN ()"},
    "postgresql": {"in": "= ANY('{}')", "not": "<> ALL('{}')"},
    "mysql": {"in": "IN (SELECT NULL FROM DUAL WHERE FALSE)", "not": "NOT IN (SELECT NULL FROM DUAL WHERE FALSE)"},
}
ARRAY_OPERATORS = ("&&", "@>", "<@")
# As in ::text[], or AS varchar(20)[] inside a CAST.
ARRAY_CAST = re.compile(r"(?:::|as) (?:\w+ \. )?\w+ (?:\( [\d ,]+\) )?\[")

Quote = Callable[[str], str]


@dataclass
class Token:
    #: "name" for a placeholder, "quoted" or "code".
    kind: str
    text: str
    #: The spaces and comments in front of it.
    before: str = ""

    @property
    def word(self) -> str:
        return self.text.lower()


@cache
def _scanner(vendor: str) -> re.Pattern[str]:
    blanks = rf"(?P<space>[\s\ufeff]+)|(?P<comment>{COMMENTS[vendor]})"
    kinds = rf"(?P<quoted>{QUOTES[vendor]})|(?P<name>(?<!\w):[^\W\d]\w*)|(?P<code>::|<[=>@]|@>|>=|&&|[\w$]+|.)"
    return re.compile(f"{blanks}|{kinds}", re.DOTALL)


def _tokens(query: str, vendor: str) -> Iterator[Token]:
    position, before = 0, ""
    while found := _scanner(vendor or "sqlite").match(query, position):
        position = _end_of_comment(query, found.start()) if found[0] == "/*" else found.end()
        if found.lastgroup == "space":
            # Editors leave non-breaking spaces and byte order marks, which no database skips.
            before += re.sub(r"[^\r\n]", " ", found[0])
        elif found.lastgroup == "comment":
            before += query[found.start() : position]
        else:
            yield Token(found.lastgroup or "", found[0], before)
            before = ""


def _end_of_comment(query: str, start: int) -> int:
    depth = 0
    for mark in COMMENT_MARK.finditer(query, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(query)


def names(query: str, vendor: str) -> list[str]:
    return list(dict.fromkeys(token.text[1:] for token in _tokens(query, vendor) if token.kind == "name"))


def words(query: str, vendor: str) -> set[str]:
    return {token.word.strip('`"') for token in _tokens(query, vendor)}


def is_exclusive_end(query: str, vendor: str, name: str) -> bool:
    """Whether the query takes only what comes before the value, as in `at < :name`, and never adds a day to it."""
    text = " ".join(token.word for token in _tokens(query, vendor))
    # Take off the casts, brackets and date functions around it. SQLite's date(:name, '+1 day') moves it, and stays.
    placeholder = rf":{name}\b"
    wrapped = re.compile(
        rf"(?:date|timestamp|timestamptz) {placeholder}|{placeholder} (?::: \w+|at time zone '[^']*')"
        rf"|(?:(?:date|datetime|timestamp|cast) )?\( {placeholder}(?: as \w+)? \)"
        rf"|(?:to_date|to_timestamp|str_to_date) \( {placeholder} , '[^']*' \)"
    )
    while wrapped.search(text):
        text = wrapped.sub(f":{name}", text)
    uses = re.findall(rf"(\S*) {placeholder}(?= ?(\S*))", text)
    compared = [(before, after) for before, after in uses if after != "is"]
    return bool(compared) and all((before == "<" and after != "+") or after == ">" for before, after in compared)


def check(query: str, vendor: str) -> None:
    """For an early, clear refusal. What keeps a query from writing is its read-only connection."""
    found = [token.word for token in _tokens(query, vendor)]
    while found[-1:] == [";"]:
        found.pop()
    if ";" in found:
        raise invalid("query", "Must be one statement.")
    if not found or found[0] not in QUERY_STARTS or "into" in found:
        raise invalid("query", "Must be a SELECT that only reads.")


def fill(query: str, vendor: str, given: Mapping[str, object], quote: Quote) -> str:
    """The statement with a literal for each placeholder, so the database infers types as it does in its console."""
    tokens = [token for token in _tokens(query, vendor) if token.text != ";"]
    done: list[Token] = []
    # For each open bracket, the word in front of it.
    openers: list[str] = []
    for index, (token, following) in enumerate(zip(tokens, [*tokens[1:], Token("code", "")], strict=True)):
        previous, opener = done[-1].word if done else "", openers[-1] if openers else ""
        if token.kind == "name":
            value = given[token.text[1:]]
            is_item = previous in ("(", "[", ",") and following.text in (",", ")", "]")
            if value == [] and is_item and opener in ("in", "array"):
                # It adds nothing to the list, so one comma goes with it.
                if previous == ",":
                    done.pop()
                elif following.text == ",":
                    following.text = ""
                continue
            rest = " ".join(later.word for later in tokens[index + 1 : index + 12])
            as_array = vendor == "postgresql" and _takes_array(opener, previous, rest)
            try:
                token.text = _value(value, quote, as_array, opener, following)
            except ValueError as error:
                raise invalid("params", f"report_params.{token.text[1:]}: {error}") from None
        elif token.text in ("(", "["):
            openers.append(previous)
        elif token.text in (")", "]") and openers:
            openers.pop()
            if (opener, previous) == ("in", "("):
                # The list is empty, so "IN (" or "NOT IN (" is taken back and written another way.
                negated = [earlier.word for earlier in done[-3:-2]] == ["not"]
                del done[-3 if negated else -2 :]
                token.text = " " + EMPTY_LISTS[vendor]["not" if negated else "in"]
            elif (opener, previous) == ("array", "["):
                # PostgreSQL cannot infer the type of ARRAY[].
                del done[-2:]
                token.text = " '{}'"
        if token.text:
            done.append(token)
    return "".join(token.before + token.text for token in done)


def _takes_array(opener: str, previous: str, rest: str) -> bool:
    """Whether PostgreSQL wants an array between the `previous` word and the `rest`."""
    compared = opener in ("any", "some", "all") and previous == "("
    return compared or previous in ARRAY_OPERATORS or rest.startswith(ARRAY_OPERATORS) or bool(ARRAY_CAST.match(rest))


def _value(value: object, quote: Quote, as_array: bool, opener: str, following: Token) -> str:
    if not isinstance(value, list):
        return _literal(value, quote)
    if following.word == "is":
        # As in `:regions IS NULL OR region IN (:regions)`. A list is not null.
        return " 1 "
    if as_array:
        # An untyped array literal, so that PostgreSQL infers its type from what it is compared with.
        items = ("NULL" if item is None else '"' + re.sub(r'["\\]', r"\\\g<0>", _text(item)) + '"' for item in value)
        return _literal("{" + ",".join(items) + "}", quote)
    if not value and opener != "coalesce":
        # As NULL it would make a condition such as `NOT IN (lower(:names))` drop every row, with no sign.
        raise ValueError("An empty list has no meaning here. Write it alone in the brackets, as in IN (:name).")
    return ",".join(_literal(item, quote) for item in value or [None])


def _literal(value: object, quote: Quote) -> str:
    """The spaces keep it apart from its neighbours: `5-:n` with -3 must not start a comment."""
    if value is None or isinstance(value, int | float):
        return f" {json.dumps(value)} "
    if re.search(r"[\0\ud800-\udfff]", text := _text(value)):
        raise ValueError("May not hold a NUL character, or half of a surrogate pair.")
    return f" {quote(text)} "


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
