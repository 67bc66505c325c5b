"""Garbage collection, which runs while disks are being written.

For each disk that has changed, it deletes the rows of the chunks that no page names. It then rewrites the packs that
are mostly dead, and drops the empty ones. Last, it deletes the objects that no row names.

Teams' projects have packs and tables of their own, which `teams.contents.Collector` goes through. Both collectors find
and delete objects with `unnamed_objects` and `delete_objects`.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from prometheus_client import Counter, Gauge
from sqlalchemy import Column, Connection, bindparam, delete, exists, func, select, update

from keepfs.errors import ConflictError, KeepfsError, StorageError
from keepfs.server.storage import duties, tables
from keepfs.server.storage.blobs import PACKS, Blobs
from keepfs.server.storage.database import Database, in_batches, streamed
from keepfs.server.storage.duties import is_being_copied, last_collection
from keepfs.server.storage.installation import check_bound, note_collection, storage_errors
from keepfs.server.storage.packs import HEADER, ROW_BYTES, UNNAMED_SECONDS, Pack, Packs, add_pack_row
from keepfs.server.storage.tables import chunks, disks, enroll_tokens, enrollments, entries, inodes, pages, snapshots
from keepfs.wire.chunks import EXTENT_BYTES, decode, unpacked
from keepfs.wire.limits import in_transfers
from keepfs.wire.messages import Chunk, FailureError

if TYPE_CHECKING:
    from keepfs.server.services import Services

_pack = tables.packs.c
_IS_EMPTY = ~exists().where(chunks.c.pack == _pack.id)
_IS_INLINE = func.length(_pack.data).label("is_inline")  # some SQLite versions get IS NULL wrong in a RETURNING
_PLACE = (chunks.c.pack, chunks.c.start, chunks.c.length, chunks.c.hash, chunks.c.size)
_PACKS_AT_ONCE = 500
_MOVE = update(chunks).where(chunks.c.disk == bindparam("of"), chunks.c.hash == bindparam("digest"))

_HAS_CHANGED = (disks.c.swept != disks.c.version) | (disks.c.stored != disks.c.kept)
_NAMES_AT_ONCE = 1000

_log = logging.getLogger("keepfs.gc")
_CHECK_SECONDS = 60
_STOP_SECONDS = 5


@dataclass
class Collected:
    """What a collection did. A dry run counts what would be deleted, and rewrites no pack."""

    disks: int = 0
    """How many disks were examined. A disk that has not changed since its last collection is skipped."""
    chunks_deleted: int = 0
    chunks_waiting: int = 0
    """Chunks that are unused, but still within the grace period."""
    packs_rewritten: int = 0
    objects_deleted: int = 0
    """Objects that no row named."""
    disks_deleted: int = 0
    contents_deleted: int = 0
    """Of teams' projects: versions of files, names of files, and uploads."""
    bytes_freed: int = 0
    problems: list[str] = field(default_factory=list)


class Schedule:
    """Collects garbage at intervals. Every server has this thread, and whichever finds a collection due runs it."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._interval = services.settings.gc_interval_seconds
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="keepfs-upkeep", daemon=True)
        registry = services.metrics.registry
        self._succeeded = Gauge(
            "keepfs_gc_last_success_timestamp_seconds", "When this server last ended a collection.", registry=registry
        )
        self._failures = Counter("keepfs_gc_failures", "Collections that failed or left a disk out.", registry=registry)

    def start(self) -> None:
        if self._interval:
            self._thread.start()

    def stop(self) -> None:
        """Waits a few seconds for the current step. A longer step is abandoned, which is as safe as a crash."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(_STOP_SECONDS)

    def _run(self) -> None:
        while not self._stopping.wait(min(self._interval, _CHECK_SECONDS)):
            try:
                with storage_errors():
                    self._collect_if_due()
            except ConflictError:
                continue
            except Exception as error:
                self._failures.inc()
                _log.error("Garbage collection failed. %s", error, exc_info=not isinstance(error, KeepfsError))

    def _collect_if_due(self) -> None:
        services = self._services
        with services.database.reading() as connection:
            if time.time() < last_collection(connection) + self._interval:
                return
        grace = services.settings.gc_grace_seconds
        report = collect(services.database, services.packs, grace=grace, stopping=self._stopping)
        if report.problems:
            self._failures.inc()
        else:
            self._succeeded.set_to_current_time()
        _log.log(logging.ERROR if report.problems else logging.INFO, "Collected.", extra={"fields": asdict(report)})


