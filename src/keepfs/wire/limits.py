"""The limits of a disk and of a message, and what counts against a grant. The server holds every client to them.

The mount works out the usage too, so that it can refuse a write at once. Data counts in blocks, before deduplication
and compression. So `rm` always frees what `du` showed, and the usage reveals nothing about what else is stored.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from keepfs.wire.messages import Inode

KIB, MIB = 1 << 10, 1 << 20

NAME_BYTES = 255
TARGET_BYTES = 4095
FILE_BYTES = 1 << 44
LINKS = 65_000
XATTR_BYTES = 64 * KIB
"""The limit for all the names and values of one inode's extended attributes together."""
CHUNK_BYTES = 512 * KIB

FRAME_BYTES = 16 * MIB
TRANSFER_BYTES = 8 * MIB
"""The most bytes of chunks in one request or reply, before compression."""
TRANSFER_CHUNKS = 4096
COMMIT_ROWS = 200_000
"""The most rows of each kind in one commit."""

# What counts against a grant: each block of data, each inode, each of its names, and each attribute beyond its bytes.
BLOCK = 4096
INODE_CHARGE = 256
LINK_CHARGE = 256
XATTR_CHARGE = 16


def blocks_between(start: int, end: int) -> int:
    """How many blocks begin in this range.

    Data after a hole starts on a block, so each block counts once however the file is cut.
    """
    return (end + BLOCK - 1) // BLOCK - (start + BLOCK - 1) // BLOCK


def xattr_bytes(xattrs: dict[bytes, bytes]) -> int:
    return sum(XATTR_CHARGE + len(name) + len(value) for name, value in xattrs.items())


def charge(inode: Inode) -> int:
    """The bytes that an inode counts against the grant."""
    return (
        INODE_CHARGE + LINK_CHARGE * inode.links + BLOCK * inode.blocks + len(inode.target) + xattr_bytes(inode.xattrs)
    )


class _Chunk(Protocol):
    @property
    def size(self) -> int: ...


C = TypeVar("C", bound=_Chunk)


def in_transfers(chunks: Iterable[C], most_bytes: int = TRANSFER_BYTES) -> Iterator[list[C]]:
    """Split chunks into groups that are each small enough for one request."""
    group, size = list[C](), 0
    for chunk in chunks:
        if group and (size + chunk.size > most_bytes or len(group) == TRANSFER_CHUNKS):
            yield group
            group, size = [], 0
        group.append(chunk)
        size += chunk.size
    if group:
        yield group
