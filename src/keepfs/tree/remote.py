"""A remote back end behind the secret gate and a brief cache. A failure is never cached, and never looks empty."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from keepfs.gate.screen import screen
from keepfs.tree.backend import Backend, Item, Turn

T = TypeVar("T")
_Answers = dict[tuple[object, ...], tuple[float, Any]]

# One shell command asks the same thing several times; `ls -l` asks about each entry for as long as it runs.
_READ_SECONDS, _STAT_SECONDS = 1.0, 5.0


class RemoteStores:
    def __init__(self, backend: Backend, answers: _Answers | None = None) -> None:
        self._backend = backend
        self._answers = {} if answers is None else answers
        self._is_for_stat = answers is not None  # only `lately` passes answers in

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
        if not size:  # the file is being opened. A shell ignores a failure at close, so try the service now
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
            # Keep the listing alive while `ls -l` goes through its entries. It is used only for their sizes.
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
        answer = self._answers.get(key)
        age = _STAT_SECONDS if self._is_for_stat else _READ_SECONDS
        return answer if answer and time.monotonic() - answer[0] < age else None

    def _cached(self, key: tuple[object, ...], fetch: Callable[[], T]) -> T:
        if answer := self._recent(key):
            return cast(T, answer[1])
        value = fetch()
        now = time.monotonic()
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
