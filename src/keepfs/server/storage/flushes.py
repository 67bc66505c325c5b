"""Asking a disk's writer to send all that it has, before a snapshot or a fork.

The writer may be connected to any server, so the request is a row of `duties`. The writer learns of it from a
heartbeat, flushes, and names it in a later heartbeat, which deletes the row.
"""

from __future__ import annotations

import secrets
import time

from sqlalchemy import Connection, bindparam, delete, func, insert, select

from keepfs.server.storage.database import Database
from keepfs.server.storage.ledger import disk_of, is_leased
from keepfs.server.storage.tables import duties
from keepfs.wire.messages import FLUSHES_WHEN_ASKED

_WAIT_SECONDS = 15
_POLL_SECONDS = 0.05

ASKED = (
    select(func.min(duties.c.name))
    .where(duties.c.purpose == bindparam("purpose"), duties.c.until > bindparam("now"))
    .scalar_subquery()
)
"""The name of the oldest open request, or null. It takes the parameters that `asked_of` gives."""


def asked_of(disk: int) -> dict[str, object]:
    return {"purpose": _purpose(disk), "now": time.time()}


def flush_writer(database: Database, agent: str) -> bool:
    """Has the disk's writer flush, if it has one. Returns whether the server now has every change made before."""
    with database.reading() as connection:
        disk = disk_of(connection, agent)
    if not disk.session:
        return True
    if not (is_leased(disk) and disk.session.endswith(FLUSHES_WHEN_ASKED)):
        return False
    name, until = f"flush {time.time_ns()} {secrets.token_hex(8)}", time.time() + _WAIT_SECONDS
    with database.writing() as connection:
        connection.execute(insert(duties).values(name=name, purpose=_purpose(disk.id), until=until))
    try:
        while time.time() < until:
            time.sleep(_POLL_SECONDS)
            with database.reading() as connection:
                now = disk_of(connection, agent)
                if not connection.scalar(select(duties.c.name).where(duties.c.name == name)):
                    return bool(now.id == disk.id and now.fence == disk.fence)
            if now.session != disk.session or not is_leased(now):
                return not now.session  # it has unmounted, which flushes
        return False
    finally:
        with database.writing() as connection:
            close(connection, disk.id, name)


def close(connection: Connection, disk: int, name: str) -> None:
    connection.execute(delete(duties).where(duties.c.name == name, duties.c.purpose == _purpose(disk)))


def _purpose(disk: int) -> str:
    return f"flush of disk {disk}"
