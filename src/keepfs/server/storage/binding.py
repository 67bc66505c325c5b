"""A database and a chunk store belong together, and each holds the same random id to prove it.

The collector deletes what the database does not name. With the wrong database, that would be everything. The store
also holds the time of the last collection, which gives away a database that was put back to an earlier state.
"""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable
from typing import Any, TypeVar

from sqlalchemy import insert, select, text, update

from keepfs.errors import ConflictError, InvalidInputError, NotFoundError, StorageError
from keepfs.model.fields import check_version
from keepfs.server.storage.blobs import Blobs
from keepfs.server.storage.database import Database
from keepfs.server.storage.duties import last_collection
from keepfs.server.storage.packs import KIND
from keepfs.server.storage.tables import installation

T = TypeVar("T")
MARKS = MARK, _COLLECTED = "meta/installation", "meta/collection"
NEW, FILLING, COPIED, READY = "new", "filling", "copied", "ready"
"""An installation's state. A copy is FILLING until it is first whole, and COPIED until a server starts on it."""


def bind(database: Database, blobs: Blobs) -> None:
    """For a server: tie a new pair together, or check an old one."""
    if _tie(database, blobs, state=READY).state == COPIED:
        check_bound(database, blobs)
        with database.writing() as connection:
            connection.execute(update(installation).values(state=READY))
    check_bound(database, blobs)


def bind_copy(database: Database, blobs: Blobs, source: str) -> None:
    """For the target of a copy: a new pair, or an earlier copy of the same source."""
    check_is_copy(row := _tie(database, blobs, state=FILLING, source=source), source)
    _check_mark(blobs, row.id)


def check_is_copy(row: Any, source: str) -> None:
    if row.state == READY:
        raise ConflictError("A server has run on the target, so it is left alone. Give an empty one.")
    if row.source != source:
        raise ConflictError("The target holds a copy of another installation, and is left alone. Give an empty one.")


def check_bound(database: Database, blobs: Blobs) -> None:
    if (row := this_installation(database)) is None or row.state == NEW:
        raise NotFoundError("No keepfs server has run on this database. Check --database.")
    _check_mark(blobs, row.id)
    if row.state == FILLING:
        raise StorageError("This database holds a copy that was not finished. Run the same command again.")
    collected = _read(blobs, _COLLECTED, "finished", float) or 0  # first, since the database learns of one first
    if collected > _last_collection(database):
        raise StorageError(
            "The database is older than the chunk store, and could delete files that it does not know. Check "
            f"--database. If you mean to go back, delete the store's object {_COLLECTED} and run `keepfs admin fsck`."
        )


def note_collection(database: Database, blobs: Blobs) -> None:
    _write(blobs, _COLLECTED, finished=_last_collection(database))


def this_installation(database: Database) -> Any:
    with database.reading() as connection:
        return connection.execute(select(installation)).first()


def _check_mark(blobs: Blobs, expected: str) -> None:
    if (marked := _marked_id(blobs)) is None:
        raise InvalidInputError("The chunk store is empty, and this database has its chunks elsewhere. Check --chunks.")
    if marked != expected:
        raise _foreign()


def _last_collection(database: Database) -> float:
    with database.reading() as connection:
        return last_collection(connection)


def _marked_id(blobs: Blobs) -> str | None:
    return _read(blobs, MARK, "installation", str)


def _read(blobs: Blobs, name: str, field: str, kind: Callable[[Any], T]) -> T | None:
    try:
        mark = json.loads(blobs.get(name))
        check_version("The chunk store", mark["keepfs"])
        return kind(mark[field])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise StorageError(f"The chunk store's object {name} is damaged. docs/runbook.md says what it holds.") from None


def _write(blobs: Blobs, name: str, **fields: object) -> None:
    blobs.put(name, [json.dumps({"keepfs": 1, **fields}).encode()])


def _tie(database: Database, blobs: Blobs, **values: str) -> Any:
    """Only a new database. A crash at any point leaves a pair that the next call finishes."""
    if (row := this_installation(database)) and row.state != NEW:
        return row
    with database.writing() as connection:
        if not database.is_sqlite:
            connection.execute(text("LOCK TABLE installation IN EXCLUSIVE MODE"))
        if (mine := connection.scalar(select(installation.c.id))) is None:
            connection.execute(insert(installation).values(id=(mine := secrets.token_hex(16)), state=NEW))
    # The packs are looked at first: another server of this database writes the mark before any pack.
    has_packs, marked = next(blobs.list(KIND), None), _marked_id(blobs)
    if marked != mine and (marked or has_packs):
        raise _foreign()
    if marked is None:
        _write(blobs, MARK, installation=mine)
    with database.writing() as connection:
        connection.execute(update(installation).where(installation.c.state == NEW).values(values))
    return this_installation(database)


def _foreign() -> InvalidInputError:
    return InvalidInputError(
        "The chunk store belongs to another database. Check --database, or give this one an empty folder or prefix. "
        "`keepfs admin copy` moves a server's data."
    )
