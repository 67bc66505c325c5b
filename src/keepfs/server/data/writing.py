"""Uploads and commits: chunks first, then the rows that name them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection, bindparam, update

from keepfs.server.data import leases
from keepfs.server.data.applying import apply
from keepfs.server.data.checking import check_shape
from keepfs.server.data.rows import lock_disk
from keepfs.server.storage.database import Database, is_database_full
from keepfs.server.storage.garbage import reclaim
from keepfs.server.storage.packs import Pack, Packs
from keepfs.server.storage.statements import run_for_each
from keepfs.server.storage.tables import disks
from keepfs.wire import chunks
from keepfs.wire.limits import MIB, TRANSFER_BYTES
from keepfs.wire.messages import FENCED, INVALID, SPENT, Chunk, Commit, FailureError

_SLACK_BYTES = 64 * MIB
_THIS = disks.c.id == bindparam("disk")
_UPDATE = update(disks).where(_THIS)


class Writing:
    def __init__(self, database: Database, packs: Packs, lease_seconds: float) -> None:
        self._database = database
        self._packs = packs
        self._lease_seconds = lease_seconds

    def put(self, disk: int, sent: Sequence[Chunk]) -> None:
        with self._packed(disk, sent) as register, self._database.writing() as connection:
            row = lock_disk(connection, disk)
            connection.execute(_UPDATE, {"disk": disk, "stored": row.stored + register(connection)})
        self._bound_garbage(row)

    def commit(self, disk: int, request: Commit) -> None:
        check_shape(request.changes)
        try:
            with self._packed(disk, request.chunks) as register, self._database.writing() as connection:
                row = lock_disk(connection, disk)
                if _was_applied(row, request):
                    return
                values: dict[str, Any] = {"stored": row.stored + register(connection)}
                values |= apply(
                    connection, row, request.changes, check_versions=request.check_versions, lost=request.lost
                )
                values |= {"last_commit": request.number, "last_applied": True}
                values |= {"disk": disk, "lease_until": time.time() + self._lease_seconds}
                run_for_each(connection, _UPDATE, [values])
        except FailureError as error:
            if error.code in (FENCED, SPENT) or self._close(disk, request):
                raise
        else:
            self._bound_garbage(row)

    def _close(self, disk: int, request: Commit) -> bool:
        """Make a refusal final, since a copy of the request may still be on its way. False if that copy got in."""
        with self._database.writing() as connection:
            if _was_applied(lock_disk(connection, disk), request):
                return False
            connection.execute(_UPDATE, {"disk": disk, "last_commit": request.number, "last_applied": False})
        return True

    @contextmanager
    def _packed(self, disk: int, sent: Sequence[Chunk]) -> Iterator[Callable[[Connection], int]]:
        """Stores the chunks. What it gives adds their rows, and returns the space that they take."""
        if sum(chunk.size for chunk in sent) > TRANSFER_BYTES:
            raise FailureError(INVALID, f"Send at most {TRANSFER_BYTES:,} bytes of chunks at a time.")
        if any(chunks.decode(chunk.encoded, chunk.hash, chunk.size) is None for chunk in sent):
            raise FailureError(INVALID, "A chunk does not match its hash or its size.")
        pack, added = self._packs.write(disk, sent) if sent else None, 0

        def register(connection: Connection) -> int:
            nonlocal added
            if pack and (added := self._packs.register(connection, disk, pack)):
                return max(added, int(pack.row["size"]))  # chunks that the disk had already take space too
            return 0

        try:
            yield register
        except Exception as error:
            # A client asks again twice a second, and would fill the store. But other errors may follow a commit.
            if isinstance(error, FailureError) or not added or is_database_full(error):
                self._discard(pack)
            raise
        if not added:
            self._discard(pack)

    def _discard(self, pack: Pack | None) -> None:
        if pack:
            with suppress(OSError):
                self._packs.discard(pack)

    def _bound_garbage(self, disk: Any) -> None:
        """Uploads that are never committed, and files that are written and removed, cannot fill the store."""
        if disk.stored > disk.kept + 2 * disk.grant_bytes + _SLACK_BYTES:
            reclaim(self._database, self._packs, disk.id)


def _was_applied(disk: Any, request: Commit) -> bool:
    leases.check_writer(disk, request.session, request.fence)
    if request.number > disk.last_commit:
        return False
    if request.number == disk.last_commit and disk.last_applied:
        return True
    raise FailureError(SPENT, "This commit's number was refused or passed. Send the changes under a new one.")
