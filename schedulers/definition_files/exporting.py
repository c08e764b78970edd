"""Every definition as one document that `apply` takes, and the JSON Schema of such documents."""

import operator
from functools import reduce
from typing import Any

from pydantic import ConfigDict, Field, TypeAdapter, create_model

from schedulers.definition_files import registry
from schedulers.definition_files.names import Names
from schedulers.definition_files.scheduling import IN_TRIGGERS
from schedulers.definition_files.sections import Section
from schedulers.models.columns import json_text
from schedulers.text.json_types import JsonObject
from schedulers.triggers import types


def export() -> dict[str, list[JsonObject]]:
    sections = registry.sections()
    names = Names(sections)
    # Backwards, since only the users and groups that the rest mentions are written.
    found = {key: _entries(section, names) for key, section in reversed(sections.items())}
    return {key: found[key] for key in sections if found[key] or key == "schedulers"}


def _entries(section: Section, names: Names) -> list[JsonObject]:
    """In an order that ids have no part in, so that two installations' exports can be compared."""
    entries = [section.render(row, names) for row in section.exported(names)]
    return sorted(entries, key=lambda entry: entry.get("name") or entry.get("key") or json_text(entry))


def schema() -> dict[str, object]:
    fields: dict[str, Any] = {key: section.written_fields() for key, section in registry.sections().items()}
    added: dict[str, Any] = {"triggers": (_list_of(_condition()) | None, None)}
    added["editors"] = (str, Field("", alias="$schema"))
    fields["schedulers"] = scheduler = create_model("Scheduler", __base__=fields["schedulers"], **added)
    lists: dict[str, Any] = {key: (_list_of(entry), []) for key, entry in fields.items()}
    config = ConfigDict(extra="forbid", json_schema_extra={"patternProperties": {r"^(x-|\$schema$)": {}}})
    document: Any = create_model("Sections", __config__=config, **lists)
    body = TypeAdapter(document | scheduler | _list_of(scheduler)).json_schema()
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "onbeat definitions", **body}


def _list_of(item: Any) -> Any:
    return list[item]


def _condition() -> Any:
    forms = []
    for stored in types.TYPES.values():
        named: dict[str, Any] = {}
        for name, (column, _) in IN_TRIGGERS.items():
            if column in stored.model_fields:
                named |= {name: (str | None, None), column: (int | None, None)}
        forms.append(create_model(stored.__name__, __base__=stored, **named))
    return reduce(operator.or_, forms)
