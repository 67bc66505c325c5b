"""Copy an installation to another database and chunk store, beside its writers. A backup is such a copy, in a folder.

The target takes all rows in one transaction, which ends only once it has their objects. So a repeated copy moves only
new objects, and one that is cut short leaves the last one whole.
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

from keepfs.errors import InvalidInputError, NotFoundError, StorageError
from keepfs.server.storage import duties, tables
from keepfs.server.storage.blobs import Blobs, is_word
from keepfs.server.storage.database import Database, allow_long_pauses, in_batches, streamed
from keepfs.server.storage.installation import (
    COPIED,
    MARKS,
    bind_copy,
    check_bound,
    check_is_copy,
    live_servers,
    open_blobs,
    open_database,
    storage_errors,
    this_installation,
)
from keepfs.server.storage.packs import KIND
from keepfs.server.storage.tables import disks, enroll_tokens, enrollments, installation, packs
from keepfs.server.teams.contents import KIND as REPLICAS
from keepfs.server.teams.tables import packs as replica_packs

Progress = Callable[[str, int, int | None], None]
_OF_THE_PLACE = (installation, tables.duties, tables.servers)
_NAMING = {KIND: select(packs.c.id).where(packs.c.data.is_(None)), REPLICAS: select(replica_packs.c.id)}
_ROWS_AT_ONCE = 500
_THREADS = 4
_WAIT_SECONDS = 600


class Place(NamedTuple):
    database: str
    chunks: str

    @classmethod
    def of_folder(cls, folder: Path) -> Place:
        """Laid out as a server's data_dir is."""
        return cls(str(folder / "keepfs.db"), str(folder / "chunks"))


@dataclass
class Copied:
    rows: int = 0
    objects_copied: int = 0
    bytes_copied: int = 0
    complete: bool = False
    """No server was running, so nothing has happened since, and mounts can go on from the copy."""
    missing: list[str] = field(default_factory=list)
    """Objects that the source had lost."""


def back_up(source: Place, folder: Path, progress: Progress) -> Copied:
    target = Place.of_folder(folder)
    with storage_errors():
        if folder.exists() and not Path(target.database).exists() and any(folder.iterdir()):
            raise InvalidInputError(f"{folder} is neither empty nor a backup. Give another folder.")
    return copy(source, target, progress, may_continue=False)


def restore(folder: Path, target: Place, progress: Progress) -> Copied:
    """The backup is only read: an older one is migrated in a scratch copy."""
    backup = Place.of_folder(folder)
    with storage_errors(), tempfile.TemporaryDirectory(prefix="keepfs-restore-") as scratch:
        if not Path(backup.database).is_file():
            raise NotFoundError(f"{folder} is not a backup: it has no keepfs.db.")
        _copy_sqlite(Path(backup.database), database := f"{scratch}/keepfs.db")
        open_database(database).close()
        return copy(backup._replace(database=database), target, progress, may_continue=False)


def copy(source: Place, target: Place, progress: Progress, *, may_continue: bool = True) -> Copied:
    """Encrypted data is copied as it is, so no key is needed."""
    with storage_errors(), _opened(source, create=False) as (database, blobs):
        check_bound(database, blobs)
        with _opened(target, create=True) as (to_database, to_blobs):
            bind_copy(to_database, to_blobs, this_installation(database).id)
            with duties.turn(database, duties.COPY, _WAIT_SECONDS):
                objects = _Objects(blobs, to_blobs, progress)
                objects.copy_new()  # most of them, before any transaction is open
                report = objects.report
                report.complete = may_continue and not live_servers(database)
                with to_database.writing() as connection:
                    _replace_rows(database, connection, report, progress)
                    objects.copy_new()
                    named = _named_objects(connection)
                    if not report.complete or live_servers(database):
                        report.complete = False
                        _end_sessions(connection)
            objects.finish(named)
    return report


class _Objects:
    def __init__(self, source: Blobs, target: Blobs, progress: Progress) -> None:
        self._source, self._target, self._progress = source, target, progress
        self._copied, self._listed = _names(target), set[str]()
        self.report = Copied()

    def copy_new(self) -> None:
        self._listed = _names(self._source)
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
        """A pack that the source has lost stays in the copy, which may be the only place that has it."""
        self.report.missing = sorted(named - self._copied)
        for name in self._copied - self._listed - named:
            self._target.delete(name)

    def _copy_one(self, name: str) -> int | None:
        with suppress(FileNotFoundError):
            data = self._source.get(name)
            self._target.put(name, [data])
            return len(data)
        return None


def _names(blobs: Blobs) -> set[str]:
    listed = (name for kind in blobs.kinds() for name, _ in blobs.list(kind))
    return {name for name in listed if name not in MARKS and is_word(name.partition("/")[2])}


def _replace_rows(source: Database, target: Connection, report: Copied, progress: Progress) -> None:
    copied = [table for table in tables.metadata.sorted_tables if table not in _OF_THE_PLACE]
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
    return {f"{kind}/{name}" for kind, query in _NAMING.items() for name in connection.scalars(query)}


def _end_sessions(connection: Connection) -> None:
    """The copy is behind what mounts have seen, and a token in it may have been spent or revoked since."""
    connection.execute(delete(enroll_tokens))
    connection.execute(delete(enrollments))
    connection.execute(update(disks).values(session=None, holder=None, lease_until=0, fence=disks.c.fence + 1))


@contextmanager
def _opened(place: Place, *, create: bool) -> Iterator[tuple[Database, Blobs]]:
    blobs = open_blobs(place.chunks)
    with closing(open_database(place.database, create=create)) as database:
        yield database, blobs


def _copy_sqlite(path: Path, to: str) -> None:
    # With no log beside it, nobody has it open, and it can be read even where nothing can be written.
    mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
    try:
        source = sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)
        with closing(source), closing(sqlite3.connect(to)) as target:
            source.backup(target)
            target.execute("UPDATE duties SET until = 0")
            target.commit()
    except sqlite3.Error as error:
        raise StorageError(f"Cannot read the backup's database {path}: {error}.") from None
