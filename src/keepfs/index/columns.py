"""The few numbers that ranking needs about every memory, as arrays indexed by `doc`.

Reading them as rows would cost a query for each memory that a term occurs in. As blocks of packed integers,
those of 100,000 memories load in a few milliseconds. Doc 0 is no memory, and all its numbers are 0.
"""

from __future__ import annotations

import sqlite3
from array import array

from keepfs.index.database import DamagedIndexError

_BLOCK_DOCS = 120  # so that a block fits one database page
_FIELDS = 8


class Columns:
    """The arrays, and three totals: `memories`, how many of them are `threaded`, and their `terms`.

    For each doc, `length` is its number of terms, `thread` a hash of its thread, and `previous` and `next` its
    neighbours there. `speaker` is a number from the table of speakers, `written` quarter hours from 1970, `tells_when`
    whether its text names a time, and `content` 31 bits of its text's fingerprint.
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        packed = array("i")
        try:
            packed.frombytes(b"".join([data for (data,) in db.execute("SELECT data FROM column_blocks")]))
            self.memories, self.threaded, self.terms = db.execute("SELECT * FROM totals").fetchone()
        except (ValueError, TypeError) as error:
            raise DamagedIndexError(str(error)) from error
        self._all = [packed[field::_FIELDS] for field in range(_FIELDS)]
        self.length, self.previous, self.next, self.thread = self._all[:4]
        self.speaker, self.written, self.traits, self.content = self._all[4:]
        self._changed: set[int] = set()

    def put(self, doc: int, *, length: int, thread: int, speaker: int, written: int, traits: int, content: int) -> None:
        while doc >= len(self.length):
            self._changed.add(len(self.length) // _BLOCK_DOCS)
            for column in self._all:
                column.extend([0] * _BLOCK_DOCS)
        for column, value in zip(self._all, (length, 0, 0, thread, speaker, written, traits, content), strict=True):
            column[doc] = value
        self._changed.add(doc // _BLOCK_DOCS)
        self.memories += 1
        self.threaded += bool(thread)
        self.terms += length

    def remove(self, doc: int) -> None:
        """Clear a memory's numbers, and join its two neighbours."""
        self.link(self.previous[doc], self.next[doc])
        self.memories -= 1
        self.threaded -= bool(self.thread[doc])
        self.terms -= self.length[doc]
        for column in self._all:
            column[doc] = 0
        self._changed.add(doc // _BLOCK_DOCS)

    def link(self, earlier: int, later: int) -> None:
        """Make two memories neighbours in their thread. Either may be 0, at the thread's ends."""
        if earlier:
            self.next[earlier] = later
            self._changed.add(earlier // _BLOCK_DOCS)
        if later:
            self.previous[later] = earlier
            self._changed.add(later // _BLOCK_DOCS)

    def save(self) -> None:
        """Write the changed blocks and the totals to the database."""
        for block in self._changed:
            packed = array("i", bytes(_BLOCK_DOCS * _FIELDS * self.length.itemsize))
            for field, column in enumerate(self._all):
                packed[field::_FIELDS] = column[block * _BLOCK_DOCS : (block + 1) * _BLOCK_DOCS]
            self._db.execute("INSERT OR REPLACE INTO column_blocks VALUES (?, ?)", (block, packed.tobytes()))
        if self._changed:
            totals = (self.memories, self.threaded, self.terms)
            self._db.execute("UPDATE totals SET memories = ?, threaded = ?, terms = ?", totals)
        self._changed.clear()
