"""The contents of teams' files, stored by hash in packs, and the erasing of those that no file uses.

A pack is a header and then many contents as one zstd frame, which is sealed if encryption is on. A pack that holds
bytes which no row names is dirty. Dirty packs are rewritten at once after a purge, and otherwise from time to time.

A pack that fails a read is marked as damaged. Its contents then count as missing, so that storing them again repairs
them. The mark goes if the pack reads well again, as when its object was copied back from a backup.
"""

from __future__ import annotations

import secrets
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import zstandard
from sqlalchemy import Connection, Dialect, bindparam, delete, exists, func, insert, or_, select, update

from keepfs.disk.sizes import format_size
from keepfs.errors import NotFoundError, RefusedError
from keepfs.server.storage.blobs import REPLICAS, Blobs
from keepfs.server.storage.database import Database, in_batches, insert_all, run_for_each, upsert
from keepfs.server.storage.duties import is_being_copied
from keepfs.server.storage.gc import Collected, delete_objects, unnamed_objects
from keepfs.server.storage.installation import check_bound
from keepfs.server.storage.keys import Keys, PackCipher
from keepfs.server.teams.owners import PROJECT
from keepfs.server.teams.roster import project_of
from keepfs.server.teams.tables import contents, files, history, owners, packs, projects
from keepfs.sync.protocol import HISTORY_DAYS, digest

_PACK_BYTES = 1 << 20
_PACK_CONTENTS = 2000  # erasing one moves the rows of all the others
ROW_BYTES = 128
"""What a row adds to a project's usage, so that empty files are not free."""
_FILE_ROWS = 3  # a file has its own row, and a row of `contents` for its path and for its bytes
PURGE_BYTES = 1 << 20
"""How far past its quota a purge may take a project."""
_HEADER = b"KFR\x01"
_READERS = 8

_PLACES = select(contents.c.hash, contents.c.pack, contents.c.start, contents.c.size, packs.c.encrypted).join_from(
    contents, packs, packs.c.id == contents.c.pack
)
_PLACES_BY_HASH = _PLACES.where(
    contents.c.project == bindparam("project"), contents.c.hash.in_(bindparam("hashes", expanding=True))
)
_DAMAGED_PACKS = select(packs.c.id).where(packs.c.project == bindparam("project"), packs.c.damaged)

UPLOAD_SECONDS = 3600
"""How long an upload is kept while it waits for its commit."""
_SMALL_PACKS_WORTH_JOINING = 16
_PACKS_AT_ONCE = 256
_OWNERS_AT_ONCE = 100
_MOVE = (
    update(contents)
    .where(contents.c.project == bindparam("of"), contents.c.hash == bindparam("moved"))
    .values(pack=bindparam("to"), start=bindparam("at"))
)


