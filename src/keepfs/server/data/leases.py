"""A disk's lease, which gives it one writer at a time.

Safety rests on the fencing number alone. The lease's expiry only says when another client may take the disk.
"""

from __future__ import annotations

import time
from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, literal_column, select, update

from keepfs.server.data.checks import check_writer, is_writer
from keepfs.server.data.commit import apply
from keepfs.server.storage.database import in_batches
from keepfs.server.storage.ledger import NO_LEASE, is_leased, lock_disk
from keepfs.server.storage.tables import LIVE, disks, inodes
from keepfs.wire.messages import HELD, Acquire, Changes, FailureError


def acquire(connection: Connection, disk_id: int, request: Acquire, seconds: float) -> str | None:
    """Makes the session the disk's writer. Returns the former holder, if this took the disk from a live lease."""
    disk = lock_disk(connection, disk_id)
    ousted = None
    values: dict[str, Any] = {"lease_until": time.time() + seconds}
    if request.resume:
        check_writer(disk, request.session)
    elif not is_writer(disk, request.session):
        ousted = disk.holder if is_leased(disk) else None
        if ousted is not None and not request.take_over:
            raise FailureError(HELD, f"The disk is held by {disk.holder}.", until=disk.lease_until)
        values |= {"session": request.session, "holder": request.holder, "fence": disk.fence + 1, "last_commit": 0}
        values |= _remove_orphans(connection, disk)
    connection.execute(update(disks).where(disks.c.id == disk_id).values(values))
    return ousted


def release(connection: Connection, disk_id: int, session: bytes) -> None:
    mine = (disks.c.id == disk_id) & (disks.c.session == session)
    connection.execute(update(disks).where(mine).values(NO_LEASE))


def extend(connection: Connection, held: Collection[tuple[int, bytes]], until: float) -> None:
    """Moves the end of the lease of each (disk, session) that is still the writer.

    A disk whose row is locked is skipped, since it is being written and can wait.
    """
    for batch in in_batches(sorted(held)):
        query = select(disks.c.id, disks.c.session).where(disks.c.id.in_([disk for disk, _ in batch]))
        rows = connection.execute(query.with_for_update(skip_locked=True))
        still = [disk for disk, session in rows if (disk, session) in held]
        connection.execute(update(disks).where(disks.c.id.in_(still)).values(lease_until=until))


def _remove_orphans(connection: Connection, disk: Any) -> dict[str, int]:
    """Removes the files that were unlinked but still open when the last writer died. Returns what `apply` does."""
    is_orphan = inodes.c.links == literal_column("0")  # a parameter would not match the partial index
    query = select(inodes.c.number, inodes.c.born).where(inodes.c.disk == disk.id, is_orphan, inodes.c.died == LIVE)
    orphans = [(number, version) for number, version in connection.execute(query)]
    return apply(connection, disk, Changes(removed=orphans)) if orphans else {}
