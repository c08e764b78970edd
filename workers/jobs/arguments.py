"""Params as a command's arguments."""

import json
import re

from schedulers.errors import invalid
from schedulers.text.json_types import JsonObject

# Linux refuses a longer argument or variable.
LONGEST = 128 * 1024 - 1
# Programs read a first character such as -, +, @ or / as an option, and the first = as the end of the key.
KEY = re.compile(r"\w[^=\x00-\x1f\ud800-\udfff]*")
UNPASSABLE = re.compile(r"[\x00\ud800-\udfff]")


def text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def pairs(params: JsonObject) -> list[str]:
    """Each as `key=value`. Raises a ValidationError for one that cannot be passed safely."""
    found = []
    for key, value in params.items():
        if key.strip() == "scheduler_id":
            raise invalid("params", "The key 'scheduler_id' is reserved: onbeat passes it to every command.")
        if not KEY.fullmatch(key):
            rule = "it must start with a letter, a digit or _, and hold no ="
            raise invalid("params", f"The key {key!r:.80} could be misread by a command: {rule}.")
        found.append(pair := f"{key}={text(value)}")
        if UNPASSABLE.search(pair):
            raise invalid("params", f"{key}: An argument cannot hold a NUL or a lone surrogate.")
        if len(pair.encode()) > LONGEST:
            raise invalid("params", f"{key}: Larger than the limit of 128 KB for one argument.")
    return found


def added(params: JsonObject, scheduler_id: object) -> list[str]:
    """What follows a command's own arguments."""
    return [*pairs(params), f"scheduler_id={scheduler_id}"]
