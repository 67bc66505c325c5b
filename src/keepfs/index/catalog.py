"""Read the index. A `doc` is the index's own number for a file, and means nothing outside one transaction."""

from __future__ import annotations

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, Literal

from keepfs.index.columns import Columns
from keepfs.index.database import DamagedIndexError
from keepfs.index.vocabulary import Vocabulary
from keepfs.model import access, names
from keepfs.model.access import EVERYTHING, Access
from keepfs.model.fields import from_own_fields, to_event
from keepfs.model.filters import Scope
from keepfs.model.record import ALIASED, EPISODE, RESTRICTED, Event, Record
from keepfs.model.times import to_micros
from keepfs.text.terms import Analyzer
from keepfs.text.traits import fingerprint

# A scope as an SQL condition on `memories`, so that permissions and filters apply before any cut.

LISTED = "(SELECT value FROM json_each(?))"
Condition = tuple[str, list[Any]]


def where(scope: Scope, hidden: list[str]) -> Condition:
    """`hidden` are the ids that their authors keep from this agent."""
    clauses = [_readable(scope.access), *map(_outside, scope.without)]
    if hidden:
        clauses.append((f"id NOT IN {LISTED}", [json.dumps(hidden)]))
    if scope.kinds:
        # For several kinds the index on kind is slower than a scan, and keeps SQLite from the one on time.
        column = "kind" if len(scope.kinds) == 1 else "+kind"
        clauses.append((f"{column} IN ({', '.join('?' * len(scope.kinds))})", list(scope.kinds)))
    if scope.authors:
        clauses.append((f"author IN {LISTED}", [json.dumps(scope.authors)]))
    if scope.namespaces:
        # `shared` is most of a store, so there too a scan is faster.
        column = "+namespace" if names.SHARED in scope.namespaces else "namespace"
        clauses.append(_joined("OR", (_within(namespace, column) for namespace in scope.namespaces)))
    if scope.files:
        clauses.append((f"id IN (SELECT memory FROM anchors WHERE file IN {LISTED})", [json.dumps(scope.files)]))
    if scope.user:
        clauses.append(_within(scope.user))
    if scope.thread:
        clauses.append(("thread = ?", [scope.thread]))
    if scope.since:
        clauses.append(("created >= ?", [to_micros(scope.since)]))
    if scope.until:
        clauses.append(("created <= ?", [to_micros(scope.until)]))
    clauses += [("EXISTS (SELECT 1 FROM tags WHERE tags.doc = memories.doc AND tag = ?)", [t]) for t in scope.tags]
    return _joined("AND", clauses)


@lru_cache(16)
def _readable(access: Access) -> Condition:
    """The same answer as `Access.may_read`."""
    ruled = [_outside(names.PRIVATE), _outside(names.MESSAGES)]
    if access.read != EVERYTHING:
        ruled.append((_matching("namespace"), [json.dumps([rule.glob for rule in access.read])]))
    if access.deny:
        ruled.append((f"NOT {_matching('lower(namespace)')}", [json.dumps([rule.glob for rule in access.deny])]))
    return _joined("OR", [_joined("AND", ruled), *map(_within, access.own)])


def _matching(column: str) -> str:
    return f"EXISTS (SELECT 1 FROM json_each(?) WHERE {column} || '/' GLOB value)"


def _outside(top: str) -> Condition:
    """As NOT GLOB 'top*', which would cost a function call for each row."""
    return "NOT (namespace >= ? AND namespace < ?)", [top, top[:-1] + chr(ord(top[-1]) + 1)]


def _within(namespace: str, column: str = "namespace") -> Condition:
    return f"({column} = ? OR {column} BETWEEN ? AND ?)", [namespace, f"{namespace}/", f"{namespace}/\U0010ffff"]


def _joined(word: str, clauses: Iterable[Condition]) -> Condition:
    sql, values = zip(*clauses, strict=True)
    return f"({f' {word} '.join(sql)})", [value for group in values for value in group]


# Read the index. A `doc` is the index's own number for a file, and means nothing outside one transaction.

