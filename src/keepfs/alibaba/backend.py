"""The operations of `/stores`, as calls of the Memory API. An unreadable reply is an error, never an empty result."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from typing import Any

from keepfs.alibaba.service import Service, check_name, check_segment, malformed, quote, screen_request
from keepfs.errors import InvalidInputError, ProviderError, RefusedError
from keepfs.model.names import DEFAULT_USER
from keepfs.tree.backend import Item, Turn

# The details that both a listing and GetMemory return, so that a file's listed size is its real one.
_DETAILS = ("appId", "runId", "metadata")
_MILLISECONDS_FROM = 10**11

# The agent and app that agentloop-memory-fs writes as, so that both programs can share a store.
_DEFAULT_AGENT = "fs_agent"
_APP = "agentloop_memory_fs"

_SHORT_TERM_TTL = 7
_STRATEGIES = ["Episodic", "Summary", "Fact"]
_STORES_PER_PAGE = 200
_MEMORIES_PER_PAGE = 100
_PAGES = 1000


class AgentLoop:
    def __init__(self, service: Service) -> None:
        self._call = service.call
        self._settings = service.settings

    def check(self) -> None:
        """Make one call, which raises unless the endpoint, the key and the workspace are all good."""
        reply = self._call("ListMemoryStores", maxResults=1)
        _rows_of("ListMemoryStores", reply, "memoryStores", "memoryStoreName")

    def stores(self) -> list[str]:
        names: set[str] = set()
        tokens: list[str | None] = [None]
        for _ in range(_PAGES):
            reply = self._call("ListMemoryStores", maxResults=_STORES_PER_PAGE, nextToken=tokens[-1])
            rows = _rows_of("ListMemoryStores", reply, "memoryStores", "memoryStoreName")
            names.update(row["memoryStoreName"] for row in rows)
            token = reply.get("nextToken")
            if not token or (token in tokens and reply.get("total") == len(names)):
                return sorted(names)
            if token in tokens:
                break
            tokens.append(token)
        raise ProviderError("Alibaba Cloud's pages of stores repeat or never end, so none is listed. Try again later.")

    def create_store(self, store: str) -> None:
        self._check_names(store)
        self._call(
            "CreateMemoryStore", memoryStoreName=store, shortTermTtl=_SHORT_TERM_TTL, extractionStrategies=_STRATEGIES
        )

    def delete_store(self, store: str) -> None:
        self._check_names(store)
        self._call("DeleteMemoryStore", store)

    def describe_store(self, store: str) -> Mapping[str, Any]:
        self._check_names(store)
        reply = self._call("GetMemoryStore", store)
        if not (info := {name: value for name, value in reply.items() if name != "requestId"}):
            raise malformed("GetMemoryStore", "it is empty")
        return info

    def add(self, store: str, turns: Sequence[Turn], *, user: str | None = None, agent: str | None = None) -> None:
        self._check_names(store, user=user, agent=agent)
        if not turns:
            raise InvalidInputError("There is no message to add. Write some text.")
        screen_request(
            role="\n\n".join(turn.role for turn in turns),
            text="\n\n".join(turn.content for turn in turns),
        )
        reply = self._call(
            "AddMemories",
            store,
            messages=[{"role": turn.role, "content": turn.content} for turn in turns],
            userId=user or DEFAULT_USER,
            agentId=agent or _DEFAULT_AGENT,
            appId=_APP,
            infer=True,
        )
        for event in _rows_of("AddMemories", reply, "results"):
            if str(event.get("status")).lower().startswith(("fail", "error")):
                reason = quote(event.get("message") or "no reason given", self._settings)
                raise ProviderError(f"Alibaba Cloud did not take the memory ({reason}). Try again later.")

    def memories(self, store: str, *, user: str | None = None, agent: str | None = None) -> list[Item]:
        self._check_names(store, user=user, agent=agent)
        found: dict[str, Item] = {}
        # There is no total and no cursor, and a short page may only be the service's own page size.
        for page in count(1):
            reply = self._call("GetMemories", store, userId=user, agentId=agent, page=page, pageSize=_MEMORIES_PER_PAGE)
            rows = _rows_of("GetMemories", reply, "results", "id")
            if all(row["id"] in found for row in rows):
                break
            if page > _PAGES:
                raise ProviderError(f"There are over {_PAGES:,} pages of memories. Search, or read one user's.")
            found.update((row["id"], _item("GetMemories", row)) for row in rows)
        return list(found.values())

    def memory(self, store: str, id: str) -> Item:
        self._check_id(store, id)
        return _item("GetMemory", self._call("GetMemory", store, id))

    def delete_memory(self, store: str, id: str) -> None:
        self._check_id(store, id)
        self._call("DeleteMemory", store, id)

    def search(self, store: str, query: str, limit: int) -> list[Item]:
        self._check_names(store)
        screen_request(query=query)
        reply = self._call("SearchMemories", store, query=query, topK=limit)
        rows = _rows_of("SearchMemories", reply, "results", "id")
        return [_item("SearchMemories", row, scored=True) for row in rows[:limit]]

    def users(self, store: str) -> list[str]:
        return sorted({item.user for item in self.memories(store) if item.user})

    def agents(self, store: str) -> list[str]:
        return sorted({item.agent for item in self.memories(store) if item.agent})

    def _check_names(self, store: str, **scope: str | None) -> None:
        """Refuse names of a store, user or agent that are malformed or hold a secret."""
        check_segment("store", store)
        for what, name in scope.items():
            if name is not None:
                check_name(what, name)
        screen_request(store=store, **scope)

    def _check_id(self, store: str, id: str) -> None:
        self._check_names(store)
        check_segment("memory", id)
        try:
            screen_request(id=id)
        except RefusedError:
            # An id that the service made can look like a card number. It may be sent if the service lists it.
            if all(item.id != id for item in self.memories(store)):
                raise


def _rows_of(action: str, reply: Mapping[str, Any], field: str, key: str | None = None) -> list[dict[str, Any]]:
    """The list in `field`, each entry of which must have the `key`, if one is given."""
    found = reply.get(field)
    if found is None and (field in reply or "requestId" in reply):  # an empty list may be left out
        return []
    if not isinstance(found, list):
        raise malformed(action, f"it has no list `{field}`")
    if not all(isinstance(row, dict) for row in found):
        raise malformed(action, f"an entry of `{field}` is not an object")
    if key and not all(isinstance(row.get(key), str) and row[key] for row in found):
        raise malformed(action, f"an entry has no `{key}`")
    return found


def _item(action: str, row: Mapping[str, Any], *, scored: bool = False) -> Item:
    if not isinstance(row.get("id"), str) or not isinstance(row.get("memory"), str):
        raise malformed(action, "a memory has no `id` or no text")
    details = {**row, "metadata": _metadata(row.get("metadata"))}
    score = row.get("score")
    return Item(
        id=row["id"],
        text=row["memory"],
        user=_name(row.get("userId")),
        agent=_name(row.get("agentId")),
        created=_time(row.get("createdAt")),
        updated=_time(row.get("updatedAt")),
        score=float(score) if scored and isinstance(score, (int, float)) else 0.0,
        details={name: details[name] for name in _DETAILS if details.get(name)},
    )


def _name(value: object) -> str | None:
    return None if value in (None, "") else str(value)


def _metadata(value: object) -> object:
    """A memory's metadata, which is an object in a listing but a string of JSON from GetMemory."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _time(value: object) -> datetime | None:
    """Parse a time. Its format is not documented, so accept ISO 8601, and seconds or milliseconds since 1970."""
    with suppress(ValueError, OverflowError, OSError):
        number = float(str(value))
        return datetime.fromtimestamp(number / 1000 if number >= _MILLISECONDS_FROM else number, UTC)
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(str(value))
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    return None
