"""Reading JSON and YAML files leniently, and without YAML 1.1's surprises, such as `no` for false."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from schedulers.definition_files.trees import Builder, FileError, Object
from schedulers.text import json_input

LARGEST = 50 * 1024 * 1024
JSON_SUFFIXES = (".json", ".jsonc")
SUFFIXES = (*JSON_SUFFIXES, ".yaml", ".yml")

# YAML reads a leading *, @ or { as syntax. Where it can only be an expression, a glob or a template, a noncharacter
# stands in for it while the text is parsed.
RESERVED = re.compile(r"(?<=[:-] )( *)(\*(?![\w-]+ *(?:$|[,#\]}]))|@|\{(?=\{))", re.MULTILINE)
STAND_INS = {"*": "\ufdd0", "@": "\ufdd1", "{": "\ufdd2"}
RESTORED = str.maketrans({stand_in: mark for mark, stand_in in STAND_INS.items()})
# YAML 1.2, less leading zeros. By 1.1, 8:30 would be 510, `no` false, 010 eight and 2030-01-01 not JSON at all.
WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][-+][0-9]{1,3})?")
#: What is under these keys is text, however it is spelled.
TEXT = {
    *("command", "management_command", "env", "stdin", "name", "description", "app", "queue", "time", "step"),
    *("subject", "message", "pattern", "marker"),
}
#: The keys under these are the user's own.
FREE_FORM = {"params", "params_schema"}


def text_of(path: str, errors: str = "strict") -> str:
    """With plain line ends."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(LARGEST + 1)
        if len(content) > LARGEST:
            raise FileError(path, None, f"Larger than the limit of {LARGEST // 2**20} MB.")
        return re.sub("\r\n?", "\n", json_input.decode(content, errors))
    except OSError as error:
        raise FileError(path, None, f"{error.strerror}.") from None
    except json_input.BadJSON as error:
        raise FileError(path, error.line, str(error)) from None


def documents(path: str) -> list[object]:
    if not (text := text_of(path)).strip():
        raise FileError(path, None, "It is empty.")
    builder = Builder(path)
    (_read_json if path.lower().endswith(JSON_SUFFIXES) else _read_yaml)(text, builder)
    return [document for document in builder.documents if document is not None]


def _read_json(text: str, builder: Builder) -> None:
    _parsed(text, builder)
    for token, line, _ in json_input.tokens(text):
        if token in ("{", "["):
            builder.open(Object() if token == "{" else [], line)
        elif token in ("}", "]"):
            builder.close()
        else:
            builder.add(token[1:-1] if token[0] == '"' and "\\" not in token else json.loads(token), line)


def _parsed(text: str, builder: Builder, line: int = 1) -> object:
    """The value of JSON text that starts on the given line."""
    try:
        return json_input.parse(text)
    except json_input.BadJSON as error:
        raise FileError(builder.path, line + error.line - 1, str(error)) from None


def _read_yaml(text: str, builder: Builder) -> None:
    text = RESERVED.sub(lambda found: found[1] + STAND_INS[found[2]], text)
    try:
        for event in yaml.parse(text, yaml.CSafeLoader):
            _take(event, builder)
    except yaml.MarkedYAMLError as error:
        assert error.problem_mark
        line, column = error.problem_mark.line, error.problem_mark.column
        tabbed = re.match(r" *\t", "".join(text.split("\n")[line : line + 1]))
        hint = " Indent with spaces, not tabs." if tabbed else ""
        hint += " Put text that holds ': ' in quotes." if "mapping values" in str(error.problem) else ""
        hint += " The file has a no-break space, which YAML does not take for a space." if "\xa0" in text else ""
        raise FileError(builder.path, line + 1, f"Not YAML: {error.problem} at column {column + 1}.{hint}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise FileError(builder.path, line, f"Not YAML: {error.reason}.") from None


def _take(event: Any, builder: Builder) -> None:
    line = event.start_mark.line + 1
    if (tag := getattr(event, "tag", None)) not in (None, "tag:yaml.org,2002:str"):
        raise FileError(builder.path, line, f"The tag {tag} is not supported. Put text that starts with ! in quotes.")
    if isinstance(event, yaml.ScalarEvent):
        text = event.value if event.value.isascii() else event.value.translate(RESTORED)
        unquoted_value = event.implicit[0] and not builder.wants_key
        builder.add(_plain(text, builder, line) if unquoted_value else text, line, event.anchor)
    elif isinstance(event, yaml.CollectionStartEvent):
        builder.open(Object() if isinstance(event, yaml.MappingStartEvent) else [], line, event.anchor)
    elif isinstance(event, yaml.CollectionEndEvent):
        if isinstance(event, yaml.MappingEndEvent):
            builder.merge()
        builder.close()
    elif isinstance(event, yaml.AliasEvent):
        builder.repeat(str(event.anchor), line)


def _plain(text: str, builder: Builder, line: int) -> object:
    number = NUMBER.fullmatch(text)
    if not number and text.lower() not in WORDS:
        return text
    keys = builder.keys
    textual = TEXT.intersection(keys) and not FREE_FORM.intersection(keys)
    if textual and (number or WORDS[text.lower()] is not None):
        return text
    return _parsed(text, builder, line) if number else WORDS[text.lower()]


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Quoted wherever this module, and not only YAML 1.1, would read it as something else."""
        unsafe = NUMBER.fullmatch(text) or text.lower() in WORDS
        return self.represent_scalar("tag:yaml.org,2002:str", text, "'" if unsafe else "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
