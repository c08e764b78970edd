"""Text as a PDF can print it: in the right direction, and with a mark for each character that no font has."""

import re
import sys
import unicodedata
from collections.abc import Callable

from schedulers.text import wording
from schedulers.text.json_types import JsonObject
from workers.jobs.errors import JobFailed

MARK = "\ufffd"
RIGHT_TO_LEFT, END_OF_DIRECTION = "\u2067", "\u2069"
LINE_BREAK = re.compile(r"\r\n|[\r\x85\u2028\u2029]")
CONTROL = r"\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef\ufffe\uffff"
# A system font that has one of these shows its own symbol, and not the one that was meant.
PRIVATE = r"\ue000-\uf8ff\U000f0000-\U0010ffff"
NO_GLYPH = re.compile(r'the text `"(.+?)"` could not be displayed')
ESCAPE = re.compile(r"\\u\{(\w+)\}|\\(.)")
CJK = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "BOPOMOFO")
SAMPLES = 40


def printable(text: str) -> str:
    """A line whose first letter is Arabic or Hebrew is marked as right to left, so that it ends on the left."""
    if not text.isprintable():
        text = LINE_BREAK.sub("\n", text).replace("\t", " ")
    if text.isascii():
        return text
    lines = text.split("\n")
    return "\n".join(f"{RIGHT_TO_LEFT}{line}{END_OF_DIRECTION}" if is_right_to_left(line) else line for line in lines)


def is_right_to_left(line: str) -> bool:
    return next((side for side in map(unicodedata.bidirectional, line) if side in ("L", "R", "AL")), "L") != "L"


def missing_in(diagnostic: str) -> set[str]:
    """The characters, each with any marks on it, that Typst says no font has."""
    return {ESCAPE.sub(lambda m: m[2] or chr(int(m[1], 16)), text) for text in NO_GLYPH.findall(diagnostic)}


class Replacements:
    """The characters of one document that are printed as a mark."""

    def __init__(self, lacking: Callable[[str], set[str]], *, own_fonts: bool) -> None:
        """`lacking` tells which characters of a text no font has."""
        self._lacking = lacking
        self._unprintable = CONTROL if own_fonts else CONTROL + PRIVATE
        self._pattern = re.compile(f"[{self._unprintable}]")
        self._missing: set[str] = set()
        self._scripts_seen: set[str] = set()
        self._replaced: set[str] = set()

    @property
    def note(self) -> str:
        codes = wording.some_of(f"U+{ord(character):04X}" for character in self._replaced)
        return codes and f"{MARK} stands for a character that no installed font can print: {codes}."

    def apply(self, data: JsonObject) -> JsonObject:
        """A copy, with the marks in its texts."""
        return {key: self._marked(value) for key, value in data.items()}

    def _marked(self, data: object) -> object:
        if isinstance(data, str):
            return self._pattern.sub(self._mark, data)
        if isinstance(data, dict):
            return self.apply(data)
        return list(map(self._marked, data)) if isinstance(data, list | tuple) else data

    def learn(self, missing: set[str]) -> bool:
        """Returns whether any of them is new. Raises JobFailed for a letter of a script that has no font at all."""
        new = missing - self._missing - {MARK}
        for text in sorted(new):
            if len(text) == 1 or self._lacking(text[0]):
                self._check_script(text[0])
        self._missing |= new
        singles = re.escape("".join(text for text in self._missing if len(text) == 1))
        clusters = sorted((text for text in self._missing if len(text) > 1), key=len, reverse=True)
        self._pattern = re.compile("|".join([*map(re.escape, clusters), f"[{self._unprintable}{singles}]"]))
        return bool(new)

    def _mark(self, found: re.Match[str]) -> str:
        """Of a letter with accents, the letter is kept. If no font has that either, the next try says so."""
        kept = found[0][: len(found[0]) > 1]
        self._replaced.update(found[0].removeprefix(kept))
        return kept + MARK

    def _check_script(self, letter: str) -> None:
        script = _script(letter)
        if not script or script in self._scripts_seen:
            return
        self._scripts_seen.add(script)
        letters = [other for other in map(chr, range(sys.maxunicode // 4)) if _script(other) == script]
        samples = letters[:: len(letters) // SAMPLES + 1]
        if self._lacking(" ".join(samples)) >= set(samples):
            name = "Chinese, Japanese or Korean" if script in CJK else script.title()
            package = "fonts-noto-cjk" if script in CJK else "fonts-noto-core"
            raise JobFailed(
                f"No font on this machine has {name} letters, such as {letter}. Install the system's Noto fonts"
                f" ({package} on Debian and Ubuntu), or name a folder of fonts in ONBEAT_FONT_FOLDERS.",
                permanent=True,
            )


def _script(character: str) -> str:
    """The first word of a letter's name, such as THAI. Empty for a symbol, or a decorative form of another letter."""
    if unicodedata.category(character) not in ("Lo", "Lu", "Ll") or unicodedata.decomposition(character)[:1] == "<":
        return ""
    return unicodedata.name(character, "").partition(" ")[0]
