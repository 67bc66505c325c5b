"""`core.md`: the text that opens every briefing. People edit it, so a write fails rather than overwrite an edit."""

from __future__ import annotations

import re

from keepfs.errors import ConflictError, InvalidInputError, StorageError
from keepfs.model import limits
from keepfs.model.results import CoreText
from keepfs.store.conflicts import check_merged
from keepfs.store.store import Store, shown
from keepfs.system import files

CORE = "core.md"


def read_core(store: Store) -> CoreText:
    data = store.read(CORE, limits.CORE_BYTES) or b""
    return CoreText(text=_decoded(data), sha256=files.sha256(data))


def _decoded(data: bytes) -> str:
    try:
        return files.decode(data)
    except InvalidInputError as error:
        raise StorageError(f"{shown(CORE)}: {error}") from None


def write_core(store: Store, text: str, sha256: str) -> None:
    was = store.read(CORE, limits.CORE_BYTES)
    if files.sha256(was or b"") != sha256:
        raise ConflictError(f"{shown(CORE)} changed since it was read. Read it again, then retry.")
    store.replace(CORE, text.encode(), was=was, limit=limits.CORE_BYTES)


def briefing_text(store: Store) -> str:
    """The core without its comments."""
    text = _decoded(store.read(CORE, limits.CORE_BYTES) or b"")  # not `read_core`, whose hashlib is slow to import
    try:
        check_merged(text)
    except InvalidInputError as error:
        raise StorageError(f"{shown(CORE)}: {error}") from None
    closed, end, rest = text.rpartition("-->")  # searching past the last end of a comment would take quadratic time
    return (re.sub(r"(?ms)^<!--.*?-->\n?", "", closed + end) + rest).strip()
