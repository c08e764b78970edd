"""Defining a worker: what it runs, alone or as steps."""

import shlex
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from schedulers import permissions
from schedulers.admin.conditional import Conditional, Entries, only, tabs
from schedulers.admin.definitions import DefinitionForm, DefinitionPages
from schedulers.admin.fields import JSONArea, Suggesting, Words, code
from schedulers.admin.pages import WRITE, Route
from schedulers.models import Worker
from schedulers.models.worker import ACTIONS, APPLIES_TO
from schedulers.text.json_types import JsonObject
from workers.admin import command_lines
from workers.admin.command_lines import CommandLine
from workers.jobs import handlers

RUNS = {"command": "Command", "handler": "Handler", "task": "Celery task", "management_command": "Management command"}


class ActionForm(Conditional, forms.Form):
    command = only("runs=command", CommandLine("python sync.py --full", help_text="Quoted as in a shell."))
    shell = only(
        "runs=command",
        forms.BooleanField(
            label="Run it in a shell",
            required=False,
            help_text="For pipes, redirection, variables or several commands. It stops at the first that fails.",
        ),
    )
    handler = only(
        "runs=handler",
        forms.CharField(widget=Suggesting(handlers.registered.keys), help_text="The name given to @handler."),
    )
    task = only("runs=task", forms.CharField(label="Celery task", help_text="Its registered name."))
    management_command = only("runs=management_command", CommandLine("clearsessions"))

    def clean_command(self) -> list[str]:
        if self["shell"].data:
            return command_lines.in_shell(self.cleaned_data["command"])
        remedy = "Tick “Run it in a shell”, or put that part in single quotes."
        return command_lines.split(self.cleaned_data["command"], remedy)

    def clean_management_command(self) -> list[str]:
        return command_lines.split(self.cleaned_data["management_command"], "Put that part in single quotes.")


class StepForm(ActionForm):
    name = forms.CharField()
    runs = forms.ChoiceField(choices=list(RUNS.items()), initial="command")
    field_order = ("name", "runs")


class WorkerForm(ActionForm, DefinitionForm[Worker]):
    runs = tabs("It runs", {**RUNS, "steps": "Steps"})
    secrets = Words(example="API_KEY, DB_PASSWORD", help_text="Variables of the Celery worker, masked in logs.")
    no_retry_exit_codes = Words(label="Exit codes that are not retried", example="2, 64")
    env = JSONArea(
        label="Environment", rows=3, example='{"REGION": "eu"}', help_text="It is shown, so put no secret here."
    )
    stdin = forms.CharField(label="Standard input", required=False, strip=False, widget=forms.Textarea(code(rows=2)))
    places = {"steps": "runs"}

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.initial = {**self.initial, "runs": self.instance.runs or "command"} | command_lines.shown(
            self.instance.command
        )
        self.fields["cwd"].label = "Working folder"
        for name, actions in APPLIES_TO.items():
            only(f"runs=steps {' '.join(actions)}", self.fields[name])
        stored = self.instance.steps if isinstance(self.instance.steps, list) else []
        self.steps = Entries.of(
            StepForm, "steps", self.data, [_shown(step) for step in stored if isinstance(step, dict)]
        )

    def clean_no_retry_exit_codes(self) -> list[int]:
        return [forms.IntegerField().clean(word) for word in self.cleaned_data["no_retry_exit_codes"]]

    def built(self) -> Worker:
        worker = super().built()
        worker.steps = None
        worker.secrets, worker.no_retry_exit_codes = worker.secrets or None, worker.no_retry_exit_codes or None
        if self.cleaned_data["runs"] == "steps":
            worker.steps = [{"name": row["name"], row["runs"]: row[str(row["runs"])]} for row in self.steps.kept()]
            if not worker.steps:
                raise forms.ValidationError("Add at least one step.")
        if not worker.uses("pass_params"):
            worker.pass_params = self.instance.pass_params
        return worker


def _shown(step: JsonObject) -> dict[str, object]:
    runs = next((action for action in ACTIONS if step.get(action)), "command")
    return {**step, "runs": runs} | command_lines.shown(step.get("command"))


class WorkerPages(DefinitionPages[Worker]):
    routes = (*DefinitionPages.routes, Route("preview/", "preview", permissions.SUPERUSER, WRITE))
    form = WorkerForm
    form_template = "worker"
    fields = ("name", *ACTIONS, "cwd", "secrets", "no_retry_exit_codes", "env", "stdin", "pass_params", "params_schema")
    list_display = ("name", "type", "does")

    def preview_page(self, request: HttpRequest) -> HttpResponse:
        """The command lines that the form would run, as far as it can be read."""
        form: Any = self.get_form(request)(request.POST)
        form.is_valid()
        passes, lines = form.cleaned_data.get("pass_params", False), []
        for action in form.steps if form.cleaned_data.get("runs") == "steps" else [form]:
            if action["command"].data and not action.data.get(action.add_prefix("DELETE")):
                refusal = " ".join(action.errors.get("command", ()))
                command = action.cleaned_data.get("command")
                lines.append((command and command_lines.as_run(command, {}, "ID", pass_params=passes), refusal))
        return TemplateResponse(request, "onbeat/admin/parts/command_lines.html", {"lines": lines, "passes": passes})

    def type(self, worker: Worker) -> str:
        return RUNS.get(worker.runs, "Steps")

    @admin.display(description="runs")
    def does(self, worker: Worker) -> str:
        action = " → ".join(worker.step_names) if worker.runs == "steps" else getattr(worker, worker.runs, "")
        return shlex.join(map(str, action)) if isinstance(action, list) else action
