"""`/stores`: adding, listing and searching memories, on any back end."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial
from typing import Any
from urllib.parse import unquote

from keepfs.errors import InvalidInputError
from keepfs.text.quotes import printable
from keepfs.tree import manual
from keepfs.tree.backend import Backend, Item, Service, Turn
from keepfs.tree.nodes import (
    HELP,
    File,
    Folder,
    Generated,
    Info,
    Listing,
    Node,
    NotEmptyError,
    Sink,
    as_json,
    missing,
    stored_size,
    unchecked_part,
)

_MOST_TURNS = 1000
ADD, ALL, INFO = "_add.txt", "_all.txt", "_info.json"
_SEARCH_HITS = 20


class Stores(Folder):
    help = manual.STORES

    def __init__(self, service: Service) -> None:
        self._service = service

    def list(self) -> Listing:
        return super().list() | dict.fromkeys(self._service.stores(), True)

    def child(self, name: str) -> Node:
        return super().child(name) if name == HELP else Store(self._service, name)

    def folder(self, name: str) -> Folder:
        (store := super().folder(name)).info()
        return store


class _Fixture(Generated):
    """A file that every store has. Removing it succeeds and does nothing, so that `rm -r` can go on to the store."""

    def remove(self) -> None:
        pass


class _InStore(Folder):
    def __init__(self, service: Service, store: str) -> None:
        self._service = service
        self._store = store

    def child(self, name: str) -> Node:
        return _Fixture(lambda: self.help) if name == HELP else super().child(name)

    def remove(self) -> None:
        """Succeed and do nothing, like a `_Fixture`, unless there are still memories in it."""
        if self.list().keys() - {HELP}:
            raise NotEmptyError("Remove single memories in the store's memories/, or the whole store with rmdir.")


class Store(_InStore):
    help = manual.STORE

    def info(self) -> Info:
        if not self._service.has_store(self._store):
            raise missing()
        return super().info()

    def list(self) -> Listing:
        self.info()
        folders = dict.fromkeys(("memories", "agents", "search", "users"), True)  # `rm -r` empties them in this order
        return {ADD: False, **super().list(), INFO: False, **folders}

    def child(self, name: str) -> Node:
        service, store = self._service, self._store
        match name:
            case "_add.txt":
                return Add(service, store)
            case "_info.json":
                return _Fixture(partial(_description, service.lately, store), partial(_description, service, store))
            case "memories":
                return Memories(service, store)
            case "search":
                return Searches(service, store)
            case "users" | "agents":
                return Owners(service, store, name.removesuffix("s"))
        return super().child(name)

    def make_folder(self) -> None:
        self._service.create_store(self._store)

    def remove(self) -> None:
        self.info()
        self._service.delete_store(self._store)


class Add(Sink):
    def __init__(self, service: Service, store: str, user: str | None = None, agent: str | None = None) -> None:
        self._service, self._store, self._user, self._agent = service, store, user, agent

    def check(self, text: str, *, append: bool = False, passed: int = 0) -> None:
        size, count = stored_size(text), 1
        part = unchecked_part(text, passed)
        if turns := _messages_in(text):  # JSON's escapes could hide a secret
            size, count = sum(stored_size(turn.content) for turn in turns), len(turns)
            part = "\n".join([*{turn.role for turn in turns}, *(turn.content for turn in turns)])
        self._service.check(self._store, part, size, count, user=self._user, agent=self._agent)

    def write(self, text: str, *, append: bool = False) -> str | None:
        turns = _turns_in(text)
        if len(turns) > 1:  # checked together first, so that all are stored or none
            self.check(text)
        return self._service.add(self._store, turns, user=self._user, agent=self._agent) if text.strip() else None

    def remove(self) -> None:
        """Succeed and do nothing, like a `_Fixture`."""


class Memories(_InStore):
    help = manual.MEMORIES

    def list(self) -> Listing:
        return super().list() | {f"{_name(id)}.json": False for id in self._service.ids(self._store)}

    def child(self, name: str) -> Node:
        if name.endswith(".json") and not name.startswith("."):
            return MemoryFile(self._service, self._store, unquote(name.removesuffix(".json")))
        return super().child(name)


class MemoryFile(File):
    def __init__(self, service: Service, store: str, id: str) -> None:
        self._service, self._store, self._id = service, store, id

    def info(self) -> Info:
        item = self._service.lately.memory(self._store, self._id)
        return Info(size=len(_document(item).encode(errors="replace")), modified=item.updated or item.created)

    def peek(self) -> str:
        return _document(self._service.memory(self._store, self._id))

    def remove(self) -> None:
        self._service.delete_memory(self._store, self._id)


class Owners(_InStore):
    """`users/` or `agents/`. Every name is there, so that the first add needs no mkdir; those in use are listed."""

    def __init__(self, service: Service, store: str, role: str) -> None:
        super().__init__(service, store)
        self._role = role
        self.help = manual.OWNERS.format(role=role)

    def list(self) -> Listing:
        owners = (self._service.users if self._role == "user" else self._service.agents)(self._store)
        return super().list() | dict.fromkeys(map(_name, owners), True)

    def child(self, name: str) -> Node:
        if name in (HELP, ADD, ALL) or name.startswith("."):
            return super().child(name)
        return Owner(self._service, self._store, self._role, unquote(name))


class Owner(_InStore):
    def __init__(self, service: Service, store: str, role: str, owner: str) -> None:
        super().__init__(service, store)
        self._owner = {role: owner}
        self.help = manual.OWNER.format(role=role)

    def list(self) -> Listing:
        return {ADD: False, ALL: False, **super().list()}

    def child(self, name: str) -> Node:
        if name == ALL:
            return Generated(partial(self._all, self._service.lately), partial(self._all, self._service))
        return Add(self._service, self._store, **self._owner) if name == ADD else super().child(name)

    def _all(self, backend: Backend) -> str:
        return _lines(backend.memories(self._store, **self._owner)) or "# No memories found\n"


class Searches(_InStore):
    help = manual.SEARCH

    def child(self, name: str) -> Node:
        query = unquote(name.removesuffix(".txt")).strip()
        return Generated(read=partial(self._results, query)) if query and name != HELP else super().child(name)

    def _results(self, query: str) -> str:
        if not (found := self._service.search(self._store, query, _SEARCH_HITS)):
            return f"# No memories found for: {printable(query)}\n"
        return f"# Search results: {printable(query)}\n# Found {len(found)} matches\n\n{_lines(found)}"


def _messages_in(text: str) -> list[Turn] | None:
    """The turns in `[{"role", "content"}, ...]`, one such object, or `{"messages": [...]}`. None for any other text."""
    text = text.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    listed = value.get("messages", [value]) if isinstance(value, dict) else value
    if not isinstance(listed, list) or not all(isinstance(item, dict) and "content" in item for item in listed):
        return None
    turns = [Turn(role=str(item.get("role") or "user"), content=_text_of(item["content"])) for item in listed]
    turns = [turn for turn in turns if turn.content.strip()]
    if not 0 < len(turns) <= _MOST_TURNS:
        raise InvalidInputError(f"Give 1 to {_MOST_TURNS:,} messages that have text in their `content`.")
    return turns


def _turns_in(text: str) -> list[Turn]:
    return _messages_in(text) or [Turn(role="user", content=text.strip())]


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in content)
        return "\n".join(part for part in parts if isinstance(part, str))
    if content is None:
        return ""
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)


def _name(id: str) -> str:
    """Any id as one path segment that is none of the tree's own names."""
    name = id.replace("%", "%25").replace("/", "%2F").replace("\0", "%00")
    return f"%{ord(name[0]):02X}{name[1:]}" if name.startswith(".") or name in (HELP, ADD, ALL) else name


def _description(backend: Backend, store: str) -> str:
    return as_json(backend.describe_store(store))


def _document(item: Item) -> str:
    fields = {"id": item.id, "memory": item.text, "userId": item.user, "agentId": item.agent}
    times = {"createdAt": item.created, "updatedAt": item.updated}
    return as_json({name: value for name, value in {**fields, **times, **item.details}.items() if value is not None})


def _lines(items: Sequence[Item]) -> str:
    """A text's further lines are indented, so that none can pose as another memory."""
    lines = []
    for item in items:
        first, *rest = item.text.splitlines() or [""]
        score = f" (score:{item.score:.2f})" if item.score else ""
        user = f" ({item.user})" if item.user else ""
        lines += [f"[{item.id}]{score}{user} {first}", *[f"  {line}" for line in rest]]
        lines += [f"  ! {warning}" for warning in item.details.get("warnings", ())]
    return "".join([f"{printable(line)}\n" for line in lines])
