"""Read JSON with comments and trailing commas, and know where each value is in the text."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import Any, NoReturn

from keepfs.errors import InvalidInputError

_BLANK = re.compile(r"(?>[ \t\r\n]+|//[^\r\n]*|/\*.*?\*/)*+", re.DOTALL)
_SCALAR = re.compile(r'"(?>[^"\\\n]|\\.)*+"|[-+.\w]+')
_CLOSERS = {"{": "}", "[": "]"}
_NESTING = 100


@dataclass
class Node:
    data: Any
    start: int
    end: int
    lead: int
    """Where its key starts or, in a list, the value itself."""
    key: str | int = 0
    comma: int | None = None
    children: list[Node] = field(default_factory=list)

    def child(self, key: str | int) -> Node | None:
        """Of two with one name, the last, which is the one that hosts read."""
        return next((child for child in reversed(self.children) if child.key == key), None)


def is_blank(text: str) -> bool:
    return _skip(text, 0) == len(text)


def parse(text: str) -> Node:
    root = _value(text, _skip(text, 0), 0)
    if (rest := _skip(text, root.end)) < len(text):
        _fail(text, rest, "the end of the file")
    return root


def _skip(text: str, at: int) -> int:
    blank = _BLANK.match(text, at)
    return blank.end() if blank else at


def _value(text: str, start: int, depth: int) -> Node:
    if text[start : start + 1] in _CLOSERS:
        if depth > _NESTING:
            _fail(text, start, f"at most {_NESTING} levels of nesting")
        return _container(text, start, depth)
    token = _SCALAR.match(text, start)
    try:
        data = json.loads(token[0] if token else "")
    except ValueError:
        _fail(text, start, "a value")
    return Node(data, start, token.end() if token else start, start)


def _container(text: str, start: int, depth: int) -> Node:
    closer, children = _CLOSERS[text[start]], list[Node]()
    at = _skip(text, start + 1)
    while not text.startswith(closer, at):
        lead, key = at, len(children)
        if closer == "}":
            if not text.startswith('"', at):
                _fail(text, at, "a name in double quotes, or }")
            name = _value(text, at, depth)
            key, at = name.data, _skip(text, name.end)
            if not text.startswith(":", at):
                _fail(text, at, "a colon")
            at = _skip(text, at + 1)
        child = _value(text, at, depth + 1)
        child.lead, child.key, at = lead, key, _skip(text, child.end)
        children.append(child)
        if text.startswith(",", at):
            child.comma, at = at, _skip(text, at + 1)
        elif not text.startswith(closer, at):
            _fail(text, at, f"a comma or {closer}")
    data = {child.key: child.data for child in children} if closer == "}" else [child.data for child in children]
    return Node(data, start, at + 1, start, children=children)


def _fail(text: str, at: int, expected: str) -> NoReturn:
    line, column = text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at)
    raise InvalidInputError(f"It is not valid JSON: line {line}, column {column} should have {expected}.")
