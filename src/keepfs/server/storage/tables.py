"""The tables of disks. Times are seconds since 1970, except an inode's, which are nanoseconds.

Rows of `inodes`, `entries` and `pages` are versioned: a row is part of the disk at version v if born <= v < died.
When a row is replaced, it is kept with its `died` set if a snapshot can see it, and is deleted otherwise.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    bindparam,
)

from keepfs.wire.messages import Inode

LIVE = 1 << 62
"""The `died` of a row that is part of the disk now."""
PRESENT = LIVE - 1
"""The version at which to read a disk as it is now."""

metadata = MetaData()


def _number(name: str, **options: Any) -> Column[int]:
    return Column(name, BigInteger, nullable=False, **options)


def _key(name: str, kind: Any = BigInteger) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


owners = Table(
    "owners",
    metadata,
    _key("id", Text),
    Column("budget", BigInteger),  # one cap on the usage of all the owner's disks
    _number("used", default=0),  # the sum of its disks' `used`
)

disks = Table(
    "disks",
    metadata,
    _key("id"),  # random, so that a deleted disk's id is never used again
    Column("agent", Text, unique=True),  # null once it is deleted, until its rows are collected
    Column("owner", Text, nullable=False, index=True),
    _number("grant_bytes"),
    _number("used", default=0),
    Column("created", Double, nullable=False),
    Column("deleted", Double),
    _number("version", default=1),
    _number("frozen", default=0),  # the version of the latest snapshot
    _number("next_inode", default=2),
    _number("stored", default=0),  # what its chunks take in the store, garbage included
    _number("kept", default=0),  # how much of that was in use at the last collection
    _number("swept", default=0),  # the version at the last collection; negative to force another collection
    _number("fence", default=0),
    Column("session", LargeBinary),  # the writer's, or null if there is none
    Column("holder", Text),
    Column("lease_until", Double, nullable=False, default=0),
    _number("last_commit", default=0),  # the number of the writer's latest commit that was applied or refused
    Column("last_applied", Boolean, nullable=False, default=False),
)

inodes = Table(
    "inodes",
    metadata,
    _key("disk"),
    _key("number"),
    _key("died"),
    _number("born"),
    *map(_number, ("mode", "uid", "gid", "links", "size", "subfolders", "blocks", "device", "atime", "mtime", "ctime")),
    Column("target", LargeBinary, nullable=False),
    Column("xattrs", LargeBinary, nullable=False),  # a MessagePack map, or empty
    sqlite_with_rowid=False,
)
Index("orphans", inodes.c.disk, inodes.c.links, sqlite_where=inodes.c.links == 0, postgresql_where=inodes.c.links == 0)

entries = Table(
    "entries",
    metadata,
    _key("disk"),
    _key("parent"),
    _key("name", LargeBinary),
    _key("died"),
    _number("born"),
    _number("inode"),
    Index("entries_by_inode", "disk", "inode", "died"),
    sqlite_with_rowid=False,
)

pages = Table(
    "pages",
    metadata,
    _key("disk"),
    _key("inode"),
    _key("number"),
    _key("died"),
    _number("born"),
    # A summary, so that a commit can check a whole file without reading its extents.
    *map(_number, ("start", "stop", "blocks", "pieces")),
    Column("extents", LargeBinary, nullable=False),
)

snapshots = Table(
    "snapshots",
    metadata,
    _key("disk"),
    _key("name", Text),
    _number("version"),
    _number("used"),
    Column("created", Double, nullable=False),
)

# A disk may read a chunk only if it has a row here. A fork copies the rows, and so shares the packs.
chunks = Table(
    "chunks",
    metadata,
    _key("disk"),
    _key("hash", LargeBinary),
    Column("size", Integer, nullable=False),
    Column("pack", Text, nullable=False, index=True),
    Column("start", Integer, nullable=False),
    Column("length", Integer, nullable=False),
    Column("unused_since", Double),
    sqlite_with_rowid=False,
)

packs = Table(
    "packs",
    metadata,
    _key("id", Text),
    Column("size", Integer, nullable=False),
    Column("created", Double, nullable=False),
    Column("key", Text),  # the owner whose key encrypts its chunks, if any does
    Column("data", LargeBinary),  # a small pack is kept here, so that a small commit needs one durable write
)

servers = Table(
    "servers",
    metadata,
    _key("id", Text),
    Column("address", Text, nullable=False),  # host:port; an empty host means the control plane's host
    Column("seen", Double, nullable=False),
)

enroll_tokens = Table(
    "enroll_tokens",
    metadata,
    _key("hash", LargeBinary),
    _number("disk", index=True),
    Column("read_only", Boolean, nullable=False, default=False),
    Column("expires", Double, nullable=False),
    Column("snapshot", Text),  # the name of the one snapshot that a read-only token may read
)

# A row for each spent token. The agent's certificates, renewed ones too, carry its id and are valid while it exists.
enrollments = Table(
    "enrollments",
    metadata,
    _key("id", Text),
    _number("disk", index=True),
    Column("read_only", Boolean, nullable=False, default=False),
    Column("created", Double, nullable=False),
    Column("expires", Double, nullable=False),
    Column("snapshot", Text),
)

authorities = Table(
    "authorities",
    metadata,
    _key("id", Text),
    Column("certificate", Text, nullable=False),
    Column("key", LargeBinary, nullable=False),
    Column("created", Double, nullable=False),
)

owner_keys = Table(
    "owner_keys",
    metadata,
    _key("owner", Text),
    Column("sealed", LargeBinary, nullable=False),  # encrypted with the root key
)

# One row. The chunk store holds the same id.
installation = Table(
    "installation",
    metadata,
    _key("id", Text),
    Column("state", Text, nullable=False),  # see installation.py
    Column("source", Text),  # the installation that this one is a copy of
    Column("root_key", LargeBinary),  # sealed by the operator's encryption key, if there is one
)

# Work that one process does at a time.
duties = Table(
    "duties",
    metadata,
    _key("name", Text),
    Column("holder", Text),
    Column("purpose", Text),
    Column("until", Double, nullable=False, default=0),
    Column("finished", Double, nullable=False, default=0),
)


_INODE_FIELDS = Inode.__struct_fields__[:-1]  # all but `version`, which is the column `born`

INODE_COLUMNS = [*(inodes.c[name] for name in _INODE_FIELDS), inodes.c.born]


def visible(table: Table) -> ColumnElement[bool]:
    """The rows of the disk `:disk` at the version `:at`, which may be PRESENT."""
    return (table.c.disk == bindparam("disk")) & (table.c.born <= bindparam("at")) & (table.c.died > bindparam("at"))


def inode_from(row: Sequence[Any]) -> Inode:
    """The inode in a row that was selected as INODE_COLUMNS."""
    inode = Inode(*row)
    inode.xattrs = msgspec.msgpack.decode(row[-2]) if row[-2] else {}
    return inode


def row_from(inode: Inode, disk: int, version: int) -> dict[str, Any]:
    """The row of `inodes` for an inode that is written at this version."""
    row = msgspec.structs.asdict(inode)
    del row["version"]
    xattrs = msgspec.msgpack.encode(inode.xattrs) if inode.xattrs else b""
    return row | {"disk": disk, "born": version, "died": LIVE, "xattrs": xattrs}
