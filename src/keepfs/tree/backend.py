"""What serves `/stores`: the local store, or a remote memory service.

A back end says what went wrong, and never answers a failure with an empty result:

    NotFoundError       no such store or memory                 ENOENT
    ConflictError       the store exists already                EEXIST
    InvalidInputError   a name or text that it does not take    EINVAL
    RefusedError        the gate, a permission or a quota       EPERM, EACCES, EDQUOT, by `cause`
    ProviderError       the service failed or is out of reach   EIO

Methods are called from several threads. The tree does the caching and the formatting.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from types import MappingProxyType
from typing import Any, Protocol, TypeVar, cast

from keepfs.gate.screen import screen
from keepfs.model.value import Value

# What serves `/stores`: the local store, or a remote memory service.
#
# A back end says what went wrong, and never answers a failure with an empty result:
#
#     NotFoundError       no such store or memory                 ENOENT
#     ConflictError       the store exists already                EEXIST
#     InvalidInputError   a name or text that it does not take    EINVAL
#     RefusedError        the gate, a permission or a quota       EPERM, EACCES, EDQUOT, by `cause`
#     ProviderError       the service failed or is out of reach   EIO
#
# Methods are called from several threads. The tree does the caching and the formatting.


class Turn(Value):
    """One message of a conversation. Plain text is one turn of the role `user`."""

    role: str
    content: str


class Item(Value):
    """One memory. `memories/<id>.json` is made from it, so a listing and `memory` should give equal ones."""

    id: str
    text: str
    user: str | None = None
    agent: str | None = None
    created: datetime | None = None
    updated: datetime | None = None
    score: float = 0.0
    """In a search only."""
    details: Mapping[str, Any] = MappingProxyType({})
    """Further JSON fields under their wire names, such as `appId` and `metadata`."""


class Backend(Protocol):
    def stores(self) -> list[str]:
        """The names of all stores."""

    def create_store(self, store: str) -> None: ...

    def delete_store(self, store: str) -> None:
        """With all that it holds."""

    def describe_store(self, store: str) -> Mapping[str, Any]:
        """The JSON of `_info.json`, with camelCase keys."""

    def add(
        self, store: str, turns: Sequence[Turn], *, user: str | None = None, agent: str | None = None
    ) -> str | None:
        """The secret gate has passed the turns. None stands for the back end's default user or agent.

        Returns what the writer should know, if a search will not find what was added.
        """

    def memories(self, store: str, *, user: str | None = None, agent: str | None = None) -> list[Item]:
        """All of them, to the last page; or all of one user or agent. Empty for one that it does not know."""

    def memory(self, store: str, id: str) -> Item: ...

    def delete_memory(self, store: str, id: str) -> None: ...

    def search(self, store: str, query: str, limit: int) -> list[Item]:
        """The best first, across all users. The secret gate has passed the query."""

    def users(self, store: str) -> list[str]:
        """Those that have a memory."""

    def agents(self, store: str) -> list[str]:
        """Those that have a memory."""


# A back end as the tree uses it.


class Service(Backend, Protocol):
    @property
    def lately(self) -> Backend:
        """The same back end for sizes and times, where an answer from a few seconds ago will do."""

    def has_store(self, store: str) -> bool: ...

    def ids(self, store: str) -> list[str]: ...

    def check(self, store: str, text: str, size: int, count: int, *, user: str | None, agent: str | None) -> None:
        """Raise what an add of `count` turns and `size` bytes would, of which `text` is all or a part."""


# A remote back end behind the secret gate and a brief cache. A failure is never kept, and never looks empty.

T = TypeVar("T")
_Answers = dict[tuple[object, ...], tuple[float, Any]]

# One shell command asks the same thing several times; `ls -l` asks about each entry for as long as it runs.
_READ_SECONDS, _STAT_SECONDS = 1.0, 5.0


class RemoteStores:
    def __init__(self, backend: Backend, answers: _Answers | None = None) -> None:
        self._backend = backend
        self._answers = {} if answers is None else answers
        self._is_for_stat = answers is not None

    @property
    def lately(self) -> RemoteStores:
        return RemoteStores(self._backend, self._answers)

    def stores(self) -> list[str]:
        return self._cached(("stores",), self._backend.stores)

    def has_store(self, store: str) -> bool:
        return store in self.lately.stores() or store in self.stores()

    def create_store(self, store: str) -> None:
        _screen(store)
        self._changing(lambda: self._backend.create_store(store))

    def delete_store(self, store: str) -> None:
        self._changing(lambda: self._backend.delete_store(store))

    def describe_store(self, store: str) -> Mapping[str, Any]:
        return self._cached(("store", store), lambda: self._backend.describe_store(store))

    def check(self, store: str, text: str, size: int, count: int, *, user: str | None, agent: str | None) -> None:
        _screen(text, user, agent)
        if not size:  # as the file is opened: an add is sent on close, whose failure a shell does not report
            self._backend.describe_store(store)

    def add(self, store: str, turns: Sequence[Turn], *, user: str | None = None, agent: str | None = None) -> None:
        _screen(user, agent, *(part for turn in turns for part in (turn.role, turn.content)))
        self._changing(lambda: self._backend.add(store, turns, user=user, agent=agent))

    def memories(self, store: str, *, user: str | None = None, agent: str | None = None) -> list[Item]:
        _screen(user, agent)

        def fetch() -> dict[str, Item]:
            return {item.id: item for item in self._backend.memories(store, user=user, agent=agent)}

        return list(self._cached(("memories", store, user, agent), fetch).values())

    def ids(self, store: str) -> list[str]:
        return [item.id for item in self.memories(store)]

    def memory(self, store: str, id: str) -> Item:
        listed = self._recent(("memories", store, None, None)) if self._is_for_stat else None
        if listed and id in listed[1]:
            # `ls -l` asks for each entry in turn, however long that takes. Only sizes come from here.
            self._answers["memories", store, None, None] = max(listed[0], time.monotonic() - _READ_SECONDS), listed[1]
            return cast(Item, listed[1][id])
        return self._cached(("memory", store, id), lambda: self._backend.memory(store, id))

    def delete_memory(self, store: str, id: str) -> None:
        self._changing(lambda: self._backend.delete_memory(store, id))

    def search(self, store: str, query: str, limit: int) -> list[Item]:
        _screen(query)
        return self._backend.search(store, query, limit)

    def users(self, store: str) -> list[str]:
        return self._cached(("users", store), lambda: self._backend.users(store))

    def agents(self, store: str) -> list[str]:
        return self._cached(("agents", store), lambda: self._backend.agents(store))

    def _recent(self, key: tuple[object, ...]) -> tuple[float, Any] | None:
        answer, age = self._answers.get(key), _STAT_SECONDS if self._is_for_stat else _READ_SECONDS
        return answer if answer and time.monotonic() - answer[0] < age else None

    def _cached(self, key: tuple[object, ...], fetch: Callable[[], T]) -> T:
        if answer := self._recent(key):
            return cast(T, answer[1])
        value, now = fetch(), time.monotonic()
        for old, (fetched, _) in list(self._answers.items()):
            if now - fetched > _STAT_SECONDS:
                self._answers.pop(old, None)
        self._answers[key] = now, value
        return value

    def _changing(self, change: Callable[[], object]) -> None:
        try:
            change()
        finally:
            self._answers.clear()


def _screen(*texts: str | None) -> None:
    if text := "\n".join(filter(None, texts)):
        screen({"text": text}, "allow")
