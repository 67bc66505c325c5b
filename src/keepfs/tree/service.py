"""A back end as the tree uses it."""

from __future__ import annotations

from typing import Protocol

from keepfs.tree.backend import Backend


class Service(Backend, Protocol):
    @property
    def lately(self) -> Backend:
        """The same back end for sizes and times, where an answer from a few seconds ago will do."""

    def has_store(self, store: str) -> bool: ...

    def ids(self, store: str) -> list[str]: ...

    def check(self, store: str, text: str, size: int, count: int, *, user: str | None, agent: str | None) -> None:
        """Raise what an add of `count` turns and `size` bytes would, of which `text` is all or a part."""
