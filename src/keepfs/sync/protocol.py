"""What a client and a server say to each other: version 1 of the routes under /v1/sync."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from keepfs.errors import InvalidInputError
from keepfs.model.fields import VERSION_KEY, check_version
from keepfs.sync.paths import TRAIL_BYTES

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
