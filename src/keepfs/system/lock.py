"""An advisory lock between processes and threads.

It is SQLite's lock on an empty database: that works on every platform, dies with its holder, and needs no
import that the index has not already paid for.
"""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from keepfs.errors import StorageError

WAIT_SECONDS = 60
_POLL_SECONDS = 0.002


@contextmanager
def locked(path: str, *, read_only: bool = False, wait: float | None = None) -> Iterator[None]:
    """`read_only` is for a file that this process cannot write. It keeps out all but other `read_only` holders."""
    try:
        connection = sqlite3.connect(path, timeout=0, isolation_level=None)
    except sqlite3.Error as error:
        raise _unusable(path, error) from error
    with closing(connection):
        deadline = time.monotonic() + (WAIT_SECONDS if wait is None else wait)
        # SQLite's own wait backs off to 100 ms, which lets a busy writer starve the others.
        while not _try_lock(connection, path, read_only):
            if time.monotonic() > deadline:
                raise StorageError(f"Another process has held {path} for {WAIT_SECONDS} s. Let it end, then retry.")
            time.sleep(_POLL_SECONDS)
        yield


def is_locked(path: str) -> bool:
    """Whether anyone holds the lock now. Two who ask at once do not take each other for its holder."""
    with suppress(sqlite3.Error, StorageError):
        if os.path.exists(path):
            with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as connection:
                return not _try_lock(connection, path, read_only=True)
    return False


def is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


def _try_lock(connection: sqlite3.Connection, path: str, read_only: bool) -> bool:
    try:
        if read_only:
            if not connection.in_transaction:
                connection.execute("BEGIN")
            connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
        else:
            connection.execute("PRAGMA journal_mode = OFF")
            connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        if is_busy(error):
            return False
        raise _unusable(path, error) from error
    return True


def _unusable(path: str, error: sqlite3.Error) -> StorageError:
    if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_NOTADB:
        return StorageError(f"The lock file {path} is damaged. Delete it: it holds no data.")
    return StorageError(f"Cannot lock {path} ({error}). Its folder is read-only or its disk is full: fix that first.")
