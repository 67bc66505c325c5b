"""Uploads and commits. Chunks are stored first, and then the rows that name them."""

from __future__ import annotations

import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import Any

from sqlalchemy import BindParameter, ColumnElement, Connection, Table, bindparam, delete, insert, select, update

from keepfs.server.data import checks
from keepfs.server.data.checks import Summary, check_shape, require
from keepfs.server.storage.database import MANY, Database, in_batches, is_database_full, rows_of, run_for_each
from keepfs.server.storage.gc import reclaim
from keepfs.server.storage.ledger import add_usage, lock_disk
from keepfs.server.storage.packs import Pack, Packs, forget_chunk, held_chunks
from keepfs.server.storage.tables import (
    INODE_COLUMNS,
    LIVE,
    chunks,
    disks,
    entries,
    inode_from,
    inodes,
    pages,
    row_from,
)
from keepfs.wire.chunks import decode
from keepfs.wire.limits import COMMIT_ROWS, MIB, TRANSFER_BYTES, charge
from keepfs.wire.messages import FENCED, INVALID, MISSING, QUOTA, SPENT, Changes, Chunk, Commit, FailureError, Inode

_MANY: BindParameter[Any] = bindparam(MANY, expanding=True)
_MARK_IN_USE = (
    update(chunks).where(chunks.c.disk == bindparam("of"), chunks.c.hash.in_(_MANY)).values(unused_since=None)
)

_SLACK_BYTES = 64 * MIB
_CHECKED_BYTES = 128 * MIB  # the most that one request has the server read back
_UPDATE_DISK = update(disks).where(disks.c.id == bindparam("disk"))


def _live(table: Table) -> ColumnElement[bool]:
    return (table.c.disk == bindparam("of")) & (table.c.died == LIVE)


_INODES = select(*INODE_COLUMNS).where(_live(inodes), inodes.c.number.in_(_MANY))
_NAMED = select(entries.c.name, entries.c.inode).where(
    _live(entries), entries.c.parent == bindparam("folder"), entries.c.name.in_(_MANY)
)
_SUMMARIES = select(pages.c.inode, pages.c.number, *(pages.c[name] for name in Summary._fields)).where(
    _live(pages), pages.c.inode.in_(_MANY)
)
_moved = select(entries.c.inode, entries.c.parent).where(_live(entries), entries.c.inode.in_(_MANY)).cte(recursive=True)
_ANCESTORS = select(
    _moved.union(select(entries.c.inode, entries.c.parent).where(_live(entries), entries.c.inode == _moved.c.parent))
)


