"""Uploads and commits: chunks first, then the rows that name them."""

from __future__ import annotations

import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import (
    BindParameter,
    ColumnElement,
    Connection,
    Table,
    bindparam,
    delete,
    insert,
    select,
    update,
)

from keepfs.server.data import checks
from keepfs.server.data.checks import Summary, check_shape, require
from keepfs.server.storage.database import MANY, Database, in_batches, is_database_full, rows_of, run_for_each
from keepfs.server.storage.gc import reclaim
from keepfs.server.storage.ledger import lock_disk
from keepfs.server.storage.packs import Pack, Packs, held
from keepfs.server.storage.tables import (
    INODE_COLUMNS,
    LIVE,
    chunks,
    disks,
    entries,
    inode_from,
    inodes,
    owners,
    pages,
    row_from,
)
from keepfs.wire.chunks import decode
from keepfs.wire.limits import COMMIT_ROWS, MIB, TRANSFER_BYTES, charge
from keepfs.wire.messages import (
    FENCED,
    INVALID,
    MISSING,
    QUOTA,
    SPENT,
    Changes,
    Chunk,
    Commit,
    FailureError,
    Inode,
)

# Apply changes to a disk's rows, inside a transaction that holds its lock.

_MANY: BindParameter[Any] = bindparam(MANY, expanding=True)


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
_ABOVE = select(
    _moved.union(select(entries.c.inode, entries.c.parent).where(_live(entries), entries.c.inode == _moved.c.parent))
)
_IN_USE = update(chunks).where(chunks.c.disk == bindparam("of"), chunks.c.hash.in_(_MANY)).values(unused_since=None)
_SPEND = (
    update(owners)
    .where(owners.c.id == bindparam("owner"))
    .values(used=owners.c.used + bindparam("more"))
    .returning(owners.c.used, owners.c.budget)
)


class _Versioned:
    def __init__(self, table: Table, *key: str) -> None:
        row = (_live(table), *(table.c[name] == bindparam(f"key{at}") for at, name in enumerate(key)))
        self._keep = update(table).where(*row, table.c.born <= bindparam("frozen")).values(died=bindparam("version"))
        self._delete, self._insert = delete(table).where(*row), insert(table)

    def replace(self, connection: Connection, disk: Any, keys: Sequence[tuple[Any, ...]], rows: list[Any]) -> None:
        if ended := [{"of": disk.id, **dict(zip(("key0", "key1"), key, strict=False))} for key in keys]:
            if disk.frozen:
                versions = {"frozen": disk.frozen, "version": disk.version + 1}
                run_for_each(connection, self._keep, [key | versions for key in ended])
            run_for_each(connection, self._delete, ended)
        if rows:
            run_for_each(connection, self._insert, rows)


_inodes, _entries = _Versioned(inodes, "number"), _Versioned(entries, "parent", "name")
_pages = _Versioned(pages, "inode", "number")


def apply(
    connection: Connection, disk: Any, changes: Changes, *, check_versions: bool = True, lost: Sequence[bytes] = ()
) -> dict[str, int]:
    """Returns the new values for the disk's row. The changes have passed `check_shape`."""
    numbers = [inode.number for inode in changes.inodes] + [number for number, _ in changes.removed]
    old = {row[0]: inode_from(row) for row in _select(connection, _INODES, disk, numbers)}
    if check_versions:
        checks.check_versions(changes, old)
    _replace_entries(connection, disk, changes, old)
    _claim_chunks(connection, disk, _replace_pages(connection, disk, changes, old), set(lost))
    rows = [row_from(inode, disk.id, disk.version + 1) for inode in changes.inodes]
    _inodes.replace(connection, disk, [(number,) for number in old], rows)
    more = sum(map(charge, changes.inodes)) - sum(map(charge, old.values()))
    _spend(connection, disk, more)
    next_inode = max([disk.next_inode, *(inode.number + 1 for inode in changes.inodes)])
    return {"version": disk.version + 1, "used": disk.used + more, "next_inode": next_inode}


def _select(connection: Connection, query: Any, disk: Any, many: Sequence[Any], **more: int) -> list[Any]:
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
    above = _select(connection, _ABOVE, disk, [folder for folder in parents if folder in old])
    checks.check_no_cycle(parents | dict(above))


def _replace_pages(connection: Connection, disk: Any, changes: Changes, old: dict[int, Inode]) -> dict[bytes, int]:
    """Returns the chunks that the new pages name, with the sizes that they give."""
    files = defaultdict[int, dict[int, Summary]](dict)
    for inode, number, *summary in _select(connection, _SUMMARIES, disk, [n for n in old if old[n].blocks]):
        files[inode][number] = Summary(*summary)
    ended = [(inode, number) for inode, _ in changes.removed for number in files[inode]]
    rows, sizes = [], dict[bytes, int]()
    for page in changes.pages:
        if files[page.inode].pop(page.number, None):
            ended.append((page.inode, page.number))
        if page.extents:
            summary = files[page.inode][page.number] = checks.summarised(page, sizes)
            key = {"disk": disk.id, "inode": page.inode, "number": page.number, "born": disk.version + 1, "died": LIVE}
            rows.append(key | summary._asdict() | {"extents": page.extents})
    for inode in changes.inodes:
        inode.blocks = checks.blocks_of(inode, (summary for _, summary in sorted(files[inode.number].items())))
    _pages.replace(connection, disk, ended, rows)
    return sizes


def _claim_chunks(connection: Connection, disk: Any, sizes: dict[bytes, int], lost: set[bytes]) -> None:
    known = held(connection, disk.id, list(sizes))
    if missing := [digest for digest in sizes if digest not in known and digest not in lost]:
        raise FailureError(MISSING, "The commit names chunks that this disk does not have.", missing[:COMMIT_ROWS])
    require(all(row.size == sizes[digest] for digest, row in known.items()), "an extent's size is not its chunk's")
    for batch in in_batches([digest for digest, row in known.items() if row.unused_since is not None]):
        connection.execute(_IN_USE, {"of": disk.id, MANY: batch})


def _spend(connection: Connection, disk: Any, more: int) -> None:
    """What frees space always passes, so that a disk over its grant can be emptied."""
    if more > 0 and disk.used + more > disk.grant_bytes:
        raise FailureError(
            QUOTA, f"The disk's grant of {disk.grant_bytes:,} bytes is spent. Remove files, or resize it."
        )
    if more:
        used, budget = rows_of(connection, _SPEND, {"owner": disk.owner, "more": more})[0]
        if more > 0 and budget is not None and used > budget:
            raise FailureError(QUOTA, "The owner's budget is spent. Remove files, or raise it.")


# One writer at a time. Safety rests on the fencing number alone; the lease's time only says when another may ask.


# Uploads and commits: chunks first, then the rows that name them.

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
        if any(decode(chunk.encoded, chunk.hash, chunk.size) is None for chunk in sent):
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
    checks.check_writer(disk, request.session, request.fence)
    if request.number > disk.last_commit:
        return False
    if request.number == disk.last_commit and disk.last_applied:
        return True
    raise FailureError(SPENT, "This commit's number was refused or passed. Send the changes under a new one.")
