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

from collections.abc import Mapping, Sequence
from datetime import datetime
from types import MappingProxyType
from typing import Any, Protocol

from keepfs.model.value import Value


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
    """Set only by a search."""
    details: Mapping[str, Any] = MappingProxyType({})
    """Further JSON fields under their wire names, such as `appId` and `metadata`."""


class Backend(Protocol):
    def stores(self) -> list[str]:
        """The names of all stores."""

    def create_store(self, store: str) -> None: ...

    def delete_store(self, store: str) -> None:
        """Delete a store with all that it holds."""

    def describe_store(self, store: str) -> Mapping[str, Any]:
        """The JSON of `_info.json`, with camelCase keys."""

    def add(
        self, store: str, turns: Sequence[Turn], *, user: str | None = None, agent: str | None = None
    ) -> str | None:
        """Store turns, which have passed the secret gate. None stands for the back end's default user or agent.

        Returns what the writer should know, if a search will not find what was added.
        """

    def memories(self, store: str, *, user: str | None = None, agent: str | None = None) -> list[Item]:
        """Every memory of the store, or of one user or agent in it. An unknown user or agent has none."""

    def memory(self, store: str, id: str) -> Item: ...

    def delete_memory(self, store: str, id: str) -> None: ...

    def search(self, store: str, query: str, limit: int) -> list[Item]:
        """The best first, across all users. The secret gate has passed the query."""

    def users(self, store: str) -> list[str]:
        """The users who have a memory."""

    def agents(self, store: str) -> list[str]:
        """The agents that have a memory."""


class Service(Backend, Protocol):
    """A back end with what the tree needs besides."""

    @property
    def lately(self) -> Backend:
        """The same back end for sizes and times, where an answer from a few seconds ago will do."""

    def has_store(self, store: str) -> bool: ...

    def ids(self, store: str) -> list[str]: ...

    def check(self, store: str, text: str, size: int, count: int, *, user: str | None, agent: str | None) -> None:
        """Raise what adding `count` turns of `size` bytes in all would raise. `text` is the whole, or a part of it."""
