"""JavaScript and TypeScript, as prettier may format them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from keepfs.code.languages import base
from keepfs.code.languages.base import Definition, Found, Language, Part, Scope, Text, names, raw, text

if TYPE_CHECKING:
    from tree_sitter import Node

_SPACES = re.compile(rb"[ \t]+")

_STATEMENT_LISTS = names("program statement_block class_body switch_case switch_default interface_body object_type")
_CONDITIONS = names("if_statement while_statement do_statement switch_statement with_statement")
_KEYED = names(
    "pair pair_pattern method_definition method_signature property_signature field_definition"
    " public_field_definition enum_assignment enum_body"
)
_WORD = re.compile(rb"[A-Za-z_$][\w$]*")

_FUNCTIONS = names(
    "function_declaration generator_function_declaration method_definition function_expression arrow_function"
)
_DEFINITIONS = _FUNCTIONS - names("function_expression arrow_function") | names(
    "class_declaration abstract_class_declaration interface_declaration enum_declaration enum_assignment"
    " type_alias_declaration function_signature method_signature abstract_method_signature property_signature"
    " field_definition public_field_definition internal_module module pair variable_declarator"
)
_WRAPPERS = names("export_statement ambient_declaration lexical_declaration variable_declaration")
_SEARCHED = names(
    "ERROR expression_statement statement_block class class_body interface_body object_type object"
    " if_statement else_clause try_statement parenthesized_expression call_expression arguments"
    " unary_expression as_expression satisfies_expression"
)


class JavaScript(Language):
    grammar = ("tree_sitter_javascript", "language")
    groups = names("parenthesized_expression parenthesized_type")
    binding = base.ranked(
        "assignment_expression augmented_assignment_expression arrow_function yield_expression"
        " ternary_expression function_type constructor_type conditional_type",
        "|| ??",
        "&&",
        "| union_type",
        "^",
        "& intersection_type",
        "== != === !==",
        "< > <= >= in instanceof as_expression satisfies_expression",
        "<< >> >>>",
        "+ -",
        "* / %",
        "**",
        "unary_expression await_expression type_assertion index_type_query readonly_type",
        "update_expression",
        "member_expression subscript_expression call_expression new_expression non_null_expression array_type"
        " lookup_type",
    )
    right_associative = frozenset(name for name, rank in binding.items() if rank == 0) | names(
        "** unary_expression await_expression type_assertion index_type_query readonly_type"
    )
    attribute = "decorator"
    order_matters = True

    def spell(self, node: Node, parent: Node | None) -> Sequence[Part]:
        kind = node.type
        around = parent.type if parent else ""
        if kind == "string":
            return _string(node, around)
        if kind == "number":
            return [base.number(raw(node), point_matters=False)]
        if kind == "regex":
            pattern, _, flags = raw(node).rpartition(b"/")
            return [pattern + b"/" + bytes(sorted(flags))]
        if kind in ("template_string", "template_literal_type"):
            return _template(node)
        if kind == "jsx_element":
            return _jsx_element(node)
        if kind in self.groups:
            return base.children(node) if around in _CONDITIONS else self.ungroup(node, parent)
        if kind in _STATEMENT_LISTS:
            return base.statements(base.children(node))
        return _punctuated(node, around)

    def needs_parentheses(self, inner: Node, group: Node, parent: Node) -> bool:
        if inner.type == "sequence_expression":
            return not parent.type.endswith(("_statement", "parenthesized_expression"))
        if inner.type == "object":
            return parent.type == "arrow_function"
        if parent.type == "new_expression" and _chain_has(inner, "arguments"):
            return True
        if group.type == "parenthesized_type" and parent.type in ("as_expression", "satisfies_expression"):
            return False
        if self._binding_of(parent) == base.TIGHTEST and _chain_has(inner, "optional_chain", "?."):
            return group.start_byte == parent.start_byte
        return super().needs_parentheses(inner, group, parent)

    def find(self, node: Node, scope: Scope) -> Found:
        kind = node.type
        nodes = base.children(node)
        if kind in _WRAPPERS:
            markers = [child for child in nodes if not child.is_named or child.type == self.attribute]
            inner = [child for child in nodes if child.is_named and child.type != self.attribute]
            yield scope.replace(nodes=inner, prefix=[*scope.prefix, *base.without(markers, ",", ";")])
        elif kind in _DEFINITIONS or kind == "assignment_expression":
            yield from _definitions(node, scope)
        elif kind == "enum_body":
            yield from (Definition(path=(*scope.path, text(n)), parts=[n]) for n in nodes if "identifier" in n.type)
            yield scope.replace(nodes=nodes)
        elif kind in _FUNCTIONS:
            # At the top of a file such a function is a module's wrapper, and its variables are symbols.
            yield Scope(path=scope.path, nodes=node.children_by_field_name("body"), local=bool(scope.path))
        elif kind in _SEARCHED:
            yield scope.replace(nodes=nodes, prefix=())


class TypeScript(JavaScript):
    grammar = ("tree_sitter_typescript", "language_typescript")


class Tsx(JavaScript):
    grammar = ("tree_sitter_typescript", "language_tsx")


def _jsx_element(node: Node) -> list[Part]:
    """A JSX element with its text as it is rendered: line breaks next to a tag vanish, and `{" "}` is a space."""
    source = raw(node)
    start = 0
    pending = b""
    parts: list[Part] = []
    for child in base.without(node.children, "jsx_text", "html_character_reference"):
        pending += _rendered(source[start : child.start_byte - node.start_byte])
        start = child.end_byte - node.start_byte
        inside = [raw(part) for part in base.named_children(child)[:2]] if child.type == "jsx_expression" else None
        if inside in ([b'" "'], [b"' '"]):
            pending += b" "
        elif inside != []:
            if pending:
                parts.append(Text(_SPACES.sub(b" ", pending)))
            parts.append(child)
            pending = b""
    return parts


def _rendered(text: bytes) -> bytes:
    if b"\n" not in text:
        return text
    first, *middle, last = text.split(b"\n")
    return b" ".join(filter(None, (first.rstrip(), *(line.strip() for line in middle), last.lstrip())))


def _punctuated(node: Node, around: str) -> Sequence[Part]:
    """The node's children, with one choice made for each optional semicolon, comma, bar or pair of parentheses."""
    kind = node.type
    nodes = base.without_trailing_comma(base.children(node))
    if nodes and nodes[-1].type == ";" and around != "for_statement":
        return nodes[:-1] or [b""]
    if kind in ("union_type", "intersection_type") and not nodes[0].is_named:
        return nodes[1:]
    if kind == "new_expression" and not node.child_by_field_name("arguments"):
        return [*nodes, b"(", b")"]
    if kind == "arrow_function" and (parameter := node.child_by_field_name("parameter")):
        at = nodes.index(parameter)
        return [*nodes[:at], b"(", parameter, b")", *nodes[at + 1 :]]
    return nodes


