"""What this store and its server last agreed on. Deleting it loses no file: the next sync compares all of them."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from typing import NamedTuple

from keepfs.errors import NewerFormatError, RefusedError, StorageError
from keepfs.store.store import EVENTS, SYNC, SYNC_LOCK, Store
from keepfs.sync import protocol
from keepfs.system import files, slack
from keepfs.system.lock import WAIT_SECONDS, locked

STATE = f"{SYNC}/state.db"
_COLUMNS = """(
    key TEXT PRIMARY KEY, path TEXT, hash TEXT, size INTEGER, past TEXT, stamp INTEGER, base BLOB
)"""
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS files {_COLUMNS};
CREATE TABLE IF NOT EXISTS sent {_COLUMNS};
PRAGMA user_version = 1;
COMMIT;
"""
_TABLES = ("files", "sent")
_VERSION = 2
_ROW = ", ".join("?" * 10)
_FEW = 500

DELETE, PUT_BACK, UNKNOWN = "delete", "put back", "unknown"


class Known(NamedTuple):
    """A file as the server was last seen to have it."""

    key: str
    path: str | None
    """None if it is deleted there, or purged here."""
    hash: str | None
    """None if it is deleted there."""
    size: int
    past: str
    stamp: int = files.UNSETTLED
    """The local file's stamp when it was last seen to have that hash."""
    base: bytes | None = None
    """What a merge starts from: see `merge.base_of`."""
    modified: int = 0
    """Its date on the server, in microseconds."""
    since: int = 0
    """When the local file was last known to be this version, or an edit of it, in microseconds."""
    intent: str = ""
    """What keepfs has done to the local file since: DELETE, PUT_BACK, or the hash of an edit that it wrote.

    It is UNKNOWN in a row from version 1, whose `since` is only the time of the last sync.
    """

    @property
    def contents(self) -> bytes | None:
        """The agreed version, if the state has it."""
        return self.base if self.base is not None and protocol.digest(self.base) == self.hash else None

    def is_continued_by(self, trail: bytes) -> bool:
        """Whether an audit trail starts with the agreed lines, or is what a merge with them gave."""
        return protocol.digest(trail[: self.size]) == self.hash or protocol.digest(trail) == self.intent


class State:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def fact(self, name: str) -> str:
        """The saved `cursor`, `project` (its id) or `name` (the project's). Empty if there is none."""
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return str(row[0]) if row else ""

    def check_belongs_to(self, project: str) -> None:
        """Refuse a project other than the store's own, or one team's memories would be mixed into another's."""
        if self.fact("name") not in ("", project):
            raise RefusedError(
                f"Refused: this store belongs to {self.fact('name')}, and the key is for {project}. Use another store. "
                "To take this one's memories to that project, run `keepfs sync logout` first.",
                "policy",
            )

    def every(self) -> dict[str, Known]:
        """Every known file by key, without its base."""
        sql = "SELECT key, path, hash, size, past, stamp, NULL, modified, since, intent FROM files"
        return {row[0]: Known(*row) for row in self._db.execute(sql)}

    def some(self, keys: Iterable[str]) -> dict[str, Known]:
        """The known files that have these keys, with their bases."""
        keys = set(keys)
        if len(keys) > _FEW:
            return {row[0]: Known(*row) for row in self._db.execute("SELECT * FROM files") if row[0] in keys}
        marks = ",".join("?" * len(keys))
        return {row[0]: Known(*row) for row in self._db.execute(f"SELECT * FROM files WHERE key IN ({marks})", [*keys])}

    def sent(self) -> dict[str, Known]:
        """The files of a commit whose answer never came."""
        return {row[0]: Known(*row) for row in self._db.execute("SELECT * FROM sent")}

    def events(self, word: bytes) -> dict[str, bytes | None]:
        """Each event's path, with its contents if they have this word."""
        sql = "SELECT path, iif(instr(base, ?), base, NULL) FROM files WHERE path LIKE ?"
        return dict(self._db.execute(sql, (word, f"{EVENTS}/%")))

    def keep_events(self, events: Mapping[str, bytes]) -> None:
        """Keep these events, by path, so that they are pushed even if git takes their files first."""
        with self._db:
            self._db.executemany("REPLACE INTO facts VALUES (?, ?)", events.items())

    def unpushed_events(self) -> dict[str, bytes]:
        """Those of the kept events that the server does not have."""
        kept = dict(self._db.execute("SELECT name, value FROM facts WHERE name LIKE ?", (f"{EVENTS}/%",)))
        known = self.some(map(protocol.key_of, kept))
        return {path: data for path, data in kept.items() if protocol.key_of(path) not in known}

    def shared(self) -> dict[str, bytes]:
        """The base of each file that the server has, or may have after an unanswered commit, by path."""
        sql = " UNION ALL ".join(f"SELECT path, base FROM {t} WHERE path NOT NULL AND hash NOT NULL" for t in _TABLES)
        return {path: base or b"" for path, base in self._db.execute(sql)}

    def bases(self, top: str) -> Iterator[tuple[str, bytes]]:
        """The path and base of each file under a top folder, including the files of an unanswered commit."""
        sql = " UNION ALL ".join(f"SELECT path, base FROM {t} WHERE path LIKE ?1 AND base NOT NULL" for t in _TABLES)
        return self._db.execute(sql, (f"{top}/%",))

    def save(
        self,
        rows: Iterable[Known] = (),
        *,
        facts: Mapping[str, str] | None = None,
        dropped: Iterable[str] = (),
        sent: Iterable[Known] = (),
    ) -> None:
        """Save all of this in one transaction. `sent` replaces what was sent before."""
        with self._db:
            self._db.execute("DELETE FROM sent")
            self._db.executemany("DELETE FROM files WHERE key = ?", ((key,) for key in dropped))
            self._db.executemany(f"REPLACE INTO files VALUES ({_ROW})", rows)
            self._db.executemany(f"REPLACE INTO sent VALUES ({_ROW})", sent)
            self._db.executemany("REPLACE INTO facts VALUES (?, ?)", (facts or {}).items())

    def restamp(self, stamps: Mapping[str, int]) -> None:
        with self._db:
            self._db.executemany("UPDATE files SET stamp = ?2 WHERE key = ?1", stamps.items())

    def intend(self, intents: Mapping[str, str]) -> None:
        """Set the `intent` of these keys, also in a commit whose answer never came."""
        with self._db:
            for table in _TABLES:
                self._db.executemany(f"UPDATE {table} SET intent = ?2 WHERE key = ?1", intents.items())

    def erase(self, paths: set[str], holds_text: Callable[[bytes], bool] | None = None) -> bool:
        """Erase the path and base of each purged file, and any other base that `holds_text`. True if any changed."""
        before = self._db.total_changes
        keys = [(protocol.key_of(path),) for path in paths]
        with self._db:
            for table in _TABLES:
                self._db.executemany(
                    f"UPDATE {table} SET path = NULL, base = NULL WHERE key = ? AND path NOT NULL", keys
                )
                if holds_text:
                    bases = self._db.execute(f"SELECT key, base FROM {table} WHERE base NOT NULL")
                    holding = [(key,) for key, base in bases if holds_text(base)]
                    self._db.executemany(f"UPDATE {table} SET base = NULL WHERE key = ?", holding)
        return self._db.total_changes > before

    def wipe(self, store: Store) -> None:
        """Leave no bytes of what was erased in the file."""
        if not slack.wipe(store.path(STATE)):
            raise StorageError(f"Another process keeps {store.shown(STATE)} busy. Let it end, then retry.")


