"""The server's replica of each project: its files by path and hash, what changed since a cursor, and commits.

No file is parsed here. `withholding.py` notes which memories each is about, and `history.py` serves purges. A commit
here holds the project's lock. `user_files.py` has the commits of single users, which do not.
"""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Connection, bindparam, delete, func, insert, select, update

from keepfs.errors import ConflictError, InvalidInputError, NotFoundError, RefusedError
from keepfs.server.storage.database import MANY, in_batches, insert_all, rows_of, upsert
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
    name,
    over_quota,
    usage,
)
from keepfs.server.teams.damage import damaged_files
from keepfs.server.teams.owners import PROJECT, owner_by_path, touch
from keepfs.server.teams.tables import commits, contents, files, owners, packs, projects
from keepfs.server.teams.withholding import UNTIED, follow_memories, ties_of
from keepfs.store.store import AUDIT, LOCAL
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
    .limit(_PAGE_FILES)
)
_ROWS = select(files).where(files.c.project == bindparam("project"), files.c.key.in_(bindparam(MANY, expanding=True)))
_REPLACED = [column.name for column in files.c if not column.primary_key]
_SETTLED_AT_ONCE = 50
_WHOSE: Any = bindparam("whose", expanding=True)
_THEIRS = (owners.c.project == bindparam("of"), owners.c.owner.in_(_WHOSE))
_PENDING = select(*owners.c["used", "stored"]).where(*_THEIRS).order_by(owners.c.owner).with_for_update()
_UNNUMBERED = (
    select(files.c.key, func.row_number().over(order_by=files.c.owner).label("number"))
    .where(files.c.project == bindparam("of"), files.c.owner.in_(_WHOSE), files.c.sequence == 0)
    .subquery()
)
_NUMBER = (
    update(files)
    .where(files.c.project == bindparam("of"), files.c.key == _UNNUMBERED.c.key)
    .values(sequence=_UNNUMBERED.c.number + bindparam("after", type_=BigInteger))
)
_SETTLED = update(owners).where(*_THEIRS).values(unsettled=False, used=0, stored=0)

