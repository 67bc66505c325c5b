"""The index's SQLite file: where it is, its schema, and how it is created and deleted."""

from __future__ import annotations

import json
import os
import sqlite3
from contextlib import suppress

from keepfs.errors import StorageError
from keepfs.store.routes import cache_folder as cache_folder
from keepfs.system.lock import WAIT_SECONDS, locked
from keepfs.system.machine import cache_home

# Raise this when the schema or the text analysis changes. Each version has its own file.
_VERSION = 11
_OLDEST_SQLITE = (3, 24, 0)  # the first with INSERT ... ON CONFLICT DO UPDATE
_ROOT_NOTE = "root"

# The values of `memories.state`: how a memory stands today, as far as the index can tell. `states.py` sets them.
PLAIN = 0  # live, with no events, no end date and no part in a correction
LIVE = 1  # live, with such a history
ENDING = 2  # live until its end date
UNSURE = 3  # its corrections are undone or form a cycle, so only a `Judge` can tell whether it is superseded
HELD = 4  # waits for approval
SUPERSEDED = 5
SHELVED = 6  # forgotten, undone, archived, rejected or purged
UNRETIRED = f"state < {SUPERSEDED}"
"""SQLite uses the `unretired_` indexes only for a query that has exactly this condition."""
LONG_WORD = "length(word) >= 12"
"""Only a word this long is looked at for a part in its middle."""
NEVER = 2**63 - 1
"""The `valid_until` of a memory with no end date."""

