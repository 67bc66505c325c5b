"""Snapshots, and what is done with them. Each function runs in a transaction that holds the disk's lock.

A snapshot is only a version number: from then on, commits keep the rows that it can see.
"""

from __future__ import annotations

import time
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, and_, delete, exists, func, insert, literal, select, update

from keepfs.errors import ConflictError, NotFoundError, RefusedError
from keepfs.server.storage.database import in_batches, streamed
from keepfs.server.storage.packs import ROW_BYTES
from keepfs.server.storage.tables import LIVE, chunks, disks, entries, inodes, owners, pages, snapshots
from keepfs.wire.chunks import unpacked

MOST = 100
"""For each disk."""
_VERSIONED = (inodes, entries, pages)


def listed(connection: Connection, disk: Any) -> list[Any]:
    query = select(snapshots).where(snapshots.c.disk == disk.id).order_by(snapshots.c.version, snapshots.c.created)
    return list(connection.execute(query))


def find(connection: Connection, disk: Any, name: str) -> Any:
    if not (row := connection.execute(select(snapshots).where(_named(disk, name))).first()):
        raise NotFoundError(f"The disk of {disk.agent} has no snapshot named {name!r}.")
    return row


def take(connection: Connection, disk: Any, name: str | None) -> Any:
    taken = [row.name for row in listed(connection, disk)]
    if name is None:
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
        name = next(one for one in (stamp, *(f"{stamp}-{n}" for n in range(2, MOST + 2))) if one not in taken)
    if name in taken:
        raise ConflictError(f"The disk of {disk.agent} already has a snapshot named {name!r}. Give another name.")
    if len(taken) >= MOST:
        raise RefusedError(f"A disk has at most {MOST} snapshots. Delete one first.", "quota")
    row = {"disk": disk.id, "name": name, "version": disk.version, "used": disk.used, "created": time.time()}
    connection.execute(insert(snapshots).values(row))
    _set(connection, disk, frozen=disk.version)
    return find(connection, disk, name)


def remove(connection: Connection, disk: Any, name: str) -> None:
    """With the rows that only it could see. Their chunks go at a later collection."""
    find(connection, disk, name)
    connection.execute(delete(snapshots).where(_named(disk, name)))
    for table in _VERSIONED:
        is_seen = exists().where(_at(table, disk.id, snapshots.c.version), snapshots.c.disk == disk.id)
        connection.execute(delete(table).where(table.c.disk == disk.id, table.c.died < LIVE, ~is_seen))
    frozen = max((row.version for row in listed(connection, disk)), default=0)
    _set(connection, disk, frozen=frozen, swept=min(disk.swept, 0) - 1)


def restore(connection: Connection, disk: Any, name: str, *, force: bool) -> None:
    """As one more commit, so that later snapshots stay, and no inode number or version is ever used twice."""
    snapshot, version = find(connection, disk, name), disk.version + 1
    if disk.session and disk.lease_until > time.time() and not force:
        raise ConflictError(f"The disk is held by {disk.holder}. Unmount it, or use force to cut that writer off.")
    _spend(connection, disk, snapshot.used - disk.used)
    for table in _VERSIONED:
        newer = (table.c.disk == disk.id) & (table.c.died == LIVE) & (table.c.born > snapshot.version)
        connection.execute(update(table).where(newer, table.c.born <= disk.frozen).values(died=version))
        connection.execute(delete(table).where(newer))
        replaced = _at(table, disk.id, snapshot.version) & (table.c.died < LIVE)
        _copy_rows(connection, table, replaced, born=version, died=LIVE)
    released = {"session": None, "holder": None, "lease_until": 0, "fence": disk.fence + 1}
    _set(connection, disk, version=version, used=snapshot.used, **released)


def fork(connection: Connection, disk: Any, name: str | None, new: Any) -> None:
    """Into a disk that this transaction made. It gets the chunks of that one state, and no others."""
    state = find(connection, disk, name) if name else disk
    _spend(connection, new, state.used)
    connection.execute(delete(inodes).where(inodes.c.disk == new.id))
    for table in _VERSIONED:
        _copy_rows(connection, table, _at(table, disk.id, state.version), disk=new.id, born=new.version, died=LIVE)
    its_pages = streamed(connection, select(pages.c.extents).where(pages.c.disk == new.id))
    for batch in in_batches(sorted({digest for (page,) in its_pages for _, _, digest in unpacked(page)})):
        _copy_rows(connection, chunks, (chunks.c.disk == disk.id) & chunks.c.hash.in_(batch), disk=new.id)
    stored = int(connection.scalar(select(func.sum(chunks.c.length + ROW_BYTES)).where(chunks.c.disk == new.id)) or 0)
    _set(connection, new, used=state.used, next_inode=disk.next_inode, stored=stored, kept=stored)


def _named(disk: Any, name: str) -> ColumnElement[bool]:
    return and_(snapshots.c.disk == disk.id, snapshots.c.name == name)


def _at(table: Table, disk: int, version: Any) -> ColumnElement[bool]:
    return and_(table.c.disk == disk, table.c.born <= version, table.c.died > version)


def _copy_rows(connection: Connection, table: Table, which: ColumnElement[bool], **changed: int) -> None:
    values = (literal(changed[one.name], one.type) if one.name in changed else one for one in table.c)
    connection.execute(insert(table).from_select(list(table.c), select(*values).where(which)))


def _set(connection: Connection, disk: Any, **values: Any) -> None:
    connection.execute(update(disks).where(disks.c.id == disk.id).values(values))


def _spend(connection: Connection, disk: Any, more: int) -> None:
    if more > 0 and disk.used + more > disk.grant_bytes:
        raise RefusedError(f"That needs a grant of {disk.used + more:,} bytes, and not {disk.grant_bytes:,}.", "quota")
    spending = update(owners).where(owners.c.id == disk.owner).values(used=owners.c.used + more)
    used, budget = connection.execute(spending.returning(owners.c.used, owners.c.budget)).one()
    if more > 0 and budget is not None and used > budget:
        raise RefusedError(f"That is {used - budget:,} bytes over the budget of {disk.owner}. Raise it.", "quota")
