"""The rules that a sync client and its server share: which files travel, and version 1 of the messages.

Both ends check every path with `travels`, so neither has to trust the other.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from keepfs.errors import InvalidInputError, KeepfsError
from keepfs.model import limits, names
from keepfs.model.fields import VERSION_KEY, check_version
from keepfs.model.record import APPROVED, ASKS_FIRST, ASKS_NO_MORE
from keepfs.store import formats
from keepfs.store.conflicts import COPY_MARK
from keepfs.store.store import AUDIT, EVENTS, MEMORY

TRAIL_BYTES = 32 * 1024 * 1024

_SUFFIXES = {MEMORY: (".md", ".markdown"), EVENTS: (".json",), AUDIT: (".jsonl",)}
_AT_THE_TOP = re.compile(r"core(\.conflict-[0-9a-f]{8})?\.md|(config|policy|connectors)(\.conflict-[0-9a-f]{8})?\.toml")
# A fast path: the names that keepfs itself gives match this, and need no check of each character.
_PLAIN_NAME = re.compile(r"[a-z0-9]{1,40}-[a-z0-9-]{1,50}\.[a-z]{2,5}")
_SHORT_NAME_ON_WINDOWS = re.compile(r"~\d")
_DEEPEST = limits.NESTING + 2

_VERSION = 1
ROUTES = "/v1/sync"
MEDIA_TYPE = "application/vnd.keepfs.sync"
KEY_PREFIX = "kfk_"
INVITATION_PREFIX = "kfi_"

NOT_A_PERSONS_KEY = (
    "It approves a held memory, and only a member's own key may share an approval. A member can approve it on the "
    "page, or in a checkout that joined with an invitation."
)

BATCH_FILES = 20_000
BATCH_BYTES = 8 * 1024 * 1024
"""A batch ends with the content that takes it past this size."""
MESSAGE_BYTES = TRAIL_BYTES + 3 * BATCH_BYTES
SHORT_HASH = 16
_PAST_VERSIONS = 32
HISTORY_DAYS = 30
"""How long a server keeps a version that was deleted or replaced."""


class Remote(NamedTuple):
    """A file as the server has it."""

    key: str
    path: str | None
    """None once the file is deleted, and then `hash` is None too."""
    hash: str | None
    size: int
    modified: int
    """In microseconds. It is the date of a memory that has no front matter."""
    past: str
    """The first characters of each earlier version's hash, oldest first, separated by spaces."""


class Damaged(NamedTuple):
    """A file whose path or contents the server cannot read, or a memory that it withholds because of such a file."""

    key: str
    path: str | None
    """None if it is the path that cannot be read."""
    hash: str
    size: int
    is_withheld: bool = False


def is_meant(path: str) -> bool:
    """Whether a file is of a kind, and in a place, that is synced. Its name may still be unfit: see `travels`."""
    top, slash, rest = path.partition("/")
    if not slash:
        return bool(_AT_THE_TOP.fullmatch(path))
    return path.lower().endswith(_SUFFIXES.get(top, ())) and "/." not in path and _is_the_teams(rest)


def may_hold_any(folder: str) -> bool:
    """Whether a folder can hold files that are synced."""
    top, _, rest = folder.partition("/")
    return top in _SUFFIXES and "/." not in folder and _is_the_teams(rest)


def _is_the_teams(inner: str) -> bool:
    return not (names.is_local(inner := inner.casefold()) or names.is_within(inner, names.DERIVED))


def travels(path: str) -> bool:
    """Whether a file is synced. Such a path stays in the store, and out of its private parts, on every system."""
    folder, _, name = path.rpartition("/")
    if path == name:
        return is_meant(path)
    return name.lower().endswith(_suffixes_in(folder)) and bool(_PLAIN_NAME.fullmatch(name) or names.is_portable(name))


@lru_cache(1024)
def _suffixes_in(folder: str) -> tuple[str, ...]:
    """The suffixes of the files that travel in this folder. Empty if the folder itself is unfit or private."""
    steps = folder.split("/")
    is_sound = len(steps) <= _DEEPEST and all(map(names.is_portable, steps))
    is_shared = may_hold_any(folder) and not _SHORT_NAME_ON_WINDOWS.search("".join(steps[1:2]))
    return _SUFFIXES[steps[0]] if is_sound and is_shared else ()


def is_trail(path: str) -> bool:
    """Whether the path is an audit trail's."""
    return path.startswith(f"{AUDIT}/")


def is_approval(path: str, data: bytes) -> bool:
    """Whether the file approves a held memory, or says which asks first. Only a person's key may share such a file."""
    if path.startswith(f"{EVENTS}/"):
        with suppress(KeepfsError):
            return formats.parse_event(data).action in (APPROVED, ASKS_FIRST, ASKS_NO_MORE)
    return False


def most_bytes(path: str) -> int:
    return TRAIL_BYTES if is_trail(path) else limits.FILE_BYTES


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def key_of(path: str) -> str:
    """The hash by which a file is known where its name may not be kept. A memory's name holds its first words."""
    return digest(path.encode(errors="surrogatepass"))


def conflict_copy(path: str, mark: str = "") -> str:
    """A path for a conflict copy of this file, within the length limit. It is random unless a hash is its `mark`."""
    folder, slash, name = re.sub(COPY_MARK, "", path).rpartition("/")
    stem, _, suffix = name.rpartition(".")
    ending = f".conflict-{mark[:8] or os.urandom(4).hex()}.{suffix}"
    return f"{folder}{slash}{stem.encode()[: limits.NAME_BYTES - len(ending)].decode(errors='ignore')}{ending}"


def after(past: str, replaced: str | None) -> str:
    """A file's `past` after the version with the hash `replaced` has been replaced."""
    return " ".join([*past.split(), replaced[:SHORT_HASH]][-_PAST_VERSIONS:]) if replaced else past


def pack(header: Mapping[str, Any], contents: Iterable[bytes] = ()) -> bytes:
    """Encode a message: a line of JSON, then the contents that it describes, all compressed."""
    line = json.dumps({VERSION_KEY: _VERSION, **header}, separators=(",", ":")).encode()
    return zlib.compress(b"".join([line, b"\n", *contents]), 1)


def unpack(message: bytes) -> tuple[dict[str, Any], bytes]:
    try:
        inflater = zlib.decompressobj()
        line, _, contents = inflater.decompress(message, MESSAGE_BYTES).partition(b"\n")
        header = json.loads(line) if inflater.eof else {}
        version = header[VERSION_KEY]
    except (zlib.error, ValueError, TypeError, KeyError, RecursionError):
        raise InvalidInputError(f"This is no sync message, or it is over {MESSAGE_BYTES >> 20} MiB.") from None
    check_version("The sync message", version)
    return header, contents
