"""The interface of a language, which gives its code one spelling and finds its symbols, and helpers for it.

The grammar's names for nodes choose which rule applies, but only tokens of the source go into a hash.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, ClassVar, TypeAlias

from keepfs.model.value import Value

if TYPE_CHECKING:
    from tree_sitter import Node


Part: TypeAlias = "Node | bytes"
Path: TypeAlias = tuple[str, ...]

END = b"\n"
"""The end of a statement, however it was written."""

COMMENTS = frozenset({"comment", "line_comment", "block_comment", "html_comment", "line_continuation"})
TIGHTEST = 100
_CLOSERS = frozenset(")]}>|")
_DECIMAL = re.compile(rb"([\d_]*)(?:(\.)([\d_]*))?(?:e\+?(-?[\d_]+))?([a-z]?)")
_ESCAPE = re.compile(rb"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_PLAIN = {b"\\'": b"'", b'\\"': b'"', b"\\\n": b""}


class Text(bytes):
    """The contents of a string. Neighbours join into one token, since formatters split and join strings."""


class Definition(Value):
    path: Path
    parts: Sequence[Part]


class Scope(Value):
    """Nodes to search for definitions."""

    path: Path
    nodes: Sequence[Node]
    prefix: Sequence[Part] = ()
    """Code that belongs to each definition but stands outside its node: `export`, decorators, a shared type."""
    local: bool = False
    """Whether this is inside a function, where variables are not symbols."""


Found: TypeAlias = Iterable[Definition | Scope]


class Language(ABC):
    grammar: ClassVar[tuple[str, str]]
    """The module and the function in it that give the grammar."""
    groups: ClassVar[frozenset[str]] = frozenset({"parenthesized_expression"})
    """The types of node that are only parentheses around an expression."""
    binding: ClassVar[Mapping[str, int]]
    """How tightly each operator binds, by its token if it is binary, or else by its type of node."""
    right_associative: ClassVar[frozenset[str]] = frozenset()
    attribute: ClassVar[str] = ""
    """The type of node of a decorator that stands beside its definition, not within it."""
    order_matters: ClassVar[bool] = False
    """Whether definitions of one name mean something else in another order."""

    def parse(self, source: bytes) -> Node:
        import tree_sitter

        module, function = self.grammar
        grammar = tree_sitter.Language(getattr(import_module(module), function)())
        return tree_sitter.Parser(grammar).parse(source).root_node

    @abstractmethod
    def spell(self, node: Node, parent: Node | None) -> Sequence[Part]:
        """The tokens and nodes that stand for a named node, without what a formatter may change."""

    @abstractmethod
    def find(self, node: Node, scope: Scope) -> Found:
        """What a node defines, and where in it to look further."""

    def ungroup(self, group: Node, parent: Node | None) -> Sequence[Part]:
        """A parenthesised expression, with its parentheses only if they decide what it means."""
        inner = group
        while inner.type in self.groups and len(inside := children(inner)) == 3:
            inner = inside[1]
        if inner is group:
            return children(group)
        return [b"(", inner, b")"] if parent and self.needs_parentheses(inner, group, parent) else [inner]

    def needs_parentheses(self, inner: Node, group: Node, parent: Node) -> bool:
        """Whether dropping the parentheses of `group`, around `inner`, would change what `parent` means."""
        outside, inside = self._binding_of(parent), self._binding_of(inner)
        is_first = group.start_byte == parent.start_byte
        if outside is None or inside is None or not (is_first or group.end_byte == parent.end_byte):
            return False
        if inside != outside or inside == TIGHTEST:
            return inside < outside
        return is_first == (_operator(parent) in self.right_associative)

    def _binding_of(self, node: Node) -> int | None:
        return self.binding.get(_operator(node))


def _operator(node: Node) -> str:
    is_binary = node.type.startswith(("binary_", "boolean_"))
    return text(node.child_by_field_name("operator")) if is_binary else node.type


def ranked(*levels: str) -> dict[str, int]:
    """Rank operators by how tightly they bind, from levels that are listed loosest first."""
    ranks = {name: rank for rank, level in enumerate(levels) for name in level.split()}
    return ranks | dict.fromkeys(levels[-1].split(), TIGHTEST)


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


def without_trailing_comma(nodes: list[Node]) -> list[Node]:
    if nodes and nodes[-1].type == ",":
        return nodes[:-1]
    if len(nodes) > 3 and nodes[-2].type == "," and nodes[-1].type in _CLOSERS:
        return [*nodes[:-2], nodes[-1]]
    return nodes


def has_one_comma(nodes: Sequence[Node]) -> bool:
    return sum(node.type == "," for node in nodes) == 1


def statements(nodes: Sequence[Node]) -> list[Part]:
    """Items that a semicolon, a comma or a line break may separate, each ended in the same way."""
    parts: list[Part] = []
    for node in without(nodes, ";", ",", "empty_statement"):
        parts += (node, END) if node.is_named else (node,)
    return parts


def unwrap(node: Node | None, *fields: str) -> Node | None:
    """Follow the first of `fields` that a node has, down to a node with none: from `&a::Stack<T>` to `Stack`."""
    while node and (inner := next(filter(None, map(node.child_by_field_name, fields)), None)):
        node = inner
    return node


def number(literal: bytes, *, point_matters: bool = True) -> bytes:
    """One spelling for a number that formatters may respell: `1.50E+3` and `1.5e3` are the same."""
    literal = literal.lower()
    if not (match := _DECIMAL.fullmatch(literal)):
        return literal
    whole, point, fraction, exponent, suffix = match.groups(b"")
    fraction = fraction.rstrip(b"0")
    if not (fraction or point_matters):
        point = b""
    if exponent:
        exponent = b"e" + exponent
    return (whole or b"0") + point + fraction + exponent + suffix


def string_contents(contents: bytes) -> bytes:
    """The inside of a string, written the same whichever quotes were around it."""
    return _ESCAPE.sub(_respell, contents)


def _respell(match: re.Match[bytes]) -> bytes:
    escape = match[0]
    return _PLAIN.get(escape, escape[:2] + escape[2:].lower())