class Place(NamedTuple):
    """Where a content is. `start` and `size` are within its pack's decompressed bytes."""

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
        """Those of the hashes that the project lacks, or has only in a damaged pack, each once."""
        with self.database.reading() as connection:
            held = _sound_places(connection, project, hashes)
        return [hash for hash in dict.fromkeys(hashes) if hash not in held]

    def places(self, project: str, hashes: Sequence[str]) -> dict[str, Place]:
        with self.database.reading() as connection:
            return find_places(connection, project, hashes)

    def add(self, project: str, verified: Mapping[str, bytes]) -> None:
        """Stores contents as one pack, durably.

        Until a commit names them they are uploads, which are collected in time.
        """
        row, placed = self.write_pack(project, verified)
        try:
            with self.database.writing() as connection:
                register(connection, lock_project(connection, project), row, placed)
        except (RefusedError, NotFoundError):
            self.discard(row)
            raise

    def discard(self, pack: Mapping[str, Any]) -> None:
        """Deletes the object of a pack whose row was certainly never committed."""
        self.blobs.delete(f"{REPLICAS}/{pack['id']}")

    def read(self, project: str, wanted: Iterable[Place]) -> dict[str, bytes]:
        """Reads contents from their places. Those that are damaged, or have been erased meanwhile, are left out."""
        found = dict[str, bytes]()
        waiting = list(wanted)
        while waiting:
            found |= self._read(project, waiting)
            lost = [place for place in waiting if place.hash not in found]
            # The collector may have moved a content after its row was read and before its pack was.
            waiting = list(self.places(project, [place.hash for place in lost]).values()) if lost else []
            if stuck := set(waiting) & set(lost):
                self._mark({place.pack for place in stuck}, damaged=True)
                waiting = [place for place in waiting if place not in stuck]
        return found

    def verify(self, project: str, *, every_pack: bool = False) -> dict[str, str]:
        """Reads the packs that are marked as damaged, or every pack, and corrects their marks.

        Returns the contents that cannot be read, each with its pack.
        """
        with self.database.reading() as connection:
            marked = set(connection.scalars(_DAMAGED_PACKS, {"project": project}))
            every = select(packs.c.id).where(packs.c.project == project)
            chosen = connection.scalars(every).all() if every_pack else [*marked]
        lost: dict[str, str] = {}
        for start in range(0, len(chosen), _READERS):
            some = chosen[start : start + _READERS]
            with self.database.reading() as connection:
                wanted = [Place(*row) for row in connection.execute(_PLACES.where(contents.c.pack.in_(some)))]
            found = self.read(project, wanted)
            unread = {place for place in wanted if place.hash not in found}
            still = self.places(project, [place.hash for place in unread])  # the others were erased or repaired
            lost |= {place.hash: place.pack for place in unread.intersection(still.values())}
        if healed := marked - {*lost.values()}:
            self._mark(healed, damaged=False)
        return lost

    def get(self, project: str, hashes: Sequence[str]) -> dict[str, bytes]:
        """Reads contents by hash. Those that the project lacks are left out."""
        return self.read(project, self.places(project, hashes).values())

    def write_pack(
        self, project: str, batch: Mapping[str, bytes], owner: str = PROJECT
    ) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Stores a pack, and returns the rows for it and for its contents. Call this outside any transaction."""
        pack = secrets.token_hex(16)
        rows = []
        size = 0
        for hash, data in batch.items():
            rows.append(
                {"project": project, "hash": hash, "pack": pack, "start": size, "size": len(data), "owner": owner}
            )
            size += len(data)
        body = zstandard.ZstdCompressor(1, write_checksum=True).compress(b"".join(batch.values()))
        if cipher := self._cipher(project, pack, self.keys.encrypting):
            body = cipher.seal(0, _HEADER, body)
        self.blobs.put(f"{REPLICAS}/{pack}", [_HEADER, body])
        checksum = digest(_HEADER + body)
        row = {"id": pack, "project": project, "owner": owner, "size": size, "dirty": False, "damaged": False}
        return {**row, "encrypted": bool(cipher), "checksum": checksum}, rows

    def _mark(self, ids: set[str], *, damaged: bool) -> None:
        with self.database.reading() as connection:
            others = select(packs.c.id).where(packs.c.damaged != damaged)
            due = [id for some in in_batches([*ids]) for id in connection.scalars(others.where(packs.c.id.in_(some)))]
        if due:
            check_bound(self.database, self.blobs)  # a store that is wrong or not mounted lacks every pack
            with self.database.writing() as connection:
                for some in in_batches(due):
                    connection.execute(update(packs).where(packs.c.id.in_(some)).values(damaged=damaged))

    def _read(self, project: str, wanted: list[Place]) -> dict[str, bytes]:
        by_pack: dict[str, list[Place]] = {}
        for place in wanted:
            by_pack.setdefault(place.pack, []).append(place)

        def cut(members: list[Place]) -> list[tuple[str, bytes]]:
            data = self._read_pack(project, members[0].pack, members[0].encrypted)
            pieces = ((hash, data[start : start + size]) for hash, _, start, size, _ in members)
            return [(hash, piece) for hash, piece in pieces if digest(piece) == hash]

        with ThreadPoolExecutor(_READERS) as readers:
            groups = by_pack.values()
            pieces = readers.map(cut, groups) if len(groups) > 2 else map(cut, groups)
            return {hash: data for piece in pieces for hash, data in piece}

    def _read_pack(self, project: str, pack: str, encrypted: bool) -> bytes:
        """Empty if the pack is missing or damaged. A store that is out of reach raises, and never counts as damage."""
        try:
            stored = memoryview(self.blobs.get(f"{REPLICAS}/{pack}"))
        except FileNotFoundError:
            return b""
        body = stored[len(_HEADER) :]
        cipher = self._cipher(project, pack, encrypted)
        frame = cipher.open(0, _HEADER, body) if cipher else body
        return (_decompressed(frame) or b"") if frame and stored[: len(_HEADER)] == _HEADER else b""

    def _cipher(self, project: str, pack: str, encrypted: bool) -> PackCipher | None:
        # The project stands in for an owner. The slash keeps it apart from the owners of disks, whose ids have none.
        return self.keys.for_pack(f"project/{project}" if encrypted else None, pack)


class Collector:
    """Collects the garbage of projects. Any number of collectors may run at once, on any servers."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._database = contents.database

    def collect_all(self, grace: float = UPLOAD_SECONDS, *, dry_run: bool = False) -> Collected:
        """Deletes the objects that a crash left without a row, and collects every project."""
        database = self._database
        blobs = self._contents.blobs
        check_bound(database, blobs)
        with database.reading() as connection:
            every = connection.scalars(select(packs.c.project).distinct()).all()
        strays = unnamed_objects(database, blobs, REPLICAS, packs.c.id)
        report = Collected(objects_deleted=len(strays))
        if not dry_run:
            delete_objects(database, blobs, REPLICAS, strays)
        for project in every:
            if dry_run:
                with database.reading() as connection:
                    unused = _unused(connection, project, time.time() - grace)
            else:
                unused = self.collect(project, grace)
            report.contents_deleted += len(unused)
            report.bytes_freed += sum(row.size for row in unused)
        damaged = select(projects).where(projects.c.id.in_(select(packs.c.project).where(packs.c.damaged)))
        with database.reading() as connection:
            names = [project_of(row).name for row in connection.execute(damaged)]
        report.problems = [f"{name} has damaged objects, which stay. Run `keepfs admin fsck`." for name in names]
        return report

    def collect(self, project: str, grace: float = UPLOAD_SECONDS) -> Sequence[Any]:
        """Drops a project's unused contents, joins its small packs, and encrypts its plain ones if encryption is on.

        Returns the rows of the contents that were dropped.
        """
        mine = (packs.c.project == project) & ~packs.c.damaged
        due = time.time() - grace
        with self._database.reading() as connection:  # this looks at every content, so it holds no lock
            whose = sorted({row.owner for row in _unused(connection, project, due)})
        dropped: list[Any] = []
        for some in in_batches(whose, _OWNERS_AT_ONCE):
            with self._database.writing() as connection:
                dropped += drop_unused(connection, project, due, some) if _lock(connection, project) else []
        with self._database.writing() as connection:
            if _lock(connection, project):
                connection.execute(delete(history).where(history.c.project == project, history.c.ended < oldest_kept()))
            else:  # a user's commit may have crossed with the deletion
                for table in (owners, files, history, contents):
                    connection.execute(delete(table).where(table.c.project == project))
                connection.execute(update(packs).where(packs.c.project == project).values(dirty=True))
            small = _small_packs(project, PROJECT)
            if connection.execute(select(func.count()).where(small)).scalar_one() >= _SMALL_PACKS_WORTH_JOINING:
                connection.execute(update(packs).where(small).values(dirty=True))
            if self._contents.keys.encrypting:
                connection.execute(update(packs).where(mine, ~packs.c.encrypted).values(dirty=True))
        self.rewrite(project)
        return dropped

    def join(self, project: str, owner: str) -> None:
        """Joins a user's small packs, so that a server which has not seen them yet reads few objects."""
        with self._database.writing() as connection:
            if _lock(connection, project):
                drop_unused(connection, project, 0, [owner])
                connection.execute(update(packs).where(_small_packs(project, owner)).values(dirty=True))
        self.rewrite(project, [owner])

    def rewrite_all(self) -> None:
        """Finishes the rewriting that a crash or a backup has held up."""
        with self._database.reading() as connection:
            waiting = connection.scalars(select(packs.c.project).where(packs.c.dirty).distinct()).all()
        for project in waiting:
            self.rewrite(project)

    def rewrite(self, project: str, whose: Collection[str] | None = None) -> None:
        """Copies the contents in use out of the dirty packs, of some owners or of all, and deletes those packs.

        It does nothing during a backup. A damaged pack stays dirty until its contents are repaired or given up.
        """
        with self._database.reading() as connection:
            waiting = set(connection.scalars(select(packs.c.owner).where(packs.c.project == project, packs.c.dirty)))
        for owner in sorted(waiting if whose is None else waiting.intersection(whose)):
            self._rewrite(project, owner)

    def _rewrite(self, project: str, owner: str) -> None:
        dirty = select(packs.c.id).where(packs.c.project == project, packs.c.dirty, packs.c.owner == owner)
        dirty = dirty.order_by(packs.c.id)
        after = ""
        while True:
            with self._database.reading() as connection:
                old = connection.scalars(dirty.where(packs.c.id > after).limit(_PACKS_AT_ONCE)).all()
                if not old or is_being_copied(connection):
                    return
                query = _PLACES.where(packs.c.id.in_(old)).order_by(*contents.c["owner", "pack", "start"])
                kept = [Place(*row) for row in connection.execute(query)]
            for batch in in_packs(self._read(project, kept)):
                self._move(project, owner, batch, old)
            # A pack that was written just now may be dirty too, and sorts anywhere.
            after = "" if self._delete_emptied(project, old) else old[-1]

    def _read(self, project: str, kept: list[Place]) -> Iterator[tuple[str, bytes]]:
        """Yields each hash with its content, reading only a few packs' worth at a time."""
        batch, size = [], 0
        for place in kept:
            batch.append(place)
            size += place.size
            if size >= 8 * _PACK_BYTES or place is kept[-1]:
                found = self._contents.read(project, batch)
                yield from ((each.hash, found[each.hash]) for each in batch if each.hash in found)
                batch, size = [], 0

    def _move(self, project: str, owner: str, batch: dict[str, bytes], old: Sequence[str]) -> None:
        pack, placed = self._contents.write_pack(project, batch, owner)
        with self._database.writing() as connection:
            _lock(connection, project)
            still = set(connection.scalars(select(contents.c.hash).where(contents.c.pack.in_(old))))
            moves = [_move_of(row) for row in placed if row["hash"] in still]
            connection.execute(insert(packs), {**pack, "dirty": len(moves) < len(placed)})
            if moves:
                run_for_each(connection, _MOVE, moves)

    def _delete_emptied(self, project: str, old: Sequence[str]) -> bool:
        """Returns whether any of these dirty packs is gone now.

        One that is damaged cannot be rewritten, and parts of a purged text may still be legible in it. So in a project
        that has had a purge, its object is deleted all the same.
        """
        with self._database.writing() as connection:
            named = set(connection.scalars(select(contents.c.pack).where(contents.c.pack.in_(old)).distinct()))
            empty = set(old) - named
            connection.execute(delete(packs).where(packs.c.id.in_(empty)))
            unreadable = set[str]()
            if named and connection.scalar(select(projects.c.purged).where(projects.c.id == project)):
                unreadable = named.intersection(connection.scalars(_DAMAGED_PACKS, {"project": project}))
        delete_objects(self._database, self._contents.blobs, REPLICAS, empty | unreadable)
        return bool(empty)


