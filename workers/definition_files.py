"""This app's part in definitions as files: alert rules, and recipients by name."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from schedulers.definition_files.entries import Entry
from schedulers.definition_files.names import Key, Names, Reference
from schedulers.definition_files.scheduling import Schedulers
from schedulers.definition_files.sections import PAUSES, Context, Section
from schedulers.errors import invalid
from schedulers.models import Scheduler
from schedulers.resources import M
from schedulers.text.json_types import JsonObject
from workers.models import AlertRule

#: The keys of `deliver_to` that only a file has.
PEOPLE = {"user": Reference("user_id", "users"), "group": Reference("group_id", "groups")}
DELIVERY = ("options_interface", "delivery")


class DeliveringSchedulers(Schedulers):
    """In another installation the same id is somebody else, so a file names recipients."""

    def render(self, row: Scheduler, names: Names) -> JsonObject:
        values = super().render(row, names)
        if row.worker_id or not isinstance(params := values.get("params"), dict):
            return values
        params = _changed(params, DELIVERY, lambda delivery: _named(delivery, names))
        if "recipients" in params:
            found = [(item, names.name_of("users", item)) for item in _listed(params["recipients"])]
            params = params | {"recipients": [{"user": name} if name else item for item, name in found]}
        return values | {"params": params}

    def given(self, entry: Entry, names: Names) -> JsonObject:
        values = super().given(entry, names)
        if "worker_id" in values or not isinstance(params := values.get("params"), dict):
            return values
        params = _changed(params, DELIVERY, lambda delivery: _numbered(delivery, names, "params"))
        people = _listed(params.get("recipients"))
        if any(isinstance(item, dict) for item in people):
            people = [names.id_of("users", p.get("user"), "params") if isinstance(p, dict) else p for p in people]
            params = params | {"recipients": people}
        return values | {"params": params}

    def wanted(self, entry: Entry, row: Scheduler | None, context: Context) -> dict[str, object]:
        values = super().wanted(entry, row, context)
        if row and not row.worker_id and values["params"] != row.params:
            _keep_spelling(self, entry, row, values, ["params"], context.names)
        return values


class AlertRules(Section[AlertRule]):
    def label(self, row: AlertRule, names: Names) -> str:
        return f"{row.event} of {names.name_of('schedulers', row.scheduler_id) or 'all schedulers'}"

    def exported(self, names: Names) -> list[AlertRule]:
        # Plain SQL can delete a scheduler and leave its rules.
        rules = super().exported(names)
        return [rule for rule in rules if not rule.scheduler_id or names.name_of("schedulers", rule.scheduler_id)]

    def render(self, row: AlertRule, names: Names) -> JsonObject:
        return _named(super().render(row, names), names)

    def given(self, entry: Entry, names: Names) -> JsonObject:
        if "name" in entry.written or "key" in entry.written:
            raise invalid("name" if "name" in entry.written else "key", "Unknown field. An alert rule has no name.")
        return _numbered(super().given(entry, names), names, "deliver_to")

    def wanted(self, entry: Entry, row: AlertRule | None, context: Context) -> dict[str, object]:
        values = super().wanted(entry, row, context)
        if row:
            _keep_spelling(self, entry, row, values, ["deliver_to", "channels"], context.names)
        return values

    def match(self, entries: Sequence[Entry], context: Context) -> dict[Key, AlertRule]:
        """Rules have no names. Match an equal rule, or else one from these files with the same event and scheduler."""
        stored = AlertRule.objects.in_bulk() if entries else {}
        free: dict[Any, list[AlertRule]] = defaultdict(list)
        for _, rule in sorted(stored.items()):
            free[rule.event, rule.scheduler_id].append(rule)

        def same(entry: Entry, rule: AlertRule) -> bool:
            wanted = self.wanted(entry, rule, context)
            return all(getattr(rule, name) == value for name, value in wanted.items() if name not in PAUSES)

        def ours(entry: Entry, rule: AlertRule) -> bool:
            origin = context.origins[self.key].get(rule.pk)
            return bool(origin and context.covers(origin.source))

        for fits in (same, ours):
            for entry in (entry for entry in entries if not entry.pk):
                with entry.blamed():
                    given = self.wanted(entry, None, context)
                    candidates = free[given["event"], given["scheduler_id"]]
                    if found := next((rule for rule in candidates if fits(entry, rule)), None):
                        candidates.remove(found)
                        entry.pk = found.pk
        return stored


def _keep_spelling(
    section: Section[M], entry: Entry, row: M, values: dict[str, object], fields: list[str], names: Names
) -> None:
    """The stored row may spell the same recipients differently: a channel by its id, or one user without a list."""
    shown = section.render(row, names)
    values |= {name: getattr(row, name) for name in fields if name in shown and shown[name] == entry.written.get(name)}


def _listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _changed(value: Any, path: Sequence[str], change: Callable[[JsonObject], JsonObject]) -> Any:
    """A copy, with the object at `path` changed if there is one."""
    if not isinstance(value, dict) or (path and path[0] not in value):
        return value
    return value | {path[0]: _changed(value[path[0]], path[1:], change)} if path else change(value)


def _named(delivery: JsonObject, names: Names) -> JsonObject:
    def people(given: JsonObject) -> JsonObject:
        found = dict(given)
        for key, (column, section) in PEOPLE.items():
            # Leave out deleted users and groups, since their ids could later mean somebody else.
            if ids := _listed(found.get(column)):
                del found[column]
                found[key] = [name for pk in ids if (name := names.name_of(section, pk))]
        return found

    if channels := _listed(delivery.get("channels")):
        delivery = delivery | {"channels": [names.name_of("channels", key) or key for key in channels]}
    return _changed(delivery, ["deliver_to"], people)


def _numbered(delivery: JsonObject, names: Names, field: str) -> JsonObject:
    def people(given: JsonObject) -> JsonObject:
        found = dict(given)
        for key, (column, section) in PEOPLE.items():
            if key in found:
                ids = [names.id_of(section, name, field) for name in _listed(found.pop(key))]
                found[column] = _listed(found.get(column)) + ids
        return found

    return _changed(delivery, ["deliver_to"], people)
