"""Small caches beside the index: of the project's code, and of the snapshots' descriptions.

Each has a file of its own, so that a reader never waits for the index's write lock. Losing a cache costs only time, so
a failure to read or write it is not an error.
"""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

from keepfs.index import database
from keepfs.model.evidence import files_of

if TYPE_CHECKING:
    from keepfs.model.reports import Snapshot

_CODE_SCHEMA = """
CREATE TABLE IF NOT EXISTS hashes (path TEXT, symbol TEXT, stamp INTEGER, hash TEXT, PRIMARY KEY (path, symbol));
CREATE TABLE IF NOT EXISTS moves (path TEXT, moved_to TEXT, PRIMARY KEY (path, moved_to));
CREATE INDEX IF NOT EXISTS moves_by_destination ON moves (moved_to);
CREATE TABLE IF NOT EXISTS misses (path TEXT, hash TEXT, since REAL, retry_at REAL, PRIMARY KEY (path, hash));
CREATE TABLE IF NOT EXISTS causes (question TEXT PRIMARY KEY, stamp TEXT, answer TEXT);
"""
_EVIDENCE_SCHEMA = """
CREATE TABLE IF NOT EXISTS derived (memory TEXT PRIMARY KEY, question TEXT, lines TEXT, until TEXT);
CREATE TABLE IF NOT EXISTS files (file TEXT, memory TEXT, PRIMARY KEY (file, memory)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS verdicts (memory TEXT PRIMARY KEY, question TEXT, answer TEXT);
"""
_SNAPSHOT_SCHEMA = "CREATE TABLE IF NOT EXISTS snapshots (id TEXT PRIMARY KEY, stamp INTEGER, about TEXT);"
_WAIT_MILLISECONDS = 200
_MOST_VERDICTS_AT_HAND = 2000


class _Cache:
    def __init__(self, root: str, name: str, schema: str) -> None:
        self._path = os.path.join(database.cache_folder(root), name)
        self._schema = schema
        self._db: sqlite3.Connection | None = None

    def _run(self, sql: str, *values: object) -> list[Any]:
        """The rows of a statement, or none if it fails. A damaged file is deleted."""
        try:
            if self._db is None:
                self._db = database.connect(self._path)
                self._db.execute(f"PRAGMA busy_timeout = {_WAIT_MILLISECONDS}")
                self._db.executescript(f"PRAGMA journal_mode = WAL; {self._schema}")
            return self._db.execute(sql, values).fetchall()
        except (sqlite3.Error, UnicodeError) as error:
            self.close()
            if getattr(error, "sqlite_errorcode", 0) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                with suppress(OSError):
                    database.remove(self._path)
            return []

    def close(self) -> None:
        db, self._db = self._db, None
        if db:
            db.close()


class CodeCache(_Cache):
    """Each anchor's hash by its file's stamp, where files went, and which searches for them failed."""

    def __init__(self, root: str) -> None:
        super().__init__(root, "code-1.db", _CODE_SCHEMA)
        self._hashes: dict[tuple[str, str], tuple[int, str | None]] = {}

    def hash(self, path: str, symbol: str, stamp: int) -> tuple[bool, str | None]:
        """Whether the hash is known for a file with this stamp, and the hash. It is None for a missing symbol."""
        known = self._hashes.get((path, symbol))
        if not known or known[0] != stamp:
            rows = self._run("SELECT stamp, hash FROM hashes WHERE path = ? AND symbol = ?", path, symbol)
            if not rows or rows[0][0] != stamp:
                return False, None
            known = self._hashes[path, symbol] = rows[0]
        return True, known[1]

    def put_hash(self, path: str, symbol: str, stamp: int, code_hash: str | None) -> None:
        self._hashes[path, symbol] = (stamp, code_hash)
        self._run("INSERT OR REPLACE INTO hashes VALUES (?, ?, ?, ?)", path, symbol, stamp, code_hash)

    def moves(self, path: str) -> list[str]:
        """The files in which this path's code was later found, the latest first."""
        return [to for (to,) in self._run("SELECT moved_to FROM moves WHERE path = ? ORDER BY rowid DESC", path)]

    def earlier_paths(self, moved_to: str) -> list[str]:
        """The paths whose code was later found in this file."""
        return [path for (path,) in self._run("SELECT path FROM moves WHERE moved_to = ?", moved_to)]

    def put_move(self, path: str, moved_to: str) -> None:
        self._run("INSERT OR REPLACE INTO moves VALUES (?, ?)", path, moved_to)
        self._run("DELETE FROM misses WHERE path = ?", path)

    def miss(self, path: str, code_hash: str) -> tuple[float, float] | None:
        """When a search for this code first failed, and when another is due."""
        rows = self._run("SELECT since, retry_at FROM misses WHERE path = ? AND hash = ?", path, code_hash)
        return rows[0] if rows else None

    def put_miss(self, path: str, code_hash: str, since: float, retry_at: float) -> None:
        self._run("INSERT OR REPLACE INTO misses VALUES (?, ?, ?, ?)", path, code_hash, since, retry_at)

    def cause(self, question: str, stamp: str) -> str | None:
        """What git answered, if that was with the same commit checked out."""
        rows = self._run("SELECT answer FROM causes WHERE question = ? AND stamp = ?", question, stamp)
        return rows[0][0] if rows else None

    def put_cause(self, question: str, stamp: str, answer: str) -> None:
        self._run("INSERT OR REPLACE INTO causes VALUES (?, ?, ?)", question, stamp, answer)


