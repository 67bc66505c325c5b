"""YAML front matter.

keepfs writes a small subset, one `key: value` a line, and reads that subset back without a YAML library,
which is ten times faster. Anything else that a person writes goes to PyYAML.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.model import limits

_FENCES = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_OPENING = re.compile(r"\s*---[ \t]*(?:\n\s*(?:[\w-]+:|[\w-]*\Z)|\Z)")
_WORD = r"[A-Za-z][A-Za-z0-9_./-]*"
_NUMBER = r"\d+(?:\.\d+)?"
_TIME = r"\d{4}-\d\d-\d\dT[\d:.]+Z"
_QUOTED = r'"[ !#-\[\]-~]*"'
_PLAIN = re.compile(f"{_WORD}|{_TIME}", re.ASCII)
_ITEM = f"(?:{_WORD}|{_QUOTED})"
_SIMPLE_LINE = re.compile(
    rf"^([a-z_]+): (?:({_WORD}|{_TIME}|{_NUMBER})|({_QUOTED})|\[({_ITEM}(?:, {_ITEM})*)\])$", re.MULTILINE | re.ASCII
)
_LIST_ITEM = re.compile(_ITEM)
_to_json = json.JSONEncoder(ensure_ascii=False).encode
_NOT_STRINGS = {"true", "false", "yes", "no", "on", "off", "null", "y", "n"}
# JSON leaves these as they are, but YAML reads them as line breaks or refuses them.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def render(fields: Mapping[str, Any], body: str) -> str:
    head = "".join([f"{key}: {_value(value)}\n" for key, value in fields.items()])
    _check_size(head)
    return f"---\n{head}---\n{body}\n"


def _check_size(head: str) -> None:
    limits.check_size("The front matter", head, limits.FRONT_MATTER_BYTES, "Move long values into the text.")


def _value(value: Any) -> str:
    if type(value) in (int, float):
        return repr(value)
    if type(value) is list and type(value[0]) is str:
        return f"[{', '.join(map(_value, value))}]"
    if type(value) is str and _PLAIN.fullmatch(value) and value.lower() not in _NOT_STRINGS:
        return value
    quoted = _to_json(value)
    return quoted if quoted.isprintable() else _UNPRINTABLE.sub(lambda char: f"\\u{ord(char[0]):04x}", quoted)


def parse(text: str) -> tuple[dict[str, Any], str]:
    """The fields and the body. Scalars stay strings, so that `id: 1e5` and `tags: [no]` mean what they say."""
    fenced = _FENCES.match(text)
    if not fenced:
        if _OPENING.match(text):
            raise InvalidInputError(
                "Its front matter never ends, so the file may be cut short. Restore it, or add the closing ---."
            )
        return {}, text
    head = fenced[1]
    _check_size(head)
    fields = _parse_simple(head)
    if fields is None:
        fields = _parse_yaml(head, first_line=text.count("\n", 0, fenced.start(1)) + 1)
    if isinstance(fields, dict):
        return fields, text[fenced.end() :]
    return {}, text  # prose between two horizontal rules


def _parse_simple(head: str) -> dict[str, Any] | None:
    fields: dict[str, Any] = {}
    for key, plain, quoted, items in _SIMPLE_LINE.findall(head):
        if plain.lower() == "null":
            return None
        fields[key] = [item.strip('"') for item in _LIST_ITEM.findall(items)] if items else plain or quoted[1:-1]
    return fields if len(fields) == head.count("\n") else None


def _parse_yaml(head: str, first_line: int) -> Any:
    import yaml

    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        _check_shape(yaml.parse(head, loader))
        fields = yaml.load(head, loader) or {}
    except yaml.YAMLError as error:
        mark = getattr(error, "context_mark", None) or getattr(error, "problem_mark", None)
        where = f" at line {mark.line + first_line}" if mark else ""
        cause = getattr(error, "problem", None) or "a control character"
        raise InvalidInputError(f"Its front matter is not valid YAML{where}: {cause}. Fix or quote that.") from None
    if isinstance(fields, dict):
        for key, raw in re.findall(r"(?m)^([\w-]+):[ \t]+(null|~|\{.*\})[ \t]*$", head):
            fields[key] = _typed(raw, fields.get(key))
    return fields


def _typed(raw: str, as_strings: Any) -> Any:
    """A value written as JSON keeps its numbers and booleans."""
    try:
        return json.loads("null" if raw == "~" else raw)
    except ValueError:
        return as_strings


def _check_shape(events: Any) -> None:
    """Refuse what would exhaust the stack or the memory, before anything is built."""
    import yaml

    depth = 0
    for event in events:
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > limits.NESTING + 2:
            raise InvalidInputError(f"Its front matter is nested more than {limits.NESTING} deep. Flatten it.")
        if isinstance(event, yaml.AliasEvent):
            raise InvalidInputError("Its front matter uses a YAML alias. Write the value out, or quote it.")
