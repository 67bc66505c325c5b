"""Python, as black and ruff may format it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from keepfs.code.languages import base
from keepfs.code.languages.base import Definition, Found, Language, Part, Scope, Text, names, raw, text

if TYPE_CHECKING:
    from tree_sitter import Node

_STRINGS = names("string concatenated_string")
_PARENTHESISED_TUPLES = names("tuple tuple_pattern")
_COMMA_MAKES_TUPLE = _PARENTHESISED_TUPLES | names(
    "expression_list pattern_list expression_statement subscript type_parameter"
)
_TAKES_BARE_TUPLE = names(
    "assignment augmented_assignment return_statement for_statement for_in_clause delete_statement"
    " expression_statement yield block module"
)
_OPTIONAL_PARENTHESES = names("with_clause import_from_statement future_import_statement")
_TARGET_LISTS = names("pattern_list tuple_pattern list_pattern list_splat_pattern")
_SEARCHED = names(
    "ERROR block expression_statement if_statement elif_clause else_clause try_statement except_clause"
    " finally_clause with_statement for_statement while_statement match_statement case_clause"
)


class Python(Language):
    grammar = ("tree_sitter_python", "language")
    binding = base.ranked(
        "named_expression",
        "lambda conditional_expression",
        "or",
        "and",
        "not_operator",
        "comparison_operator",
        "|",
        "^",
        "&",
        "<< >>",
        "+ -",
        "* / // % @",
        "unary_operator",
        "**",
        "await",
        "attribute subscript call",
    )
    right_associative = names("** lambda conditional_expression not_operator unary_operator")
    order_matters = True

    def spell(self, node: Node, parent: Node | None) -> Sequence[Part]:
        kind = node.type
        if kind in _STRINGS:
            return _string(node)
        if kind in ("integer", "float"):
            return [base.number(raw(node))]
        if kind in self.groups:
            return self.ungroup(node, parent)
        nodes = base.children(node)
        if kind in ("module", "block"):
            body = base.statements([child for child in nodes if not _is_docstring(child)])
            return [b"\t", *body, b"\b"]  # these two stand for an indent and its end
        if not (kind in _COMMA_MAKES_TUPLE and base.has_one_comma(nodes)):
            nodes = base.without_trailing_comma(nodes)
        is_bare = kind in _PARENTHESISED_TUPLES and parent and parent.type in _TAKES_BARE_TUPLE
        if kind in _OPTIONAL_PARENTHESES or (is_bare and len(nodes) > 2):
            return base.without(nodes, "(", ")")
        if kind == "class_definition":
            return [child for child in nodes if child.type != "argument_list" or base.named_children(child)]
        return nodes

    def needs_parentheses(self, inner: Node, group: Node, parent: Node) -> bool:
        if inner.type in ("yield", "tuple"):
            return inner.type == "yield" and parent.type not in _TAKES_BARE_TUPLE
        if parent.type == "comparison_operator":
            # Comparisons chain: `(a < b) < c` is not `a < b < c`. So the parentheses matter on either side.
            rank = self._binding_of(inner)
            return rank is not None and rank <= self.binding[parent.type]
        return super().needs_parentheses(inner, group, parent)

    def find(self, node: Node, scope: Scope) -> Found:
        if node.type == "decorated_definition":
            *decorators, definition = base.children(node)
            yield scope.replace(nodes=[definition], prefix=decorators)
        elif node.type in ("function_definition", "class_definition"):
            path = (*scope.path, text(node.child_by_field_name("name")))
            yield Definition(path=path, parts=[*scope.prefix, node])
            body = base.children(node.child_by_field_name("body"))
            yield Scope(path=path, nodes=body, local=node.type == "function_definition")
        elif node.type in ("assignment", "augmented_assignment", "type_alias_statement"):
            for target in _targets(node):
                if not scope.local and (name := text(target).partition("[")[0]).isidentifier():
                    yield Definition(path=(*scope.path, name), parts=[node])
                elif scope.path[-1:] == ("__init__",) and text(target).rpartition(".")[0] == "self":
                    yield Definition(path=(*scope.path[:-1], text(target)[len("self.") :]), parts=[node])
        elif node.type in _SEARCHED:
            yield scope.replace(nodes=base.children(node))


def _targets(assignment: Node) -> list[Node]:
    """Everything that is assigned to, as a, b and c are in `a = b, c = ...`."""
    pending: list[Node] = []
    link: Node | None = assignment
    while link and (link is assignment or link.type == "assignment"):
        pending += link.children_by_field_name("left")
        link = link.child_by_field_name("right")
    for target in pending:  # the list grows as nested tuples are opened
        if target.type in _TARGET_LISTS:
            pending += base.named_children(target)
    return [target for target in pending if target.type not in _TARGET_LISTS]


def _is_docstring(node: Node) -> bool:
    while node.type in ("expression_statement", "parenthesized_expression"):
        if len(inside := base.without(base.children(node), "(", ")")) != 1:
            return False
        node = inside[0]
    return node.type in _STRINGS and all(isinstance(part, bytes) for part in _string(node))


def _string(node: Node) -> list[Part]:
    """A string or a run of adjacent strings, in one spelling whatever the quotes and prefixes."""
    parts: list[Part] = []
    prefix = b""
    for string in base.children(node) if node.type == "concatenated_string" else [node]:
        if not string.children:
            continue
        prefix = raw(string.children[0]).lower().rstrip(b"'\"")
        parts.append(Text())
        for piece in string.children[1:-1]:
            if piece.type == "interpolation":
                parts += (*_interpolation(piece), Text())
                continue
            contents = raw(piece)
            if b"f" in prefix or b"t" in prefix:
                contents = contents.replace(b"{{", b"{").replace(b"}}", b"}")
            is_raw = b"r" in prefix
            parts.append(Text(contents.replace(b"\\", b"\\\\") if is_raw else base.string_contents(contents)))
    return [prefix.translate(None, b"fru"), *parts]


def _interpolation(node: Node) -> Sequence[Part]:
    nodes = base.children(node)
    # `{x = }` prints its own source, and a space in `{x: d}` is a flag.
    if any(child.type == "=" for child in nodes):
        return [raw(node)]
    return [raw(child) if child.type == "format_specifier" else child for child in nodes]
