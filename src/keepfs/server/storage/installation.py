"""An installation is a database and a chunk store that belong together. This opens the two, and checks that they do.

The garbage collector deletes every object that the database does not name, so with the wrong database it would delete
everything. Hence both hold the same random id. The store also holds the time of the last collection, which gives away a
database that was put back to an earlier state.
"""

from __future__ import annotations

import json
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from sqlalchemy import insert, make_url, select, text, update
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, NotFoundError, StorageError
from keepfs.extras import missing_extra
from keepfs.model.fields import check_version
from keepfs.server.storage.blobs import PACKS, REPLICAS, Blobs, FolderBlobs
from keepfs.server.storage.database import Database, cause_of, check_current, migrate, parse_url
from keepfs.server.storage.duties import last_collection
from keepfs.server.storage.keys import unlock
from keepfs.server.storage.packs import Packs
from keepfs.server.storage.tables import installation, servers

T = TypeVar("T")
MARK = "meta/installation"
_COLLECTED = "meta/collection"
_ORIGIN = "meta/origin"
MARKS = (MARK, _COLLECTED, _ORIGIN)
_NEW, _FILLING, COPIED, _READY = "new", "filling", "copied", "ready"
"""The states of an installation. A copy is FILLING until it is first whole, and COPIED until a server starts on it."""

_SILENT_SECONDS = 20
"""A data plane that has not announced itself for this long counts as stopped."""
_S3_OPTIONS = {"endpoint", "region"}


def open_storage(
    database_url: str, chunks_url: str, encryption_key: str | None = None, *, create: bool = True
) -> tuple[Database, Blobs, Packs]:
    """Opens an installation, and refuses a database, a store and a key that do not belong together.

    With `create`, as for a server, it also sets up a new installation, migrates the tables, and turns encryption on if
    a key is given. Without it, as for an admin command, it does none of these.
    """
    with storage_errors():
        blobs = open_blobs(chunks_url)
        database = open_database(database_url, create=create)
        try:
            if create:
                _bind(database, blobs)
            else:
                check_bound(database, blobs)
            return database, blobs, Packs(database, blobs, unlock(database, encryption_key, may_start=create))
        except BaseException:
            database.close()
            raise


def open_database(url: str, *, create: bool = True) -> Database:
    """Opens `postgresql://...`, `sqlite:///PATH` or a path. With `create`, it also makes or migrates the tables."""
    database = Database(_checked_database_url(url, create))
    try:
        if create:
            migrate(database)
        else:
            check_current(database)
    except BaseException:
        database.close()
        raise
    return database


def open_blobs(url: str) -> Blobs:
    """Opens the chunk store at `s3://BUCKET[/PREFIX][?endpoint=URL&region=NAME]`, `file:///PATH` or a path."""
    if url and "://" not in url:
        return FolderBlobs(url)
    with suppress(ValueError):
        parts = urlsplit(url)
        options = dict(parse_qsl(parts.query))
        if parts.scheme == "file" and not parts.netloc and parts.path:
            return FolderBlobs(unquote(parts.path))
        if parts.scheme == "s3" and parts.netloc and "@" not in parts.netloc and set(options) <= _S3_OPTIONS:
            _require_extra("boto3", "s3")
            from keepfs.server.storage.s3 import S3Blobs

            return S3Blobs(parts.netloc, unquote(parts.path).strip("/"), **options)
    raise InvalidInputError(
        "Give the chunk store as a folder, or as s3://BUCKET[/PREFIX][?endpoint=URL&region=NAME]. "
        "Credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
    )


@contextmanager
def storage_errors() -> Iterator[None]:
    """Turns an error of the database or the store into a StorageError that says which failed, and quotes no SQL."""
    try:
        yield
    except SQLAlchemyError as error:
        cause = str(cause_of(error)).partition("\n")[0].rstrip(".")
        raise StorageError(f"The database failed: {cause}. Check its URL, and that it runs and has room.") from error
    except OSError as error:
        cause = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part).rstrip(".")
        raise StorageError(f"Storage failed: {cause}. Check that it exists, has room, and may be written.") from error


def this_installation(database: Database) -> Any:
    """The database's row of `installation`, or None."""
    with database.reading() as connection:
        return connection.execute(select(installation)).first()


def live_servers(database: Database) -> list[str]:
    """The addresses of the data planes that are running."""
    query = select(servers.c.address).where(servers.c.seen > time.time() - _SILENT_SECONDS).distinct()
    with database.reading() as connection:
        return sorted(connection.scalars(query))


def _bind(database: Database, blobs: Blobs) -> None:
    """Ties a new database and store together for a server, or checks a pair that is already tied."""
    if _tie(database, blobs, state=_READY).state == COPIED:
        check_bound(database, blobs)
        with database.writing() as connection:
            connection.execute(update(installation).values(state=_READY))
    check_bound(database, blobs)


def bind_copy(database: Database, blobs: Blobs, source: str) -> None:
    """Prepares the target of a copy, which must be new, or an earlier copy of the installation `source`."""
    row = _tie(database, blobs, state=_FILLING, source=source)
    check_is_copy(row, source)
    _check_mark(blobs, row.id)


