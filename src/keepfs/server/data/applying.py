"""Apply changes to a disk's rows, inside a transaction that holds its lock."""

from __future__ import annotations

import stat
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import BindParameter, ColumnElement, Connection, Table, bindparam, delete, insert, select, update

from keepfs.server.data import checking
from keepfs.server.data.checking import Summary, require
from keepfs.server.data.rows import INODE_COLUMNS, inode_from, row_from
from keepfs.server.storage.database import in_batches
from keepfs.server.storage.packs import held
from keepfs.server.storage.statements import MANY, rows_of, run_for_each
from keepfs.server.storage.tables import LIVE, chunks, entries, inodes, owners, pages
from keepfs.wire.charges import charge
from keepfs.wire.limits import COMMIT_ROWS
from keepfs.wire.messages import MISSING, QUOTA, Changes, FailureError, Inode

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
        checking.check_versions(changes, old)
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
    checking.check_links(changes, old, named, disk.next_inode)
    base = {"disk": disk.id, "born": disk.version + 1, "died": LIVE}
    rows = [base | {"parent": e.parent, "name": e.name, "inode": e.inode} for e in changes.entries if e.inode]
    _entries.replace(connection, disk, list(named), rows)
    folders = {inode.number for inode in changes.inodes if stat.S_ISDIR(inode.mode)}
    parents = {entry.inode: entry.parent for entry in changes.entries if entry.inode in folders}
    above = _select(connection, _ABOVE, disk, [folder for folder in parents if folder in old])
    checking.check_no_cycle(parents | dict(above))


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
            summary = files[page.inode][page.number] = checking.summarised(page, sizes)
            key = {"disk": disk.id, "inode": page.inode, "number": page.number, "born": disk.version + 1, "died": LIVE}
            rows.append(key | summary._asdict() | {"extents": page.extents})
    for inode in changes.inodes:
        inode.blocks = checking.blocks_of(inode, (summary for _, summary in sorted(files[inode.number].items())))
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
