"""Find the definitions in a syntax tree, and flatten one into the tokens that decide what the code means."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from keepfs.code.languages import OTHER, Language
from keepfs.code.languages.definitions import Definition, Found, Scope
from keepfs.code.languages.nodes import COMMENTS, Part, Path, children, raw
from keepfs.code.languages.spelling import END, Text

if TYPE_CHECKING:
    from tree_sitter import Node

_MAX_NAME_DEPTH = 12

_STATEMENT_START = re.compile(rb"@|#\[|(?!(?:else|elif|except|finally|catch|where)\b)[A-Za-z_$]")


def definitions(language: Language, root: Node, towards: Path = (), having: bytes = b"") -> Iterator[Definition]:
    """Every definition under `root`, in the order of the source.

    Given a full name, only the way to it is searched. Given a word, only the code that has it.
    """
    stack = [iter(_search(language, Scope(path=(), nodes=children(root))))]
    while stack:
        found = next(stack[-1], None)
        if found is None:
            stack.pop()
        elif isinstance(found, Definition):
            yield found
        elif (
            len(found.path) < _MAX_NAME_DEPTH
            and found.nodes
            and (not towards or found.path == towards[: len(found.path)])
        ):
            if having:
                found = found.replace(nodes=[node for node in found.nodes if having in raw(node)])
            stack.append(iter(_search(language, found)))


def lookup(language: Language, source: bytes, path: Path) -> list[Definition]:
    """The definitions whose names end in `path`; of those, the least deeply nested. A key must be named in full."""
    root = language.parse(source)
    if language.is_data:
        return [each for each in definitions(language, root, path) if each.path == path]
    found = _best(list(definitions(language, root)), path)
    if not root.has_error or (found and not language.is_strict):
        return found
    # An unclosed bracket can swallow all that follows it, so read the sections that matter on their own.
    name = path[-1].encode()
    roots = [language.parse(section) for section in _sections(source) if name in section]
    apart = _best([each for root in roots for each in definitions(language, root)], path)
    return apart if apart and not (found and any(root.has_error for root in roots)) else found


def encode(language: Language, parts: Sequence[Part]) -> bytes:
    """The tokens of `parts` as bytes. Each has its length before it, so that different tokens give different bytes."""
    encoded: list[bytes] = []
    previous = END
    for kind, run in groupby(_tokens(language, parts), type):
        if kind is Text:
            contents = b"".join(run)
            encoded.append(b'%d"%b' % (len(contents), contents))
            previous = b'"'
            continue
        for token in filter(None, run):
            if token != END or previous != END:  # several ends in a row count as one
                encoded.append(b"%d:%b" % (len(token), token))
            previous = token
    return b"".join(encoded)


def unread(language: Language, source: bytes, parts: Sequence[Part]) -> list[bytes]:
    """The words within `parts` that the grammar was not given, which belong in their hash all the same."""
    nodes = [part for part in parts if not isinstance(part, bytes)]
    spans = (span for span in language.unread_in(source) if any(n.start_byte <= span[0] < n.end_byte for n in nodes))
    return [b"".join(source[start:end].split()) for start, end in spans if not source[start : start + 1].isspace()]


def _search(language: Language, scope: Scope) -> Found:
    """The definitions and inner scopes of one scope. Each node gets the decorators before it as its prefix."""
    attributes: list[Node] = []
    for node in scope.nodes:
        if node.type == language.attribute:
            attributes.append(node)
        elif node.is_named:
            own = scope.replace(prefix=[*scope.prefix, *attributes]) if attributes else scope
            yield from language.finds.get(node.type, language.finds[OTHER])(node, own)
            attributes = []


def _best(candidates: list[Definition], path: Path) -> list[Definition]:
    matches = [each for each in candidates if each.path[-len(path) :] == path]
    depth = min((len(each.path) for each in matches), default=0)
    return [each for each in matches if len(each.path) == depth]


def _sections(source: bytes) -> Iterator[bytes]:
    """Split before each unindented statement, keeping decorators with what they decorate."""
    lines: list[bytes] = []
    after_decorator = False
    for line in source.splitlines(keepends=True):
        if _STATEMENT_START.match(line):
            if not after_decorator:
                yield b"".join(lines)
                lines = []
            after_decorator = line.startswith((b"@", b"#"))
        lines.append(line)
    yield b"".join(lines)


def _tokens(language: Language, parts: Sequence[Part]) -> Iterator[bytes]:
    # A stack of our own, because generated code nests deeper than Python may recurse.
    stack: list[tuple[Iterator[Part], Node | None]] = [(iter(parts), None)]
    while stack:
        remaining, parent = stack[-1]
        for part in remaining:
            if isinstance(part, bytes):
                yield part
            elif not part.is_named or part.type == "identifier":
                yield from raw(part).split()
            elif part.type not in COMMENTS:
                stack.append((iter(_spelling(language, part, parent)), part))
                break
        else:
            stack.pop()


def _spelling(language: Language, node: Node, parent: Node | None) -> Sequence[Part]:
    if language.operators and node.type in language.operators.groups:
        return language.operators.ungrouped(node, parent)
    spelled = language.spells.get(node.type, language.spells[OTHER])(node, parent)
    return spelled if spelled or node.child_count else raw(node).split()
