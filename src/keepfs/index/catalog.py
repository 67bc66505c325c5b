"""Every query that reads the index.

A `doc` is the index's own number for a file, and means nothing outside one transaction. A caller's `Scope` becomes an
SQL condition, so that permissions and filters apply before any limit.

Queries name their index or their join order. The index has no statistics, and a wrong guess by SQLite's planner can
make a query visit the whole store for each row.
"""

from __future__ import annotations

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, Literal

from keepfs.index.columns import Columns
from keepfs.index.database import ENDING, HELD, NEVER, PLAIN, UNRETIRED, UNSURE, DamagedIndexError, reader_line
from keepfs.index.vocabulary import Vocabulary
from keepfs.model import access, names
from keepfs.model.access import EVERYTHING, Access
from keepfs.model.fields import from_own_fields, to_event
from keepfs.model.filters import Scope
from keepfs.model.record import (
    ALIASED,
    BARRED,
    COMMIT_REF,
    CONFLICTED,
    EPISODE,
    FORGOTTEN,
    IDENTIFIED,
    PURGED,
    REJECTED,
    RESTRICTED,
    Event,
    Record,
)
from keepfs.model.times import EPOCH, to_micros
from keepfs.store.store import Store
from keepfs.text.terms import Analyzer
from keepfs.text.traits import STOPS, fingerprint, without_stop, wording

Row = tuple[int, int]
"""A memory's doc and its state, which is PLAIN (0) if it has no history. `Judge.admitted` takes these."""
Order = Literal["newest", "oldest", "important"]
Among = Literal["memories", "unretired", "once_held"]
"""All memories, or only those that are not superseded or shelved, or only those that the gate held."""
_Condition = tuple[str, list[Any]]

_LISTED = "(SELECT value FROM json_each(?))"
_ORDERS = {
    "newest": "created DESC, position DESC, id",
    "oldest": "created, position, id",
    "important": "importance DESC, created DESC",
}
_AMONG = {"memories": "1", "unretired": UNRETIRED, "once_held": "held"}
_IS_SHOWN = f"+action != '{IDENTIFIED}'"  # such an event is only for the index
_RULINGS = (FORGOTTEN, REJECTED, RESTRICTED, PURGED)
# A field has a wanted value, or is a list that holds one. SQLite gives true as 1, so the types are compared as well.
_HAS_FIELD = """EXISTS (
    SELECT 1 FROM bodies CROSS JOIN json_each(bodies.fields, '$.extra') field
    LEFT JOIN json_each(CASE field.type WHEN 'array' THEN field.value ELSE '[]' END) item CROSS JOIN json_each(?) wanted
    WHERE bodies.doc = memories.doc AND field.key = ? AND wanted.atom = ifnull(item.atom, field.atom)
    AND (wanted.type IN ('true', 'false')) = (ifnull(item.type, field.type) IN ('true', 'false'))
)"""
_MAY_BE_LIVE = f"{UNRETIRED} AND state != {HELD} AND valid_until >= ?"


_MOST_REMEMBERED = 1500
_LONGEST_REMEMBERED = 2000  # characters


class Memo:
    """Answers that each call needs again. They hold until the index changes."""

    def __init__(self) -> None:
        self.records: dict[int, Record] = {}
        self.events: dict[str, tuple[Event, ...]] = {}
        self.counts: dict[tuple[object, ...], tuple[int, range]] = {}
        """Each count of live memories, with the span of time in which none of them ends."""
        self.kin: dict[str, list[int]] = {}
        self.occurrences: dict[str, Mapping[int, float]] = {}
        """Those of common terms, as recall has packed them."""
        self.code_files: frozenset[str] | None = None
        self.aliases: tuple[Event, ...] | None = None
        self.is_retired: dict[int, bool] = {}
        """For the docs whose state is UNSURE, once a judge has found out: whether each is superseded or shelved."""


