"""Read the index. A `doc` is the index's own number for a file, and means nothing outside one transaction."""

from __future__ import annotations

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from keepfs.index.columns import Columns
from keepfs.index.database import DamagedIndexError
from keepfs.index.vocabulary import Vocabulary
from keepfs.model import names
from keepfs.model.fields import from_own_fields, to_event
from keepfs.model.filters import Scope
from keepfs.model.record import ALIASED, EPISODE, Event, Record
from keepfs.model.times import to_micros
from keepfs.text.terms import Analyzer
from keepfs.text.traits import fingerprint

Order = Literal["newest", "oldest", "important"]
_ORDERS = {
    "newest": "created DESC, position DESC, id",
    "oldest": "created, position, id",
    "important": "importance DESC, created DESC",
}
_LISTED = "(SELECT value FROM json_each(?))"
# Most memories have no history and no end date, and so are live without a closer look.
_NEEDS_A_LOOK = """(
    conditional OR EXISTS (SELECT 1 FROM supersessions WHERE target = id)
    OR EXISTS (SELECT 1 FROM events WHERE memory = id)
)"""


class Catalog:
    def __init__(self, db: sqlite3.Connection, columns: Columns, analyzer: Analyzer, vocabulary: Vocabulary) -> None:
        self._db = db
        self.columns = columns
        self.analyzer = analyzer
        self.vocabulary = vocabulary

    def occurrences(self, term: str) -> Counter[int]:
        """How often the term occurs in each memory that has it."""
        # One JSON array crosses into Python several times faster than a row for each.
        (docs,) = self._db.execute("SELECT json_group_array(doc) FROM occurrences WHERE term = ?", (term,)).fetchone()
        return Counter(json.loads(docs))

    def frequencies(self, terms: Iterable[str]) -> dict[str, int]:
        """How many memories hold each term."""
        sql = f"SELECT term, memories FROM frequencies WHERE term IN {_LISTED}"
        return dict(self._db.execute(sql, (json.dumps(list(terms)),)))

    def latest_with(self, term: str, limit: int) -> list[int]:
        rows = self._db.execute(
            "SELECT rowid FROM search WHERE search MATCH ? ORDER BY rowid DESC LIMIT ?", (f'"{term}"', limit)
        )
        return [doc for (doc,) in rows]

    def speakers(self) -> list[tuple[int, str]]:
        return self._db.execute("SELECT number, name FROM speakers").fetchall()

    def in_scope(self, scope: Scope, docs: Iterable[int]) -> dict[int, bool]:
        """Those of `docs` that are in scope, each with whether its status needs a look."""
        where, values = _where(scope)
        sql = f"SELECT doc, {_NEEDS_A_LOOK} FROM memories NOT INDEXED WHERE doc IN {_LISTED} AND {where}"
        return dict(self._db.execute(sql, (json.dumps(list(docs)), *values)))

    def without_history(self, docs: list[int]) -> set[int]:
        return set(
            self._docs(f"SELECT doc FROM memories WHERE doc IN {_LISTED} AND NOT {_NEEDS_A_LOOK}", json.dumps(docs))
        )

    def select(self, scope: Scope, order: Order) -> Iterator[tuple[int, bool]]:
        """All that is in scope, as `in_scope` gives it."""
        where, values = _where(scope)
        sql = f"SELECT doc, {_NEEDS_A_LOOK} FROM memories WHERE {where} ORDER BY {_ORDERS[order]}"
        return self._db.execute(sql, values)

    def census(self, scope: Scope) -> list[tuple[str, str, int]]:
        """How many memories there are of each namespace and kind, whatever their status."""
        where, values = _where(scope)
        sql = f"SELECT namespace, kind, count(*) FROM memories WHERE {where} GROUP BY 1, 2"
        return self._db.execute(sql, values).fetchall()

    def count(self, scope: Scope) -> int:
        where, values = _where(scope)
        return int(self._db.execute(f"SELECT count(*) FROM memories WHERE {where}", values).fetchone()[0])

    def with_history(self, scope: Scope) -> list[int]:
        """The memories in scope whose status needs a look."""
        where, values = _where(scope)
        return [d for (d,) in self._db.execute(f"SELECT doc FROM memories WHERE {where} AND {_NEEDS_A_LOOK}", values)]

    def records(self, docs: Iterable[int]) -> dict[int, Record]:
        rows = self._db.execute(
            f"SELECT doc, namespace, path, fields, text FROM memories JOIN bodies USING (doc) WHERE doc IN {_LISTED}",
            (json.dumps(list(docs)),),
        )
        try:
            return {
                doc: from_own_fields(json.loads(fields), namespace=namespace, path=path, text=text)
                for doc, namespace, path, fields, text in rows
            }
        except (ValueError, TypeError) as error:
            raise DamagedIndexError(str(error)) from error

    def terms(self, docs: Iterable[int]) -> dict[int, list[str]]:
        rows = self._db.execute(f"SELECT doc, terms FROM bodies WHERE doc IN {_LISTED}", (json.dumps(list(docs)),))
        return {doc: terms.split() for doc, terms in rows}

    def ids(self, docs: Iterable[int]) -> list[str]:
        sql = "SELECT memories.id FROM json_each(?) CROSS JOIN memories ON doc = value"
        return [memory_id for (memory_id,) in self._db.execute(sql, (json.dumps(list(docs)),))]

    def fingerprints(self, docs: Iterable[int]) -> dict[int, int]:
        sql = f"SELECT doc, fingerprint FROM memories WHERE doc IN {_LISTED}"
        return dict(self._db.execute(sql, (json.dumps(list(docs)),)))

    def with_id(self, memory_id: str) -> list[int]:
        return self._docs("SELECT doc FROM memories WHERE id = ?", memory_id)

    def with_id_starting(self, start: str) -> list[int]:
        return self._docs("SELECT doc FROM memories WHERE id BETWEEN ?1 AND ?1 || '~' LIMIT 200", start)

    def with_file(self, name: str) -> list[int]:
        folder, _, file = name.rpartition("/")
        return self._docs("SELECT doc FROM files WHERE folder = ? AND name = ?", folder, file)

    def with_text(self, text: str, *, statements_only: bool = False, **equal: Any) -> list[int]:
        """Memories that differ from `text` only in spacing or case, and have these values in these columns."""
        also = "".join(f" AND {column} IS ?" for column in equal) + f" AND kind != '{EPISODE}'" * statements_only
        sql = f"SELECT doc FROM memories INDEXED BY memories_by_text WHERE fingerprint = ?{also}"
        return self._docs(sql, fingerprint(text), *equal.values())

    def superseding(self, memory_id: str) -> list[int]:
        return self._docs("SELECT doc FROM supersessions WHERE target = ?", memory_id)

    def events(self, memory_id: str) -> tuple[Event, ...]:
        return self._events("memory = ? ORDER BY at, action, fields", memory_id)

    def aliases(self) -> tuple[Event, ...]:
        return self._events(f"action = '{ALIASED}'")

    def _events(self, where: str, *values: object) -> tuple[Event, ...]:
        rows = self._db.execute(f"SELECT fields FROM events WHERE {where}", values)
        try:
            return tuple([to_event(json.loads(fields)) for (fields,) in rows])
        except (ValueError, TypeError) as error:
            raise DamagedIndexError(str(error)) from error

    def event_files(self, memory_id: str) -> list[tuple[str, str]]:
        """The name and action of each event about a memory."""
        sql = "SELECT folder || '/' || name, action FROM events JOIN files USING (doc) WHERE memory = ?"
        return self._db.execute(sql, (memory_id,)).fetchall()

    def anchored(self) -> list[int]:
        """The memories that have, or once had, an anchor."""
        return self._docs("SELECT doc FROM memories WHERE id IN (SELECT memory FROM anchors) ORDER BY created")

    def of_session(self, session: str) -> list[int]:
        return self._docs("SELECT doc FROM memories WHERE session = ? ORDER BY created", session)

    def every_doc(self) -> list[int]:
        """Whoever may read them: for upkeep that shows nothing of what it finds."""
        return self._docs("SELECT doc FROM memories")

    def unusable_files(self) -> list[tuple[str, str]]:
        return self._db.execute("SELECT folder || '/' || name, problem FROM files WHERE problem NOT NULL").fetchall()

    def folders_like(self, name: str) -> list[str]:
        """Folders whose name differs from this one at most in letter case."""
        return [n for (n,) in self._db.execute("SELECT name FROM folders WHERE name = ? COLLATE NOCASE", (name,))]

    def _docs(self, sql: str, *values: object) -> list[int]:
        return [doc for (doc,) in self._db.execute(sql, values)]


