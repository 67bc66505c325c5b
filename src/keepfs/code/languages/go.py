"""Go, as gofmt may format it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from keepfs.code.languages import base
from keepfs.code.languages.base import Definition, Found, Language, Part, Scope, names, raw, text

if TYPE_CHECKING:
    from tree_sitter import Node

_DECLARATIONS = names("const_declaration var_declaration type_declaration")
_STATEMENT_LISTS = _DECLARATIONS | names(
    "source_file block statement_list field_declaration_list interface_type var_spec_list import_spec_list"
)
_DEFINITIONS = names("function_declaration type_spec type_alias var_spec field_declaration method_elem")
_SEARCHED = names("ERROR var_spec_list struct_type field_declaration_list interface_type")
_RECEIVER_TYPE = re.compile(r"(\w+)\s*(?:\[[^\[]*)?$")


class Go(Language):
    grammar = ("tree_sitter_go", "language")
    binding = base.ranked(
        "||",
        "&&",
        "== != < <= > >=",
        "+ - | ^",
        "* / % << >> & &^",
        "unary_expression",
        "selector_expression index_expression slice_expression call_expression type_assertion_expression",
    )
    right_associative = names("unary_expression")

    def spell(self, node: Node, parent: Node | None) -> Sequence[Part]:
        kind = node.type
        if kind.endswith(("string_literal", "rune_literal")):
            return [raw(node)]
        if kind in ("int_literal", "float_literal", "imaginary_literal"):
            return [base.number(raw(node))]
        if kind in self.groups:
            return self.ungroup(node, parent)
        nodes = base.children(node)
        if kind in _STATEMENT_LISTS:
            return base.statements(nodes)
        if kind == "parameter_list" and parent and parent.child_by_field_name("result") == node:
            results = base.named_children(node)
            if len(results) == 1 and not results[0].child_by_field_name("name"):
                return results
        return base.without_trailing_comma(nodes)

    def find(self, node: Node, scope: Scope) -> Found:
        kind = node.type
        if kind == "const_declaration":
            yield from _constants(node)
        elif kind in _DECLARATIONS:
            yield scope.replace(nodes=base.named_children(node), prefix=node.children[:1])
        elif kind == "method_declaration":
            receivers = base.named_children(node.child_by_field_name("receiver"))
            owner = _RECEIVER_TYPE.findall(text(receivers[0])[-500:]) if receivers else []
            yield Definition(path=(*owner, *_names(node)), parts=[node])
        elif kind in _DEFINITIONS:
            for name in _names(node):
                yield Definition(path=(*scope.path, name), parts=[*scope.prefix, node])
                yield Scope(path=(*scope.path, name), nodes=node.children_by_field_name("type"))
        elif kind in _SEARCHED:
            yield scope.replace(nodes=base.children(node))


def _names(node: Node) -> list[str]:
    return [text(name) for name in node.children_by_field_name("name") if name.is_named]


def _constants(declaration: Node) -> Found:
    """The definitions in a `const` group.

    A constant without a value repeats the last one, and `iota` is its position in the group. Both go into its hash.
    """
    value: list[Node] = []
    for position, constant in enumerate(base.named_children(declaration)):
        if constant.child_by_field_name("value"):
            value = [*constant.children_by_field_name("type"), *constant.children_by_field_name("value")]
        counted = [b"%d" % position] if any(map(_uses_iota, value)) else []
        for index, name in enumerate(_names(constant)):
            yield Definition(path=(name,), parts=[b"const", name.encode(), b"%d" % index, *value, *counted])


def _uses_iota(node: Node) -> bool:
    return re.search(rb"\biota\b", raw(node)) is not None
