"""A command as it is typed on a form, and as it will be run."""

import re
import shlex
from typing import Any

from django import forms

from schedulers.admin.fields import code
from schedulers.text.json_types import JsonObject
from workers.jobs import arguments

#: With -e, a script whose first command fails does not go on to succeed.
SHELL = ["sh", "-e", "-c"]
QUOTED = re.compile(r"""\\.|'[^']*'|"((?:\\.|[^"\\])*)\"""", re.DOTALL)
EXPANSION = r"`|\$[\w{(@*#?!$]"
SHELL_SYNTAX = re.compile(rf"[;|&<>]+|[()*\n]|{EXPANSION}|(?<!\S)[#~]|^\w+=")


class CommandLine(forms.CharField):
    """Its value is the text. A stored list of arguments is shown quoted as in a shell."""

    def __init__(self, example: str, **options: Any) -> None:
        super().__init__(widget=forms.Textarea(code(rows=2, placeholder=example)), **options)

    def to_python(self, value: object) -> str:
        return str(super().to_python(value)).replace("\r\n", "\n")

    def prepare_value(self, value: object) -> object:
        return shlex.join(map(str, value)) if isinstance(value, list) else value


def split(text: str, remedy: str) -> list[str]:
    """The arguments. What only a shell would understand is refused, since the program would get it as it is."""
    text = QUOTED.sub(lambda found: "" if found[0] == "\\\n" else found[0], text)
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise forms.ValidationError(f"{error}.") from None
    if found := SHELL_SYNTAX.search(QUOTED.sub(_unprotected, text)):
        what = "a second line" if found[0] == "\n" else "$" if found[0][0] == "$" else found[0]
        raise forms.ValidationError(f"No shell runs, so {what} has no meaning. {remedy}")
    return words


def in_shell(script: str) -> list[str]:
    # The last word is the script's $0, which leaves the params as "$@".
    return [*SHELL, script, "sh"]


def shown(command: object) -> dict[str, object]:
    """The values of the boxes `command` and `shell`."""
    if isinstance(command, list) and len(command) > len(SHELL) and command == in_shell(command[len(SHELL)]):
        return {"command": command[len(SHELL)], "shell": True}
    return {"command": command}


def as_run(command: list[str], params: JsonObject, scheduler_id: object, *, pass_params: bool) -> str:
    return shlex.join([*command, *arguments.added(params, scheduler_id)] if pass_params else command)


def _unprotected(quoted: re.Match[str]) -> str:
    """What a shell would still act on in a quoted part: only an expansion between double quotes."""
    expansion = re.search(EXPANSION, re.sub(r"(?s)\\.", "_", quoted[1] or ""))
    return expansion[0] if expansion else "_"
