"""`Memory` on a server. Strangers write its store, so it never reads code, loads a model or plug-in, or calls out."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from keepfs.errors import InvalidInputError, RefusedError
from keepfs.index import database
from keepfs.memory import changes
from keepfs.memory.copies import Eraser
from keepfs.memory.facade import Labels, Memory
from keepfs.memory.runtime import Runtime
from keepfs.model import names
from keepfs.model.record import VERIFIED, Event, Record
from keepfs.model.results import Entry, is_in_view
from keepfs.model.times import system_clock
from keepfs.store.config import Config
from keepfs.store.store import Store

_FIXED = {"recall.mode": "lexical", "hooks.mode": "lexical", "hooks.capture": "off", "gate.find_anchors": "none"}


class HostedMemory(Memory):
    def __init__(
        self, root: str, empty_folder: str, *, agent: str, is_person: bool, read_only: bool, is_operator: bool = False
    ) -> None:
        """`empty_folder` stands in for the project's code, so that no path in a memory reaches the server's files.

        The server's operator is bound neither by the project's policy nor by a note's list of readers.
        """
        self._store = _WatchedStore(root, empty_folder, in_one_folder=True)
        super().__init__(_Runtime(self._store, agent, "user" if is_person else "agent", read_only, is_operator))

    @property
    def has_written(self) -> bool:
        """Whether the store's lock was taken. If it was not, no file has changed."""
        return self._store.was_locked

    def verify(self, *ids: str, anchors: Labels | None = None) -> list[Entry]:
        """Renew the memories' age. Their anchors keep their hashes, so what is stale in a checkout stays stale."""
        if anchors:
            self._runtime.check_has_code()

        def renewal(entry: Entry) -> dict[str, Any]:
            if not is_in_view(entry.status, "live"):
                raise InvalidInputError(f"{entry.id} is not live, so it cannot be verified. {' '.join(entry.banners)}")
            return {"action": VERIFIED, "anchors": None if anchors is None else ()}

        runtime = self._runtime
        return changes.change(runtime, changes.by_ids(runtime, ids), renewal)

    def importer(self, *_: object, **__: object) -> NoReturn:
        _refuse("Importing")

    @property
    def sync(self) -> NoReturn:
        _refuse("Syncing")

    @property
    def snapshots(self) -> NoReturn:
        _refuse("A snapshot")


def erase_from_sessions(store: Store, records: Sequence[Record], purges: Sequence[Event]) -> None:
    """The step of a purge that a pull cannot do for the server: its own sessions. Call with the store's lock held."""
    eraser = Eraser(store, purges)
    eraser.take(records)
    eraser.sessions()


def drop_index(root: str) -> None:
    shutil.rmtree(database.cache_folder(root), ignore_errors=True)


def drop_indexes_of_deleted_stores() -> None:
    database.remove_orphans()


def _refuse(what: str) -> NoReturn:
    raise RefusedError(f"Refused: {what} is not offered on the server. Use a checkout.", "policy")


class _WatchedStore(Store):
    was_locked = False

    @contextmanager
    def lock(self) -> Iterator[None]:
        self.was_locked = True
        with super().lock():
            yield


class _StoreConfig(Config):
    """Only the store's settings, so that those of the server's operator never affect a project."""

    def _read_user_file(self) -> None:
        return None

    def get(self, key: str) -> Any:
        return _FIXED[key] if key in _FIXED else super().get(key)

    def source(self, key: str) -> str | None:
        return "the server" if key in _FIXED else super().source(key)

    def provider(self, table: str) -> tuple[None, dict[str, Any]]:
        return None, {}

    def set(self, key: str, value: object, *, user: bool) -> None:
        _refuse("Changing a setting")


class _Runtime(Runtime):
    has_code = False
    agent_variable = None  # the server's environment says nothing about who is calling

    def __init__(self, store: Store, agent: str, channel: str, read_only: bool, is_operator: bool) -> None:
        super().__init__(store, agent, channel, system_clock, _ignore, _ignore)
        self.config = _StoreConfig(store, _ignore)
        self._read_only = read_only
        self._is_operator = is_operator
        self.own_users = (names.user_namespace(names.DEFAULT_USER),)  # the server's own login is nobody's

    def reload(self) -> None:
        if self._is_operator:
            self.config.reload()
            self.access = self.access.replace(reads_restricted=True)
        else:
            super().reload()
        if self._read_only:
            self.access = self.access.replace(read_only="this key")

    @property
    def namespace_of_preferences(self) -> str | None:
        """A server has no local place. The nearest thing is the key's private folder."""
        return None if self.is_person or self.user else names.PRIVATE

    def check_place(self, namespace: str, *, has_anchors: bool = False) -> None:
        if names.space_of(namespace) in names.OWN_TOPS:
            _refuse("Local or personal memory")

    def compares_by_meaning(self, *, in_a_hurry: bool = False) -> bool:
        return False

    @property
    def models(self) -> NoReturn:
        _refuse("Recall by meaning")


def _ignore(*_: object) -> None:
    pass