class Catalog:
    """The index as one transaction sees it.

    Methods with a `live_at` leave out the memories that are certainly not live at that moment, without visiting the
    retired ones. The moment must be the present, since the stored states include every event.
    """

    def __init__(
        self, store: Store, db: sqlite3.Connection, columns: Columns, analyzer: Analyzer, vocabulary: Vocabulary,
        memo: Memo,
    ) -> None:  # fmt: skip
        self.memo = memo
        self.store = store
        self._db = db
        self.columns = columns
        self.analyzer = analyzer
        self.vocabulary = vocabulary
        self._restrictions: dict[str, tuple[str, ...]] | None = None

    def revision(self) -> int:
        """A number that differs after any change to the index, by this connection or another."""
        return hash((id(self.vocabulary), self._db.total_changes, self._db.execute("PRAGMA data_version").fetchone()))

    # Terms

    def occurrences(self, term: str) -> Counter[int]:
        """How often the term occurs in each memory that has it."""
        return Counter(json.loads(f"[{self.postings(term)}]"))

    def postings(self, term: str) -> str:
        """The doc of each occurrence, with commas. One text crosses into Python several times faster than rows do."""
        (docs,) = self._db.execute("SELECT group_concat(doc) FROM occurrences WHERE term = ?", (term,)).fetchone()
        return docs or ""

    def frequencies(self, terms: Iterable[str]) -> dict[str, int]:
        """How many memories hold each term."""
        sql = f"SELECT term, memories FROM frequencies WHERE term IN {_LISTED}"
        return dict(self._db.execute(sql, (_listed(terms),)))

    def latest_with(self, term: str, limit: int) -> list[int]:
        """The most recently indexed memories that hold a term."""
        sql = "SELECT rowid FROM search WHERE search MATCH ? ORDER BY rowid DESC LIMIT ?"
        return self._docs(sql, f'"{term}"', limit)

    def statements_with(
        self, terms: list[str], scope: Scope, live_at: datetime, constraints: int, others: int
    ) -> list[int]:
        """The latest constraints that hold all the terms, and the latest other memories that are not episodes."""
        condition, values = _where(scope, live_at)
        sql = f"""
            SELECT doc, kind = 'constraint' FROM search CROSS JOIN memories NOT INDEXED ON doc = search.rowid
            WHERE search MATCH ? AND kind != '{EPISODE}' AND {condition} ORDER BY search.rowid DESC
        """
        rows = self._db.execute(sql, (" ".join(f'"{term}"' for term in terms), *values)).fetchall()
        return [doc for doc, is_rule in rows if is_rule][:constraints] + [doc for doc, is_rule in rows if not is_rule][
            :others
        ]

    def latest_commits(self, file: str, scope: Scope, live_at: datetime, most: int) -> list[int]:
        """The episodes of the commits that changed a file, newest first."""
        condition, values = _where(scope, live_at)
        sql = f"""
            SELECT doc FROM committed CROSS JOIN memories NOT INDEXED USING (doc)
            WHERE file = ? AND {condition} ORDER BY created DESC, doc DESC LIMIT ?
        """
        return self._docs(sql, file, *values, most)

    def turns_with_any(self, terms: Iterable[str], scope: Scope, limit: int) -> list[int]:
        """The most recently indexed episodes that hold one of the terms."""
        condition, values = _where(scope)
        sql = f"""
            SELECT doc FROM search CROSS JOIN memories NOT INDEXED ON doc = search.rowid
            WHERE search MATCH ? AND kind = '{EPISODE}' AND {condition} ORDER BY search.rowid DESC LIMIT ?
        """
        return self._docs(sql, " OR ".join(f'"{term}"' for term in terms), *values, limit)

    def speakers(self) -> list[tuple[int, str]]:
        """The number and name of everyone who speaks in a thread."""
        return self._db.execute("SELECT number, name FROM speakers").fetchall()

    # Memories in a scope

    def in_scope(self, scope: Scope, docs: Iterable[int]) -> dict[int, int]:
        """Those of `docs` that are in scope, each with its state."""
        condition, values = _where(scope)
        sql = f"SELECT doc, state FROM memories NOT INDEXED WHERE doc IN {_LISTED} AND {condition}"
        return dict(self._db.execute(sql, (_listed(docs), *values)))

    def select(self, scope: Scope, order: Order, live_at: datetime | None = None) -> Iterator[Row]:
        """The memories in scope. Rows are read as they are asked for."""
        source, values = _source(scope, order, live_at)
        return self._db.execute(f"SELECT doc, state FROM {source} ORDER BY {_ORDERS[order]}", values)

    def count(self, scope: Scope, live_at: datetime | None = None) -> int:
        source, values = _source(scope, None, live_at)
        now = to_micros(live_at) if live_at else 0
        key = (source, *_source(scope, None, live_at and EPOCH)[1])
        count, span = self.memo.counts.get(key, (0, range(0)))
        if now not in span:
            count, first_end = self._db.execute(f"SELECT count(*), min(valid_until) FROM {source}", values).fetchone()
            if len(self.memo.counts) > _MOST_REMEMBERED:
                self.memo.counts.clear()
            self.memo.counts[key] = (count, range(now, (NEVER if first_end is None else first_end) + 1))
        return count

    def census(self, scope: Scope, live_at: datetime) -> Counter[tuple[str, str]]:
        """How many memories there are of each namespace and kind."""
        source, values = _source(scope, None, live_at)
        rows = self._db.execute(f"SELECT namespace, kind, count(*) FROM {source} GROUP BY 1, 2 ORDER BY 1, 2", values)
        return Counter({(namespace, kind): count for namespace, kind, count in rows})

    def unsure(self, scope: Scope, live_at: datetime) -> list[int]:
        """The memories that `count` and `census` include, though they may be superseded."""
        condition, values = _where(scope, live_at)
        sql = f"SELECT doc FROM memories INDEXED BY unsure_memories WHERE state = {UNSURE} AND {condition}"
        return self._docs(sql, *values)

    def held(self, scope: Scope) -> list[int]:
        """The memories that wait for a person's approval."""
        condition, values = _where(scope)
        sql = f"SELECT doc FROM memories INDEXED BY held_memories WHERE state = {HELD} AND {condition}"
        return self._docs(sql, *values)

    def ended(self, scope: Scope, before: datetime) -> list[int]:
        """The unretired memories whose end date is before a moment."""
        condition, values = _where(scope)
        sql = f"SELECT doc FROM memories INDEXED BY unretired_by_end WHERE {UNRETIRED} AND valid_until < ?"
        return self._docs(f"{sql} AND {condition}", to_micros(before), *values)

    def unaffirmed_since(self, scope: Scope, moment: datetime, live_at: datetime) -> list[Row]:
        """The memories that were written and last verified before a moment, oldest first."""
        source, values = _source(scope, "oldest", live_at)
        sql = f"SELECT doc, state FROM {source} AND created < ? AND affirmed < ? ORDER BY {_ORDERS['oldest']}"
        return self._db.execute(sql, (*values, to_micros(moment), to_micros(moment))).fetchall()

    def resting_on_code(
        self, scope: Scope, live_at: datetime, files: Iterable[str] | None, ids: Iterable[str]
    ) -> list[int]:
        """The memories that have, or once had, an anchor or evidence in these files or in any, and those with `ids`."""
        condition, values = _where(scope, live_at)
        among, names = ("", []) if files is None else (f"WHERE file IN {_LISTED}", [_listed(files)] * 2)
        resting = f"""
            SELECT memory FROM anchors {among} UNION ALL SELECT memory FROM evidence {among}
            UNION ALL SELECT value FROM json_each(?)
        """
        sql = f"SELECT doc FROM memories INDEXED BY memories_by_id WHERE {condition} AND id IN ({resting}) ORDER BY doc"
        return self._docs(sql, *values, *names, _listed(ids))

    def maybe_conflicted(self, scope: Scope, live_at: datetime) -> list[int]:
        """The memories that share a family with another unretired one, were once marked, or are a copy from sync."""
        source, values = _source(scope, None, live_at)
        sql = f"""
            SELECT doc FROM {source} AND state != {PLAIN} AND (
                EXISTS (
                    SELECT 1 FROM memories kin INDEXED BY memories_by_family
                    WHERE kin.family = memories.family AND kin.state < {HELD} AND kin.doc != memories.doc
                )
                OR EXISTS (SELECT 1 FROM events WHERE memory = memories.id AND action = '{CONFLICTED}')
            )
        """
        copies = self.in_scope(scope, self._docs("SELECT doc FROM files WHERE instr(name, '.conflict-')"))
        return sorted({*self._docs(sql, *values), *copies})

    # Memories in a folder

    def in_folder(self, scope: Scope, namespace: str, name: str | None, live_at: datetime | None) -> list[Row]:
        """The memories directly in a namespace or, given a name, only the versions of that note."""
        condition, values = _where(scope, live_at)
        index = "memories_by_name"
        if live_at:
            index = "unretired_by_end" if name is None else "unretired_by_name"
        sql = f"SELECT doc, state FROM memories INDEXED BY {index} WHERE {condition} AND namespace = ?"
        if name is None:
            return self._db.execute(sql, (*values, namespace)).fetchall()
        return self._db.execute(f"{sql} AND name = ?", (*values, namespace, name)).fetchall()

    def newest_version(self, scope: Scope, namespace: str, name: str) -> list[int]:
        """The last version of a note, whatever its status. Empty if there never was one."""
        condition, values = _where(scope)
        sql = f"""
            SELECT doc FROM memories INDEXED BY memories_by_name WHERE namespace = ? AND name = ? AND {condition}
            ORDER BY created DESC, id DESC LIMIT 1
        """
        return self._docs(sql, namespace, name, *values)

    def under(self, scope: Scope, namespace: str, live_at: datetime | None = None) -> Iterator[Row]:
        """The memories anywhere in a namespace. They are unsorted, so that the first comes at once."""
        condition, values = _where(scope, live_at)
        inside, bounds = _within(namespace)
        index = "unretired_by_name" if live_at else "memories_by_name"
        sql = f"SELECT doc, state FROM memories INDEXED BY {index} WHERE {inside} AND {condition}"
        return self._db.execute(sql, (*bounds, *values))

    def folders_under(self, name: str) -> list[str]:
        """The store's folders at any depth inside this one."""
        sql = "SELECT name FROM folders WHERE name BETWEEN ?1 || '/' AND ?1 || '/\U0010ffff'"
        return [found for (found,) in self._db.execute(sql, (name,))]

    def folders_like(self, name: str) -> list[str]:
        """The folders whose name differs from this one at most in letter case."""
        sql = "SELECT name FROM folders WHERE name = ? COLLATE NOCASE"
        return [found for (found,) in self._db.execute(sql, (name,))]

    # Memories by one field, whoever may read them

    def with_id(self, memory_id: str) -> list[int]:
        """A list, since a copied file has the id of its original."""
        return self._docs("SELECT doc FROM memories WHERE id = ?", memory_id)

    def with_ids(self, ids: Iterable[str]) -> list[int]:
        return [doc for memory_id in ids for doc in self.with_id(memory_id)]

    def with_id_starting(self, start: str) -> list[int]:
        return self._docs("SELECT doc FROM memories WHERE id BETWEEN ?1 AND ?1 || '~' LIMIT 200", start)

    def with_file(self, name: str) -> list[int]:
        """The doc of the file with this path inside `.keepfs/`, if it is indexed."""
        folder, _, file = name.rpartition("/")
        return self._docs("SELECT doc FROM files WHERE folder = ? AND name = ?", folder, file)

    def with_file_or_copy(self, name: str) -> list[int]:
        """The docs of this file and of the conflict copies that sync made of it."""
        folder, _, file = name.rpartition("/")
        start = f"{file.rpartition('.')[0]}.conflict"
        sql = "SELECT doc FROM files WHERE folder = ? AND name > ? AND name < ?"
        return [*self.with_file(name), *self._docs(sql, folder, f"{start}-", f"{start}.")]

    def of_records(self, records: Iterable[Record]) -> list[int]:
        return [doc for record in records for doc in self.with_file(self.store.name_of(record.path))]

    def with_text(
        self, text: str, *, statements_only: bool = False, among: Among = "memories", any_case: bool = False,
        **equal: Any,
    ) -> list[int]:  # fmt: skip
        """Memories with the `wording` of `text`, and with the values of `equal` in its columns.

        With `any_case`, even the case of code may differ.
        """
        bare = without_stop(text)
        spellings = {fingerprint(each) for each in (text, bare, *(bare + stop for stop in STOPS))}
        clauses = [f"fingerprint IN ({', '.join('?' * len(spellings))})", _AMONG[among]]
        clauses += [f"{column} IS ?" for column in equal]
        if statements_only:
            clauses.append(f"kind != '{EPISODE}'")
        sql = f"SELECT doc FROM memories INDEXED BY {among}_by_text WHERE {' AND '.join(clauses)}"
        docs = sorted(self._docs(sql, *spellings, *equal.values()))
        if any_case or not docs:
            return docs
        wanted = wording(text)
        return [doc for doc, found in self.records(docs).items() if found.text == text or wording(found.text) == wanted]

    def of_kind(self, kind: str) -> list[int]:
        return self._docs("SELECT doc FROM memories WHERE kind = ?", kind)

    def of_session(self, session: str) -> list[int]:
        """The memories that a session wrote, oldest first."""
        sql = "SELECT doc FROM memories INDEXED BY memories_by_session WHERE session = ? ORDER BY created"
        return self._docs(sql, session)

    def written_by(self, author: str) -> list[tuple[int, int, bool]]:
        """The doc and size of each of an author's unretired memories, and whether it may be expired or superseded."""
        sql = f"""
            SELECT doc, size, state IN ({ENDING}, {UNSURE}) FROM memories INDEXED BY unretired_by_author
            WHERE author = ? AND {UNRETIRED}
        """
        return self._db.execute(sql, (author,)).fetchall()

    def of_users(self, is_wanted: Callable[[str], bool]) -> list[int]:
        """The memories in those spaces of users that `is_wanted`."""
        sql = "SELECT DISTINCT namespace FROM memories WHERE namespace BETWEEN 'users/' AND 'users0'"
        found = [namespace for (namespace,) in self._db.execute(sql) if is_wanted(namespace)]
        return self._docs(f"SELECT doc FROM memories WHERE namespace IN {_LISTED}", _listed(found))

    def usable_files(self) -> set[str]:
        return {name for (name,) in self._db.execute("SELECT folder || '/' || name FROM files WHERE problem IS NULL")}

    def every_doc(self) -> list[int]:
        """All memories. This is for upkeep that shows nothing of what it finds."""
        return self._docs("SELECT doc FROM memories")

    # What the index holds about given memories

    def records(self, docs: Iterable[int]) -> dict[int, Record]:
        """The memories that have these docs, by rising doc."""
        docs, known = sorted(set(docs)), self.memo.records
        found = {doc: known[doc] for doc in docs if doc in known}
        if missing := [doc for doc in docs if doc not in known]:
            found |= (read := self._read_records(missing))
            if len(known) + len(read) > _MOST_REMEMBERED:
                known.clear()
            if len(read) <= _MOST_REMEMBERED:  # a caller may change the `extra` that it is given
                known.update({d: r for d, r in read.items() if not r.extra and len(r.text) <= _LONGEST_REMEMBERED})
        return {doc: found[doc] for doc in docs if doc in found}

    def _read_records(self, docs: list[int]) -> dict[int, Record]:
        shown = self.store.shown  # the index has each path as if the file were in `.keepfs/`
        sql = f"SELECT doc, namespace, path, fields, text FROM memories JOIN bodies USING (doc) WHERE doc IN {_LISTED}"
        rows = self._db.execute(sql, (_listed(docs),))
        try:
            return {
                doc: from_own_fields(
                    json.loads(fields), namespace=namespace, path=shown(path.partition("/")[2]), text=text
                )
                for doc, namespace, path, fields, text in rows
            }
        except (ValueError, TypeError) as error:
            raise DamagedIndexError(str(error)) from error

    def states(self, docs: Iterable[int]) -> dict[int, int]:
        return self._column("state", docs)

    def affirmed(self, docs: Iterable[int]) -> dict[int, datetime]:
        """When each was written or last verified."""
        return {doc: EPOCH + timedelta(microseconds=at) for doc, at in self._column("affirmed", docs).items()}

    def fingerprints(self, docs: Iterable[int]) -> dict[int, int]:
        return self._column("fingerprint", docs)

    def note_names(self, docs: Iterable[int]) -> dict[int, str]:
        return self._column("name", docs)

    def terms(self, docs: Iterable[int]) -> dict[int, list[str]]:
        rows = self._db.execute(f"SELECT doc, terms FROM bodies WHERE doc IN {_LISTED}", (_listed(docs),))
        return {doc: terms.split() for doc, terms in rows}

    def ids(self, docs: Iterable[int]) -> list[str]:
        """The id of each doc, in their order."""
        sql = "SELECT memories.id FROM json_each(?) CROSS JOIN memories ON doc = value"
        return [memory_id for (memory_id,) in self._db.execute(sql, (_listed(docs),))]

    def outlines(self, docs: list[int], *, with_text: bool) -> Iterator[tuple[Any, ...]]:
        """For each of `docs`, in order: id, namespace, name, author, kind, created, end date, size, and text or ''."""
        text = "(SELECT text FROM bodies WHERE bodies.doc = value)" if with_text else "''"
        columns = f"memories.id, namespace, name, author, kind, created, nullif(valid_until, {NEVER}), size, {text}"
        sql = f"SELECT {columns} FROM json_each(?) CROSS JOIN memories ON doc = value"
        return self._db.execute(sql, (_listed(docs),))

    # What sources brought

    def derived(self, via: str) -> list[tuple[int, str, str, str]]:
        """The doc, id, `ref` and revision of each memory that is derived from a source."""
        sql = "SELECT doc, id, ref, revision FROM sourced CROSS JOIN memories USING (doc) WHERE via = ? AND is_derived"
        return self._db.execute(sql, (via,)).fetchall()

    def among_derived(self, docs: Iterable[int]) -> set[int]:
        return set(self._docs(f"SELECT doc FROM sourced WHERE doc IN {_LISTED} AND is_derived", _listed(docs)))

    def derived_from(self) -> list[str]:
        """The sources that have derived memories."""
        return [via for (via,) in self._db.execute("SELECT DISTINCT via FROM sourced WHERE is_derived")]

    def copies(self, vias: Iterable[str]) -> list[int]:
        """The memories that these sources brought, and that are stored as any other."""
        return self._docs(f"SELECT doc FROM sourced WHERE via IN {_LISTED} AND is_derived = 0", _listed(vias))

    def copies_stamp(self, vias: Iterable[str]) -> list[float]:
        """A value that changes when one of their `copies` comes or goes."""
        sql = f"SELECT count(*), total(doc) FROM sourced WHERE via IN {_LISTED} AND is_derived = 0"
        return list(self._db.execute(sql, (_listed(vias),)).fetchone())

    def purged(self) -> set[str]:
        return {memory_id for (memory_id,) in self._db.execute(f"SELECT memory FROM events WHERE action = '{PURGED}'")}

    def barred(self) -> set[str]:
        return {digest for (digest,) in self._db.execute(f"SELECT memory FROM events WHERE action = '{BARRED}'")}

    def ruled_on(self, start: str) -> list[str]:
        """The ids with this start that someone forgot, rejected, restricted, purged or corrected. No source did."""
        sql = f"""
            SELECT memory FROM events WHERE memory BETWEEN ?1 AND ?1 || '~' AND +action IN {_RULINGS}
            UNION SELECT target FROM supersessions WHERE target BETWEEN ?1 AND ?1 || '~'
            AND NOT EXISTS (SELECT 1 FROM sourced WHERE sourced.doc = supersessions.doc)
        """
        return [memory_id for (memory_id,) in self._db.execute(sql, (start,))]

    # Bare files

    def untied(self, ids: Iterable[str]) -> list[tuple[str, str, str]]:
        """The id, namespace and digest of each bare file that says what one of these does, and has no event for it."""
        sql = f"""
            SELECT DISTINCT twin.id, namespace, twin.digest
            FROM json_each(?) CROSS JOIN memories ON memories.id = value CROSS JOIN bare USING (doc)
            CROSS JOIN bare twin ON twin.digest = bare.digest
            WHERE NOT EXISTS (
                SELECT 1 FROM events WHERE action = '{IDENTIFIED}' AND other = twin.digest AND memory = twin.id
            )
        """
        return self._db.execute(sql, (_listed(ids),)).fetchall()

    def hidden_bare_files(self) -> list[str]:
        """The ids of the bare files that are retired or restricted."""
        sql = f"SELECT bare.id FROM bare CROSS JOIN memories USING (doc) WHERE NOT {UNRETIRED} OR readers NOT NULL"
        return [memory_id for (memory_id,) in self._db.execute(sql)]

    def under_own_ids(self, records: Iterable[Record]) -> list[Record]:
        """Those that are moved bare files, each with the id that its present path gives."""
        sql = f"SELECT doc, own_id FROM bare WHERE doc IN {_LISTED} AND id != own_id"
        own = dict(self._db.execute(sql, (_listed(self.of_records(records)),)))
        return [record.replace(id=own[doc]) for doc, record in self.records(own).items()]

    # Corrections

    def superseding(self, memory_id: str) -> list[int]:
        """The memories that say they supersede this one."""
        return self._docs("SELECT doc FROM supersessions WHERE target = ?", memory_id)

    def citing(self, ids: Iterable[str]) -> list[int]:
        """The facts that were extracted from any of these turns."""
        return self._docs(f"SELECT DISTINCT doc FROM citations WHERE turn IN {_LISTED}", _listed(ids))

    def may_be_in_cycle(self, memory_id: str) -> bool:
        """False if following corrections from this memory certainly never leads back to it."""
        return bool(self._docs("SELECT doc FROM memories WHERE id = ? AND in_cycle", memory_id))

    def unretired_kin(self, memory_id: str) -> list[int]:
        """The members of a memory's family, itself included, that are neither retired nor held."""
        sql = f"""
            SELECT doc FROM memories INDEXED BY memories_by_family
            WHERE family IN (SELECT family FROM memories WHERE id = ?) AND state < {HELD}
        """
        known = self.memo.kin
        if memory_id not in known:
            if len(known) > _MOST_REMEMBERED:
                known.clear()
            known[memory_id] = self._docs(sql, memory_id)
        return known[memory_id].copy()

    # Rules for a part of the project. Each step of these queries seeks the next value, and visits no memory.

    def stems(self, most: int) -> list[str]:
        """The first of the paths that patterns start from."""
        return self._distinct("stem", "1", {}, most)

    def parts_near(self, path: str, *, below: bool) -> set[str]:
        """The values of `applies_to` that start from this path or a folder above it, or with `below` one inside it."""
        steps = path.split("/")
        stems = {"/".join(steps[:depth]) for depth in range(len(steps) + 1)}
        if below and path:
            stems.update(self._distinct("stem", "stem < :end", {"end": f"{path}0"}, start=f"{path}/"))
        return {part for stem in stems for part in self._distinct("applies_to", "stem = :stem", {"stem": stem})}

    def count_for_other_parts(self, scope: Scope, live_at: datetime) -> int:
        """How many memories the scope leaves out only because they are for other parts."""
        if scope.only_parts is None:
            return 0
        condition, values = _where(scope.replace(only_parts=None), live_at)
        sql = f"""
            SELECT count(*) FROM memories INDEXED BY memories_by_part
            WHERE applies_to IS NOT NULL AND applies_to NOT IN {_LISTED} AND {condition}
        """
        return int(self._db.execute(sql, (_listed(scope.only_parts), *values)).fetchone()[0])

    def _distinct(
        self, column: str, condition: str, values: dict[str, str], most: int = -1, start: str = ""
    ) -> list[str]:
        first = f"SELECT min({column}) FROM stems INDEXED BY stems_in_order WHERE {condition} AND {column}"
        sql = f"""
            WITH RECURSIVE found (value) AS (
                {first} >= :start UNION ALL SELECT ({first} > value) FROM found WHERE value NOT NULL LIMIT :most
            )
            SELECT value FROM found WHERE value NOT NULL
        """
        return [value for (value,) in self._db.execute(sql, {**values, "most": most, "start": start})]

    # Events, anchors and restrictions

    def events(self, memory_id: str) -> tuple[Event, ...]:
        """The events about a memory, oldest first."""
        known = self.memo.events
        if memory_id not in known:
            if len(known) > _MOST_REMEMBERED:
                known.clear()
            known[memory_id] = self._events(f"memory = ? AND {_IS_SHOWN} ORDER BY at, action, fields", memory_id)
        return known[memory_id]

    def latest_events(self, scope: Scope, action: str | None) -> Iterator[tuple[int, Event]]:
        """The events about the memories in scope, newest first, each with its memory's doc.

        The scope's `since` and `until` apply to the time of the event.
        """
        condition, values = _where(scope.replace(since=None, until=None))
        since = to_micros(scope.since) if scope.since else -NEVER
        until = to_micros(scope.until) if scope.until else NEVER
        sql = f"""
            SELECT memories.doc, events.fields FROM events INDEXED BY events_by_time
            CROSS JOIN memories INDEXED BY memories_by_id ON memories.id = events.memory
            WHERE at BETWEEN ? AND ? AND +action = coalesce(?, +action) AND {_IS_SHOWN} AND {condition}
            ORDER BY at DESC
        """
        for doc, fields in self._db.execute(sql, (since, until, action, *values)):
            yield doc, _event(fields)

    def aliases(self) -> tuple[Event, ...]:
        if self.memo.aliases is None:
            self.memo.aliases = self._events(f"action = '{ALIASED}'")
        return self.memo.aliases

    def has_arrivals(self) -> bool:
        return bool(self._docs("SELECT doc FROM arrivals LIMIT 1"))

    def arrivals(self) -> tuple[Event, ...]:
        """The team's purges that have been indexed, and not yet followed."""
        return self._events("doc IN (SELECT doc FROM arrivals)")

    def departed(self, ids: Iterable[str]) -> list[tuple[str, str | None, str]]:
        """The namespace, session and text of those of these memories that lost their file to one of the `arrivals`."""
        sql = f"SELECT namespace, session, text FROM departed WHERE id IN {_LISTED}"
        return self._db.execute(sql, (_listed(ids),)).fetchall()

    def event_files(self, memory_id: str) -> list[tuple[str, str]]:
        """The file name and action of each event about a memory."""
        sql = "SELECT folder || '/' || name, action FROM events CROSS JOIN files USING (doc) WHERE memory = ?"
        return self._db.execute(sql, (memory_id,)).fetchall()

    def code_files(self) -> frozenset[str]:
        """The files in which memories have, or once had, an anchor or evidence."""
        # Each step seeks the next name, so a file with many anchors costs no more than a file with one.
        sql = """
            WITH RECURSIVE found (name) AS (
                SELECT min(file) FROM {0}
                UNION ALL SELECT (SELECT min(file) FROM {0} WHERE file > name) FROM found WHERE name NOT NULL
            ) SELECT name FROM found WHERE name NOT NULL
        """
        if self.memo.code_files is None:
            rows = (row for table in ("anchors", "evidence") for row in self._db.execute(sql.format(table)))
            self.memo.code_files = frozenset(name for (name,) in rows)
        return self.memo.code_files

    def readers(self, memory_id: str) -> tuple[str, ...]:
        """The only agents that may read a memory. Empty if it is open to all who may read its folder."""
        events = self._events(f"memory = ? AND +action = '{RESTRICTED}' ORDER BY doc", memory_id)
        return access.readers_of(events).get(memory_id, ())

    def restrictions(self) -> dict[str, tuple[str, ...]]:
        """The readers of every restricted memory. This reads all the restrictions of the store."""
        if self._restrictions is None:
            self._restrictions = access.readers_of(self._events(f"action = '{RESTRICTED}'"))
        return self._restrictions

    def hidden_from(self, agent: str) -> list[str]:
        """The ids that restrictions keep from an agent, whether or not a file has them now."""
        return access.hidden_from(agent, self.restrictions())

    def unusable_files(self) -> list[tuple[str, str]]:
        """The name of each file that could not be indexed, and why."""
        sql = "SELECT folder || '/' || name, problem FROM files INDEXED BY files_with_problems WHERE problem NOT NULL"
        return self._db.execute(sql).fetchall()

    def _events(self, condition: str, *values: object) -> tuple[Event, ...]:
        rows = self._db.execute(f"SELECT fields FROM events WHERE {condition}", values)
        return tuple([_event(fields) for (fields,) in rows])

    def _column(self, name: str, docs: Iterable[int]) -> dict[int, Any]:
        return dict(self._db.execute(f"SELECT doc, {name} FROM memories WHERE doc IN {_LISTED}", (_listed(docs),)))

    def _docs(self, sql: str, *values: object) -> list[int]:
        return [doc for (doc,) in self._db.execute(sql, values)]