def find_places(connection: Connection, project: str, hashes: Sequence[str]) -> dict[str, Place]:
    batches = (
        connection.execute(_PLACES_BY_HASH, {"project": project, "hashes": batch}) for batch in in_batches(hashes)
    )
    return {row[0]: Place(*row) for rows in batches for row in rows}


def is_intact(stored: bytes, checksum: str | None, encrypted: bool) -> bool:
    """Whether a pack's object is as it was written, as far as that can be told without a key."""
    if checksum:
        return digest(stored) == checksum
    return stored.startswith(_HEADER) and (encrypted or _decompressed(stored[len(_HEADER) :]) is not None)


def lock_project(connection: Connection, project: str) -> Any:
    """Locks a project, and returns its row. Every change does this first, except a user's usual commit."""
    if not (row := connection.execute(select(projects).where(projects.c.id == project).with_for_update()).first()):
        raise NotFoundError("The project was deleted.")
    return row


def usage(hash: Any, size: Any) -> int:
    """What a file counts against the quota. A deleted file, which has no hash, keeps only one row."""
    return int(size) + ROW_BYTES * (_FILE_ROWS if hash else 1)


def over_quota(project: Any) -> RefusedError:
    name = project_of(project).name
    return RefusedError(
        f"Refused: this would take {name} past its quota of {format_size(project.quota)}. Delete files, or have an "
        f"admin run `keepfs team project {name} --quota SIZE`.",
        "quota",
    )


