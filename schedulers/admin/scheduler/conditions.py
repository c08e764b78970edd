"""One row of the Triggers tab."""

from typing import Any

from django import forms

from schedulers.admin.conditional import Conditional, only
from schedulers.admin.fields import code, connect_pickers, pick
from schedulers.models import Scheduler, Watcher

TYPES = {
    "job": "A job ends",
    "process": "A step succeeds",
    "watcher": "A file or feed arrives",
    "event": "An event is sent",
    "time": "A time comes",
}
ENDINGS = {"success": "Success", "failure": "Failure for good", "any": "Either"}


class ConditionForm(Conditional, forms.Form):
    """Its fields have the names of an entry of `triggers`."""

    type = forms.ChoiceField(label="When", choices=list(TYPES.items()), initial="job")
    scheduler_id = only("type=job process", pick(Scheduler, label="Job"))
    on = only("type=job", forms.ChoiceField(label="In", choices=list(ENDINGS.items()), initial="success"))
    app = only("type=process", forms.CharField(label="Or any job of the app", required=False))
    step = only("type=process", forms.CharField())
    watcher_id = only("type=watcher", pick(Watcher, label="Watcher", required=True))
    name = only("type=event", forms.CharField(label="Event name"))
    schedule = only("type=time", forms.CharField(label="Cron", widget=forms.TextInput(code(placeholder="0 6 * * *"))))

    def __init__(self, *, lookup_url: str, **options: Any) -> None:
        super().__init__(**options)
        connect_pickers(self, lookup_url)


def entry(values: dict[str, Any]) -> dict[str, Any]:
    # The default ending is left out, as it is when the API is used.
    return {name: getattr(v, "pk", v) for name, v in values.items() if v and (name, v) != ("on", "success")}
