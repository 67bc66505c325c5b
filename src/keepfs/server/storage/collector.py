"""One round of garbage collection over the whole installation."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import islice
from typing import Any

from sqlalchemy import delete, func, select

from keepfs.errors import StorageError
from keepfs.server.storage import duties, tables
from keepfs.server.storage.binding import check_bound, note_collection
from keepfs.server.storage.database import Database, streamed
from keepfs.server.storage.garbage import Collected, collect_disk
from keepfs.server.storage.packs import KIND, UNNAMED_SECONDS, Packs
from keepfs.server.storage.repacking import IS_EMPTY, delete_objects, drop_empty, lock_any, tidy
from keepfs.server.storage.tables import chunks, disks, enroll_tokens, enrollments, entries, inodes, pages, snapshots
from keepfs.wire.messages import FailureError

_HAS_CHANGED = (disks.c.swept != disks.c.version) | (disks.c.stored != disks.c.kept)
_NAMES_AT_ONCE = 1000


def collect(
    database: Database,
    packs: Packs,
    *,
    grace: float,
    dry_run: bool = False,
    wait: float = 0,
    stopping: threading.Event | None = None,
) -> Collected:
    """A disk whose references cannot all be read is left whole and named in `problems`. Any other failure raises."""
    check_bound(database, packs.blobs)
    with nullcontext() if dry_run else duties.turn(database, duties.COLLECTION, wait):
        collection = _Collection(database, packs, grace, dry_run)
        for step in collection.steps():
            if stopping and stopping.is_set():
                break
            step()
    if not dry_run:
        note_collection(database, packs.blobs)
    return collection.report


class _Collection:
    def __init__(self, database: Database, packs: Packs, grace: float, dry_run: bool) -> None:
        self._database, self._packs, self._grace, self._dry_run = database, packs, grace, dry_run
        self.report = Collected()

    def steps(self) -> Iterator[Callable[[], None]]:
        if not self._dry_run:
            yield self._drop_expired
        for disk in self._select(select(disks.c.id, disks.c.agent).where(disks.c.deleted.is_(None), _HAS_CHANGED)):
            yield partial(self._collect_disk, disk)
        for disk in self._select(select(disks.c.id).where(disks.c.deleted.is_not(None))):
            yield partial(self._erase_disk, disk.id)
        if not self._dry_run:
            yield self._drop_empty_packs
        yield self._drop_unnamed_objects

    def _select(self, query: Any) -> list[Any]:
        with self._database.reading() as connection:
            return list(streamed(connection, query))

    def _drop_expired(self) -> None:
        for table in (enroll_tokens, enrollments):
            with self._database.writing() as connection:
                connection.execute(delete(table).where(table.c.expires < time.time()))

    def _collect_disk(self, disk: Any) -> None:
        try:
            collect_disk(self._database, self._packs, disk.id, self.report, grace=self._grace, dry_run=self._dry_run)
        except (StorageError, FailureError) as error:
            self.report.problems.append(f"The disk of {disk.agent} was not collected. {error}")

    def _erase_disk(self, disk: int) -> None:
        """Nothing can read a deleted disk or bring it back, so it gets no grace."""
        its_chunks = select(chunks.c.pack, func.count(), func.sum(chunks.c.length)).where(chunks.c.disk == disk)
        its_packs = self._select(its_chunks.group_by(chunks.c.pack))
        self.report.disks_deleted += 1
        self.report.chunks_deleted += sum(count for _, count, _ in its_packs)
        if self._dry_run:
            self.report.bytes_freed += sum(int(size) for _, _, size in its_packs)
            return
        for table in (enroll_tokens, enrollments, snapshots, entries, inodes, pages, chunks):
            with self._database.writing() as connection:
                lock_any(connection, disk)
                connection.execute(delete(table).where(table.c.disk == disk))
        with self._database.writing() as connection:
            connection.execute(delete(disks).where(disks.c.id == disk))
        rewritten, freed = tidy(self._database, self._packs, [pack for pack, _, _ in its_packs])
        self.report.packs_rewritten += rewritten
        self.report.bytes_freed += freed

    def _drop_empty_packs(self) -> None:
        """Those that a collection left when it was cut short."""
        names = [name for (name,) in self._select(select(tables.packs.c.id).where(IS_EMPTY))]
        self.report.bytes_freed += drop_empty(self._database, self._packs, names)

    def _drop_unnamed_objects(self) -> None:
        oldest = time.time() - max(self._grace, UNNAMED_SECONDS)
        old = (name.partition("/")[2] for name, stored in self._packs.blobs.list(KIND) if stored < oldest)
        unnamed = list[str]()
        while some := set(islice(old, _NAMES_AT_ONCE)):
            named = self._select(select(tables.packs.c.id).where(tables.packs.c.id.in_(some)))
            unnamed += some - {name for (name,) in named}
        self.report.objects_deleted += len(unnamed)
        if not self._dry_run:
            delete_objects(self._database, self._packs, unnamed)
