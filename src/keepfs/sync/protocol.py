"""What a client and a server say to each other: version 1 of the routes under /v1/sync."""

from __future__ import annotations

import hashlib
import json
import os
import re
import zlib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from keepfs.errors import InvalidInputError
from keepfs.model import limits, names
from keepfs.model.fields import VERSION_KEY, check_version
from keepfs.store.conflicts import COPY_MARK
from keepfs.store.store import AUDIT, EVENTS, MEMORY

# Which files travel. Both ends check every path against this, so neither has to trust the other.

TRAIL_BYTES = 32 * 1024 * 1024

_SUFFIXES = {MEMORY: (".md", ".markdown"), EVENTS: (".json",), AUDIT: (".jsonl",)}
_AT_THE_TOP = re.compile(r"core(\.conflict-[0-9a-f]{8})?\.md|(config|policy|connectors)(\.conflict-[0-9a-f]{8})?\.toml")
# The names that keepfs gives, told apart without a look at each character.
_PLAIN_NAME = re.compile(r"[a-z0-9]{1,40}-[a-z0-9-]{1,50}\.[a-z]{2,5}")
_SHORT_NAME_ON_WINDOWS = re.compile(r"~\d")
_DEEPEST = limits.NESTING + 2


def is_meant(path: str) -> bool:
    """A file of a kind and in a place that travel. Its name may still be one that cannot."""
    top, slash, rest = path.partition("/")
    if not slash:
        return bool(_AT_THE_TOP.fullmatch(path))
    return path.lower().endswith(_SUFFIXES.get(top, ())) and "/." not in path and not names.is_local(rest.casefold())


def may_hold_any(folder: str) -> bool:
    top, _, rest = folder.partition("/")
    return top in _SUFFIXES and "/." not in folder and not names.is_local(rest.casefold())


def travels(path: str) -> bool:
    """Then it also stays inside the store, and out of its private parts, on every operating system."""
    folder, _, name = path.rpartition("/")
    if path == name:
        return is_meant(path)
    return name.lower().endswith(_suffixes_in(folder)) and bool(_PLAIN_NAME.fullmatch(name) or names.is_portable(name))


@lru_cache(1024)
def _suffixes_in(folder: str) -> tuple[str, ...]:
    steps = folder.split("/")
    is_sound = len(steps) <= _DEEPEST and all(map(names.is_portable, steps))
    is_shared = may_hold_any(folder) and not _SHORT_NAME_ON_WINDOWS.search("".join(steps[1:2]))
    return _SUFFIXES[steps[0]] if is_sound and is_shared else ()


def is_trail(path: str) -> bool:
    return path.startswith(f"{AUDIT}/")


def most_bytes(path: str) -> int:
    return TRAIL_BYTES if is_trail(path) else limits.FILE_BYTES


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def key_of(path: str) -> str:
    """What a file goes by where its name may not be kept, since a memory's name holds its first words."""
    return digest(path.encode(errors="surrogatepass"))


def conflict_copy(path: str) -> str:
    folder, slash, name = re.sub(COPY_MARK, "", path).rpartition("/")
    stem, _, suffix = name.rpartition(".")
    ending = f".conflict-{os.urandom(4).hex()}.{suffix}"
    return f"{folder}{slash}{stem.encode()[: limits.NAME_BYTES - len(ending)].decode(errors='ignore')}{ending}"


# What a client and a server say to each other: version 1 of the routes under /v1/sync.

VERSION = 1
ROUTES = "/v1/sync"
MEDIA_TYPE = "application/vnd.keepfs.sync"
KEY_PREFIX, INVITATION_PREFIX = "kfk_", "kfi_"

BATCH_FILES = 20_000
BATCH_BYTES = 8 * 1024 * 1024
"""A batch ends with the content that takes it past this."""
MESSAGE_BYTES = TRAIL_BYTES + 3 * BATCH_BYTES
SHORT_HASH = 16
PAST_VERSIONS = 32


class Remote(NamedTuple):
    """A file as the server has it."""

    key: str
    path: str | None
    """None once it is deleted, as `hash` is."""
    hash: str | None
    size: int
    modified: int
    """In microseconds. It is the date of a memory that has no front matter."""
    past: str
    """The start of each hash that it had before, oldest first, with spaces between."""


def after(past: str, replaced: str | None) -> str:
    """A file's past, once this version is part of it."""
    return " ".join([*past.split(), replaced[:SHORT_HASH]][-PAST_VERSIONS:]) if replaced else past


def pack(header: Mapping[str, Any], contents: Iterable[bytes] = ()) -> bytes:
    """A line of JSON, then the contents that it describes, all compressed."""
    line = json.dumps({VERSION_KEY: VERSION, **header}, separators=(",", ":")).encode()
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