def _within(namespace: str) -> tuple[str, list[Any]]:
    return "(namespace = ? OR namespace BETWEEN ? AND ?)", [namespace, f"{namespace}/", f"{namespace}/\U0010ffff"]


def _any_of(clauses: Iterable[tuple[str, list[Any]]]) -> tuple[str, list[Any]]:
    sql, values = zip(*clauses, strict=True)
    return f"({' OR '.join(sql)})", [value for group in values for value in group]


def _where(scope: Scope) -> tuple[str, list[Any]]:
    clauses = [_any_of([(f"namespace NOT GLOB '{names.PRIVATE}*'", []), _within(scope.private)])]
    if scope.kinds:
        clauses.append((f"kind IN ({', '.join('?' * len(scope.kinds))})", list(scope.kinds)))
    if scope.authors:
        clauses.append((f"author IN {_LISTED}", [json.dumps(scope.authors)]))
    if scope.namespaces:
        clauses.append(_any_of(map(_within, scope.namespaces)))
    if scope.user:
        clauses.append(_within(scope.user))
    if scope.since:
        clauses.append(("created >= ?", [to_micros(scope.since)]))
    if scope.until:
        clauses.append(("created <= ?", [to_micros(scope.until)]))
    clauses += [("EXISTS (SELECT 1 FROM tags WHERE tags.doc = memories.doc AND tag = ?)", [t]) for t in scope.tags]
    return " AND ".join(sql for sql, _ in clauses), [value for _, values in clauses for value in values]
