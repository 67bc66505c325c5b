"""Take out of a store's caches what is left of the files that the index has dropped. It needs none of their text."""

from __future__ import annotations

import os
import sqlite3
from contextlib import closing, suppress

from keepfs.index import database, vectors
from keepfs.index.columns import Columns
from keepfs.system import slack
from keepfs.text.words import unaccented

_SPELLINGS = "SELECT word, term FROM words WHERE term IN (SELECT term FROM dropped_terms)"
_UNFOLLOWED = "SELECT memory FROM arrivals CROSS JOIN events USING (doc)"
_HOLDERS = "SELECT text, fields FROM search JOIN bodies ON doc = search.rowid WHERE search MATCH ?"


def erase(root: str) -> None:
    """Call this once the index has caught up with the files. A cache that cannot be cleaned is deleted."""
    path, folder = database.index_path(root), database.cache_folder(root)
    kept = (path, vectors.vectors_path(root))
    for name in os.listdir(folder) if os.path.isdir(folder) else ():
        if name.endswith(".db") and not name.startswith("code-") and os.path.join(folder, name) not in kept:
            database.remove(os.path.join(folder, name))
    contents, is_wiped = [], False
    if which := database.identity(path):
        with suppress(sqlite3.DatabaseError, FileNotFoundError), closing(database.connect(path)) as db:
            with db:
                db.execute("BEGIN IMMEDIATE")
                db.execute(f"DELETE FROM departed WHERE id NOT IN ({_UNFOLLOWED})")
                _drop_unused_words(db)
            if database.identity(vectors.vectors_path(root)):
                contents = [content for (content,) in db.execute("SELECT fingerprint FROM memories")]
            is_wiped = slack.wipe(path)
        if not is_wiped:
            database.discard(root, which)
    vectors.keep_only(root, contents)


def _drop_unused_words(db: sqlite3.Connection) -> None:
    if not db.execute("SELECT 1 FROM dropped_terms").fetchone():
        return
    db.execute("DELETE FROM frequencies WHERE term IN (SELECT term FROM dropped_terms) AND memories <= 0")
    unused = [(word,) for word, term in db.execute(_SPELLINGS).fetchall() if not _is_in_use(db, word, term)]
    db.executemany("DELETE FROM words WHERE word = ?", unused)
    db.execute("DELETE FROM dropped_terms")
    speaking = set(Columns(db).speaker)
    silent = [row for row in db.execute("SELECT number FROM speakers").fetchall() if row[0] not in speaking]
    db.executemany("DELETE FROM speakers WHERE number = ?", silent)
    # FTS5 deletes by adding a note that names the term again. Only a merge of all its segments drops both.
    db.execute("INSERT INTO search (search) VALUES ('optimize')")


def _is_in_use(db: sqlite3.Connection, word: str, term: str) -> bool:
    """Whether a memory still spells a term this way."""
    with closing(db.execute(_HOLDERS, (f'"{term}"',))) as holders:
        return any(word == term or word in unaccented(text + fields).casefold() for text, fields in holders)
