"""`/stores` from the local store: `default` is the project's own memory, and any other is `stores/NAME`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import unquote

from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, NotFoundError
from keepfs.memory.facade import Memory
from keepfs.model import names
from keepfs.model.results import Entry
from keepfs.model.times import Clock
from keepfs.tree.backend import DEFAULT_USER, Backend, Item, Turn
from keepfs.tree.nodes import fixed, missing
from keepfs.tree.views import shares

_AGENTS = "agents"


class LocalStores:
    def __init__(self, memory: Memory, clock: Clock) -> None:
        self._memory = memory
        self._clock = clock
        self._listed: tuple[tuple[str, int], datetime | None, list[Item]] | None = None

    @property
    def lately(self) -> Backend:
        return self

    def stores(self) -> list[str]:
        return sorted({names.DEFAULT_STORE, *self._memory.folders.list(names.STORES)})

    def has_store(self, store: str) -> bool:
        return store == names.DEFAULT_STORE or (names.is_portable(store) and self._memory.folders.exists(_top(store)))

    def create_store(self, store: str) -> None:
        if self.has_store(store):
            raise ConflictError(f"The store {store} exists already.")
        self._memory.folders.make(_top(store))

    def delete_store(self, store: str) -> None:
        if store == names.DEFAULT_STORE:
            raise fixed("the store `default` is the project's own memory, and is always there")
        self._memory.folders.remove(_top(store))

    def describe_store(self, store: str) -> Mapping[str, Any]:
        items = self.memories(store)
        times = [item.created for item in items if item.created]
        return {
            "memoryStoreName": store,
            "description": "The project's own memory" if store == names.DEFAULT_STORE else "",
            "workspace": self._memory.config.get("project") or self._memory.root.name,
            "memoryCount": len(items),
            "createTime": min(times, default=None),
            "updateTime": max(times, default=None),
        }

    def check(self, store: str, text: str, size: int, count: int, *, user: str | None, agent: str | None) -> None:
        self._memory.folders.check(_namespace(store, user, agent), text, size=size, count=count)

    def add(self, store: str, turns: Sequence[Turn], *, user: str | None = None, agent: str | None = None) -> None:
        """A lone statement is a note. A conversation is a thread of episodes, so a question finds its reply."""
        namespace = _namespace(store, user, agent)
        if [turn.role for turn in turns] == ["user"]:
            self._memory.remember(turns[0].content, namespace=namespace, durable=True)
            return
        thread = names.new_id()
        for turn in turns:
            self._memory.remember(
                turn.content,
                kind="episode",
                namespace=namespace,
                thread=thread,
                channel="tool" if turn.role in ("tool", "function") else None,
                extra={"role": turn.role},
                durable=True,
            )

    def memories(self, store: str, *, user: str | None = None, agent: str | None = None) -> list[Item]:
        key, listed = (store, self._memory.revision()), self._listed
        if not listed or listed[0] != key or (listed[1] and listed[1] < self._clock()):
            entries = self._memory.list(namespace=_filter(store))
            first_expiry = min((entry.valid_until for entry in entries if entry.valid_until), default=None)
            listed = self._listed = key, first_expiry, [_item(entry) for entry in reversed(entries)]
        return [item for item in listed[2] if user in (None, item.user) and agent in (None, item.agent)]

    def memory(self, store: str, id: str) -> Item:
        entry = self._entry(store, id)
        metadata = {name: getattr(entry, name) for name in ("kind", "namespace", "tags", "importance", "status")}
        details = {"metadata": {**entry.extra, **metadata}, "expirationDate": entry.valid_until}
        return _item(entry).replace(details=details)

    def delete_memory(self, store: str, id: str) -> None:
        self._memory.forget(self._entry(store, id).id)
        if not self.has_store(store):  # one that no mkdir made was there only by its memories
            with suppress(KeepfsError):
                self.create_store(store)

    def search(self, store: str, query: str, limit: int) -> list[Item]:
        hits = self._memory.recall(query, k=limit, namespace=_filter(store))
        return [
            _item(hit).replace(score=score, details={"warnings": hit.banners})
            for hit, score in zip(hits, shares(hits), strict=True)
        ]

    def users(self, store: str) -> list[str]:
        return sorted({item.user for item in self.memories(store) if item.user})

    def agents(self, store: str) -> list[str]:
        return sorted({item.agent for item in self.memories(store) if item.agent})

    def _entry(self, store: str, id: str) -> Entry:
        try:
            entry = self._memory.show(id)
        except (InvalidInputError, NotFoundError):
            raise missing() from None
        is_live = entry.status.validity == "current" and entry.status.lifecycle in ("active", "unverified")
        if entry.id != id or not is_live or _place(entry.namespace)[0] != store:
            raise missing()
        return entry


def _top(store: str) -> str:
    return f"{names.STORES}/{store}"


def _filter(store: str) -> str | None:
    return None if store == names.DEFAULT_STORE else _top(store)


def _namespace(store: str, user: str | None, agent: str | None) -> str:
    """What is added for an agent goes in a folder, since its author is always the agent that wrote it."""
    if user not in (None, DEFAULT_USER):
        return f"{_top(store)}/{names.user_namespace(str(user))}"
    return f"{_top(store)}/{_AGENTS}/{names.folder_name(agent)}" if agent else _top(store)


def _place(namespace: str) -> tuple[str | None, list[str]]:
    """A namespace's store, and its folders in that."""
    top, *rest = namespace.split("/")
    if top == names.STORES and rest:
        return rest[0], rest[1:]
    return None if top == names.MESSAGES else names.DEFAULT_STORE, rest if top == names.SHARED else [top, *rest]


def _item(entry: Entry) -> Item:
    folders = _place(entry.namespace)[1]
    group, owner = (folders[0], unquote(folders[1])) if folders[1:] else (None, None)
    return Item(
        id=entry.id,
        text=entry.text,
        user=owner if group == names.USERS else DEFAULT_USER,
        agent=owner if group == _AGENTS else entry.author,
        created=entry.created,
        updated=entry.affirmed,
    )
