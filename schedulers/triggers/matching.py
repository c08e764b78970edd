"""`match`: a condition on the top-level keys of an event's payload, or of a job's result."""

import json
from collections.abc import Callable, Mapping


def matches(match: Mapping[str, object] | None, subject: object) -> bool:
    return matcher(match)(subject)


def matcher(match: Mapping[str, object] | None) -> Callable[[object], bool]:
    """`matches`, for trying one match on many subjects."""
    if not match:
        return lambda subject: True
    wanted = {key: spelled(value) for key, value in match.items()}
    return lambda subject: (
        isinstance(subject, dict) and all(key in subject and spelled(subject[key]) == wanted[key] for key in wanted)
    )


def spelled(value: object) -> str:
    """The same for equal JSON values. 7 and 7.0 are equal; 7 and "7" are not, nor are 1 and true."""
    whole = json.loads(json.dumps(value), parse_float=lambda text: int(n) if (n := float(text)).is_integer() else n)
    return json.dumps(whole, sort_keys=True)


def in_words(match: Mapping[str, object] | None) -> str:
    """To follow what it applies to, as in `the event paid with invoice = 7`."""
    pairs = [f"{key} = {json.dumps(value, ensure_ascii=False):.80}" for key, value in (match or {}).items()]
    return f" with {', '.join(pairs)}" if pairs else ""
