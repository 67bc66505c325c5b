"""Bring a database's tables up to date. A migration is `migrations/versions/NNNN_what.py`, and NNNN is its revision."""

from __future__ import annotations

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from keepfs.errors import InvalidInputError, NewerFormatError, NotFoundError, StorageError
from keepfs.server.storage.database import Database

_FOLDER = Path(__file__).with_name("migrations")
VERSION_TABLE = "keepfs_schema"
_LOCK = int.from_bytes(b"keepfs")


def latest_revision() -> str:
    return max(path.name[:4] for path in _FOLDER.glob("versions/[0-9]*.py"))


def revision_of(connection: Connection) -> str | None:
    """None if keepfs has never used this database."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if revision and revision > latest_revision():
        raise NewerFormatError(
            f"The database has schema {revision}, and this keepfs knows up to {latest_revision()}. Upgrade keepfs."
        )
    return revision


def check_current(database: Database) -> None:
    """A command must not change the tables under servers that still run an older keepfs."""
    with database.reading() as connection:
        if (revision := revision_of(connection)) is None:
            raise NotFoundError("No keepfs server has run on this database. Check --database.")
    if revision != latest_revision():
        raise StorageError(
            f"The database has schema {revision}, from an older keepfs. Use that one, or upgrade its servers first."
        )


def migrate(database: Database) -> None:
    """In one transaction, which servers that start together take in turn."""
    with database.reading() as connection:
        if revision_of(connection) == latest_revision():
            return
    from alembic import command
    from alembic.config import Config

    with database.writing() as connection:
        if not database.is_sqlite:
            connection.execute(text(f"SELECT pg_advisory_xact_lock({_LOCK})"))
        if revision_of(connection) is None and (tables := inspect(connection).get_table_names()):
            raise InvalidInputError(
                f"The database has tables of another program, such as {tables[0]!r}. Give keepfs one of its own."
            )
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
        command.upgrade(config, "head")
