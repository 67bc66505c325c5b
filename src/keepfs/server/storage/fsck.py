"""Checks a disk while it is in use: every chunk against its hash, the shape of the tree, and the usage."""

from __future__ import annotations

import stat
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

from sqlalchemy import Connection, bindparam, func, select, update

from keepfs.disk.control import DamagedFile, FsckReport
from keepfs.errors import NotFoundError
from keepfs.server.data.checks import Summary, blocks_of, summary_of
from keepfs.server.storage import snapshots, tables
from keepfs.server.storage.blobs import PACKS
from keepfs.server.storage.database import Database, allow_long_pauses, in_batches, streamed
from keepfs.server.storage.installation import check_bound
from keepfs.server.storage.ledger import force_collection, lock_disk
from keepfs.server.storage.packs import Packs, forget_chunk
from keepfs.server.storage.tables import (
    INODE_COLUMNS,
    LIVE,
    PRESENT,
    chunks,
    disks,
    entries,
    inode_from,
    inodes,
    owners,
    pages,
    visible,
)
from keepfs.wire.chunks import EXTENT_BYTES, unpacked
from keepfs.wire.limits import charge
from keepfs.wire.messages import ROOT, FailureError, Inode, Page

_NAMES = select(entries.c.parent, entries.c.name).where(visible(entries), entries.c.inode == bindparam("inode"))

_IS_LIVE = disks.c.deleted.is_(None)


def check_disk(database: Database, packs: Packs, disk_id: int, *, repair: bool = False) -> FsckReport:
    """Checks one disk. A store that is out of reach is an error, and never counts as damage.

    `repair` corrects the usage, and forgets the bad chunks. The report describes the disk as it was before the repair.
    """
    its_chunks = select(chunks).where(chunks.c.disk == disk_id)
    with database.reading() as connection:
        rows = list(streamed(connection, its_chunks))
    suspects = {row.hash: row.pack for row in packs.unsound(disk_id, rows)}
    check_bound(database, packs.blobs)
    with database.reading() as connection:
        allow_long_pauses(connection)
        if not (disk := connection.execute(select(disks).where(disks.c.id == disk_id, _IS_LIVE)).first()):
            raise NotFoundError("The disk was deleted meanwhile.")
        places = {row.hash: row.pack for row in streamed(connection, its_chunks)}
        # A suspect that has since gone or moved is not bad: it was collected, and only sound chunks are moved.
        bad = {digest: pack for digest, pack in suspects.items() if places.get(digest) == pack}
        damaged = _damaged_files(connection, disk, places.keys() - bad.keys())
        objects = sorted(_objects_of(connection, sorted(set(bad.values()))))
        paths = _Paths(connection, disk_id)
        faults = [f"{paths.of(inode)[0]}: {fault}." for inode, fault in sorted(_tree_faults(connection, disk_id))]
        miscounts = list(_miscounts(connection, disk))
    repaired = repair and bool(bad or miscounts)
    if repaired:
        with database.writing() as connection:
            _repair(connection, lock_disk(connection, disk_id), bad)
    return FsckReport(
        agent_id=disk.agent,
        ok=not (bad or damaged or faults or miscounts),
        chunks=len(rows),
        bad_chunks=len(bad),
        bad_objects=tuple(objects),
        damaged=damaged,
        problems=(*faults, *miscounts),
        repaired=repaired,
    )


def _objects_of(connection: Connection, names: list[str]) -> Iterator[str]:
    """The names in the chunk store of these packs. An inline pack has none."""
    for batch in in_batches(names):
        query = select(tables.packs.c.id).where(tables.packs.c.id.in_(batch), tables.packs.c.data.is_(None))
        yield from (f"{PACKS}/{name}" for name in connection.scalars(query))


def _damaged_files(connection: Connection, disk: Any, sound: set[bytes]) -> tuple[DamagedFile, ...]:
    """The files, live or in a snapshot, that use a chunk which is not among the `sound` ones."""
    query = select(pages.c.inode, pages.c.born, pages.c.died, pages.c.pieces, pages.c.extents)
    broken = [
        (row.inode, row.born, row.died)
        for row in streamed(connection, query.where(pages.c.disk == disk.id))
        if len(row.extents) != row.pieces * EXTENT_BYTES or any(one not in sound for _, _, one in unpacked(row.extents))
    ]
    states = [(None, PRESENT), *((row.name, row.version) for row in snapshots.listed(connection, disk))]
    seen_in = defaultdict[str, list[Any]](list)  # each path's snapshots, with None for the live disk
    for name, version in states:
        paths = _Paths(connection, disk.id, version)
        for inode in {inode for inode, born, died in broken if born <= version < died}:
            for path in paths.of(inode):
                seen_in[path].append(name)
    return tuple(
        DamagedFile(path=path, live=None in names, snapshots=tuple(filter(None, names)))
        for path, names in sorted(seen_in.items())
    )


