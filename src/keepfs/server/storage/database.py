"""SQLite or PostgreSQL behind the same transactions."""

from __future__ import annotations

import sqlite3
import threading
import time
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection, Dialect, Executable, Table, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import DBAPIError

from keepfs.errors import InvalidInputError, NewerFormatError, NotFoundError, StorageError

# SQLite or PostgreSQL behind the same transactions.

# SQLite or PostgreSQL behind the same transactions.

T = TypeVar("T")
_MOST_PARAMETERS = 5000
_STREAMED_ROWS = 500
_POOL = 12
_WAIT_SECONDS = 30
# So that a database that vanished without a word is noticed in seconds, and not in a quarter of an hour.
_POSTGRES_DEFAULTS = {
    "application_name": "keepfs",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}


class Database:
    def __init__(self, url: str) -> None:
        """`sqlite:///PATH` or `postgresql://...`."""
        parsed = make_url(url)
        self.is_sqlite = parsed.get_backend_name() == "sqlite"
        pool: dict[str, Any] = {"pool_size": _POOL, "max_overflow": 0, "pool_timeout": _WAIT_SECONDS}
        if self.is_sqlite:
            arguments = {"isolation_level": None, "check_same_thread": False, "timeout": _WAIT_SECONDS}
            # Last in, first out: the connection that was just used has the pages in its cache.
            self.engine = create_engine(parsed, connect_args=arguments, pool_use_lifo=True, **pool)
            event.listen(self.engine, "connect", _set_up_sqlite)
        else:
            parsed = parsed.set(drivername="postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **parsed.query})
            self.engine = create_engine(parsed, **pool)
            event.listen(self.engine, "connect", _set_up_postgres)
        # SQLite makes a second writer poll; a lock wakes it at once.
        self._turn: AbstractContextManager[object] = threading.Lock() if self.is_sqlite else nullcontext()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Sees one state of the database throughout."""
        with self.engine.connect() as connection:
            if self.is_sqlite:
                _driver(connection).execute("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def glancing(self) -> Iterator[Connection]:
        """Each statement sees the latest state. It spares PostgreSQL the two round trips of a transaction."""
        with self.engine.connect() as connection:
            yield connection if self.is_sqlite else connection.execution_options(isolation_level="AUTOCOMMIT")

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Durable once the block ends. On PostgreSQL others write meanwhile, so lock a row before deciding by it."""
        with self._turn, self.engine.begin() as connection:
            if self.is_sqlite:
                _driver(connection).execute("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self.engine.dispose()


def is_database_full(error: Exception) -> bool:
    cause = getattr(error, "orig", None)
    return getattr(cause, "sqlite_errorname", None) == "SQLITE_FULL" or getattr(cause, "sqlstate", None) == "53100"


def in_batches(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Few enough for one `IN`."""
    return (values[at : at + _MOST_PARAMETERS] for at in range(0, len(values), _MOST_PARAMETERS))


def streamed(connection: Connection, query: Executable) -> Iterator[Any]:
    """The rows, without all of them in memory at once."""
    with connection.execute(query, execution_options={"yield_per": _STREAMED_ROWS}) as rows:
        yield from rows


def allow_long_pauses(connection: Connection) -> None:
    """For one transaction that locks no disk, and has slow work to do between its statements."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")


def insert_if_absent(connection: Connection, table: Table, **row: Any) -> None:
    dialect = import_module(f"sqlalchemy.dialects.{connection.dialect.name}")
    connection.execute(dialect.insert(table).values(row).on_conflict_do_nothing())


def _driver(connection: Connection) -> Any:
    return connection.connection.driver_connection


def _set_up_sqlite(connection: sqlite3.Connection, _: object) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # SQLite does not wait for another who sets up the same new file
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    for pragma in ("synchronous = FULL", "fullfsync = ON", "journal_size_limit = 67108864"):
        connection.execute(f"PRAGMA {pragma}")


def _set_up_postgres(connection: Any, _: object) -> None:
    # A server that froze in a transaction would else keep a disk locked against the others.
    connection.execute(f"SET idle_in_transaction_session_timeout = '{_WAIT_SECONDS}s'")
    connection.commit()


# Run the statements of every heartbeat, commit and read with little overhead.
#
# SQLAlchemy takes longer to run a short statement than the database does, and an fsync needs a dozen. So those are
# compiled once, and then go straight to the driver.

MANY = "many"
"""The one parameter that may be a list, for an `IN`."""
_SHORT_LIST = 8
Parameters = Mapping[str, Any]


def rows_of(connection: Connection, statement: Any, parameters: Parameters) -> Sequence[Any]:
    """No value is converted, so a Boolean may come as 0 or 1."""
    if len(many := parameters.get(MANY, ())) > _SHORT_LIST:
        return connection.execute(statement, parameters).all()
    sql, values, as_row = _compiled(connection.dialect, statement, tuple(parameters), len(many))
    if many:
        parameters = {**parameters, **{f"{MANY}_{at}": value for at, value in enumerate(many, 1)}}
    return list(
        map(as_row, _on_driver(connection, sql, lambda driver: driver.execute(sql, values(parameters)).fetchall()))
    )


def run_for_each(connection: Connection, statement: Any, each: Sequence[Parameters]) -> None:
    """All have the same keys. A column's default in Python is not applied."""
    sql, values, _ = _compiled(connection.dialect, statement, tuple(each[0]), 0)
    if len(each) == 1:  # psycopg would set up a pipeline for it
        _on_driver(connection, sql, lambda driver: driver.execute(sql, values(each[0])))
    else:
        _on_driver(connection, sql, lambda driver: driver.cursor().executemany(sql, map(values, each)))


def _on_driver(connection: Connection, sql: str, job: Callable[[Any], Any]) -> Any:
    pooled, dialect = connection.connection, connection.dialect
    try:
        return job(pooled.driver_connection)
    except dialect.loaded_dbapi.Error as error:
        if dialect.is_disconnect(error, pooled, None):
            with suppress(DBAPIError):  # SQLAlchemy must see it too, to drop the pool's other connections
                connection.exec_driver_sql("SELECT 1")
        raise DBAPIError.instance(sql, None, error, dialect.loaded_dbapi.Error) from error


@lru_cache(maxsize=512)
def _compiled(
    dialect: Dialect, statement: Any, names: tuple[str, ...], many: int
) -> tuple[str, Callable[[Parameters], Any], Any]:
    compiled = statement.compile(dialect=dialect, column_keys=list(names))
    state = compiled.construct_expanded_state({name: [0] * many if name == MANY else 0 for name in names})
    row = namedtuple("row", statement.exported_columns.keys())  # type: ignore[misc]
    fixed = state.parameters  # the statement's own constants
    if not dialect.positional:
        return state.statement, lambda given: {**fixed, **given}, row._make
    return state.statement, lambda given: [given.get(name, fixed[name]) for name in state.positiontup], row._make


# Bring a database's tables up to date. A migration is `migrations/versions/NNNN_what.py`, and NNNN is its revision.

_FOLDER = Path(__file__).with_name("migrations")
VERSION_TABLE = "keepfs_schema"
_MIGRATION_LOCK = int.from_bytes(b"keepfs")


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
            connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
        if revision_of(connection) is None and (tables := inspect(connection).get_table_names()):
            raise InvalidInputError(
                f"The database has tables of another program, such as {tables[0]!r}. Give keepfs one of its own."
            )
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
        command.upgrade(config, "head")