def collect(
    database: Database,
    packs: Packs,
    *,
    grace: float,
    dry_run: bool = False,
    wait: float = 0,
    stopping: threading.Event | None = None,
) -> Collected:
    """Runs one collection over all disks.

    A disk whose references cannot all be read is left whole, and is named in `problems`. Any other failure raises.
    `wait` is how many seconds to wait for another collection or a copy to end.
    """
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


def reclaim(database: Database, packs: Packs, disk: int) -> None:
    """Collects one disk at once, with no grace period. This is for a disk that has stored far more than its grant."""
    _collect_chunks(database, packs, disk, Collected(), grace=0)


def unnamed_objects(database: Database, blobs: Blobs, kind: str, id_column: Column[str], grace: float = 0) -> list[str]:
    """The ids of the objects that `id_column` does not name, and that are too old for their row to be on its way.

    The caller must have run `check_bound`: to the wrong database, every object is unnamed.
    """
    stored_before = time.time() - max(grace, UNNAMED_SECONDS)
    old = (name.partition("/")[2] for name, stored in blobs.list(kind) if stored < stored_before)
    unnamed = list[str]()
    while batch := set(islice(old, _NAMES_AT_ONCE)):
        with database.reading() as connection:
            unnamed += batch.difference(connection.scalars(select(id_column).where(id_column.in_(batch))))
    return unnamed


def delete_objects(database: Database, blobs: Blobs, kind: str, ids: Iterable[str]) -> None:
    """Deletes objects whose rows are gone. While a backup or a copy runs, it leaves them for a later collection."""
    with database.reading() as connection:
        if is_being_copied(connection):
            return
    for object_id in ids:
        blobs.delete(f"{kind}/{object_id}")


class _Collection:
    def __init__(self, database: Database, packs: Packs, grace: float, dry_run: bool) -> None:
        self._database = database
        self._packs = packs
        self._grace = grace
        self._dry_run = dry_run
        self.report = Collected()

    def steps(self) -> Iterator[Callable[[], None]]:
        """Yields the work in pieces, between which the collection may be stopped."""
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
            _collect_chunks(self._database, self._packs, disk.id, self.report, grace=self._grace, dry_run=self._dry_run)
        except (StorageError, FailureError) as error:
            self.report.problems.append(f"The disk of {disk.agent} was not collected. {error}")

    def _erase_disk(self, disk: int) -> None:
        """Removes a deleted disk's rows. Nothing can read it or bring it back, so it gets no grace period."""
        its_chunks = select(chunks.c.pack, func.count(), func.sum(chunks.c.length)).where(chunks.c.disk == disk)
        its_packs = self._select(its_chunks.group_by(chunks.c.pack))
        self.report.disks_deleted += 1
        self.report.chunks_deleted += sum(count for _, count, _ in its_packs)
        if self._dry_run:
            self.report.bytes_freed += sum(int(size) for _, _, size in its_packs)
            return
        for table in (enroll_tokens, enrollments, snapshots, entries, inodes, pages, chunks):
            with self._database.writing() as connection:
                _lock_even_deleted(connection, disk)
                connection.execute(delete(table).where(table.c.disk == disk))
        with self._database.writing() as connection:
            connection.execute(delete(disks).where(disks.c.id == disk))
        _repack(self._database, self._packs, [pack for pack, _, _ in its_packs], self.report)

    def _drop_empty_packs(self) -> None:
        """Drops the empty packs that an interrupted collection left behind."""
        names = [name for (name,) in self._select(select(tables.packs.c.id).where(_IS_EMPTY))]
        self.report.bytes_freed += _drop_empty(self._database, self._packs, names)

    def _drop_unnamed_objects(self) -> None:
        unnamed = unnamed_objects(self._database, self._packs.blobs, PACKS, _pack.id, self._grace)
        self.report.objects_deleted += len(unnamed)
        if not self._dry_run:
            delete_objects(self._database, self._packs.blobs, PACKS, unnamed)


