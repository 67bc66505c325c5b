"""Changes to keys, invitations and members, kept so that a restored database does not undo a revocation.

Each is a row of `access_changes` and an object in the chunk store. A database that lacks the row of such an object has
gone back in time, and makes the change again.
"""

from __future__ import annotations

import json
import logging
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from keepfs.errors import StorageError
from keepfs.model.fields import check_version
from keepfs.server.storage.blobs import ACCESS, Blobs, is_word
from keepfs.server.storage.database import Database, insert_if_absent
from keepfs.server.teams.tables import access_changes, invitations, keys, members, projects

_WATCHED = {
    keys.name: (keys, ("id",), ("revoked", "read_only", "maker")),
    invitations.name: (invitations, ("id",), ("read_only", "maker")),
    members.name: (members, ("team", "name"), ("role",)),
}
"""Each table, the columns that name a row of it, and those that say what the row allows."""
_Rows = dict[tuple[str, ...], dict[str, Any]]
_log = logging.getLogger("keepfs.teams")


class AccessLog:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database = database
        self._blobs = blobs

    @contextmanager
    def writing(self, of_keys: Any = None) -> Iterator[tuple[Connection, Callable[[str], None]]]:
        """A transaction, and a function to call with a team's name before any of its rows is changed or deleted.

        That watches the keys that pass the condition `of_keys`. By default it leaves out those that an application
        minted, which may be millions, and which end with the application's own.
        """
        before: dict[str, _Rows] = {}
        of_keys = keys.c.parent.is_(None) if of_keys is None else of_keys
        with self._database.writing() as connection:
            yield connection, lambda team: before.update({team: _rows(connection, team, of_keys)})
            changes = []
            for team, rows in before.items():
                after = _rows(connection, team, of_keys)
                changes += [(*name, after.get(name)) for name in rows if after.get(name) != rows[name]]
            if not changes:
                return
            id = f"{time.time_ns():016x}{secrets.token_hex(4)}"  # so that ids sort by time
            body = json.dumps({"keepfs": 1, "changes": changes})
            connection.execute(insert(access_changes).values(id=id, body=body))
        try:
            self._blobs.put(f"{ACCESS}/{id}", [body.encode()])
        except OSError as error:  # a revocation must work while the chunk store is down
            _log.warning("A change of access is not in the chunk store yet, and will be tried again: %s", error)

    def catch_up(self, more: Mapping[str, str] | None = None) -> int:
        """Gives the database and the chunk store the changes that either lacks, and `more`. Counts those it made."""
        stored, known = _ids(self._blobs), in_database(self._database)
        found = {**{id: _body(self._blobs, id) for id in stored - known.keys()}, **(more or {})}
        made = 0
        for id in sorted(found.keys() - known.keys()):
            with self._database.writing() as connection:
                if insert_if_absent(connection, access_changes, id=id, body=found[id]):
                    _make(connection, id, found[id])
                    made += 1
        for id, body in (found | known).items():
            if id not in stored:
                self._blobs.put(f"{ACCESS}/{id}", [body.encode()])
        return made


def in_database(database: Database) -> dict[str, str]:
    with database.reading() as connection:
        return {row.id: row.body for row in connection.execute(select(access_changes))}


def in_chunk_store(blobs: Blobs) -> dict[str, str]:
    return {id: _body(blobs, id) for id in _ids(blobs)}


def _ids(blobs: Blobs) -> set[str]:
    return set(filter(is_word, (name.partition("/")[2] for name, _ in blobs.list(ACCESS))))


def _body(blobs: Blobs, id: str) -> str:
    return blobs.get(f"{ACCESS}/{id}").decode(errors="replace")


def _rows(connection: Connection, team: str, of_keys: Any) -> _Rows:
    """What each of a team's rows allows, by its table's name and its own."""
    of_the_team = select(projects.c.id).where(projects.c.team == team)
    found: _Rows = {}
    for table, naming, allowing in _WATCHED.values():
        mine = table.c.team == team if table is members else table.c.project.in_(of_the_team)
        for row in connection.execute(select(table).where(mine & of_keys if table is keys else mine)).mappings():
            found[table.name, *(row[name] for name in naming)] = {name: row[name] for name in allowing}
    return found


def _make(connection: Connection, id: str, body: str) -> None:
    try:
        noted = json.loads(body)
        check_version(f"The chunk store's object {ACCESS}/{id}", noted["keepfs"])
        for name, *values, now in noted["changes"]:
            table, naming, allowing = _WATCHED[name]
            this = [table.c[column] == value for column, value in zip(naming, values, strict=True)]
            if now is None:
                connection.execute(delete(table).where(*this))
            else:
                # A null is left out, so that a change that comes late never lifts a revocation.
                changed = {column: now[column] for column in allowing if now[column] is not None}
                connection.execute(update(table).where(*this).values(changed))
    except (ValueError, LookupError, TypeError):
        raise StorageError(
            f"The chunk store's object {ACCESS}/{id} is damaged, and may hold a revocation that the database lacks. "
            "Delete it, and check `keepfs key list` and `keepfs team members`."
        ) from None
