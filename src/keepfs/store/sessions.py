"""A session's folder: `session.json`, and the files that the agent works in. It never leaves this machine."""

from __future__ import annotations

import json
import os
from contextlib import suppress

from keepfs.errors import InvalidInputError, KeepfsError, StorageError
from keepfs.model import limits, names
from keepfs.model.fields import VERSION_KEY, check_version, identifier
from keepfs.model.record import FORMAT
from keepfs.model.reports import Candidate, Session
from keepfs.model.times import parse_time
from keepfs.store.store import LOCAL, Store, shown
from keepfs.system import files

SESSIONS = f"{LOCAL}/sessions"
STATE = "session.json"
_STATE_BYTES = 16 * limits.WORKSPACE_FILE_BYTES


def session_id(given: object) -> str:
    """Check a session's id, and give it in lower case, since it names a folder."""
    name = identifier("A session's id", given).lower()
    if not names.is_portable(name):
        raise InvalidInputError(f"{name!r} cannot name a folder. Give the session another id.")
    return name


def every_id(store: Store) -> list[str]:
    found: list[str] = []
    for place in store.places(SESSIONS):
        with suppress(OSError):
            found += filter(names.is_portable, os.listdir(place))
    return list(dict.fromkeys(found))


def in_space(store: Store, space: str) -> dict[str, str]:
    """The sessions that promote into this space: the namespace of each, by the session's folder."""
    found = {}
    for name in every_id(store):
        with suppress(KeepfsError):
            session = Workspace(store, name).load()
            if session and session.namespace and names.is_within(session.namespace, space):
                found[f"{SESSIONS}/{name}"] = session.namespace
    return found


class Workspace:
    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._folder = f"{SESSIONS}/{name}"
        self._name = name

    @property
    def path(self) -> str:
        return self._store.shown(self._folder)

    def load(self) -> Session | None:
        if (data := self._store.read(f"{self._folder}/{STATE}", _STATE_BYTES)) is None:
            return None
        try:
            fields = json.loads(files.decode(data))
            check_version(f"{self.path}/{STATE}", fields.pop(VERSION_KEY))
            results = (Candidate(**{**each, "supersedes": tuple(each["supersedes"])}) for each in fields["results"])
            fields |= {"id": self._name, "path": self.path}  # the folder may have moved since
            return Session(**fields | {"started": parse_time("started", fields["started"]), "results": tuple(results)})
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise StorageError(f"{self.path}/{STATE} is damaged. Delete it, and start the session again.") from None

    def save(self, session: Session) -> Session:
        self._put(
            STATE,
            json.dumps(
                {VERSION_KEY: FORMAT, **session.replace(path=shown(self._folder)).as_dict()},
                ensure_ascii=False,
                indent=1,
            )
            + "\n",
        )
        return session

    def files(self) -> list[str]:
        found = (name.removeprefix(f"{self._folder}/") for name in self._store.walk(self._folder))
        return sorted(name for name in found if name != STATE and not name.rpartition("/")[2].startswith("."))

    def read(self, path: str) -> str | None:
        path = checked_path(path)
        if self._store.has_link(f"{self._folder}/{path}"):
            raise StorageError(f"{self.path}/{path}: {files.NOT_FOLLOWED}")
        if os.path.isdir(self._store.path(f"{self._folder}/{path}")):
            return None
        data = self._store.read(f"{self._folder}/{path}", limits.WORKSPACE_FILE_BYTES)
        try:
            return None if data is None else files.decode(data)
        except InvalidInputError as error:
            raise StorageError(f"{self.path}/{path}: {error}") from None

    def write(self, path: str, text: str) -> None:
        path = checked_path(path)
        if len(present := self.files()) >= limits.WORKSPACE_FILES and path not in present:
            raise InvalidInputError(f"A session may have {limits.WORKSPACE_FILES} files. Write to one that is there.")
        self._put(path, text)

    def _put(self, path: str, text: str) -> None:
        name = f"{self._folder}/{path}"
        with files.explained("write", self._store.shown(name)):
            files.replace_file(self._store.path_to_write(name), text.encode(errors="replace"))


def checked_path(path: str) -> str:
    steps = str(path).replace("\\", "/").removeprefix("./").split("/")
    if len(steps) > limits.NESTING or not all(map(names.is_portable, steps)) or steps[0].lower() == STATE:
        raise InvalidInputError(
            f"{limits.echo(path)} is not a file of the session. Give a path inside it, such as working/notes.md."
        )
    return "/".join(steps)
