"""Run the statements of every commit and read with little overhead.

On SQLite, SQLAlchemy takes some 50 microseconds to run a statement that takes the database 5, and an fsync needs a
dozen. So those are compiled once, and then go straight to the driver.
"""

from __future__ import annotations

import sqlite3
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError

MANY = "many"
"""The one parameter that may be a list, for an `IN`."""
_SHORT_LIST = 8
Parameters = Mapping[str, Any]


def rows_of(connection: Connection, statement: Any, parameters: Parameters) -> Sequence[Any]:
    """No value is converted, so a Boolean may come as 0 or 1."""
    if connection.dialect.name != "sqlite" or len(many := parameters.get(MANY, ())) > _SHORT_LIST:
        return connection.execute(statement, parameters).all()
    sql, values, as_row = _compiled(statement, tuple(parameters), len(many))
    if many:
        parameters = {**parameters, **{f"{MANY}_{at}": value for at, value in enumerate(many, 1)}}
    return list(
        map(as_row, _on_driver(connection, sql, lambda driver: driver.execute(sql, values(parameters)).fetchall()))
    )


def run_for_each(connection: Connection, statement: Any, each: Sequence[Parameters]) -> None:
    """All have the same keys. A column's default in Python is not applied."""
    if connection.dialect.name != "sqlite":
        connection.execute(statement, each)
        return
    sql, values, _ = _compiled(statement, tuple(each[0]), 0)
    _on_driver(connection, sql, lambda driver: driver.executemany(sql, map(values, each)))


def _on_driver(connection: Connection, sql: str, job: Callable[[Any], Any]) -> Any:
    try:
        return job(connection.connection.driver_connection)
    except sqlite3.Error as error:
        raise DBAPIError.instance(sql, None, error, sqlite3.Error) from error


@lru_cache(maxsize=512)
def _compiled(statement: Any, names: tuple[str, ...], many: int) -> tuple[str, Callable[[Parameters], Any], Any]:
    compiled = statement.compile(dialect=sqlite.dialect(), column_keys=list(names))
    state = compiled.construct_expanded_state({name: [0] * many if name == MANY else 0 for name in names})
    order = [(name, state.parameters[name]) for name in state.positiontup]  # with the statement's own constants
    row = namedtuple("row", statement.exported_columns.keys())  # type: ignore[misc]
    return state.statement, lambda given: [given.get(name, fixed) for name, fixed in order], row._make
