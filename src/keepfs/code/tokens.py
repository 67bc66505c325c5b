"""Flatten a syntax tree into the tokens that decide what the code means."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from keepfs.code.languages.base import COMMENTS, END, Language, Part, Text, raw

if TYPE_CHECKING:
    from tree_sitter import Node

# Rust's grammar has no node for the separator in a macro's `$(...),*`.
_HIDES_TOKENS = frozenset({"token_repetition", "token_repetition_pattern"})


def encode(language: Language, parts: Sequence[Part]) -> bytes:
    """The tokens of `parts`, each with its length, so that no two sequences run together alike."""
    encoded: list[bytes] = []
    previous = END
    for kind, run in groupby(_tokens(language, parts), type):
        if kind is Text:
            contents = b"".join(run)
            encoded.append(b'%d"%b' % (len(contents), contents))
            previous = b'"'
            continue
        for token in filter(None, run):
            if not token == previous == END:
                encoded.append(b"%d:%b" % (len(token), token))
            previous = token
    return b"".join(encoded)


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
    if node.type in _HIDES_TOKENS:
        return [*node.children, b"".join(raw(node).rpartition(b")")[2].split())]
    spelled = language.spell(node, parent)
    return spelled if spelled or node.child_count else raw(node).split()
