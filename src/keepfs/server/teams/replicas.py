"""The server's replica of each project: its files by path and hash, what changed since a cursor, and commits.

No file is parsed here. `withholding.py` notes which memories each is about, and `history.py` serves purges.
"""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from keepfs.errors import ConflictError, InvalidInputError, NotFoundError, RefusedError
from keepfs.server.storage.database import in_batches
from keepfs.server.teams import history, tables
from keepfs.server.teams.contents import (
    PURGE_BYTES,
    Collector,
    Contents,
    Place,
    drop_unused,
    find_places,
    in_packs,
    lock_project,
    over_quota,
    usage,
)
from keepfs.server.teams.damage import damaged_files
from keepfs.server.teams.tables import commits, contents, files, packs, projects
from keepfs.server.teams.withholding import UNTIED, ties_of
from keepfs.sync import protocol
from keepfs.sync.protocol import Damaged, Remote

_START = "0-0"
_CURSOR = re.compile(r"([0-9]{1,18})-([0-9a-f]{1,16})")
_REMEMBERED_CHANGES = 1_000_000
_SMALL_BYTES = 8 * 1024
_PAGE_FILES = 1500  # a client writes one page while the next is made

_COMMIT_OF = (
    select(commits)
    .where(commits.c.project == bindparam("project"), commits.c.last >= bindparam("sequence"))
    .order_by(commits.c.last)
    .limit(1)
)
_PATH = contents.alias("name")
_BODY = contents.alias("body")
_SINCE = (
    select(
        *files.c["key", "hash", "size", "modified", "past", "sequence"],
        *_PATH.c["pack", "start", "size"],
        *_BODY.c["pack", "start"],
    )
    .outerjoin_from(files, _PATH, (_PATH.c.project == files.c.project) & (_PATH.c.hash == files.c.key))
    .outerjoin(_BODY, (_BODY.c.project == files.c.project) & (_BODY.c.hash == files.c.hash))
    .where(files.c.project == bindparam("project"), files.c.sequence > bindparam("sequence"))
    .order_by(files.c.sequence)
    .limit(_PAGE_FILES)
)


class OvertakenError(ConflictError):
    """Nothing was committed, but the same commit may well succeed after a pull."""

    def __init__(self, message: str = "Someone else has changed the project meanwhile. Try again.") -> None:
        super().__init__(message)


class Page(NamedTuple):
    """One batch of the changes since a cursor."""

    files: list[Remote]
    contents: dict[str, bytes]
    cursor: str
    more: bool
    reset: bool
    """True if the cursor was unknown, so that this page starts again from the beginning."""
    purged: int
    """The sequence number of the project's latest purge."""
    damaged: list[Damaged]
    """The files that this page leaves out as damaged. The last page has all that are, wherever the cursor was."""


class Entry(NamedTuple):
    """A file of a commit."""

    path: str
    hash: str
    modified: int


