"""An edit of one set of params, carried over to others: to other runs', or to their scheduler's."""

from collections.abc import Mapping
from dataclasses import dataclass

from schedulers.models.columns import json_text
from schedulers.text.json_types import JsonObject

#: A new key with a removed key's value counts as a rename, unless the value is one of these.
COMMON = ("true", "false", "null", "0", "1", '""', "[]", "{}")


@dataclass(frozen=True)
class Edit:
    after: JsonObject
    #: What was edited. With None, `after` replaces any params whole.
    before: JsonObject | None = None

    def onto(self, params: object) -> JsonObject:
        """What the edit left alone stays as it is in `params`, at any depth, such as a template or another date."""
        if not (isinstance(self.before, dict) and isinstance(self.after, dict) and isinstance(params, dict)):
            return self.after
        removed = [key for key in self.before if key not in self.after]
        # A key that the edit only renamed keeps the value that it has in `params`.
        renamed = {json_text(self.before[key]): params[key] for key in removed if key in params}
        renamed = {text: value for text, value in renamed.items() if text not in COMMON}
        edited = {key: value for key, value in params.items() if key not in removed}
        for key, value in changed(self.before, self.after).items():
            if key in self.before:
                edited[key] = Edit(self.after[key], self.before[key]).onto(params.get(key))
            else:
                edited[key] = renamed.get(json_text(value), value)
        return edited


def changed(before: Mapping[str, object], after: Mapping[str, object]) -> dict[str, object]:
    """The top-level keys that are new, or have another value."""
    # As text, because 1 equals true in Python.
    return {
        key: value for key, value in after.items() if key not in before or json_text(value) != json_text(before[key])
    }
