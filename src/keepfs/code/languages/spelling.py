"""The rules from which the table of languages gives code one spelling, whatever a formatter did to it.

A rule gives the tokens and nodes that stand for a node. Only tokens of the source go into a hash, and stored hashes
depend on every rule here.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from keepfs.code.languages.nodes import COMMENTS, Part, children, named_children, names, raw, text, without
from keepfs.model.value import Value

if TYPE_CHECKING:
    from tree_sitter import Node

Spelling: TypeAlias = "Callable[[Node, Node | None], Sequence[Part]]"
"""Is given a node and its parent."""

END = b"\n"
"""The end of a statement, however it was written."""

_TIGHTEST = 100
_CLOSERS = frozenset(")]}>|")
_DECIMAL = re.compile(rb"([\d_]*)(?:(\.)([\d_]*))?(?:e\+?(-?[\d_]+))?([a-z]?)")
_ESCAPE = re.compile(rb"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_PLAIN = {b"\\'": b"'", b'\\"': b'"', b"\\\n": b""}
_STRINGS = names("string concatenated_string")
_PARENTHESISED_TUPLES = names("tuple tuple_pattern")
_TAKES_BARE_TUPLE = names(
    "assignment augmented_assignment return_statement for_statement for_in_clause delete_statement"
    " expression_statement yield block module"
)
_SPACES = re.compile(rb"[ \t]+")
_KEYED = names(
    "pair pair_pattern method_definition method_signature property_signature field_definition"
    " public_field_definition enum_assignment enum_body"
)
_WORD = re.compile(rb"[A-Za-z_$][\w$]*")
_JUMPS = names("return_expression break_expression continue_expression")
_CONTINUED_LINE = re.compile(rb"\\\n\s*|(\\.)")
_DOC_ATTRIBUTE = re.compile(rb"#!?\[\s*doc\s*=")
_KEYWORDS = (b"in", b"return", b"let", b"mut", b"match", b"if", b"for", b"as", b"break")
_MACRO_TOKEN = re.compile(rb"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\w+)|//.*|/\*(?s:.*?)\*/|\\\n|(\S)""")


class Text(bytes):
    """The contents of a string. Neighbours join into one token, since formatters split and join strings."""


# Punctuation.


def tokens(node: Node, parent: Node | None) -> Sequence[Part]:
    """The children, without a trailing comma."""
    return _without_trailing_comma(children(node))


def all_tokens(node: Node, parent: Node | None) -> Sequence[Part]:
    """The same, with the tokens for which the grammar has no node, so that no edit can go unseen."""
    nodes = children(node)
    comma = None if len(_without_trailing_comma(nodes)) == len(nodes) else nodes[-1 if nodes[-1].type == "," else -2]
    source, start = raw(node), 0
    parts: list[Part] = []
    for child in node.children:
        parts += source[start : child.start_byte - node.start_byte].replace(b"\\\n", b"").replace(b";", b"").split()
        start = child.end_byte - node.start_byte
        if child != comma and child.type not in COMMENTS:
            parts.append(child)
    return [*parts, *source[start:].split()] or [b""]


def statements(node: Node, parent: Node | None) -> Sequence[Part]:
    return _ended(children(node))


def enclosed(opener: bytes, closer: bytes) -> Spelling:
    """Items between brackets, whether they were written so or by indenting."""
    return lambda node, _: [opener, *_ended(named_children(node)), closer]


def leaving_out(*kinds: str) -> Spelling:
    return lambda node, _: without(children(node), *kinds) or [b""]


def verbatim(node: Node, parent: Node | None) -> Sequence[Part]:
    return [raw(node)]


def macro_body(node: Node, parent: Node | None) -> Sequence[Part]:
    return [word or sign for word, sign in _MACRO_TOKEN.findall(raw(node))] or [b""]


def repetition(node: Node, parent: Node | None) -> Sequence[Part]:
    """The grammar has no node for the separator in a macro's `$(...),*`."""
    return [*node.children, b"".join(raw(node).rpartition(b")")[2].split())]


def optional_semicolon(node: Node, parent: Node | None) -> Sequence[Part]:
    """The children, with one choice made for each optional semicolon, comma, bar or pair of parentheses."""
    kind = node.type
    nodes = _without_trailing_comma(children(node))
    if nodes and nodes[-1].type == ";" and not (parent and parent.type == "for_statement"):
        return nodes[:-1] or [b""]
    if kind in ("union_type", "intersection_type") and not nodes[0].is_named:
        return nodes[1:]
    if kind == "new_expression" and not node.child_by_field_name("arguments"):
        return [*nodes, b"(", b")"]
    if kind == "arrow_function" and (parameter := node.child_by_field_name("parameter")):
        at = nodes.index(parameter)
        return [*nodes[:at], b"(", parameter, b")", *nodes[at + 1 :]]
    return nodes


