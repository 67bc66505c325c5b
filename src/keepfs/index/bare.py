"""Keep a bare markdown file's id when it is moved, renamed or copied.

Its id comes from its path, and so would change. When it is forgotten, corrected or restricted, an event ties that id to
a digest of its text. The index gives the id to whichever file of the same space has that text.
"""

from __future__ import annotations

import json
import sqlite3
from collections import defaultdict

from keepfs.model import names
from keepfs.model.record import IDENTIFIED
from keepfs.text.traits import normalised

_TIES = f"""
    SELECT bare.doc, own_id, memory FROM events INDEXED BY events_of_bare_files
    CROSS JOIN bare ON digest = other CROSS JOIN files ON files.doc = bare.doc
    WHERE action = '{IDENTIFIED}' ORDER BY folder, name, at, memory
"""


def digest(space: str, text: str) -> str:
    return names.derived_id(f"{space}\n{normalised(text)}")


def follow_moves(db: sqlite3.Connection) -> set[str]:
    """Give each bare file the id that it has now. Returns the ids that were taken or given up."""
    wanted = _tied_ids(db)
    # A new file at the old path is not the memory that has moved away.
    sql = "SELECT doc, own_id, digest FROM bare WHERE own_id IN (SELECT value FROM json_each(?))"
    for doc, own_id, words in db.execute(sql, (json.dumps([*wanted.values()]),)).fetchall():
        wanted.setdefault(doc, names.derived_id(own_id + words))
    for doc, own_id in db.execute("SELECT doc, own_id FROM bare INDEXED BY moved_files WHERE id != own_id").fetchall():
        wanted.setdefault(doc, own_id)
    changed = set()
    for doc, new in wanted.items():
        old, fields = db.execute("SELECT id, fields FROM bare JOIN bodies USING (doc) WHERE doc = ?", (doc,)).fetchone()
        if old != new:
            changed |= {old, new}
            db.execute(
                "UPDATE bodies SET fields = ? WHERE doc = ?", (json.dumps(json.loads(fields) | {"id": new}), doc)
            )
            for table, column in (("bare", "id"), ("memories", "id"), ("anchors", "memory")):
                db.execute(f"UPDATE {table} SET {column} = ? WHERE doc = ?", (new, doc))
    return changed


def _tied_ids(db: sqlite3.Connection) -> dict[int, str]:
    """The id of each file whose text is tied to one. Of several, it has its own, or else one that no file has yet."""
    tied: dict[int, str] = {}
    choices = defaultdict[int, list[str]](list)
    for doc, own_id, memory in db.execute(_TIES):
        choices[doc].append(memory)
        if memory == own_id:
            tied[doc] = memory
    taken = set(tied.values())
    for doc, ids in choices.items():
        taken.add(tied.setdefault(doc, min(ids, key=taken.__contains__)))
    return tied
