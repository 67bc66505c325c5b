"""SQLite or PostgreSQL behind one pair of transactions."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from sqlalchemy import Connection, create_engine, event, make_url

T = TypeVar("T")
_MOST_PARAMETERS = 5000
_POOL = 12
_WAIT_SECONDS = 30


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
            self.engine = create_engine(parsed.set(drivername="postgresql+psycopg"), **pool)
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
    def writing(self) -> Iterator[Connection]:
        """Durable once the block ends. On PostgreSQL others write meanwhile, so lock a row before deciding by it."""
        with self._turn, self.engine.begin() as connection:
            if self.is_sqlite:
                _driver(connection).execute("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self.engine.dispose()


def in_batches(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Few enough for one `IN`."""
    return (values[at : at + _MOST_PARAMETERS] for at in range(0, len(values), _MOST_PARAMETERS))


def _driver(connection: Connection) -> Any:
    return connection.connection.driver_connection


def _set_up_sqlite(connection: sqlite3.Connection, _: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON", "journal_size_limit = 67108864"):
        connection.execute(f"PRAGMA {pragma}")
