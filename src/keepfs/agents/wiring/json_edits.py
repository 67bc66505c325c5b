"""Change one value of a JSON file, in its own style, and leave every other character where it is."""

from __future__ import annotations

import json
import re
from typing import Any

from keepfs.agents.wiring import jsonc
from keepfs.agents.wiring.blocks import newline_of
from keepfs.agents.wiring.jsonc import Node
from keepfs.errors import InvalidInputError

Keys = tuple[str | int, ...]

_LINE_END = re.compile(r"[ \t]*\r?\n")


class Document:
    def __init__(self, text: str) -> None:
        self._newline = newline_of(text)
        if jsonc.is_blank(text):
            text += self._newline * bool(text) + "{}" + self._newline
        self.text, self._root = text, jsonc.parse(text)
        if not isinstance(self._root.data, dict):
            raise InvalidInputError("It should hold one JSON object.")
        first = self._root.children[:1]
        self._step = (self._indent_at(first[0].lead) if first else "") or "  "

    def get(self, *keys: str | int) -> Any:
        node = self._find(keys)
        return node.data if node else None

    def set(self, keys: Keys, value: Any) -> None:
        """Missing objects on the way are made."""
        parent, node = self._find(keys[:-1]), self._find(keys)
        if node:
            if node.data != value:
                self._splice((node.start, node.end, self._render(value, self._indent_at(node.lead))))
        elif parent:
            self._insert(self._expect(parent, dict, keys[:-1]), f"{json.dumps(keys[-1])}: ", value)
        else:
            self.set(keys[:-1], {keys[-1]: value})

    def append(self, keys: Keys, value: Any) -> None:
        if node := self._find(keys):
            self._insert(self._expect(node, list, keys), "", value)
        else:
            self.set(keys, [value])

    def delete(self, keys: Keys) -> None:
        """What this leaves empty goes too, unless it holds a comment."""
        parent, node = self._find(keys[:-1]), self._find(keys)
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
        """The text, or nothing if it is down to a pair of braces."""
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
        """With the line break before it only if its line is its own: the line above may end in a comment."""
        before = self.text[: node.lead]
        if not self._starts_line(node.lead):
            return len(before.removesuffix(" "))
        if _LINE_END.match(self.text, node.end + (node.comma == node.end)):
            return len(before.rstrip(" \t").removesuffix("\n").removesuffix("\r"))
        return node.lead

    def _render(self, value: Any, indent: str) -> str:
        is_flat = isinstance(value, list) and all(isinstance(item, str) for item in value)
        if is_flat or not value or not isinstance(value, (dict, list)):
            return json.dumps(value, ensure_ascii=False)
        inner = indent + self._step
        if isinstance(value, dict):
            ends, items = "{}", [f"{json.dumps(key)}: {self._render(item, inner)}" for key, item in value.items()]
        else:
            ends, items = "[]", [self._render(item, inner) for item in value]
        lines = ",".join(f"{self._newline}{inner}{item}" for item in items)
        return f"{ends[0]}{lines}{self._newline}{indent}{ends[1]}"

    def _line_before(self, at: int) -> str:
        return self.text[self.text.rfind("\n", 0, at) + 1 : at]

    def _starts_line(self, at: int) -> bool:
        return not self._line_before(at).strip(" \t")

    def _indent_at(self, at: int) -> str:
        line = self._line_before(at)
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _splice(self, *edits: tuple[int, int, str]) -> None:
        for start, end, new in sorted(edits, key=lambda edit: edit[0])[::-1]:  # two at one place keep their order
            self.text = self.text[:start] + new + self.text[end:]
        self._root = jsonc.parse(self.text)