def optional_parentheses(node: Node, parent: Node | None) -> Sequence[Part]:
    return without(_without_trailing_comma(children(node)), "(", ")")


def comma_makes_tuple(node: Node, parent: Node | None) -> Sequence[Part]:
    nodes = children(node)
    if not _has_one_comma(nodes):
        nodes = _without_trailing_comma(nodes)
    is_bare = node.type in _PARENTHESISED_TUPLES and parent and parent.type in _TAKES_BARE_TUPLE
    return without(nodes, "(", ")") if is_bare and len(nodes) > 2 else nodes


def comma_may_make_tuple(node: Node, parent: Node | None) -> Sequence[Part]:
    nodes = without(children(node), "empty_statement")
    return nodes if _may_be_one_tuple(node, nodes) else _without_trailing_comma(nodes)


def indented_block(node: Node, parent: Node | None) -> Sequence[Part]:
    body = _ended([child for child in children(node) if not _is_docstring(child)])
    return [b"\t", *body, b"\b"]  # these two stand for an indent and its end


def without_empty_bases(node: Node, parent: Node | None) -> Sequence[Part]:
    nodes = _without_trailing_comma(children(node))
    return [child for child in nodes if child.type != "argument_list" or named_children(child)]


def lone_result(node: Node, parent: Node | None) -> Sequence[Part]:
    """`(error)` is `error` after a function's parameters."""
    results = named_children(node)
    is_result = parent and parent.child_by_field_name("result") == node
    return (
        results
        if is_result and len(results) == 1 and not results[0].child_by_field_name("name")
        else tokens(node, parent)
    )


def lone_parameter(node: Node, parent: Node | None) -> Sequence[Part]:
    return nodes[1:2] if len(nodes := children(node)) == 3 else tokens(node, parent)


def sorted_words(node: Node, parent: Node | None) -> Sequence[Part]:
    return [*named_children(node), *sorted(raw(word) for word in children(node) if not word.is_named)]


def optional_braces(node: Node, parent: Node | None) -> Sequence[Part]:
    nodes = without(children(node), "empty_statement", ",")
    return [*nodes[:-1], _without_braces(nodes[-1]), END] if nodes else []


def optional_marks(node: Node, parent: Node | None) -> Sequence[Part]:
    """The children, without empty statements, the semicolon after a jump, or the bar before a pattern."""
    if node.type.endswith("attribute_item") and _DOC_ATTRIBUTE.match(raw(node)):
        return [b""]
    nodes = without(children(node), "empty_statement")
    if node.type == "expression_statement" and nodes[0].type in _JUMPS:
        return nodes[:1]
    return nodes[1:] if node.type == "or_pattern" and nodes[0].type == "|" else _without_trailing_comma(nodes)


def _without_trailing_comma(nodes: list[Node]) -> list[Node]:
    if nodes and nodes[-1].type == ",":
        return nodes[:-1]
    if len(nodes) > 3 and nodes[-2].type == "," and nodes[-1].type in _CLOSERS:
        return [*nodes[:-2], nodes[-1]]
    return nodes


def _has_one_comma(nodes: Sequence[Node]) -> bool:
    return sum(node.type == "," for node in nodes) == 1


def _ended(nodes: Sequence[Node]) -> list[Part]:
    """Items that a semicolon, a comma or a line break may separate, each ended in the same way."""
    parts: list[Part] = []
    for node in without(nodes, ";", ",", "empty_statement"):
        parts += (node, END) if node.is_named else (node,)
    return parts


def _without_braces(body: Node) -> Node:
    """The body of an arm or a closure, without the braces that rustfmt adds when it does not fit on the line."""
    while body.type == "block" and len(inside := children(body)) == 3:
        only = inside[1]
        if only.type == "expression_statement":
            expression, *semicolon = children(only)
            if semicolon and expression.type not in _JUMPS:
                break
            only = expression
        body = only
    return body


def _may_be_one_tuple(node: Node, nodes: list[Node]) -> bool:
    """Whether this may be a tuple of one item, `(x,)`, whose comma must stay."""
    if not (_has_one_comma(nodes) and nodes[0].type == "("):
        return False
    if node.type != "token_tree" or nodes[-2].type != ",":
        return True
    # Inside a macro nothing is parsed, so only the token before tells a call from a tuple.
    before = node.prev_sibling
    return not before or before.type not in ("identifier", "!") or raw(before) in _KEYWORDS


def _is_docstring(node: Node) -> bool:
    while node.type in ("expression_statement", "parenthesized_expression"):
        if len(inside := without(children(node), "(", ")")) != 1:
            return False
        node = inside[0]
    return node.type in _STRINGS and all(isinstance(part, bytes) for part in prefixed_string(node, None))


# Parentheses.


