"""One user's files in a project: listing them, committing to them, and the vectors that are saved beside them.

A commit writes one object, and locks only its user's row. So it cannot take the project's next sequence numbers, nor
add to its usage. `Replicas.settle` does both a moment later, for many users at once, and before any pull.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, insert, select, update

from keepfs.errors import KeepfsError, NotFoundError
from keepfs.model import names
from keepfs.model.times import EPOCH
from keepfs.model.users import user_in
from keepfs.server.storage.database import insert_if_absent, rows_of, run_for_each
from keepfs.server.teams import history, replicas
from keepfs.server.teams.contents import (
    PURGE_BYTES,
    Collector,
    Contents,
    drop_unused,
    insert_if_all_new,
    lock_project,
    name,
    over_quota,
    owners_of_packs,
    register,
    stored_by,
)
from keepfs.server.teams.owners import DEFAULT_SPACE, NEW_ROW, PROJECT, Head, Heads, heads_of, mark_of, new_token
from keepfs.server.teams.replicas import Entry, OvertakenError, Replicas, Step
from keepfs.server.teams.tables import files, owners, packs, projects
from keepfs.server.teams.withholding import ties
from keepfs.store import formats
from keepfs.store.store import MEMORY
from keepfs.sync import protocol
from keepfs.sync.purges import purge_in

_PACKS_WORTH_JOINING = 12
_THEIRS = (owners.c.project == bindparam("of"), owners.c.owner == bindparam("whose"))
_LIVE = select(*files.c["key", "hash", "size", "modified"]).where(
    files.c.project == bindparam("of"), files.c.owner == bindparam("whose"), files.c.hash.is_not(None)
)
_ADVANCE = (
    update(owners)
    .where(*_THEIRS, owners.c.token == bindparam("was"))
    .values(
        token=bindparam("now"),
        unsettled=True,
        used=owners.c.used + bindparam("more_used"),
        stored=owners.c.stored + bindparam("more_stored"),
        loose=owners.c.loose + 1,
    )
)
_ADD_PACK = insert(packs)


class Change(NamedTuple):
    """What one commit does to a user's files."""

    entries: Sequence[Entry]
    contents: Mapping[str, bytes]
    """Those of the entries by hash, and the paths of the new files by key."""
    deleted: Sequence[str]
    by: str = ""
    purge: bool = False
    steps: Sequence[Step] = ()


class _Rows(NamedTuple):
    """What a change does to the rows of `files`, by key. It holds for as long as the user's token is the same."""

    wanted: dict[str, Entry | None]
    before: dict[str, Any]
    after: list[dict[str, Any]]


class _HeldError(Exception):
    """The project has one of the contents already, which only its lock keeps from being collected."""