Order = Literal["newest", "oldest", "important"]
_ORDERS = {
    "newest": "created DESC, position DESC, id",
    "oldest": "created, position, id",
    "important": "importance DESC, created DESC",
}
# Most memories have no history and no end date, and so are live without a closer look.
_NEEDS_A_LOOK = """(
    conditional OR EXISTS (SELECT 1 FROM supersessions WHERE target = id)
    OR EXISTS (SELECT 1 FROM events WHERE memory = id)
)"""

_ALL_THAT_NEED_A_LOOK = """(
    SELECT doc FROM memories WHERE conditional
    UNION ALL SELECT doc FROM memories WHERE id IN (SELECT target FROM supersessions UNION SELECT memory FROM events)
)"""


class Catalog:
    def __init__(self, db: sqlite3.Connection, columns: Columns, analyzer: Analyzer, vocabulary: Vocabulary) -> None:
        self._db = db
        self.columns = columns
        self.analyzer = analyzer
        self.vocabulary = vocabulary
        self._restrictions: dict[str, tuple[str, ...]] | None = None

    def revision(self) -> int:
        """Differs after any change to the index, by this connection or another."""
        return hash((id(self.vocabulary), self._db.total_changes, self._db.execute("PRAGMA data_version").fetchone()))

    def occurrences(self, term: str) -> Counter[int]:
        """How often the term occurs in each memory that has it."""
        # One JSON array crosses into Python several times faster than a row for each.
        (docs,) = self._db.execute("SELECT json_group_array(doc) FROM occurrences WHERE term = ?", (term,)).fetchone()
        return Counter(json.loads(docs))

    def frequencies(self, terms: Iterable[str]) -> dict[str, int]:
        """How many memories hold each term."""
        sql = f"SELECT term, memories FROM frequencies WHERE term IN {LISTED}"
        return dict(self._db.execute(sql, (json.dumps(list(terms)),)))

    def latest_with(self, term: str, limit: int) -> list[int]:
        rows = self._db.execute(
            "SELECT rowid FROM search WHERE search MATCH ? ORDER BY rowid DESC LIMIT ?", (f'"{term}"', limit)
        )
        return [doc for (doc,) in rows]

    def of_kind(self, kind: str) -> list[int]:
        return self._docs("SELECT doc FROM memories WHERE kind = ?", kind)

    def speakers(self) -> list[tuple[int, str]]:
        return self._db.execute("SELECT number, name FROM speakers").fetchall()

    def in_scope(self, scope: Scope, docs: Iterable[int]) -> dict[int, bool]:
        """Those of `docs` that are in scope, each with whether its status needs a look."""
        condition, values = self._where(scope)
        sql = f"SELECT doc, {_NEEDS_A_LOOK} FROM memories NOT INDEXED WHERE doc IN {LISTED} AND {condition}"
        return dict(self._db.execute(sql, (json.dumps(list(docs)), *values)))

    def without_history(self, docs: list[int]) -> set[int]:
        return set(
            self._docs(f"SELECT doc FROM memories WHERE doc IN {LISTED} AND NOT {_NEEDS_A_LOOK}", json.dumps(docs))
        )

    def select(self, scope: Scope, order: Order) -> Iterator[tuple[int, bool]]:
        """All that is in scope, as `in_scope` gives it."""
        condition, values = self._where(scope)
        sql = f"SELECT doc, {_NEEDS_A_LOOK} FROM memories WHERE {condition} ORDER BY {_ORDERS[order]}"
        return self._db.execute(sql, values)

    def census(self, scope: Scope) -> list[tuple[str, str, int]]:
        """How many memories there are of each namespace and kind, whatever their status."""
        condition, values = self._where(scope)
        sql = f"SELECT namespace, kind, count(*) FROM memories WHERE {condition} GROUP BY 1, 2"
        return self._db.execute(sql, values).fetchall()

    def count(self, scope: Scope) -> int:
        condition, values = self._where(scope)
        return int(self._db.execute(f"SELECT count(*) FROM memories WHERE {condition}", values).fetchone()[0])

    def with_history(self, scope: Scope) -> list[int]:
        """The memories in scope whose status needs a look."""
        condition, values = self._where(scope)
        return self._docs(
            f"SELECT doc FROM memories NOT INDEXED WHERE doc IN {_ALL_THAT_NEED_A_LOOK} AND {condition}", *values
        )

    def records(self, docs: Iterable[int]) -> dict[int, Record]:
        rows = self._db.execute(
            f"SELECT doc, namespace, path, fields, text FROM memories JOIN bodies USING (doc) WHERE doc IN {LISTED}",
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
        rows = self._db.execute(f"SELECT doc, terms FROM bodies WHERE doc IN {LISTED}", (json.dumps(list(docs)),))
        return {doc: terms.split() for doc, terms in rows}

    def ids(self, docs: Iterable[int]) -> list[str]:
        sql = "SELECT memories.id FROM json_each(?) CROSS JOIN memories ON doc = value"
        return [memory_id for (memory_id,) in self._db.execute(sql, (json.dumps(list(docs)),))]

    def fingerprints(self, docs: Iterable[int]) -> dict[int, int]:
        sql = f"SELECT doc, fingerprint FROM memories WHERE doc IN {LISTED}"
        return dict(self._db.execute(sql, (json.dumps(list(docs)),)))

    def with_id(self, memory_id: str) -> list[int]:
        return self._docs("SELECT doc FROM memories WHERE id = ?", memory_id)

    def with_ids(self, ids: Iterable[str]) -> list[int]:
        return [doc for memory_id in ids for doc in self.with_id(memory_id)]

    def of_records(self, records: Iterable[Record]) -> list[int]:
        return [doc for record in records for doc in self.with_file(record.path.partition("/")[2])]

    def with_id_starting(self, start: str) -> list[int]:
        return self._docs("SELECT doc FROM memories WHERE id BETWEEN ?1 AND ?1 || '~' LIMIT 200", start)

    def with_file(self, name: str) -> list[int]:
        folder, _, file = name.rpartition("/")
        return self._docs("SELECT doc FROM files WHERE folder = ? AND name = ?", folder, file)

    def in_folder(self, namespace: str, name: str | None = None) -> list[int]:
        """Directly in a namespace, or only the versions of the note with this name."""
        if name is None:
            return self._docs("SELECT doc FROM memories WHERE namespace = ?", namespace)
        return self._docs("SELECT doc FROM memories WHERE namespace = ? AND name = ?", namespace, name)

    def names_in(self, scope: Scope, namespace: str) -> dict[int, tuple[str, bool]]:
        """What is directly in a namespace: each note's name, and whether its status needs a look."""
        condition, values = self._where(scope)
        sql = f"SELECT doc, name, {_NEEDS_A_LOOK} FROM memories WHERE namespace = ? AND {condition}"
        return {doc: (name, look) for doc, name, look in self._db.execute(sql, (namespace, *values))}

    def outlines(self, docs: list[int], *, with_text: bool) -> Iterator[tuple[Any, ...]]:
        """In the order of `docs`: doc, id, namespace, name, author, kind, created, size, and the text or nothing."""
        text = "(SELECT text FROM bodies WHERE bodies.doc = value)" if with_text else "''"
        columns = f"doc, memories.id, namespace, name, author, kind, created, size, {text}"
        sql = f"SELECT {columns} FROM json_each(?) CROSS JOIN memories ON doc = value"
        return self._db.execute(sql, (json.dumps(docs),))

    def under(self, scope: Scope, namespace: str) -> Iterator[tuple[int, bool]]:
        """What is anywhere in a namespace, as `in_scope` gives it. Unsorted, so that the first comes at once."""
        condition, values = self._where(scope)
        sql = f"SELECT doc, {_NEEDS_A_LOOK} FROM memories INDEXED BY memories_by_name WHERE "
        yield from self._db.execute(f"{sql} namespace = ? AND {condition}", (namespace, *values))
        inside = (f"{namespace}/", f"{namespace}/\U0010ffff")
        yield from self._db.execute(f"{sql} namespace BETWEEN ? AND ? AND {condition}", (*inside, *values))

    def written_by(self, author: str) -> list[tuple[int, int, bool]]:
        """Each memory's doc and size, and whether its status needs a look."""
        return self._db.execute(
            f"SELECT doc, size, {_NEEDS_A_LOOK} FROM memories WHERE author = ?", (author,)
        ).fetchall()

    def folders_under(self, name: str) -> list[str]:
        sql = "SELECT name FROM folders WHERE name BETWEEN ?1 || '/' AND ?1 || '/\U0010ffff'"
        return [found for (found,) in self._db.execute(sql, (name,))]

    def with_text(self, text: str, *, statements_only: bool = False, **equal: Any) -> list[int]:
        """Memories that differ from `text` only in spacing or case, and have these values in these columns."""
        also = "".join(f" AND {column} IS ?" for column in equal) + f" AND kind != '{EPISODE}'" * statements_only
        sql = f"SELECT doc FROM memories INDEXED BY memories_by_text WHERE fingerprint = ?{also}"
        return self._docs(sql, fingerprint(text), *equal.values())

    def plainly_superseded(self, docs: list[int]) -> set[int]:
        """Those with a newer correction in their own folder that nothing can take back. Others may be too."""
        sql = f"""
            SELECT old.doc FROM memories old JOIN supersessions ON target = old.id
            JOIN memories new ON new.doc = supersessions.doc WHERE old.doc IN {LISTED} AND new.conditional = 1
            AND new.namespace = old.namespace AND new.created > old.created AND new.id != old.id
        """
        return set(self._docs(sql, json.dumps(docs)))

    def has_fork(self, ids: Iterable[str]) -> bool:
        """Whether one of these, or anything that they correct in turn, was corrected more than once."""
        sql = """
            WITH RECURSIVE earlier (id) AS (
                SELECT value FROM json_each(?) UNION
                SELECT target FROM earlier JOIN memories USING (id) JOIN supersessions USING (doc)
            )
            SELECT 1 FROM earlier WHERE (SELECT count(*) FROM supersessions WHERE target = id) > 1 LIMIT 1
        """
        return bool(self._docs(sql, json.dumps(list(ids))))

    def superseding(self, memory_id: str) -> list[int]:
        return self._docs("SELECT doc FROM supersessions WHERE target = ?", memory_id)

    def events(self, memory_id: str) -> tuple[Event, ...]:
        return self._events("memory = ? ORDER BY at, action, fields", memory_id)

    def aliases(self) -> tuple[Event, ...]:
        return self._events(f"action = '{ALIASED}'")

    def _events(self, condition: str, *values: object) -> tuple[Event, ...]:
        rows = self._db.execute(f"SELECT fields FROM events WHERE {condition}", values)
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

    def anchored_files(self) -> list[str]:
        """The files that memories are, or once were, anchored to."""
        return [file for (file,) in self._db.execute("SELECT DISTINCT file FROM anchors")]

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

    def readers(self, memory_id: str) -> tuple[str, ...]:
        """The only agents that may read a memory. Empty if it is open to all who may read its folder."""
        events = self._events(f"memory = ? AND +action = '{RESTRICTED}' ORDER BY doc", memory_id)
        return access.readers_of(events).get(memory_id, ())

    def restrictions(self) -> dict[str, tuple[str, ...]]:
        """For each memory that only some agents may read: which."""
        if self._restrictions is None:
            self._restrictions = access.readers_of(self._events(f"action = '{RESTRICTED}'"))
        return self._restrictions

    def hidden_from(self, agent: str) -> list[str]:
        return access.hidden_from(agent, self.restrictions())

    def _where(self, scope: Scope) -> Condition:
        return where(scope, self.hidden_from(scope.access.agent))

    def _docs(self, sql: str, *values: object) -> list[int]:
        return [doc for (doc,) in self._db.execute(sql, values)]
