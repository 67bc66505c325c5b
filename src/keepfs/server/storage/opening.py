"""From the operator's two URLs to a database and a chunk store that are ready for use."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from keepfs.errors import InvalidInputError, KeepfsError, NotFoundError, StorageError
from keepfs.extras import missing_extra
from keepfs.server.storage.binding import bind, check_bound
from keepfs.server.storage.blobs import Blobs, FolderBlobs
from keepfs.server.storage.database import Database
from keepfs.server.storage.keys import unlock
from keepfs.server.storage.packs import Packs
from keepfs.server.storage.schema import check_current, migrate


def open_storage(
    database_url: str, chunks_url: str, encryption_key: str | None = None, *, create: bool = True
) -> tuple[Database, Blobs, Packs]:
    """Migrates the tables, and refuses a database, a store and a key that do not belong together.

    Without `create`, as for an operator's command, it starts nothing: no installation, migration or encryption.
    """
    with storage_errors():
        blobs, database = open_blobs(chunks_url), open_database(database_url, create=create)
        try:
            (bind if create else check_bound)(database, blobs)
            return database, blobs, Packs(database, blobs, unlock(database, encryption_key, may_start=create))
        except BaseException:
            database.close()
            raise


def open_database(url: str, *, create: bool = True) -> Database:
    """`postgresql://...`, `sqlite:///PATH`, or a path."""
    database = Database(_checked_database_url(url, create))
    try:
        (migrate if create else check_current)(database)
    except BaseException:
        database.close()
        raise
    return database


def open_blobs(url: str) -> Blobs:
    """`s3://BUCKET[/PREFIX][?endpoint=URL&region=NAME]`, `file:///PATH`, or a path."""
    if url and "://" not in url:
        return FolderBlobs(url)
    with suppress(ValueError):
        parts = urlsplit(url)
        options = dict(parse_qsl(parts.query))
        if parts.scheme == "file" and not parts.netloc and parts.path:
            return FolderBlobs(unquote(parts.path))
        if parts.scheme == "s3" and parts.netloc and "@" not in parts.netloc and {"endpoint", "region"} >= {*options}:
            _need("boto3", "s3")
            from keepfs.server.storage.s3 import S3Blobs

            return S3Blobs(parts.netloc, unquote(parts.path).strip("/"), **options)
    raise InvalidInputError(
        "Give the chunk store as a folder, or as s3://BUCKET[/PREFIX][?endpoint=URL&region=NAME]. "
        "Credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
    )


@contextmanager
def storage_errors() -> Iterator[None]:
    """Says which of the two failed, without the statement or its values."""
    try:
        yield
    except SQLAlchemyError as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")
        raise StorageError(f"The database failed: {cause}. Check its URL, and that it runs and has room.") from error
    except OSError as error:
        cause = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part).rstrip(".")
        raise StorageError(f"Storage failed: {cause}. Check that it exists, has room, and may be written.") from error


def _checked_database_url(url: str, create: bool) -> str:
    with suppress(ArgumentError, ValueError):
        path = url
        if "://" in url:
            parsed = make_url(url)
            if parsed.get_backend_name() in ("postgres", "postgresql"):
                _need("psycopg", "postgres")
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


def _need(module: str, extra: str) -> None:
    if not find_spec(module):
        raise KeepfsError(missing_extra(extra, "This"))
