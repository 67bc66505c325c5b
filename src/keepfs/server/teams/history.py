"""The versions of a project's files that were deleted or replaced. They are kept for 30 days, unless purged."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from keepfs.errors import KeepfsError
from keepfs.model.record import Event
from keepfs.model.times import EPOCH
from keepfs.server.storage.database import in_batches
from keepfs.server.teams.contents import Contents, oldest_kept
from keepfs.server.teams.tables import files, history
from keepfs.store import formats
from keepfs.store.store import EVENTS, MEMORY
from keepfs.sync import protocol
from keepfs.sync.purges import Purges, purge_in

_FORGET_ONE = delete(history).where(
    history.c.project == bindparam("project"), history.c.key == bindparam("key"), history.c.hash == bindparam("hash")
)


class Version(NamedTuple):
    key: str
    path: str
    data: bytes
    modified: int


class History:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._database = contents.database

    def deleted(self, project: str, after: str = "", limit: int | None = None) -> Sequence[Any]:
        """The rows of the deleted files, in the order of their keys."""
        query = _deleted(project, None).where(history.c.key > after)
        with self._database.reading() as connection:
            return connection.execute(query.order_by(history.c.key).limit(limit)).all()

    def replaced(self, project: str, key: str) -> Sequence[Any]:
        """The rows of one file's earlier versions, the latest first."""
        query = select(history).where(history.c.project == project, history.c.key == key)
        latest = query.where(history.c.ended >= oldest_kept()).order_by(history.c.ended.desc())
        with self._database.reading() as connection:
            return connection.execute(latest.limit(protocol.BATCH_FILES)).all()

    def find(self, project: str, wanted: Mapping[str, str]) -> dict[str, str]:
        """The whole hashes of earlier versions by key, given the start of each."""
        mine = select(history.c.key, history.c.hash).where(history.c.project == project)
        with self._database.reading() as connection:
            batches = (connection.execute(mine.where(history.c.key.in_(keys))) for keys in in_batches([*wanted]))
            return {key: hash for rows in batches for key, hash in rows if hash.startswith(wanted[key])}

    def current(self, project: str, keys: Sequence[str] | None = None) -> list[Any]:
        """The rows of these files, or of all, as far as they exist and a pull gets them."""
        mine = select(files).where(files.c.project == project, files.c.hash.is_not(None), ~files.c.hosted_only)
        queries = [mine] if keys is None else [mine.where(files.c.key.in_(batch)) for batch in in_batches(keys)]
        with self._database.reading() as connection:
            return [row for query in queries for row in connection.execute(query)]

    def read(self, project: str, rows: Sequence[Any], top: str = "") -> list[Version]:
        """The paths and contents of these rows of `files` or `history`, as far as they are under a top folder."""
        paths = self._contents.get(project, [row.key for row in rows])
        rows = [row for row in rows if row.key in paths and paths[row.key].startswith(top.encode())]
        found = self._contents.get(project, [row.hash for row in rows])
        return [Version(r.key, paths[r.key].decode(), found[r.hash], r.modified) for r in rows if r.hash in found]

    def purges_among(self, project: str, hashes: Mapping[str, str]) -> list[Event]:
        """The purge events among some uploaded files. `hashes` has each one's hash by path."""
        events = {path: hash for path, hash in hashes.items() if path.startswith(EVENTS)}
        found = self._contents.get(project, [*events.values()])
        return [event for path, hash in events.items() if (event := purge_in(path, found.get(hash, b"")))]

    def sparing(
        self,
        project: str,
        events: Sequence[Event],
        purged: Sequence[str],
        deleting: Sequence[str],
        owner: str | None = None,
    ) -> dict[str, bool]:
        """For the key of each file that is deleted, or that the commit is `deleting`, whether a purge spares it.

        It spares the memories and events that have nothing to do with it. `purged` has the keys that it erases.
        With an `owner`, it looks at that one's files only.
        """
        with self._database.reading() as connection:
            deleted = connection.execute(_deleted(project, owner)).all()
        rows = [*deleted, *self.current(project, [*{*deleting} - {*purged}])]
        spared = dict.fromkeys((row.key for row in rows), False)
        if rows:
            is_purged = Purged(events)
            texts = {_text(version) for version in self.read(project, self.current(project, purged), MEMORY)}
            versions = self.read(project, rows)
            is_purged.learn(versions)
            for version in versions:
                text = _text(version)
                is_unrelated = version.path.startswith(EVENTS) or (text is not None and text not in texts)
                spared[version.key] = is_unrelated and not is_purged(version)
        return spared


class Purged:
    """Tells whether a file is one that these purges erase: a copy of a purged memory, or an earlier event about it."""

    def __init__(self, events: Sequence[Event]) -> None:
        self._purges = Purges(events)
        self._ids = {event.memory for event in events}

    def learn(self, versions: Sequence[Version]) -> None:
        """Note the memories of purged users among these files, so that the events about them go too."""
        self._purges.learn(version[1:] for version in versions)

    def __call__(self, version: Version) -> bool:
        _, path, data, modified = version
        if path.startswith(EVENTS) and not purge_in(path, data):
            with suppress(KeepfsError):
                if formats.parse_event(data).memory in self._ids:
                    return True
        return self._purges.covers(path, data, modified)


def record(connection: Connection, project: str, ended: Iterable[tuple[Any, bool, str]], by: str) -> None:
    """Keeps these rows of `files`, each with whether it is being deleted rather than replaced, and its owner."""
    now = time.time()
    rows = [
        {"project": project, "key": old.key, "hash": old.hash, "modified": old.modified}
        | {"ended": now, "ended_by": by, "deleted": is_deleted, "owner": owner}
        for old, is_deleted, owner in ended
    ]
    if rows:
        connection.execute(_FORGET_ONE, [{name: row[name] for name in ("project", "key", "hash")} for row in rows])
        connection.execute(insert(history), rows)


def note_restored(connection: Connection, project: str, keys: Sequence[str]) -> None:
    """These deleted files exist again, so what was kept of each is now only an earlier version."""
    for batch in in_batches(keys):
        named = (history.c.project == project, history.c.key.in_(batch))
        connection.execute(update(history).where(*named).values(deleted=False))


def owners_in(connection: Connection, project: str) -> set[str]:
    return set(connection.scalars(select(history.c.owner).where(history.c.project == project).distinct()))


def erase(connection: Connection, project: str, spared: Mapping[str, bool], owner: str | None = None) -> bool:
    """Drops all that a purge does not spare, of one owner or of all.

    Returns False if a file was deleted since `spared` was worked out.
    """
    mine = _of(project, owner)
    connection.execute(delete(history).where(mine, ~history.c.deleted | (history.c.ended < oldest_kept())))
    keys = connection.scalars(select(history.c.key).where(mine)).all()
    for batch in in_batches([key for key in keys if not spared.get(key)]):
        connection.execute(delete(history).where(mine, history.c.key.in_(batch)))
    return all(key in spared for key in keys)


def _of(project: str, owner: str | None) -> Any:
    mine = history.c.project == project
    return mine if owner is None else mine & (history.c.owner == owner)


def _deleted(project: str, owner: str | None) -> Any:
    return select(history).where(_of(project, owner), history.c.deleted, history.c.ended >= oldest_kept())


def _text(version: Version) -> str | None:
    """The text of a memory's file. None for any other file, and for one that cannot be parsed."""
    if version.path.startswith(MEMORY):
        with suppress(KeepfsError):
            return formats.parse_memory(version.path, version.data, EPOCH).text
    return None