def lock(store: Store) -> AbstractContextManager[None]:
    """The lock that allows one sync at a time.

    Take it before the store's lock, which is never held during a request to the server.
    """
    with files.explained("write to", store.folder):
        return locked(store.path_to_write(SYNC_LOCK))


def exists(store: Store) -> bool:
    return os.path.exists(store.path(STATE))


@contextmanager
def opened(store: Store, *, create: bool = False) -> Iterator[State]:
    """Open the state. If there is none and `create` is false, yield an empty one in memory."""
    if store.has_link(STATE):
        raise StorageError(f"{store.shown(STATE)}: {files.NOT_FOLLOWED}")
    with files.explained("write to", store.shown(SYNC)):
        path = store.path_to_write(STATE) if create else store.path(STATE) if exists(store) else ":memory:"
    try:
        with closing(sqlite3.connect(path, timeout=WAIT_SECONDS)) as db:
            db.execute("PRAGMA secure_delete = ON")
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) > _VERSION:
                raise NewerFormatError(
                    f"{store.path(STATE)} has format {version}, and this keepfs reads up to {_VERSION}. "
                    "Upgrade keepfs to use it."
                )
            if not version:
                db.executescript(_SCHEMA)
            if version < _VERSION:
                _upgrade(db, os.stat(path).st_mtime_ns // 1000 if version else 0)
            yield State(db)
    except sqlite3.Error as error:
        fix = "Check the disk" if isinstance(error, sqlite3.OperationalError) else "Delete it: no memory is lost"
        raise StorageError(f"Cannot use {store.shown(STATE)}: {error}. {fix}.") from None


def _upgrade(db: sqlite3.Connection, last_synced: int) -> None:
    """From version 1 to 2, which adds three columns."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        if db.execute("PRAGMA user_version").fetchone()[0] == 1:  # or another process was first
            for table in _TABLES:
                for column in ("modified INTEGER DEFAULT 0", "since INTEGER DEFAULT 0", "intent TEXT DEFAULT ''"):
                    db.execute(f"ALTER TABLE {table} ADD COLUMN {column}")
                db.execute(f"UPDATE {table} SET modified = ?1, since = ?1, intent = ?2", (last_synced, UNKNOWN))
            db.execute(f"PRAGMA user_version = {_VERSION}")