Step = Callable[[Connection], object]
"""What a caller adds to a commit's transaction."""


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

    def changes(self, project: str, cursor: str, *, hosted: bool = False, whose: Collection[str] | None = None) -> Page:
        """The next page of changes after the cursor. It has the small files' contents, and on a first pull all of them.

        With `hosted`, it has every content, and also lists the files that only hosted MCP sees. With `whose`,
        it lists only the files of these owners.
        """
        if whose is None or any(whose):
            self.settle(project, whose)
        query = _SINCE if hosted else _SINCE.where(~files.c.hosted_only)
        if whose is not None:
            query = query.where(files.c.owner.in_(whose))
        # For several owners, a database would rather walk all the project's files in order than sort theirs.
        query = query.order_by(files.c.sequence + 0 if whose and len(whose) > 1 else files.c.sequence)
        with self._database.reading() as connection:
            if not (head := connection.execute(select(projects).where(projects.c.id == project)).first()):
                raise NotFoundError("The project was deleted.")
            since = _sequence(connection, project, cursor)
            rows = connection.execute(query, {"project": project, "sequence": since or 0}).all()
            used = {pack for *_, path_pack, _, _, body_pack, _ in rows for pack in (path_pack, body_pack) if pack}
            sealed = select(packs.c.id).where(packs.c.id.in_(used), packs.c.encrypted)
            encrypted = set(connection.scalars(sealed)) if used else set()
            count, wanted = _fill_page(rows, encrypted, every_content=hosted or not since)
            more = count < len(rows) or count == _PAGE_FILES
            following = _cursor(connection, project, rows[count - 1].sequence if more else head.sequence)
        found = self._contents.read(project, wanted)
        unread = {place.hash for place in wanted} - found.keys()
        damaged = {file.key: file for file in damaged_files(self._contents, project, hosted=hosted, whose=whose)}
        listed = []
        left_out = []
        for key, hash, size, modified, past, *_ in rows[:count]:
            if hash and key in damaged and damaged[key].hash == hash:
                left_out.append(damaged[key])
            elif hash and (key in unread or hash in unread):
                # It was erased or repaired since the listing.
                return self.changes(project, cursor, hosted=hosted, whose=whose)
            else:
                listed.append(Remote(key, found[key].decode() if hash else None, hash, size, modified, past))
        bodies = {file.hash: found[file.hash] for file in listed if file.hash and file.hash in found}
        return Page(
            listed, bodies, following, more, since is None, head.purged, left_out if more else [*damaged.values()]
        )

    def settle(self, project: str, whose: Collection[str] | None = None) -> None:
        """Takes what users have committed so far into the project's sequence and its usage."""
        query = select(owners.c.owner).where(owners.c.unsettled, owners.c.project == project)
        with self._database.without_transaction() as connection:
            waiting = connection.scalars(query if whose is None else query.where(owners.c.owner.in_(whose))).all()
        for some in in_batches(waiting, _SETTLED_AT_ONCE):
            with self._database.writing() as connection:
                settle(connection, lock_project(connection, project), some)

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
        only_copies: bool = False,
        steps: Sequence[Step] = (),
    ) -> str | None:
        """Adds, changes and deletes files, all or none. Returns the new cursor, if nothing else came after `cursor`.

        Raises OvertakenError if one of these files has changed since `cursor`, or there was a purge. With `alone`, it
        is any change to the project's own files or to those of the users that it writes. With `purge`, what no file
        uses is erased before this returns; `only_copies` says that it erases only from trails and sessions, which have
        no history. `along` has the contents that were not uploaded first.

        What is deleted or replaced goes into the history under the name `by`, except for the keys in `purged`. The
        files in `declined` stay as they are and are listed as changed, so that the client's next pull brings them back.
        """
        wanted: dict[str, Entry | None] = {**dict.fromkeys(deleted), **{protocol.key_of(e.path): e for e in entries}}
        # A path is stored as a content too, under the file's key.
        named = {key: entry.path.encode() for key, entry in wanted.items() if entry} | dict(along or {})
        self.store(project, ((key, named[key]) for key in self._contents.missing(project, [*named])))
        ties = ties_of(self._contents, project, {entry.path: entry.hash for entry in entries})
        spared = {}
        if purge and not only_copies:
            events = self.history.purges_among(project, {entry.path: entry.hash for entry in entries})
            spared = self.history.sparing(project, events, purged, deleted)
            purged = [*purged, *(key for key in deleted if not spared.get(key))]
        with self._database.writing() as connection:
            row = lock_project(connection, project)
            since = _sequence(connection, project, cursor)
            if since is None or (since < row.purged and not alone):
                raise OvertakenError
            before = rows_by_key(connection, project, [*wanted])
            users = {each.owner for each in before.values()} | {_owner(entry.path, ties) for entry in entries}
            if users := users - {PROJECT}:
                touch(connection, project, users, anew=purge)
                before = rows_by_key(connection, project, [*wanted])  # as they are now that their users wait
            if alone and _has_changed(connection, project, [PROJECT, *users], since):
                raise OvertakenError
            again = [before[key]._asdict() for key in declined if key in before]
            accepted = {key: wanted[key] for key in wanted.keys() - {*declined}} if declined else wanted
            changed, growth = _changed_rows(connection, project, since, before, accepted, ties, hosted)
            erasing = {PROJECT, *users}
            if purge and not only_copies:
                erasing |= history.owners_in(connection, project)
                if not history.erase(connection, project, spared):
                    raise OvertakenError
            keep(connection, project, before, changed, wanted, by, purge, purged)
            limit = row.quota + PURGE_BYTES if purge else row.quota
            if growth > 0 and row.used + growth > limit:
                raise over_quota(row)
            for step in steps:
                step(connection)
            last = _write(connection, project, row.sequence, [*changed, *again])
            if purge and not only_copies and _purges_the_projects(changed, wanted, users):
                touch(connection, project, [PROJECT], anew=True)
            _follow_owners(connection, project, before, changed)
            values = {"sequence": last, "used": row.used + growth, "purged": last if purge else row.purged}
            connection.execute(update(projects).where(projects.c.id == project).values(values))
            if purge:
                drop_unused(connection, project, float("inf"), erasing)
            following = _cursor(connection, project, last) if since == row.sequence and not again else None
        if purge:
            self._collector.rewrite(project)
        return following


def settle(connection: Connection, project: Any, whose: Sequence[str], *, purge: bool = False) -> None:
    """Numbers these users' new files as one commit of a locked project, and adds what they use to the project's."""
    theirs = {"of": project.id, "whose": [*whose]}
    pending = connection.execute(_PENDING, theirs).all()
    count = connection.execute(_NUMBER, {**theirs, "after": project.sequence}).rowcount
    last = _note_commit(connection, project.id, project.sequence, count)
    sums = {each: projects.c[each] + sum(getattr(row, each) for row in pending) for each in ("used", "stored")}
    values = {"sequence": last, "purged": last if purge else project.purged, **sums}
    connection.execute(update(projects).where(projects.c.id == project.id).values(values))
    connection.execute(_SETTLED, theirs)


def _has_changed(connection: Connection, project: str, whose: Sequence[str], since: int) -> bool:
    query = select(files.c.key).where(files.c.project == project, files.c.owner == bindparam("owner")).limit(1)
    later = (query.where(is_later) for is_later in (files.c.sequence > since, files.c.sequence == 0))
    return any(connection.scalar(each, {"owner": owner}) for each in later for owner in whose)


def _owner(path: str, ties: Mapping[str, Mapping[str, str]]) -> str:
    return ties[path]["owner"] if path in ties else owner_by_path(path)


def _purges_the_projects(
    changed: Sequence[dict[str, Any]], wanted: Mapping[str, Entry | None], users: set[str]
) -> bool:
    """False for a purge that is only users', which leaves every other user's copy as it is."""
    own = (wanted[row["key"]] for row in changed if row["owner"] == PROJECT)
    return not users or any(not (entry and entry.path.startswith((AUDIT, LOCAL))) for entry in own)


