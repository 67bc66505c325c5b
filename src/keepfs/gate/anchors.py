"""Tie a memory to the code that it is about, as that code is now."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress

from keepfs.code.hashes import hash_code, symbols_in
from keepfs.code.paths import project_path
from keepfs.code.project import MAX_READ_BYTES, read_inside
from keepfs.errors import InvalidInputError
from keepfs.model.record import Anchor
from keepfs.system.mounts import keepfs_mounts, leads_into

_MOST_MENTIONS = 8


def pinned(anchor: Anchor, root: str) -> Anchor:
    """The anchor with its path from the project's root, and the present hash. Raises if there is no such code."""
    file = project_path(anchor.file, root)
    data = read_inside(root, file)
    if data is None:
        raise InvalidInputError(
            f"Cannot anchor to {file}: it is not a readable file of at most {MAX_READ_BYTES >> 20} MiB in {root}. "
            "Give its path from there, and a symbol after #."
        ).about("anchors", called="")
    if anchor.symbol and not anchor.hash:
        anchor = anchor.replace(symbol=_in_full(anchor.symbol, symbols_in(file, data)))
    code_hash = hash_code(file, data, anchor.symbol)
    if code_hash is None:
        from difflib import get_close_matches

        symbols = symbols_in(file, data)
        near = get_close_matches(anchor.symbol or "", symbols, 3, 0.5) or symbols[:5]
        hint = f"It has {', '.join(near)}." if near else "Anchor to the whole file instead."
        message = f"Cannot anchor to {file}#{anchor.symbol}: the file has no such symbol. {hint}"
        raise InvalidInputError(message).about("anchors", called="")
    return Anchor(file=file, symbol=anchor.symbol, hash=code_hash)


def _in_full(symbol: str, symbols: list[str]) -> str:
    """`Class.method` for `method` if only one class has it, so that adding it to another class changes no hash."""
    longer = [name for name in symbols if name.endswith(f".{symbol}")]
    return longer[0] if len(longer) == 1 and symbol not in symbols else symbol


def pinned_if_there(anchors: Iterable[Anchor], root: str) -> tuple[Anchor, ...]:
    found = []
    for anchor in anchors:
        with suppress(InvalidInputError):
            found.append(pinned(anchor, root))
    return tuple(dict.fromkeys(found))


def imported(anchor: Anchor, root: str) -> Anchor:
    """The anchor of an imported memory. It may come from another checkout, so missing code is no error."""
    spelled = anchor.replace(file=project_path(anchor.file, root))
    if anchor.hash:
        return anchor
    return next(iter(pinned_if_there([spelled], root)), spelled)


def mentioned(mentions: list[tuple[str, str | None]], root: str, *, symbols_only: bool) -> tuple[Anchor, ...]:
    wanted = [Anchor(file=file, symbol=symbol) for file, symbol in mentions if symbol or not symbols_only]
    mounts = keepfs_mounts() if wanted else {}

    def exists(path: str) -> bool:
        return not leads_into(mounts, path) and os.path.exists(path)

    there = (a for a in wanted[:_MOST_MENTIONS] if exists(f"{root}/{a.file}") or exists(a.file))
    return pinned_if_there(there, root)
