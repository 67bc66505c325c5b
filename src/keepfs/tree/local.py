"""`/stores` from the local store: `default` is the project's own memory, and any other is `stores/NAME`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, NotFoundError
from keepfs.model import names
from keepfs.model.reports import Outline
from keepfs.model.results import Entry, Saved, is_in_view
from keepfs.tree.backend import Backend, Item, Turn
from keepfs.tree.nodes import Context, fixed, missing
from keepfs.tree.rivals import about_rivals, as_fields
from keepfs.tree.views import shares

_AGENTS = "agents"


class LocalStores:
    def __init__(self, context: Context) -> None:
        self._memory, self._clock, self._before_search = context.memory, context.clock, context.before_search
        self._listed: tuple[object, datetime | None, list[Outline]] | None = None

    @property
    def lately(self) -> Backend:
        return self

    def stores(self) -> list[str]:
        return sorted({names.DEFAULT_STORE, *self._memory.folders.list(names.STORES)})

    def has_store(self, store: str) -> bool:
        if store == names.DEFAULT_STORE or not names.is_portable(store):
            return store == names.DEFAULT_STORE
        if self._memory.folders.exists(_top(store)):
            return True
        allowed = self._memory.policy.explain(self._memory.agent, _top(store))
        return allowed.write.allowed and not allowed.read.allowed  # a store that it may only write to is always there

    def create_store(self, store: str) -> None:
        if self.has_store(store):
            raise ConflictError(f"The store {store} exists already.")
        self._memory.folders.make(_top(store))

    def delete_store(self, store: str) -> None:
        if store == names.DEFAULT_STORE:
            raise fixed("the store `default` is the project's own memory, and is always there")
        self._memory.folders.remove(_top(store))

    def describe_store(self, store: str) -> Mapping[str, Any]:
        times = [outline.created for outline in self._contents(store)]
        return {
            "memoryStoreName": store,
            "description": "The project's own memory" if store == names.DEFAULT_STORE else "",
            "workspace": self._memory.config.get("project") or self._memory.root.name,
            "memoryCount": len(times),
            "createTime": min(times, default=None),
            "updateTime": max(times, default=None),
        }

    def check(self, store: str, text: str, size: int, count: int, *, user: str | None, agent: str | None) -> None:
        self._memory.folders.check(_namespace(store, user, agent), text, size=size, count=count)

    def add(
        self, store: str, turns: Sequence[Turn], *, user: str | None = None, agent: str | None = None
    ) -> str | None:
        """A lone statement is a note. A conversation is a thread of episodes, so a question finds its reply."""
        namespace = _namespace(store, user, agent)
        if [turn.role for turn in turns] == ["user"]:
            return _remark([self._memory.remember(turns[0].content, namespace=namespace, durable=True)])
        thread = names.new_id()
        saved = [
            self._memory.remember(
                turn.content,
                kind="episode",
                namespace=namespace,
                thread=thread,
                channel="tool" if turn.role in ("tool", "function") else None,
                extra={"role": turn.role},
                durable=True,
            )
            for turn in turns
        ]
        return _remark(saved)

    def ids(self, store: str) -> list[str]:
        return [outline.id for outline in self._contents(store)]

    def memories(self, store: str, *, user: str | None = None, agent: str | None = None) -> list[Item]:
        items = map(_item, self._contents(store, with_text=True))
        return [item for item in items if user in (None, item.user) and agent in (None, item.agent)]

    def memory(self, store: str, id: str) -> Item:
        entry = self._entry(store, id)
        metadata = {name: getattr(entry, name) for name in ("kind", "namespace", "tags", "importance", "status")}
        details: dict[str, Any] = {"metadata": {**entry.extra, **metadata}, "expirationDate": entry.valid_until}
        if entry.newer:
            details |= {"warnings": entry.banners, "newer": as_fields(entry.newer)}
        return _item(entry).replace(updated=entry.affirmed, details=details)

    def delete_memory(self, store: str, id: str) -> None:
        self._memory.forget(self._entry(store, id).id)
        if not self.has_store(store):  # with no mkdir, it existed only through its memories
            with suppress(KeepfsError):
                self.create_store(store)

    def search(self, store: str, query: str, limit: int) -> list[Item]:
        self._before_search()
        hits = self._memory.recall(query, k=limit, namespace=_filter(store), all_users=True)
        return [
            _item(hit).replace(score=score, details={"warnings": hit.banners})
            for hit, score in zip(hits, shares(hits), strict=True)
        ]

    def users(self, store: str) -> list[str]:
        return sorted({_owners(each.namespace, each.author)[0] for each in self._contents(store)})

    def agents(self, store: str) -> list[str]:
        return sorted(filter(None, {_owners(each.namespace, each.author)[1] for each in self._contents(store)}))

    def _contents(self, store: str, *, with_text: bool = False) -> list[Outline]:
        """The last listing is good until a file changes or one of its memories expires."""
        key = (store, with_text, self._memory.revision())
        listed = self._listed
        if not listed or listed[0] != key or (listed[1] and listed[1] < self._clock()):
            listed = self._listed = None  # frees a large listing before the next is made
            found = self._memory.folders.outlines(_filter(store), with_text=with_text, all_users=True)
            first_expiry = min((each.valid_until for each in found if each.valid_until), default=None)
            listed = self._listed = key, first_expiry, found
        return listed[2]

    def _entry(self, store: str, id: str) -> Entry:
        try:
            entry = self._memory.show(id)
        except (InvalidInputError, NotFoundError):
            raise missing() from None
        if entry.id != id or not is_in_view(entry.status, "live") or _place(entry.namespace)[0] != store:
            raise missing()
        return entry


def _remark(saved: Sequence[Saved]) -> str | None:
    if held := [each for each in saved if each.outcome == "held"]:
        which = f"{held[0].id} is" if len(held) == 1 else f"{held[0].id} and {len(held) - 1} more are"
        return f"{which} held, as {held[0].reason}. No search finds it until a person approves it in `keepfs review`."
    if notice := next(filter(None, map(about_rivals, saved)), None):
        return notice
    return next((f"The add is not searchable as it was written: {each.reason}." for each in saved if each.reason), None)


def _top(store: str) -> str:
    return f"{names.STORES}/{store}"


def _filter(store: str) -> str | None:
    return None if store == names.DEFAULT_STORE else _top(store)


def _namespace(store: str, user: str | None, agent: str | None) -> str:
    """Where an add goes. An add for an agent gets a folder, since `author` always names the mount's own agent."""
    if user not in (None, names.DEFAULT_USER):
        return f"{_top(store)}/{names.user_namespace(str(user))}"
    return f"{_top(store)}/{_AGENTS}/{names.folder_name(agent)}" if agent else _top(store)


def _place(namespace: str) -> tuple[str | None, list[str]]:
    """The store that a namespace belongs to, and its folders within that store."""
    top, *rest = namespace.split("/")
    if top == names.STORES and rest:
        return rest[0], rest[1:]
    store = None if top == names.MESSAGES else names.DEFAULT_STORE
    return store, rest if top == names.SHARED else [top, *rest]


@lru_cache(maxsize=1024)
def _owners(namespace: str, author: str | None) -> tuple[str, str | None]:
    """A memory's user and agent."""
    folders = _place(namespace)[1]
    group, owner = (folders[0], unquote(folders[1])) if folders[1:] else ("", "")
    user = owner if group == names.USERS else names.DEFAULT_USER
    agent = owner if group == _AGENTS else author
    return user, agent


def _item(memory: Entry | Outline) -> Item:
    user, agent = _owners(memory.namespace, memory.author)
    return Item(id=memory.id, text=memory.text, user=user, agent=agent, created=memory.created)
