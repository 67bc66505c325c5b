"""For fsck: whether a disk's rows make a tree, and the paths of an inode in it."""

from __future__ import annotations

import stat
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache

from sqlalchemy import Connection, bindparam, select

from keepfs.server.data.checking import Summary, blocks_of, summarised
from keepfs.server.data.rows import INODE_COLUMNS, inode_from, visible
from keepfs.server.storage.database import streamed
from keepfs.server.storage.tables import LIVE, entries, inodes, pages
from keepfs.wire.charges import charge
from keepfs.wire.messages import ROOT, FailureError, Inode, Page

PRESENT = LIVE - 1
_NAMES = select(entries.c.parent, entries.c.name).where(visible(entries), entries.c.inode == bindparam("inode"))


class Paths:
    def __init__(self, connection: Connection, disk: int, at: int = PRESENT) -> None:
        view = {"disk": disk, "at": at}
        self._names = cache(lambda inode: connection.execute(_NAMES, view | {"inode": inode}).all())

    def of(self, inode: int) -> list[str]:
        """One for each hard link. What does not lead to the root starts with an inode's number."""
        paths = []
        for parent, name in self._names(inode):
            names, seen = [name], set()
            while parent not in seen and (above := self._names(parent)):
                seen.add(parent)
                parent = above[0].parent
                names.append(above[0].name)
            top = "" if parent == ROOT else f"(inode {parent})"
            paths.append(f"{top}/{b'/'.join(reversed(names)).decode(errors='backslashreplace')}")
        return sorted(paths) or ["/" if inode == ROOT else f"(inode {inode})"]


def usage_of(connection: Connection, disk: int) -> int:
    return sum(map(charge, _inodes(connection, disk))) - charge(Inode(ROOT, stat.S_IFDIR, links=1))


def tree_faults(connection: Connection, disk: int) -> Iterator[tuple[int, str]]:
    """Each with the inode that it is about."""
    found = {inode.number: inode for inode in _inodes(connection, disk)}
    if ROOT not in found:
        yield ROOT, "the root is missing"
    yield from _link_faults(connection, disk, found)
    yield from _page_faults(connection, disk, found)


def _inodes(connection: Connection, disk: int) -> Iterator[Inode]:
    query = select(*INODE_COLUMNS).where(inodes.c.disk == disk, inodes.c.died == LIVE)
    return map(inode_from, streamed(connection, query))


def _link_faults(connection: Connection, disk: int, found: dict[int, Inode]) -> Iterator[tuple[int, str]]:
    links, children = Counter({ROOT: 1}), defaultdict[int, list[int]](list)
    query = select(entries.c.parent, entries.c.inode).where(entries.c.disk == disk, entries.c.died == LIVE)
    for parent, number in streamed(connection, query):
        links[number] += 1
        children[parent].append(number)
    folders = {number for number, inode in found.items() if stat.S_ISDIR(inode.mode)}
    reached, waiting = {ROOT}, [ROOT]
    while waiting:
        new = set(children.get(waiting.pop(), ())) - reached
        reached |= new
        waiting += new & folders
    yield from ((number, "it has a name and no inode") for number in links.keys() - found.keys() - {ROOT})
    for number, inode in found.items():
        inside = children.get(number, [])
        if inode.links != links[number]:
            yield number, f"its link count is {inode.links}, and it has {links[number]} names"
        elif inode.links and number not in reached:
            yield number, "it cannot be reached from the root"
        if number in folders and (inode.size, inode.subfolders) != (len(inside), len(folders.intersection(inside))):
            yield number, "its counts do not match its entries"


def _page_faults(connection: Connection, disk: int, found: dict[int, Inode]) -> Iterator[tuple[int, str]]:
    files = defaultdict[int, list[Summary]](list)
    query = select(pages).where(pages.c.disk == disk, pages.c.died == LIVE).order_by(pages.c.inode, pages.c.number)
    for row in streamed(connection, query):
        files[row.inode].append(summary := Summary(row.start, row.stop, row.blocks, row.pieces))
        try:
            is_sound = summarised(Page(row.inode, row.number, row.extents), {}) == summary
        except FailureError:
            is_sound = False
        if not is_sound:
            yield row.inode, "its list of chunks is damaged"
    yield from ((number, "it has chunks and no inode") for number in files.keys() - found.keys())
    for number, inode in found.items():
        try:
            is_sound = blocks_of(inode, files.get(number, ())) == inode.blocks
        except FailureError:
            is_sound = False
        if not is_sound:
            yield number, "its size does not match its chunks"