def in_packs(items: Iterable[tuple[str, bytes]]) -> Iterator[dict[str, bytes]]:
    """Groups contents by hash into batches of about one pack."""
    batch, size = {}, 0
    for hash, data in items:
        batch[hash] = data
        size += len(data)
        if size >= _PACK_BYTES or len(batch) >= _PACK_CONTENTS:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


def register(connection: Connection, project: Any, pack: dict[str, Any], placed: list[dict[str, Any]]) -> None:
    """Adds the rows of a new pack to a locked project, or refuses if the project has no room for it."""
    hashes = [row["hash"] for row in placed]
    held = find_places(connection, project.id, hashes)
    repaired = held.keys() - _sound_places(connection, project.id, hashes).keys()
    now = time.time()
    new = insert_new(connection, [{**row, "uploaded": now} for row in placed if row["hash"] not in held])
    # Twice the quota leaves room to replace every file, since the old content stays until the commit.
    stored = project.stored + stored_by(new)
    if new and stored > 2 * max(project.quota, project.used) + PURGE_BYTES:
        raise over_quota(project)
    connection.execute(insert(packs), {**pack, "dirty": len(new) + len(repaired) < len(placed)})
    if repaired:
        connection.execute(_MOVE, [_move_of(row) for row in placed if row["hash"] in repaired])
        _mark_dirty(connection, {held[hash].pack for hash in repaired})
    connection.execute(update(projects).where(projects.c.id == project.id).values(stored=stored))


