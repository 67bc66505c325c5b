"""Put files into the index and take them out, inside a write transaction."""

from __future__ import annotations

import json
import sqlite3
import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from keepfs.index.columns import Columns
from keepfs.index.database import NEVER, PLAIN, part_key, reader_line
from keepfs.index.vocabulary import Vocabulary
from keepfs.model import names, patterns
from keepfs.model.evidence import files_of
from keepfs.model.fields import event_fields, to_fields
from keepfs.model.record import IDENTIFIED, PURGED, RESTRICTED, REVISION, VIA, Event, Record
from keepfs.model.times import EPOCH, QUARTER_HOUR, to_micros
from keepfs.model.value import Value
from keepfs.store.formats import namespace_of
from keepfs.text.terms import Analyzer
from keepfs.text.traits import SPEAKER_MARK, fingerprint, split_speaker, traits_of
from keepfs.text.words import chunks

_NEIGHBOUR = """
    SELECT doc FROM memories INDEXED BY memories_by_thread
    WHERE thread = ? AND namespace = ? AND (created, position, id) {} (?, ?, ?)
    ORDER BY created {order}, position {order}, id {order} LIMIT 1
"""
_EARLIER = _NEIGHBOUR.format("<", order="DESC")
_LATER = _NEIGHBOUR.format(">", order="ASC")
_AMONG = "doc IN (SELECT value FROM json_each(?1))"
_IDS_NAMED_BY_FILES = f"""
    SELECT id FROM memories WHERE {_AMONG}
    UNION ALL SELECT target FROM supersessions WHERE {_AMONG}
    UNION ALL SELECT memory FROM events WHERE {_AMONG}
"""
_LEAVING = f"SELECT id, namespace, session, text FROM memories JOIN bodies USING (doc) WHERE {_AMONG}"


class Reading(Value):
    """What one file held. Content that is a string says why the file cannot be used."""

    name: str
    stamp: int
    sha: str
    content: Record | Event | str
    digest: str = ""
    """Of its text, if it is a memory's file that states no id."""


class Indexed(NamedTuple):
    """How a file was last indexed."""

    doc: int
    stamp: int
    sha: str


