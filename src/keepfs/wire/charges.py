"""What counts against a grant. The mount works it out to refuse a write at once, and the server to enforce it.

Data counts in blocks, before deduplication and compression: `rm` then always frees what `du` showed, and usage tells
nothing of what else is stored.
"""

from __future__ import annotations

from keepfs.wire.messages import Inode

BLOCK = 4096
INODE = 256
LINK = 256
XATTR = 16


def blocks_between(start: int, end: int) -> int:
    """Those that begin in this range. Data after a hole starts on a block, so each counts once however it is cut."""
    return (end + BLOCK - 1) // BLOCK - (start + BLOCK - 1) // BLOCK


def xattr_bytes(xattrs: dict[bytes, bytes]) -> int:
    return sum(XATTR + len(name) + len(value) for name, value in xattrs.items())


def charge(inode: Inode) -> int:
    return INODE + LINK * inode.links + BLOCK * inode.blocks + len(inode.target) + xattr_bytes(inode.xattrs)
