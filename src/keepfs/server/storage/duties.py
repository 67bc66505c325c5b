"""Garbage collections and copies take turns across all servers. The turn is a row that lapses if its holder dies.

Two collections could safely run at once. The turn exists for copies: no object may be deleted while a copy runs.
"""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection, case, select, update
from sqlalchemy.exc import SQLAlchemyError

from keepfs.errors import ConflictError
from keepfs.server.storage.database import Database, insert_if_absent
from keepfs.server.storage.tables import duties

COLLECTION = "garbage collection"
COPY = "backup or copy"
_NAME = "upkeep"
_THIS = duties.c.name == _NAME
_LAPSE_SECONDS = 60
_POLL_SECONDS = 0.25


@contextmanager
def turn(database: Database, purpose: str, wait: float = 0) -> Iterator[None]:
    """Holds the turn for the block. Raises ConflictError if another process still has it after `wait` seconds."""
    holder = secrets.token_hex(16)
    deadline = time.monotonic() + wait
    while busy := _take(database, holder, purpose):
        if time.monotonic() >= deadline:
            raise ConflictError(f"A {busy} is running. Try again when it ends, or a minute after it was killed.")
        time.sleep(_POLL_SECONDS)
    done = threading.Event()

    def renew() -> None:
        while not done.wait(_LAPSE_SECONDS / 6):
            _update_if_held(database, holder, until=time.time() + _LAPSE_SECONDS)

    renewer = threading.Thread(target=renew, name="keepfs-turn", daemon=True)
    renewer.start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        released: dict[str, Any] = {"until": 0, "holder": None}
        if purpose == COLLECTION:
            # Servers' clocks differ, and this time must never go back.
            now = time.time()
            released["finished"] = case((duties.c.finished < now, now), else_=duties.c.finished)
        _update_if_held(database, holder, **released)


def is_being_copied(connection: Connection) -> bool:
    """Whether a copy is running. Ask after deleting an object's row, and if so, leave the object for later."""
    return bool(connection.scalar(select(duties.c.purpose == COPY).where(_THIS, duties.c.until > time.time())))


def last_collection(connection: Connection) -> float:
    """When the last collection ended, or 0 if there was none."""
    return float(connection.scalar(select(duties.c.finished).where(_THIS)) or 0)


def _take(database: Database, holder: str, purpose: str) -> str | None:
    """Takes the turn and returns None, or returns the purpose of the process that has it."""
    with database.writing() as connection:
        insert_if_absent(connection, duties, name=_NAME)
        row = connection.execute(select(duties).where(_THIS).with_for_update()).one()
        if row.until > time.time():
            return str(row.purpose)
        until = time.time() + _LAPSE_SECONDS
        connection.execute(update(duties).where(_THIS).values(holder=holder, purpose=purpose, until=until))
    return None


def _update_if_held(database: Database, holder: str, /, **values: Any) -> None:
    with suppress(SQLAlchemyError), database.writing() as connection:
        connection.execute(update(duties).where(_THIS, duties.c.holder == holder).values(values))