def _string(node: Node, around: str) -> Sequence[Part]:
    contents = raw(node)[1:-1]
    if around == "jsx_attribute":
        return [Text(contents.replace(b"&quot;", b'"').replace(b"&apos;", b"'"))]
    is_key = around in _KEYED and ((after := node.next_sibling) is None or _follows_key(after, around))
    return [contents if is_key and _WORD.fullmatch(contents) else Text(base.string_contents(contents))]


def _follows_key(node: Node, around: str) -> bool:
    return around == "enum_body" or node.type in (":", "=", "?", "type_annotation", "formal_parameters")


def _template(node: Node) -> list[Part]:
    source = raw(node)
    start = 0
    parts: list[Part] = []
    for child in node.children:
        if child.type in ("template_substitution", "template_type"):
            parts += (source[start : child.start_byte - node.start_byte], child)
            start = child.end_byte - node.start_byte
    return [*parts, source[start:]]


def _chain_has(node: Node | None, *kinds: str) -> bool:
    """Whether a link of `a.b[c]()` has a child of one of these kinds."""
    while node and node.type in ("member_expression", "subscript_expression", "call_expression"):
        if any(child.type in kinds for child in node.children):
            return True
        node = node.child(0)
    return False


def _definitions(node: Node, scope: Scope) -> Found:
    name = next(filter(None, map(node.child_by_field_name, ("name", "property", "key", "left"))), None)
    inside = [child for field in ("body", "value", "right") for child in node.children_by_field_name(field)]
    is_variable = node.type in ("variable_declarator", "assignment_expression", "pair")
    if not name or (scope.local and is_variable and not any(child.type in _FUNCTIONS for child in inside)):
        return
    for own_path in _paths(name):
        path = (*scope.path, *own_path)
        if path:
            yield Definition(path=path, parts=[*scope.prefix, node])
        if not name.type.endswith("_pattern"):
            yield Scope(path=path, nodes=inside, local=node.type in _FUNCTIONS)


def _paths(name: Node) -> list[base.Path]:
    """The names that a definition gives: one for `a.b`, and several for a pattern such as `{a, b}`."""
    if name.type.endswith("_pattern"):
        bound = [name]
        for part in bound:  # the list grows as nested patterns are opened
            target = part.child_by_field_name("value") or part.child_by_field_name("left")
            bound += [target] if target else base.named_children(part)
        return [(text(part),) for part in bound if not part.children]
    steps = text(name).strip("'\"").split(".")
    if len(steps) > 1:
        steps = [step for step in steps if step not in ("module", "exports", "prototype", "this")]
    return [tuple(steps)] if all(step.replace("$", "_").lstrip("#").isidentifier() for step in steps) else []
