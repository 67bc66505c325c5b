"""Tie a memory to the code that it is about, as that code is now."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress

from keepfs.code.hashes import FILE_PREFIX, hash_code, may_name_any_word, symbols_in
from keepfs.code.languages import language_of
from keepfs.code.languages.nodes import symbol_path
from keepfs.code.paths import project_path
from keepfs.code.project import MAX_READ_BYTES, read_inside
from keepfs.errors import InvalidInputError
from keepfs.model.record import Anchor
from keepfs.system.files import as_text

_MOST_MENTIONS = 8
_NAMESPACE = r"(?m)^(?:namespace|package) +([\w.\\]+)"


def pinned(anchor: Anchor, root: str, here: str | None = None) -> Anchor:
    """The anchor with its path from the project's root, and the present hash. Raises if there is no such code.

    `here` is the writer's folder. An anchor that has a hash was stored before, so its path is from the root already.
    """
    file = project_path(anchor.file, root, None if anchor.hash else here)
    data = read_inside(root, file)
    if data is None:
        raise InvalidInputError(
            f"Cannot anchor to {file}: it is not a readable file of at most {MAX_READ_BYTES >> 20} MiB in {root}. "
            "Give its path from there, and a symbol after #."
        ).about("anchors", called="")
    # To list the keys of a lock file takes seconds, and a key that is found is in full already.
    is_full_key = (language := language_of(file)) and language.is_data and hash_code(file, data, anchor.symbol)
    if anchor.symbol and not (anchor.hash or is_full_key):
        anchor = anchor.replace(symbol=_in_full(anchor.symbol, symbols_in(file, data, near=anchor.symbol), data))
    code_hash = hash_code(file, data, anchor.symbol)
    was_parsed = anchor.hash and not anchor.hash.startswith(FILE_PREFIX)
    if code_hash is None and not was_parsed and may_name_any_word(file, data):
        code_hash = hash_code(file, data, anchor.symbol, like=FILE_PREFIX)
    if code_hash is None:
        from difflib import get_close_matches

        symbols = symbols_in(file, data, near=anchor.symbol or "") or symbols_in(file, data)
        near = get_close_matches(anchor.symbol or "", symbols, 3, 0.5) or symbols[:5]
        hint = f"It has {', '.join(near)}." if near else "Anchor to the whole file instead."
        message = f"Cannot anchor to {file}#{anchor.symbol}: the file has no such symbol. {hint}"
        raise InvalidInputError(message).about("anchors", called="")
    return Anchor(file=file, symbol=anchor.symbol, hash=code_hash)


def _in_full(symbol: str, symbols: list[str], data: bytes) -> str:
    """The symbol as the file has it.

    That is `Class.method` for `method` if only one class has it, so that adding it to another class changes no hash.
    It is the same for `Class#method`, and for `Namespace\\Class::$method` if namespaces are no part of a name.
    """
    if ".".join(symbol_path(symbol)) in symbols:
        return symbol
    longer = [name for name in symbols if name.endswith(f".{symbol}")]
    steps = re.findall(r"[^\s.:()*#\\$]+", symbol)
    if longer or not steps:
        return longer[0] if len(longer) == 1 else symbol
    dotted = ".".join(steps)
    same = [name for name in symbols if f".{name}".endswith(f".{dotted}")]
    spaces = [".".join(found) for found in map(re.compile(r"\w+").findall, re.findall(_NAMESPACE, as_text(data)))]
    same += [name for space in spaces if (name := dotted.removeprefix(f"{space}.")) in symbols]
    return same[0] if len(set(same)) == 1 else symbol


def pinned_if_there(anchors: Iterable[Anchor], root: str, here: str | None = None) -> tuple[Anchor, ...]:
    found = []
    for anchor in anchors:
        with suppress(InvalidInputError):
            found.append(pinned(anchor, root, here))
    return tuple(dict.fromkeys(found))


def imported(anchor: Anchor, root: str) -> Anchor:
    """The anchor of an imported memory. It may come from another checkout, so missing code is no error."""
    spelled = anchor.replace(file=project_path(anchor.file, root))
    if anchor.hash:
        return anchor
    return next(iter(pinned_if_there([spelled], root)), spelled)


def mentioned(
    mentions: list[tuple[str, str | None]], root: str, here: str | None, *, symbols_only: bool
) -> tuple[Anchor, ...]:
    wanted = [Anchor(file=file, symbol=symbol) for file, symbol in mentions if symbol or not symbols_only]
    return pinned_if_there(wanted[:_MOST_MENTIONS], root, here)
