"""A disk's rows as messages, and back."""

from __future__ import annotations

import stat
import time
from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Table, bindparam, insert, select

from keepfs.server.storage.database import rows_of
from keepfs.server.storage.tables import LIVE, disks, inodes
from keepfs.wire.messages import DENIED, ROOT, FailureError, Inode

_FIELDS = Inode.__struct_fields__[:-1]
INODE_COLUMNS = [*(inodes.c[name] for name in _FIELDS), inodes.c.born]
_LOCK = select(disks).where(disks.c.id == bindparam("disk"), disks.c.deleted.is_(None)).with_for_update()


def visible(table: Table) -> ColumnElement[bool]:
    """The rows of the disk `:disk` at the version `:at`, which is LIVE - 1 for the present."""
    return (table.c.disk == bindparam("disk")) & (table.c.born <= bindparam("at")) & (table.c.died > bindparam("at"))


def inode_from(row: Sequence[Any]) -> Inode:
    """From INODE_COLUMNS."""
    inode = Inode(*row)
    inode.xattrs = msgspec.msgpack.decode(row[-2]) if row[-2] else {}
    return inode


def row_from(inode: Inode, disk: int, version: int) -> dict[str, Any]:
    row = msgspec.structs.asdict(inode)
    del row["version"]
    xattrs = msgspec.msgpack.encode(inode.xattrs) if inode.xattrs else b""
    return row | {"disk": disk, "born": version, "died": LIVE, "xattrs": xattrs}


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