def _event(fields: str) -> Event:
    try:
        return to_event(json.loads(fields))
    except (ValueError, TypeError) as error:
        raise DamagedIndexError(str(error)) from error


def _source(scope: Scope, order: Order | None, live_at: datetime | None) -> _Condition:
    """The part of a query after FROM: the table, the index that narrows this scope most, and the condition."""
    prefix = "unretired" if live_at else "memories"
    index: str | None
    if scope.files:
        index = "memories_by_id"
    elif scope.thread:
        index = "memories_by_thread"
    elif scope.one_user or (len(scope.namespaces) == 1 and names.SHARED not in scope.namespaces):
        index = f"{prefix}_by_name"  # `shared` is most of a store, so its name narrows nothing
    elif order not in ("newest", "oldest"):
        # An old SQLite refuses to name a full index that helps with neither the condition nor the order.
        index = f"{prefix}_by_kind" if live_at or scope.kinds else None
    elif live_at and len(scope.kinds) == 1:
        index = "unretired_by_kind_and_time"
    else:
        index = f"{prefix}_by_time"
    condition, values = _where(scope, live_at)
    hint = f"INDEXED BY {index}" if index else "NOT INDEXED"
    return f"memories {hint} WHERE {condition}", values


def _where(scope: Scope, live_at: datetime | None = None) -> _Condition:
    """A scope as a condition on the table `memories`."""
    clauses = [_readable(scope.access), *map(_outside, scope.without)]
    if live_at:
        clauses.append((_MAY_BE_LIVE, [to_micros(live_at)]))
    if len(scope.kinds) == 1:  # with IN, SQLite 3.30 would sort what the index has in order already
        clauses.append(("kind = ?", list(scope.kinds)))
    elif scope.kinds:
        clauses.append((f"kind IN ({', '.join('?' * len(scope.kinds))})", list(scope.kinds)))
    if scope.authors:
        clauses.append((f"author IN {_LISTED}", [_listed(scope.authors)]))
    if scope.namespaces:
        clauses.append(_joined("OR", map(_within, scope.namespaces)))
    clauses += _of_code(scope)
    clauses += _of_users(scope)
    clauses += _of_own_names(scope)
    if scope.after:
        created, position, memory_id = scope.after
        follows = "created <= ? AND (created < ? OR (?, id) > (position, ?))"
        clauses.append((follows, [created, created, position, memory_id]))
    if scope.without_commits:
        clauses.append((f"(kind != '{EPISODE}' OR ifnull(ref, '') NOT GLOB '{COMMIT_REF}*')", []))
    if scope.since:
        clauses.append(("created >= ?", [to_micros(scope.since)]))
    if scope.until:
        clauses.append(("created <= ?", [to_micros(scope.until)]))
    for tag in scope.tags:
        clauses.append(("EXISTS (SELECT 1 FROM tags WHERE tags.doc = memories.doc AND tag = ?)", [tag]))
    return _joined("AND", clauses)