class Replicas:
    def __init__(self, contents: Contents, collector: Collector) -> None:
        self._database = contents.database
        self._contents = contents
        self._collector = collector
        self.history = history.History(contents)

    def changes(self, project: str, cursor: str, *, hosted: bool = False) -> Page:
        """The next page of changes after the cursor. It has the small files' contents, and on a first pull all of them.

        With `hosted`, it has every content, and also lists the files that only hosted MCP sees.
        """
        query = _SINCE if hosted else _SINCE.where(~files.c.hosted_only)
        with self._database.reading() as connection:
            if not (head := connection.execute(select(projects).where(projects.c.id == project)).first()):
                raise NotFoundError("The project was deleted.")
            since = _sequence(connection, project, cursor)
            rows = connection.execute(query, {"project": project, "sequence": since or 0}).all()
            sealed = select(packs.c.id).where(packs.c.project == project, packs.c.encrypted)
            encrypted = set(connection.scalars(sealed)) if rows else set()
            count, wanted = _fill_page(rows, encrypted, every_content=hosted or not since)
            more = count < len(rows) or count == _PAGE_FILES
            following = _cursor(connection, project, rows[count - 1].sequence if more else head.sequence)
        found = self._contents.read(project, wanted)
        unread = {place.hash for place in wanted} - found.keys()
        damaged = {file.key: file for file in damaged_files(self._contents, project, hosted=hosted)}
        listed = []
        left_out = []
        for key, hash, size, modified, past, *_ in rows[:count]:
            if hash and key in damaged and damaged[key].hash == hash:
                left_out.append(damaged[key])
            elif hash and (key in unread or hash in unread):
                return self.changes(project, cursor, hosted=hosted)  # it was erased or repaired since the listing
            else:
                listed.append(Remote(key, found[key].decode() if hash else None, hash, size, modified, past))
        bodies = {file.hash: found[file.hash] for file in listed if file.hash and file.hash in found}
        return Page(
            listed, bodies, following, more, since is None, head.purged, left_out if more else [*damaged.values()]
        )

    def repair(self, project: str, verified: Iterable[tuple[str, bytes]]) -> None:
        """Stores those of these contents that the project has in a damaged pack, and ignores the rest."""
        for batch in in_packs(verified):
            if lost := self._contents.places(project, self._contents.missing(project, [*batch])):
                self._contents.add(project, {hash: batch[hash] for hash in lost})

    def store(self, project: str, verified: Iterable[tuple[str, bytes]]) -> None:
        """Stores uploaded contents, which is the first phase of a push."""
        for batch in in_packs(verified):
            try:
                self._contents.add(project, batch)
            except RefusedError:  # replaced contents count until they are collected
                replaced = (tables.history.c.project == project, ~tables.history.c.deleted)
                with self._database.writing() as connection:
                    connection.execute(delete(tables.history).where(*replaced))
                self._collector.collect(project)
                self._contents.add(project, batch)

    def commit(
        self,
        project: str,
        cursor: str,
        entries: Sequence[Entry],
        deleted: Sequence[str],
        *,
        along: Mapping[str, bytes] | None = None,
        by: str = "",
        purge: bool = False,
        purged: Sequence[str] = (),
        declined: Sequence[str] = (),
        hosted: bool = False,
        alone: bool = False,
        steps: Sequence[Callable[[Connection], object]] = (),
    ) -> str | None:
        """Adds, changes and deletes files, all or none. Returns the new cursor, if nothing else came after `cursor`.

        Raises OvertakenError if one of these files has changed since `cursor`, or there was a purge. With `alone`, any
        change at all does that. With `purge`, every content that no file uses is erased before this returns. `along`
        has the contents that were not uploaded first.

        What is deleted or replaced goes into the history under the name `by`, except for the keys in `purged`. The
        files in `declined` stay as they are and are listed as changed, so that the client's next pull brings them back.
        """
        wanted: dict[str, Entry | None] = {**dict.fromkeys(deleted), **{protocol.key_of(e.path): e for e in entries}}
        # A path is stored as a content too, under the file's key.
        named = {key: entry.path.encode() for key, entry in wanted.items() if entry} | dict(along or {})
        self.store(project, ((key, named[key]) for key in self._contents.missing(project, [*named])))
        ties = ties_of(self._contents, project, {entry.path: entry.hash for entry in entries})
        spared = {}
        if purge:
            events = self.history.purges_among(project, {entry.path: entry.hash for entry in entries})
            spared = self.history.sparing(project, events, purged, deleted)
            purged = [*purged, *(key for key in deleted if not spared.get(key))]
        with self._database.writing() as connection:
            row = lock_project(connection, project)
            since = _sequence(connection, project, cursor)
            if since is None or since < (row.sequence if alone else row.purged):
                raise OvertakenError
            before = _rows(connection, project, [*wanted])
            again = [before[key]._asdict() for key in declined if key in before]
            accepted = {key: wanted[key] for key in wanted.keys() - {*declined}} if declined else wanted
            changed, growth = _changed_rows(connection, project, since, before, accepted, ties, hosted)
            if purge and not history.erase(connection, project, spared):
                raise OvertakenError
            _keep(connection, project, before, {new["key"]: wanted[new["key"]] for new in changed}, by, purge, purged)
            limit = row.quota + PURGE_BYTES if purge else row.quota
            if growth > 0 and row.used + growth > limit:
                raise over_quota(row)
            for step in steps:
                step(connection)
            last = _write(connection, project, row.sequence, [*changed, *again])
            values = {"sequence": last, "used": row.used + growth, "purged": last if purge else row.purged}
            connection.execute(update(projects).where(projects.c.id == project).values(values))
            if purge:
                drop_unused(connection, project, float("inf"))
            following = _cursor(connection, project, last) if since == row.sequence and not again else None
        if purge:
            self._collector.rewrite(project)
        return following


def _sequence(connection: Connection, project: str, cursor: str) -> int | None:
    """The sequence number that a cursor stands for, or None if this project never gave that cursor."""
    if cursor in ("", _START):
        return 0
    if not (parts := _CURSOR.fullmatch(cursor)):
        return None
    sequence = int(parts[1])
    commit = connection.execute(_COMMIT_OF, {"project": project, "sequence": sequence}).first()
    # A cursor from before the oldest commit that is remembered has no token to compare, and is accepted.
    return sequence if commit and (commit.token == parts[2] or sequence < commit.first) else None


def _cursor(connection: Connection, project: str, sequence: int) -> str:
    if not sequence:
        return _START
    return f"{sequence}-{connection.execute(_COMMIT_OF, {'project': project, 'sequence': sequence}).one().token}"


