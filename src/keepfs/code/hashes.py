"""Hashes that change when code does, and not when it is reformatted, commented or moved.

They are stored in memory files, so what `t1:` and `f1:` mean is fixed: another scheme needs another prefix.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from hashlib import sha256

from keepfs.code.languages import Language, language_of
from keepfs.code.languages.nodes import Part, raw, symbol_path
from keepfs.system.files import as_text

SYNTAX_PREFIX = "t1:"
FILE_PREFIX = "f1:"
MAX_PARSED_BYTES = 2 * 1024 * 1024


def hash_code(file_name: str, data: bytes, symbol: str | None, *, like: str | None = None) -> str | None:
    """The hash of `symbol` in a file, or of the whole file. None if the symbol is not there.

    A file that is too large or in another language is hashed whole, even for a symbol. So is one that was hashed whole
    for the earlier hash `like`, so that the two can be compared.
    """
    source = _normalised(data)
    path = () if symbol is None else symbol_path(symbol)
    if symbol is not None and not (path and _has_word(source, path[-1])):
        return None
    language = None if (like or "").startswith(FILE_PREFIX) else _language(file_name, source)
    # Data has little formatting to ignore, and a lock file would take seconds.
    if language is None or (language.is_data and not path):
        return FILE_PREFIX + _digest(source if b"\0" in source else _without_trailing_space(source))

    from keepfs.code import syntax

    def encoded(parts: Sequence[Part]) -> bytes:
        return syntax.encode(language, [*parts, *syntax.unread(language, source, parts)])

    if not path:
        return SYNTAX_PREFIX + _digest(encoded([language.parse(source)]))
    found = [(each.path, encoded(each.parts)) for each in syntax.lookup(language, source, path)]
    if not found:
        return None
    # One name may have several definitions. They keep the file's order only where that order has a meaning.
    found.sort(key=lambda each: each[0] if language.order_matters else each)
    return SYNTAX_PREFIX + _digest(b"|".join(tokens for _, tokens in found))


def symbols_in(file_name: str, data: bytes, *, near: str = "") -> list[str]:
    """The dotted names that `hash_code` finds in a file, in its order. Empty if it is not parsed.

    A data file may have many thousands. There, keys that have nothing to do with the last word of `near` are left out.
    """
    source = _normalised(data)
    language = _language(file_name, source)
    if language is None:
        return []

    from keepfs.code import syntax

    word = "".join(re.findall(r"\w+", near)[-1:]) if language.is_data else ""
    found = syntax.definitions(language, language.parse(source), having=word.encode())
    return list(dict.fromkeys(".".join(each.path) for each in found if each.path and all(each.path)))


def may_name_any_word(file_name: str, data: bytes) -> bool:
    """Whether a word that the file has but does not define is a good anchor too, with the hash of the whole file."""
    language = _language(file_name, _normalised(data))
    return not language or not language.is_strict


def position_of(source: str, symbol: str) -> int:
    """The offset at which a symbol seems to be defined: after a keyword, else where it is first named, else 0."""
    name = re.escape("".join(symbol_path(symbol)[-1:]))
    defined = re.search(rf"\b(?:def|class|function|func|fn|struct|enum|trait|interface|type|const) {name}\b", source)
    found = defined or re.search(rf"\b{name}\b", source)
    return found.start() if found else 0


def lines_of(file_name: str, source: bytes, symbol: str) -> tuple[int, int] | None:
    """The first and the last line of a symbol's definitions, counted from 1. None if they cannot be found."""
    if not ((language := _language(file_name, source)) and (path := symbol_path(symbol))):
        return None

    from keepfs.code import syntax

    found = syntax.lookup(language, source, path)
    nodes = [part for each in found for part in each.parts if not isinstance(part, bytes)]
    # In a file with a syntax error, a definition may have been read apart from the rest, and has other offsets.
    if not nodes or not source.startswith(raw(nodes[0])[:5], nodes[0].start_byte):
        return None
    start, end = min(node.start_byte for node in nodes), max(node.end_byte for node in nodes)
    return source.count(b"\n", 0, start) + 1, source[:end].rstrip().count(b"\n") + 1


def _language(file_name: str, source: bytes) -> Language | None:
    return language_of(file_name, source) if len(source) <= MAX_PARSED_BYTES else None


def _normalised(data: bytes) -> bytes:
    """The data as UTF-8 with line feeds, or unchanged if it is not text. Stored hashes depend on this."""
    try:
        source = as_text(data, "surrogateescape").encode(errors="surrogateescape")
    except UnicodeError:
        return data
    return source if b"\0" in source[:8000] else source.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _without_trailing_space(source: bytes) -> bytes:
    return b"\n".join(line.rstrip() for line in source.rstrip().split(b"\n"))


def _has_word(source: bytes, name: str) -> bool:
    word = re.escape(name.encode())
    # The name comes first in the pattern so that the search can skip ahead to it.
    return re.search(rb"%b(?<!\w%b)(?!\w)" % (word, word), source) is not None


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:16]