def _of_own_names(scope: Scope) -> list[_Condition]:
    """The filters by what the writer named: `thread`, `ref`, and the fields of `extra`."""
    clauses: list[_Condition] = [("thread = ?", [scope.thread])] if scope.thread else []
    if scope.refs:
        clauses.append((f"ref IN {_LISTED}", [_listed(scope.refs)]))
    return clauses + [(_HAS_FIELD, [_listed(values), name]) for name, values in scope.extra]


def _of_code(scope: Scope) -> list[_Condition]:
    if scope.files:
        anchored = f"SELECT memory FROM anchors WHERE file IN {_LISTED}"
        files = [_listed(scope.files)]
        if not scope.without_commits:
            anchored, files = f"{anchored} UNION ALL SELECT memory FROM committed WHERE file IN {_LISTED}", files * 2
        ruled = f"SELECT id FROM memories INDEXED BY memories_by_part WHERE applies_to IN {_LISTED}"
        return [(f"id IN ({anchored} UNION ALL {ruled})", [*files, _listed(scope.parts)])]
    if scope.only_parts is None:
        return []
    return [(f"(+applies_to IS NULL OR +applies_to IN {_LISTED})", [_listed(scope.only_parts)])]


def _of_users(scope: Scope) -> list[_Condition]:
    if scope.one_user:
        return [_within(scope.one_user)]
    if scope.only_users is None:
        return []
    return [_joined("OR", [_outside(names.USERS), *map(_within, scope.only_users)])]