class UserFiles:
    def __init__(self, replicas: Replicas, contents: Contents, collector: Collector) -> None:
        self._replicas = replicas
        self._contents = contents
        self._collector = collector
        self._database = contents.database

    def listing(self, project: str, owner: str) -> tuple[Head, Sequence[Any]]:
        """The key, hash, size and time of each of a user's files."""
        with self._database.reading() as connection:
            head = heads_of(connection, project, [owner])[owner]
            return head, rows_of(connection, _LIVE, {"of": project, "whose": owner}) if head.token else []

    def commit(self, project: str, owner: str, heads: Heads, change: Change) -> Head:
        """Stores a change, all or none. Raises OvertakenError if the user's files are no longer as `heads` has them.

        A purge erases every earlier version of them, and all of theirs that no file uses, before this returns.
        """
        spared = self._spared(project, owner, change) if change.purge else {}
        with self._database.without_transaction() as connection:  # before any lock, since others may wait for that
            planned = _rows(connection, project, owner, change)
        pack, placed = self._contents.write_pack(project, change.contents, owner) if change.contents else (None, [])

        def store(*, is_all_new: bool) -> tuple[Head, set[str]]:
            with self._writing(pack) as connection:
                locked = lock_project(connection, project) if change.purge or not is_all_new else None
                # A path that the project holds may have become another owner's file since it was looked up.
                rows = planned if is_all_new else _rows(connection, project, owner, change)
                head = _add(connection, project, owner, heads, change, rows, stored_by(placed) if is_all_new else 0)
                if pack and is_all_new:
                    if not insert_if_all_new(connection, [{**row, "uploaded": None} for row in placed]):
                        raise _HeldError
                    run_for_each(connection, _ADD_PACK, [pack])
                elif pack:
                    register(connection, locked, pack, placed)
                    name(connection, project, owner, [*change.contents])
                return head, _erase(connection, locked, owner, head, spared) if change.purge else set()

        try:
            head, erased = store(is_all_new=True)
        except _HeldError:
            head, erased = store(is_all_new=False)
        if change.purge:
            self._collector.rewrite(project, erased)
        return Head(head.token, head.token) if change.purge else head

    def tidy(self) -> None:
        """Settles every project, and joins the packs of the users who have written many. Call it every few seconds."""
        with self._database.without_transaction() as connection:
            waiting = connection.execute(select(*owners.c["project", "owner", "loose"]).where(owners.c.unsettled)).all()
        for project in {row.project for row in waiting}:
            with suppress(NotFoundError):
                self._replicas.settle(project)
        is_due = owners.c.loose >= _PACKS_WORTH_JOINING
        for project, owner, _ in (row for row in waiting if row.loose >= _PACKS_WORTH_JOINING):
            with self._database.writing() as connection:
                claim = update(owners).where(*_THEIRS, is_due).values(loose=0)
                is_ours = connection.execute(claim, {"of": project, "whose": owner}).rowcount
            if is_ours:
                self._collector.join(project, owner)

    def owner_of(self, project: str, id: str) -> str | None:
        """The owner of the memory with this id, if there is one."""
        query = select(files.c.owner).where(files.c.project == project, files.c.memory == mark_of(id))
        with self._database.without_transaction() as connection:
            return min(connection.scalars(query), default=None)

    def is_default_users(self, project: str, id: str) -> bool:
        """Whether this memory is the default user's. Only its file can tell, since theirs are the project's own."""
        query = select(files).where(files.c.project == project, files.c.memory == mark_of(id))
        with self._database.without_transaction() as connection:
            rows = connection.execute(query).all()
        versions = self._replicas.history.read(project, rows, MEMORY)
        return any(names.is_within(_namespace_of(each.path, each.data), DEFAULT_SPACE) for each in versions)

    def page(self, project: str, after: str, limit: int) -> list[str]:
        """The next owners that are users with memories."""
        has_memories = select(files.c.key).where(*_memories_of(project, owners.c.owner)).exists()
        query = select(owners.c.owner).where(owners.c.project == project, owners.c.owner > after, has_memories)
        with self._database.without_transaction() as connection:
            return [*connection.scalars(query.order_by(owners.c.owner).limit(limit))]

    def ids(self, project: str, whose: Sequence[str]) -> dict[str, str]:
        """The ids of these users. No table has them, so they are read from a memory of each."""
        with self._database.reading() as connection:
            query = select(files).where(*_memories_of(project, bindparam("whose"))).limit(1)
            rows = [row for owner in whose for row in connection.execute(query, {"whose": owner})]
        by_key = {row.key: row.owner for row in rows}
        found = {}
        for key, path, data, _ in self._replicas.history.read(project, rows, MEMORY):
            with suppress(KeepfsError):
                user = user_in(formats.namespace_of(path)) or user_in(formats.parse_memory(path, data, EPOCH).namespace)
                found[by_key[key]] = str(user).strip()  # a folder that was made by hand may have any name
        return found

    def are_more_than(self, project: str, count: int) -> bool:
        """Whether all the users together have more files than this."""
        live = select(files.c.key).where(files.c.project == project, files.c.owner > PROJECT, files.c.hash.is_not(None))
        with self._database.without_transaction() as connection:
            return bool(connection.scalar(live.offset(count).limit(1)))

    def has_sessions(self, project: str, owner: str) -> bool:
        query = select(files.c.key).where(files.c.project == project, files.c.owner == owner, files.c.hosted_only)
        with self._database.without_transaction() as connection:
            return bool(connection.scalar(query.limit(1)))

    def with_sessions(self, project: str, among: Collection[str] | None) -> list[str]:
        """The users who have files that only the server keeps."""
        live = (files.c.project == project, files.c.hosted_only, files.c.hash.is_not(None))
        query = select(files.c.owner).where(*live, files.c.owner != PROJECT).distinct()
        with self._database.without_transaction() as connection:
            return [*connection.scalars(query if among is None else query.where(files.c.owner.in_(among)))]

    def vectors(self, project: str, owner: str) -> bytes | None:
        with self._database.without_transaction() as connection:
            hash = connection.scalar(select(owners.c.vectors).where(*_THEIRS), {"of": project, "whose": owner})
        return self._contents.get(project, [hash]).get(hash) if hash else None

    def save_vectors(self, project: str, owner: str, epoch: str, data: bytes) -> None:
        """Replaces an owner's saved vectors, unless there has been a purge since `epoch`."""
        hash = protocol.digest(data)
        pack, placed = self._contents.write_pack(project, {hash: data}, owner)
        with suppress(OvertakenError), self._writing(pack) as connection:
            locked = lock_project(connection, project)
            save = update(owners).where(*_THEIRS, owners.c.epoch == epoch).values(vectors=hash)
            if not connection.execute(save, {"of": project, "whose": owner}).rowcount:
                raise OvertakenError
            register(connection, locked, pack, placed)
            name(connection, project, owner, [hash])

    @contextmanager
    def _writing(self, pack: dict[str, Any] | None) -> Iterator[Connection]:
        """A transaction that is to register a pack. If only its very end fails, it may have been committed."""
        is_undone = False
        try:
            with self._database.writing() as connection:
                is_undone = True
                yield connection
                is_undone = False
        except BaseException as error:
            if pack and is_undone and not isinstance(error, _HeldError):
                self._contents.discard(pack)
            raise

    def _spared(self, project: str, owner: str, change: Change) -> dict[str, bool]:
        events = [event for e in change.entries if (event := purge_in(e.path, change.contents[e.hash]))]
        return self._replicas.history.sparing(project, events, change.deleted, (), owner)


