"""Snapshots and forks of a disk. Each function that writes runs in a transaction that holds the disk's lock.

A snapshot is only a version number. From then on, commits keep the rows that are visible at that version.
"""

from __future__ import annotations

import time
from itertools import chain, count
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, and_, delete, exists, func, insert, literal, select, update

from keepfs.disk.control import UNDO_PREFIX, is_undo_snapshot
from keepfs.errors import ConflictError, InvalidInputError, NotFoundError, RefusedError
from keepfs.server.storage.database import in_batches, streamed
from keepfs.server.storage.ledger import NO_LEASE, add_usage, force_collection, is_leased
from keepfs.server.storage.packs import ROW_BYTES
from keepfs.server.storage.tables import LIVE, chunks, disks, entries, inodes, pages, snapshots
from keepfs.wire.chunks import unpacked

_MOST_SNAPSHOTS = 100  # for each disk
_MOST_UNDO_SNAPSHOTS = 10  # beside those, so that a restore is never refused for want of room
_VERSIONED = (inodes, entries, pages)


def listed(connection: Connection, disk: Any) -> list[Any]:
    query = select(snapshots).where(snapshots.c.disk == disk.id).order_by(snapshots.c.version, snapshots.c.created)
    return list(connection.execute(query))


def take(connection: Connection, disk: Any, name: str | None) -> Any:
    """Takes a snapshot, and returns its row. With no `name`, it is named after the time."""
    taken = [row.name for row in listed(connection, disk)]
    if name is None:
        name = _named_after_now("", taken)
    if is_undo_snapshot(name):
        raise InvalidInputError(f"Names like {name!r} are for what a restore keeps. Give another name.")
    if name in taken:
        raise ConflictError(f"The disk of {disk.agent} already has a snapshot named {name!r}. Give another name.")
    if sum(not is_undo_snapshot(one) for one in taken) >= _MOST_SNAPSHOTS:
        raise RefusedError(f"A disk has at most {_MOST_SNAPSHOTS} snapshots. Delete one first.", "quota")
    return _add(connection, disk, name)


def _named_after_now(prefix: str, taken: list[str]) -> str:
    stamp = prefix + time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    numbered = (f"{stamp}-{number}" for number in count(2))
    return next(candidate for candidate in chain([stamp], numbered) if candidate not in taken)


def _add(connection: Connection, disk: Any, name: str) -> Any:
    row = {"disk": disk.id, "name": name, "version": disk.version, "used": disk.used, "created": time.time()}
    connection.execute(insert(snapshots).values(row))
    _update_disk(connection, disk, frozen=disk.version)
    return find(connection, disk, name)


def remove(connection: Connection, disk: Any, name: str) -> None:
    """Deletes a snapshot, and the rows that only it could see. Their chunks go at a later collection."""
    find(connection, disk, name)
    connection.execute(delete(snapshots).where(_named(disk, name)))
    for table in _VERSIONED:
        is_seen = exists().where(_visible_at(table, disk.id, snapshots.c.version), snapshots.c.disk == disk.id)
        connection.execute(delete(table).where(table.c.disk == disk.id, table.c.died < LIVE, ~is_seen))
    frozen = max((row.version for row in listed(connection, disk)), default=0)
    _update_disk(connection, disk, frozen=frozen, swept=force_collection(disk))


def restore(connection: Connection, disk: Any, name: str, *, force: bool) -> str:
    """Restores a snapshot as one more commit, so that later snapshots stay and no inode number or version is reused.

    What it replaces is kept as a snapshot, whose name is returned. Only the latest few of those stay.
    """
    snapshot = find(connection, disk, name)
    version = disk.version + 1
    if is_leased(disk) and not force:
        raise ConflictError(f"The disk is held by {disk.holder}. Unmount it, or use force to cut that writer off.")
    _spend(connection, disk, snapshot.used - disk.used)
    taken = [row.name for row in listed(connection, disk)]
    undo = _add(connection, disk, _named_after_now(UNDO_PREFIX, taken))
    for table in _VERSIONED:
        newer = (table.c.disk == disk.id) & (table.c.died == LIVE) & (table.c.born > snapshot.version)
        connection.execute(update(table).where(newer).values(died=version))
        replaced = _visible_at(table, disk.id, snapshot.version) & (table.c.died < LIVE)
        _copy_rows(connection, table, replaced, born=version, died=LIVE)
    _update_disk(connection, disk, version=version, used=snapshot.used, fence=disk.fence + 1, **NO_LEASE)
    for oldest in [*filter(is_undo_snapshot, taken), undo.name][:-_MOST_UNDO_SNAPSHOTS]:
        remove(connection, disk, oldest)
    return str(undo.name)


def fork(connection: Connection, disk: Any, name: str | None, new: Any) -> None:
    """Fills the disk `new`, which this transaction made, from a snapshot or from the disk as it is.

    It gets only the chunks that this one state uses.
    """
    state = find(connection, disk, name) if name else disk
    _spend(connection, new, state.used)
    connection.execute(delete(inodes).where(inodes.c.disk == new.id))
    for table in _VERSIONED:
        _copy_rows(
            connection, table, _visible_at(table, disk.id, state.version), disk=new.id, born=new.version, died=LIVE
        )
    its_pages = streamed(connection, select(pages.c.extents).where(pages.c.disk == new.id))
    for batch in in_batches(sorted({digest for (page,) in its_pages for _, _, digest in unpacked(page)})):
        _copy_rows(connection, chunks, (chunks.c.disk == disk.id) & chunks.c.hash.in_(batch), disk=new.id)
    stored = int(connection.scalar(select(func.sum(chunks.c.length + ROW_BYTES)).where(chunks.c.disk == new.id)) or 0)
    _update_disk(connection, new, used=state.used, next_inode=disk.next_inode, stored=stored, kept=stored)


def find(connection: Connection, disk: Any, name: str) -> Any:
    if not (row := connection.execute(select(snapshots).where(_named(disk, name))).first()):
        raise NotFoundError(f"The disk of {disk.agent} has no snapshot named {name!r}.")
    return row


def _named(disk: Any, name: str) -> ColumnElement[bool]:
    return and_(snapshots.c.disk == disk.id, snapshots.c.name == name)


def _visible_at(table: Table, disk: int, version: Any) -> ColumnElement[bool]:
    return and_(table.c.disk == disk, table.c.born <= version, table.c.died > version)


def _copy_rows(connection: Connection, table: Table, which: ColumnElement[bool], **changed: int) -> None:
    """Inserts a copy of the rows that match `which`, with the `changed` columns replaced."""
    values = (literal(changed[one.name], one.type) if one.name in changed else one for one in table.c)
    connection.execute(insert(table).from_select(list(table.c), select(*values).where(which)))


def _update_disk(connection: Connection, disk: Any, **values: Any) -> None:
    connection.execute(update(disks).where(disks.c.id == disk.id).values(values))


def _spend(connection: Connection, disk: Any, more: int) -> None:
    """Adds to the owner's usage, and refuses growth past the disk's grant or the owner's budget."""
    if more > 0 and disk.used + more > disk.grant_bytes:
        raise RefusedError(f"That needs a grant of {disk.used + more:,} bytes, and not {disk.grant_bytes:,}.", "quota")
    if excess := add_usage(connection, disk.owner, more):
        raise RefusedError(f"That is {excess:,} bytes over the budget of {disk.owner}. Raise it.", "quota")