class Committer:
    def __init__(self, database: Database, packs: Packs, lease_seconds: float) -> None:
        self._database = database
        self._packs = packs
        self._lease_seconds = lease_seconds

    def lacking(self, disk: int, hashes: Sequence[bytes]) -> list[bytes]:
        """Those of these chunks that the disk has no sound copy of.

        Each copy is read back, since the client is about to drop the bytes that could replace a damaged one.
        """
        held = self._packs.places(disk, hashes)
        totals = accumulate(row.size for row in held)
        checked = [row for row, total in zip(held, totals, strict=True) if total <= _CHECKED_BYTES]
        sound = {row.hash for row in checked} - {row.hash for row in self._packs.unsound(disk, checked)}
        return [digest for digest in hashes if digest not in sound]

    def put(self, disk: int, sent: Sequence[Chunk]) -> None:
        """Stores chunks for a later commit to name."""
        with self._packed(disk, sent) as register, self._database.writing() as connection:
            row = lock_disk(connection, disk)
            connection.execute(_UPDATE_DISK, {"disk": disk, "stored": row.stored + register(connection)})
        self._limit_garbage(row)

    def commit(self, disk: int, request: Commit) -> None:
        """Applies a commit whole or not at all. A repeat of the last commit changes nothing."""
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
                run_for_each(connection, _UPDATE_DISK, [values])
        except FailureError as error:
            if error.code in (FENCED, SPENT) or self._record_refusal(disk, request):
                raise
        else:
            self._limit_garbage(row)

    def _record_refusal(self, disk: int, request: Commit) -> bool:
        """Makes a refusal final, since a copy of the request may still be on its way.

        Returns False if such a copy was applied meanwhile, in which case the commit has succeeded after all.
        """
        with self._database.writing() as connection:
            if _was_applied(lock_disk(connection, disk), request):
                return False
            connection.execute(_UPDATE_DISK, {"disk": disk, "last_commit": request.number, "last_applied": False})
        return True

    @contextmanager
    def _packed(self, disk: int, sent: Sequence[Chunk]) -> Iterator[Callable[[Connection], int]]:
        """Verifies chunks and stores them as a pack, which is discarded again if no row comes to name it.

        Yields a function that adds their rows in the caller's transaction, and returns the space that they take.
        """
        if sum(chunk.size for chunk in sent) > TRANSFER_BYTES:
            raise FailureError(INVALID, f"Send at most {TRANSFER_BYTES:,} bytes of chunks at a time.")
        if any(decode(chunk.encoded, chunk.hash, chunk.size) is None for chunk in sent):
            raise FailureError(INVALID, "A chunk does not match its hash or its size.")
        held = self._packs.places(disk, [chunk.hash for chunk in sent]) if sent else []
        damaged = self._packs.unsound(disk, held)
        pack = self._packs.write(disk, sent) if sent else None
        added = 0

        def register(connection: Connection) -> int:
            nonlocal added
            for row in damaged:  # the new copy takes its place, which heals every file that uses it
                forget_chunk(connection, disk, row.hash, row.pack)
            if pack:
                added = self._packs.register(connection, disk, pack)
            return added

        try:
            yield register
        except Exception as error:
            # A refused client tries again twice a second, and its packs would fill the store. After any other error
            # the transaction may have committed after all, so the pack stays.
            if isinstance(error, FailureError) or not added or is_database_full(error):
                self._discard(pack)
            raise
        if not added:
            self._discard(pack)

    def _discard(self, pack: Pack | None) -> None:
        if pack:
            with suppress(OSError):
                self._packs.discard(pack)

    def _limit_garbage(self, disk: Any) -> None:
        """Collects a disk with much garbage at once, so that uploads and churn cannot fill the store."""
        if disk.stored > disk.kept + 2 * disk.grant_bytes + _SLACK_BYTES:
            reclaim(self._database, self._packs, disk.id)


def _was_applied(disk: Any, request: Commit) -> bool:
    """Whether this commit was applied before. Raises FENCED for a former writer, and SPENT for a used number."""
    checks.check_writer(disk, request.session, request.fence)
    if request.number > disk.last_commit:
        return False
    if request.number == disk.last_commit and disk.last_applied:
        return True
    raise FailureError(SPENT, "This commit's number was refused or passed. Send the changes under a new one.")


def apply(
    connection: Connection, disk: Any, changes: Changes, *, check_versions: bool = True, lost: Sequence[bytes] = ()
) -> dict[str, int]:
    """Applies changes that have passed `check_shape` to a locked disk. Returns the new values for the disk's row."""
    numbers = [inode.number for inode in changes.inodes] + [number for number, _ in changes.removed]
    old = {row[0]: inode_from(row) for row in _select(connection, _INODES, disk, numbers)}
    if check_versions:
        checks.check_versions(changes, old)
    _replace_entries(connection, disk, changes, old)
    sizes = _replace_pages(connection, disk, changes, old)
    _claim_chunks(connection, disk, sizes, set(lost))
    rows = [row_from(inode, disk.id, disk.version + 1) for inode in changes.inodes]
    _inodes.replace(connection, disk, [(number,) for number in old], rows)
    more = sum(map(charge, changes.inodes)) - sum(map(charge, old.values()))
    _spend(connection, disk, more)
    next_inode = max([disk.next_inode, *(inode.number + 1 for inode in changes.inodes)])
    return {"version": disk.version + 1, "used": disk.used + more, "next_inode": next_inode}


class _Versioned:
    """Writes to a versioned table, whose rows within a disk are identified by the columns `key`."""

    def __init__(self, table: Table, *key: str) -> None:
        self._parameters = [f"key_{name}" for name in key]
        row = (_live(table), *(table.c[name] == bindparam(f"key_{name}") for name in key))
        self._keep = update(table).where(*row, table.c.born <= bindparam("frozen")).values(died=bindparam("version"))
        self._delete = delete(table).where(*row)
        self._insert = insert(table)

    def replace(self, connection: Connection, disk: Any, keys: Sequence[tuple[Any, ...]], rows: list[Any]) -> None:
        """Ends the live rows that have these keys, and inserts `rows`.

        An ended row is kept if a snapshot can see it.
        """
        if ended := [{"of": disk.id, **dict(zip(self._parameters, key, strict=True))} for key in keys]:
            if disk.frozen:
                versions = {"frozen": disk.frozen, "version": disk.version + 1}
                run_for_each(connection, self._keep, [key | versions for key in ended])
            run_for_each(connection, self._delete, ended)
        if rows:
            run_for_each(connection, self._insert, rows)


