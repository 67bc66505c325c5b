"""Wipe the bytes that a SQLite file keeps of deleted rows, without rewriting the file.

`secure_delete` zeroes a row where it is deleted. But when SQLite moves rows between pages it leaves copies in the
unused middle of a page, and its log has whole earlier pages. VACUUM clears those too, but builds every table anew.
"""

from __future__ import annotations

import os
import sqlite3
import time
from io import FileIO
from struct import unpack_from

_PATIENCE_SECONDS = 10
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}  # by the first byte of each kind of b-tree page
_PAGES_AT_ONCE = 256
# On POSIX, closing a file drops every lock that this process has on it, SQLite's included. So these stay open.
_kept_open: dict[tuple[int, int, int], FileIO] = {}


def wipe(db: sqlite3.Connection, path: str) -> bool:
    """Empty the log and zero the pages' unused parts. Returns False if readers or writers never left room for that.

    Close `db` afterwards: its cache has the pages as they were.
    """
    db.execute("PRAGMA busy_timeout = 100")  # a checkpoint keeps writers out while it waits for readers
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        if not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] and _wipe_alone(db, path):
            return True
        time.sleep(0.05)
    return False


def _wipe_alone(db: sqlite3.Connection, path: str) -> bool:
    try:
        db.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError:
        return False
    with db:
        if os.path.exists(log := f"{path}-wal") and os.path.getsize(log):
            return False
        file = _opened(path)
        _zero_gaps(file, db.execute("PRAGMA page_size").fetchone()[0])
        if os.name == "nt":  # where a lock belongs to its handle, and an open file cannot be deleted
            file.close()
        # Any write makes the other connections drop their caches, from which they would put the old bytes back.
        db.execute(f"PRAGMA user_version = {db.execute('PRAGMA user_version').fetchone()[0]}")
    return True


def _opened(path: str) -> FileIO:
    for key, file in list(_kept_open.items()):
        if file.closed or not os.fstat(file.fileno()).st_nlink:
            _kept_open.pop(key, file).close()
    info = os.stat(path)
    key = (os.getpid(), info.st_dev, info.st_ino)
    if key not in _kept_open:
        _kept_open[key] = FileIO(path, "r+")
    return _kept_open[key]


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
