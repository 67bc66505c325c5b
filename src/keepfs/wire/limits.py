"""The limits of a disk and of a message. The server holds every client to them."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keepfs.wire.messages import Inode

# The limits of a disk and of a message. The server holds every client to them.

KIB, MIB = 1 << 10, 1 << 20

NAME_BYTES = 255
TARGET_BYTES = 4095
FILE_BYTES = 1 << 44
LINKS = 65_000
XATTR_BYTES = 64 * KIB
"""For all names and values of one inode together."""
CHUNK_BYTES = 512 * KIB

FRAME_BYTES = 16 * MIB
TRANSFER_BYTES = 8 * MIB
"""Of chunks in one request or reply, uncompressed."""
TRANSFER_CHUNKS = 4096
COMMIT_ROWS = 200_000
"""Of each kind in one commit."""


# What counts against a grant. The mount works it out to refuse a write at once, and the server to enforce it.
#
# Data counts in blocks, before deduplication and compression: `rm` then always frees what `du` showed, and usage tells
# nothing of what else is stored.

BLOCK = 4096
INODE_CHARGE = 256
LINK_CHARGE = 256
XATTR_CHARGE = 16


def blocks_between(start: int, end: int) -> int:
    """Those that begin in this range. Data after a hole starts on a block, so each counts once however it is cut."""
    return (end + BLOCK - 1) // BLOCK - (start + BLOCK - 1) // BLOCK


def xattr_bytes(xattrs: dict[bytes, bytes]) -> int:
    return sum(XATTR_CHARGE + len(name) + len(value) for name, value in xattrs.items())


def charge(inode: Inode) -> int:
    return (
        INODE_CHARGE + LINK_CHARGE * inode.links + BLOCK * inode.blocks + len(inode.target) + xattr_bytes(inode.xattrs)
    )
