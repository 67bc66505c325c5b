"""A database and a chunk store belong together, and each holds the same random id to prove it.

The collector deletes what the database does not name. With the wrong database, that would be everything.
"""

from __future__ import annotations

import json
import secrets

from sqlalchemy import Connection, insert, select, text, update

from keepfs.errors import InvalidInputError, StorageError
from keepfs.model.fields import FORMAT, check_version
from keepfs.server.storage.blobs import Blobs
from keepfs.server.storage.database import Database
from keepfs.server.storage.packs import KIND
from keepfs.server.storage.tables import installation

MARK = "meta/installation"
NEW, FILLING, READY = "new", "filling", "ready"


def bind(database: Database, blobs: Blobs, state: str = READY) -> None:
    """Tie a new pair together, or check an old one. A crash at any point leaves a pair that the next call finishes."""
    with database.reading() as connection:
        row = connection.execute(select(installation)).first()
    if row is None or row.state == NEW:
        _bind_new(database, blobs, state)
    check_bound(database, blobs, state)


def check_bound(database: Database, blobs: Blobs, state: str = READY) -> None:
    with database.reading() as connection:
        row = connection.execute(select(installation)).one()
    if (marked := marked_id(blobs)) is None:
        raise InvalidInputError("The chunk store is empty, and this database has its chunks elsewhere. Check --chunks.")
    if marked != row.id:
        raise _foreign()
    if row.state != state and state == READY:
        raise StorageError("This database holds a copy that was not finished. Run the same copy again.")
    if row.state != state:
        raise InvalidInputError("A server has used the target database. Copy into an empty one.")


def marked_id(blobs: Blobs) -> str | None:
    try:
        mark = json.loads(blobs.get(MARK))
        check_version("The chunk store", mark["keepfs"])
        return str(mark["installation"])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise StorageError(f"The chunk store's object {MARK} is damaged. The runbook says how to rewrite it.") from None


def _bind_new(database: Database, blobs: Blobs, state: str) -> None:
    with database.writing() as connection:
        if (mine := _locked_id(connection)) is None:
            connection.execute(insert(installation).values(id=(mine := secrets.token_hex(16)), state=NEW))
    # The packs are looked at first: another server of this database writes the mark before any pack.
    has_packs, marked = next(blobs.list(KIND), None), marked_id(blobs)
    if marked != mine and (marked or has_packs):
        raise _foreign()
    if marked is None:
        blobs.put(MARK, [json.dumps({"keepfs": FORMAT, "installation": mine}).encode()])
    with database.writing() as connection:
        connection.execute(update(installation).where(installation.c.state == NEW).values(state=state))


def _locked_id(connection: Connection) -> str | None:
    if connection.dialect.name == "postgresql":
        connection.execute(text("LOCK TABLE installation IN EXCLUSIVE MODE"))
    found: str | None = connection.scalar(select(installation.c.id))
    return found


def _foreign() -> InvalidInputError:
    return InvalidInputError(
        "The chunk store belongs to another database. Check --database, or give this one an empty folder or prefix. "
        "`keepfs admin copy` moves a server's data."
    )