def insert_new(connection: Connection, placed: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Adds rows to `contents`, and returns those that it lacked. Their order keeps two writers from a deadlock."""
    rows = sorted(placed, key=lambda row: row["hash"])
    added = set(connection.scalars(_insert_new(connection.dialect), rows)) if rows else set()
    return [row for row in placed if row["hash"] in added]


def insert_if_all_new(connection: Connection, placed: Sequence[dict[str, Any]]) -> bool:
    """As `insert_new`, and quicker, for a caller that undoes its transaction unless it lacked them all."""
    rows = sorted(placed, key=lambda row: row["hash"])
    return insert_all(connection, upsert(connection.dialect, contents), rows) == len(rows)


@lru_cache(16)
def _insert_new(dialect: Dialect) -> Any:
    return upsert(dialect, contents).returning(contents.c.hash)


def stored_by(placed: Iterable[Mapping[str, Any]]) -> int:
    return sum(row["size"] + ROW_BYTES for row in placed)


def name(connection: Connection, project: str, owner: str, hashes: Sequence[str]) -> None:
    """Notes that these contents of a locked project are uploads no longer, but an owner's."""
    for some in in_batches(hashes):
        named = (contents.c.project == project, contents.c.hash.in_(some))
        connection.execute(update(contents).where(*named).values(uploaded=None, owner=owner))


def oldest_kept() -> float:
    """The time before which a deleted or replaced version is no longer kept."""
    return time.time() - HISTORY_DAYS * 86400


def drop_unused(connection: Connection, project: str, uploaded_before: float, whose: Collection[str]) -> list[Any]:
    """Drops these owners' contents of a locked project that no file or history uses, and returns their rows.

    An upload that no commit has named is the project's, and is dropped only if it came by `uploaded_before`.
    """
    unused: list[Any] = []
    for some in in_batches([*whose]):
        unused += _unused(connection, project, uploaded_before, some)
        ended = (history.c.project == project, history.c.owner.in_(some), history.c.ended < oldest_kept())
        connection.execute(delete(history).where(*ended))
    drop(connection, project, unused)
    return unused


def owners_of_packs(connection: Connection, ids: Collection[str]) -> set[str]:
    found = (connection.scalars(select(packs.c.owner).where(packs.c.id.in_(some))) for some in in_batches([*ids]))
    return {owner for some in found for owner in some}


def drop(connection: Connection, project: str, rows: Sequence[Any]) -> None:
    """Deletes these rows of a locked project's contents, and marks their packs as dirty."""
    for hashes in in_batches([row.hash for row in rows]):
        connection.execute(delete(contents).where(contents.c.project == project, contents.c.hash.in_(hashes)))
    _mark_dirty(connection, {row.pack for row in rows})
    if freed := sum(row.size + ROW_BYTES for row in rows):
        connection.execute(update(projects).where(projects.c.id == project).values(stored=projects.c.stored - freed))


def _unused(
    connection: Connection, project: str, uploaded_before: float, whose: Sequence[str] | None = None
) -> Sequence[Any]:
    """It is one statement, and so sees a user's commit whole or not at all."""
    values = {"of": project, "oldest": oldest_kept(), "before": uploaded_before, "whose": whose}
    return connection.execute(_unused_query(of_some=whose is not None), values).all()


@lru_cache(2)
def _unused_query(*, of_some: bool) -> Any:
    project = bindparam("of", type_=contents.c.project.type)
    live = (files.c.project == project, files.c.hash.is_not(None))
    kept = (history.c.project == project, history.c.ended >= bindparam("oldest"))
    uses = [
        exists().where(*rows, column == contents.c.hash)
        for rows, table in ((live, files), (kept, history))
        for column in (table.c.key, table.c.hash)
    ]
    own = (owners.c.project == project, owners.c.owner == contents.c.owner)
    uses.append(exists().where(*own, owners.c.vectors == contents.c.hash))
    is_due = or_(contents.c.uploaded.is_(None), contents.c.uploaded <= bindparam("before"))
    only = [contents.c.owner.in_(bindparam("whose", expanding=True))] if of_some else []
    due = select(*contents.c["hash", "pack", "size", "owner"]).where(contents.c.project == project, is_due, *only)
    return due.where(*(~use for use in uses))


def _small_packs(project: str, owner: str) -> Any:
    return (
        (packs.c.project == project) & ~packs.c.damaged & (packs.c.owner == owner) & (packs.c.size < _PACK_BYTES // 16)
    )


def _sound_places(connection: Connection, project: str, hashes: Sequence[str]) -> dict[str, Place]:
    damaged = set(connection.scalars(_DAMAGED_PACKS, {"project": project}))
    return {hash: at for hash, at in find_places(connection, project, hashes).items() if at.pack not in damaged}


def _move_of(row: Mapping[str, Any]) -> dict[str, Any]:
    return {"of": row["project"], "moved": row["hash"], "to": row["pack"], "at": row["start"]}


def _mark_dirty(connection: Connection, ids: set[str]) -> None:
    for some in in_batches([*ids]):
        connection.execute(update(packs).where(packs.c.id.in_(some)).values(dirty=True))


def _decompressed(frame: bytes | memoryview) -> bytes | None:
    """Damage may make a frame's header claim any size, so this takes only the memory that its blocks fill."""
    with suppress(zstandard.ZstdError):
        stream = zstandard.ZstdDecompressor().decompressobj()
        data = stream.decompress(frame)
        return data if stream.eof else None
    return None


def _lock(connection: Connection, project: str) -> bool:
    """Locks a project, unless it was deleted."""
    try:
        return bool(lock_project(connection, project))
    except NotFoundError:
        return False
