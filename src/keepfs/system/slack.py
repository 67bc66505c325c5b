"""Wipe the bytes that a SQLite file keeps of deleted rows, without rewriting the file.

`secure_delete` zeroes a row where it is deleted. But when SQLite moves rows between pages it leaves copies in the
unused middle of a page, and its log has whole earlier pages. VACUUM clears those too, but builds every table anew.
"""

from __future__ import annotations

import os
import sqlite3
import time
from contextlib import closing, suppress
from io import FileIO
from struct import unpack_from

from keepfs.system.lock import is_busy

_PATIENCE_SECONDS = 10
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}  # by the first byte of each kind of b-tree page
_PAGES_AT_ONCE = 256
_MOST_PAGES = 1 << 24  # other pages start with a page's number, whose first byte is 0 below this
# On POSIX, closing a file drops every lock that this process has on it, SQLite's included. So these stay open.
_kept_open: list[tuple[int, FileIO, os.stat_result]] = []


def wipe(path: str) -> bool:
    """Empty the log and zero the pages' unused parts. Returns False if readers or writers never left room for that."""
    file = _opened(path)
    # A short timeout, since a checkpoint keeps writers out while it waits for readers.
    with closing(sqlite3.connect(path, timeout=0.1, isolation_level=None)) as db:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (is_wiped := _try_to_wipe(db, path, file)) and time.monotonic() < deadline:
            time.sleep(0.05)
    if os.name == "nt":  # where a lock belongs to its handle, and an open file cannot be deleted
        file.close()
    return is_wiped


def _try_to_wipe(db: sqlite3.Connection, path: str, file: FileIO) -> bool:
    def setting(name: str) -> int:
        return int(db.execute(f"PRAGMA {name}").fetchone()[0])

    try:
        # In such a file, a page of another kind can start as a b-tree page does.
        if setting("auto_vacuum") or setting("page_count") >= _MOST_PAGES:
            db.execute("VACUUM")
            return not setting("wal_checkpoint(TRUNCATE)")
        if setting("wal_checkpoint(TRUNCATE)"):
            return False
        with db:
            db.execute("BEGIN IMMEDIATE")
            # With the write lock held and the log empty, nobody else writes to the file, not even a checkpoint.
            if os.path.exists(log := f"{path}-wal") and os.path.getsize(log):
                return False
            if not os.path.samestat(os.stat(path), os.fstat(file.fileno())):
                return False  # it was replaced, so the lock may be another file's
            _zero_gaps(file, setting("page_size"))
            # Any write makes the other connections drop their caches, from which they would put the old bytes back.
            db.execute(f"PRAGMA user_version = {setting('user_version')}")
    except sqlite3.OperationalError as error:
        if is_busy(error):
            return False
        raise
    return True


def _opened(path: str) -> FileIO:
    """A handle that is this process's own, since a forked child would share its position."""
    for entry in list(_kept_open):
        with suppress(ValueError, OSError):  # another thread was first
            if entry[1].closed or not os.fstat(entry[1].fileno()).st_nlink:
                _kept_open.remove(entry)
                entry[1].close()
    info = os.stat(path)
    for pid, file, known in list(_kept_open):
        if pid == os.getpid() and os.path.samestat(info, known):
            return file
    file = FileIO(path, "r+")
    _kept_open.append((os.getpid(), file, os.fstat(file.fileno())))
    return file


def _zero_gaps(file: FileIO, page_size: int) -> None:
    """Zero what lies between each page's list of cells and the cells. Nothing reads that, so a crash does no harm.

    The layout is that of https://sqlite.org/fileformat.html. The first page has only the schema, and is passed over.
    """
    for start in range(0, os.fstat(file.fileno()).st_size, page_size * _PAGES_AT_ONCE):
        file.seek(start)
        block = file.read(page_size * _PAGES_AT_ONCE)
        for page in range(0, len(block), page_size):
            if header := _HEADER_BYTES.get(block[page]):
                cells, content = unpack_from(">HH", block, page + 3)
                first, end = page + header + 2 * cells, page + min(content or page_size, page_size)
                if first < end and block[first:end] != (zeros := bytes(end - first)):
                    file.seek(start + first)
                    file.write(zeros)
    os.fsync(file.fileno())
