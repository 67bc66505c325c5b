"""Disks, their chunks, and who may reach them."""

from __future__ import annotations

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text, text

revision = "0001"
down_revision = None


def _keys(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, primary_key=True, autoincrement=False) for name, kind in kinds.items()]


def _required(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _optional(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind) for name, kind in kinds.items()]


def _numbers(*names: str) -> list[Column[Any]]:
    return _required(**dict.fromkeys(names, BigInteger))


def _index(table: str, column: str) -> None:
    op.create_index(f"ix_{table}_{column}", table, [column])


def upgrade() -> None:
    _create_disks()
    _create_trees()
    _create_chunks()
    _create_access()


def _create_disks() -> None:
    op.create_table(
        "installation", *_keys(id=Text), *_required(state=Text), *_optional(source=Text, root_key=LargeBinary)
    )
    op.create_table("servers", *_keys(id=Text), *_required(address=Text, seen=Double))
    op.create_table(
        "duties", *_keys(name=Text), *_optional(holder=Text, purpose=Text), *_required(until=Double, finished=Double)
    )
    op.create_table("owners", *_keys(id=Text), *_optional(budget=BigInteger), *_numbers("used"))
    op.create_table(
        "disks",
        *_keys(id=BigInteger),
        Column("agent", Text, unique=True),
        *_numbers("grant_bytes", "used", "version", "frozen", "next_inode"),
        *_numbers("stored", "kept", "swept", "fence", "last_commit"),
        *_required(owner=Text, created=Double, lease_until=Double, last_applied=Boolean),
        *_optional(deleted=Double, session=LargeBinary, holder=Text),
    )
    _index("disks", "owner")
    op.create_table(
        "snapshots", *_keys(disk=BigInteger, name=Text), *_numbers("version", "used"), *_required(created=Double)
    )


def _create_trees() -> None:
    op.create_table(
        "inodes",
        *_keys(disk=BigInteger, number=BigInteger, died=BigInteger),
        *_numbers("born", "mode", "uid", "gid", "links", "size", "subfolders", "blocks", "device"),
        *_numbers("atime", "mtime", "ctime"),
        *_required(target=LargeBinary, xattrs=LargeBinary),
        sqlite_with_rowid=False,
    )
    is_orphan = text("links = 0")
    op.create_index("orphans", "inodes", ["disk", "links"], sqlite_where=is_orphan, postgresql_where=is_orphan)
    op.create_table(
        "entries",
        *_keys(disk=BigInteger, parent=BigInteger, name=LargeBinary, died=BigInteger),
        *_numbers("born", "inode"),
        sqlite_with_rowid=False,
    )
    op.create_index("entries_by_inode", "entries", ["disk", "inode", "died"])
    op.create_table(
        "pages",
        *_keys(disk=BigInteger, inode=BigInteger, number=BigInteger, died=BigInteger),
        *_numbers("born", "start", "stop", "blocks", "pieces"),
        *_required(extents=LargeBinary),
    )


def _create_chunks() -> None:
    op.create_table(
        "chunks",
        *_keys(disk=BigInteger, hash=LargeBinary),
        *_required(size=Integer, pack=Text, start=Integer, length=Integer),
        *_optional(unused_since=Double),
        sqlite_with_rowid=False,
    )
    _index("chunks", "pack")
    op.create_table(
        "packs", *_keys(id=Text), *_required(size=Integer, created=Double), *_optional(key=Text, data=LargeBinary)
    )
    op.create_table("owner_keys", *_keys(owner=Text), *_required(sealed=LargeBinary))


def _create_access() -> None:
    op.create_table(
        "enroll_tokens", *_keys(hash=LargeBinary), *_numbers("disk"), *_required(read_only=Boolean, expires=Double)
    )
    _index("enroll_tokens", "disk")
    op.create_table(
        "enrollments",
        *_keys(id=Text),
        *_numbers("disk"),
        *_required(read_only=Boolean, created=Double, expires=Double),
    )
    _index("enrollments", "disk")
    op.create_table("authorities", *_keys(id=Text), *_required(certificate=Text, key=LargeBinary, created=Double))
