"""Java, as google-java-format may format it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from keepfs.code.languages import base
from keepfs.code.languages.base import Definition, Found, Language, Part, Scope, Text, names, raw, text

if TYPE_CHECKING:
    from tree_sitter import Node

_CONDITIONS = names("if_statement while_statement do_statement switch_expression synchronized_statement")
_DEFINITIONS = names(
    "class_declaration interface_declaration enum_declaration record_declaration annotation_type_declaration"
    " method_declaration constructor_declaration compact_constructor_declaration enum_constant"
    " annotation_type_element_declaration variable_declarator formal_parameter"
)


class Java(Language):
    grammar = ("tree_sitter_java", "language")
    binding = base.ranked(
        "assignment_expression lambda_expression ternary_expression",
        "||",
        "&&",
        "|",
        "^",
        "&",
        "== !=",
        "< <= > >= instanceof_expression",
        "<< >> >>>",
        "+ -",
        "* / %",
        "unary_expression cast_expression",
        "update_expression",
        "field_access array_access method_invocation method_reference",
    )
    right_associative = names(
        "assignment_expression lambda_expression ternary_expression unary_expression cast_expression"
    )

    def spell(self, node: Node, parent: Node | None) -> Sequence[Part]:
        kind = node.type
        if kind == "string_literal":
            return [Text(_string_contents(raw(node)))]
        if kind == "character_literal":
            return [raw(node)]
        if kind in self.groups and not (parent and parent.type in _CONDITIONS):
            return self.ungroup(node, parent)
        nodes = base.children(node)
        if kind == "inferred_parameters" and len(nodes) == 3:
            return nodes[1:2]
        if kind == "modifiers":
            return [*base.named_children(node), *sorted(raw(word) for word in nodes if not word.is_named)]
        if kind in ("enum_body", "enum_body_declarations"):
            return base.without(nodes, ",", ";") or [b""]
        if _is_sum_ending_in_string(node) and (nodes[0].type == "string_literal" or _is_sum_ending_in_string(nodes[0])):
            # The formatter splits a long string into a sum of strings. Without the `+` they join again.
            return base.without(nodes, "+")
        return base.without_trailing_comma(nodes)

    def find(self, node: Node, scope: Scope) -> Found:
        kind = node.type
        nodes = base.children(node)
        if kind in _DEFINITIONS:
            path = (*scope.path, text(node.child_by_field_name("name")))
            yield Definition(path=path, parts=[*scope.prefix, node])
            if kind == "record_declaration":
                yield Scope(path=path, nodes=base.children(node.child_by_field_name("parameters")))
            yield Scope(path=path, nodes=base.children(node.child_by_field_name("body")))
        elif kind in ("field_declaration", "constant_declaration"):
            shared = base.without(nodes, "variable_declarator", ",", ";")
            yield scope.replace(nodes=node.children_by_field_name("declarator"), prefix=shared)
        elif kind in ("enum_body_declarations", "ERROR"):
            yield scope.replace(nodes=nodes)


def _is_sum_ending_in_string(node: Node) -> bool:
    if node.type != "binary_expression":
        return False
    return [child.type for child in base.children(node)[1:]] == ["+", "string_literal"]


def _string_contents(literal: bytes) -> bytes:
    if not literal.startswith(b'"""'):
        return literal[1:-1]
    # The compiler strips a text block's common indentation, the closing line's included.
    lines = literal[3:-3].split(b"\n")[1:]
    measured = [*filter(bytes.strip, lines), *lines[-1:]]
    margin = min((len(line) - len(line.lstrip()) for line in measured), default=0)
    return b"\n".join(line[margin:].rstrip() for line in lines)
