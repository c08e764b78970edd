"""The box in which params are edited for a run or a retry."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from django import forms
from django.http import HttpRequest, QueryDict

from schedulers import permissions
from schedulers.admin.fields import JSONArea
from schedulers.admin.pages import actor
from schedulers.operations import schedules
from schedulers.operations.param_edits import Edit
from schedulers.text import json_input
from schedulers.text.json_types import JsonObject


class ParamsForm(forms.Form):
    params = JSONArea(rows=12, help_text="It runs with these params and no others.")
    on_scheduler = forms.BooleanField(
        label="Make the same change to the scheduler", required=False, help_text="Its later runs then get it too."
    )
    #: What the box began with. The stored params may have changed since, and that is no part of the user's edit.
    shown = forms.CharField(widget=forms.HiddenInput, required=False)

    def __init__(self, data: QueryDict | None, params: object) -> None:
        super().__init__(data, initial={"params": params, "shown": json.dumps(params)})

    def clean_params(self) -> JsonObject:
        typed = self.cleaned_data["params"]
        if not isinstance(typed, dict | None):
            raise forms.ValidationError("Must be a JSON object.")
        return typed or {}

    def clean_shown(self) -> object:
        try:
            return json_input.read(self.cleaned_data["shown"], "text")
        except forms.ValidationError:
            # Plain SQL can store what the reader refuses, and this form is a way to correct it.
            return self.initial["params"]

    @property
    def edit(self) -> Edit:
        return Edit(self.cleaned_data["params"], self.cleaned_data["shown"])

    @contextmanager
    def applying(self, request: HttpRequest, scheduler_id: int | None) -> Iterator[None]:
        """Changes the scheduler if that was asked for, unless the run or the retry inside the block is refused."""
        permissions.check_run(request.user, self.edit)
        if not self.cleaned_data["on_scheduler"]:
            yield
            return
        # Checked first and stored last, since one transaction around thousands of retries would hold up all others.
        scheduler, by = schedules.get(scheduler_id or 0), actor(request)
        schedules.check_params_edit(scheduler, self.edit, by=by)
        yield
        schedules.edit_params(scheduler, self.edit, by=by)