class Writer:
    def __init__(self, db: sqlite3.Connection, columns: Columns, analyzer: Analyzer, vocabulary: Vocabulary) -> None:
        self._db = db
        self._columns = columns
        self._analyzer = analyzer
        self._vocabulary = vocabulary
        self._changed_ids: set[str] = set()
        self._added_ids: set[str] = set()
        self._removed: list[tuple[str, str, str | None, str]] = []
        self._may_have_moves = False

    def known(self, name: str) -> Indexed | None:
        folder, _, file = name.rpartition("/")
        sql = "SELECT doc, stamp, sha FROM files WHERE folder = ? AND name = ?"
        row = self._db.execute(sql, (folder, file)).fetchone()
        return Indexed(*row) if row else None

    def restamp(self, doc: int, stamp: int) -> None:
        self._db.execute("UPDATE files SET stamp = ? WHERE doc = ?", (stamp, doc))

    def mark_folder(self, name: str, stamp: int) -> None:
        self._db.execute("INSERT OR REPLACE INTO folders VALUES (?, ?)", (name, stamp))

    def advance_folder(self, name: str, before: int, after: int) -> None:
        """Record that our own write changed a folder's stamp, if the index was in step with the folder before.

        The new stamp is stored negated: see `freshness._Scan.walk`.
        """
        self._db.execute("UPDATE folders SET stamp = ? WHERE name = ? AND abs(stamp) = ?", (-after, name, before))

    def drop_folder(self, name: str) -> None:
        self._db.execute("DELETE FROM folders WHERE name = ?", (name,))

    def remove(self, docs: Sequence[int]) -> None:
        """Take files out of the index."""
        if not docs:
            return
        db, listed = self._db, (json.dumps(docs),)
        self._changed_ids.update(memory_id for (memory_id,) in db.execute(_IDS_NAMED_BY_FILES, listed))
        bodies = db.execute(f"SELECT doc, terms FROM bodies WHERE {_AMONG}", listed).fetchall()
        db.executemany("INSERT INTO search (search, rowid, terms) VALUES ('delete', ?, ?)", bodies)
        holders = Counter(term for _, terms in bodies for term in set(terms.split()))
        self._change_frequencies({term: -count for term, count in holders.items()})
        db.executemany("INSERT OR IGNORE INTO dropped_terms VALUES (?)", zip(holders))
        for doc, _ in bodies:
            self._columns.remove(doc)
        self._removed += db.execute(_LEAVING, listed)
        were_bare = db.execute(f"DELETE FROM bare WHERE {_AMONG}", listed).rowcount
        self._may_have_moves |= bool(were_bare) or len(bodies) < len(docs)
        labels = ("tags", "supersessions", "citations", "anchors", "committed", "stems", "evidence", "sourced")
        for table in ("files", "memories", "bodies", *labels, "events", "arrivals"):
            db.execute(f"DELETE FROM {table} WHERE {_AMONG}", listed)

    def mark_followed(self, purges: Sequence[Event]) -> None:
        sql = "DELETE FROM arrivals WHERE doc IN (SELECT doc FROM events WHERE memory = ? AND at <= ?)"
        self._db.executemany(sql, [(event.memory, to_micros(event.at)) for event in purges])

    def _note_departed(self) -> None:
        """Keep the text of a purged memory whose file has gone, until its copies have been found by it."""
        sql = """
            INSERT OR REPLACE INTO departed SELECT ?1, ?2, ?3, ?4
            WHERE EXISTS (SELECT 1 FROM events CROSS JOIN arrivals USING (doc) WHERE memory = ?1)
        """
        self._db.executemany(sql, [row for row in self._removed if not names.is_local(row[1])])

    def add(self, readings: list[Reading]) -> None:
        """Index files that are not in the index."""
        (first,) = self._db.execute("SELECT ifnull(max(doc), 0) + 1 FROM files").fetchone()
        files = []
        events = []
        records = {}
        anchors: set[tuple[int, str, str]] = set()
        committed: set[tuple[int, str, str]] = set()
        evidence: list[tuple[int, str, str]] = []
        for doc, reading in enumerate(readings, first):
            folder, _, file = reading.name.rpartition("/")
            content = reading.content
            problem = content if isinstance(content, str) else None
            files.append((doc, folder, file, reading.stamp, reading.sha, problem))
            if isinstance(content, Event):
                events.append(_event_row(doc, content))
                anchors.update([(doc, anchor.file, content.memory) for anchor in content.anchors or ()])
                evidence += [(doc, file, content.memory) for file in files_of(content.code_evidence)]
                self._changed_ids.add(content.memory)
                if content.action == PURGED and not names.is_local(namespace_of(reading.name)):
                    self._db.execute("INSERT OR IGNORE INTO arrivals VALUES (?)", (doc,))
            elif isinstance(content, Record):
                records[doc] = content
                tied = committed if content.is_commit else anchors
                tied.update([(doc, anchor.file, content.id) for anchor in content.anchors])
                evidence += [(doc, file, content.id) for file in files_of(content.code_evidence)]
                self._added_ids.add(content.id)
        # A file's folder is always on record, so that its removal is noticed even after an interrupted scan.
        self._db.executemany("INSERT OR IGNORE INTO folders VALUES (?, 0)", {(row[1],) for row in files})
        self._insert("files", files)
        self._insert("events", events)
        self._insert("anchors", list(anchors))
        self._insert("committed", list(committed))
        self._insert("evidence", evidence)
        self._add_records(records)
        bare = [(doc, r.digest, records[doc].id, records[doc].id) for doc, r in enumerate(readings, first) if r.digest]
        self._insert("bare", bare)
        self._may_have_moves |= bool(bare) or any(row[2] == IDENTIFIED for row in events)

    def finish(self) -> None:
        """Write all that follows from this transaction's changes. Call it last."""
        self._columns.save()
        self._note_departed()
        if self._may_have_moves:
            from keepfs.index.bare import follow_moves

            self._added_ids |= follow_moves(self._db)
        if self._changed_ids or self._added_ids:
            from keepfs.index.states import settle

            settle(self._db, self._changed_ids | self._added_ids, self._added_ids)

    def _add_records(self, records: dict[int, Record]) -> None:
        # A turn of a thread may start with its speaker's name, which is indexed apart from what was said.
        turns = {doc: split_speaker(r.text) if r.thread else ("", r.text) for doc, r in records.items()}
        said = {doc: chunks(text) for doc, (_, text) in turns.items()}
        every_chunk = set(chain.from_iterable(said.values()))
        self._analyzer.learn(every_chunk)
        speakers: dict[str, tuple[int, list[str]]] = {"": (0, [])}
        frequencies = Counter[str]()
        rows = []
        bodies = []
        for doc, record in records.items():
            speaker_name = turns[doc][0]
            if speaker_name not in speakers:
                speakers[speaker_name] = self._speaker(speaker_name)
            speaker, speaker_terms = speakers[speaker_name]
            terms = self._analyzer.terms_of_chunks(said[doc])
            distinct = set(terms)
            if labels := _labels(record):
                every_chunk.update(labels)
                terms += sorted(set(self._analyzer.terms_of_chunks(labels)).difference(distinct))
                distinct.update(terms)
            frequencies.update(distinct.union(speaker_terms))
            content = fingerprint(record.text)
            self._columns.put(
                doc,
                length=len(terms) or 1,
                thread=_thread_number(record),
                speaker=speaker,
                written=(record.created - EPOCH) // QUARTER_HOUR,
                traits=traits_of(record.text, said[doc]),
                content=content & 0x7FFF_FFFF or 1,
            )
            rows.append(_memory_row(doc, record, content))
            fields = json.dumps(to_fields(record))
            bodies.append((doc, record.path, fields, " ".join(terms + speaker_terms), record.text))
        self._insert("memories", rows)
        self._insert("bodies", bodies)
        self._insert("tags", list({(doc, tag.casefold()) for doc, r in records.items() for tag in r.tags}))
        self._insert("citations", [(doc, turn) for doc, r in records.items() for turn in r.cites])
        # A fact may come from another replica after its turn was purged here. That purge is then followed once more.
        cited = [(turn,) for r in records.values() if not names.is_local(r.namespace) for turn in r.cites]
        again = f"INSERT OR IGNORE INTO arrivals SELECT doc FROM events WHERE memory = ? AND +action = '{PURGED}'"
        self._db.executemany(again, cited)
        self._insert("supersessions", [(doc, old) for doc, r in records.items() for old in r.supersedes])
        sourced = [(doc, r) for doc, r in records.items() if VIA in r.extra]
        self._insert("sourced", [(d, str(r.extra[VIA]), r.is_derived, str(r.extra.get(REVISION))) for d, r in sourced])
        parts = [(doc, r.applies_to) for doc, r in records.items() if r.applies_to]
        self._insert("stems", [(doc, stem, part_key(part)) for doc, part in parts for stem in patterns.stems(part)])
        searchable = [(doc, terms) for doc, _, _, terms, _ in bodies]
        self._db.executemany("INSERT INTO search (rowid, terms) VALUES (?, ?)", searchable)
        self._change_frequencies(frequencies)
        self._vocabulary.add(every_chunk)
        for doc, record in records.items():
            if record.thread:
                self._link_in_thread(doc, record)

    def _change_frequencies(self, changes: dict[str, int]) -> None:
        self._db.executemany(
            "INSERT INTO frequencies VALUES (?1, ?2) ON CONFLICT (term) DO UPDATE SET memories = memories + ?2",
            changes.items(),
        )

    def _speaker(self, label: str) -> tuple[int, list[str]]:
        """A speaker's number, which is made if the speaker is new, and the terms that mark their turns."""
        terms = self._analyzer.terms(label)
        name = " ".join(terms)
        self._db.execute("INSERT OR IGNORE INTO speakers (name) VALUES (?)", (name,))
        (number,) = self._db.execute("SELECT number FROM speakers WHERE name = ?", (name,)).fetchone()
        return number, [SPEAKER_MARK + term for term in terms]

    def _link_in_thread(self, doc: int, record: Record) -> None:
        place = (record.thread, record.namespace, to_micros(record.created), record.position or 0, record.id)
        if earlier := self._db.execute(_EARLIER, place).fetchone():
            self._columns.link(earlier[0], doc)
        if later := self._db.execute(_LATER, place).fetchone():
            self._columns.link(doc, later[0])

    def _insert(self, table: str, rows: list[Any]) -> None:
        if rows:
            self._db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def _memory_row(doc: int, record: Record, content: int) -> tuple[object, ...]:
    """A row of `memories`, as for a memory with no history. `states.settle` then corrects its last five columns."""
    created = to_micros(record.created)
    valid_until = to_micros(record.valid_until) if record.valid_until else NEVER
    name = record.note_name or record.path.rpartition("/")[2]
    return (
        doc, record.id, record.namespace, names.space_of(record.namespace), name, record.kind, record.author,
        created, valid_until, record.importance, record.thread, record.position or 0, record.ref,
        record.session or None, bool(record.held), content, len(record.text.encode()), part_key(record.applies_to),
        PLAIN, None, created, doc, False,
    )  # fmt: skip


def _event_row(doc: int, event: Event) -> tuple[object, ...]:
    readers = "".join(map(reader_line, event.names)) if event.action == RESTRICTED and event.names else None
    return doc, event.memory, event.action, to_micros(event.at), event.other, readers, json.dumps(event_fields(event))


def _thread_number(record: Record) -> int:
    """A positive 31-bit hash of the memory's thread, or 0 if it has none."""
    return zlib.crc32(f"{record.namespace}\n{record.thread}".encode()) >> 1 | 1 if record.thread else 0


def _labels(record: Record) -> list[str]:
    """The words of a memory's tags, entities, anchors, patterns, title and name. A search finds it by these too."""
    title = record.extra.get("title")
    entities = (entity for entity in record.entities if entity not in record.text)
    titles = (title if type(title) is str else "", (record.note_name or "").removesuffix(".md"))
    return chunks(" ".join([*record.tags, *entities, *map(str, record.anchors), *record.applies_to, *titles]))
