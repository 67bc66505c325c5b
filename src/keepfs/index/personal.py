"""Each project's index has a copy of the personal memories, so a purge of one must reach them all."""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress

from keepfs.errors import StorageError
from keepfs.index import database, vectors
from keepfs.store.routes import PERSONAL

_OTHER_TEXTS = "SELECT fingerprint FROM memories WHERE id NOT IN (SELECT value FROM json_each(?))"


def discard_copies(ids: Sequence[str]) -> list[str]:
    """Delete each index that has personal memories, and the vectors of these. Returns the indexes that would not go.

    An index that has dropped a memory may have its text in a free page, so all of them go. The next read rebuilds one.
    """
    left = []
    for root in database.cached_roots():
        path = database.index_path(root)
        if (which := database.identity(path)) is None:
            continue
        try:
            with suppress(sqlite3.DatabaseError), closing(database.connect(path)) as db:  # a damaged one goes too
                if not db.execute("SELECT 1 FROM folders WHERE name = ?", PERSONAL[:1]).fetchone():
                    continue
                vectors.keep_only(root, [text for (text,) in db.execute(_OTHER_TEXTS, (json.dumps(ids),))])
            database.discard(root, which)
        except (OSError, StorageError):
            left.append(os.path.dirname(path))
    return left
