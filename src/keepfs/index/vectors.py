"""Embeddings on disk, by model and text. They cost far more than the index, so they outlive its rebuilds."""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress

from keepfs.index import database
from keepfs.system import slack

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS models (
    number INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, dimension INTEGER, UNIQUE (name, dimension)
);
CREATE TABLE IF NOT EXISTS vectors (model INTEGER, content INTEGER, data BLOB, UNIQUE (model, content));
"""


def vectors_path(root: str) -> str:
    return os.path.join(database.cache_folder(root), "vectors-1.db")


def keep_only(root: str, contents: Iterable[int]) -> None:
    """Erase all vectors but those of these texts' fingerprints, from the file's free pages and its log too.

    If that cannot be done, the whole file is deleted.
    """
    path = vectors_path(root)
    if database.identity(path) is None:
        return
    with suppress(sqlite3.DatabaseError), closing(database.connect(path)) as db:
        listed = json.dumps(list(contents))
        db.execute("DELETE FROM vectors WHERE content NOT IN (SELECT value FROM json_each(?))", (listed,))
        if slack.wipe(path):
            return
    database.remove(path)


class VectorCache:
    """The vectors of one model. Each value is a memory's passages, as rows of int8 that give only a direction."""

    def __init__(self, path: str, name: str, dimension: int) -> None:
        name += ":int8"  # the file may also hold rows of float32, from an earlier version
        self._db = db = database.connect(path)
        try:
            db.executescript(_SCHEMA)
            known = dict(db.execute("SELECT dimension, number FROM models WHERE name = ?", (name,)))
            self.changed_dimension = bool(known) and dimension not in known
            if dimension not in known:
                db.execute("INSERT OR IGNORE INTO models (name, dimension) VALUES (?, ?)", (name, dimension))
            sql = "SELECT number FROM models WHERE name = ? AND dimension = ?"
            (self._model,) = db.execute(sql, (name, dimension)).fetchone()
        except sqlite3.Error:
            db.close()
            raise

    def get(self, contents: Iterable[int]) -> dict[int, bytes]:
        """The vectors that are stored for these texts' fingerprints."""
        sql = "SELECT content, data FROM vectors WHERE model = ? AND content IN (SELECT value FROM json_each(?))"
        return dict(self._db.execute(sql, (self._model, json.dumps(list(contents)))))

    def put(self, vectors: Mapping[int, bytes]) -> None:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            rows = [(self._model, content, data) for content, data in vectors.items()]
            self._db.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)

    def close(self) -> None:
        self._db.close()