@lru_cache(16)
def _readable(access: Access) -> _Condition:
    """True where `Access.may_read` is, and no restriction keeps the memory from this agent."""
    ruled = [_outside(names.PRIVATE), _outside(names.MESSAGES)]
    if not access.has_personal:
        ruled.append(_outside(names.PERSONAL))
    if access.read != EVERYTHING:
        ruled.append((_matching("namespace"), [_listed(glob for rule in access.read for glob in rule.globs)]))
    if access.deny:
        denied = _listed(glob for rule in access.deny for glob in rule.globs)
        ruled.append((f"NOT {_matching('lower(namespace)')}", [denied]))
    folder_is_readable = _joined("OR", [_joined("AND", ruled), *map(_within, access.own)])
    if access.reads_restricted:
        return folder_is_readable
    agent_is_a_reader = ("(memories.readers IS NULL OR instr(memories.readers, ?))", [reader_line(access.agent)])
    of_the_handle = [_joined("OR", map(_within, (access.user, names.SHARED)))] if access.user else []
    return _joined("AND", [*of_the_handle, folder_is_readable, agent_is_a_reader])


def _matching(column: str) -> str:
    return f"EXISTS (SELECT 1 FROM json_each(?) WHERE {column} || '/' GLOB value)"


def _outside(top: str) -> _Condition:
    """The same as NOT GLOB 'top*', which would cost a function call for each row."""
    return "NOT (namespace >= ? AND namespace < ?)", [top, top[:-1] + chr(ord(top[-1]) + 1)]


def _within(namespace: str) -> _Condition:
    """One range that an index can serve, less the siblings in it such as `a-b` beside `a`. "0" follows "/"."""
    sql = "(namespace >= ? AND namespace < ? AND (+namespace = ? OR +namespace >= ?))"
    return sql, [namespace, f"{namespace}0", namespace, f"{namespace}/"]


def _joined(operator: str, clauses: Iterable[_Condition]) -> _Condition:
    sql, values = zip(*clauses, strict=True)
    return f"({f' {operator} '.join(sql)})", [value for group in values for value in group]


def _listed(values: Iterable[object]) -> str:
    """The parameter for `_LISTED`."""
    return json.dumps(list(values))
