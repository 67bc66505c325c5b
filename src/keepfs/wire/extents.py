"""Where a file's chunks lie. An extent is (offset, size, hash); what no extent covers is a hole.

Extents are kept in pages, by the 64 MiB of the file in which each starts, so a small change to a large file sends one
page and not the whole list.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator

PAGE_SPAN = 64 << 20
_EXTENT = struct.Struct("<QI32s")
EXTENT_BYTES = _EXTENT.size

Extent = tuple[int, int, bytes]


def packed(extents: Iterable[Extent]) -> bytes:
    return b"".join([_EXTENT.pack(*extent) for extent in extents])


def unpacked(page: bytes) -> Iterator[Extent]:
    return _EXTENT.iter_unpack(page)
