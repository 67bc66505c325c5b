"""Whether a commit may be applied: its sender holds the disk, and its changes leave a well-formed tree.

The server trusts nothing that a client says, except modes, owners and times.
"""

from __future__ import annotations

import stat
from collections import Counter
from collections.abc import Iterable, Mapping
from hmac import compare_digest
from typing import Any, NamedTuple

from keepfs.wire import chunks, limits
from keepfs.wire.limits import blocks_between, xattr_bytes
from keepfs.wire.messages import CONFLICT, FENCED, INVALID, ROOT, Changes, FailureError, Inode, Page

_TYPES = {stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO, stat.S_IFSOCK, stat.S_IFCHR, stat.S_IFBLK}


class Summary(NamedTuple):
    """What a page's row records of its extents: the range that they span, their blocks, and how many they are."""

    start: int
    stop: int
    blocks: int
    pieces: int


def require(condition: object, rule: str) -> None:
    if not condition:
        raise FailureError(INVALID, f"The commit was refused: {rule}.")


def check_writer(disk: Any, session: bytes, fence: int | None = None) -> None:
    """Raises FENCED unless the session is the disk's writer, and has the current fencing number if one is given."""
    if not is_writer(disk, session) or fence not in (None, disk.fence):
        why = f"It is now held by {disk.holder}." if disk.session else "It was revoked, restored or taken over."
        raise FailureError(FENCED, f"This writer has lost the disk. {why}")


def is_writer(disk: Any, session: bytes) -> bool:
    return disk.session is not None and compare_digest(disk.session, session)


def check_shape(changes: Changes) -> None:
    """The checks that need only the changes themselves, and no look at the disk."""
    written = {inode.number: inode for inode in changes.inodes}
    touched = written.keys() | {number for number, _ in changes.removed}
    require(len(touched) == len(changes.inodes) + len(changes.removed), "an inode is named twice")
    require(len({(e.parent, e.name) for e in changes.entries}) == len(changes.entries), "an entry is named twice")
    require(len({(p.inode, p.number) for p in changes.pages}) == len(changes.pages), "a page is named twice")
    require(ROOT not in touched or ROOT in written, "the root cannot be removed")
    for inode in changes.inodes:
        _check_inode(inode)
    for entry in changes.entries:
        name = entry.name
        require(name not in (b"", b".", b"..") and b"/" not in name and b"\0" not in name, "a name is not valid")
        require(entry.inode != ROOT, "the root has no name")
        require(entry.parent in touched, "an entry's folder is not part of it")
        require(not entry.inode or entry.inode in written, "an entry's inode is not part of it")
    for page in changes.pages:
        require(page.inode in written and stat.S_ISREG(written[page.inode].mode), "a page's file is not part of it")


def _check_inode(inode: Inode) -> None:
    kind = stat.S_IFMT(inode.mode)
    require(kind in _TYPES and inode.number >= ROOT, "an inode has no type or no number")
    require(bool(inode.target) == (kind == stat.S_IFLNK) and b"\0" not in inode.target, "a link's target is not valid")
    require(kind in (stat.S_IFREG, stat.S_IFDIR) or not inode.size, "only files and folders have a size")
    is_empty_orphan = inode.links == 0 and inode.size == 0
    require(kind != stat.S_IFDIR or inode.links == 1 or is_empty_orphan, "a folder needs exactly one name")
    require(xattr_bytes(inode.xattrs) <= limits.XATTR_BYTES, "an inode's attributes are over the limit")
    require(all(name and b"\0" not in name for name in inode.xattrs), "an attribute's name is not valid")


def check_versions(changes: Changes, old: Mapping[int, Inode]) -> None:
    for number, version in [*((inode.number, inode.version) for inode in changes.inodes), *changes.removed]:
        if version != (old[number].version if number in old else 0):
            raise FailureError(CONFLICT, f"Inode {number} is not at the version that the commit replaces.")


def check_links(
    changes: Changes, old: Mapping[int, Inode], named: Mapping[tuple[int, bytes], int], next_inode: int
) -> None:
    """Checks that each inode's counts change exactly as the entries do.

    `old` has the stored inodes that the changes replace or remove. `named` maps each changed (folder, name) to the
    inode that it names before the commit.
    """
    new = {inode.number: inode for inode in changes.inodes}
    # By how much the entries change each inode's counts.
    links, sizes, subfolders = Counter[int](), Counter[int](), Counter[int]()
    for entry in changes.entries:
        for number, step in ((named.get((entry.parent, entry.name), 0), -1), (entry.inode, 1)):
            if number:
                child = new.get(number) or old.get(number)
                parent = new.get(entry.parent) or old.get(entry.parent)
                require(child and parent and stat.S_ISDIR(parent.mode), "an entry's inode or folder is not part of it")
                links[number] += step
                sizes[entry.parent] += step
                if child and stat.S_ISDIR(child.mode):
                    subfolders[entry.parent] += step
    for number in new.keys() | old.keys():
        mode = (new.get(number) or old[number]).mode
        before = old.get(number) or Inode(number, mode)
        after = new.get(number) or Inode(number, mode)
        require(number in old or number >= next_inode, "an inode's number was used before")
        require(stat.S_IFMT(before.mode) == stat.S_IFMT(after.mode), "an inode cannot change its type")
        require(after.links == before.links + links[number], "a link count does not match the entries")
        require(after.subfolders == before.subfolders + subfolders[number], "a count of folders does not match")
        require(not stat.S_ISDIR(mode) or after.size == before.size + sizes[number], "a folder's size does not match")


def check_no_cycle(parents: Mapping[int, int]) -> None:
    """Refuses a folder that would be inside itself.

    `parents` maps folders to their parents. It has each folder that got a new parent, and all that are above a moved
    one.
    """
    settled = set[int]()
    for folder in parents:
        path = set[int]()
        while folder in parents and folder not in settled:
            require(folder not in path, "a folder cannot be inside itself")
            path.add(folder)
            folder = parents[folder]
        settled |= path


def summary_of(page: Page, sizes: dict[bytes, int]) -> Summary:
    """Checks a page that has extents, and returns its summary. It also adds each chunk's size to `sizes`."""
    require(len(page.extents) % chunks.EXTENT_BYTES == 0, "a page is cut short")
    start = -1
    stop = blocks = 0
    for offset, size, digest in chunks.unpacked(page.extents):
        if offset < stop or offset // chunks.PAGE_SPAN != page.number or sizes.setdefault(digest, size) != size:
            require(False, "a page's extents overlap, lie outside it, or give one chunk two sizes")
        if not 0 < size <= limits.CHUNK_BYTES:
            require(False, "a chunk's size is over the limit")
        if start < 0:
            start = offset
        stop = offset + size
        blocks += blocks_between(offset, stop)
    require(stop <= limits.FILE_BYTES, "a file is over the limit")
    return Summary(start, stop, blocks, len(page.extents) // chunks.EXTENT_BYTES)


def blocks_of(inode: Inode, pages: Iterable[Summary]) -> int:
    """Checks a file against the summaries of all its pages, given in order, and returns how many blocks it takes."""
    stop = blocks = pieces = 0
    for page in pages:
        require(stop <= page.start and page.stop <= inode.size, "a file's extents overlap or pass its end")
        stop = page.stop
        blocks += page.blocks
        pieces += page.pieces
    # Without this limit, a client could store bytes that no block is charged for.
    require(pieces <= 3 * blocks, "a file is in too many pieces")
    return blocks
