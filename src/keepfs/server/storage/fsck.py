"""Check one disk, beside its writer: every chunk against its hash, the tree, and the usage."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, delete, func, select, update

from keepfs.disk.snapshots import DamagedFile, FsckReport
from keepfs.errors import NotFoundError
from keepfs.server.data.rows import lock_disk
from keepfs.server.storage import snapshots, tables
from keepfs.server.storage.binding import check_bound
from keepfs.server.storage.database import Database, allow_long_pauses, in_batches, streamed
from keepfs.server.storage.packs import KIND, Packs
from keepfs.server.storage.repacking import in_transfers
from keepfs.server.storage.structure import PRESENT, Paths, tree_faults, usage_of
from keepfs.server.storage.tables import chunks, disks, owners, pages
from keepfs.wire.chunks import decode
from keepfs.wire.extents import EXTENT_BYTES, unpacked

_IS_LIVE = disks.c.deleted.is_(None)


def check_disk(database: Database, packs: Packs, disk_id: int, *, repair: bool = False) -> FsckReport:
    """`repair` corrects the usage, and forgets bad chunks, so that the same content is stored afresh when it comes.

    The report is of the disk before that. A store that is out of reach is an error, and never counts as damage.
    """
    its_chunks = select(chunks).where(chunks.c.disk == disk_id)
    with database.reading() as connection:
        rows = sorted(streamed(connection, its_chunks), key=lambda row: (row.pack, row.start))
    suspects = {row.hash: row.pack for some in in_transfers(rows) for row in _unsound(packs, disk_id, some)}
    check_bound(database, packs.blobs)
    with database.reading() as connection:
        allow_long_pauses(connection)
        if not (disk := connection.execute(select(disks).where(disks.c.id == disk_id, _IS_LIVE)).first()):
            raise NotFoundError("The disk was deleted meanwhile.")
        places = {row.hash: row.pack for row in streamed(connection, its_chunks)}
        # One that has gone or moved since was collected, and only a sound chunk is ever moved.
        bad = {digest: pack for digest, pack in suspects.items() if places.get(digest) == pack}
        damaged = _damaged_files(connection, disk, places.keys() - bad.keys())
        objects = sorted(_objects_of(connection, sorted(set(bad.values()))))
        paths = Paths(connection, disk_id)
        faults = [f"{paths.of(inode)[0]}: {fault}." for inode, fault in sorted(tree_faults(connection, disk_id))]
        miscounts = list(_miscounts(connection, disk))
    if repaired := repair and bool(bad or miscounts):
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


def _unsound(packs: Packs, disk: int, rows: list[Any]) -> list[Any]:
    found = packs.read(disk, [row.hash for row in rows])
    return [row for row in rows if decode(found.get(row.hash, b""), row.hash, row.size) is None]


def _objects_of(connection: Connection, names: list[str]) -> Iterator[str]:
    for batch in in_batches(names):
        query = select(tables.packs.c.id).where(tables.packs.c.id.in_(batch), tables.packs.c.data.is_(None))
        yield from (f"{KIND}/{name}" for name in connection.scalars(query))


def _damaged_files(connection: Connection, disk: Any, sound: set[bytes]) -> tuple[DamagedFile, ...]:
    query = select(pages.c.inode, pages.c.born, pages.c.died, pages.c.pieces, pages.c.extents)
    broken = [
        (row.inode, row.born, row.died)
        for row in streamed(connection, query.where(pages.c.disk == disk.id))
        if len(row.extents) != row.pieces * EXTENT_BYTES or any(one not in sound for _, _, one in unpacked(row.extents))
    ]
    states = [(None, PRESENT), *((row.name, row.version) for row in snapshots.listed(connection, disk))]
    seen_in = defaultdict[str, list[Any]](list)
    for name, version in states:
        paths = Paths(connection, disk.id, version)
        for inode in {inode for inode, born, died in broken if born <= version < died}:
            for path in paths.of(inode):
                seen_in[path].append(name)
    return tuple(
        DamagedFile(path=path, live=None in names, snapshots=tuple(filter(None, names)))
        for path, names in sorted(seen_in.items())
    )


def _miscounts(connection: Connection, disk: Any) -> Iterator[str]:
    if (used := usage_of(connection, disk.id)) != disk.used:
        yield f"The disk's usage is given as {disk.used:,} bytes, and its files make {used:,}."
    given = connection.scalar(select(owners.c.used).where(owners.c.id == disk.owner)) or 0
    if (used := _used_by(connection, disk.owner)) != given:
        yield f"The usage of {disk.owner} is given as {given:,} bytes, and its disks make {used:,}."


def _used_by(connection: Connection, owner: str) -> int:
    return int(connection.scalar(select(func.sum(disks.c.used)).where(disks.c.owner == owner, _IS_LIVE)) or 0)


def _repair(connection: Connection, disk: Any, bad: dict[bytes, str]) -> None:
    for digest, pack in bad.items():
        connection.execute(
            delete(chunks).where(chunks.c.disk == disk.id, chunks.c.hash == digest, chunks.c.pack == pack)
        )
    recounted = {"used": usage_of(connection, disk.id), "swept": min(disk.swept, 0) - 1}
    connection.execute(update(disks).where(disks.c.id == disk.id).values(recounted))
    its_owner = owners.c.id == disk.owner
    connection.execute(select(owners.c.id).where(its_owner).with_for_update())  # its other disks may be written
    connection.execute(update(owners).where(its_owner).values(used=_used_by(connection, disk.owner)))