class EvidenceCache(_Cache):
    """The evidence that history gave for memories whose files have none, and the last verdict on each memory.

    It holds words of memories, so a purge deletes it. Reading never creates it.
    """

    def __init__(self, root: str) -> None:
        super().__init__(root, "evidence-1.db", _EVIDENCE_SCHEMA)
        self._file: int | None = None
        self._verdicts: dict[tuple[str, str], Any] = {}
        self.waiting: list[int] | None = None
        """The docs that a process which stays has yet to ask history about."""

    def reopen_if_deleted(self) -> None:
        if (file := database.identity(self._path)) != self._file:
            self.close()
            self._file = file
            self._verdicts.clear()

    def has_any(self) -> bool:
        return bool(self._file or self._db)

    def _read(self, sql: str, *values: object) -> list[Any]:
        return self._run(sql, *values) if self.has_any() else []

    def derived(self, memory: str, question: str) -> tuple[tuple[str, ...], str | None] | None:
        """The lines, and the state of git's history for which they hold. That is None if they always do."""
        rows = self._read("SELECT lines, until FROM derived WHERE memory = ? AND question = ?", memory, question)
        return (tuple(rows[0][0].split("\n")), rows[0][1]) if rows else None

    def put_derived(self, memory: str, question: str, lines: tuple[str, ...], until: str | None) -> None:
        for file in files_of(lines):
            self._run("INSERT OR IGNORE INTO files VALUES (?, ?)", file, memory)
        self._run("INSERT OR REPLACE INTO derived VALUES (?, ?, ?, ?)", memory, question, "\n".join(lines), until)

    def files(self) -> list[str]:
        return [file for (file,) in self._read("SELECT DISTINCT file FROM files")]

    def memories(self, files: Sequence[str] | None) -> list[str]:
        """The ids of the memories that have derived evidence in these files, or in any."""
        sql = "SELECT memory FROM files"
        if files is None:
            return [memory for (memory,) in self._read(sql)]
        rows = self._read(f"{sql} WHERE file IN (SELECT value FROM json_each(?))", json.dumps(files))
        return [memory for (memory,) in rows]

    def verdict(self, memory: str, question: str) -> Any:
        if (memory, question) not in self._verdicts:
            if len(self._verdicts) > _MOST_VERDICTS_AT_HAND:
                self._verdicts.clear()
            rows = self._read("SELECT answer FROM verdicts WHERE memory = ? AND question = ?", memory, question)
            self._verdicts[memory, question] = json.loads(rows[0][0]) if rows else None
        return self._verdicts[memory, question]

    def put_verdict(self, memory: str, question: str, answer: object) -> None:
        self._verdicts.pop((memory, question), None)
        self._run("INSERT OR REPLACE INTO verdicts VALUES (?, ?, ?)", memory, question, json.dumps(answer))


class SnapshotCache(_Cache):
    """Each snapshot's description by its file's stamp. To open a snapshot takes time for each file that it holds."""

    def __init__(self, root: str) -> None:
        super().__init__(root, "snapshots-1.db", _SNAPSHOT_SCHEMA)

    def get(self, snapshot_id: str, stamp: int) -> Snapshot | None:
        from keepfs.model.reports import Snapshot

        for (about,) in self._run("SELECT about FROM snapshots WHERE id = ? AND stamp = ?", snapshot_id, stamp):
            with suppress(ValueError, TypeError, KeyError):
                fields = json.loads(about)
                return Snapshot(**fields | {"created": datetime.fromisoformat(fields["created"])})
        return None

    def put(self, snapshot: Snapshot, stamp: int) -> None:
        about = json.dumps(snapshot.as_dict(), ensure_ascii=False)  # unescaped, so that a purge's search can find it
        self._run("INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?)", snapshot.id, stamp, about)

    def keep_only(self, ids: list[str]) -> None:
        self._run("DELETE FROM snapshots WHERE id NOT IN (SELECT value FROM json_each(?))", json.dumps(ids))