_SCHEMA = f"""
BEGIN;
CREATE TABLE folders (name TEXT PRIMARY KEY, stamp INTEGER) WITHOUT ROWID;
CREATE INDEX folders_in_any_case ON folders (name COLLATE NOCASE);
CREATE TABLE files (doc INTEGER PRIMARY KEY, folder TEXT, name TEXT, stamp INTEGER, sha TEXT, problem TEXT);
CREATE INDEX files_by_name ON files (folder, name, stamp);
CREATE INDEX files_with_problems ON files (doc) WHERE problem IS NOT NULL;
CREATE INDEX conflict_copies ON files (doc) WHERE instr(name, '.conflict-');

CREATE TABLE memories (
    doc INTEGER PRIMARY KEY, id TEXT, namespace TEXT, space TEXT, name TEXT, kind TEXT, author TEXT,
    created INTEGER, valid_until INTEGER, importance REAL, thread TEXT, position INTEGER, ref TEXT,
    session TEXT, held INTEGER, fingerprint INTEGER, size INTEGER, applies_to TEXT,
    state INTEGER, readers TEXT, affirmed INTEGER, family INTEGER, in_cycle INTEGER
);
CREATE INDEX memories_by_id ON memories (id);
CREATE INDEX memories_by_text ON memories (fingerprint, namespace, ref, thread, created);
CREATE INDEX memories_by_name ON memories (namespace, name, created, id);
CREATE INDEX memories_by_time ON memories (created, position);
CREATE INDEX memories_by_kind ON memories (kind);
CREATE INDEX memories_by_family ON memories (family, state);
CREATE INDEX memories_by_thread ON memories (thread, namespace, created, position, id) WHERE thread IS NOT NULL;
CREATE INDEX memories_by_session ON memories (session, created) WHERE session IS NOT NULL;
CREATE INDEX memories_by_part ON memories (applies_to, id) WHERE applies_to IS NOT NULL;
CREATE INDEX unsure_memories ON memories (state) WHERE state = {UNSURE};
CREATE INDEX held_memories ON memories (state) WHERE state = {HELD};
CREATE INDEX unretired_by_name ON memories (namespace, name) WHERE {UNRETIRED};
CREATE INDEX unretired_by_time ON memories (created DESC, position DESC, id) WHERE {UNRETIRED};
CREATE INDEX unretired_by_kind_and_time ON memories (kind, created, position) WHERE {UNRETIRED};
CREATE INDEX unretired_by_author ON memories (author) WHERE {UNRETIRED};
CREATE INDEX unretired_by_end ON memories (namespace, valid_until) WHERE {UNRETIRED};
CREATE INDEX unretired_by_text ON memories (fingerprint, space) WHERE {UNRETIRED};
CREATE INDEX once_held_by_text ON memories (fingerprint, space) WHERE held;
-- With all the columns that a count needs, so that counting reads no row of the table.
CREATE INDEX unretired_by_kind
    ON memories (kind, importance, created, doc, namespace, state, valid_until, readers, applies_to) WHERE {UNRETIRED};
CREATE TABLE bodies (doc INTEGER PRIMARY KEY, path TEXT, fields TEXT, terms TEXT, text TEXT);
CREATE TABLE tags (doc INTEGER, tag TEXT, PRIMARY KEY (doc, tag)) WITHOUT ROWID;
CREATE TABLE supersessions (doc INTEGER, target TEXT, PRIMARY KEY (doc, target)) WITHOUT ROWID;
CREATE INDEX supersessions_by_target ON supersessions (target);
CREATE TABLE citations (doc INTEGER, turn TEXT, PRIMARY KEY (doc, turn)) WITHOUT ROWID;
CREATE INDEX citations_by_turn ON citations (turn);
CREATE TABLE anchors (doc INTEGER, file TEXT, memory TEXT, PRIMARY KEY (doc, file)) WITHOUT ROWID;
CREATE INDEX anchors_by_file ON anchors (file, memory);
-- The files that commits changed. They are not among the anchors, since nothing about them goes stale.
CREATE TABLE committed (doc INTEGER, file TEXT, memory TEXT, PRIMARY KEY (doc, file)) WITHOUT ROWID;
CREATE INDEX committed_by_file ON committed (file, memory);
CREATE TABLE stems (doc INTEGER, stem TEXT, applies_to TEXT, PRIMARY KEY (doc, stem)) WITHOUT ROWID;
CREATE INDEX stems_in_order ON stems (stem, applies_to);
CREATE TABLE sourced (doc INTEGER PRIMARY KEY, via TEXT, is_derived INTEGER, revision TEXT);  -- what a source brought
CREATE INDEX sourced_by_via ON sourced (via, is_derived);
CREATE TABLE bare (doc INTEGER PRIMARY KEY, digest TEXT, own_id TEXT, id TEXT);  -- for `bare.py`
CREATE INDEX bare_by_digest ON bare (digest);
CREATE INDEX bare_by_own_id ON bare (own_id);
CREATE INDEX moved_files ON bare (doc) WHERE id != own_id;
CREATE TABLE evidence (doc INTEGER, file TEXT, memory TEXT, PRIMARY KEY (doc, file)) WITHOUT ROWID;
CREATE INDEX evidence_by_file ON evidence (file, memory);
CREATE TABLE events (
    doc INTEGER PRIMARY KEY, memory TEXT, action TEXT, at INTEGER, other TEXT, readers TEXT, fields TEXT
);
CREATE INDEX events_by_memory ON events (memory, action, at);
CREATE INDEX events_by_time ON events (at);
CREATE INDEX events_of_bare_files ON events (other, memory) WHERE action = 'identified';
CREATE INDEX events_of_aliases ON events (doc) WHERE action = 'aliased';
CREATE INDEX events_of_purges ON events (doc) WHERE action = 'purged';
CREATE INDEX events_of_restrictions ON events (at) WHERE action = 'restricted';

CREATE VIRTUAL TABLE search USING fts5(
    terms, content='', columnsize=0, tokenize="ascii tokenchars '-_./:+#''@'"
);
CREATE VIRTUAL TABLE occurrences USING fts5vocab(search, instance);
CREATE TABLE frequencies (term TEXT PRIMARY KEY, memories INTEGER) WITHOUT ROWID;
CREATE TABLE words (word TEXT PRIMARY KEY, backwards TEXT, term TEXT) WITHOUT ROWID;
CREATE INDEX words_backwards ON words (backwards);
CREATE TABLE dropped_terms (term TEXT PRIMARY KEY) WITHOUT ROWID;  -- for `traces.py` to look at
CREATE INDEX long_words ON words (word) WHERE {LONG_WORD};
-- The team's purges that this worktree has yet to follow, and their memories whose files went first.
CREATE TABLE arrivals (doc INTEGER PRIMARY KEY);
CREATE TABLE departed (id TEXT PRIMARY KEY, namespace TEXT, session TEXT, text TEXT);
CREATE TABLE speakers (number INTEGER PRIMARY KEY, name TEXT UNIQUE);
CREATE TABLE column_blocks (block INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE totals (memories INTEGER, threaded INTEGER, terms INTEGER);
INSERT INTO totals VALUES (0, 0, 0);
PRAGMA user_version = {_VERSION};
COMMIT;
"""


