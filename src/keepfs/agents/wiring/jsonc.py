"""Edit JSON that has comments and trailing commas: change one value, in the file's own style, and nothing else."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NoReturn

from keepfs.agents.wiring.parts import newline_of
from keepfs.errors import InvalidInputError

_BLANK = re.compile(r"(?>[ \t\r\n]+|//[^\r\n]*|/\*.*?\*/)*+", re.DOTALL)
_SCALAR = re.compile(r'"(?>[^"\\\n]|\\.)*+"|[-+.\w]+')
_CLOSERS = {"{": "}", "[": "]"}
_NESTING = 100

Keys = tuple[str | int, ...]

_LINE_END = re.compile(r"[ \t]*\r?\n")


@dataclass
class Node:
    """A value, and where it is in the text."""

    data: Any
    start: int
    end: int
    lead: int
    """Where its key starts or, in a list, the value itself."""
    key: str | int = 0
    comma: int | None = None
    """Where the comma after it is."""
    children: list[Node] = field(default_factory=list)

    def child(self, key: str | int) -> Node | None:
        """The child with this key. If two have it, the last, which is the one that hosts read."""
        return next((child for child in reversed(self.children) if child.key == key), None)


class Document:
    """The text of a JSON object, with edits by a path of keys. A blank text counts as {}."""

    def __init__(self, text: str) -> None:
        self._newline = newline_of(text)
        if _is_blank(text):
            if text:  # it may end in a comment
                text += self._newline
            text += "{}" + self._newline
        self.text = text
        self._root = parse(text)
        if not isinstance(self._root.data, dict):
            raise InvalidInputError("It should hold one JSON object.")
        children = self._root.children
        indent = self._indent_at(children[0].lead) if children else ""
        self._step = indent or "  "

    def get(self, *keys: str | int) -> Any:
        node = self._find(keys)
        return node.data if node else None

    def set(self, keys: Keys, value: Any) -> None:
        """Set the value at these keys, creating any missing objects on the way."""
        parent = self._find(keys[:-1])
        node = self._find(keys)
        if node:
            if node.data != value:
                self._splice((node.start, node.end, self._render(value, self._indent_at(node.lead))))
        elif parent:
            self._insert(self._expect(parent, dict, keys[:-1]), f"{json.dumps(keys[-1])}: ", value)
        else:
            self.set(keys[:-1], {keys[-1]: value})

    def append(self, keys: Keys, value: Any) -> None:
        """Add a value to the list at these keys, creating the list if it is missing."""
        if node := self._find(keys):
            self._insert(self._expect(node, list, keys), "", value)
        else:
            self.set(keys, [value])

    def delete(self, keys: Keys) -> None:
        """Delete the value at these keys. A container that this empties is deleted too, unless it holds a comment."""
        parent = self._find(keys[:-1])
        node = self._find(keys)
        if not (parent and node):
            return
        cuts = [(self._cut_start(node), node.end, "")]
        if node.comma is not None:
            cuts.append((node.comma, node.comma + 1, ""))
        elif len(parent.children) > 1 and (comma := parent.children[-2].comma) is not None:
            cuts.append((comma, comma + 1, ""))
        self._splice(*cuts)
        if keys[:-1] and self._is_empty(keys[:-1]):
            self.delete(keys[:-1])

    def remainder(self) -> str:
        """The text, or "" if only a pair of braces is left."""
        return "" if "".join(self.text.split()) == "{}" else self.text

    def _is_empty(self, keys: Keys) -> bool:
        node = self._find(keys)
        return bool(node and not self.text[node.start + 1 : node.end - 1].strip())

    def _find(self, keys: Keys) -> Node | None:
        node: Node | None = self._root
        for key in keys:
            node = node.child(key) if node else None
        return node

    def _expect(self, node: Node, kind: type, keys: Keys) -> Node:
        if not isinstance(node.data, kind):
            name = ".".join(map(str, keys))
            raise InvalidInputError(f'"{name}" should be {"an object" if kind is dict else "a list"}.')
        return node

    def _insert(self, parent: Node, label: str, value: Any) -> None:
        """Add a last child, with a trailing comma only if the one before had one. `label` is its `"key": `, or ""."""
        last = parent.children[-1] if parent.children else None
        comma = "," if last and last.comma is not None else ""
        edits = [(last.end, last.end, ",")] if last and not comma else []
        at = len(self.text[: parent.end - 1].rstrip(" \t\r\n"))
        outer = self._indent_at(parent.start)
        indent = self._indent_at(last.lead) if last and self._starts_line(last.lead) else outer + self._step
        line = f"{self._newline}{indent}{label}{self._render(value, indent)}{comma}"
        if line_end := _LINE_END.match(self.text, at):
            at += len(line_end[0].rstrip("\r\n"))
            edits.append((at, at, line))
        elif at == parent.start + 1:
            edits.append((at, parent.end - 1, f"{line}{self._newline}{outer}"))
        else:
            edits.append((at, at, f" {label}{json.dumps(value, ensure_ascii=False)}{comma}"))
        self._splice(*edits)

    def _cut_start(self, node: Node) -> int:
        """Where the deletion of a node starts.

        It takes the line break before the node only if the node is alone on its line. Otherwise what follows would join
        the line above, which may end in a comment.
        """
        before = self.text[: node.lead]
        if not self._starts_line(node.lead):
            return len(before.removesuffix(" "))
        end = node.end + 1 if node.comma == node.end else node.end
        if _LINE_END.match(self.text, end):
            return len(before.rstrip(" \t").removesuffix("\n").removesuffix("\r"))
        return node.lead

    def _render(self, value: Any, indent: str) -> str:
        is_flat = isinstance(value, list) and all(isinstance(item, str) for item in value)
        if is_flat or not value or not isinstance(value, (dict, list)):
            return json.dumps(value, ensure_ascii=False)
        inner = indent + self._step
        if isinstance(value, dict):
            brackets = "{}"
            items = [f"{json.dumps(key)}: {self._render(item, inner)}" for key, item in value.items()]
        else:
            brackets = "[]"
            items = [self._render(item, inner) for item in value]
        lines = ",".join(f"{self._newline}{inner}{item}" for item in items)
        return f"{brackets[0]}{lines}{self._newline}{indent}{brackets[1]}"

    def _line_before(self, at: int) -> str:
        return self.text[self.text.rfind("\n", 0, at) + 1 : at]

    def _starts_line(self, at: int) -> bool:
        return not self._line_before(at).strip(" \t")

    def _indent_at(self, at: int) -> str:
        line = self._line_before(at)
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _splice(self, *edits: tuple[int, int, str]) -> None:
        """Apply edits of the form (start, end, new text), and parse the result."""
        for start, end, new in sorted(edits, key=lambda edit: edit[0])[::-1]:  # two at one place keep their order
            self.text = self.text[:start] + new + self.text[end:]
        self._root = parse(self.text)


@lru_cache(maxsize=2)  # each question about a file starts from its text, which may be megabytes long
def parse(text: str) -> Node:
    root = _value(text, _skip(text, 0), 0)
    if (rest := _skip(text, root.end)) < len(text):
        _fail(text, rest, "the end of the file")
    return root


def _is_blank(text: str) -> bool:
    return _skip(text, 0) == len(text)


def _skip(text: str, at: int) -> int:
    """The position after any white space and comments."""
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
    closer = _CLOSERS[text[start]]
    children: list[Node] = []
    at = _skip(text, start + 1)
    while not text.startswith(closer, at):
        lead = at
        key = len(children)
        if closer == "}":
            if not text.startswith('"', at):
                _fail(text, at, "a name in double quotes, or }")
            name = _value(text, at, depth)
            key = name.data
            at = _skip(text, name.end)
            if not text.startswith(":", at):
                _fail(text, at, "a colon")
            at = _skip(text, at + 1)
        child = _value(text, at, depth + 1)
        child.lead = lead
        child.key = key
        at = _skip(text, child.end)
        children.append(child)
        if text.startswith(",", at):
            child.comma = at
            at = _skip(text, at + 1)
        elif not text.startswith(closer, at):
            _fail(text, at, f"a comma or {closer}")
    data = {child.key: child.data for child in children} if closer == "}" else [child.data for child in children]
    return Node(data, start, at + 1, start, children=children)


def _fail(text: str, at: int, expected: str) -> NoReturn:
    line = text.count("\n", 0, at) + 1
    column = at - text.rfind("\n", 0, at)
    raise InvalidInputError(f"It is not valid JSON: line {line}, column {column} should have {expected}.")
