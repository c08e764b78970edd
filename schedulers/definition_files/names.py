"""Files refer to things by name, and the database by id."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import TYPE_CHECKING, NamedTuple

from schedulers.errors import invalid

if TYPE_CHECKING:
    from schedulers.definition_files.sections import Section


#: A row's id. A host project's users may have text ones.
Key = int | str


class Reference(NamedTuple):
    #: The field that holds the id.
    column: str
    #: Where the name is defined.
    section: str


#: By the field that holds the name in a file.
References = Mapping[str, Reference]


class Index:
    """The names of one section's rows, all read at once."""

    def __init__(self, names: Mapping[int, str]) -> None:
        self.names: dict[Key, str] = dict(names.items())
        self.ids = {name: pk for pk, name in self.names.items()}

    def add(self, pk: Key, name: str) -> None:
        self.names[pk], self.ids[name] = name, pk

    def id_of(self, name: str) -> Key | None:
        return self.ids.get(name)

    def name_of(self, pk: object) -> str | None:
        with suppress(ValueError):
            return self.names.get(int(str(pk))) if str(pk).isdecimal() else None
        return None


class Names:
    def __init__(self, sections: Mapping[str, "Section"]) -> None:
        self.sections = sections
        #: The ids that have been written as names, by section.
        self.mentioned: dict[str, set[Key | None]] = defaultdict(set)
        self._indexes: dict[str, Index] = {}

    def __getitem__(self, section: str) -> Index:
        if section not in self._indexes:
            self._indexes[section] = self.sections[section].index()
        return self._indexes[section]

    def id_of(self, section: str, name: object, field: str) -> Key:
        if isinstance(name, bool) or not isinstance(name, str | int):
            raise invalid(field, f"Must be a name, and {section} is the section that defines one.")
        if (pk := self[section].id_of(str(name))) is None:
            close = get_close_matches(str(name), self[section].ids, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise invalid(field, f"There is no {self.sections[section].noun} named {name!r}.{hint}")
        return pk

    def name_of(self, section: str, pk: object) -> str | None:
        if (name := self[section].name_of(pk)) is not None:
            self.mentioned[section].add(self[section].id_of(name))
        return name

    def to_ids(self, values: Mapping[str, object], references: References) -> dict[str, object]:
        found = dict(values)
        for field, (column, section) in references.items():
            if (name := found.pop(field, None)) is not None:
                if found.get(column) is not None:
                    raise invalid(field, f"Give {field} or {column}, not both.")
                found[column] = self.id_of(section, name, field)
        return found

    def to_names(self, values: Mapping[str, object], references: References) -> dict[str, object]:
        """An id that names nothing stays as it is."""
        columns = {column: (field, section) for field, (column, section) in references.items()}
        found = {}
        for column, value in values.items():
            name = self.name_of(columns[column][1], value) if column in columns else None
            found[column if name is None else columns[column][0]] = value if name is None else name
        return found