class Operators(Value):
    """How a language's operators bind, which decides whether a pair of parentheses means anything."""

    binding: Mapping[str, int]
    """How tightly each operator binds, by its token if it is binary, or else by its type of node."""
    right_associative: frozenset[str]
    groups: frozenset[str] = names("parenthesized_expression")
    """The types of node that are only parentheses around an expression."""
    conditions: frozenset[str] = frozenset()
    """The statements whose parentheses are part of their syntax."""
    exceptions: Callable[[Operators, Node, Node, Node], bool | None] | None = None
    """Overrules `_needs_parentheses` unless it gives None."""

    def ungrouped(self, group: Node, parent: Node | None) -> Sequence[Part]:
        """A parenthesised expression, with its parentheses only if they decide what it means."""
        inner = group
        while inner.type in self.groups and len(inside := children(inner)) == 3:
            inner = inside[1]
        if inner is group or (parent and parent.type in self.conditions):
            return children(group)
        return [b"(", inner, b")"] if parent and self._needs_parentheses(inner, group, parent) else [inner]

    def _needs_parentheses(self, inner: Node, group: Node, parent: Node) -> bool:
        """Whether dropping the parentheses of `group`, around `inner`, would change what `parent` means."""
        if self.exceptions and (answer := self.exceptions(self, inner, group, parent)) is not None:
            return answer
        outside, inside = self.rank(parent), self.rank(inner)
        is_first = group.start_byte == parent.start_byte
        if outside is None or inside is None or not (is_first or group.end_byte == parent.end_byte):
            return False
        if inside != outside or inside == _TIGHTEST:
            return inside < outside
        return is_first == (_operator(parent) in self.right_associative)

    def rank(self, node: Node) -> int | None:
        return self.binding.get(_operator(node))


def _operator(node: Node) -> str:
    is_binary = node.type.startswith(("binary_", "boolean_"))
    return text(node.child_by_field_name("operator")) if is_binary else node.type


def ranked(*levels: str) -> dict[str, int]:
    """Rank operators by how tightly they bind, from levels that are listed loosest first."""
    ranks = {name: rank for rank, level in enumerate(levels) for name in level.split()}
    return ranks | dict.fromkeys(levels[-1].split(), _TIGHTEST)


def tuples_and_chains(operators: Operators, inner: Node, group: Node, parent: Node) -> bool | None:
    if inner.type in ("yield", "tuple"):
        return inner.type == "yield" and parent.type not in _TAKES_BARE_TUPLE
    if parent.type == "comparison_operator":
        # Comparisons chain: `(a < b) < c` is not `a < b < c`. So the parentheses matter on either side.
        rank = operators.rank(inner)
        return rank is not None and rank <= operators.binding[parent.type]
    return None


def objects_and_optional_chains(operators: Operators, inner: Node, group: Node, parent: Node) -> bool | None:
    if inner.type == "sequence_expression":
        return not parent.type.endswith(("_statement", "parenthesized_expression"))
    if inner.type == "object":
        return parent.type == "arrow_function"
    if parent.type == "new_expression" and _chain_has(inner, "arguments"):
        return True
    if group.type == "parenthesized_type" and parent.type in ("as_expression", "satisfies_expression"):
        return False
    if operators.rank(parent) == _TIGHTEST and _chain_has(inner, "optional_chain", "?."):
        return group.start_byte == parent.start_byte
    return None


def called_fields_and_lets(operators: Operators, inner: Node, group: Node, parent: Node) -> bool | None:
    pairs = (("field_expression", "call_expression"), ("binary_expression", "let_condition"))
    return (inner.type, parent.type) in pairs or None


def _chain_has(node: Node | None, *kinds: str) -> bool:
    """Whether a link of `a.b[c]()` has a child of one of these kinds."""
    while node and node.type in ("member_expression", "subscript_expression", "call_expression"):
        if any(child.type in kinds for child in node.children):
            return True
        node = node.child(0)
    return False


# Literals.


def number(node: Node, parent: Node | None) -> Sequence[Part]:
    return [_number(raw(node))]


def number_of_one_type(node: Node, parent: Node | None) -> Sequence[Part]:
    return [_number(raw(node), point_matters=False)]


def regex(node: Node, parent: Node | None) -> Sequence[Part]:
    pattern, _, flags = raw(node).rpartition(b"/")
    return [pattern + b"/" + bytes(sorted(flags))]


def either_quote(node: Node, parent: Node | None) -> Sequence[Part]:
    """A string, in double quotes if its kind of quotes, or having none, makes no difference."""
    plain = re.fullmatch(rb"""(['"]?)([^'"\\$#]*)\1""", raw(node))
    is_plain = plain and (plain[1] or node.type == "string_scalar")
    return [b'"%b"' % plain[2] if plain and is_plain else raw(node)]


