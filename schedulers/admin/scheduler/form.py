"""The scheduler's form. It turns tabs and boxes into the fields that `schedules.create` takes, which checks them."""

from datetime import time
from functools import cache
from typing import NamedTuple
from zoneinfo import available_timezones

from django import forms
from django.contrib.auth import get_user_model
from django.http import QueryDict

from schedulers import permissions
from schedulers.admin.conditional import Conditional, Entries, fingerprint, only, tabs
from schedulers.admin.fields import JSONArea, LocalTime, Suggesting, Words, code, pick
from schedulers.admin.scheduler import conditions
from schedulers.conf import TIMEZONE
from schedulers.models import TARGETS, Calendar, ConcurrencyLimit, Reminder, Report, Scheduler, Worker
from schedulers.operations import preview, schedules
from schedulers.operations.fields import SchedulerFields
from schedulers.planning import status as statuses
from schedulers.text.wording import counted
from schedulers.timing import forms as simple_forms
from schedulers.timing.days import WEEKDAYS

STARTS = {
    "cron": "Cron",
    "minute": "Minutes",
    "hour": "Hourly",
    "day": "Daily",
    "week": "Weekly",
    "month": "Monthly",
    "once": "Once",
    "triggers": "Triggers",
    "always": "Always on",
    "hand": "By hand",
}
RECURRING = "starts=cron minute hour day week month"
UNTRIGGERED = f"{RECURRING} once always hand"
TIMES = ("date_time", "start_at", "end_at", "paused_until")
#: Each choice of the box `duplicates`, as a value of `unique`. The choice "some" takes a list from another box.
UNIQUE = {"": None, "allow": False, "all": True}
#: The folded sections: each one's title, what it holds in a few words, and its fields.
SECTIONS = (
    (
        "Window and calendar",
        "start, end, holidays, jitter, missed slots",
        "start_at end_at paused_until max_runs also_at missed calendar closed_day jitter",
    ),
    (
        "Retries and timeouts",
        "3 retries unless set",
        "max_retries retry_delay retry_backoff retry_cap retry_jitter timeout stuck_after",
    ),
    ("Queue and overlap", "priority, concurrency limit", "overlap queue priority concurrency_limit"),
    (
        "Flow control",
        "key, concurrency, rate, duplicates, expiry",
        "key concurrency rate duplicates unique debounce expires",
    ),
    ("App and owner", "development or production", "app stage user_id_created"),
)


class Fold(NamedTuple):
    title: str
    hint: str
    fields: list[forms.BoundField]
    is_open: bool


def _text(label: str, help_text: str = "", widget: forms.Widget | None = None) -> forms.CharField:
    return forms.CharField(label=label, required=False, help_text=help_text, widget=widget)


def _number(label: str, help_text: str = "", hint: str = "", whole: bool = False) -> forms.Field:
    kind = forms.IntegerField if whole else forms.FloatField
    return kind(label=label, required=False, help_text=help_text, widget=forms.NumberInput({"placeholder": hint}))


def _choice(label: str, help_text: str = "", **choices: str) -> forms.ChoiceField:
    return forms.ChoiceField(label=label, required=False, help_text=help_text, choices=list(choices.items()))


