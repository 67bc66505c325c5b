"""Small helpers for the nodes of a syntax tree."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from tree_sitter import Node

Part: TypeAlias = "Node | bytes"
Path: TypeAlias = tuple[str, ...]
Selector: TypeAlias = "str | Callable[[Node], Sequence[Node]]"

COMMENTS = frozenset(
    {"comment", "line_comment", "block_comment", "html_comment", "multiline_comment", "line_continuation"}
)


def symbol_path(symbol: str) -> Path:
    """The names in `Class.method`, `Type::method()` or `(*Type).method`."""
    return tuple(re.findall(r"[^\s.:()*]+", symbol.encode(errors="replace").decode()))


def select(node: Node, selector: Selector) -> list[Node]:
    """The nodes at the end of each of the selector's routes, which spaces separate.

    A step of a route is a field, `:` and a type of child, or `*` for every child: `body/*` are the children of the
    body. Tree-sitter's own queries are not used, since compiling one takes longer than a whole write may.
    """
    if not isinstance(selector, str):
        return list(selector(node))
    selected = []
    for route in selector.split():
        found = [node]
        for step in route.split("/"):
            found = [child for each in found for child in _step(each, step)]
        selected += found
    return selected


def _step(node: Node, step: str) -> list[Node]:
    if step == "*" or step[0] == ":":
        return [child for child in children(node) if step in ("*", f":{child.type}")]
    return [child for child in node.children_by_field_name(step) if child.is_named]


def names(listing: str) -> frozenset[str]:
    return frozenset(listing.split())


def raw(node: Node | None) -> bytes:
    return (node.text or b"") if node else b""


def text(node: Node | None) -> str:
    return raw(node).decode(errors="replace")


def children(node: Node | None) -> list[Node]:
    return [child for child in node.children if child.type not in COMMENTS] if node else []


def named_children(node: Node | None) -> list[Node]:
    return [child for child in children(node) if child.is_named]


def without(nodes: Sequence[Node], *kinds: str) -> list[Node]:
    return [node for node in nodes if node.type not in kinds]


def unwrap(node: Node | None, *fields: str) -> Node | None:
    """Follow the first of `fields` that a node has, down to a node with none: from `&a::Stack<T>` to `Stack`."""
    while node and (inner := next(filter(None, map(node.child_by_field_name, fields)), None)):
        node = inner
    return node
