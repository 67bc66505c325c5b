"""Copies an installation to another database and chunk store while it is in use. A backup is a copy in a folder.

The target takes all rows in one transaction, which commits only once the objects that they name are there too. So a
copy that is cut short leaves the previous copy whole. A repeated copy moves only the new objects.
"""

from __future__ import annotations

import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from keepfs.errors import InvalidInputError, KeepfsError, NotFoundError, StorageError
from keepfs.server.storage import duties, tables
from keepfs.server.storage.blobs import PACKS, REPLICAS, Blobs, is_word
from keepfs.server.storage.database import Database, allow_long_pauses, in_batches, streamed
from keepfs.server.storage.installation import (
    COPIED,
    MARKS,
    bind_copy,
    check_bound,
    check_is_copy,
    live_servers,
    marked_id,
    note_origin,
    open_blobs,
    open_database,
    origin_of,
    storage_errors,
    this_installation,
)
from keepfs.server.storage.ledger import NO_LEASE
from keepfs.server.storage.tables import disks, enroll_tokens, enrollments, installation, packs
from keepfs.server.teams import access_log
from keepfs.server.teams.access_log import AccessLog
from keepfs.server.teams.contents import is_intact
from keepfs.server.teams.keys import active_keys, open_invitations
from keepfs.server.teams.roster import ADMIN, Invitation, Key
from keepfs.server.teams.tables import contents, members
from keepfs.server.teams.tables import packs as replica_packs

Progress = Callable[[str, int, int | None], None]
_NOT_COPIED = (installation, tables.duties, tables.servers)
"""The tables that describe one installation and its processes. The target keeps its own."""
_OBJECT_IDS = {PACKS: select(packs.c.id).where(packs.c.data.is_(None)), REPLICAS: select(contents.c.pack).distinct()}
"""For each kind of object, the query for the ids that the database names."""
_ROWS_AT_ONCE = 500
_THREADS = 4
_WAIT_SECONDS = 600


class Place(NamedTuple):
    database: str
    chunks: str

    @classmethod
    def of_folder(cls, folder: Path) -> Place:
        """The database and the chunk store in a backup, which is laid out like a server's `data_dir`."""
        return cls(str(folder / "keepfs.db"), str(folder / "chunks"))


@dataclass
class Copied:
    rows: int = 0
    objects_copied: int = 0
    bytes_copied: int = 0
    complete: bool = False
    """True if no server was running. The copy then lacks nothing, and mounts can carry on from it."""
    missing: list[str] = field(default_factory=list)
    """Objects that the source had lost, and objects of teams that were damaged there."""


class Restored(NamedTuple):
    copied: Copied
    access_changes: int | None
    """How many changes of access since the backup were made again. None if they are not known."""
    keys: list[Key]
    invitations: list[Invitation]
    admins: list[str]
    """Each as TEAM/NAME."""


def back_up(source: Place, folder: Path, progress: Progress) -> Copied:
    target = Place.of_folder(folder)
    with storage_errors():
        if folder.exists() and not Path(target.database).exists() and any(folder.iterdir()):
            raise InvalidInputError(f"{folder} is neither empty nor a backup. Give another folder.")
    report = copy(source, target, progress, keep_sessions=False)
    with storage_errors():
        note_origin(open_blobs(target.chunks), source.chunks)
    return report


def restore(
    folder: Path, target: Place, progress: Progress, *, old_database: str | None = None, old_chunks: str | None = None
) -> Restored:
    """Copies a backup into `target`. The backup is only read: an older schema is migrated in a scratch copy.

    Access that has changed since is changed again, if the original's database or chunk store can still tell.
    """
    backup = Place.of_folder(folder)
    with storage_errors(), tempfile.TemporaryDirectory(prefix="keepfs-restore-") as scratch:
        if not Path(backup.database).is_file():
            raise NotFoundError(f"{folder} is not a backup: it has no keepfs.db.")
        database = f"{scratch}/keepfs.db"
        _copy_sqlite(Path(backup.database), database)
        with _opened(backup._replace(database=database), create=True) as (copied, blobs):
            check_bound(copied, blobs)
            later = _later_changes(this_installation(copied).source, origin_of(blobs), old_database, old_chunks)
        report = copy(backup._replace(database=database), target, progress, keep_sessions=False)
        with _opened(target, create=False) as (restored, blobs):
            made = AccessLog(restored, blobs).catch_up(later)
            with restored.reading() as connection:
                live = active_keys(connection), open_invitations(connection)
                admins = connection.execute(select(members).where(members.c.role == ADMIN)).all()
    named = sorted(f"{row.team}/{row.name}" for row in admins)
    return Restored(report, None if later is None else made, *live, named)


def _later_changes(
    original: str | None, origin: str | None, old_database: str | None, old_chunks: str | None
) -> dict[str, str] | None:
    """The changes of access that what is left of the original has. None if nothing of it is found."""
    found = []
    if old_database:
        with closing(open_database(old_database, create=False)) as database:
            if not (row := this_installation(database)) or row.id != original:
                raise InvalidInputError("--old-database is not the one that this backup was made from.")
            found.append(access_log.in_database(database))
    if old_chunks:
        if marked_id(blobs := open_blobs(old_chunks)) != original or not original:
            raise InvalidInputError("--old-chunks is not the chunk store that this backup was made from.")
        found.append(access_log.in_chunk_store(blobs))
    elif origin:
        with suppress(OSError, KeepfsError):  # its loss may be the reason for the restore
            if marked_id(blobs := open_blobs(origin)) == original:
                found.append(access_log.in_chunk_store(blobs))
    return {id: body for changes in found for id, body in changes.items()} if found else None


