"""The database, SQLite or PostgreSQL: transactions, helpers for statements, and the schema's migrations.

SQLAlchemy takes longer to run a short statement than the database does, and an fsync needs a dozen of them. So
`rows_of` and `run_for_each` compile a statement once, and then hand it straight to the driver. They serve the
statements that every heartbeat, commit and read runs.

A pooler such as pgbouncer may give each transaction another session. So nothing may outlive its transaction: use
`SET LOCAL` and `pg_advisory_xact_lock`, and never `SET`, a session's lock, `LISTEN` or a temporary table.

A migration is `migrations/versions/NNNN_what.py`, where NNNN is its revision.
"""

from __future__ import annotations

import os
import re
import sqlite3
import threading
import time
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from sqlalchemy import URL, Connection, Dialect, Executable, Table, create_engine, event, inspect, make_url, text
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DBAPIError, OperationalError

from keepfs.errors import InvalidInputError, NewerFormatError, NotFoundError, StorageError

T = TypeVar("T")
_MOST_PARAMETERS = 5000
_STREAMED_ROWS = 500
_ROWS_AN_INSERT = 64  # the driver keeps a compiled statement for each length
_POOL_SIZE = 12
_WAIT_SECONDS = 30
# With these, a connection that drops silently is noticed in seconds, and not in a quarter of an hour.
_POSTGRES_DEFAULTS = {
    "application_name": "keepfs",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
_HOST_LIST = re.compile(r"(postgres[\w+]*://(?>[^:/@]*(?::[^@]*)?@)?+)([^/?]*[,%][^/?]*)(.*)")
"""A URL whose hosts only libpq's syntax allows: several, or an escaped path to a socket."""
_PREPARE_AFTER = 5
_POOLED = "keepfs.pooled"
# A server that froze in a transaction would otherwise keep a disk locked against the other servers.
_IDLE_LIMIT = f"idle_in_transaction_session_timeout = '{_WAIT_SECONDS}s'"
_WRITE_NOTHING = "UPDATE installation SET state = state WHERE 1 = 0"

MANY = "many"
"""The name of the only parameter of `rows_of` that may be a list, for an `IN`."""
_SHORT_LIST = 8
Parameters = Mapping[str, Any]

_MIGRATIONS = Path(__file__).with_name("migrations")
VERSION_TABLE = "keepfs_schema"
_MIGRATION_LOCK = int.from_bytes(b"keepfs")


class Database:
    def __init__(self, url: str) -> None:
        """`url` is `sqlite:///PATH` or `postgresql://...`."""
        parsed = parse_url(url)
        self.is_sqlite = parsed.get_backend_name() == "sqlite"
        pool: dict[str, Any] = {"pool_size": _POOL_SIZE, "max_overflow": 0, "pool_timeout": _WAIT_SECONDS}
        if self.is_sqlite:
            arguments = {"isolation_level": None, "check_same_thread": False, "timeout": _WAIT_SECONDS}
            # Last in, first out: the connection that was just used has the pages in its cache.
            self.engine = create_engine(parsed, connect_args=arguments, pool_use_lifo=True, **pool)
            event.listen(self.engine, "connect", _set_up_sqlite)
        else:
            query = {**_POSTGRES_DEFAULTS, **parsed.query}
            if "," in ",".join(parsed.normalized_query.get("host", ())):
                query.setdefault("target_session_attrs", "read-write")  # libpq would settle for a standby
            preparing = _preparing(query.pop("prepare_threshold", None))
            parsed = parsed.set(drivername="postgresql+psycopg", query=query)
            self.engine = create_engine(parsed, connect_args={"prepare_threshold": None}, **pool)
            event.listen(self.engine, "connect", partial(_set_up_postgres, preparing))
        event.listen(self.engine, "handle_error", _leave_if_read_only)
        # SQLite makes a second writer poll for its turn, whereas this lock wakes it at once.
        self._write_lock: AbstractContextManager[object] = threading.Lock() if self.is_sqlite else nullcontext()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction that sees one state of the database throughout."""
        with self.engine.connect() as connection:
            if self.is_sqlite:
                _driver(connection).execute("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
                _limit_idling(connection)
            yield connection

    @contextmanager
    def without_transaction(self) -> Iterator[Connection]:
        """A connection on which each statement sees the latest state. This saves PostgreSQL two round trips."""
        with self.engine.connect() as connection:
            yield connection if self.is_sqlite else connection.execution_options(isolation_level="AUTOCOMMIT")

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that is durable once the block ends.

        On PostgreSQL others write at the same time, so lock a row before you act on its values.
        """
        with self._write_lock, self.engine.begin() as connection:
            if self.is_sqlite:
                _run_on_driver(connection, "BEGIN IMMEDIATE", lambda driver: driver.execute("BEGIN IMMEDIATE"))
            else:
                _limit_idling(connection)
            yield connection

    def checkpoint(self) -> None:
        """Copies SQLite's log into its file while others write. Otherwise a commit does that, and they wait for it."""
        if self.is_sqlite:
            # If this fails, the log still has everything, and the writers report what is wrong.
            with suppress(OperationalError), self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()

    def takes_writes(self) -> bool:
        """Tries a write that changes nothing. A failure for any other cause than being read-only is raised."""
        # Connections that are open can still write to a file that became read-only, but the next one could not.
        if self.is_sqlite and not os.access(self.engine.url.database or "", os.W_OK):
            return False
        try:
            with self.writing() as connection:
                connection.exec_driver_sql(_WRITE_NOTHING)
        except OperationalError as error:
            if not _is_read_only(cause_of(error)):
                raise
            self.engine.dispose()  # SQLite's connections share their index of the log, and any keeps it read-only
            return False
        return True

    def close(self) -> None:
        self.engine.dispose()


def parse_url(url: str) -> URL:
    """Reads a database's URL. A list of hosts, as in `postgresql://a:5432,b:5432/keepfs`, moves into its query."""
    if not (found := _HOST_LIST.fullmatch(url)):
        return make_url(url)
    parsed = make_url(found[1] + found[3])
    addresses = [make_url(f"postgresql://{address}") for address in found[2].split(",")]
    hosts = ",".join(unquote(address.host or "") for address in addresses)
    ports = ",".join(str(address.port or parsed.query.get("port", "")) for address in addresses)
    return parsed.update_query_dict({"host": hosts, "port": ports})


def cause_of(error: Exception) -> BaseException:
    """The driver's own error, if SQLAlchemy wrapped one. Its text leaves out the statement and its values."""
    return getattr(error, "orig", None) or error


def is_database_full(error: Exception) -> bool:
    cause = cause_of(error)
    return getattr(cause, "sqlite_errorname", None) == "SQLITE_FULL" or getattr(cause, "sqlstate", None) == "53100"


def in_batches(values: Sequence[T], size: int = _MOST_PARAMETERS) -> Iterator[Sequence[T]]:
    """Cuts a list into slices. By default, each is short enough for one `IN`."""
    return (values[at : at + size] for at in range(0, len(values), size))


def streamed(connection: Connection, query: Executable) -> Iterator[Any]:
    """Yields a query's rows without holding all of them in memory."""
    with connection.execute(query, execution_options={"yield_per": _STREAMED_ROWS}) as rows:
        yield from rows


def allow_long_pauses(connection: Connection) -> None:
    """Lifts PostgreSQL's idle timeout for a transaction that does slow work between statements and locks no disk."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")


def insert_if_absent(connection: Connection, table: Table, **row: Any) -> bool:
    """Returns whether the row was inserted. It is not if it would repeat a unique value."""
    dialect = import_module(f"sqlalchemy.dialects.{connection.dialect.name}")
    statement = dialect.insert(table).values(row).on_conflict_do_nothing().returning(*table.primary_key)
    return connection.execute(statement).first() is not None


def insert_all(connection: Connection, statement: Any, rows: Sequence[Parameters]) -> int:
    """As `run_for_each`, for an insert whose only parameters are its row's. Returns how many rows it wrote.

    SQLite gets many rows in each statement. Its driver lets other threads run at every step, and each time the one
    writer would then wait for its turn in Python, with all the other writers behind it.
    """
    if not rows:
        return 0
    if connection.dialect.name != "sqlite":
        return run_for_each(connection, statement, rows)
    sql, values, _ = _compiled(connection.dialect, statement, tuple(rows[0]), 0)
    one = f"({', '.join('?' * sql.count('?'))})"

    def insert(driver: Any, some: Sequence[Parameters]) -> int:
        together = sql.replace(one, ", ".join([one] * len(some)))
        return int(driver.execute(together, [value for row in some for value in values(row)]).rowcount)

    batches = in_batches(rows, _ROWS_AN_INSERT)
    return int(_run_on_driver(connection, sql, lambda driver: sum(insert(driver, some) for some in batches)))


@lru_cache(maxsize=64)
def upsert(dialect: Dialect, table: Table, *replaced: str) -> Any:
    """An insert that, where a row has the same primary key, replaces only these columns of it, or nothing."""
    statement = import_module(f"sqlalchemy.dialects.{dialect.name}").insert(table)
    if not replaced:
        return statement.on_conflict_do_nothing()
    values = {name: statement.excluded[name] for name in replaced}
    return statement.on_conflict_do_update(index_elements=[*table.primary_key], set_=values)


def _driver(connection: Connection) -> Any:
    return connection.connection.driver_connection


def _set_up_sqlite(connection: sqlite3.Connection, _: object) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # SQLite does not wait for another process that sets up the file
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    for pragma in (
        "synchronous = FULL",
        "fullfsync = ON",
        "journal_size_limit = 67108864",
        "wal_autocheckpoint = 4000",
    ):
        connection.execute(f"PRAGMA {pragma}")


def _preparing(given: object) -> Mapping[bool, int | None]:
    """psycopg's `prepare_threshold`, by whether a pooler is in between. `given` is the URL's, if it has one."""
    if given is None:
        return {False: _PREPARE_AFTER, True: None}
    if not re.fullmatch("none|[0-9]{1,9}", value := str(given).lower()):
        raise InvalidInputError("In the database's URL, prepare_threshold must be `none` or a whole number.")
    return dict.fromkeys((False, True), None if value == "none" else int(value))


def _set_up_postgres(preparing: Mapping[bool, int | None], connection: Any, record: Any) -> None:
    """Uses the session only if it is this connection's own. A pooler gives itself away by making up a process id."""
    (process,) = connection.execute("SELECT pg_backend_pid()").fetchone()
    is_pooled = record.info[_POOLED] = process != connection.info.backend_pid
    if not is_pooled:
        connection.execute(f"SET {_IDLE_LIMIT}")
    connection.commit()
    connection.prepare_threshold = preparing[is_pooled]


def _limit_idling(connection: Connection) -> None:
    if connection.info[_POOLED]:
        connection.exec_driver_sql(f"SET LOCAL {_IDLE_LIMIT}")


def _is_read_only(error: BaseException) -> bool:
    return getattr(error, "sqlstate", None) == "25006" or "READONLY" in getattr(error, "sqlite_errorname", "")


def _leave_if_read_only(context: ExceptionContext) -> Exception | None:
    """Makes a refused write an outage, and drops the pool: new ones may find a primary that takes it."""
    if not _is_read_only(context.original_exception):
        return None
    context.is_disconnect = True
    return OperationalError(None, None, context.original_exception)


def rows_of(connection: Connection, statement: Any, parameters: Parameters) -> Sequence[Any]:
    """Runs a statement on the driver and returns its rows. Values are not converted, so a Boolean may be 0 or 1."""
    many = parameters.get(MANY, ())
    if len(many) > _SHORT_LIST:  # each length is compiled and cached separately
        return connection.execute(statement, parameters).all()
    sql, values, as_row = _compiled(connection.dialect, statement, tuple(parameters), len(many))
    if many:
        parameters = {**parameters, **{f"{MANY}_{at}": value for at, value in enumerate(many, 1)}}
    rows = _run_on_driver(connection, sql, lambda driver: driver.execute(sql, values(parameters)).fetchall())
    return [as_row(row) for row in rows]


def run_for_each(connection: Connection, statement: Any, each: Sequence[Parameters]) -> int:
    """Runs a statement on the driver once for each set of parameters, and returns how many rows it changed.

    All sets have the same keys. The defaults that tables.py gives columns are not applied.
    """
    sql, values, _ = _compiled(connection.dialect, statement, tuple(each[0]), 0)
    if len(each) == 1:  # for `executemany`, psycopg would set up a pipeline
        return int(_run_on_driver(connection, sql, lambda driver: driver.execute(sql, values(each[0])).rowcount))

    def run(driver: Any) -> Any:
        cursor = driver.cursor()
        cursor.executemany(sql, map(values, each))
        return cursor.rowcount

    return int(_run_on_driver(connection, sql, run))


def _run_on_driver(connection: Connection, sql: str, job: Callable[[Any], Any]) -> Any:
    """Calls `job` with the driver's own connection, and raises its errors as SQLAlchemy would."""
    pooled = connection.connection
    dialect = connection.dialect
    try:
        return job(pooled.driver_connection)
    except dialect.loaded_dbapi.Error as error:
        if _is_read_only(error):
            connection.invalidate()
            raise OperationalError(sql, None, error) from error
        if dialect.is_disconnect(error, pooled, None):
            with suppress(DBAPIError):  # SQLAlchemy must see it too, to drop the pool's other connections
                connection.exec_driver_sql("SELECT 1")
        raise DBAPIError.instance(sql, None, error, dialect.loaded_dbapi.Error) from error


@lru_cache(maxsize=512)
def _compiled(
    dialect: Dialect, statement: Any, names: tuple[str, ...], many: int
) -> tuple[str, Callable[[Parameters], Any], Any]:
    """Returns the SQL, a function that arranges parameters for the driver, and a function that makes a named row."""
    compiled = statement.compile(dialect=dialect, column_keys=list(names))
    state = compiled.construct_expanded_state({name: [0] * many if name == MANY else 0 for name in names})
    row = namedtuple("row", statement.exported_columns.keys())  # type: ignore[misc]
    fixed = state.parameters  # the statement's own constants
    if not dialect.positional:
        return state.statement, lambda given: {**fixed, **given}, row._make
    return state.statement, lambda given: [given.get(name, fixed[name]) for name in state.positiontup], row._make


def _latest_revision() -> str:
    return max(path.name[:4] for path in _MIGRATIONS.glob("versions/[0-9]*.py"))


def revision_of(connection: Connection) -> str | None:
    """The revision of the database's schema, or None if keepfs has never used it. A newer one is an error."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if revision and revision > _latest_revision():
        raise NewerFormatError(
            f"The database has schema {revision}, and this keepfs knows up to {_latest_revision()}. Upgrade keepfs."
        )
    return revision


def check_current(database: Database) -> None:
    """Refuses a database that needs migrating. An admin command must not change the tables under older servers."""
    with database.reading() as connection:
        if (revision := revision_of(connection)) is None:
            raise NotFoundError("No keepfs server has run on this database. Check --database.")
    if revision != _latest_revision():
        raise StorageError(
            f"The database has schema {revision}, from an older keepfs. Use that one, or upgrade its servers first."
        )


def migrate(database: Database) -> None:
    """Brings the tables up to date in one transaction. Servers that start together take turns."""
    with database.reading() as connection:
        if revision_of(connection) == _latest_revision():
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
        config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")