class DamagedIndexError(sqlite3.DatabaseError):
    """SQLite read the file, but what it holds makes no sense."""


def reader_line(agent: str) -> str:
    """An agent as the `readers` columns list it. JSON has no line feeds, so no name can match inside another."""
    return f"\n{json.dumps(agent)}\n"


def part_key(applies_to: tuple[str, ...]) -> str | None:
    """A memory's patterns as the `applies_to` columns hold them."""
    return "\n".join(sorted(applies_to)) or None


def check_sqlite() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise StorageError(
            f"keepfs needs SQLite {'.'.join(map(str, _OLDEST_SQLITE))} or later, and this Python has "
            f"{sqlite3.sqlite_version}. Install keepfs with a Python that has a newer one, such as uv's or conda's."
        )


def index_path(root: str, version: int = _VERSION) -> str:
    return os.path.join(cache_folder(root), f"index-{version}.db")


def identity(path: str) -> int | None:
    """A file's inode number, which changes when it is replaced. None if there is no such file."""
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def connect(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        # In WAL mode this never waits for the disk, and a power cut loses commits but corrupts nothing.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA cache_size = -16000")
        connection.execute("PRAGMA secure_delete = ON")  # always, since a page that is freed today may be purged later
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def open_on_disk(root: str) -> sqlite3.Connection:
    path = index_path(root)
    if identity(path) is None:
        _create(root, path)
    connection = connect(path)
    if connection.execute("PRAGMA user_version").fetchone() != (_VERSION,):
        connection.close()
        raise DamagedIndexError("it has no schema")
    return connection


def open_in_memory() -> sqlite3.Connection:
    connection = connect(":memory:")
    add_schema(connection)
    return connection


def add_schema(connection: sqlite3.Connection) -> None:
    connection.executescript(_SCHEMA)


def _create(root: str, path: str) -> None:
    folder = os.path.dirname(path)
    os.makedirs(folder, mode=0o700, exist_ok=True)  # it holds private memories too
    with locked(os.path.join(folder, "lock")):
        if identity(path) is not None:
            return
        with open(os.path.join(folder, _ROOT_NOTE), "wb") as note:
            note.write(os.fsencode(root))
        # Built aside and renamed, so that nobody opens it half made or with an earlier index's log.
        remove(path)
        draft = f"{path}.new"
        remove(draft)
        connection = connect(draft)
        try:
            connection.executescript(_SCHEMA + "PRAGMA journal_mode = WAL;")
        finally:
            connection.close()
        os.replace(draft, path)
        for version in range(1, _VERSION):
            with suppress(OSError):  # Windows refuses while an older keepfs has the file open
                remove(index_path(root, version))


def discard(root: str, which: int | None) -> None:
    """Delete the index if its `identity` is `which`. If it is not, another process has already replaced it."""
    path = index_path(root)
    if which is not None and identity(path) == which:
        with locked(os.path.join(os.path.dirname(path), "lock")):
            if identity(path) == which:
                remove(path)


def remove_orphans() -> None:
    """Delete the caches of stores that were moved or deleted."""
    import shutil

    for root in cached_roots():
        if not os.path.exists(root):
            shutil.rmtree(cache_folder(root), ignore_errors=True)


def cached_roots() -> list[str]:
    """The root of each store that has a cache."""
    roots = []
    with suppress(OSError), os.scandir(os.path.join(cache_home(), "stores")) as caches:
        for cache in caches:
            with suppress(OSError), open(os.path.join(cache.path, _ROOT_NOTE), "rb") as note:
                roots.append(os.fsdecode(note.read()))
    return list(filter(None, roots))


def remove(path: str) -> None:
    """Delete a database with its log and its journal."""
    for suffix in ("", "-wal", "-shm", "-journal"):
        with suppress(FileNotFoundError):
            os.remove(path + suffix)