def _collect_chunks(
    database: Database, packs: Packs, disk: int, report: Collected, *, grace: float, dry_run: bool = False
) -> None:
    """Collects one disk's unused chunks, and adds the counts to `report`.

    The long part, listing the chunks that its pages name, takes no lock. Each deletion then holds the disk's lock, and
    first looks at the pages that were written since. A commit checks its chunks under the same lock, so no commit can
    name a deleted chunk.
    """
    now = time.time()
    with database.reading() as connection:
        if not (before := connection.execute(select(disks).where(disks.c.id == disk)).first()):
            return
        unused, its_packs = _unused(connection, disk)
    expired = {row.hash: row.length for row in unused if (row.unused_since or now) <= now - grace}
    report.disks += 1
    report.chunks_waiting += len(unused) - len(expired)
    if dry_run:
        report.chunks_deleted += len(expired)
        report.bytes_freed += sum(expired.values())
        return
    changing = [row.hash for row in unused if row.hash in expired or row.unused_since is None]
    report.chunks_deleted += _sweep(database, before, changing, now, grace)
    _repack(database, packs, its_packs, report)
    _recount(database, before)


def _named_chunks(connection: Connection, disk: int, since: int = 0) -> set[bytes]:
    """The chunks named by pages born after the version `since`, snapshots included. A damaged page is an error."""
    named = set[bytes]()
    query = select(pages.c.inode, pages.c.pieces, pages.c.extents).where(pages.c.disk == disk, pages.c.born > since)
    for inode, pieces, extents in streamed(connection, query):
        if len(extents) != pieces * EXTENT_BYTES:
            raise StorageError(f"The list of chunks of inode {inode} is damaged. Run `keepfs disk fsck`.")
        named.update([digest for _, _, digest in unpacked(extents)])
    return named


def _unused(connection: Connection, disk: int) -> tuple[list[Any], set[str]]:
    """The rows of the disk's chunks that no page names, and the ids of all the packs that the disk uses."""
    named = _named_chunks(connection, disk)
    unused = []
    its_packs = set()
    query = select(chunks.c.hash, chunks.c.length, chunks.c.unused_since, chunks.c.pack).where(chunks.c.disk == disk)
    for row in streamed(connection, query):
        its_packs.add(row.pack)
        if row.hash not in named:
            unused.append(row)
    return unused, its_packs


def _sweep(database: Database, before: Any, unused: list[bytes], now: float, grace: float) -> int:
    """Marks these chunks as unused, deletes those whose grace has run out, and returns how many it deleted."""
    deleted = 0
    seen = before.version
    named_since = set[bytes]()
    for batch in in_batches(unused):
        with database.writing() as connection:
            if not (disk := _lock_even_deleted(connection, before.id)):
                break
            if disk.version != seen:
                named_since |= _named_chunks(connection, disk.id, seen)
                seen = disk.version
            still = chunks.c.disk == disk.id, chunks.c.hash.in_([one for one in batch if one not in named_since])
            connection.execute(update(chunks).where(*still, chunks.c.unused_since.is_(None)).values(unused_since=now))
            deleted += connection.execute(delete(chunks).where(*still, chunks.c.unused_since <= now - grace)).rowcount
    return deleted


def _recount(database: Database, before: Any) -> None:
    """Updates the disk's `stored`, `kept` and `swept`. `before` is its row from the start of the collection."""
    space = func.sum(chunks.c.length + ROW_BYTES)
    query = select(space, space.filter(chunks.c.unused_since.is_(None))).where(chunks.c.disk == before.id)
    with database.writing() as connection:
        if disk := _lock_even_deleted(connection, before.id):
            stored, kept = (int(total or 0) for total in connection.execute(query).one())
            values = {"stored": stored, "kept": kept}
            if disk.swept == before.swept:  # otherwise another collection was forced meanwhile, and stays due
                had_upload = disk.stored != before.stored  # its chunks may be garbage that this pass did not see
                values["swept"] = 0 if had_upload else before.version
            connection.execute(update(disks).where(disks.c.id == disk.id).values(values))


