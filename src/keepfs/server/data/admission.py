"""Shares of the server, so that one client cannot take all of its connections or memory."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Lobby(Generic[T]):
    """Connections that have not shown a certificate yet.

    Sandboxes share addresses, so refusing newcomers would let one that opens many and says nothing shut out the rest.
    """

    def __init__(self, room: int) -> None:
        self._room = room
        self._addresses: dict[T, str] = {}
        self._lock = threading.Lock()

    def enter(self, newcomer: T, address: str) -> T | None:
        """Returns who must make room, if anyone: the oldest from the address that has the most."""
        with self._lock:
            oldest = None
            if len(self._addresses) >= self._room:
                ((most, _),) = Counter(self._addresses.values()).most_common(1)
                oldest = next(one for one, its in self._addresses.items() if its == most)
                del self._addresses[oldest]
            self._addresses[newcomer] = address
            return oldest

    def leave(self, one: T) -> None:
        with self._lock:
            self._addresses.pop(one, None)


class Shares:
    def __init__(self, each: int, total: int) -> None:
        self._each, self._left = each, total
        self._taken = Counter[Hashable]()
        self._changed = threading.Condition()

    @contextmanager
    def held(self, who: Hashable, amount: int = 1, *, wait: float = 0) -> Iterator[None]:
        with self._changed:
            if not self._changed.wait_for(lambda: amount <= min(self._left, self._each - self._taken[who]), wait):
                raise ConnectionAbortedError("over its share")
            self._taken[who] += amount
            self._left -= amount
        try:
            yield
        finally:
            with self._changed:
                self._left += amount
                self._taken[who] -= amount
                if not self._taken[who]:
                    del self._taken[who]
                self._changed.notify_all()