_inodes = _Versioned(inodes, "number")
_entries = _Versioned(entries, "parent", "name")
_pages = _Versioned(pages, "inode", "number")


def _select(connection: Connection, query: Any, disk: Any, many: Sequence[Any], **more: int) -> list[Any]:
    """Runs a query of one disk's rows for any number of `IN` values."""
    results = (rows_of(connection, query, {"of": disk.id, MANY: batch, **more}) for batch in in_batches(many))
    return [row for result in results for row in result]


def _replace_entries(connection: Connection, disk: Any, changes: Changes, old: dict[int, Inode]) -> None:
    names = defaultdict[int, list[bytes]](list)
    for entry in changes.entries:
        if entry.parent in old:
            names[entry.parent].append(entry.name)
    named = {
        (folder, name): number
        for folder in names
        for name, number in _select(connection, _NAMED, disk, names[folder], folder=folder)
    }
    checks.check_links(changes, old, named, disk.next_inode)
    base = {"disk": disk.id, "born": disk.version + 1, "died": LIVE}
    rows = [base | {"parent": e.parent, "name": e.name, "inode": e.inode} for e in changes.entries if e.inode]
    _entries.replace(connection, disk, list(named), rows)
    folders = {inode.number for inode in changes.inodes if stat.S_ISDIR(inode.mode)}
    parents = {entry.inode: entry.parent for entry in changes.entries if entry.inode in folders}
    above = _select(connection, _ANCESTORS, disk, [folder for folder in parents if folder in old])
    checks.check_no_cycle(parents | dict(above))


def _replace_pages(connection: Connection, disk: Any, changes: Changes, old: dict[int, Inode]) -> dict[bytes, int]:
    """Writes the pages, and sets each inode's `blocks`.

    Returns the chunks that the new pages name, with their sizes.
    """
    files = defaultdict[int, dict[int, Summary]](dict)
    for inode, number, *summary in _select(connection, _SUMMARIES, disk, [n for n in old if old[n].blocks]):
        files[inode][number] = Summary(*summary)
    ended = [(inode, number) for inode, _ in changes.removed for number in files[inode]]
    rows = []
    sizes = dict[bytes, int]()
    for page in changes.pages:
        if files[page.inode].pop(page.number, None):
            ended.append((page.inode, page.number))
        if page.extents:
            summary = files[page.inode][page.number] = checks.summary_of(page, sizes)
            key = {"disk": disk.id, "inode": page.inode, "number": page.number, "born": disk.version + 1, "died": LIVE}
            rows.append(key | summary._asdict() | {"extents": page.extents})
    for inode in changes.inodes:
        inode.blocks = checks.blocks_of(inode, (summary for _, summary in sorted(files[inode.number].items())))
    _pages.replace(connection, disk, ended, rows)
    return sizes


def _claim_chunks(connection: Connection, disk: Any, sizes: dict[bytes, int], lost: set[bytes]) -> None:
    """Checks that the disk has each chunk, or that the client gave it up as `lost`, and marks them as in use."""
    known = held_chunks(connection, disk.id, list(sizes))
    if missing := [digest for digest in sizes if digest not in known and digest not in lost]:
        raise FailureError(MISSING, "The commit names chunks that this disk does not have.", missing[:COMMIT_ROWS])
    require(all(row.size == sizes[digest] for digest, row in known.items()), "an extent's size is not its chunk's")
    for batch in in_batches([digest for digest, row in known.items() if row.unused_since is not None]):
        connection.execute(_MARK_IN_USE, {"of": disk.id, MANY: batch})


def _spend(connection: Connection, disk: Any, more: int) -> None:
    """Adds to the owner's usage. Only growth is ever refused, so that a disk that is over its grant can be emptied."""
    if more > 0 and disk.used + more > disk.grant_bytes:
        raise FailureError(
            QUOTA, f"The disk's grant of {disk.grant_bytes:,} bytes is spent. Remove files, or resize it."
        )
    if more and add_usage(connection, disk.owner, more):
        raise FailureError(QUOTA, "The owner's budget is spent. Remove files, or raise it.")
