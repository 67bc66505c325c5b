"""A project's contents by hash, many to a pack. A pack is a header, then its contents as one zstd frame, sealed."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import zstandard
from sqlalchemy import Connection, bindparam, delete, func, insert, or_, select, update

from keepfs.disk.sizes import format_size
from keepfs.errors import NotFoundError, RefusedError, StorageError
from keepfs.server.storage.blobs import Blobs
from keepfs.server.storage.database import Database, in_batches
from keepfs.server.storage.duties import is_being_copied
from keepfs.server.storage.keys import Keys, PackCipher
from keepfs.server.teams.tables import contents, files, packs, projects

# A project's contents by hash, many to a pack. A pack is a header, then its contents as one zstd frame, sealed.

KIND = "replicas"
PACK_BYTES = 1 << 20
ROW_BYTES = 128
"""What a row adds to a project's usage, so that empty files are not free."""
PURGE_BYTES = 1 << 20
"""How far past its quota a purge may take a project."""
_HEADER = b"KFR\x01"
_READERS = 8

_PLACES = (
    select(contents.c.hash, contents.c.pack, contents.c.start, contents.c.size, packs.c.encrypted)
    .join_from(contents, packs, packs.c.id == contents.c.pack)
    .where(contents.c.project == bindparam("project"), contents.c.hash.in_(bindparam("hashes", expanding=True)))
)


class Place(NamedTuple):
    hash: str
    pack: str
    start: int
    size: int
    encrypted: bool


class Contents:
    def __init__(self, database: Database, blobs: Blobs, keys: Keys) -> None:
        self.database = database
        self.blobs = blobs
        self.keys = keys

    def missing(self, project: str, hashes: Sequence[str]) -> list[str]:
        held = self.places(project, hashes)
        return [hash for hash in dict.fromkeys(hashes) if hash not in held]

    def places(self, project: str, hashes: Sequence[str]) -> dict[str, Place]:
        with self.database.reading() as connection:
            return places(connection, project, hashes)

    def add(self, project: str, verified: Mapping[str, bytes]) -> None:
        """One pack, durable on return. Until a commit names them these are uploads, which are collected in time."""
        row, placed = self.write_pack(project, verified)
        try:
            with self.database.writing() as connection:
                _register(connection, lock_project(connection, project), row, placed)
        except (RefusedError, NotFoundError):
            self.blobs.delete(f"{KIND}/{row['id']}")
            raise

    def read(self, project: str, wanted: Iterable[Place]) -> dict[str, bytes]:
        """What has been erased meanwhile is left out."""
        found, waiting = dict[str, bytes](), list(wanted)
        while waiting:
            found |= self._read(project, waiting)
            lost = [place for place in waiting if place.hash not in found]
            # The collector may have moved one between the look at its row and the read of its pack.
            waiting = list(self.places(project, [place.hash for place in lost]).values()) if lost else []
            if stuck := set(waiting) & set(lost):
                raise StorageError(f"The chunk store lacks {KIND}/{stuck.pop().pack}. Restore it from a backup.")
        return found

    def write_pack(self, project: str, batch: Mapping[str, bytes]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Outside any transaction. Gives its row, and those of its contents."""
        pack, rows, size = secrets.token_hex(16), [], 0
        for hash, data in batch.items():
            rows.append({"project": project, "hash": hash, "pack": pack, "start": size, "size": len(data)})
            size += len(data)
        body = zstandard.ZstdCompressor(1, write_checksum=True).compress(b"".join(batch.values()))
        if cipher := self._cipher(project, pack, self.keys.encrypting):
            body = cipher.seal(0, _HEADER, body)
        self.blobs.put(f"{KIND}/{pack}", [_HEADER, body])
        return {"id": pack, "project": project, "size": size, "encrypted": bool(cipher)}, rows

    def _read(self, project: str, wanted: list[Place]) -> dict[str, bytes]:
        by_pack: dict[str, list[Place]] = {}
        for place in wanted:
            by_pack.setdefault(place.pack, []).append(place)

        def cut(members: list[Place]) -> list[tuple[str, bytes]]:
            data = self._read_pack(project, members[0].pack, members[0].encrypted)
            return [] if data is None else [(hash, data[start : start + size]) for hash, _, start, size, _ in members]

        with ThreadPoolExecutor(_READERS) as readers:
            pieces = (readers.map if len(by_pack) > 2 else map)(cut, by_pack.values())
            return {hash: data for piece in pieces for hash, data in piece}

    def _read_pack(self, project: str, pack: str, encrypted: bool) -> bytes | None:
        try:
            stored = memoryview(self.blobs.get(f"{KIND}/{pack}"))
        except FileNotFoundError:
            return None
        cipher, body = self._cipher(project, pack, encrypted), stored[len(_HEADER) :]
        try:
            if stored[: len(_HEADER)] == _HEADER and (frame := cipher.open(0, _HEADER, body) if cipher else body):
                return zstandard.ZstdDecompressor().decompress(frame)
        except zstandard.ZstdError:
            pass
        raise StorageError(f"{KIND}/{pack} in the chunk store is damaged. Restore it from a backup.")

    def _cipher(self, project: str, pack: str, encrypted: bool) -> PackCipher | None:
        return self.keys.for_pack(f"project/{project}" if encrypted else None, pack)  # no disk's owner has a slash


def places(connection: Connection, project: str, hashes: Sequence[str]) -> dict[str, Place]:
    batches = (connection.execute(_PLACES, {"project": project, "hashes": batch}) for batch in in_batches(hashes))
    return {row[0]: Place(*row) for rows in batches for row in rows}


def lock_project(connection: Connection, project: str) -> Any:
    """Every change to a project's files or contents takes this first, and so they happen one after another."""
    if not (row := connection.execute(select(projects).where(projects.c.id == project).with_for_update()).first()):
        raise NotFoundError("The project was deleted.")
    return row


def over_quota(project: Any) -> RefusedError:
    name = f"{project.team}/{project.name}"
    return RefusedError(
        f"Refused: this would take {name} past its quota of {format_size(project.quota)}. Delete files, or have an "
        f"admin run `keepfs team project {name} --quota SIZE`.",
        "quota",
    )


def in_packs(items: Iterable[tuple[str, bytes]]) -> Iterator[dict[str, bytes]]:
    batch, size = {}, 0
    for hash, data in items:
        batch[hash] = data
        if (size := size + len(data)) >= PACK_BYTES:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


def _register(connection: Connection, project: Any, pack: dict[str, Any], placed: list[dict[str, Any]]) -> None:
    held, now = places(connection, project.id, [row["hash"] for row in placed]), time.time()
    new = [{**row, "uploaded": now} for row in placed if row["hash"] not in held]
    # There is room to replace every file, since the old one stays until the commit.
    stored = project.stored + sum(row["size"] + ROW_BYTES for row in new)
    if stored > 2 * max(project.quota, project.used) + PURGE_BYTES:
        raise over_quota(project)
    connection.execute(insert(packs), {**pack, "dirty": len(new) < len(placed)})
    if new:
        connection.execute(insert(contents), new)
    connection.execute(update(projects).where(projects.c.id == project.id).values(stored=stored))


# Erase the contents that no file has: at once after a purge, and otherwise from time to time.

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
