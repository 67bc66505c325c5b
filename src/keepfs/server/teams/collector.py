"""Erase the contents that no file has: at once after a purge, and otherwise from time to time."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence

from sqlalchemy import Connection, bindparam, delete, func, insert, or_, select, update

from keepfs.errors import NotFoundError, StorageError
from keepfs.server.storage.database import in_batches
from keepfs.server.storage.duties import is_being_copied
from keepfs.server.teams.contents import KIND, PACK_BYTES, ROW_BYTES, Contents, Place, in_packs, lock_project
from keepfs.server.teams.tables import contents, files, packs, projects

UPLOAD_SECONDS = 3600
"""How long an upload waits for its commit, and an object for its row."""
_SMALL_PACKS_WORTH_JOINING = 16
_PACKS_AT_ONCE = 256
_MOVE = (
    update(contents)
    .where(contents.c.project == bindparam("of"), contents.c.hash == bindparam("moved"))
    .values(pack=bindparam("to"), start=bindparam("at"))
)


def drop_unused(connection: Connection, project: str, uploaded_before: float) -> None:
    """With the project's row locked. Their packs are left dirty."""
    live = connection.execute(
        select(files.c.key, files.c.hash).where(files.c.project == project, files.c.hash.is_not(None))
    )
    named = {hash for row in live for hash in row}
    is_due = or_(contents.c.uploaded.is_(None), contents.c.uploaded <= uploaded_before)
    due = select(contents.c.hash, contents.c.pack, contents.c.size).where(contents.c.project == project, is_due)
    unused = [row for row in connection.execute(due) if row[0] not in named]
    for batch in in_batches(unused):
        hashes, holders = [row.hash for row in batch], {row.pack for row in batch}
        connection.execute(delete(contents).where(contents.c.project == project, contents.c.hash.in_(hashes)))
        connection.execute(update(packs).where(packs.c.id.in_(holders)).values(dirty=True))
    if freed := sum(row.size + ROW_BYTES for row in unused):
        connection.execute(update(projects).where(projects.c.id == project).values(stored=projects.c.stored - freed))


class Collector:
    """Any number may run at once, on any servers."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._database = contents.database

    def collect_all(self, grace: float = UPLOAD_SECONDS) -> None:
        with self._database.reading() as connection:
            every = connection.scalars(select(packs.c.project).distinct()).all()
        self._delete_orphans()
        _for_each(every, lambda project: self.collect(project, grace))

    def collect(self, project: str, grace: float = UPLOAD_SECONDS) -> None:
        mine = packs.c.project == project
        with self._database.writing() as connection:
            if _lock(connection, project):
                drop_unused(connection, project, time.time() - grace)
            small = (mine, packs.c.size < PACK_BYTES // 16)
            if connection.execute(select(func.count()).where(*small)).scalar_one() >= _SMALL_PACKS_WORTH_JOINING:
                connection.execute(update(packs).where(*small).values(dirty=True))
            if self._contents.keys.encrypting:
                connection.execute(update(packs).where(mine, ~packs.c.encrypted).values(dirty=True))
        self.rewrite(project)

    def rewrite_all(self) -> None:
        """Finish what a crash or a backup has held up."""
        with self._database.reading() as connection:
            waiting = connection.scalars(select(packs.c.project).where(packs.c.dirty).distinct()).all()
        _for_each(waiting, self.rewrite)

    def rewrite(self, project: str) -> None:
        """Copy what is still named out of the dirty packs, and delete them. That waits while a backup runs."""
        dirty = select(packs.c.id).where(packs.c.project == project, packs.c.dirty).limit(_PACKS_AT_ONCE)
        while True:
            with self._database.reading() as connection:
                old = connection.scalars(dirty).all()
                if not old or is_being_copied(connection):
                    return
                columns = (contents.c.hash, contents.c.pack, contents.c.start, contents.c.size, packs.c.encrypted)
                query = select(*columns).join_from(contents, packs, packs.c.id == contents.c.pack)
                kept = [
                    Place(*row) for row in connection.execute(query.where(packs.c.id.in_(old)).order_by(*columns[1:3]))
                ]
            for batch in in_packs(self._read(project, kept)):
                self._move(project, batch, old)
            self._delete(old)

    def _read(self, project: str, kept: list[Place]) -> Iterator[tuple[str, bytes]]:
        batch, size = [], 0
        for place in kept:
            batch.append(place)
            if (size := size + place.size) >= 8 * PACK_BYTES or place is kept[-1]:
                yield from self._contents.read(project, batch).items()
                batch, size = [], 0

    def _move(self, project: str, batch: dict[str, bytes], old: Sequence[str]) -> None:
        pack, placed = self._contents.write_pack(project, batch)
        with self._database.writing() as connection:
            _lock(connection, project)
            still = set(connection.scalars(select(contents.c.hash).where(contents.c.pack.in_(old))))
            moves = [
                {"of": project, "moved": r["hash"], "to": r["pack"], "at": r["start"]}
                for r in placed
                if r["hash"] in still
            ]
            connection.execute(insert(packs), {**pack, "dirty": len(moves) < len(placed)})
            if moves:
                connection.execute(_MOVE, moves)

    def _delete(self, old: Sequence[str]) -> None:
        with self._database.writing() as connection:
            named = set(connection.scalars(select(contents.c.pack).where(contents.c.pack.in_(old)).distinct()))
            connection.execute(delete(packs).where(packs.c.id.in_(empty := set(old) - named)))
        with self._database.reading() as connection:
            if is_being_copied(connection):
                return
        for pack in empty:
            self._contents.blobs.delete(f"{KIND}/{pack}")

    def _delete_orphans(self) -> None:
        """Objects that a crash left without a row."""
        before = time.time() - UPLOAD_SECONDS
        old = [name for name, stored in self._contents.blobs.list(KIND) if stored < before]
        with self._database.reading() as connection:
            named = {f"{KIND}/{pack}" for pack in connection.scalars(select(packs.c.id))}
            if is_being_copied(connection):
                return
        for name in set(old) - named:
            self._contents.blobs.delete(name)


def _for_each(every: Sequence[str], job: Callable[[str], None]) -> None:
    """One project's damaged pack must not keep the others' garbage."""
    failures = []
    for project in every:
        try:
            job(project)
        except StorageError as error:
            failures.append(error)
    if failures:
        raise failures[0]


def _lock(connection: Connection, project: str) -> bool:
    try:
        return bool(lock_project(connection, project))
    except NotFoundError:
        return False