def copy(source: Place, target: Place, progress: Progress, *, keep_sessions: bool = True) -> Copied:
    """Copies every row and object. Encrypted data is copied as it is, so no key is needed.

    Tokens, enrollments and leases are kept only if `keep_sessions` is set and no server is running.
    """
    with storage_errors(), _opened(source, create=False) as (database, blobs):
        check_bound(database, blobs)
        with _opened(target, create=True) as (to_database, to_blobs):
            bind_copy(to_database, to_blobs, this_installation(database).id)
            with duties.turn(database, duties.COPY, _WAIT_SECONDS):
                objects = _ObjectCopier(database, blobs, to_blobs, progress)
                objects.copy_new()  # copies most objects before any transaction is open
                report = objects.report
                report.complete = keep_sessions and not live_servers(database)
                with to_database.writing() as connection:
                    _replace_rows(database, connection, report, progress)
                    objects.copy_new()
                    named = _named_objects(connection)
                    if not report.complete or live_servers(database):
                        report.complete = False
                        _end_sessions(connection)
            objects.finish(named)
    return report


class _ObjectCopier:
    def __init__(self, database: Database, source: Blobs, target: Blobs, progress: Progress) -> None:
        self._database = database
        self._source = source
        self._target = target
        self._progress = progress
        self._copied = _object_names(target)
        self._listed = set[str]()
        self.report = Copied()

    def copy_new(self) -> None:
        self._listed = _object_names(self._source)
        new = sorted(self._listed - self._copied)
        with ThreadPoolExecutor(_THREADS) as pool:
            for batch in in_batches(new):
                for name, size in zip(batch, pool.map(self._copy_one, batch), strict=True):
                    if size is not None:
                        self._copied.add(name)
                        self.report.objects_copied += 1
                        self.report.bytes_copied += size
                    self._progress("objects", self.report.objects_copied, None)

    def finish(self, named: set[str]) -> None:
        """Reports the objects that are missing, and deletes from the target those that the source has collected.

        An object that rows still name stays even if the source has lost it, since this may be the only copy.
        """
        self.report.missing = sorted(named - self._copied)
        for name in self._copied - self._listed - named:
            self._target.delete(name)

    def _copy_one(self, name: str) -> int | None:
        """Returns the object's size, or None if it has gone from the source or is damaged there."""
        with suppress(FileNotFoundError):
            data = self._source.get(name)
            if self._is_intact(name, data):
                self._target.put(name, [data])
                return len(data)
        return None

    def _is_intact(self, name: str, data: bytes) -> bool:
        """Checks an object of a team. An object is never copied twice, so a damaged one would stay in the backup."""
        kind, _, id = name.partition("/")
        if kind != REPLICAS:
            return True
        with self._database.reading() as connection:
            row = connection.execute(select(replica_packs).where(replica_packs.c.id == id)).first()
        return not row or is_intact(data, row.checksum, row.encrypted)


def _object_names(blobs: Blobs) -> set[str]:
    listed = (name for kind in blobs.kinds() for name, _ in blobs.list(kind))
    return {name for name in listed if name not in MARKS and is_word(name.partition("/")[2])}


def _replace_rows(source: Database, target: Connection, report: Copied, progress: Progress) -> None:
    copied = [table for table in tables.metadata.sorted_tables if table not in _NOT_COPIED]
    with source.reading() as connection:
        allow_long_pauses(connection)
        allow_long_pauses(target)
        origin = connection.execute(select(installation)).one()
        check_is_copy(target.execute(select(installation).with_for_update()).one(), origin.id)
        target.execute(update(installation).values(state=COPIED, root_key=origin.root_key))
        for table in reversed(copied):
            target.execute(delete(table))
        for table in copied:
            rows = streamed(connection, select(table))
            while batch := [row._asdict() for row in islice(rows, _ROWS_AT_ONCE)]:
                target.execute(insert(table), batch)
                report.rows += len(batch)
                progress("rows", report.rows, None)


def _named_objects(connection: Connection) -> set[str]:
    return {f"{kind}/{name}" for kind, query in _OBJECT_IDS.items() for name in connection.scalars(query)}


def _end_sessions(connection: Connection) -> None:
    """Voids the copy's tokens, enrollments and leases.

    The copy is behind what mounts have seen, and a token in it may have been spent or revoked since.
    """
    connection.execute(delete(enroll_tokens))
    connection.execute(delete(enrollments))
    connection.execute(update(disks).values(**NO_LEASE, fence=disks.c.fence + 1))


@contextmanager
def _opened(place: Place, *, create: bool) -> Iterator[tuple[Database, Blobs]]:
    blobs = open_blobs(place.chunks)
    with closing(open_database(place.database, create=create)) as database:
        yield database, blobs


def _copy_sqlite(path: Path, to: str) -> None:
    # With no -wal file, nobody has the database open. Then `immutable` lets it be read from read-only media.
    mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
    try:
        source = sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)
        with closing(source), closing(sqlite3.connect(to)) as target:
            source.backup(target)
            target.execute("UPDATE duties SET until = 0")
            target.commit()
    except sqlite3.Error as error:
        raise StorageError(f"Cannot read the backup's database {path}: {error}.") from None
