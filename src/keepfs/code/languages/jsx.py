"""JSX text as it is rendered: line breaks next to a tag vanish, and `{" "}` is a space."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from keepfs.code.languages import base
from keepfs.code.languages.base import Part, Text, raw

if TYPE_CHECKING:
    from tree_sitter import Node

_SPACES = re.compile(rb"[ \t]+")


def element(node: Node) -> list[Part]:
    source, start, pending = raw(node), 0, b""
    parts: list[Part] = []
    for child in base.without(node.children, "jsx_text", "html_character_reference"):
        pending += _rendered(source[start : child.start_byte - node.start_byte])
        start = child.end_byte - node.start_byte
        inside = [raw(part) for part in base.named_children(child)[:2]] if child.type == "jsx_expression" else None
        if inside in ([b'" "'], [b"' '"]):
            pending += b" "
        elif inside != []:
            parts += (Text(_SPACES.sub(b" ", pending)), child) if pending else (child,)
            pending = b""
    return parts


def _rendered(text: bytes) -> bytes:
    if b"\n" not in text:
        return text
    first, *middle, last = text.split(b"\n")
    return b" ".join(filter(None, (first.rstrip(), *(line.strip() for line in middle), last.lstrip())))
