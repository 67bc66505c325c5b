"""Collect one disk's chunks, beside its writer.

The long part, listing what its pages name, takes no lock. Each deletion then holds the disk's lock, and first looks at
the pages that were born since. A commit checks its chunks under the same lock, so none can name a deleted one.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, delete, func, select, update

from keepfs.errors import StorageError
from keepfs.server.storage.database import Database, in_batches, streamed
from keepfs.server.storage.packs import ROW_BYTES, Packs
from keepfs.server.storage.repacking import lock_any, tidy
from keepfs.server.storage.tables import chunks, disks, pages
from keepfs.wire.extents import EXTENT_BYTES, unpacked


@dataclass
class Collected:
    """In a dry run: what would be, before any pack is rewritten."""

    disks: int = 0
    """How many were looked at. One that has not changed since its last collection is not."""
    chunks_deleted: int = 0
    chunks_waiting: int = 0
    """Unused, and within the grace period."""
    packs_rewritten: int = 0
    objects_deleted: int = 0
    """That no row named."""
    disks_deleted: int = 0
    bytes_freed: int = 0
    problems: list[str] = field(default_factory=list)


def reclaim(database: Database, packs: Packs, disk: int) -> None:
    """With no grace, for a disk that has stored far more than its grant."""
    collect_disk(database, packs, disk, Collected(), grace=0)


def collect_disk(
    database: Database, packs: Packs, disk: int, report: Collected, *, grace: float, dry_run: bool = False
) -> None:
    now = time.time()
    with database.reading() as connection:
        if not (before := connection.execute(select(disks).where(disks.c.id == disk)).first()):
            return
        unused, its_packs = _unused(connection, disk)
    ripe = {row.hash: row.length for row in unused if (row.unused_since or now) <= now - grace}
    report.disks += 1
    report.chunks_waiting += len(unused) - len(ripe)
    if dry_run:
        report.chunks_deleted += len(ripe)
        report.bytes_freed += sum(ripe.values())
        return
    changing = [row.hash for row in unused if row.hash in ripe or row.unused_since is None]
    report.chunks_deleted += _sweep(database, before, changing, now, grace)
    rewritten, freed = tidy(database, packs, its_packs)
    report.packs_rewritten += rewritten
    report.bytes_freed += freed
    _recount(database, before)


def named_chunks(connection: Connection, disk: int, since: int = 0) -> set[bytes]:
    """By the pages born after that version, those of snapshots too. All of them, or an error."""
    named = set[bytes]()
    query = select(pages.c.inode, pages.c.pieces, pages.c.extents).where(pages.c.disk == disk, pages.c.born > since)
    for inode, pieces, extents in streamed(connection, query):
        if len(extents) != pieces * EXTENT_BYTES:
            raise StorageError(f"The list of chunks of inode {inode} is damaged. Run `keepfs disk fsck`.")
        named.update([digest for _, _, digest in unpacked(extents)])
    return named


def _unused(connection: Connection, disk: int) -> tuple[list[Any], set[str]]:
    named, unused, its_packs = named_chunks(connection, disk), [], set()
    query = select(chunks.c.hash, chunks.c.length, chunks.c.unused_since, chunks.c.pack).where(chunks.c.disk == disk)
    for row in streamed(connection, query):
        its_packs.add(row.pack)
        if row.hash not in named:
            unused.append(row)
    return unused, its_packs


def _sweep(database: Database, before: Any, unused: list[bytes], now: float, grace: float) -> int:
    deleted, seen, named_since = 0, before.version, set[bytes]()
    for batch in in_batches(unused):
        with database.writing() as connection:
            if not (disk := lock_any(connection, before.id)):
                break
            if disk.version != seen:
                named_since |= named_chunks(connection, disk.id, seen)
                seen = disk.version
            still = chunks.c.disk == disk.id, chunks.c.hash.in_([one for one in batch if one not in named_since])
            connection.execute(update(chunks).where(*still, chunks.c.unused_since.is_(None)).values(unused_since=now))
            deleted += connection.execute(delete(chunks).where(*still, chunks.c.unused_since <= now - grace)).rowcount
    return deleted


def _recount(database: Database, before: Any) -> None:
    space = func.sum(chunks.c.length + ROW_BYTES)
    query = select(space, space.filter(chunks.c.unused_since.is_(None))).where(chunks.c.disk == before.id)
    with database.writing() as connection:
        if disk := lock_any(connection, before.id):
            stored, kept = (int(total or 0) for total in connection.execute(query).one())
            values = {"stored": stored, "kept": kept}
            if disk.swept == before.swept:  # else a snapshot was deleted meanwhile
                values["swept"] = before.version if disk.stored == before.stored else 0  # an upload may have come
            connection.execute(update(disks).where(disks.c.id == disk.id).values(values))
