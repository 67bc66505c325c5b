"""One connection to the index, and the transactions through which it is read and written."""

from __future__ import annotations

import json
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from keepfs.index.catalog import Catalog
from keepfs.index.columns import Columns
from keepfs.index.vocabulary import Vocabulary
from keepfs.model.fields import event_fields, to_fields
from keepfs.model.record import Event, Record
from keepfs.model.times import to_micros
from keepfs.model.value import Value
from keepfs.text.terms import Analyzer
from keepfs.text.traits import SPEAKER_MARK, fingerprint, names_a_time, split_speaker
from keepfs.text.words import chunks

# Put files into the index and take them out. Callers hold a write transaction.

_NEIGHBOUR = """
    SELECT doc FROM memories WHERE thread = ? AND namespace = ? AND (created, position, id) {} (?, ?, ?)
    ORDER BY created {order}, position {order}, id {order} LIMIT 1
"""
_EARLIER, _LATER = _NEIGHBOUR.format("<", order="DESC"), _NEIGHBOUR.format(">", order="ASC")


class Reading(Value):
    """What one file held. Content that is a string says why the file cannot be used."""

    name: str
    stamp: int
    sha: str
    content: Record | Event | str


class Writer:
    def __init__(self, db: sqlite3.Connection, columns: Columns, analyzer: Analyzer, vocabulary: Vocabulary) -> None:
        self._db = db
        self._columns = columns
        self._analyzer = analyzer
        self._vocabulary = vocabulary

    def known(self, name: str) -> tuple[int, int, str] | None:
        """The doc, stamp and SHA-256 under which a file was last indexed."""
        folder, _, file = name.rpartition("/")
        row: tuple[int, int, str] | None = self._db.execute(
            "SELECT doc, stamp, sha FROM files WHERE folder = ? AND name = ?", (folder, file)
        ).fetchone()
        return row

    def restamp(self, doc: int, stamp: int) -> None:
        self._db.execute("UPDATE files SET stamp = ? WHERE doc = ?", (stamp, doc))

    def mark_folder(self, name: str, stamp: int) -> None:
        self._db.execute("INSERT OR REPLACE INTO folders VALUES (?, ?)", (name, stamp))

    def advance_folder(self, name: str, before: int, after: int) -> None:
        """Our own write changed the folder's stamp. If the index was in step before it, it still is."""
        self._db.execute("UPDATE folders SET stamp = ? WHERE name = ? AND abs(stamp) = ?", (-after, name, before))

    def drop_folder(self, name: str) -> None:
        self._db.execute("DELETE FROM folders WHERE name = ?", (name,))

    def remove(self, doc: int) -> None:
        if body := self._db.execute("SELECT terms FROM bodies WHERE doc = ?", (doc,)).fetchone():
            self._db.execute("INSERT INTO search (search, rowid, terms) VALUES ('delete', ?, ?)", (doc, body[0]))
            self._count(dict.fromkeys(body[0].split(), -1))
            self._columns.remove(doc)
        for table in ("files", "memories", "bodies", "tags", "supersessions", "anchors", "events"):
            self._db.execute(f"DELETE FROM {table} WHERE doc = ?", (doc,))

    def add(self, readings: list[Reading]) -> None:
        """Index files that are not in the index."""
        (first,) = self._db.execute("SELECT ifnull(max(doc), 0) + 1 FROM files").fetchone()
        files, events, records, anchors = [], [], {}, set()
        for doc, reading in enumerate(readings, first):
            folder, _, file = reading.name.rpartition("/")
            content = reading.content
            files.append((doc, folder, file, reading.stamp, reading.sha, content if type(content) is str else None))
            if isinstance(content, Event):
                events.append(
                    (doc, content.memory, content.action, to_micros(content.at), json.dumps(event_fields(content)))
                )
                anchors.update([(doc, anchor.file, content.memory) for anchor in content.anchors or ()])
            elif isinstance(content, Record):
                records[doc] = content
                anchors.update([(doc, anchor.file, content.id) for anchor in content.anchors])
        # A file's folder is always on record, so that its removal is noticed even after an interrupted scan.
        self._db.executemany("INSERT OR IGNORE INTO folders VALUES (?, 0)", {(row[1],) for row in files})
        self._insert("files", files)
        self._insert("events", events)
        self._insert("anchors", list(anchors))
        self._add_records(records)

    def _add_records(self, records: dict[int, Record]) -> None:
        spoken = {doc: split_speaker(r.text) if r.thread else ("", r.text) for doc, r in records.items()}
        said = {doc: chunks(text) for doc, (_, text) in spoken.items()}
        every_chunk = set(chain.from_iterable(said.values()))
        self._analyzer.learn(every_chunk)
        speakers: dict[str, tuple[int, list[str]]] = {"": (0, [])}
        rows, bodies, held_by = [], [], Counter[str]()
        for doc, record in records.items():
            if (label := spoken[doc][0]) not in speakers:
                speakers[label] = self._speaker(label)
            speaker, speaker_terms = speakers[label]
            terms = self._analyzer.terms_of_chunks(said[doc])
            distinct = set(terms)
            if labels := _labels(record):
                every_chunk.update(labels)
                terms += sorted(set(self._analyzer.terms_of_chunks(labels)).difference(distinct))
                distinct.update(terms)
            held_by.update(distinct.union(speaker_terms))
            created, content = to_micros(record.created), fingerprint(record.text)
            self._columns.put(
                doc,
                length=len(terms) or 1,
                thread=zlib.crc32(f"{record.namespace}\n{record.thread}".encode()) >> 1 | 1 if record.thread else 0,
                speaker=speaker,
                day=record.created.toordinal(),
                tells_when=names_a_time(said[doc]),
                content=content & 0x7FFF_FFFF or 1,
            )
            # 2 marks a correction whose standing depends on its events.
            conditional = (
                2
                if record.held or (record.session and record.supersedes)
                else bool(record.supersedes or record.valid_until)
            )
            about = (record.id, record.namespace, record.kind, record.author, created, record.importance)
            place = (record.thread, record.position or 0, record.ref)
            name, size = record.note_name or record.path.rpartition("/")[2], len(record.text.encode())
            rows.append((doc, *about, *place, content, conditional, record.session, name, size))
            fields = json.dumps(to_fields(record))
            bodies.append((doc, record.path, fields, " ".join(terms + speaker_terms), record.text))
        self._insert("memories", rows)
        self._insert("bodies", bodies)
        self._insert("tags", list({(doc, tag.casefold()) for doc, r in records.items() for tag in r.tags}))
        self._insert("supersessions", [(doc, old) for doc, r in records.items() for old in r.supersedes])
        self._db.executemany("INSERT INTO search (rowid, terms) VALUES (?, ?)", [(b[0], b[3]) for b in bodies])
        self._count(held_by)
        self._vocabulary.add(every_chunk)
        for doc, record in records.items():
            if record.thread:
                self._link(doc, record)

    def _count(self, changes: dict[str, int]) -> None:
        self._db.executemany(
            "INSERT INTO frequencies VALUES (?1, ?2) ON CONFLICT (term) DO UPDATE SET memories = memories + ?2",
            changes.items(),
        )

    def _speaker(self, label: str) -> tuple[int, list[str]]:
        terms = self._analyzer.terms(label)
        self._db.execute("INSERT OR IGNORE INTO speakers (name) VALUES (?)", (name := " ".join(terms),))
        (number,) = self._db.execute("SELECT number FROM speakers WHERE name = ?", (name,)).fetchone()
        return number, [SPEAKER_MARK + term for term in terms]

    def _link(self, doc: int, record: Record) -> None:
        place = (record.thread, record.namespace, to_micros(record.created), record.position or 0, record.id)
        if earlier := self._db.execute(_EARLIER, place).fetchone():
            self._columns.link(earlier[0], doc)
        if later := self._db.execute(_LATER, place).fetchone():
            self._columns.link(doc, later[0])

    def _insert(self, table: str, rows: list[Any]) -> None:
        if rows:
            self._db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def _labels(record: Record) -> list[str]:
    """Tags, entities, anchors, a title and a name find a memory too, when its text does not hold them."""
    title = record.extra.get("title")
    entities = (entity for entity in record.entities if entity not in record.text)
    titles = (title if type(title) is str else "", (record.note_name or "").removesuffix(".md"))
    return chunks(" ".join([*record.tags, *entities, *map(str, record.anchors), *titles]))


# One connection to the index, and the transactions through which it is read and written.


class Tables:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        self._analyzer = Analyzer()
        self._vocabulary = Vocabulary(db, self._analyzer)
        self._loaded: tuple[int, Columns] | None = None

    @contextmanager
    def reading(self) -> Iterator[Catalog]:
        self.db.execute("BEGIN")
        try:
            yield Catalog(self.db, self._columns(), self._analyzer, self._vocabulary)
        finally:
            self.db.rollback()

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        self.db.execute("BEGIN IMMEDIATE")
        try:
            columns = self._columns()
            yield Writer(self.db, columns, self._analyzer, self._vocabulary)
            columns.save()
            self.db.commit()
        except BaseException:
            self._loaded, self._vocabulary = None, Vocabulary(self.db, self._analyzer)
            self.db.rollback()
            raise

    def _columns(self) -> Columns:
        (version,) = self.db.execute("PRAGMA data_version").fetchone()  # moves when another connection commits
        if self._loaded is None or self._loaded[0] != version:
            self._loaded = (version, Columns(self.db))
        return self._loaded[1]

    def close(self) -> None:
        self.db.close()
        self._analyzer.close()
