"""Disks and their owners, as rows of the database. Each function runs in the caller's transaction.

Whoever changes a disk's rows or chunks locks the disk's row first. To avoid deadlock, a disk is always locked before
its owner.
"""

from __future__ import annotations

import secrets
import stat
import time
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from keepfs.errors import NotFoundError, RefusedError
from keepfs.server.storage.database import insert_if_absent, rows_of
from keepfs.server.storage.tables import disks, enroll_tokens, enrollments, inodes, owners, row_from
from keepfs.wire.messages import DENIED, ROOT, FailureError, Inode

DEFAULT_OWNER = "default"
NO_LEASE = {"session": None, "holder": None, "lease_until": 0}
"""The values that a row of `disks` has when no writer holds it."""
_ADD_USAGE = (
    update(owners)
    .where(owners.c.id == bindparam("owner"))
    .values(used=owners.c.used + bindparam("more"))
    .returning(owners.c.used, owners.c.budget)
)

_LOCK_DISK = select(disks).where(disks.c.id == bindparam("disk"), disks.c.deleted.is_(None)).with_for_update()


def find_disk(connection: Connection, agent: str, *, lock: bool = False) -> Any:
    """The row of the agent's disk, or None."""
    query = select(disks).where(disks.c.agent == agent)
    return connection.execute(query.with_for_update() if lock else query).first()


def disk_of(connection: Connection, agent: str, *, lock: bool = False) -> Any:
    """The row of the agent's disk. Raises NotFoundError if it has none."""
    if not (row := find_disk(connection, agent, lock=lock)):
        raise NotFoundError(f"The agent {agent} has no disk. `keepfs token issue --agent {agent}` allocates one.")
    return row


def lock_disk(connection: Connection, disk: int) -> Any:
    """Locks a disk by its id, and returns its row. Raises DENIED if it was deleted."""
    if not (rows := rows_of(connection, _LOCK_DISK, {"disk": disk})):
        raise FailureError(DENIED, "This disk was deleted.")
    return rows[0]


def is_leased(disk: Any) -> bool:
    """Whether a writer holds this row's disk, with a lease that has not run out."""
    return bool(disk.session and disk.lease_until > time.time())


def force_collection(disk: Any) -> int:
    """A value for `disks.swept` that makes the next collection visit the disk.

    It also differs from the present value, which is how a collection that is already running notices the change.
    """
    return int(min(disk.swept, 0) - 1)


def create_disk(connection: Connection, agent: str, owner: str, grant: int) -> bool:
    """Creates an empty disk. Returns False, and does nothing, if the agent already has one."""
    disk = secrets.randbits(62)
    if not insert_if_absent(
        connection, disks, id=disk, agent=agent, owner=owner, grant_bytes=grant, created=time.time()
    ):
        return False
    _add_root(connection, disk)
    _check_room(_lock_owner(connection, owner), 1)
    return True


def revoke(connection: Connection, disk: int) -> None:
    """Ends a locked disk's tokens, enrollments and lease.

    The writer can commit nothing more, and every data plane cuts the agent's connections within a second.
    """
    connection.execute(delete(enroll_tokens).where(enroll_tokens.c.disk == disk))
    connection.execute(delete(enrollments).where(enrollments.c.disk == disk))
    connection.execute(update(disks).where(disks.c.id == disk).values(NO_LEASE))


def delete_disk(connection: Connection, disk: Any) -> None:
    """Marks a disk as deleted, given its locked row. The garbage collector removes its files later."""
    revoke(connection, disk.id)
    connection.execute(update(disks).where(disks.c.id == disk.id).values(agent=None, deleted=time.time()))
    add_usage(connection, disk.owner, -disk.used)


def reassign(connection: Connection, disk: Any, owner: str) -> None:
    """Gives a locked disk to another owner. Owners are locked in order of name, so that two moves cannot deadlock."""
    locked = {name: _lock_owner(connection, name) for name in sorted((disk.owner, owner))}
    _check_room(locked[owner], disk.used)
    add_usage(connection, disk.owner, -disk.used)
    add_usage(connection, owner, disk.used)
    connection.execute(update(disks).where(disks.c.id == disk.id).values(owner=owner))


def set_budget(connection: Connection, owner: str, budget: int | None) -> Any:
    insert_if_absent(connection, owners, id=owner)
    return connection.execute(update(owners).where(owners.c.id == owner).values(budget=budget).returning(owners)).one()


def add_usage(connection: Connection, owner: str, more: int) -> int:
    """Adds to an owner's usage. Returns by how many bytes this growth leaves it over its budget, or else 0."""
    for used, budget in rows_of(connection, _ADD_USAGE, {"owner": owner, "more": more}):
        if more > 0 and budget is not None and used > budget:
            return int(used - budget)
    return 0


def _lock_owner(connection: Connection, owner: str) -> Any:
    """Locks an owner, and returns its row, which is created if it is missing."""
    insert_if_absent(connection, owners, id=owner)
    return connection.execute(select(owners).where(owners.c.id == owner).with_for_update()).one()


def _check_room(owner: Any, more: int) -> None:
    if more and owner.budget is not None and owner.used + more > owner.budget:
        spent = f"The disks of {owner.id} hold {owner.used:,} bytes of a budget of {owner.budget:,}"
        raise RefusedError(f"{spent}, with no room for this one. Raise the budget, or free some space.", "quota")


def _add_root(connection: Connection, disk: int) -> None:
    """Adds the root folder of a new disk. It does not count against the grant."""
    now = time.time_ns()
    root = Inode(ROOT, stat.S_IFDIR | 0o755, links=1, atime=now, mtime=now, ctime=now)
    connection.execute(insert(inodes), row_from(root, disk, 1))
