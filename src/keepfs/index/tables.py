"""One connection to the index, and the transactions through which it is read and written."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from keepfs.index.catalog import Catalog, Memo
from keepfs.index.columns import Columns
from keepfs.index.vocabulary import Vocabulary
from keepfs.store.store import Store
from keepfs.text.terms import Analyzer

if TYPE_CHECKING:
    from keepfs.index.writer import Writer


class Tables:
    def __init__(self, store: Store, db: sqlite3.Connection) -> None:
        self._store = store
        self.db = db
        self._analyzer = Analyzer()
        self._vocabulary = Vocabulary(db, self._analyzer)
        self._loaded: tuple[int, Columns] | None = None
        self._memo = Memo()

    @contextmanager
    def reading(self) -> Iterator[Catalog]:
        self.db.execute("BEGIN")
        try:
            columns = self._columns()
            yield Catalog(self._store, self.db, columns, self._analyzer, self._vocabulary, self._memo)
        finally:
            self.db.rollback()

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        from keepfs.index.writer import Writer

        self._memo = Memo()
        self.db.execute("BEGIN IMMEDIATE")
        try:
            writer = Writer(self.db, self._columns(), self._analyzer, self._vocabulary)
            yield writer
            writer.finish()
            self.db.commit()
        except BaseException:
            # Both hold changes that the rollback takes out of the database.
            self._loaded = None
            self._vocabulary = Vocabulary(self.db, self._analyzer)
            self.db.rollback()
            raise

    def _columns(self) -> Columns:
        (version,) = self.db.execute("PRAGMA data_version").fetchone()  # moves when another connection commits
        if self._loaded is None or self._loaded[0] != version:
            self._loaded = (version, Columns(self.db))
            self._memo = Memo()
            self._vocabulary.forget_added()
        return self._loaded[1]

    def close(self) -> None:
        self.db.close()
        self._analyzer.close()