def _follow_owners(
    connection: Connection, project: str, before: Mapping[str, Any], changed: Sequence[dict[str, Any]]
) -> None:
    """Tells the servers that the project's own files have changed, and sees to the files that changed hands."""
    if any(row["owner"] == PROJECT for row in changed):
        touch(connection, project, [PROJECT])
    pairs = [(before[row["key"]], row) for row in changed if row["key"] in before]
    touch(connection, project, (old.owner for old, new in pairs if old.owner != new["owner"]), anew=True)
    left = {old.owner for old, new in pairs if old.memory and (not new["hash"] or old.owner != new["owner"])}
    follow_memories(connection, project, left, [row["key"] for row in changed if row["affects"] and not row["memory"]])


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


def rows_by_key(connection: Connection, project: str, keys: Sequence[str]) -> dict[str, Any]:
    batches = (rows_of(connection, _ROWS, {"project": project, MANY: batch}) for batch in in_batches(keys))
    return {row.key: row for rows in batches for row in rows}


def keep(
    connection: Connection,
    project: str,
    before: Mapping[str, Any],
    rows: Sequence[dict[str, Any]],
    wanted: Mapping[str, Entry | None],
    by: str,
    purge: bool,
    purged: Sequence[str],
) -> None:
    """Adds to the history what the new `rows` delete or replace. A purge keeps no replaced version."""
    changed = {row["key"]: wanted[row["key"]] for row in rows}
    homes = {row["memory"]: row["owner"] for row in rows if row["memory"]}
    added = {entry.hash for entry in changed.values() if entry}
    erased = set(purged)
    ended = []
    for key, entry in changed.items():
        old = before.get(key)
        if old and old.hash and not old.hosted_only and key not in erased:
            is_deleted = not entry and old.hash not in added
            # An audit trail only grows, so its earlier versions would add nothing.
            if is_deleted or not (purge or (entry and protocol.is_trail(entry.path))):
                ended.append((old, is_deleted, homes.get(old.memory, old.owner)))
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
        if old and not 0 < old.sequence <= since:
            raise OvertakenError
        columns = None
        if entry:
            unread = {**dict.fromkeys(UNTIED), "owner": PROJECT}
            columns = {**ties.get(entry.path, unread), **_file_columns(key, entry, held)}
        rows.append(new_row(project, key, old, columns))
        growth += growth_by(rows[-1], old)
    return rows, growth


def new_row(project: str, key: str, old: Any, columns: Mapping[str, Any] | None) -> dict[str, Any]:
    """A row of `files` in place of `old`, with no sequence number. With no `columns`, it is that of a deleted file."""
    if columns is None:
        columns = {**UNTIED, "hash": None, "size": 0, "modified": 0, "hosted_only": old.hosted_only, "owner": old.owner}
    past = protocol.after(old.past, old.hash) if old else ""
    return {"project": project, "key": key, "past": past, "sequence": 0, **columns}


def growth_by(row: Mapping[str, Any], old: Any) -> int:
    return usage(row["hash"], row["size"]) - (usage(old.hash, old.size) if old else 0)


def put_rows(connection: Connection, rows: Sequence[dict[str, Any]]) -> None:
    insert_all(connection, upsert(connection.dialect, files, *_REPLACED), rows)


def _file_columns(key: str, entry: Entry, held: Mapping[str, Place]) -> dict[str, Any]:
    if entry.hash not in held or key not in held:
        raise OvertakenError("A file of this commit was never uploaded, or has been collected since. Push again.")
    return file_columns(entry, held[entry.hash].size)


def file_columns(entry: Entry, size: int) -> dict[str, Any]:
    travels = protocol.travels(entry.path)
    if travels and size > protocol.most_bytes(entry.path):
        raise InvalidInputError(f"{entry.path} is over the limit of {protocol.most_bytes(entry.path) // 1024} KiB.")
    return {"hash": entry.hash, "size": size, "modified": entry.modified, "hosted_only": not travels}


def _write(connection: Connection, project: str, sequence: int, rows: list[dict[str, Any]]) -> int:
    """Writes the rows as one commit, each with the next sequence number, and returns the last number used."""
    put_rows(connection, [{**row, "sequence": number} for number, row in enumerate(rows, sequence + 1)])
    by_owner: dict[str, list[str]] = {}
    for row in (row for row in rows if row["hash"]):
        by_owner.setdefault(row["owner"], []).extend((row["key"], row["hash"]))
    for owner, hashes in by_owner.items():
        name(connection, project, owner, hashes)
    return _note_commit(connection, project, sequence, len(rows))


def _note_commit(connection: Connection, project: str, sequence: int, count: int) -> int:
    if not count:
        return sequence
    last = sequence + count
    commit = {"first": sequence + 1, "last": last, "token": secrets.token_hex(4), "created": time.time()}
    connection.execute(insert(commits), {"project": project, **commit})
    connection.execute(delete(commits).where(commits.c.project == project, commits.c.last < last - _REMEMBERED_CHANGES))
    return last