def indented_text(node: Node, parent: Node | None) -> Sequence[Part]:
    header, *lines = raw(node).rstrip().split(b"\n")
    margin = min((len(line) - len(line.lstrip()) for line in lines if line.strip()), default=0)
    return [b"\n".join([header, *(line[margin:] for line in lines)])]


def continued_string(node: Node, parent: Node | None) -> Sequence[Part]:
    return [_CONTINUED_LINE.sub(rb"\1", raw(node))]


def string_or_text_block(node: Node, parent: Node | None) -> Sequence[Part]:
    return [Text(_text_block(raw(node)))]


def sum_of_strings(node: Node, parent: Node | None) -> Sequence[Part]:
    """A formatter splits a long string into a sum of strings. Without the `+` they join again."""
    nodes = children(node)
    if _is_sum_ending_in_string(node) and (nodes[0].type == "string_literal" or _is_sum_ending_in_string(nodes[0])):
        return without(nodes, "+")
    return tokens(node, parent)


def prefixed_string(node: Node, parent: Node | None) -> Sequence[Part]:
    """A string or a run of adjacent strings, in one spelling whatever the quotes and prefixes."""
    parts: list[Part] = []
    prefix = b""
    for string in children(node) if node.type == "concatenated_string" else [node]:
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
            parts.append(Text(contents.replace(b"\\", b"\\\\") if is_raw else _string_contents(contents)))
    return [prefix.translate(None, b"fru"), *parts]


def template(node: Node, parent: Node | None) -> Sequence[Part]:
    source = raw(node)
    start = 0
    parts: list[Part] = []
    for child in node.children:
        if child.type in ("template_substitution", "template_type"):
            parts += (source[start : child.start_byte - node.start_byte], child)
            start = child.end_byte - node.start_byte
    return [*parts, source[start:]]


def jsx_element(node: Node, parent: Node | None) -> Sequence[Part]:
    """A JSX element with its text as it is rendered: line breaks next to a tag vanish, and `{" "}` is a space."""
    source = raw(node)
    start = 0
    pending = b""
    parts: list[Part] = []
    for child in without(node.children, "jsx_text", "html_character_reference"):
        pending += _rendered(source[start : child.start_byte - node.start_byte])
        start = child.end_byte - node.start_byte
        inside = [raw(part) for part in named_children(child)[:2]] if child.type == "jsx_expression" else None
        if inside in ([b'" "'], [b"' '"]):
            pending += b" "
        elif inside != []:
            if pending:
                parts.append(Text(_SPACES.sub(b" ", pending)))
            parts.append(child)
            pending = b""
    return parts


def string_or_key(node: Node, parent: Node | None) -> Sequence[Part]:
    around = parent.type if parent else ""
    contents = raw(node)[1:-1]
    if around == "jsx_attribute":
        return [Text(contents.replace(b"&quot;", b'"').replace(b"&apos;", b"'"))]
    is_key = around in _KEYED and ((after := node.next_sibling) is None or _follows_key(after, around))
    return [contents if is_key and _WORD.fullmatch(contents) else Text(_string_contents(contents))]


def _interpolation(node: Node) -> Sequence[Part]:
    nodes = children(node)
    # `{x = }` prints its own source, and a space in `{x: d}` is a flag.
    if any(child.type == "=" for child in nodes):
        return [raw(node)]
    return [raw(child) if child.type == "format_specifier" else child for child in nodes]


def _follows_key(node: Node, around: str) -> bool:
    return around == "enum_body" or node.type in (":", "=", "?", "type_annotation", "formal_parameters")


def _rendered(text: bytes) -> bytes:
    if b"\n" not in text:
        return text
    first, *middle, last = text.split(b"\n")
    return b" ".join(filter(None, (first.rstrip(), *(line.strip() for line in middle), last.lstrip())))


def _is_sum_ending_in_string(node: Node) -> bool:
    if node.type != "binary_expression":
        return False
    return [child.type for child in children(node)[1:]] == ["+", "string_literal"]


def _text_block(literal: bytes) -> bytes:
    if not literal.startswith(b'"""'):
        return literal[1:-1]
    # The compiler strips a text block's common indentation, the closing line's included.
    lines = literal[3:-3].split(b"\n")[1:]
    measured = [*filter(bytes.strip, lines), *lines[-1:]]
    margin = min((len(line) - len(line.lstrip()) for line in measured), default=0)
    return b"\n".join(line[margin:].rstrip() for line in lines)


def _number(literal: bytes, *, point_matters: bool = True) -> bytes:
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


def _string_contents(contents: bytes) -> bytes:
    """The inside of a string, written the same whichever quotes were around it."""
    return _ESCAPE.sub(_respell, contents)


def _respell(match: re.Match[bytes]) -> bytes:
    escape = match[0]
    return _PLAIN.get(escape, escape[:2] + escape[2:].lower())