def _repack(database: Database, packs: Packs, names: Collection[str], report: Collected) -> None:
    """Of these packs, rewrites those that are worth it, and drops those that no chunk is in.

    No row ever names a pack that was dropped. A row comes to name an existing pack in only two ways. A fork copies the
    row, under the lock of the original disk, whose own row keeps the pack meanwhile. A move locks the pack, as dropping
    it does.
    """
    for batch in in_batches(sorted(names), _PACKS_AT_ONCE):
        with database.reading() as connection:
            due = _worth_rewriting(connection, batch, packs.keys.encrypting)
            places = connection.execute(select(*_PLACE).distinct().where(chunks.c.pack.in_(due))).all()
        written = sum(_move(database, packs, some) for some in in_transfers(sorted(places)))
        report.bytes_freed += _drop_empty(database, packs, batch) - written
        report.packs_rewritten += len(due)


def _worth_rewriting(connection: Connection, names: Sequence[str], encrypting: bool) -> list[str]:
    """The packs in use that are inline, more than half dead, or still to be encrypted."""
    places = (
        select(chunks.c.pack, chunks.c.start, chunks.c.length).distinct().where(chunks.c.pack.in_(names)).subquery()
    )
    live = dict(connection.execute(select(places.c.pack, func.sum(places.c.length)).group_by(places.c.pack)).all())
    return [
        row.id
        for row in connection.execute(select(_pack.id, _pack.size, _pack.key, _IS_INLINE).where(_pack.id.in_(live)))
        if row.is_inline or 2 * live[row.id] < row.size - len(HEADER) or (encrypting and row.key is None)
    ]


def _move(database: Database, packs: Packs, places: list[Any]) -> int:
    """Copies chunks into one new pack, and returns its size. A damaged chunk stays where it is, for fsck to find."""
    found = packs.read_rows(places)
    sizes = {place.hash: place.size for place in places if place.hash in found}
    sound = [Chunk(one, size, found[one]) for one, size in sizes.items() if decode(found[one], one, size) is not None]
    old = {place.pack for place in places}
    with database.reading() as connection:
        sharers = connection.scalars(select(chunks.c.disk).distinct().where(chunks.c.pack.in_(old))).all()
    if not (sound and sharers):
        return 0
    pack = packs.write(sharers[0], sound, may_be_inline=False)
    for disk in sharers:  # one at a time, since a disk may have thousands of forks
        with database.writing() as connection:
            _lock_even_deleted(connection, disk)
            if disk == sharers[0]:
                add_pack_row(connection, pack)
            if _lock_packs(connection, [pack.row["id"]]):
                _point_at(connection, disk, old, pack)
    return int(pack.row["size"])


def _point_at(connection: Connection, disk: int, old: set[str], pack: Pack) -> None:
    """Points the disk's chunks that are still in the `old` packs at their copies in `pack`."""
    new = {row["hash"]: {name: row[name] for name in ("pack", "start", "length")} for row in pack.chunks}
    rows = connection.execute(select(chunks.c.hash, chunks.c.pack).where(chunks.c.disk == disk, chunks.c.hash.in_(new)))
    if moves := [{"of": disk, "digest": digest, **new[digest]} for digest, current in rows if current in old]:
        connection.execute(_MOVE, moves)


def _drop_empty(database: Database, packs: Packs, names: Sequence[str]) -> int:
    """Drops those of these packs that no chunk is in, and returns their size.

    Each row goes before its object, since an object without a row is only garbage.
    """
    dropped = list[Any]()
    for batch in in_batches(names):
        with database.writing() as connection:
            query = delete(tables.packs).where(_pack.id.in_(_lock_packs(connection, batch)), _IS_EMPTY)
            dropped += connection.execute(query.returning(_pack.id, _pack.size, _IS_INLINE))
    delete_objects(database, packs.blobs, PACKS, [row.id for row in dropped if not row.is_inline])
    return sum(row.size for row in dropped)


def _lock_even_deleted(connection: Connection, disk: int) -> Any:
    """Locks a disk, even a deleted one, and returns its row. Returns None once the row has been collected."""
    return connection.execute(select(disks).where(disks.c.id == disk).with_for_update()).first()


def _lock_packs(connection: Connection, names: Sequence[str]) -> Sequence[str]:
    """Locks these packs, and returns the ids of those that still exist."""
    return connection.scalars(select(_pack.id).where(_pack.id.in_(names)).order_by(_pack.id).with_for_update()).all()