class SchedulerForm(Conditional, forms.Form):
    seen = forms.CharField(widget=forms.HiddenInput, required=False)
    name = _text("Name", "Optional. Commands accept it in place of the id.")
    description = _text("Description", widget=forms.Textarea({"rows": 1}))
    status = forms.BooleanField(label="Enabled", required=False)

    kind = tabs("Kind", {kind: kind.capitalize() for kind in TARGETS})
    report = only("kind=report", pick(Report, required=True))
    worker = only("kind=worker", pick(Worker, required=True))
    reminder = only("kind=reminder", pick(Reminder, required=True))
    steps = only("kind=worker", Words(label="Only these steps", example="All of them"))
    params = JSONArea(
        label="Params",
        rows=4,
        example='{"day": "{{yesterday}}"}',
        help_text="Templates such as {{date}}, {{yesterday}} and {{slot}} are filled in for each run.",
    )

    starts = tabs("When", STARTS)
    schedule = only(
        "starts=cron",
        forms.CharField(
            label="Cron expression",
            help_text="Unix or Quartz, or such as @daily and @every 90s.",
            widget=forms.TextInput(code(placeholder="0 8 * * MON-FRI")),
        ),
    )
    minute = only("starts=hour", forms.IntegerField(label="At minute", min_value=0, max_value=59))
    interval = only(
        "starts=minute",
        forms.TypedChoiceField(
            label="Every", coerce=int, choices=[(n, counted(n, "minute")) for n in simple_forms.INTERVALS]
        ),
    )
    weekday = only(
        "starts=week",
        forms.MultipleChoiceField(
            label="On",
            choices=[(day.lower(), day[:3]) for day in (*WEEKDAYS[1:], WEEKDAYS[0])],
            widget=forms.CheckboxSelectMultiple,
        ),
    )
    day = only(
        "starts=month",
        forms.IntegerField(label="On day", min_value=1, max_value=31, help_text="Or the last day of a shorter month."),
    )
    time = only(
        "starts=day week month", forms.TimeField(label="At", widget=forms.TimeInput({"type": "time"}, format="%H:%M"))
    )
    date_time = only("starts=once", LocalTime(label="Date and time", required=True))
    timezone = _text("Time zone", "Every time on this form is in it.", Suggesting(cache(available_timezones)))
    trigger_mode = only("starts=triggers", _choice("Run when", **{"and": "All are met", "or": "Any one is met"}))
    valid_for = only("starts=triggers", _number("A met condition lasts (s)", hint="Automatic"))
    once_per_period = only("starts=triggers", forms.BooleanField(label="At most one run a deadline", required=False))

    start_at = LocalTime(label="Not before")
    end_at = LocalTime(label="Not after")
    paused_until = LocalTime(label="Paused until")
    max_runs = _number("Largest number of runs", hint="No limit", whole=True)
    also_at = only(RECURRING, LocalTime(label="Also run once at"))
    missed = _choice("After an outage", latest="Run the newest slot", all="Run every slot", skip="Run none")
    calendar = only(UNTRIGGERED, pick(Calendar, label="Business calendar"))
    closed_day = only(
        UNTRIGGERED, _choice("On a closed day", skip="Skip", next="Next open day", previous="Previous open day")
    )
    jitter = only(UNTRIGGERED, _number("Jitter (s)", "Start up to this late, to spread a pile-up."))

    max_retries = _number("Retries", hint="The handler's, or 3", whole=True)
    retry_delay = _number("First delay (s)", hint="The handler's, or 30")
    retry_backoff = _number("Backoff factor", hint="The handler's, or 2")
    retry_cap = _number("Longest delay (s)")
    retry_jitter = _number("Retry jitter", "A share of the delay, from 0 to 1.")
    timeout = _number("Timeout (s)", "The run is then stopped.")
    stuck_after = _number("Stuck after (s)", "The run is then flagged, and goes on.")

    overlap = _choice(
        "If the last run is unfinished",
        skip="Skip this one",
        queue="Wait for it",
        allow="Run both",
        replace="Cancel it",
    )
    queue = _text("Queue")
    priority = _number("Priority", "Higher runs first.", whole=True)
    concurrency_limit = pick(ConcurrencyLimit)

    key = _text("Key", "The param whose value groups runs, such as tenant. Groups take turns.")
    concurrency = _number("Concurrency", "At most this many runs at once, for each key.", whole=True)
    rate = _text("Rate", "At most this many starts for each key, such as 10/s. Units: s, m, h or d.")
    duplicates = _choice(
        "Unique",
        "A request returns the unstarted run that is like it.",
        **{"": "The handler's, or no", "allow": "No", "all": "By all params", "some": "By some params"},
    )
    unique = only("duplicates=some", Words(label="Unique by", example="document, tenant"))
    debounce = _number("Debounce (s)", "As unique, and each request puts the start off by this long.")
    expires = _number("Expires after (s)", "A run that has not started this long after it was due is skipped.")

    app = _text("App", "Groups schedulers, for lists and for step triggers.")
    stage = _choice("Stage", "In development it runs by hand only.", production="Production", development="Development")
    user_id_created = pick(get_user_model(), label="Owner", help_text="Hears of its dead letters.")

    def __init__(self, data: QueryDict | None, source: Scheduler, user: permissions.User, lookup_url: str) -> None:
        """`source` is the scheduler to edit, or one that is not stored, to start from."""
        super().__init__(data)
        self.source = source
        self.initial = self.shown(source)
        self.fields["timezone"].widget.attrs["placeholder"] = TIMEZONE()
        if not permissions.SUPERUSER.held_by(user):
            del self.fields["user_id_created"]
        stored = source.triggers if isinstance(source.triggers, list) else []
        rows = [row for row in stored if isinstance(row, dict)]
        self.triggers = Entries.of(conditions.ConditionForm, "triggers", data, rows, lookup_url=lookup_url)

    def shown(self, source: Scheduler) -> dict[str, object]:
        values = {**schedules.values_of(source), "triggers": source.triggers}
        shown = {name if name in self.fields else name.removesuffix("_id"): value for name, value in values.items()}
        shown |= {name: int(value) for name, value in shown.items() if isinstance(value, float) and value.is_integer()}
        shown |= {name: LocalTime.shown(getattr(source, name), source.zone_name) for name in TIMES}
        shown |= {"minute": 0, "time": time(8), "weekday": ["monday"], "day": 1, "interval": 15}
        shown["also_at"] = shown["date_time"] if source.schedule else None
        shown["duplicates"] = next((choice for choice, value in UNIQUE.items() if source.unique is value), "some")
        shown["unique"] = source.unique if shown["duplicates"] == "some" else None
        # A one-time scheduler that has fired is shown as enabled, so that a new date will run.
        shown["status"] = source.status or statuses.is_spent(source)
        shown["seen"] = fingerprint(values) if source.pk else ""
        shown["kind"] = next((kind for kind in TARGETS if values[f"{kind}_id"]), "worker")
        marks = {
            "always": source.stay_alive,
            "cron": source.schedule,
            "once": source.date_time,
            "triggers": source.triggers,
        }
        # A blank form opens on the cron tab. A duplicate has no id either, so `_state.adding` tells them apart.
        unmarked = "cron" if source._state.adding else "hand"
        shown["starts"] = next((tab for tab, mark in marks.items() if mark), unmarked)
        if simple := preview.form_of(source):
            shown |= {"starts": simple.unit, "interval" if simple.unit == "minute" else "minute": simple.minute}
            if simple.hour is not None:
                shown["time"] = time(simple.hour, simple.minute)
            if simple.day:
                shown["weekday" if simple.unit == "week" else "day"] = simple.day
        return shown

    def values(self) -> dict[str, object]:
        """Every field of the scheduler. One that is empty, or does not apply, has its default."""
        values = self.typed()
        values["params"] = self.whole_params()
        if self.cleaned_data["starts"] == "triggers":
            values["triggers"] = [conditions.entry(row) for row in self.triggers.kept()]
            if not values["triggers"]:
                raise forms.ValidationError({"triggers": "Add at least one condition."})
        if self.cleaned_data.get("unique") == []:
            raise forms.ValidationError({"unique": "Name at least one param."})
        if values["status"] and statuses.is_spent(self.source):
            # The operation switches it on only if it has been given a new time.
            del values["status"]
        if "user_id_created" not in self.fields:
            del values["user_id_created"]
        elif values["user_id_created"] is not None:
            values["user_id_created"] = str(values["user_id_created"])
        return values

    def typed(self) -> dict[str, object]:
        """As much as can be read, even while the form has errors."""
        typed = dict(self.cleaned_data)
        starts = typed.get("starts")
        typed["date_time"] = typed.get("date_time") or typed.get("also_at")
        typed["stay_alive"] = starts == "always"
        typed.setdefault("unique", UNIQUE.get(typed.get("duplicates", "")))
        if "interval" in typed:
            typed["every"] = {"unit": starts, "interval": typed["interval"]}
        elif "minute" in typed:
            typed["every"] = {"unit": starts, "minute": typed["minute"]}
        elif "time" in typed:
            days = typed.get("weekday") or [typed.get("day")]
            day = {"day": days if len(days) > 1 else days[0]} if starts != "day" else {}
            typed["every"] = {"unit": starts, **day, "time": f"{typed['time']:%H:%M}"}
        if "every" in typed and simple_forms.read(typed["every"]) == preview.form_of(self.source):
            typed["every"] = self.source.every
        for name in TIMES:
            # The box holds neither fractions nor which of a repeated hour is meant, so an untouched time is kept.
            if typed.get(name) == self.initial[name] and typed.get("timezone") == self.source.timezone:
                typed[name] = getattr(self.source, name)
        values = {}
        for name, field in SchedulerFields.model_fields.items():
            value = typed.get(name, typed.get(name.removesuffix("_id")))
            values[name] = field.default if value in (None, "", []) else getattr(value, "pk", value)
        return values

    def whole_params(self) -> object:
        return {} if self.cleaned_data["params"] is None else self.cleaned_data["params"]

    @property
    def places(self) -> dict[str, str]:
        """Where the form shows an error about each of these fields."""
        starts = self.data.get("starts", "")
        when = {"cron": "schedule", "hour": "minute", "once": "date_time"}.get(starts, "starts")
        date = "date_time" if starts == "once" else "also_at"
        return {"every": when, "schedule": when, "date_time": date, "stay_alive": "starts", "triggers": "starts"}

    def sections(self) -> list[Fold]:
        """Each folded section, and whether it starts open: it does if it has an error or a value that was set."""
        blank = {**self.shown(Scheduler()), "user_id_created": self.initial["user_id_created"]}
        found = []
        for title, hint, names in SECTIONS:
            fields = [self[name] for name in names.split() if name in self.fields]
            found.append(Fold(title, hint, fields, any(f.errors or f.initial != blank[f.name] for f in fields)))
        return found

    def delivery_fields(self) -> list[forms.BoundField]:
        """Ordinary fields for parts of `params`."""
        return []

    def commands(self) -> list[str]:
        """The command lines that a run would have, as far as the form can be read."""
        return []