def check_is_copy(row: Any, source: str) -> None:
    """Refuses a row of `installation` unless it is a copy of `source` on which no server has run."""
    if row.state == _READY:
        raise ConflictError("A server has run on the target, so it is left alone. Give an empty one.")
    if row.source != source:
        raise ConflictError("The target holds a copy of another installation, and is left alone. Give an empty one.")


def check_bound(database: Database, blobs: Blobs) -> None:
    """Refuses a database that is not this store's, that is an unfinished copy, or that is older than the store."""
    if (row := this_installation(database)) is None or row.state == _NEW:
        raise NotFoundError("No keepfs server has run on this database. Check --database.")
    _check_mark(blobs, row.id)
    if row.state == _FILLING:
        raise StorageError("This database holds a copy that was not finished. Run the same command again.")
    # A collection is noted in the database and then in the store, so the two are read in the opposite order.
    collected = _read_mark(blobs, _COLLECTED, "finished", float) or 0
    if collected > _last_collection(database):
        raise StorageError(
            "The database is older than the chunk store, and could delete files that it does not know. Check "
            f"--database. If you mean to go back, delete the store's object {_COLLECTED} and run `keepfs admin fsck`."
        )


def note_collection(database: Database, blobs: Blobs) -> None:
    """Copies the time of the last collection from the database to the store."""
    _write_mark(blobs, _COLLECTED, finished=_last_collection(database))


def note_origin(backup: Blobs, chunks: str) -> None:
    """Tells a backup where the chunk store of its original is."""
    _write_mark(backup, _ORIGIN, chunks=chunks if "://" in chunks else os.path.abspath(chunks))


def origin_of(backup: Blobs) -> str | None:
    return _read_mark(backup, _ORIGIN, "chunks", str)


def _tie(database: Database, blobs: Blobs, **values: str) -> Any:
    """Gives a new database and its store one id, sets `values`, and returns the row of `installation`.

    A database that is already tied is left as it is. After a crash at any point, the next call finishes the job.
    """
    if (row := this_installation(database)) and row.state != _NEW:
        return row
    with database.writing() as connection:
        if not database.is_sqlite:
            connection.execute(text("LOCK TABLE installation IN EXCLUSIVE MODE"))
        if (own_id := connection.scalar(select(installation.c.id))) is None:
            own_id = secrets.token_hex(16)
            connection.execute(insert(installation).values(id=own_id, state=_NEW))
    # Look for packs before reading the mark: another server of this database writes the mark before any pack.
    has_packs = any(next(blobs.list(kind), None) for kind in (PACKS, REPLICAS))
    marked = marked_id(blobs)
    if marked != own_id and (marked or has_packs):
        raise _foreign_store()
    if marked is None:
        _write_mark(blobs, MARK, installation=own_id)
    with database.writing() as connection:
        connection.execute(update(installation).where(installation.c.state == _NEW).values(values))
    return this_installation(database)


def _check_mark(blobs: Blobs, expected: str) -> None:
    if (marked := marked_id(blobs)) is None:
        raise InvalidInputError("The chunk store is empty, and this database has its chunks elsewhere. Check --chunks.")
    if marked != expected:
        raise _foreign_store()


def _last_collection(database: Database) -> float:
    with database.reading() as connection:
        return last_collection(connection)


def marked_id(blobs: Blobs) -> str | None:
    return _read_mark(blobs, MARK, "installation", str)


def _read_mark(blobs: Blobs, name: str, field: str, kind: Callable[[Any], T]) -> T | None:
    """One field of an object under `meta/`, or None if there is no such object."""
    try:
        mark = json.loads(blobs.get(name))
        check_version("The chunk store", mark["keepfs"])
        return kind(mark[field])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise StorageError(f"The chunk store's object {name} is damaged. docs/runbook.md says what it holds.") from None


def _write_mark(blobs: Blobs, name: str, **fields: object) -> None:
    blobs.put(name, [json.dumps({"keepfs": 1, **fields}).encode()])


def _foreign_store() -> InvalidInputError:
    return InvalidInputError(
        "The chunk store belongs to another database. Check --database, or give this one an empty folder or prefix. "
        "`keepfs admin copy` moves a server's data."
    )


def _checked_database_url(url: str, create: bool) -> str:
    with suppress(ArgumentError, ValueError):
        path = url
        if "://" in url:
            parsed = parse_url(url)
            if parsed.get_backend_name() in ("postgres", "postgresql"):
                _require_extra("psycopg", "postgres")
                return url
            path = (parsed.database or "") if parsed.get_backend_name() == "sqlite" else ""
        if path not in ("", ":memory:"):
            return _sqlite_url(Path(path).absolute(), create)
    raise InvalidInputError("Give the database as a path, or as postgresql://USER:PASSWORD@HOST/NAME.")


def _sqlite_url(path: Path, create: bool) -> str:
    if not path.exists():
        if not create:
            raise NotFoundError(f"There is no database at {path}. Give the same settings as to `keepfs serve`.")
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))  # it will hold keys, and SQLite's own mode is 644
    return make_url("sqlite://").set(database=str(path)).render_as_string()


def _require_extra(module: str, extra: str) -> None:
    if not find_spec(module):
        raise KeepfsError(missing_extra(extra, "This"))
