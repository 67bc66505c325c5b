"""A disk's rows as messages, and back."""

from __future__ import annotations

import secrets
import stat
import time
from typing import Any

from sqlalchemy import Connection, Table, bindparam, delete, insert, select, update
from sqlalchemy.dialects import postgresql, sqlite

from keepfs.errors import NotFoundError, RefusedError
from keepfs.server.storage.database import rows_of
from keepfs.server.storage.tables import disks, enroll_tokens, enrollments, inodes, owners, row_from
from keepfs.wire.messages import DENIED, ROOT, FailureError, Inode

# Disks and owners in the database, within the caller's transaction. A disk is locked before an owner.

DEFAULT_OWNER = "default"


def find_disk(connection: Connection, agent: str, *, lock: bool = False) -> Any:
    """Its row, or None."""
    query = select(disks).where(disks.c.agent == agent)
    return connection.execute(query.with_for_update() if lock else query).first()


def disk_of(connection: Connection, agent: str, *, lock: bool = False) -> Any:
    if not (row := find_disk(connection, agent, lock=lock)):
        raise NotFoundError(f"The agent {agent} has no disk. `keepfs token issue --agent {agent}` allocates one.")
    return row


def create_disk(connection: Connection, agent: str, owner: str, grant: int) -> bool:
    """False if the agent has one already."""
    disk = secrets.randbits(62)
    if not _add_if_new(connection, disks, id=disk, agent=agent, owner=owner, grant_bytes=grant, created=time.time()):
        return False
    add_root(connection, disk)
    _check_room(lock_owner(connection, owner), 1)
    return True


def revoke(connection: Connection, disk: int) -> None:
    """With the disk locked. Every data plane notices within a second, and its writer can commit nothing from now."""
    connection.execute(delete(enroll_tokens).where(enroll_tokens.c.disk == disk))
    connection.execute(delete(enrollments).where(enrollments.c.disk == disk))
    connection.execute(update(disks).where(disks.c.id == disk).values(session=None, holder=None, lease_until=0))


def delete_disk(connection: Connection, disk: Any) -> None:
    """Of a locked row. The collector removes its files later."""
    revoke(connection, disk.id)
    connection.execute(update(disks).where(disks.c.id == disk.id).values(agent=None, deleted=time.time()))
    _charge(connection, disk.owner, -disk.used)


def reassign(connection: Connection, disk: Any, owner: str) -> None:
    """Of a locked row. Owners are locked by name, so that two moves in opposite directions cannot deadlock."""
    locked = {name: lock_owner(connection, name) for name in sorted((disk.owner, owner))}
    _check_room(locked[owner], disk.used)
    _charge(connection, disk.owner, -disk.used)
    _charge(connection, owner, disk.used)
    connection.execute(update(disks).where(disks.c.id == disk.id).values(owner=owner))


def set_budget(connection: Connection, owner: str, budget: int | None) -> Any:
    _add_if_new(connection, owners, id=owner)
    return connection.execute(update(owners).where(owners.c.id == owner).values(budget=budget).returning(owners)).one()


def lock_owner(connection: Connection, owner: str) -> Any:
    """Its row, which is made if it is missing."""
    _add_if_new(connection, owners, id=owner)
    return connection.execute(select(owners).where(owners.c.id == owner).with_for_update()).one()


def _check_room(owner: Any, more: int) -> None:
    if more and owner.budget is not None and owner.used + more > owner.budget:
        spent = f"The disks of {owner.id} hold {owner.used:,} bytes of a budget of {owner.budget:,}"
        raise RefusedError(f"{spent}, with no room for this one. Raise the budget, or free some space.", "quota")


def _charge(connection: Connection, owner: str, size: int) -> None:
    connection.execute(update(owners).where(owners.c.id == owner).values(used=owners.c.used + size))


def _add_if_new(connection: Connection, table: Table, **values: object) -> bool:
    statement = sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)
    return connection.scalar(statement.values(values).on_conflict_do_nothing().returning(table.c.id)) is not None


# A disk's rows as messages, and back.

_LOCK = select(disks).where(disks.c.id == bindparam("disk"), disks.c.deleted.is_(None)).with_for_update()


def add_root(connection: Connection, disk: int) -> None:
    """What a new disk holds. It is not charged for."""
    now = time.time_ns()
    root = Inode(ROOT, stat.S_IFDIR | 0o755, links=1, atime=now, mtime=now, ctime=now)
    connection.execute(insert(inodes), row_from(root, disk, 1))


def lock_disk(connection: Connection, disk: int) -> Any:
    """Its row. Whoever changes a disk's rows or chunks holds this lock, and takes it before the owner's."""
    if not (rows := rows_of(connection, _LOCK, {"disk": disk})):
        raise FailureError(DENIED, "This disk was deleted.")
    return rows[0]
