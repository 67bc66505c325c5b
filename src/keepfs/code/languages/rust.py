"""Rust, as rustfmt may format it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from keepfs.code.languages import base
from keepfs.code.languages.base import Definition, Found, Language, Part, Scope, names, raw, text

if TYPE_CHECKING:
    from tree_sitter import Node

_COMMA_MAKES_TUPLE = names("tuple_expression tuple_type tuple_pattern token_tree token_tree_pattern")
_JUMPS = names("return_expression break_expression continue_expression")
_DEFINITIONS = names(
    "function_item function_signature_item struct_item enum_item union_item trait_item type_item const_item"
    " static_item mod_item macro_definition associated_type field_declaration enum_variant"
)
_ESCAPE = re.compile(rb"\\\n\s*|(\\.)")
_DOC_ATTRIBUTE = re.compile(rb"#!?\[\s*doc\s*=")
_KEYWORDS = (b"in", b"return", b"let", b"mut", b"match", b"if", b"for", b"as", b"break")


class Rust(Language):
    grammar = ("tree_sitter_rust", "language")
    binding = base.ranked(
        "assignment_expression compound_assignment_expr closure_expression return_expression break_expression",
        "range_expression",
        "||",
        "&&",
        "== != < <= > >=",
        "|",
        "^",
        "&",
        "<< >>",
        "+ -",
        "* / %",
        "type_cast_expression",
        "unary_expression reference_expression",
        "field_expression call_expression index_expression try_expression await_expression",
    )
    right_associative = frozenset(name for name, rank in binding.items() if rank == 0) | names(
        "unary_expression reference_expression"
    )
    attribute = "attribute_item"

    def spell(self, node: Node, parent: Node | None) -> Sequence[Part]:
        kind = node.type
        if kind == "string_literal":
            return [_ESCAPE.sub(rb"\1", raw(node))]
        if kind in ("raw_string_literal", "char_literal"):
            return [raw(node)]
        if kind in self.groups:
            return self.ungroup(node, parent)
        if kind.endswith("attribute_item") and _DOC_ATTRIBUTE.match(raw(node)):
            return [b""]
        nodes = base.without(base.children(node), "empty_statement")
        if kind in ("match_arm", "closure_expression") and (nodes := base.without(nodes, ",")):
            return [*nodes[:-1], _without_braces(nodes[-1]), base.END]
        if kind == "expression_statement" and nodes[0].type in _JUMPS:
            return nodes[:1]
        if kind == "or_pattern" and nodes[0].type == "|":
            return nodes[1:]
        if kind in _COMMA_MAKES_TUPLE:
            return nodes if _may_be_one_tuple(node, nodes) else base.without_trailing_comma(nodes)
        return base.without_trailing_comma(nodes)

    def needs_parentheses(self, inner: Node, group: Node, parent: Node) -> bool:
        calls_field = inner.type == "field_expression" and parent.type == "call_expression"
        in_condition = parent.type == "let_condition" and inner.type == "binary_expression"
        return calls_field or in_condition or super().needs_parentheses(inner, group, parent)

    def find(self, node: Node, scope: Scope) -> Found:
        body = base.children(node.child_by_field_name("body"))
        if node.type in _DEFINITIONS:
            path = (*scope.path, text(node.child_by_field_name("name")))
            yield Definition(path=path, parts=[*scope.prefix, node])
            yield Scope(path=path, nodes=body)
        elif node.type == "impl_item":
            owner = text(base.unwrap(node, "type", "name"))
            yield Scope(path=(*scope.path, owner) if owner.isidentifier() else scope.path, nodes=body)
        elif node.type in ("foreign_mod_item", "ERROR"):
            yield Scope(path=scope.path, nodes=body or base.children(node))


def _without_braces(body: Node) -> Node:
    """The body of an arm or a closure, without the braces that rustfmt adds when it does not fit on the line."""
    while body.type == "block" and len(inside := base.children(body)) == 3:
        only = inside[1]
        if only.type == "expression_statement":
            expression, *semicolon = base.children(only)
            if semicolon and expression.type not in _JUMPS:
                break
            only = expression
        body = only
    return body


def _may_be_one_tuple(node: Node, nodes: list[Node]) -> bool:
    """Whether this may be a tuple of one item, `(x,)`, whose comma must stay."""
    if not (base.has_one_comma(nodes) and nodes[0].type == "("):
        return False
    if node.type != "token_tree" or nodes[-2].type != ",":
        return True
    # Inside a macro nothing is parsed, so only the token before tells a call from a tuple.
    before = node.prev_sibling
    return not before or before.type not in ("identifier", "!") or raw(before) in _KEYWORDS
