"""The operations of `/stores`, as calls of the Memory API."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from keepfs.alibaba import replies
from keepfs.alibaba.failures import malformed, quote
from keepfs.alibaba.outgoing import check_name, check_segment, screen_request
from keepfs.alibaba.service import Service
from keepfs.errors import InvalidInputError, ProviderError, RefusedError
from keepfs.model.names import DEFAULT_USER
from keepfs.tree.backend import Item, Turn

# What agentloop-memory-fs writes under, so that a store filled by both stays one.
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
        """Raises unless the endpoint, the key and the workspace are all good."""
        reply = self._call("ListMemoryStores", maxResults=1)
        replies.rows("ListMemoryStores", reply, "memoryStores", "memoryStoreName")

    def stores(self) -> list[str]:
        names: set[str] = set()
        tokens: list[str | None] = [None]
        for _ in range(_PAGES):
            reply = self._call("ListMemoryStores", maxResults=_STORES_PER_PAGE, nextToken=tokens[-1])
            rows = replies.rows("ListMemoryStores", reply, "memoryStores", "memoryStoreName")
            names.update(row["memoryStoreName"] for row in rows)
            token = reply.get("nextToken")
            if not token or (token in tokens and reply.get("total") == len(names)):
                return sorted(names)
            if token in tokens:
                break
            tokens.append(token)
        raise ProviderError("Alibaba Cloud's pages of stores repeat or never end, so none is listed. Try again later.")

    def create_store(self, store: str) -> None:
        self._admit(store)
        self._call(
            "CreateMemoryStore", memoryStoreName=store, shortTermTtl=_SHORT_TERM_TTL, extractionStrategies=_STRATEGIES
        )

    def delete_store(self, store: str) -> None:
        self._admit(store)
        self._call("DeleteMemoryStore", store)

    def describe_store(self, store: str) -> Mapping[str, Any]:
        self._admit(store)
        reply = self._call("GetMemoryStore", store)
        if not (info := {name: value for name, value in reply.items() if name != "requestId"}):
            raise malformed("GetMemoryStore", "it is empty")
        return info

    def add(self, store: str, turns: Sequence[Turn], *, user: str | None = None, agent: str | None = None) -> None:
        self._admit(store, user=user, agent=agent)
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
        for event in replies.rows("AddMemories", reply, "results"):
            if str(event.get("status")).lower().startswith(("fail", "error")):
                reason = quote(event.get("message") or "no reason given", self._settings)
                raise ProviderError(f"Alibaba Cloud did not take the memory ({reason}). Try again later.")

    def memories(self, store: str, *, user: str | None = None, agent: str | None = None) -> list[Item]:
        self._admit(store, user=user, agent=agent)
        found: dict[str, Item] = {}
        # There is no total and no cursor, and a short page may only be the service's own page size.
        for page in count(1):
            reply = self._call("GetMemories", store, userId=user, agentId=agent, page=page, pageSize=_MEMORIES_PER_PAGE)
            rows = replies.rows("GetMemories", reply, "results", "id")
            if all(row["id"] in found for row in rows):
                break
            if page > _PAGES:
                raise ProviderError(f"There are over {_PAGES:,} pages of memories. Search, or read one user's.")
            found.update((row["id"], replies.item("GetMemories", row)) for row in rows)
        return list(found.values())

    def memory(self, store: str, id: str) -> Item:
        self._admit_id(store, id)
        return replies.item("GetMemory", self._call("GetMemory", store, id))

    def delete_memory(self, store: str, id: str) -> None:
        self._admit_id(store, id)
        self._call("DeleteMemory", store, id)

    def search(self, store: str, query: str, limit: int) -> list[Item]:
        self._admit(store)
        screen_request(query=query)
        reply = self._call("SearchMemories", store, query=query, topK=limit)
        rows = replies.rows("SearchMemories", reply, "results", "id")
        return [replies.item("SearchMemories", row, scored=True) for row in rows[:limit]]

    def users(self, store: str) -> list[str]:
        return sorted({item.user for item in self.memories(store) if item.user})

    def agents(self, store: str) -> list[str]:
        return sorted({item.agent for item in self.memories(store) if item.agent})

    def _admit(self, store: str, **scope: str | None) -> None:
        check_segment("store", store)
        for what, name in scope.items():
            if name is not None:
                check_name(what, name)
        screen_request(store=store, **scope)

    def _admit_id(self, store: str, id: str) -> None:
        self._admit(store)
        check_segment("memory", id)
        try:
            screen_request(id=id)
        except RefusedError:
            # An id of the service's own making can pass for a card number.
            if all(item.id != id for item in self.memories(store)):
                raise
