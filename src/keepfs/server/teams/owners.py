"""Whose each file of a project is: one user's, or the project's own.

An owner is a digest of the user's id, and "" for the project. Each has a row, which is the lock on its files. Locks are
taken in this order: the project's row, if at all, and then the owners' rows.
"""

from __future__ import annotations

import re
import secrets
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, or_, select

from keepfs.errors import NotFoundError
from keepfs.model import names
from keepfs.server.storage.database import Database, in_batches, rows_of, upsert
from keepfs.server.teams.tables import owners, projects
from keepfs.store import formats
from keepfs.store.store import AUDIT, EVENTS, LOCAL, MEMORY

PROJECT = ""
NEW_ROW = {"unsettled": False, "used": 0, "stored": 0, "loose": 0}
DEFAULT_SPACE = names.user_namespace(names.DEFAULT_USER)
_DEFAULT_USER = names.user_key(DEFAULT_SPACE)
_NAMED_IN_PATH = re.compile(rf"(?:{AUDIT}|{LOCAL})/user-([0-9a-z]{{12}})/")
_OWN = owners.c.project == projects.c.id
_HEAD = select(*projects.c["quota", "used"], *owners.c["owner", "token", "epoch"], owners.c.used.label("more"))
_HEADS = _HEAD.outerjoin_from(
    projects, owners, _OWN & or_(owners.c.owner == PROJECT, owners.c.owner == bindparam("owner"))
).where(projects.c.id == bindparam("project"))


class Head(NamedTuple):
    """How an owner's files stand. Both are empty until the first is written."""

    token: str = ""
    epoch: str = ""


class Heads(NamedTuple):
    """All that a request for one user needs to know, to tell that its copy is current."""

    project: Head
    user: Head
    room: int
    """The bytes that are left of the project's quota. Other users' last seconds of writes are not counted yet."""


def owner_of(namespace: str) -> str:
    """The default user's memories are the project's, since every call that names no user gets them."""
    key = names.user_key(namespace)
    return PROJECT if key in (None, _DEFAULT_USER) else str(key).removeprefix(names.USER_KEY)


def owner_by_path(path: str) -> str:
    """A memory in the project's folders may still be a user's, by its `user_id`."""
    if path.startswith((f"{MEMORY}/", f"{EVENTS}/")):
        return owner_of(formats.namespace_of(path))
    return found[1] if (found := _NAMED_IN_PATH.match(path)) else PROJECT


def folder_for(owner: str) -> str:
    """The name of the folder in `audit/` and in `local/` for a user's trail and sessions."""
    return f"user-{owner}"


def mark_of(id: str) -> str:
    """An id's digest, since an imported id may be words, and the database holds none of a project's."""
    return names.derived_id(id)


def new_token() -> str:
    """Random, so that no copy is taken for current after a backup was restored."""
    return secrets.token_hex(8)


def heads(database: Database, project: str, owner: str) -> Heads:
    with database.without_transaction() as connection:
        rows = rows_of(connection, _HEADS, {"project": project, "owner": owner})
    if not rows:
        raise NotFoundError("The project was deleted.")
    found = {row.owner: Head(row.token, row.epoch) for row in rows}
    room = rows[0].quota - rows[0].used - sum(row.more or 0 for row in rows)
    return Heads(found.get(PROJECT, Head()), found.get(owner, Head()), room)


def heads_of(connection: Connection, project: str, wanted: Collection[str]) -> dict[str, Head]:
    query = select(*owners.c["owner", "token", "epoch"]).where(owners.c.project == project)
    rows = (row for some in in_batches([*wanted]) for row in connection.execute(query.where(owners.c.owner.in_(some))))
    return dict.fromkeys(wanted, Head()) | {row.owner: Head(row.token, row.epoch) for row in rows}


def touch(connection: Connection, project: str, whose: Iterable[str], *, anew: bool = False) -> None:
    """Locks these owners of a locked project, and says that their files change.

    `anew` has every server rebuild its copy from nothing, and forgets the saved vectors.
    """
    token = new_token()
    changed: dict[str, Any] = {"token": token, **({"epoch": token, "vectors": None} if anew else {})}
    if rows := [{"project": project, "owner": owner, "epoch": "", **NEW_ROW, **changed} for owner in sorted({*whose})]:
        connection.execute(upsert(connection.dialect, owners, *changed), rows)