def _fill_page(rows: Sequence[Any], encrypted: set[str], every_content: bool) -> tuple[int, list[Place]]:
    """Returns how many of the rows fit in a page, and the places of the paths and contents to read for them."""
    wanted = []
    total = 0
    for count, (key, hash, size, _, past, _, path_pack, path_start, path_size, pack, start) in enumerate(rows, 1):
        total += len(past)
        if hash:
            wanted.append(Place(key, path_pack, path_start, path_size, path_pack in encrypted))
            total += path_size
            if every_content or size <= _SMALL_BYTES:
                wanted.append(Place(hash, pack, start, size, pack in encrypted))
                total += size
        if total > protocol.BATCH_BYTES:
            return count, wanted
    return len(rows), wanted


def _rows(connection: Connection, project: str, keys: Sequence[str]) -> dict[str, Any]:
    mine = select(files).where(files.c.project == project)
    return {
        row.key: row for batch in in_batches(keys) for row in connection.execute(mine.where(files.c.key.in_(batch)))
    }


def _keep(
    connection: Connection,
    project: str,
    before: Mapping[str, Any],
    changed: Mapping[str, Entry | None],
    by: str,
    purge: bool,
    purged: Sequence[str],
) -> None:
    """Adds to the history what a commit deletes or replaces. A purge keeps no replaced version."""
    added = {entry.hash for entry in changed.values() if entry}
    erased = set(purged)
    ended = []
    for key, entry in changed.items():
        old = before.get(key)
        if old and old.hash and not old.hosted_only and key not in erased:
            is_deleted = not entry and old.hash not in added
            # An audit trail only grows, so its earlier versions would add nothing.
            if is_deleted or not (purge or (entry and protocol.is_trail(entry.path))):
                ended.append((old, is_deleted))
    history.note_restored(connection, project, [key for key in changed if key in before and not before[key].hash])
    history.record(connection, project, ended, by)


def _changed_rows(
    connection: Connection,
    project: str,
    since: int,
    before: Mapping[str, Any],
    wanted: Mapping[str, Entry | None],
    ties: Mapping[str, Mapping[str, str]],
    hosted: bool,
) -> tuple[list[dict[str, Any]], int]:
    """Returns the new rows of `files`, and what they add to the project's usage. In `wanted`, None deletes a file."""
    held = find_places(
        connection, project, [hash for key, entry in wanted.items() if entry for hash in (key, entry.hash)]
    )
    rows = []
    growth = 0
    for key, entry in wanted.items():
        old = before.get(key)
        old_hash = old.hash if old else None
        new_hash = entry.hash if entry else None
        if old_hash == new_hash or (old and old.hosted_only and not hosted):
            continue
        if old and old.sequence > since:
            raise OvertakenError
        row: dict[str, Any] = {
            "project": project,
            "key": key,
            "past": protocol.after(old.past, old.hash) if old else "",
            **(ties.get(entry.path, dict.fromkeys(UNTIED)) if entry else UNTIED),
        }
        if entry:
            row |= _file_columns(key, entry, held)
        else:
            row |= {"hash": None, "size": 0, "modified": 0, "hosted_only": bool(old and old.hosted_only)}
        rows.append(row)
        growth += usage(row["hash"], row["size"]) - (usage(old.hash, old.size) if old else 0)
    return rows, growth


def _file_columns(key: str, entry: Entry, held: Mapping[str, Place]) -> dict[str, Any]:
    if entry.hash not in held or key not in held:
        raise OvertakenError("A file of this commit was never uploaded, or has been collected since. Push again.")
    size = held[entry.hash].size
    travels = protocol.travels(entry.path)
    if travels and size > protocol.most_bytes(entry.path):
        raise InvalidInputError(f"{entry.path} is over the limit of {protocol.most_bytes(entry.path) // 1024} KiB.")
    return {"hash": entry.hash, "size": size, "modified": entry.modified, "hosted_only": not travels}


def _write(connection: Connection, project: str, sequence: int, rows: list[dict[str, Any]]) -> int:
    """Writes the rows as one commit, each with the next sequence number, and returns the last number used."""
    if not rows:
        return sequence
    for batch in in_batches(rows):
        connection.execute(delete(files).where(files.c.project == project, files.c.key.in_([r["key"] for r in batch])))
    connection.execute(insert(files), [{**row, "sequence": number} for number, row in enumerate(rows, sequence + 1)])
    for hashes in in_batches([hash for row in rows if row["hash"] for hash in (row["key"], row["hash"])]):
        named = (contents.c.project == project, contents.c.hash.in_(hashes))
        connection.execute(update(contents).where(*named).values(uploaded=None))
    last = sequence + len(rows)
    commit = {"first": sequence + 1, "last": last, "token": secrets.token_hex(4), "created": time.time()}
    connection.execute(insert(commits), {"project": project, **commit})
    connection.execute(delete(commits).where(commits.c.project == project, commits.c.last < last - _REMEMBERED_CHANGES))
    return last