def _rows(connection: Connection, project: str, owner: str, change: Change) -> _Rows:
    wanted: dict[str, Entry | None] = {
        **dict.fromkeys(change.deleted),
        **{protocol.key_of(entry.path): entry for entry in change.entries},
    }
    before = replicas.rows_by_key(connection, project, [*wanted])
    if not before.keys() >= {*change.deleted} or any(old.owner != owner for old in before.values()):
        raise OvertakenError
    after = []
    for key, entry in wanted.items():
        columns = None
        if entry:
            data = change.contents[entry.hash]
            columns = {**ties(entry.path, data), **replicas.file_columns(entry, len(data)), "owner": owner}
        after.append(replicas.new_row(project, key, before.get(key), columns))
    return _Rows(wanted, before, after)


def _add(
    connection: Connection, project: str, owner: str, heads: Heads, change: Change, rows: _Rows, stored: int
) -> Head:
    """Locks the user, and writes the rows of the files and of the history."""
    wanted, before, after = rows
    growth = sum(replicas.growth_by(row, before.get(row["key"])) for row in after)
    if growth > max(0, heads.room + (PURGE_BYTES if change.purge else 0)):
        raise over_quota(connection.execute(select(projects).where(projects.c.id == project)).one())
    head = heads.user._replace(token=new_token())
    if not heads.user.token:
        insert_if_absent(connection, owners, project=project, owner=owner, **heads.user._asdict(), **NEW_ROW)
    values = {"was": heads.user.token, "now": head.token, "more_used": growth, "more_stored": stored}
    if not run_for_each(connection, _ADVANCE, [{"of": project, "whose": owner, **values}]):
        raise OvertakenError
    replicas.keep(
        connection, project, before, after, wanted, change.by, change.purge, change.deleted if change.purge else ()
    )
    replicas.put_rows(connection, after)
    for step in change.steps:
        step(connection)
    return head


def _erase(connection: Connection, project: Any, owner: str, head: Head, spared: Mapping[str, bool]) -> set[str]:
    """Ends a user's purge in a locked project. Returns the owners whose packs must now be rewritten."""
    if not history.erase(connection, project.id, spared, owner):
        raise OvertakenError
    anew = update(owners).where(*_THEIRS).values(epoch=head.token, vectors=None)
    connection.execute(anew, {"of": project.id, "whose": owner})
    replicas.settle(connection, project, [owner], purge=True)
    dropped = drop_unused(connection, project.id, float("inf"), [PROJECT, owner])
    return {PROJECT, owner} | owners_of_packs(connection, {row.pack for row in dropped})


def _namespace_of(path: str, data: bytes) -> str:
    with suppress(KeepfsError):
        return formats.parse_memory(path, data, EPOCH).namespace
    return formats.namespace_of(path)


def _memories_of(project: str, owner: Any) -> tuple[Any, ...]:
    return files.c.project == project, files.c.owner == owner, func.length(files.c.memory) > 0