def _miscounts(connection: Connection, disk: Any) -> Iterator[str]:
    """Yields a message if the disk's usage, or its owner's, is not what the rows add up to."""
    if (used := _usage_of(connection, disk.id)) != disk.used:
        yield f"The disk's usage is given as {disk.used:,} bytes, and its files make {used:,}."
    given = connection.scalar(select(owners.c.used).where(owners.c.id == disk.owner)) or 0
    if (used := _used_by(connection, disk.owner)) != given:
        yield f"The usage of {disk.owner} is given as {given:,} bytes, and its disks make {used:,}."


def _usage_of(connection: Connection, disk: int) -> int:
    """What the disk's inodes count against its grant. An empty root is free."""
    return sum(map(charge, _inodes(connection, disk))) - charge(Inode(ROOT, stat.S_IFDIR, links=1))


def _used_by(connection: Connection, owner: str) -> int:
    return int(connection.scalar(select(func.sum(disks.c.used)).where(disks.c.owner == owner, _IS_LIVE)) or 0)


def _repair(connection: Connection, disk: Any, bad: dict[bytes, str]) -> None:
    for digest, pack in bad.items():
        forget_chunk(connection, disk.id, digest, pack)
    recounted = {"used": _usage_of(connection, disk.id), "swept": force_collection(disk)}
    connection.execute(update(disks).where(disks.c.id == disk.id).values(recounted))
    its_owner = owners.c.id == disk.owner
    # Lock the owner before adding up its disks, since the others may be being written.
    connection.execute(select(owners.c.id).where(its_owner).with_for_update())
    connection.execute(update(owners).where(its_owner).values(used=_used_by(connection, disk.owner)))


def _tree_faults(connection: Connection, disk: int) -> Iterator[tuple[int, str]]:
    """Yields each fault of the live tree, with the number of the inode that has it."""
    found = {inode.number: inode for inode in _inodes(connection, disk)}
    if ROOT not in found:
        yield ROOT, "the root is missing"
    yield from _link_faults(connection, disk, found)
    yield from _page_faults(connection, disk, found)


def _inodes(connection: Connection, disk: int) -> Iterator[Inode]:
    query = select(*INODE_COLUMNS).where(inodes.c.disk == disk, inodes.c.died == LIVE)
    return map(inode_from, streamed(connection, query))


def _link_faults(connection: Connection, disk: int, found: dict[int, Inode]) -> Iterator[tuple[int, str]]:
    links = Counter({ROOT: 1})
    children = defaultdict[int, list[int]](list)
    query = select(entries.c.parent, entries.c.inode).where(entries.c.disk == disk, entries.c.died == LIVE)
    for parent, number in streamed(connection, query):
        links[number] += 1
        children[parent].append(number)
    folders = {number for number, inode in found.items() if stat.S_ISDIR(inode.mode)}
    reached = {ROOT}
    waiting = [ROOT]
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
        summary = Summary(row.start, row.stop, row.blocks, row.pieces)
        files[row.inode].append(summary)
        try:
            is_sound = summary_of(Page(row.inode, row.number, row.extents), {}) == summary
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


class _Paths:
    """Finds the paths of inodes in one version of a disk."""

    def __init__(self, connection: Connection, disk: int, at: int = PRESENT) -> None:
        view = {"disk": disk, "at": at}
        self._names = cache(lambda inode: connection.execute(_NAMES, view | {"inode": inode}).all())

    def of(self, inode: int) -> list[str]:
        """The inode's paths, one for each hard link. A path that does not reach the root starts with `(inode N)`."""
        paths = []
        for parent, name in self._names(inode):
            names = [name]
            seen = set()
            while parent not in seen and (above := self._names(parent)):
                seen.add(parent)
                parent = above[0].parent
                names.append(above[0].name)
            top = "" if parent == ROOT else f"(inode {parent})"
            paths.append(f"{top}/{b'/'.join(reversed(names)).decode(errors='backslashreplace')}")
        return sorted(paths) or ["/" if inode == ROOT else f"(inode {inode})"]
