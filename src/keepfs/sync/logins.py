"""Saved keys. Each is kept with its server in the user's own config. A store only says which project it belongs to."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from keepfs.errors import InvalidInputError, NotFoundError, StorageError
from keepfs.model.fields import VERSION_KEY, check_version
from keepfs.model.record import FORMAT
from keepfs.store.store import SYNC_LINK, Store
from keepfs.sync import state
from keepfs.sync.results import Project
from keepfs.system import files
from keepfs.system.lock import locked
from keepfs.system.machine import config_home

_SERVER_VARIABLE = "KEEPFS_CONTROL_PLANE"
_KEY_VARIABLE = "KEEPFS_KEY"
_LIMIT = 1024 * 1024


class Login(NamedTuple):
    server: str
    project: str
    """The project's id."""
    name: str
    key: str


def credentials(store: Store) -> tuple[str, str]:
    """The server and the key to sync with. A saved key goes only to its own server, whatever else names another."""
    if key := os.environ.get(_KEY_VARIABLE):
        if not (server := os.environ.get(_SERVER_VARIABLE)):
            raise InvalidInputError(f"{_KEY_VARIABLE} is set, so set {_SERVER_VARIABLE} to the server that it is for.")
        return server, key
    link = _link(store)
    for login in _saved():
        if (login.server, login.project) == link:
            return login.server, login.key
    cause = "You have no key for the project of this store" if link else "This store has no server"
    raise NotFoundError(
        f"{cause}. Run `keepfs login SERVER INVITATION`, or set {_SERVER_VARIABLE} and {_KEY_VARIABLE}."
    )


def saved_key(server: str, project: str | None) -> str | None:
    """The saved key for a server's project, if any. A second checkout needs it, since the invitation is spent."""
    found = [
        login
        for login in _saved()
        if login.server == server and project in (None, login.name, login.name.partition("/")[2])
    ]
    if len(found) > 1:
        raise InvalidInputError(f"Choose with --project: {', '.join(login.name for login in found)}.")
    return found[0].key if found else None


@contextmanager
def editing() -> Iterator[list[Login]]:
    """Yield the user's logins, and save them after the block.

    The folder is made and locked first, so that most failures to save come before the block spends an invitation.
    """
    with files.explained("write", _path()):
        os.makedirs(config_home(), 0o700, exist_ok=True)
    with locked(f"{_path()}.lock"):
        logins = _saved()
        yield logins
        document = {VERSION_KEY: FORMAT, "logins": [login._asdict() for login in logins]}
        with files.explained("write", _path()):
            files.replace_file(os.path.realpath(_path()), json.dumps(document, indent=1).encode(), mode=0o600)


def link(store: Store, project: Project) -> None:
    """Record in the store which server and project it belongs to."""
    with state.opened(store) as agreed:
        agreed.check_belongs_to(project.name)
    data = json.dumps({VERSION_KEY: FORMAT, "server": project.server, "project": project.id}).encode()
    store.replace(SYNC_LINK, data, was=store.read(SYNC_LINK, _LIMIT), limit=_LIMIT)


def log_out(store: Store) -> bool:
    """Forget the store's project, its saved key and its sync state. Returns whether there was anything to forget."""
    link = _link(store)
    if not link and not state.exists(store):
        return False
    if link:
        with editing() as logins:
            logins[:] = [login for login in logins if (login.server, login.project) != link]
    with state.lock(store), store.lock():
        for name in (state.STATE, SYNC_LINK):
            store.remove(name)
    return True


def _link(store: Store) -> tuple[str, str] | None:
    """The server and the project id that the store names, if any."""
    if (data := store.read(SYNC_LINK, _LIMIT)) is None:
        return None
    with _parsed(store.shown(SYNC_LINK), data) as document:
        return str(document["server"]), str(document["project"])


def _saved() -> list[Login]:
    if not os.path.exists(_path()):
        return []
    with files.explained("read", _path()), open(_path(), "rb") as file:
        data = file.read(_LIMIT)
    with _parsed(_path(), data) as document:
        return [Login(*(str(each[name]) for name in Login._fields)) for each in document["logins"]]


@contextmanager
def _parsed(where: str, data: bytes) -> Iterator[Any]:
    try:
        document = json.loads(files.decode(data))
        check_version(where, document[VERSION_KEY])
        yield document
    except (ValueError, LookupError, TypeError, RecursionError):
        raise StorageError(f"{where} is damaged. Delete it, and run `keepfs login` again.") from None


def _path() -> str:
    return os.path.join(config_home(), "credentials.json")
