"""Run the statements of every heartbeat, commit and read with little overhead.

SQLAlchemy takes longer to run a short statement than the database does, and an fsync needs a dozen. So those are
compiled once, and then go straight to the driver.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Dialect
from sqlalchemy.exc import DBAPIError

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
